"""Turns drivers' build logs into messages on the user's own lines."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from clmagic import text
from clmagic.compiler.hints import hint_for
from clmagic.compiler.source import CELL, Source
from clmagic.compiler.tokens import code_tokens
from clmagic.runtime import quirks

SHOWN = 20  # A message or a cell shows this many diagnostics, and the log has the rest.

_LEVEL = r"(?:fatal )?(error|warning|note)"
_PLACE = r"(.{1,1000}?):(\d{1,9}):(\d{1,9})"
_LEVEL_FIRST = re.compile(rf"{_LEVEL}: {_PLACE}(?: <Spelling=[^>]{{0,1000}}>)?: (.*)")  # PoCL
_PLACE_FIRST = re.compile(rf"{_PLACE}: {_LEVEL}: (.*)")  # NVIDIA, Intel, and clang in general
_PLACELESS = re.compile(rf"(?:ptxas +|<[\w -]{{1,30}}>: )?(fatal|{_LEVEL}) *: (.*)")
_UNDEFINED = re.compile(
    r"Cannot find symbol (\w+)"  # PoCL
    r"|Unresolved extern function '(\w+)'"  # NVIDIA
    r"|Symbols not found: \[ ([\w, ]+) \]"  # Intel
    r'|Unresolved external reference to "(\w+)"'  # rusticl
    r"|lld: error: undefined (?:hidden |protected )?symbol: (\w+)"  # ROCm
)
_MANGLED = re.compile(r"_Z(\d{1,4})(\w+)")
_MAIN_FILE = re.compile(r"<kernel>|<(program )?source>|<stdin>|\d+|program_source|.*\.cl|.*input[/\\]CompileSource")
_TEMPORARY = re.compile(
    r"(?<![^\s=])(?:[A-Z]:)?[/\\][^:\n]{0,300}[/\\](?:tempfile[\w-]{0,40}\.cl|input[/\\]CompileSource)|<kernel>"
)
_NOISE = re.compile(
    r"\(\): Warning: Function \w+ is a kernel, so overriding noinline.*"
    r"|\d+ (warnings?|errors?)( and \d+ errors?)? generated\.|Device .* failed to build the program.*"
    r"|(Compilation|Linking|Device build) (started|done|failed):?|Kernel .* was (not|successfully) vectorized.*"
    r"|remark: <unknown>:0:0: .*|>>> referenced .*|Error: (Failed to compile source|Creating the executable) .*"
    r"|Options used by backend compiler.*|Done\.|ptxas fatal +: Ptx assembly aborted.*|"
)


@dataclass(frozen=True)
class Diagnostic:
    """One message of the compiler or the checker.

    `line` and `column` count from 1, as the editor does, and are None where there is no place. `device` is
    the Device that was built for, `code` the source line, and `hint` advice for a common slip.
    """

    severity: str
    file: str | None
    line: int | None
    column: int | None
    message: str
    device: object = None
    code: str = ""
    hint: str = ""

    @property
    def place(self) -> str:
        if self.line is None:
            return ""
        return f"line {self.line}" if self.file in (CELL, "<source>") else f"{self.file}, line {self.line}"

    def excerpt(self) -> tuple[str, int | None]:
        """Give the source line, cut to a readable length, and how far into it the caret belongs."""
        caret = None if self.column is None else len(self.code[: self.column - 1].expandtabs(4))
        code = self.code.expandtabs(4)
        start = max((caret or 0) - 100, 0)
        return code[start : start + 200], None if caret is None else caret - start

    def __str__(self) -> str:
        lines = [f"{self.place}{': ' if self.place else ''}{self.severity}: {self.message}"]
        if self.code:
            code, caret = self.excerpt()
            lines.append(f"{self.line:>5} | {code}")
            if caret is not None:
                lines.append(f"      | {' ' * caret}^")
        if self.hint:
            lines.append(f"      hint: {self.hint}")
        return "\n".join(lines)


def summarise(diagnostics: Sequence[Diagnostic]) -> str:
    """Count the errors and warnings, as in "2 errors, 1 warning"."""
    counts = Counter(diagnostic.severity for diagnostic in diagnostics)
    return ", ".join(text.count(counts[level], level) for level in ("error", "warning") if counts[level])


def as_text(diagnostics: Sequence[Diagnostic]) -> str:
    more = [f"... and {len(diagnostics) - SHOWN} more"] if len(diagnostics) > SHOWN else []
    return "\n".join([*map(str, diagnostics[:SHOWN]), *more])


class Places:
    """Maps the places that a driver names to those that the user knows."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._lines = [file.text.split("\n") for file in source.files]
        self._headers = {source.staged_path(i).as_posix(): i for i in range(1, len(source.files))}

    def diagnostic(self, severity: str, path: str, line: int, column: int | None, message: str) -> Diagnostic:
        index = self._headers.get(path, 0 if _MAIN_FILE.fullmatch(path) else None)
        if index is None:
            return Diagnostic(severity, path, line, column, message)
        line -= 0 if index else len(self._source.preamble)
        if line < 1:
            return Diagnostic(severity, None, None, None, f"in a -D option: {message}")
        lines = self._lines[index]
        if line >= len(lines) and not "".join(lines[line - 1 :]).strip():  # It is past the text, as for a missing }.
            written = self._source.files[index].text.rstrip().split("\n")
            line, column = len(written), len(written[-1].encode(errors="replace")) + 1
        code = lines[line - 1]
        if column and not code.isascii():  # Compilers count bytes.
            column = len(code[:column].encode(errors="replace")[: column - 1].decode(errors="ignore")) + 1
        return Diagnostic(severity, self._source.files[index].name, line, column or None, message, code=code)

    def first_call(self, name: str, message: str) -> Diagnostic:
        """Place an error of the linker, which has no line, at the first call of a function."""
        if name not in self._calls:
            return Diagnostic("error", None, None, None, message)
        index, offset = self._calls[name]
        file = self._source.files[index]
        line, column = file.text.count("\n", 0, offset) + 1, offset - file.text.rfind("\n", 0, offset)
        return Diagnostic("error", file.name, line, column, message, code=self._lines[index][line - 1])

    @functools.cached_property
    def _calls(self) -> dict[str, tuple[int, int]]:
        """The file and offset of each name's first call. A call inside a function is preferred to a prototype."""
        inside: dict[str, tuple[int, int]] = {}
        outside: dict[str, tuple[int, int]] = {}
        for index, file in enumerate(self._source.files):
            depth = 0
            for word, after in itertools.pairwise(code_tokens(file.text)):
                depth += (word.text == "{") - (word.text == "}")
                if word.kind == "name" and after.text == "(":
                    (inside if depth > 0 else outside).setdefault(word.text, (index, word.start))
        return outside | inside

    def tidy(self, line: str) -> str:
        """Replace the paths of temporary files with the names that the user knows."""
        for path, index in self._headers.items():
            line = line.replace(path, self._source.files[index].name)
        return _TEMPORARY.sub(lambda _: self._source.files[0].name, line)


