"""Holds the counts and the log of one traced kernel, and says which elements its work-items touched."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from clmagic import text
from clmagic.errors import LaunchError
from clmagic.instruments.trace import remedies, requests
from clmagic.instruments.trace.findings import findings
from clmagic.instruments.trace.groups import Groups
from clmagic.instruments.trace.layout import COLUMNS, MOST, TracedArray, TracedKernel
from clmagic.instruments.trace.log import Log, fitted
from clmagic.plan.plan import Plan, Step

_EVENTS = COLUMNS.index("events")


class Touches(NamedTuple):
    """A table with a row for each element that each access covers, in each work-item's own order."""

    member: np.ndarray
    phase: np.ndarray
    probe: np.ndarray
    moment: np.ndarray
    array: np.ndarray
    element: np.ndarray
    writes: np.ndarray

    def where(self, chosen: np.ndarray) -> Touches:
        return Touches(*[column[chosen] for column in self])


class KernelTrace:
    """`counts` has a row of each of COLUMNS. `shapes` has the shape of each array, by name, in elements of its type.

    `by_numbers` has the `accesses` by the numbers of their probe and their array, and `arrangements` a better layout
    for some local arrays, by name. `log_again` logs one group with the rooms given, if that can be done without
    the launch's data.
    """

    def __init__(
        self,
        plan: Plan,
        step: Step,
        traced: TracedKernel,
        groups: Groups,
        counted: tuple[list[int], np.ndarray],
        log: Log,
        room: int,
    ) -> None:
        self.name, self.traced, self.groups, self.log, self._room = step.kernel, traced, groups, log, room
        totals, self.counts = counted
        if self.counts[:_EVENTS].max() >= MOST:
            raise LaunchError(f"A work-item of `{self.name}` made over {MOST:,} accesses, more than a trace can count.")
        images = {arg.name: plan.slots[arg.value.slot].itemsize for arg in step.args if arg.kind == "image"}
        found, self.branches = findings(self.name, traced, totals, images, log, groups.box[0])
        self.by_numbers, self.arrangements = remedies.with_remedies(traced, found, log, groups, self.busiest_group)
        self.accesses = list(self.by_numbers.values())
        self.flops, self._repeat = totals[-1], plan.repeat
        self._sizes = {arg.name: plan.slots[arg.slot].nbytes for arg in step.args if arg.name and arg.slot is not None}
        self.shapes = {array.name: _shape(array, plan, step, groups) for array in traced.arrays.values()}
        self.shapes |= {arg.name: arg.value.format.size[::-1] for arg in step.args if arg.kind == "image"}
        self.log_again: Callable[[int, np.ndarray], Log] | None = None
        self._latest: Log | None = None  # This caches the group that `log_again` logged last.

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "log_again": None}

    @property
    def is_sampled(self) -> bool:
        return len(self.log.groups) < self.groups.count or bool(self.log.is_cut.any())

    @functools.cached_property
    def busiest_group(self) -> int:
        """The logged group with the most accesses. Of equals, it is the one nearest the middle."""
        log, groups = self.log, np.array(self.log.groups)
        is_access = np.isin(log.events["probe"], [number for number, _ in self.traced.counters])
        busy = np.bincount(log.items()[is_access] // log.group_size, minlength=len(groups))
        return int(groups[np.lexsort((abs(groups - self.groups.middle), -busy))[0]])

    @property
    def asked_bytes(self) -> int:
        return sum(each.count * each.nbytes for each in self.accesses if each.space in ("global", "image"))

    @functools.cached_property
    def distinct_bytes(self) -> int:
        """The bytes of global memory that are read, plus those written, counting each once in each repeat.

        Where the log is a sample, or cannot place a pixel, this is an upper bound that takes an array's size.
        """
        asked: Counter[tuple[str, str]] = Counter()
        for each in self.accesses:
            asked[each.array, each.access] += each.count * each.nbytes * (each.space in ("global", "image"))
        sizes = {key: self._sizes.get(key[0], total) for key, total in asked.items()}
        if not self.is_sampled:
            touches = self.touches(self.log)
            for key, where in requests.by_key(touches.writes << 16 | touches.array):
                if (array := self.traced.arrays[key & 0xFFFF]).space == "global":
                    count = len(np.unique(touches.element[where]))
                    sizes[array.name, "write" if key >> 16 else "read"] = count * array.element_bytes
        return sum(min(total, sizes[key] * self._repeat) for key, total in asked.items())

    def touched(self, array: str, work_item: object) -> list[int]:
        """List the flat indices of an array that one work-item read or wrote, in order."""
        group, member = self.groups.locate(self.groups.flat(work_item))
        numbers = [number for number, each in self.traced.arrays.items() if each.name == array]
        floating = {number for number, probe in self.traced.probes.items() if not probe.is_placed}
        if any(probe in floating and number in numbers for probe, number in self.traced.counters):
            raise LaunchError(
                f"`{array}` is read at floating-point coordinates, which only its sampler can turn into pixels, so "
                "a trace has just their count. Use `int2` coordinates to see the pixels."
            )
        log = self.log_of(group, member)
        if log.is_cut[member]:
            raise LaunchError(
                f"Work-item {text.brief(work_item)} did more than the log has room for, which is {self._room:,} "
                "accesses and branches. Trace a smaller launch."
            )
        touches = self.touches(log, member)
        return touches.element[np.isin(touches.array, numbers)].tolist()

    def log_of(self, group: int, member: int | None = None) -> Log:
        """Give a group's log. If it can, it has every event of the work-item `member`."""
        for log in filter(None, [each and each.of_group(group) for each in (self.log, self._latest)]):
            if not self.log_again or (member is not None and not log.is_cut[member]):
                return log
            if member is None and (group in self.log.groups or not log.is_cut.any()):
                return log
        if not self.log_again:
            firsts = [self.groups.name(self.groups.members(each)[0]) for each in self.log.groups[:4]]
            raise LaunchError(
                f"Group {self.groups.group_name(group)} of `{self.name}` is not among the {len(self.log.groups):,} of "
                f"{self.groups.count:,} that were logged, and what it touches depends on its data.\n"
                f"Ask for one that was, such as that of work-item {' or '.join(firsts)}, or trace a smaller launch."
            )
        events = self.counts[_EVENTS, self.groups.members(group)]
        if member is not None and events.sum(dtype=np.int64) > self._room:
            events = np.where(np.arange(len(events)) == member, events, 1)
        self._latest = self.log_again(group, fitted(events, self._room))
        return self._latest

    def touches(self, log: Log, member: int | None = None) -> Touches:
        """List the elements that a log's accesses cover, or only those of one `member`."""
        events, items = log.events, log.items()
        span, writes, size = (np.zeros(1 << 16, np.int64) for _ in range(3))
        for number, probe in self.traced.probes.items():
            span[number], writes[number] = probe.span * probe.is_placed, probe.kind == "write"
        for number, array in self.traced.arrays.items():
            size[number] = array.element_bytes
        is_access = (span[events["probe"]] > 0) & (size[events["array"]] > 0)
        chosen = np.flatnonzero(is_access if member is None else is_access & (items == member))
        offset, unit = events["value"][chosen], size[events["array"][chosen]]
        first = offset // unit
        lengths = (offset + span[events["probe"][chosen]] - 1) // unit + 1 - first
        element = np.arange(lengths.sum()) + np.repeat(first - np.cumsum(lengths) + lengths, lengths)
        chosen = np.repeat(chosen, lengths)
        probes, moments, arrays = (events[field][chosen] for field in ("probe", "moment", "array"))
        return Touches(items[chosen], log.phases()[chosen], probes, moments, arrays, element, writes[probes] > 0)


def _shape(array: TracedArray, plan: Plan, step: Step, groups: Groups) -> tuple[int, ...]:
    """Give an array's shape. A flat one takes that of the range, or of a group, if it has as many elements."""
    shape, arg = array.shape, next((arg for arg in step.args if arg.name == array.name), None)
    if array.is_parameter and arg:
        slot = None if arg.slot is None else plan.slots[arg.slot]
        count = (slot.nbytes if slot else arg.value or 0) // array.element_bytes
        given = slot.shape if slot else ()
        # The last axes of a NumPy array may hold a vector's lanes.
        fitting = [given[:axes] for axes in range(1, len(given) + 1) if math.prod(given[:axes]) == count]
        shape = fitting[0] if fitting else (count // math.prod(shape), *shape)
    range_ = groups.local_size if array.space == "local" else groups.global_size
    return range_[::-1] if range_ and shape == (math.prod(range_),) else shape
