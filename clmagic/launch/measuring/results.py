"""What all measurements share: the statistics of a set of times, and a text and an HTML form."""

from __future__ import annotations

import html
import math
import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from clmagic import text
from clmagic.errors import LaunchError

FEW = 3  # with fewer samples than this, the spread is unknown
_DRIFT = 0.025  # between two measurements of one thing, however steady each is
_GUESS = 0.2  # the same, where the spread is unknown
_MONO = "font-family:var(--jp-code-font-family,monospace);font-size:12.5px"
_CELL = "text-align:left;padding:0 1.2em 0 0;border:none;vertical-align:top;background:none"
_DIFF_COLOURS = {"+": "#19a97933", "-": "#e5484d33"}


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
    spread = f" ± {50 * times.spread / times.median:.1f}%" if len(times.samples) >= FEW and times.median else ""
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


def positive(value: object, name: str, unit: str) -> float | None:
    """An optional amount, checked."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < value < 1e300:  # type: ignore[operator]
        overflow = isinstance(value, np.integer) and value < 0
        hint = " If NumPy's integers overflowed, multiply Python's." if overflow else ""
        raise LaunchError(f"`{name}` must be a positive number of {unit}, not {text.brief(value)}.{hint}")
    return float(value)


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
        lines += [f"{fold.title}\n{fold.body}" for fold in sheet.folds if fold.is_diff]
        return sheet.title + (" " + text.volatile("\n" + "\n".join(lines)) if lines else "")

    def _repr_html_(self) -> str:
        sheet = self._sheet()
        blocks = [_table(sheet), *(f'<div style="opacity:.72">{_with_code(note)}</div>' for note in sheet.notes)]
        look = "font-family:var(--jp-ui-font-family,sans-serif);font-size:13px;line-height:1.55"
        return (
            f'<div class="clmagic tex2jax_ignore mathjax_ignore" style="{look}"><div>{_with_code(sheet.title)}</div>'
            f"<!--‹-->{''.join([*blocks, *map(_fold, sheet.folds)])}<!--›--></div>"
        )


def _escape(words: str) -> str:
    return html.escape(words).replace("‹", "&lsaquo;").replace("›", "&rsaquo;")


def _with_code(words: str) -> str:
    return re.sub(r"`([^`\n]+)`", rf'<span style="{_MONO}">\1</span>', _escape(words))


def _table(sheet: Sheet) -> str:
    body = []
    for number, row in enumerate(sheet.rows):
        cells = []
        for column, cell in enumerate(row):
            is_head = not (number if sheet.has_header else column)
            look = (";opacity:.72" if is_head else "") + (";white-space:nowrap" if len(cell) < 30 else "")
            cells.append(f'<td style="{_CELL}{look}">{_escape(cell)}</td>')
        body.append(f'<tr style="background:none;border:none">{"".join(cells)}</tr>')
    layout = "margin:0;border:none;border-collapse:collapse;table-layout:auto;font-size:inherit;color:inherit"
    return f'<div style="overflow-x:auto;margin:2px 0 2px 1em"><table style="{layout}">{"".join(body)}</table></div>'


def _fold(fold: Fold) -> str:
    lines = [
        f'<span style="background:{_DIFF_COLOURS[line[0]]}">{_escape(line)}</span>'
        if fold.is_diff and line[:1] in _DIFF_COLOURS
        else _escape(line)
        for line in fold.body.split("\n")
    ]
    look = f"{_MONO};margin:0 0 0 1em;padding:0;background:none;border:none;max-height:32em;overflow:auto"
    summary = f'<summary style="opacity:.72;cursor:pointer;display:list-item">{_escape(fold.title)}</summary>'
    return f'<details>{summary}<pre style="{look};white-space:pre">{"&#10;".join(lines)}</pre></details>'