def _unmangled(symbol: str) -> str:
    """Give the name in a linker's symbol for an overloaded function, such as _Z3maxff."""
    match = _MANGLED.fullmatch(symbol)
    return match[2][: int(match[1])].removeprefix(quirks.RENAMED) if match else symbol


def with_warnings_as_errors(log: str) -> str:
    """Rewrite a log as clang would have written it under -Werror."""

    def raised(line: str) -> str:
        match = _PLACE_FIRST.fullmatch(line)
        return f"{line[: match.start(4)]}error{line[match.end(4) :]}" if match and match[4] == "warning" else line

    return "\n".join(map(raised, log.split("\n")))


def parse(log: str, source: Source, *, has_double: bool = True) -> tuple[str, list[Diagnostic]]:
    """Give the log without noise and temporary paths, and the diagnostics in it, errors first."""
    places = Places(source)
    kept: list[str] = []
    groups: list[list[Diagnostic]] = []  # Each is a message, followed by its notes.
    undefined = 0
    for line in log.replace("\0", "").splitlines():
        if _NOISE.fullmatch(line.strip()):
            continue
        kept.append(places.tidy(line))
        if match := _LEVEL_FIRST.fullmatch(line):
            found = places.diagnostic(match[1], match[2], int(match[3]), int(match[4]), places.tidy(match[5]))
        elif match := _PLACE_FIRST.fullmatch(line):
            found = places.diagnostic(match[4], match[1], int(match[2]), int(match[3]), places.tidy(match[5]))
        elif match := _UNDEFINED.search(line):
            for symbol in match[match.lastindex or 0].split(", ")[: max(SHOWN - undefined, 0)]:
                name, undefined = _unmangled(symbol), undefined + 1
                groups.append([places.first_call(name, f"function '{name}' is used but never defined")])
            continue
        elif match := _PLACELESS.fullmatch(line):
            found = Diagnostic(match[2] or "error", None, None, None, places.tidy(match[3]))
        else:
            continue
        if found.severity != "note":
            groups.append([found])
        elif groups and found.code:  # A note inside the driver's own headers helps nobody.
            groups[-1].append(found)
    groups = list({group[0]: group for group in groups}.values())
    groups.sort(key=lambda group: group[0].severity != "error")
    diagnostics, given = [], set()
    for position, (first, *notes) in enumerate(groups):
        hint = hint_for(first.message, first.code, has_double, first.column) if position < SHOWN else ""
        diagnostics += [dataclasses.replace(first, hint="" if hint in given else hint), *notes]
        given.add(hint)
    return "\n".join(kept), diagnostics
