"""What a picture of a trace shows: one group, phase by phase, with one of its work-items picked out."""

from __future__ import annotations

import numbers
from typing import NamedTuple

import numpy as np

from clmagic import text
from clmagic.errors import LaunchError
from clmagic.instruments.trace import remedies, requests
from clmagic.instruments.trace.findings import Access
from clmagic.instruments.trace.groups import WARP
from clmagic.instruments.trace.kernel import KernelTrace, Touches
from clmagic.instruments.trace.layout import TracedArray
from clmagic.instruments.trace.requests import Queues
from clmagic.instruments.trace.wording import counted

_LISTED = 6  # indices in a sentence


class Footprint(NamedTuple):
    """The reads of one array in one phase, or its writes."""

    array: TracedArray
    shape: tuple[int, ...]
    writes: bool
    touches: Touches

    @property
    def verb(self) -> str:
        return "writes" if self.writes else "reads"

    def request(self, member: int) -> Touches:
        """Give a member's first touch, with those that its neighbours make in the same request."""
        touches = self.touches
        first = np.flatnonzero(touches.member == member)[:1]
        is_alike = np.isin(touches.probe, touches.probe[first]) & np.isin(touches.moment, touches.moment[first])
        return touches.where(is_alike & (touches.member // WARP == member // WARP))

    def summary(self) -> str:
        _, times = np.unique(self.touches.element, return_counts=True)
        if times.min() < times.max():
            return f"{counted(int(times.sum()), self.verb[:-1])} of {counted(len(times), 'element')}"
        often = {1: "once", 2: "twice"}.get(times[0], f"{times[0]:,} times")
        return f"{counted(len(times), 'element')}, {often}{' each' * (len(times) > 1)}"


class Phase(NamedTuple):
    """What a group does between two barriers. Those in which it touches something are numbered from 1."""

    number: int
    lines: str
    footprints: list[Footprint]
    busy: np.ndarray  # These members touch something.


class Conflict(NamedTuple):
    """The worst request of a local access, as it is `now`, and `after` the `change` that a remedy names."""

    access: Access
    now: Queues
    after: Queues | None
    change: str

    def describe(self) -> str:
        after = f", and {self.after.depth} {self.change}" if self.after else ""
        return f"banks of {self.access.array}, line {self.access.line}: {self.now.depth} turns for one request{after}"


class View:
    """`member` is picked out: by default the busiest work-item nearest the middle of the busiest logged group."""

    def __init__(self, kernel: KernelTrace, work_item: object = None, phase: object = None) -> None:
        self.kernel, groups = kernel, kernel.groups
        self.group, member = (
            (kernel.busiest_group, None) if work_item is None else groups.locate(groups.flat(work_item))
        )
        self._log = log = kernel.log_of(self.group)
        self.members, self.is_cut = groups.members(self.group), bool(log.is_cut.any())
        self._touches = touches = kernel.touches(log)
        self.member = self._busiest_member() if member is None else member
        self._positions = [where for _, where in requests.by_key(touches.phase)]
        self.phase_count = len(self._positions)
        is_number = isinstance(phase, numbers.Integral) and not isinstance(phase, bool)
        if phase is not None and not (is_number and phase in range(1, self.phase_count + 1)):
            raise LaunchError(
                f"There is no phase {text.brief(phase)}: group {groups.group_name(self.group)} of `{kernel.name}` has "
                f"{counted(self.phase_count, 'phase')}, counted from 1."
            )
        self._only = None if phase is None else int(phase)  # type: ignore[call-overload]

    @property
    def work_item(self) -> str:
        return self.kernel.groups.name(self.members[self.member])

    @property
    def title(self) -> str:
        groups = self.kernel.groups
        whose = (
            f"group {groups.group_name(self.group)}, one of {groups.count:,}" if groups.count > 1 else "its one group"
        )
        return f"{self.kernel.name}: {whose}{', as far as it was logged' * self.is_cut}"

    @property
    def is_flat(self) -> bool:
        """Whether every array that the group touches has one dimension."""
        names = [self.kernel.traced.arrays[number].name for number in np.unique(self._touches.array)]
        return all([sum([size > 1 for size in self.kernel.shapes[name]]) < 2 for name in names])

    def phases(self, most: int) -> list[Phase]:
        """Give the chosen phase, or up to `most`: the first with each set of accesses, then the earliest."""
        if self._only:
            return [self._phase(self._only)]
        firsts: dict[bytes, int] = {}
        for number, where in enumerate(self._positions, 1):
            firsts.setdefault(np.unique(self._touches.probe[where]).tobytes(), number)
        wanted = list(dict.fromkeys([*firsts.values(), *range(1, min(most, self.phase_count) + 1)]))
        return [self._phase(number) for number in sorted(wanted[:most])]

    def halo(self, footprint: Footprint) -> tuple[np.ndarray, int]:
        """Give the elements that the group reads at the places of its outputs, and count those read round them.

        The outputs are what it writes to global arrays of the same shape. The count is 0 unless the other reads form
        a rim that lies along both of the last two axes, and is no wider than a group.
        """
        kernel, touches, shape = self.kernel, self._touches, footprint.shape
        alike = [
            number
            for number, array in kernel.traced.arrays.items()
            if array.space != "local" and kernel.shapes[array.name] == shape
        ]
        own = np.unique(touches.element[touches.writes & np.isin(touches.array, alike)])
        read = np.unique(footprint.touches.element)
        inner, rim = np.intersect1d(read, own), np.setdiff1d(read, own)
        if footprint.writes or footprint.array.space == "local" or not len(read) > len(own) > 0:
            return inner, 0
        box, places = (np.array(np.unravel_index(each, shape)).T for each in (own, rim))
        beyond = np.maximum(box.min(axis=0) - places, places - box.max(axis=0)).max(axis=0)
        is_rim = (beyond[-2:] >= 1).all() and beyond.max() <= max(kernel.groups.box)
        return inner, len(rim) if is_rim and 2 * len(inner) >= len(own) else 0

    def conflicts(self, most: int) -> list[Conflict]:
        """Give up to `most` local accesses with a verdict, worst first, that the group makes in the phases shown."""
        kernel, log, found = self.kernel, self._log, {}
        for each in remedies.logged(kernel.traced, kernel.by_numbers, log):
            access, where = each.access, each.where
            if access.space != "local" or not access.verdict:
                continue
            if self._only:
                where = where[log.phases()[where] == self._touches.phase[self._positions[self._only - 1][0]]]
            if not where.size:
                continue
            made, better = each._replace(where=where).requests(log), access.remedy and kernel.arrangements[access.array]
            now = requests.worst_queues(made, each.span, atomic=access.atomic)
            after = better and requests.worst_queues(made, each.span, atomic=access.atomic, moved=better.applied(made))
            if now.depth > 1:  # Accesses of one array on one line are mostly alike, so only one of them is kept.
                found[access.array, access.line] = Conflict(access, now, after or None, better.name if better else "")
        return sorted(found.values(), key=lambda conflict: -conflict.now.depth)[:most]

    def describe(self, phases: list[Phase]) -> list[str]:
        """Put the picture into words, for a terminal."""
        lines = [f"{self.title}; in brackets, work-item {self.work_item}"]
        for phase in phases:
            lines.append(
                f"phase {phase.number} of {self.phase_count}, {phase.lines}: {counted(len(phase.busy), 'work-item')}"
            )
            for each in phase.footprints:
                own = each.touches.element[each.touches.member == self.member]
                listed = ", ".join([*map(str, own[:_LISTED]), *["…"] * (len(own) > _LISTED)])
                lines.append(f"  {each.verb} {each.array.name}: {each.summary()} [{listed}]")
        return lines

    def _phase(self, number: int) -> Phase:
        touches, traced = self._touches.where(self._positions[number - 1]), self.kernel.traced
        footprints = []
        for key, where in requests.by_key(touches.writes << 16 | touches.array):
            array = traced.arrays[key & 0xFFFF]
            footprints.append(Footprint(array, self.kernel.shapes[array.name], key > 0xFFFF, touches.where(where)))
        lines = sorted({traced.probes[probe].line for probe in np.unique(touches.probe)})
        span = f"line {lines[0]}" if len(lines) == 1 else f"lines {lines[0]}–{lines[-1]}"
        return Phase(number, span, footprints, np.unique(touches.member))

    def _busiest_member(self) -> int:
        box = self.kernel.groups.box[::-1]
        ids = np.unravel_index(np.arange(len(self.members)), box)
        middle = [(size - 1) // 2 for size in box]
        if box[-1] > WARP:  # Take the middle of a warp, and not its end.
            middle[-1] = middle[-1] // WARP * WARP + WARP // 2
        distance = abs(np.transpose(ids) - middle).sum(axis=1)
        return int(np.lexsort((distance, -np.bincount(self._touches.member, minlength=len(self.members))))[0])
