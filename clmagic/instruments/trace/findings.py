"""The records of a trace: one for each access and each branch in the source, with its figures and its verdict."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from clmagic.instruments.trace import requests
from clmagic.instruments.trace.layout import BARRIER, Probe, TracedKernel
from clmagic.instruments.trace.log import Log
from clmagic.instruments.trace.requests import Requests
from clmagic.text import percent

WASTEFUL = 1.5  # An access gets a verdict from this many times the sectors, or the turns, that it needs.


@dataclass(frozen=True)
class Access:
    """A read or a write in the source, of one array. It ran `count` times, and asked for `nbytes` each time.

    space: "global", "local", "constant" or "image".
    sectors, fewest_sectors: for global memory, the mean that a request touches, and the fewest that could hold it.
    conflicts: for local memory, the mean ways of bank conflict, 1 for none.
    row_conflicts: the same, if each row of the group made a request of its own.
    stride: the bytes between most neighbours' addresses, if there is such a rule.
    These five are None where no logged group made the access. `verdict` is "" unless there is something to fix.
    remedy: what to change, if the logged addresses show that it would help.
    """

    kernel: str
    file: str
    line: int
    column: int
    array: str
    access: str
    space: str
    atomic: bool
    nbytes: int
    count: int
    sectors: float | None = None
    fewest_sectors: float | None = None
    conflicts: float | None = None
    row_conflicts: float | None = None
    stride: int | None = None
    remedy: str = ""

    @property
    def verb(self) -> str:
        return "update" if self.atomic else self.access

    @property
    def verdict(self) -> str:
        apart = "scattered elements" if self.stride is None else f"{self.stride:,} bytes apart"
        neighbours = f"neighbouring work-items {self.verb}"
        if self.sectors and self.fewest_sectors and self.sectors >= WASTEFUL * self.fewest_sectors:
            if self.stride is not None and self.stride <= self.nbytes:
                return ""  # The group's rows are short, which is no fault of the index.
            cost = f"{mean(self.sectors)} sectors a request, where {mean(self.fewest_sectors)} would do"
            return f"{neighbours} {apart}: {cost}"
        if not self.conflicts or self.conflicts < WASTEFUL:
            return ""
        if self.atomic and self.stride == 0:
            return f"{neighbours} the same element, one after another: {mean(self.conflicts)} turns a request"
        cost = f"{mean(self.conflicts)} turns a request, where 1 would do"
        if self.stride and requests.conflicts_of_stride(self.stride, self.nbytes) >= math.floor(self.conflicts + 0.5):
            return f"{neighbours} {apart}, in the same banks: {cost}"
        if self.row_conflicts == 1:
            return f"a request spans several rows of the group, and those {self.verb} the same banks: {cost}"
        return f"{neighbours} {'words' if self.atomic else 'different words'} of one bank: {cost}"


@dataclass(frozen=True)
class Branch:
    """An `if`, a `switch`, a loop's test, or a `?:` that touches memory. `keyword` says which.

    Of its `requests` in the logged groups, neighbours went different ways in the `divergent` ones. In the `mixed`
    ones, the way changed more than twice along a row of the group.
    """

    kernel: str
    file: str
    line: int
    column: int
    keyword: str
    requests: int
    divergent: int
    mixed: int

    @property
    def is_costly(self) -> bool:
        return 3 * self.mixed >= self.requests

    @property
    def verdict(self) -> str:
        if not self.divergent:
            return ""
        times = f"in {percent(max(self.divergent / self.requests, 0.001))} of requests"
        if not self.is_costly:
            return f"neighbours disagree {times}"
        cost = "all wait for the longest" if self.keyword in ("for", "while", "do") else "each way waits for the other"
        return f"neighbouring work-items disagree {times}: {cost}"


def mean(value: float) -> str:
    """Format a mean with at most one decimal."""
    return f"{round(value, 1):g}"


def findings(
    name: str, kernel: TracedKernel, totals: Sequence[int], pixel_bytes: Mapping[str, int], log: Log, width: int
) -> tuple[dict[tuple[int, int], Access], list[Branch]]:
    """Give the accesses, by the numbers of their probe and their array, and the branches. Both are in source order.

    `totals` has the counters' values, and groups are `width` wide.
    """
    accesses: dict[tuple[int, int], Access] = {}
    for (number, array), count in zip(kernel.counters, totals, strict=False):
        probe, its = kernel.probes[number], kernel.arrays.get(array)
        if count and its:
            nbytes = pixel_bytes[its.name] if its.space == "image" else probe.nbytes
            accesses[number, array] = _access(name, probe, its.name, its.space, nbytes, count)
    ran = {number for number, _ in accesses}
    for number, probe in kernel.probes.items():
        if probe.kind != "branch" and number not in ran and probe.space != "generic":
            accesses[number, BARRIER] = _access(name, probe, probe.name, probe.space, probe.nbytes, 0)
    branches = []
    events, (warp, member) = log.events, requests.warps(log.items(), log.group_size)
    moment = log.phases() << 32 | events["moment"]
    for key, where in requests.by_key(events["probe"].astype("u4") << 16 | events["array"]):
        number, array = divmod(key, 1 << 16)
        if number == BARRIER:
            continue
        probe, made = (
            kernel.probes[number],
            requests.gather(warp[where], member[where], moment[where], events["value"][where]),
        )
        if probe.kind == "branch":
            branches.append(Branch(name, *probe[1:5], made.total, *requests.disagreements(made, width)))
        elif (number, array) in accesses:
            accesses[number, array] = _measured(accesses[number, array], made, probe.span, width)
    files = [listing.file for listing in kernel.listings]

    def place(found: Access | Branch) -> tuple[int, int, int]:
        return files.index(found.file) if found.file in files else -1, found.line, found.column

    return dict(sorted(accesses.items(), key=lambda pair: place(pair[1]))), sorted(branches, key=place)


def _access(kernel: str, probe: Probe, array: str, space: str, nbytes: int, count: int) -> Access:
    return Access(
        kernel, probe.file, probe.line, probe.column, array, probe.kind, space, probe.is_atomic, nbytes, count
    )


def _measured(access: Access, made: Requests, span: int, width: int) -> Access:
    if access.space == "global":
        touched, fewest = requests.sectors(made, span)
        return dataclasses.replace(access, sectors=touched, fewest_sectors=fewest, stride=requests.stride(made))
    if access.space == "local":
        ways = requests.conflicts(made, span, atomic=access.atomic)
        in_rows = requests.conflicts(requests.by_row(made, width), span, atomic=access.atomic)
        return dataclasses.replace(access, conflicts=ways, row_conflicts=in_rows, stride=requests.stride(made))
    return access
