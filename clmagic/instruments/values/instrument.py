"""The recorder as two instruments that share one build: one surveys a whole launch, and one logs a single group."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clmagic.instruments.instrument import BufferRequest, DeviceBuffer, HookMaker, Hooks, Instrument, Needs, StepBuild
from clmagic.instruments.values import layout
from clmagic.instruments.values.layout import RecordedKernel, Writers
from clmagic.language.rewrite.report import STOP_OFFSET, blank_report
from clmagic.plan.plan import Plan, Size, Step
from clmagic.runtime.devices import Device

_NO_GROUP = 2**64 - 1


class Extent(NamedTuple):
    """An array has some `units`, each of `nbytes`. The device counts each pixel of an image as 1 byte."""

    units: int
    nbytes: int


class Survey(NamedTuple):
    """What a whole launch touched. Its bitmaps have a bit for each unit of each slot, the lowest first.

    A unit that is not marked as written `twice` has one writer at most.
    """

    writers: Writers
    read: Mapping[int, np.ndarray]
    written: Mapping[int, np.ndarray]
    twice: Mapping[int, np.ndarray]


class MemberLog(NamedTuple):
    """One work-item's room of events, how many it had in all, and how many barriers it passed."""

    events: np.ndarray
    total: int
    barriers: int


class _Recorder(Instrument):
    def hooks(self, step: Step) -> HookMaker:
        return _hooks


class Surveyor(_Recorder):
    """Marks what is written in each slot, and what is read if it `reads`. It counts the writers of what is `watched`,
    which is a slot with a start and a stop in it.
    """

    def __init__(self, extents: Mapping[int, Extent], watched: tuple[int, int, int] | None, reads: bool) -> None:
        self._extents, self._watched, self._reads = extents, watched, reads

    def needs(self, plan: Plan, builds: Sequence[StepBuild], device: Device) -> Needs:
        ((step, kernel),) = builds
        end = layout.ARRAYS + layout.ARRAY_ROW * kernel.array_count
        self._bitmaps, rows = {}, {}
        for slot, (count, _) in self._extents.items():
            size = count // 64 + 1
            self._bitmaps[slot] = range(end, end + 3 * size, size)
            end += 3 * size
        for number, slot in slots_of(step, kernel).items():
            watched = self._watched[1:] if self._watched and self._watched[0] == slot else (0, 0)
            rows[number] = *self._bitmaps[slot], self._extents[slot].nbytes, *watched
        marks = layout.MARKS_ALL if self._reads else layout.MARKS_WRITES
        return Needs.one_each([BufferRequest("the survey", 8 * end, functools.partial(_start_survey, marks, rows))])

    def read(self, builds: Sequence[StepBuild], buffers: Sequence[DeviceBuffer]) -> Survey:
        words = buffers[0].read(np.uint64)
        bitmaps = [
            {slot: words[starts[which] :][: starts.step].view(np.uint8) for slot, starts in self._bitmaps.items()}
            for which in range(3)
        ]
        return Survey(Writers(*words[layout.WRITERS : layout.ARRAYS].view(np.uint32).tolist()), *bitmaps)


class Logger(_Recorder):
    """Logs the group with this id, whose members have `rooms` for two events or more. Its reading is their logs.

    Other groups do not run, unless the kernel has atomics, by which they could change what this one computes.
    """

    def __init__(self, group: Size, rooms: np.ndarray) -> None:
        self._group, self._rooms = group, rooms

    def needs(self, plan: Plan, builds: Sequence[StepBuild], device: Device) -> Needs:
        words = layout.ARRAYS + layout.MEMBER_ROW * self._rooms.size + 2 * int(self._rooms.sum())
        start = functools.partial(_start_log, self._group, self._rooms, not builds[0].table.has_atomics)
        return Needs.one_each([BufferRequest("the record", 8 * words, start)])

    def read(self, builds: Sequence[StepBuild], buffers: Sequence[DeviceBuffer]) -> list[MemberLog]:
        words = buffers[0].read(np.uint64)
        return [
            MemberLog(words[start : start + 2 * min(room, total)].reshape(-1, 2), total, barriers)
            for start, room, total, barriers in _rows(words, self._rooms.size).tolist()
        ]


def slots_of(step: Step, kernel: RecordedKernel) -> dict[int, int]:
    """Return the slot behind each number that stands for an array of the user's."""
    slots = {number: step.slot_of(each.name) for number, each in kernel.variables.items() if each.is_argument}
    return {number: slot for number, slot in slots.items() if slot is not None}


def _rows(words: np.ndarray, members: int) -> np.ndarray:
    return words[layout.ARRAYS : layout.ARRAYS + layout.MEMBER_ROW * members].reshape(members, -1)


def _start_survey(marks: int, rows: Mapping[int, Sequence[int]], data: np.ndarray) -> None:
    words = data.view(np.uint64)
    words[layout.MARKS], words[layout.GROUP] = marks, _NO_GROUP
    words[layout.WRITERS : layout.ARRAYS].view(np.uint32)[:] = Writers(0, 0, 2**32 - 1, 0)
    for number, row in rows.items():
        words[layout.ARRAYS + layout.ARRAY_ROW * number :][: layout.ARRAY_ROW] = row


def _start_log(group: Size, rooms: np.ndarray, skips_others: bool, data: np.ndarray) -> None:
    report = np.frombuffer(blank_report(), np.uint8)
    data[: report.size], data[STOP_OFFSET] = report, 1
    words = data.view(np.uint64)
    words[layout.SKIPS], words[layout.MEMBERS] = skips_others, layout.ARRAYS
    words[layout.GROUP :][: len(group)] = group
    rows = _rows(words, rooms.size)
    rows[:, 0], rows[:, 1] = layout.ARRAYS + rows.size + 2 * (np.cumsum(rooms) - rooms), rooms


def _hooks(*arguments: Any) -> Hooks:
    """This runs in the worker, which alone may load libclang."""
    from clmagic.instruments.values.hooks import ValueHooks

    return ValueHooks(*arguments)
