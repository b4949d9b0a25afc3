"""Turns a cell or a file that is being typed into a source for the front end, without running any of its Python."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clmagic.api.flags import files, grammar
from clmagic.api.program import latest
from clmagic.compiler.diagnostics import SHOWN, Diagnostic
from clmagic.compiler.source import CELL, Source, load
from clmagic.errors import ClError
from clmagic.language.proofreading import Proof
from clmagic.language.read.lexing import kernel_names
from clmagic.notebook.layout import CellLayout
from clmagic.notebook.measuring import tuned_expressions
from clmagic.notebook.underlines import Underline, underline

_UNKNOWN = "\0"  # This stands for a value that only running Python would give.
# Formatting a value of one of these types runs none of the user's code.
_PLAIN = (int, float, bool, str, *(kind for kind in np.sctypeDict.values() if issubclass(kind, np.number | np.bool_)))
_DEFINITION = re.compile(r"(?:-D|#define )(\w+(?:\(.*?\))?)[= ](.*)")  # A Source holds a macro in these two forms.
_FLAG_COMMENT = re.compile(r"\s*//\s*cl:")


class Draft(NamedTuple):
    """A source to proofread. `device` is the text of `-d`, if that is known."""

    proof: Proof
    device: str | None


class _BuildFlags(NamedTuple):
    """The flags that affect a build. `unknown` names the macros whose values are not known."""

    options: str
    macros: dict[str, str | None]
    unknown: tuple[str, ...]
    folders: list[str]
    device: str | None


def of_cell(layout: CellLayout, variables: Mapping[str, Any]) -> Draft | None:
    """Return None if too much depends on expressions. Wrong flags raise the error that running the cell would."""
    flags = grammar.parse(grammar.with_continuations(layout.line, layout.body))
    if (given := _build_flags(flags, variables)) is None:
        return None
    body = layout.body.removesuffix("\n")  # IPython ends a cell with one newline, so this equals what a run builds.
    source = load(f"\n{body}\n", given.options, given.macros, given.folders, name=CELL)
    return Draft(Proof(source, given.unknown, "header" in flags, _has_been_built(source)), given.device)


def of_file(path: Path, text: str, variables: Mapping[str, Any]) -> Draft | None:
    """The same for a file, whose `text` may not be saved yet. A file with no kernel is read as a header.

    Whoever builds a file can add macros and folders to its own, so those of its latest build are added here too.
    """
    text = text.lstrip("\ufeff")
    if (given := _build_flags(files.flags_of(text, path), variables)) is None:
        return None
    macros: dict[str, str | None] = {}
    folders = list(given.folders)
    if built := build_using(path):
        definitions = filter(None, map(_DEFINITION.fullmatch, (*built.options, *built.preamble)))
        macros = {each[1]: each[2] for each in definitions if each[1] not in given.unknown}
        folders += [str(folder) for folder in built.folders if folder.is_dir()]
    saved = load(path, given.options, macros | given.macros, folders)
    source = dataclasses.replace(saved, files=(dataclasses.replace(saved.files[0], text=text, path=None),)).refreshed()
    has_built = built is not None and built.text == text
    return Draft(Proof(source, given.unknown, not kernel_names(text), has_built), given.device)


def build_using(path: Path) -> Source | None:
    """Return the source of a kernel that has been built from this file, or that includes it."""
    sources = [kernel.build.source for kernel in reversed(latest.values())]
    return next((source for source in sources if path.resolve() in map(Path.resolve, source.paths)), None)


def _build_flags(flags: grammar.ParsedFlags, variables: Mapping[str, Any]) -> _BuildFlags | None:
    tuned = {name: _first_value(expression) for name, expression in tuned_expressions(flags).items()}

    def look_up(expression: str) -> object:
        value = tuned.get(name := expression.strip(), variables.get(name))
        return value if any(type(value) is kind for kind in _PLAIN) else _UNKNOWN

    def filled(name: str) -> list[str]:
        return [grammar.expand(value, look_up) for value in flags.all(name)]

    pairs = [item.partition("=") for item in filled("define")]
    defines = {name.strip(): value.strip() if equals else None for name, equals, value in pairs}
    defines |= {name: grammar.as_text(value) for name, value in tuned.items()}
    folders, options = filled("include"), filled("options")
    if _UNKNOWN in "".join([*defines, *folders, *options]):
        return None
    unknown = tuple(name for name, value in defines.items() if _UNKNOWN in (value or ""))
    known = {name: value for name, value in defines.items() if name not in unknown}
    device = next((each for each in filled("device") if _UNKNOWN not in each), None)
    return _BuildFlags(" ".join(options), known, unknown, folders, device)


def _first_value(expression: str) -> object:
    with contextlib.suppress(ValueError, TypeError, SyntaxError, IndexError, RecursionError, MemoryError):
        values = ast.literal_eval(expression)
        return values[0] if isinstance(values, tuple | list) else values
    return _UNKNOWN


def _has_been_built(source: Source) -> bool:
    builds = [kernel.build for kernel in latest.values()]
    return any(build.source.digest == source.digest and build.described for build in builds)


def on_flags(error: ClError, text: str, first_line: int) -> Underline:
    """Place an error in the flags on the flag that it quotes, or else on `first_line`, which is that of the magic."""
    message, _, hint = error.args[0].partition("\n")
    whole = underline(Diagnostic("error", CELL, first_line, None, message, hint=hint), text)
    quoted = [word.strip("'\"") for word in message.replace("`", " ").rstrip(".").split()]
    word = next((word.rstrip("'\".") for word in quoted if word.startswith("-")), "")
    for number, row in enumerate(text.split("\n"), 1):
        if word and (number == first_line or _FLAG_COMMENT.match(row)) and (start := row.rfind(word)) >= 0:
            return {**whole, "line": number, "start": start, "end": start + len(word)}
    return whole


def placed(found: list[Diagnostic], source: Source, text: str, first_line: int) -> list[Underline]:
    """Place each diagnostic in the text. One in a header goes on its #include, and one with no line on `first_line`."""
    findings = []
    for each in found[:SHOWN]:
        if each.file != source.files[0].name or each.line is None:
            line = next(_lines_including(each.file, source), first_line)
            message = f"{each.place}: {each.message}" if each.place else each.message
            each = dataclasses.replace(each, line=line, column=None, message=message)
        findings.append(underline(each, text))
    return findings


def _lines_including(name: str | None, source: Source) -> Iterator[int]:
    """Yield the line of each #include that reaches the named header, directly or through others."""
    for start, _, first in source.files[0].includes:
        reached = [first]
        for index in reached:  # The list grows during the loop.
            reached += {inner for *_, inner in source.files[index].includes} - {*reached}
        if any(source.files[index].name == name for index in reached):
            yield source.text.count("\n", 0, start) + 1
