"""Maps offsets in the expanded text back to the lines that the user wrote."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clmagic.compiler.diagnostics import Diagnostic
from clmagic.compiler.source import File

OPTIONS = "<options>"  # This names the file that holds the -D options and the preamble.


class Unreadable(Exception):
    """The front end cannot read a source, though its driver may. str() gives the reason, in one line.

    `diagnostics` are the errors, on the user's own lines. If it `has_assert`, it calls the built-in `assert`.
    """

    has_assert = False

    def __init__(self, reason: str, diagnostics: Sequence[Diagnostic] = ()) -> None:
        super().__init__(reason, tuple(diagnostics))
        self.reason, self.diagnostics = reason, tuple(diagnostics)

    def __str__(self) -> str:
        return self.reason

    @classmethod
    def because(cls, errors: Sequence[Diagnostic]) -> Unreadable:
        first = errors[0]
        message = first.message.partition("\n")[0][:300]
        return cls(f"{first.place}: {message}" if first.place else message, errors)


class Place(NamedTuple):
    """A Place is a position in one of the user's files.

    `line` and `column` count from 1, and `code` is the whole line.
    """

    file: str
    line: int
    column: int
    code: str

    def diagnostic(self, severity: str, message: str, hint: str = "") -> Diagnostic:
        if self.file == OPTIONS:
            return Diagnostic(severity, None, None, None, f"in a -D option: {message}", hint=hint)
        return Diagnostic(severity, self.file, self.line, self.column, message, code=self.code, hint=hint)


class Lines:
    """Finds the lines of a file by offset."""

    def __init__(self, file: File) -> None:
        self.file = file

    @functools.cached_property
    def _lines(self) -> list[str]:
        return self.file.text.split("\n")

    @functools.cached_property
    def _starts(self) -> list[int]:
        return list(itertools.accumulate([len(line) + 1 for line in self._lines[:-1]], initial=0))

    def number(self, offset: int) -> int:
        return bisect.bisect_right(self._starts, offset)

    def place(self, offset: int) -> Place:
        line = self.number(offset)
        return Place(self.file.name, line, offset - self._starts[line - 1] + 1, self._lines[line - 1])


@dataclass(frozen=True, slots=True)
class Origin:
    """The expanded text from `offset` on came from `start` to `end` of a file, and was copied or `expanded`."""

    offset: int
    lines: Lines
    start: int
    end: int
    expanded: bool


class Origins:
    """Holds the origins of a whole expanded text, in its order."""

    def __init__(self, origins: Sequence[Origin]) -> None:
        self._origins = origins
        self._offsets = [origin.offset for origin in origins]

    def after_replacing(self, start: int, end: int, length: int) -> Origins:
        """Return the origins of the text in which `length` characters have replaced the token from `start` to `end`."""
        count = bisect.bisect_right(self._offsets, start)
        earlier, origin = list(self._origins[:count]), self._origins[count - 1]
        if not origin.expanded:
            first, last = origin.start + start - origin.offset, origin.start + end - origin.offset
            earlier.append(Origin(start, origin.lines, first, last, True))
            earlier.append(Origin(start + length, origin.lines, last, origin.end, False))
        shift = length - (end - start)
        later = [dataclasses.replace(each, offset=each.offset + shift) for each in self._origins[count:]]
        return Origins([*earlier, *later])

    def place(self, offset: int, *, closing: bool = False) -> Place:
        """Return the place of the character at `offset`, or with `closing` the place just after the one before it."""
        origin = self._origins[max(bisect.bisect_right(self._offsets, offset - closing) - 1, 0)]
        if origin.expanded:
            return origin.lines.place(origin.end if closing else origin.start)
        return origin.lines.place(min(origin.start + offset - origin.offset, origin.end))
