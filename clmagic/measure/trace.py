"""Counts a launch's accesses, and logs them for a sample of its groups."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from clmagic import text
from clmagic.binding.geometry import require_even_groups
from clmagic.binding.request import Binding
from clmagic.display import blocks
from clmagic.display.blocks import Block
from clmagic.display.document import Result
from clmagic.errors import KernelFault, LaunchError, amend
from clmagic.instruments.trace import wording
from clmagic.instruments.trace.findings import Access, Branch
from clmagic.instruments.trace.kernel import KernelTrace
from clmagic.instruments.trace.layout import COLUMNS
from clmagic.instruments.trace.log import Log, fitted
from clmagic.instruments.trace.recorder import MOST_EVENTS, Recorder
from clmagic.measure import copies


def _by_work_item(column: str) -> Any:
    def counts(trace: Trace) -> np.ndarray:
        sizes = list(dict.fromkeys(each.groups.global_size for each in trace.kernels))
        if len(sizes) > 1:
            raise LaunchError(
                f"The kernels of this chain have different ranges, {' and '.join(map(text.extent, sizes))}, so their "
                f"work-items do not add up. Ask for one kernel's:  trace.steps[0].{column}"
            )
        rows = [each.counts[COLUMNS.index(column)] for each in trace.kernels]
        return np.reshape(np.sum(rows, axis=0, dtype=np.int64), sizes[0][::-1])

    return property(counts, doc=f"The {column.replace('_', ' ')} of each work-item, in the reversed global size.")


class Trace(Result):
    """Every access of a launch, counted as the source has it: all kernels and all repeats together.

    `accesses` and `branches` have a record for each in the source. `flops` are the floating-point operations, and
    `bytes` those asked of global memory. `steps` has a Trace for each kernel of a chain.
    """

    global_reads, global_writes = _by_work_item("global_reads"), _by_work_item("global_writes")
    local_reads, local_writes = _by_work_item("local_reads"), _by_work_item("local_writes")

    def __init__(self, kernels: Sequence[KernelTrace], notes: Sequence[str], varies: bool) -> None:
        self.kernels, self._notes, self.varies = tuple(kernels), notes, varies
        self.accesses: list[Access] = [access for kernel in kernels for access in kernel.accesses]
        self.branches: list[Branch] = [branch for kernel in kernels for branch in kernel.branches]
        self.flops: int = sum([kernel.flops for kernel in kernels])
        self.bytes: int = sum([each.count * each.nbytes for each in self.accesses if each.space in ("global", "image")])

    @property
    def name(self) -> str:
        return ", ".join([kernel.name for kernel in self.kernels])

    @property
    def steps(self) -> list[Trace]:
        return [Trace([kernel], self._notes, self.varies) for kernel in self.kernels]

    def touched(self, array: str, work_item: int | Sequence[int]) -> list[int]:
        """Return the flat indices of `array` that a work-item read or wrote, in order. `work_item` is its global id."""
        having = [kernel for kernel in self.kernels if isinstance(array, str) and array in kernel.shapes]
        if not having:
            known = dict.fromkeys(name for kernel in self.kernels for name in kernel.shapes)
            asked = f"`{array}`" if isinstance(array, str) else "given as a value: give its name"
            raise LaunchError(
                f"The trace has no array {asked}. Its arrays are {text.names(known)}.{text.near(str(array), known)}"
            )
        if len({kernel.groups.global_size for kernel in having}) > 1:
            raise LaunchError(
                f"`{array}` is used by kernels with different ranges. Ask one of them:  trace.steps[0].touched(...)"
            )
        return [index for kernel in having for index in kernel.touched(array, work_item)]

    def records(self) -> list[dict[str, Any]]:
        """Return a record for each access."""
        return [{**dataclasses.asdict(access), "verdict": access.verdict} for access in self.accesses]

    def _report(self) -> tuple[str, list[Block]]:
        totals = wording.totals(self.accesses, self.flops, self.bytes)
        body = [totals, *map(wording.listing, self.kernels), *map(blocks.line, self._notes)]
        body += [blocks.line(note) for note in wording.small_print(self.kernels)]
        return f"Trace of {text.names(kernel.name for kernel in self.kernels)}", body

    def _body_varies(self) -> bool:
        return self.varies


def take_trace(binding: Binding) -> Trace:
    """Trace a launch. This works on copies, and raises a fault as the launch itself would."""
    for call in binding.calls:
        require_even_groups(call.geometry, call.signature, "A trace")
    recorder = Recorder(binding)
    arrays = [each.operand().peek() for each in copies.on_copies(binding).arrays]
    room = MOST_EVENTS // len(recorder.kernels)
    try:
        counted = recorder.count(arrays)
        events = [counts[COLUMNS.index("events")] for _, counts in counted]
        chosen = [groups.sample(each, room) for groups, each in zip(recorder.groups, events, strict=True)]
        members = [groups.members(each) for groups, each in zip(recorder.groups, chosen, strict=True)]
        rooms = [fitted(each[flat], room) for each, flat in zip(events, members, strict=True)]
        logs = recorder.log(arrays, chosen, rooms)
    except KernelFault as fault:
        amend(fault, *binding.notes_on_fault(fault.argument), *_about_groups(recorder))
        raise
    plan = recorder.plan
    steps = zip(plan.steps, recorder.kernels, recorder.groups, counted, logs, strict=True)
    kernels = [KernelTrace(plan, *step, room) for step in steps]
    for position, kernel in enumerate(kernels if recorder.is_steady else ()):
        kernel.log_again = functools.partial(_log_again, recorder, position)
    notes = _about_groups(recorder)
    notes += [f"The counts are of all {plan.repeat:,} repeats together."] if plan.repeat > 1 else []
    # Devices round differently, and order atomics differently, and either can change what data makes a kernel do.
    return Trace(kernels, notes, varies=not recorder.is_steady)


def _log_again(recorder: Recorder, position: int, group: int, room: np.ndarray) -> Log:
    steps = range(len(recorder.kernels))
    chosen = [[group] if step == position else [] for step in steps]
    return recorder.log(None, chosen, [room if step == position else room[:0] for step in steps])[position]


def _about_groups(recorder: Recorder) -> list[str]:
    return [
        f"`{step.kernel}` was given no local size, so on every device its trace takes "
        + (
            f"groups of {text.extent(size)}."
            if (size := groups.local_size)
            else f"each {groups.size} neighbours as a group."
        )
        for step, groups, chose in zip(recorder.plan.steps, recorder.groups, recorder.chose_groups, strict=True)
        if chose
    ]
