"""A sheet to draw on in inches, from the top down, and the axis along which an array's elements are laid out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.patheffects import withStroke

from clmagic.plots import style

WIDTH = 8.0
READ, WRITE = style.SERIES[:2]
EMPTY = to_rgba(style.INK, 0.14)
_PICKED = "#111111"
_WHITE_RIM = [withStroke(linewidth=3, foreground="white")]  # It lets black show on a dark page too.


class Sheet:
    """`y` is how far down it has been filled. `keys` are the legend's entries so far: a mark and its meaning."""

    def __init__(self) -> None:
        self.figure = style.picture("", 1, WIDTH)
        self.figure.set_layout_engine("none")
        self.figure.has_few_colours = True
        self.axes = self.figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[], autoscale_on=False)
        self.y = 0.0
        self.keys: dict[str, str] = {}

    def finish(self, label: str) -> style.Picture:
        self.figure.set(label=label, figheight=self.y)
        self.axes.set(xlim=(0, WIDTH), ylim=(self.y, 0))
        return self.figure

    def text(self, x: float, y: float, words: str, size: float = 8.5, **look: Any) -> None:
        self.axes.text(x, y, style.plain(words, 110), **{"size": size, "color": style.INK, "va": "center", **look})

    def boxes(self, x: Any, y: Any, width: float, height: float, colours: Any) -> None:
        """Draw rectangles, which are given by their top left corners."""
        corners = np.column_stack(np.broadcast_arrays(np.atleast_1d(x), y))[:, None]
        shapes = corners + np.array([(0, 0), (width, 0), (width, height), (0, height)])
        self.axes.add_collection(PolyCollection(list(shapes), facecolors=colours, linewidths=0), autolim=False)

    def lines(self, segments: Any, colour: Any, width: float, **look: Any) -> None:
        self.axes.add_collection(LineCollection(segments, colors=[colour], linewidths=width, **look), autolim=False)

    def outline(self, segments: Any) -> None:
        """Draw lines in the style that marks the chosen work-item."""
        self.lines(segments, "white", 3, capstyle="projecting", zorder=4)
        self.lines(segments, _PICKED, 1.4, capstyle="projecting", zorder=4)

    def dashes(self, segments: Any) -> None:
        self.lines(segments, style.SERIES[2], 1.8, linestyles=[(0, (2.5, 1.2))], zorder=3)

    def dots(self, x: Any, y: Any, inches: float, colour: Any = _PICKED, *, ringed: bool = False) -> None:
        look = {"path_effects": _WHITE_RIM, "zorder": 5} if ringed else {"zorder": 3}
        self.axes.plot(*np.broadcast_arrays(x, y), "o", color=colour, markersize=72 * inches, markeredgewidth=0, **look)

    def barrier(self, y: float, words: str, start: float = 0.05) -> None:
        stop = WIDTH - 0.15 - 0.058 * len(words)
        self.lines([[(start, y), (stop, y)]] * (start < stop), to_rgba(style.INK, 0.7), 0.8, linestyles=[(0, (4, 3))])
        self.text(WIDTH - 0.05, y, words, 8, ha="right", style="italic")

    def legend(self) -> None:
        x, self.y = 0.08, self.y + 0.14
        for meaning, mark in self.keys.items():
            room = 0.4 + 0.06 * len(meaning)
            if x + room > WIDTH + 0.2:
                x, self.y = 0.08, self.y + 0.2
            square = edges([(0, 0)], x, self.y - 0.055, 0.11)
            if mark in ("outline", "dashes"):
                getattr(self, mark)(square)
            elif mark in ("dot", "ringed"):
                self.dots(
                    x + 0.055,
                    self.y,
                    0.05 if mark == "dot" else 0.08,
                    style.INK if mark == "dot" else _PICKED,
                    ringed=mark == "ringed",
                )
            else:
                self.boxes(x, self.y - 0.055, 0.11, 0.11, mark)
            self.text(x + 0.17, self.y, meaning, 8)
            x += room
        self.y += 0.18
        self.keys = {}


def edges(cells: Sequence[tuple[int, int]], x: float, y: float, pitch: float) -> list[Any]:
    """List the line segments round a set of (row, column) cells."""
    inside, found = set(cells), []
    for row, column in inside:
        for down, across in ((-1, 0), (1, 0), (0, -1), (0, 1)):
            if (row + down, column + across) not in inside:
                left, top = x + (column + (across > 0)) * pitch, y + (row + (down > 0)) * pitch
                found.append([(left, top), (left + pitch * abs(down), top + pitch * abs(across))])
    return found


def between(before: int, after: int) -> str:
    """Say what lies between two phases that are drawn one above the other."""
    if after == before + 1:
        return "barrier"
    return (
        f"phase {before + 1} is not drawn" if after == before + 2 else f"phases {before + 1}–{after - 1} are not drawn"
    )


class Axis:
    """Slots for the indices near those `touched`, with a blank wherever a long stretch is left out.

    It has all `length` indices if they are no more than `whole`. Past `most` slots, neighbouring indices share one.
    """

    def __init__(self, touched: np.ndarray, length: int, *, whole: int, margin: int, most: int) -> None:
        touched = np.unique(touched)
        if length <= whole:
            touched = np.arange(length)
        breaks = np.flatnonzero(np.diff(touched) > 4 * margin + 8)
        self._firsts = np.maximum(touched[np.append(0, breaks + 1)] - margin, 0)
        lengths = np.minimum(touched[np.append(breaks, -1)] + margin + 1, length) - self._firsts
        self._starts = np.cumsum(lengths + 1) - lengths - 1
        self.shares = -(-int(lengths.sum() + len(lengths) - 1) // most)
        self.runs = [(int(first), int(first + count - 1)) for first, count in zip(self._firsts, lengths, strict=True)]
        self.size = int(self.slot(self.runs[-1][1])) + 1
        self.filled = np.ones(self.size, bool)
        if self.shares == 1:
            self.filled[self._starts[1:] - 1] = False

    def slot(self, index: Any) -> Any:
        run = np.maximum(np.searchsorted(self._firsts, index, "right") - 1, 0)
        return (self._starts[run] + index - self._firsts[run]) // self.shares

    def labelled(self, wanted: Sequence[int], apart: float) -> list[int]:
        """Choose `wanted` indices whose slots lie at least this far `apart`. Earlier ones are preferred."""
        chosen: dict[int, int] = {}
        for index, slot in zip(wanted, self.slot(np.array(wanted)).tolist(), strict=True):
            if all(abs(slot - other) >= apart for other in chosen.values()):
                chosen[int(index)] = slot
        return list(chosen)
