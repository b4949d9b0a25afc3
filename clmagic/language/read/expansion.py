"""Turns a source into one text, with its headers inlined and its own macros expanded by clang's preprocessor.

libclang does not give out preprocessed text. So each file is turned into a script with the same directives, in which
every piece of text is a string literal that holds the piece's number, and every use of a macro is made a string
by `#`. Together they are one long literal, whose value says which pieces count and what each use expands to.
"""

from __future__ import annotations

import bisect
import dataclasses
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from clmagic.compiler.diagnostics import Diagnostic
from clmagic.compiler.hints import hint_for
from clmagic.compiler.source import SOURCE_LIMIT, File, Source, read_text
from clmagic.compiler.tokens import Directive, code_tokens, directives
from clmagic.errors import BuildError
from clmagic.language.read import libclang, prelude
from clmagic.language.read.conditions import Conditions, Consulted
from clmagic.language.read.libclang import FOLDER, Cursor, clang
from clmagic.language.read.pieces import BRANCHES, Macros, Piece, cut, is_function_like, with_token_spaces
from clmagic.language.read.places import OPTIONS, Lines, Origin, Origins, Unreadable
from clmagic.language.read.target import Target

_START = """\
#define __clmagic_quote(...) #__VA_ARGS__
#define __clmagic_expand(...) __clmagic_quote(__VA_ARGS__)
__constant char *__constant __clmagic_text = ""
"""
_MAIN = f"{FOLDER}/script.cl"
_ARGUMENTS = ("-x", "cl", "-cl-std=CL1.2", "-target", "spir64", "-cl-no-stdinc", "-nostdinc", "-undef")
_ODD_COMMENT = re.compile(r"./\*|\\|\?\?", re.DOTALL)  # A compiler may warn of these within a comment.
_EXPANDED_LIMIT = 4 * SOURCE_LIMIT

_KeptPiece = tuple[
    Lines, Piece, str
]  # A _KeptPiece is a piece that no #if skips, with its expansion if it uses a macro.


@dataclass(frozen=True)
class Expansion:
    text: str
    origins: Origins
    consulted: Consulted
    may_hide_warnings: bool  # A compiler might warn of a directive or a comment, which `text` has lost.


def with_computed_headers(source: Source, target: Target) -> Source:
    """Return `source` with the headers that it names by macros, so that no later reading sees an edit to them."""
    return _preprocess(source, target)[0] if source.search else source


def _preprocess(source: Source, target: Target) -> tuple[Source, list[_KeptPiece], bool]:
    """Return the source with all its headers, the pieces that no #if skips, and whether clang warned."""
    while (steps := (script := _Script(source, target)).run()) is None:
        source = dataclasses.replace(source, files=(*source.files, *script.found))
    return source, steps, script.has_warned


def expand(source: Source, target: Target) -> Expansion:
    _, steps, has_warned = _preprocess(source, target)
    texts, origins, size = [], [], 0
    conditions = Conditions(prelude.known_macros(target, source.options), prelude.constants(target))
    for place, piece, expansion in steps:
        conditions.follow(piece)
        if piece.kind == "unclosed":
            message = f"the arguments of the macro '{piece.tokens[0].text}' have no closing parenthesis"
            raise Unreadable.because([place.place(piece.start).diagnostic("error", message)])
        if piece.kind in ("text", "use", "blank"):
            text, is_expanded = _text_of(place.file.text, piece, expansion)
            origins.append(Origin(size, place, piece.start, piece.end, is_expanded))
            texts.append(text)
            if (size := size + len(text)) > _EXPANDED_LIMIT:
                raise Unreadable("the source is too long once its macros and headers are expanded")
    comments = [place.file.text[piece.start : piece.end] for place, piece, _ in steps if piece.kind == "blank"]
    may_hide_warnings = has_warned or any(map(_ODD_COMMENT.search, comments))
    return Expansion("".join(texts), Origins(origins), conditions.consulted(), may_hide_warnings)


def _path(index: int) -> str:
    return f"{FOLDER}/file{index}.h"


def _text_of(text: str, piece: Piece, expansion: str) -> tuple[str, bool]:
    """Return what stands for a piece in the expanded text, and whether that differs from what was written."""
    written = text[piece.start : piece.end]
    if piece.kind == "text":
        return written + "\n" * (piece.end == len(text)), False
    if piece.kind == "blank":
        return "\n" * written.count("\n") or " ", True
    if expansion == written:
        return written, False
    return f" {expansion} ", True


