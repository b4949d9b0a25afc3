"""Where the magic, its flags and the body lie in the text of a `%%cl` cell."""

from __future__ import annotations

import re
from typing import NamedTuple

from clmagic.api.flags.table import CONTINUATION

# Blank lines and comments may stand above the magic. labextension/cell.js has the same rule.
_ABOVE = re.compile(r"((?:[ \t]*(?:(?://|#).*|/\*(?:[^*]|\*(?!/))*\*/[ \t]*)?\n)*)[ \t]*%%cl(?=\s|$)")


class Layout(NamedTuple):
    """`line` follows the `%%cl`, which is on line `number`. Line 2 of the cell is the first of `body`.

    Each line above the magic is a blank one in `body`, so that the rest keep their numbers.
    """

    number: int
    line: str
    body: str


def layout_of(cell: str) -> Layout | None:
    """None if it is no `%%cl` cell."""
    if not (match := _ABOVE.match(cell)):
        return None
    above = match[1].split("\n")[:-1]
    flags = [f"{row}\n" for row in above if row.lstrip().startswith(CONTINUATION)]
    line, _, body = cell[match.end() :].partition("\n")
    return Layout(len(above) + 1, line.strip(), "".join(["\n" * (len(above) - len(flags)), *flags, body]))


def magic_first(lines: list[str]) -> list[str]:
    """An input transformer. IPython would drop blank lines above the magic, and take a comment for Python."""
    found = layout_of("".join(lines))
    if found is None or found.number == 1:
        return lines
    return [lines[found.number - 1], *found.body.splitlines(keepends=True)]


def is_in_body(cell: str, position: int) -> bool:
    """The position is in the OpenCL C of a `%%cl` cell."""
    found, rows = layout_of(cell), cell[:position].split("\n")
    return found is not None and len(rows) > found.number and not rows[-1].lstrip().startswith(CONTINUATION)
