"""What all measurements share: the statistics of a set of times, and a text and an HTML form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from clmagic import text
from clmagic.markup import DIM, escape, fold, frame, grid, masked, preformatted, rich

FEW = 3  # with fewer samples than this, the spread is unknown
_DRIFT = 0.015  # between two measurements of one thing, however steady each is
_GUESS = 0.2  # the same, where the spread is unknown
_DIFF_COLOURS = {"+": "rgba(25,169,121,0.2)", "-": "rgba(229,72,77,0.2)"}


@dataclass(frozen=True, eq=False)
class Times:
    """Repeated timings of one thing, in seconds."""

    samples: tuple[float, ...]

    @cached_property
    def quartiles(self) -> tuple[float, float]:
        low, high = np.percentile(self.samples, (25, 75))
        return float(low), float(high)

    @cached_property
    def median(self) -> float:
        return float(np.median(self.samples))

    @property
    def spread(self) -> float:
        """The width of the middle half of the samples."""
        return self.quartiles[1] - self.quartiles[0]

    def __repr__(self) -> str:
        return f"<Times {text.volatile(median_and_spread(self))}>"


def median_and_spread(times: Times) -> str:
    spread = f" ± {percent(times.spread / times.median / 2)}" if len(times.samples) >= FEW and times.median else ""
    return text.seconds(times.median) + spread


def within_noise(one: Times, other: Times) -> bool:
    """The middle halves of the two overlap, once each is widened by what repeating a measurement would move it."""
    lows, highs = [], []
    for times in (one, other):
        slack = _DRIFT if len(times.samples) >= FEW else _GUESS
        lows.append(times.quartiles[0] * (1 - slack))
        highs.append(times.quartiles[1] * (1 + slack))
    return max(lows) <= min(highs)


def time_fields(times: Times | None, prefix: str = "") -> dict[str, Any]:
    """The columns of a record that describe `times`."""
    values = (times.median, times.spread, len(times.samples)) if times else (None, None, 0)
    return {prefix + name: value for name, value in zip(("median", "spread", "samples"), values, strict=True)}


def rate(per_second: float, unit: str) -> str:
    """In powers of ten, as data sheets have it: `rate(3e12, "B")` is "3.00 TB/s"."""
    scale, prefix = (1e12, "T") if per_second >= 1e12 else (1e9, "G") if per_second >= 1e8 else (1e6, "M")
    return f"{text.figure(per_second / scale)} {prefix}{unit}/s"


def percent(share: float) -> str:
    return f"{share:.{0 if share >= 0.1 else 1}%}"


def ratio(slower: float, faster: float) -> float:
    return slower / faster if faster else math.inf


class Fold(NamedTuple):
    """Text that HTML shows on request. The text form has it only if it is a diff."""

    title: str
    body: str
    is_diff: bool = False


class Sheet(NamedTuple):
    """`title` is the same on every run and machine; the rest need not be. `code` in notes is set as code."""

    title: str
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    folds: Sequence[Fold] = ()
    has_header: bool = True


class Result:
    """Prints as a table, in a terminal and in a notebook. `records()` is what `pandas.DataFrame` takes."""

    def _sheet(self) -> Sheet:
        raise NotImplementedError

    def __repr__(self) -> str:
        sheet = self._sheet()
        lines = [*(f"  {line}" for line in text.table(sheet.rows).splitlines()), *sheet.notes]
        lines += [f"{each.title}\n{each.body}" for each in sheet.folds if each.is_diff]
        return sheet.title + (" " + text.volatile("\n" + "\n".join(lines)) if lines else "")

    def _repr_html_(self) -> str:
        sheet = self._sheet()
        notes = [f'<div style="{DIM}">{rich(note)}</div>' for note in sheet.notes]
        return frame(
            f"<div>{rich(sheet.title)}</div>" + masked("".join([_table(sheet), *notes, *map(_fold, sheet.folds)]))
        )


def _table(sheet: Sheet) -> str:
    def look(row: int, column: int, words: str) -> str:
        is_head = not (row if sheet.has_header else column)
        return f"white-space:{'nowrap' if len(words) < 30 else 'normal'};{DIM if is_head else ''}"

    return grid([[(rich(w), look(y, x, w)) for x, w in enumerate(row)] for y, row in enumerate(sheet.rows)])


def _fold(folded: Fold) -> str:
    lines = [
        f'<span style="background:{_DIFF_COLOURS[line[0]]}">{escape(line)}</span>'
        if folded.is_diff and line[:1] in _DIFF_COLOURS
        else escape(line)
        for line in folded.body.split("\n")
    ]
    code = preformatted("\n".join(lines), wrap=False)
    return fold(folded.title, f'<div style="max-height:480px;overflow:auto">{code}</div>')
