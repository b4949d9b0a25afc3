"""Finds where the magic, its flags and the body lie in the text of a `%%cl` cell."""

from __future__ import annotations

import re
from typing import NamedTuple

from clmagic.api.flags.table import CONTINUATION

# Blank lines and comments may stand above the magic. labextension/cell.js has the same rule.
_ABOVE = re.compile(r"((?:[ \t]*(?:(?://|#).*|/\*(?:[^*]|\*(?!/))*\*/[ \t]*)?\n)*)[ \t]*%%cl(?=\s|$)")
FLAG_LINE = re.compile(r"^[ \t]*//[ \t]*cl:.*", re.MULTILINE)  # This also matches `// cl:`, so that it gets its error.


class CellLayout(NamedTuple):
    """The `%%cl` is on line `number`, and `line` is the rest of that line. `body` starts at line 2 of the cell.

    Each line above the magic is a blank one in `body`, so that the rest keep their numbers.
    """

    number: int
    line: str
    body: str


def layout_of(cell: str) -> CellLayout | None:
    """Return the cell's layout, or None if it is not a `%%cl` cell."""
    if not (match := _ABOVE.match(cell)):
        return None
    above = match[1].split("\n")[:-1]
    flags = [f"{row}\n" for row in above if FLAG_LINE.match(row)]
    line, _, body = cell[match.end() :].partition("\n")
    return CellLayout(len(above) + 1, line.strip(), "".join(["\n" * (len(above) - len(flags)), *flags, body]))


def magic_first(lines: list[str]) -> list[str]:
    """Move `%%cl` to the first line. IPython would drop blank lines above it, and take a comment for Python."""
    found = layout_of("".join(lines))
    if found is None or found.number == 1:
        return lines
    return [lines[found.number - 1], *found.body.splitlines(keepends=True)]


def is_in_body(cell: str, position: int) -> bool:
    """Tell whether the position is in the OpenCL C of a `%%cl` cell."""
    found, rows = layout_of(cell), cell[:position].split("\n")
    return found is not None and len(rows) > found.number and not rows[-1].lstrip().startswith(CONTINUATION)
