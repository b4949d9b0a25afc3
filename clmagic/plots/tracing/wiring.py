"""Draws a group that works on flat arrays as rows of elements, wired to rows of work-items."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_hex, to_rgba

from clmagic.instruments.trace.groups import WARP
from clmagic.instruments.trace.kernel import Touches
from clmagic.instruments.trace.requests import SECTOR
from clmagic.instruments.trace.view import Footprint, Phase, View
from clmagic.plots import style
from clmagic.plots.tracing.sheet import EMPTY, READ, WRITE, Axis, Sheet, between

MOST_PHASES = 12
_LEFT, _ROOM = 1.35, 5.9  # These inches lie before the rows, and are taken by them.
_CELL = 0.13  # This is a row's height, in inches.
_MOST_WIRES = 1500  # No more are drawn for one array in one phase.
_WASTED = to_hex(to_rgba(style.WRONG, 0.4), keep_alpha=True)


class _Row(NamedTuple):
    """Where an array's slots lie across the sheet."""

    axis: Axis
    left: float
    pitch: float

    def x(self, index: np.ndarray) -> np.ndarray:
        return self.left + (self.axis.slot(index) + 0.5) * self.pitch


class Wiring:
    """Work-items that share nothing are much alike, so without local memory only 32 neighbours are drawn."""

    def __init__(self, sheet: Sheet, view: View, phases: list[Phase]) -> None:
        self._sheet, self._view = sheet, view
        count, first = len(view.members), view.member // WARP * WARP
        cooperates = any([each.array.space == "local" for phase in phases for each in phase.footprints])
        self._members = range(count) if cooperates else range(first, min(first + WARP, count))
        self._phases = [phase._replace(footprints=self._among(phase.footprints)) for phase in phases]
        self._above, self._below = (0.4, 0.3) if len(phases) < 3 else (0.36, 0.13) if len(phases) < 8 else (0.24, 0.11)
        self._numbered: list[object] = []  # This has the indices and place of each row that is numbered.
        self._lay_out()

    def draw(self) -> None:
        sheet = self._sheet
        tops: dict[str, float] = {}  # A phase can start from the row that ended the one before. This has its top.
        sheet.keys |= {
            "read": READ,
            "written": WRITE,
            "work-item": "dot",
            f"work-item {self._view.work_item}": "ringed",
        }
        for phase, following in zip(self._phases, [*self._phases[1:], None], strict=True):
            goes_on = following is not None and following.number == phase.number + 1
            carried = (
                {each.array.name for each in following.footprints if not each.writes}
                if following and goes_on
                else set()
            )
            reads = [each for each in phase.footprints if not each.writes]
            shared = set(tops)
            for each in reads:
                if each.array.name not in shared:
                    row = self._rows[each.array.name]
                    tops[each.array.name] = self._row(each, numbers=-((row.axis.runs, row.left) not in self._numbered))
            level = sheet.y + (self._above if reads else 0.1)
            sheet.y = level + self._below
            for each in reads:
                self._wire(each, tops[each.array.name], level, is_shared=each.array.name in shared)
            self._work_items(phase, level)
            writes = sorted(
                [each for each in phase.footprints if each.writes], key=lambda each: each.array.name in carried
            )
            top = 0.0
            for each in writes:
                is_shared = each is writes[-1] and each.array.name in carried
                top = self._row(each, numbers=int(each is writes[-1] and not is_shared))
                self._wire(each, top, level, is_shared=is_shared)
            tops = {each.array.name: top for each in writes[-1:] if each.array.name in carried}
            if following and tops:
                shared_row = self._rows[writes[-1].array.name]
                sheet.barrier(
                    top + _CELL / 2, "barrier", shared_row.left + shared_row.axis.size * shared_row.pitch + 0.05
                )
            elif following:
                sheet.y += 0.08 if writes else 0.02
                sheet.barrier(sheet.y, between(phase.number, following.number), _LEFT)
                sheet.y += 0.1

    def _among(self, footprints: list[Footprint]) -> list[Footprint]:
        kept = [
            each._replace(touches=each.touches.where(np.isin(each.touches.member, self._members)))
            for each in footprints
        ]
        return [each for each in kept if len(each.touches.member)]

    def _lay_out(self) -> None:
        """All rows have one scale, but for very long ones, and elements lie over the work-items that touch them."""
        items, axes, shifts = len(self._members), {}, {}
        footprints = [each for phase in self._phases for each in phase.footprints]
        for name in dict.fromkeys(each.array.name for each in footprints):
            its = [each for each in footprints if each.array.name == name]
            elements = np.concatenate([each.touches.element for each in its])
            axis = axes[name] = Axis(elements, max(its[0].shape), whole=items + 8, margin=3, most=max(600, items + 8))
            spare, first = items - axis.size, its[0].touches
            if spare >= -16:
                shift = float(np.median(first.member - self._members.start - axis.slot(first.element)))
                shifts[name] = sorted((0, shift, spare))[1]
            elif axis.size <= max(2 * items + 16, 160):
                shifts[name] = spare / 2
        low = min([0, *shifts.values()])
        high = max([items, *[shift + axes[name].size for name, shift in shifts.items()]])
        self._pitch = min(_ROOM / (high - low), 0.37)
        width = self._pitch * (high - low) if len(shifts) == len(axes) else _ROOM
        self._first = _LEFT + (width - self._pitch * (high + low)) / 2
        self._rows = {
            name: _Row(axis, self._first + shifts[name] * self._pitch, self._pitch)
            if name in shifts
            else _Row(axis, _LEFT, width / axis.size)
            for name, axis in axes.items()
        }

    def _x(self, member: np.ndarray) -> np.ndarray:
        return self._first + (member - self._members.start + 0.5) * self._pitch

    def _row(self, footprint: Footprint, *, numbers: int) -> float:
        """Draw an empty row, and return its top. Its indices go above it if `numbers` is -1, and below it if 1."""
        sheet, (name, space, *_), row = self._sheet, footprint.array, self._rows[footprint.array.name]
        top = sheet.y + 0.15 * (numbers < 0)
        sheet.y = top + _CELL + (0.17 if numbers > 0 else 0.05)
        self._cells(row, np.flatnonzero(row.axis.filled), top, _CELL, [EMPTY])
        label = f"{style.plain(name, 12)} ({space})"
        sheet.text(_LEFT - 0.12, top + _CELL / 2, label, 7.5, ha="right", family="monospace")
        if numbers:
            self._numbered.append((row.axis.runs, row.left))
            touched = np.unique(footprint.touches.element)
            wanted = [touched[0], touched[-1], *touched[touched % 8 == 0][:: len(touched) // 400 + 1]]
            for index in row.axis.labelled(wanted, (0.22 + 0.06 * len(str(touched[-1]))) / row.pitch):
                sheet.text(float(row.x(np.array(index))), top + _CELL / 2 + numbers * 0.15, str(index), 7, ha="center")
        return top

    def _cells(self, row: _Row, slots: np.ndarray, top: float, height: float, colour: object) -> None:
        gap = min(0.02, row.pitch / 5) if row.pitch > 0.02 else 0
        self._sheet.boxes(row.left + slots * row.pitch + gap / 2, top, row.pitch - gap, height, colour)

    def _wire(self, footprint: Footprint, top: float, level: float, *, is_shared: bool) -> None:
        """Join each element to the work-items that touch it. Of a row that two phases share, each colours half."""
        sheet, row, touches = self._sheet, self._rows[footprint.array.name], footprint.touches
        colour, height = WRITE if footprint.writes else READ, _CELL / (1 + is_shared)
        half, ends = (top, (top, level)) if footprint.writes else (top + _CELL - height, (top + _CELL, level))
        slots, times = np.unique(row.axis.slot(touches.element), return_counts=True)
        if self._is_wasteful(footprint) and len((request := footprint.request(self._view.member)).member):
            sheet.lines(self._wires(row, touches, *ends), to_rgba(colour, 0.1), 0.5, zorder=0)
            touches, wasted = request, row.axis.slot(_in_sectors(request.element, footprint, row.axis))
            self._cells(row, np.setdiff1d(slots, wasted), half, height, to_rgba(colour, 0.3))
            slots = np.unique(row.axis.slot(touches.element))
            self._cells(row, np.setdiff1d(wasted, slots), half, height, _WASTED)
            sheet.keys["moved for one request, which does not use it"] = _WASTED
        elif times.max() > 1 and row.pitch >= 0.1 + 0.055 * len(str(times.max())) and not is_shared:
            for slot, count in zip(slots, times, strict=True):
                sheet.text(
                    row.left + (slot + 0.5) * row.pitch, top + 0.07, f"{count}×", 6.5, color="white", ha="center"
                )
        self._cells(row, slots, half, height, colour)
        wires = self._wires(row, touches, *ends)
        strength = min(max(6 / len(wires) ** 0.5, 0.15), 0.6)
        sheet.lines(wires, to_rgba(colour, strength), 0.9 if len(wires) <= 128 else 0.5, zorder=0)
        own = self._wires(row, touches.where(touches.member == self._view.member), *ends)
        sheet.lines(own, colour, 2.2 if len(own) <= 8 else 1.2, zorder=2)

    def _wires(self, row: _Row, touches: Touches, start: float, stop: float) -> np.ndarray:
        pairs = np.unique(touches.member.astype(np.int64) * row.axis.size + row.axis.slot(touches.element))
        member, slot = np.divmod(pairs[:: len(pairs) // _MOST_WIRES + 1], row.axis.size)
        ends = np.broadcast_arrays(row.left + (slot + 0.5) * row.pitch, start, self._x(member), stop)
        return np.column_stack(ends).reshape(-1, 2, 2)

    def _is_wasteful(self, footprint: Footprint) -> bool:
        """Whether its sectors have a verdict. One request of it is then picked out."""
        mine = footprint.array.name, "global", footprint.verb[:-1]
        return any(
            [(each.array, each.space, each.access) == mine and each.verdict for each in self._view.kernel.accesses]
        )

    def _work_items(self, phase: Phase, level: float) -> None:
        sheet, view, members = self._sheet, self._view, np.array(self._members)
        is_busy, size = np.isin(members, phase.busy), min(0.075, self._pitch * 0.8)
        sheet.dots(self._x(members[~is_busy]), level, size * 0.55, to_rgba(style.INK, 0.35))
        sheet.dots(self._x(members[is_busy]), level, size, style.INK)
        sheet.dots(self._x(np.array(view.member)), level, 0.08, ringed=True)
        first, last = (view.kernel.groups.name(view.members[each]) for each in members[[0, -1]])
        words = f"phase {phase.number}: {is_busy.sum():,} busy" if view.phase_count > 1 else "work-items"
        sheet.text(_LEFT - 0.12, level, words, 8, ha="right")
        if view.phase_count == 1:
            sheet.text(_LEFT - 0.12, level + 0.14, f"{first} to {last}", 7, ha="right")


def _in_sectors(elements: np.ndarray, footprint: Footprint, axis: Axis) -> np.ndarray:
    """Find the elements on the axis that share a sector with any of these."""
    size = footprint.array.element_bytes
    starts = np.unique(elements * size // SECTOR) * SECTOR
    sharing = ((starts[:, None] + np.arange(0, SECTOR, size)) // size).ravel()
    first, last = np.array(axis.runs).T
    run = np.maximum(np.searchsorted(first, sharing, "right") - 1, 0)
    return sharing[(first[run] <= sharing) & (sharing <= last[run])]
