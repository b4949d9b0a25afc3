"""Draws a group that works on 2-D arrays as a map of each, shaded by how often the group touches each element."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_rgba, to_rgba_array

from clmagic import text
from clmagic.instruments.trace.groups import WARP
from clmagic.instruments.trace.view import Footprint, Phase, View
from clmagic.plots import style
from clmagic.plots.tracing.sheet import EMPTY, READ, WIDTH, WRITE, Axis, Sheet, between, edges

MOST_PHASES = 4
_ACROSS = 4  # A row has at most this many maps.
_LEFT, _LABELS = 1.15, 0.34  # These inches are kept for the work-items, and for a map's row numbers.
_LEGIBLE = 0.125  # A cell needs this many inches to hold a number.


class _Map(NamedTuple):
    """`times` has how often the group touches the element in each cell. Planes of a 3-D array lie one under another."""

    footprint: Footprint
    rows: Axis
    columns: Axis
    times: np.ndarray

    def cells(self, elements: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        row, column = np.divmod(elements, self.footprint.shape[-1])
        return self.rows.slot(row), self.columns.slot(column)

    @property
    def is_even(self) -> bool:
        return len(np.unique(self.times[self.times > 0])) == 1


def _map(footprint: Footprint, whole: int) -> _Map:
    elements, times = np.unique(footprint.touches.element, return_counts=True)
    height, width = math.prod(footprint.shape[:-1]), footprint.shape[-1]
    rows, columns = (
        Axis(touched, length, whole=whole, margin=2, most=72)
        for touched, length in zip(np.divmod(elements, width), (height, width), strict=True)
    )
    found = _Map(footprint, rows, columns, np.zeros((rows.size, columns.size), int))
    np.maximum.at(found.times, found.cells(elements), times)
    return found


class Maps:
    def __init__(self, sheet: Sheet, view: View, phases: list[Phase]) -> None:
        self._sheet, self._view, self._phases = sheet, view, phases
        self._maps = [[_map(each, 40) for each in phase.footprints] for phase in phases]
        if not all([each.is_even for row in self._maps for each in row]):  # Zoom in, so that the counts can be read.
            self._maps = [[_map(each, 16) for each in phase.footprints] for phase in phases]
        self._most = max([int(each.times.max()) for row in self._maps for each in row])
        room = (WIDTH - _LEFT - 0.1) / min(max([2, *map(len, self._maps)]), _ACROSS)
        self._side = min(room - _LABELS - 0.05, {1: 2.7, 2: 2.1}.get(len(phases), 1.5))
        self._room = min(room, self._side + 0.8)
        self._shows_requests = self._most == 1 or any([access.verdict for access in view.kernel.accesses])

    def draw(self) -> None:
        sheet = self._sheet
        deeper = " (stronger: more often)" * (self._most > 1)
        sheet.keys |= {f"read{deeper}": READ, "written": WRITE, f"work-item {self._view.work_item}": "outline"}
        for position, (phase, maps) in enumerate(zip(self._phases, self._maps, strict=True)):
            if position:
                sheet.barrier(sheet.y + 0.04, between(self._phases[position - 1].number, phase.number))
                sheet.y += 0.14
            least = self._work_items(phase)
            for start in range(0, len(maps), _ACROSS):
                row = enumerate(maps[start : start + _ACROSS])
                sheet.y = max(
                    [least, *[self._map(each, _LEFT + _LABELS + column * self._room) for column, each in row]]
                )

    def _work_items(self, phase: Phase) -> float:
        """Draw the group's work-items as a grid, and return how far down it reaches."""
        sheet, view, box = self._sheet, self._view, self._view.kernel.groups.box
        members = np.arange(len(view.members))
        width = box[0] if len(box) > 1 and box[0] < len(members) else min(WARP, len(members))
        row, column = np.divmod(members, width)
        pitch, top = min(0.9 / max(width, row[-1] + 1), 0.12), sheet.y + 0.42
        sheet.text(
            0.05, sheet.y + 0.1, f"phase {phase.number}" if view.phase_count > 1 else "work-items", weight="bold"
        )
        sheet.text(0.05, sheet.y + 0.27, phase.lines if view.phase_count > 1 else "of the group", 8)
        colours = np.where(np.isin(members, phase.busy)[:, None], to_rgba(style.INK, 0.55), EMPTY)
        sheet.boxes(0.07 + column * pitch, top + row * pitch, pitch * 0.85, pitch * 0.85, colours)
        sheet.outline(edges([divmod(view.member, width)], 0.07 - pitch * 0.075, top - pitch * 0.075, pitch))
        if self._shows_requests:
            near = members // WARP == view.member // WARP
            self._neighbours(0.07 + (column[near] + 0.425) * pitch, top + (row[near] + 0.425) * pitch, pitch)
        bottom = top + (row[-1] + 1) * pitch
        sheet.text(0.05, bottom + 0.11, f"{len(phase.busy):,} of {len(members):,} busy", 8)
        return bottom + 0.26

    def _map(self, shown: _Map, left: float) -> float:
        """Draw one array's map, and return how far down it reaches."""
        sheet, (footprint, rows, columns, times), view = self._sheet, shown, self._view
        colour, top, touches = WRITE if footprint.writes else READ, sheet.y + 0.42, footprint.touches
        alike = [each for row in self._maps for each in row if each.footprint.shape == footprint.shape]
        cells = max([size for each in alike if (size := max(each.times.shape)) <= 1.5 * max(times.shape)])
        pitch = min(self._side / cells, 0.22)
        title = f"{footprint.verb} {style.plain(footprint.array.name, 12)}"
        sheet.text(left, sheet.y + 0.1, title, 9, color=colour, weight="bold")
        sheet.text(left, sheet.y + 0.27, f"{footprint.array.space}, {' × '.join(map(str, footprint.shape))}", 8)
        row, column = np.nonzero(rows.filled[:, None] & columns.filled)
        colours, count = to_rgba_array([colour] * len(row)), times[row, column]
        colours[:, 3] = 0.4 + 0.55 * np.log(np.maximum(count, 1)) / math.log(self._most) if self._most > 1 else 0.55
        colours[count == 0] = EMPTY
        gap = min(pitch / 7, 0.015) if pitch > 0.03 else 0
        sheet.boxes(left + column * pitch + gap / 2, top + row * pitch + gap / 2, pitch - gap, pitch - gap, colours)
        has_numbers = count.max() > 1 and pitch >= _LEGIBLE and count.max() < (1000 if pitch > 0.19 else 100)
        for y, x, number in zip(row, column, count, strict=True) if has_numbers else ():
            if number:
                look = {"ha": "center", "color": "white" if number > 1 else style.INK}
                sheet.text(
                    left + (x + 0.5) * pitch, top + (y + 0.55) * pitch, str(number), min(pitch * 42, 7.5), **look
                )
        own = touches.member == view.member
        sheet.outline(edges(list(zip(*shown.cells(touches.element[own]), strict=True)), left, top, pitch))
        if self._shows_requests and own.any() and not has_numbers:
            down, across = shown.cells(np.unique(footprint.request(view.member).element))
            self._neighbours(left + (across + 0.5) * pitch, top + (down + 0.5) * pitch, pitch)
        bottom = top + rows.size * pitch
        self._number(shown, left, top, pitch)
        sheet.text(left, bottom + 0.26, footprint.summary(), 8 if self._room > 1.9 else 7.2)
        inner, halo = view.halo(footprint)
        if halo:
            sheet.dashes(edges(list(zip(*shown.cells(inner), strict=True)), left, top, pitch))
            sheet.keys["the places of the group's outputs"] = "dashes"
            bottom += 0.15
            sheet.text(left, bottom + 0.26, f"{halo:,} of them in the halo", 8)
        return bottom + 0.4

    def _neighbours(self, x: np.ndarray, y: np.ndarray, pitch: float) -> None:
        size = min(max(pitch * 0.42, 0.018), 0.05)
        self._sheet.dots(x, y, size * 1.45, "white")
        self._sheet.dots(x, y, size)
        self._sheet.keys["one request of its 32 neighbours"] = "dot"

    def _number(self, shown: _Map, left: float, top: float, pitch: float) -> None:
        """Number the first and the last row and column that are touched."""
        shape = shown.footprint.shape
        row, column = np.divmod(shown.footprint.touches.element, shape[-1])
        bottom = top + shown.rows.size * pitch
        for index in shown.columns.labelled([column.min(), column.max()], 0.07 * (1 + len(str(column.max()))) / pitch):
            self._sheet.text(
                left + (shown.columns.slot(index) + 0.5) * pitch, bottom + 0.09, str(index), 7, ha="center"
            )
        for index in shown.rows.labelled([row.min(), row.max()], 0.12 / pitch) if len(shape) > 1 else ():
            name = text.extent([int(each) for each in np.unravel_index(index, shape[:-1])]).strip("()")
            self._sheet.text(left - 0.04, top + (shown.rows.slot(index) + 0.5) * pitch, name, 7, ha="right")
