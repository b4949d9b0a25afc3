"""Turns a diagnostic into the stretch of a cell's line that the editor underlines."""

from __future__ import annotations

import textwrap
from typing import TypedDict

from clmagic.compiler.diagnostics import Diagnostic
from clmagic.compiler.tokens import code_tokens
from clmagic.display import markers

_CONTEXT = 3  # This many tokens before a missing one are underlined too.


class Underline(TypedDict):
    """`line` counts from 1, and `start` and `end` from 0."""

    severity: str
    message: str
    hint: str
    line: int
    start: int
    end: int


def underline(found: Diagnostic, cell: str, *, is_access: bool = False) -> Underline:
    """Underline the token at the diagnostic's column, or else its whole line. An access includes its index."""
    lines = cell.split("\n")
    number = min(found.line or 1, len(lines))
    row = lines[number - 1]
    start, end = len(row) - len(row.lstrip()), len(row.rstrip())
    if found.column and (words := code_tokens(row)):
        dedented = len(row) - len(found.code) if found.code and row.endswith(found.code) else 0  # IPython dedents.
        # What is missing, such as a `;`, is reported just after the token that it should follow.
        word = [words[0], *(each for each in words if each.start < found.column + dedented)][-1]
        start, end, depth = word.start, word.end, 0
        if found.message.startswith("expected") and word.kind not in ("name", "number") and words.index(word):
            start = words[max(words.index(word) - _CONTEXT, 0)].start  # One bracket alone is too small to see.
        for each in words[words.index(word) + 1 :] if is_access else ():
            if not depth and each.text not in ("[", "("):
                break
            end, depth = each.end, depth + (each.text in ("[", "(")) - (each.text in ("]", ")"))
    message = textwrap.shorten(markers.plain(found.message), 1000)
    return Underline(severity=found.severity, message=message, hint=found.hint, line=number, start=start, end=end)
