"""A launch with its arguments: everything is checked here, before any data moves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from clmagic import text
from clmagic.binding import geometry, layouts, notes
from clmagic.binding.arrays import Entry
from clmagic.binding.binder import Binder, Call, slot_of
from clmagic.binding.options import Options
from clmagic.errors import BindingError, LaunchError
from clmagic.execute.run import Subject
from clmagic.plan import divide as dividing
from clmagic.plan.balance import Balancer
from clmagic.plan.plan import Plan, Step
from clmagic.runtime import quirks
from clmagic.runtime.cache import Recent
from clmagic.runtime.selection import Sessions

_balancers: Recent[Balancer] = Recent(256)


@dataclass
class Job:
    """`entries` match the plan's slots, and `calls` its steps."""

    plan: Plan
    entries: list[Entry]
    calls: Sequence[Call]
    options: Options
    sessions: Sessions
    notes: list[str]
    balancer: Balancer | None = None

    @property
    def is_empty(self) -> bool:
        return all(0 in step.global_size for step in self.plan.steps)

    @property
    def shares(self) -> tuple[float, ...]:
        shares = [0.0 if self.plan.parts or index else 1.0 for index in range(len(self.sessions))]
        for part in self.plan.parts:
            shares[part.device] += part.stop - part.start
        return tuple(share / sum(shares) for share in shares)

    def subject(self, *more: str) -> Subject:
        first = self.plan.steps[0]
        return Subject(
            tuple([step.kernel for step in self.plan.steps]),
            self.calls[0].source,
            first.global_size,
            first.local_size,
            self.plan.repeat,
            tuple([session.device for session in self.sessions]),
            self.shares,
            (*self.notes, *more),
            self.options.check,
            max([slot.nbytes for slot in self.plan.slots], default=0),
        )


def prepare(calls: Sequence[Call], options: Options, sessions: Sessions) -> Job:
    binder = Binder(options, sessions)
    steps = []
    for call in calls:
        size, group, offset, _ = call.geometry
        steps.append(Step(call.source, call.signature.name, size, group, offset, binder.bind(call)))
    divided = (len(sessions) > 1 or options.pipeline > 1) and not options.check
    across = math.prod(calls[0].geometry.asked[:-1]) if divided else None
    slots = tuple([entry.slot(across) for entry in binder.entries])
    plan = Plan(
        slots,
        tuple(steps),
        options.repeat,
        prints=any(["printf" in call.source.scan.words for call in calls]),
    )
    job = Job(plan, binder.entries, calls, options, sessions, binder.notes)
    _check_limits(job)
    if options.swap:
        _add_swap(job, *options.swap)
    job.notes += notes.about(job)
    if divided and not job.is_empty:
        _divide(job)
    _check_large_ranges(job)
    return job


def _check_limits(job: Job) -> None:
    for position, session in enumerate(job.sessions):
        device = session.device
        for slot, entry in zip(job.plan.slots, job.entries, strict=True):
            if slot.nbytes > device.max_allocation and entry.layout is not None:
                raise too_large(slot.name, slot.nbytes, job.sessions[position : position + 1])
        for call, step in zip(job.calls, job.plan.steps, strict=True):
            local_args = {arg.name: arg.value for arg in step.args if arg.kind == "local"}
            geometry.check_on(device, call.signatures[position], call.geometry, local_args)
            for param, arg in zip(call.signature.params, step.args, strict=True):
                if param.space == "constant" and job.plan.slots[arg.value].nbytes > device.constant_memory:
                    raise BindingError(
                        f"`{param.name}` is {job.plan.slots[arg.value].nbytes:,} bytes, but `__constant` memory on "
                        f"{device.label} holds {device.constant_memory:,}.\nDeclare it `__global const` instead."
                    )


def _check_large_ranges(job: Job) -> None:
    for step in job.plan.steps:
        start = max([*(step.offset or (0,)), *[part.start for part in job.plan.parts]])
        asks = max(step.global_size) >= 2**31 and "get_global_size" in step.source.scan.words and not job.plan.parts
        for session in job.sessions if start >= 2**31 or asks else ():
            if quirks.has_32_bit_ranges(session.device):
                wrong = f"`get_global_size` at {max(step.global_size):,}" if asks else f"the ids from offset {start:,}"
                raise LaunchError(
                    f"{session.device.label} would get {wrong} wrong: its limit is 2**31 - 1.\n"
                    "Pass the number as a `ulong` argument, or give each work-item several elements."
                )


def too_large(name: str, nbytes: int, sessions: Sessions) -> BindingError:
    device = min((session.device for session in sessions), key=lambda device: device.max_allocation)
    return BindingError(
        f"`{name}` needs {text.size(nbytes)} ({nbytes:,} bytes), but the largest allocation on {device.label} is "
        f"{text.size(device.max_allocation)}.\nWork on it in slices, or use a narrower dtype."
    )


def _add_swap(job: Job, newest: str, other: str) -> None:
    uses = {
        name: [
            (call, param, arg)
            for call, step in zip(job.calls, job.plan.steps, strict=True)
            for param, arg in zip(call.signature.params, step.args, strict=True)
            if param.name == name
        ]
        for name in (newest, other)
    }
    a, b = (slot_of(uses[name][0][2]) for name in (newest, other))
    assert a is not None and b is not None
    one, two = job.entries[a], job.entries[b]
    if a == b:
        raise BindingError(f"`{newest}` and `{other}` are one array, and a swap needs two. Pass a copy as `{other}`.")
    if any(
        entry.layout is None and uses[entry.name][0][1].kind == "image" for entry in (one, two) if entry.name in uses
    ):
        raise BindingError("pyopencl Images cannot be swapped. Pass NumPy arrays or clmagic.Image.")
    kinds = [(e.nbytes, e.layout and e.layout.dtype) for e in (one, two)]
    if kinds[0][0] != kinds[1][0] or (one.layout and two.layout and kinds[0] != kinds[1]):
        shown = [
            f"{layouts.dtype_name(e.array.dtype)} of shape {e.array.shape}" if e.layout else f"{e.nbytes} bytes"
            for e in (one, two)
        ]
        raise BindingError(
            f"`{newest}` is {shown[0]} and `{other}` is {shown[1]}, but swapped arrays need one size and dtype.\n"
            f"Make the second like the first:  {other} = np.zeros_like({newest})"
        )

    def is_output(name: str) -> bool:
        return all(
            not p.const and (p.space == "write_only" or c.source.scan.only_assigns(c.signature.name, name))
            for c, p, _ in uses[name]
        )

    # A step that writes `newest` from `other` has the newest state in place before its swap.
    in_place = not is_output(other) and (is_output(newest) or all(param.const for _, param, _ in uses[other]))
    job.plan = job.plan._replace(swap=(a, b), swaps=job.plan.repeat - in_place)


def _divide(job: Job) -> None:
    plan, sessions = job.plan, job.sessions
    dividing.check(plan, job.entries, "split" if len(sessions) > 1 else "pipelined")
    shares = [1.0]
    if len(sessions) > 1:
        size = math.prod(plan.steps[0].global_size).bit_length()
        key = tuple((step.source.digest, step.kernel) for step in plan.steps), sessions, size
        job.balancer = _balancers.get(key, lambda: Balancer(len(sessions)))
        shares = job.balancer.shares
    limit = min(signature.max_group_size for call in job.calls for signature in call.signatures)
    job.plan = dividing.divide(plan, sessions, shares, job.options.pipeline, limit)