class _Script:
    """Writes and runs the scripts for a source's files.

    `found` gains the headers that only an #include of a macro names.
    """

    def __init__(self, source: Source, target: Target) -> None:
        self._source, self._target = source, target
        defines = [option[2:].partition("=") for option in source.options if option.startswith("-D")]
        lines = [f"#define {name} {value if equals else 1}" for name, equals, value in defines]
        if any(["kernel_exec" in file.text for file in source.files]):
            lines += [f"#define {prelude.KERNEL_EXEC}", f"#define __{prelude.KERNEL_EXEC}"]
        files = {f"{FOLDER}/options.h": File(OPTIONS, "\n".join([*lines, *source.preamble]))}
        computed = source.computed_headers  # These hide the files at their own paths, where clang will look.
        files |= {file.name if file in computed else _path(index): file for index, file in enumerate(source.files)}
        self._macros = Macros(itertools.chain.from_iterable(directives(file.text) for file in files.values()))
        self._lines = {path: Lines(file) for path, file in files.items()}
        self._pieces = {path: list(cut(file.text, self._macros)) for path, file in files.items()}
        self._numbered = [(self._lines[path], piece) for path, pieces in self._pieces.items() for piece in pieces]
        self.found: list[File] = []
        self.has_warned = False

    def run(self) -> list[_KeptPiece] | None:
        """Return the pieces that no #if skips, in order.

        Return None if more headers were found, which need scripts too.
        """
        if all(piece.kind in ("text", "blank") for _, piece in self._numbered):
            return [(lines, piece, "") for lines, piece in self._numbered]
        if not self._macros.stringifies:
            return self._run(spaced=True)
        # The spaces that keep tokens apart would show in the user's own strings, so they are used only where needed.
        exact = self._run(spaced=False)
        try:
            spaced = exact and self._run(spaced=True)
        except Unreadable:  # A header's name was made with `#`, and the spaces spoilt it.
            return exact
        if not exact or not spaced or len(exact) != len(spaced):
            return exact
        return [a if a[2] == b[2] or _shape(a[2]) == _shape(b[2]) else b for a, b in zip(exact, spaced, strict=True)]

    def _run(self, *, spaced: bool) -> list[_KeptPiece] | None:
        numbers = itertools.count()
        scripts = {path: list(self._script(path, numbers, spaced)) for path in self._pieces}
        macros = {name: name for name in prelude.constants(self._target)}
        macros |= prelude.known_macros(self._target, self._source.options)
        main = "".join(f"#undef {name}\n" for name in prelude.CLANG_MACROS)
        main += "".join(f"#define {name} {value}\n" for name, value in macros.items())
        main += f'{_START}#include "{FOLDER}/options.h"\n#include "{_path(0)}"\n;\n'
        texts = {_MAIN: main} | {path: "".join(parts) for path, parts in scripts.items()}
        folders = self._source.search
        with libclang.translation_unit(texts, [*_ARGUMENTS, *(f"-I{folder}" for folder in folders)]) as unit:
            if not unit:
                raise Unreadable("clang could not preprocess the source")
            if folders and (paths := [path for path in libclang.included_paths(unit) if path not in texts]):
                self.found = [_header(path) for path in dict.fromkeys(paths)]
                return None
            messages = libclang.messages(unit)
            self.has_warned |= any([message.path in scripts for message in messages])
            if errors := [message for message in messages if message.is_error]:
                raise Unreadable.because([self._error(message, scripts) for message in errors[:20]])
            records = _value(unit).split("\n")[1:]
        return [(*self._numbered[int(number)], rest) for number, _, rest in (each.partition(" ") for each in records)]

    def _script(self, path: str, numbers: Iterator[int], spaced: bool) -> Iterator[str]:
        """Yield the lines that stand for each piece of a file."""
        lines = self._lines[path]
        text, name = lines.file.text, json.dumps(lines.file.name.replace("\\", "/"), ensure_ascii=False)
        includes = {start: _path(index) for start, _, index in lines.file.includes}
        shift = 0  # A #line directive changes this.
        for piece in self._pieces[path]:
            mark, written = f'"\\n{next(numbers)} "\n', text[piece.start : piece.end]
            if piece.kind == "use":
                if spaced:
                    written = with_token_spaces(text, piece.start, piece.end, piece.tokens, self._macros.names)
                yield f"{mark}#line {lines.number(piece.start) + shift} {name}\n__clmagic_expand({written})\n"
            elif piece.kind != "directive":
                yield mark
            else:
                directive = piece.directives[0]
                first = directive.words[0] if directive.words else None
                if directive.name == "include" and first and first.start in includes:
                    written = f'#include "{includes[first.start]}"'
                elif directive.name == "define" and spaced:
                    written = with_token_spaces(
                        text, piece.start, piece.end, directive.words, self._replaced_in(directive)
                    )
                elif directive.name == "line" and first and first.text.isdecimal():
                    shift = int(first.text) - lines.number(piece.end) - 1
                # The mark of a branch shows that it was taken, and the mark of #endif closes what was opened.
                yield f"{written}\n{mark}" if directive.name in (*BRANCHES, "endif") else f"{mark}{written}\n"

    def _replaced_in(self, define: Directive) -> set[str]:
        words = [word.text for word in define.words]
        parameters = words[2 : words.index(")")] if is_function_like(define) and ")" in words else []
        return {word for word in words[1:] if word in self._macros.names} | {*parameters, "__VA_ARGS__"}

    def _error(self, message: libclang.Message, scripts: dict[str, list[str]]) -> Diagnostic:
        if message.path not in scripts:
            return Diagnostic("error", None, None, None, message.text)
        ends = list(itertools.accumulate(len(libclang.encode(part)) for part in scripts[message.path]))
        piece = self._pieces[message.path][min(bisect.bisect_right(ends, message.offset), len(ends) - 1)]
        found = self._lines[message.path].place(piece.start).diagnostic("error", message.text)
        return dataclasses.replace(found, hint=hint_for(found.message, found.code, True, found.column))


def _header(path: str) -> File:
    try:
        return File(path, read_text(Path(path)), path=Path(path))
    except BuildError as error:
        raise Unreadable(str(error)) from None


def _shape(expansion: str) -> list[str]:
    return [token.kind if token.kind == "string" else token.text for token in code_tokens(expansion)]


def _value(unit: int) -> str:
    """Return the value of the script's one literal."""
    values = []

    def read(cursor: Cursor, _: Cursor) -> int:
        values.append(libclang.evaluate(cursor))
        return libclang.SKIP

    libclang.visit(clang.getTranslationUnitCursor(unit), read)
    if len(values) != 1 or not isinstance(values[0], str):
        raise Unreadable("a macro expands to parentheses that do not match")
    return values[0]
