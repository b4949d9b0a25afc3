"""Draws one request's words in the banks of local memory. Words that lie in one bank are served one after another."""

from __future__ import annotations

import numpy as np

from clmagic.instruments.trace.requests import BANKS, Queues
from clmagic.instruments.trace.view import Conflict
from clmagic.plots import style
from clmagic.plots.tracing.sheet import EMPTY, READ, WRITE, Sheet

_LEFT, _ROOM = 1.35, 6.4  # These inches lie before the banks, and are taken by them.
_CELL, _DEEPEST = 0.15, 1.3  # These are the inches for one turn, and for all turns together.
_LEGIBLE = 0.11  # A cell needs this many inches to hold a number.


def draw(sheet: Sheet, conflict: Conflict) -> None:
    """Draw the request as it is, and below that as it would be with the array's remedy."""
    access = conflict.access
    colour = WRITE if access.access == "write" else READ
    title = f"one request that {access.verb}s {style.plain(access.array, 24)} on line {access.line}, in the banks"
    sheet.text(0.05, sheet.y + 0.16, title, weight="bold")
    sheet.y += 0.42
    sheet.text(_LEFT - 0.12, sheet.y, "bank", 7, ha="right")
    for bank in range(0, BANKS, 4):
        sheet.text(_LEFT + (bank + 0.5) * _ROOM / BANKS, sheet.y, str(bank), 7, ha="center")
    sheet.y += 0.1
    _queues(sheet, conflict.now, "as it is", colour)
    if conflict.after:
        _queues(sheet, conflict.after, conflict.change, colour)
    sheet.keys["waits for its bank"] = style.WRONG


def _queues(sheet: Sheet, queues: Queues, name: str, colour: str) -> None:
    """Draw a row for each turn. A cell has the number, in its group, of a work-item that is served then."""
    width, height, top = _ROOM / queues.banks, min(_CELL, _DEEPEST / queues.depth), sheet.y
    gap = min(0.02, height / 4)
    idle = np.setdiff1d(np.arange(queues.banks), queues.bank)
    sheet.boxes(_LEFT + idle * width + 0.01, top, width - 0.02, queues.depth * height - gap, [EMPTY])
    colours = [style.WRONG if turn else colour for turn in queues.turn]
    sheet.boxes(_LEFT + queues.bank * width + 0.01, top + queues.turn * height, width - 0.02, height - gap, colours)
    for member, bank, turn in zip(queues.member, queues.bank, queues.turn, strict=True) if height >= _LEGIBLE else ():
        place = _LEFT + (bank + 0.5) * width, top + (turn + 0.5) * height
        sheet.text(*place, str(member), 6 if member < 100 else 5, color="white", ha="center")
    sheet.text(_LEFT - 0.12, top + 0.06, name.replace("its indices ", "indices "), 8, ha="right")
    sheet.text(_LEFT - 0.12, top + 0.2, f"{queues.depth} turn{'s' * (queues.depth > 1)}", 8, ha="right", weight="bold")
    sheet.y = top + max(queues.depth * height, 0.28) + 0.1
