"""Runs a launch's traced builds, on copies of its arrays: once to count, and once to log some of its groups."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence

import numpy as np

from clmagic import text
from clmagic.binding.request import Binding
from clmagic.compiler.source import Source
from clmagic.errors import BuildError, KernelFault, LaunchError
from clmagic.guard import builds, isolated, policy
from clmagic.guard.checked import CheckedLaunch
from clmagic.guard.undo import Undo
from clmagic.language.places import Unreadable
from clmagic.language.target import Target
from clmagic.language.tracing import layout
from clmagic.language.tracing.layout import TracedSource
from clmagic.measure.tracing.groups import Groups
from clmagic.measure.tracing.log import Log
from clmagic.memory import host
from clmagic.memory.operand import HostOperand
from clmagic.plan import tracing
from clmagic.plan.checks import add_checks
from clmagic.plan.plan import Plan
from clmagic.runtime.output import Printed, capture_stdout
from clmagic.worker.process import Lost, lease

MOST_ITEMS = 1 << 26  # work-items in all steps together
MOST_EVENTS = 1 << 20  # in all steps' logs together
_STACK = 1 << 20  # bytes of counters in a group, past which a driver may run out of stack


class Recorder:
    """It holds no array. `plan`, `kernels` and `groups` have the steps that run.

    If `is_steady`, no array's contents decide what is touched, so any group can be logged by itself, on zeros.
    """

    def __init__(self, binding: Binding) -> None:
        plan, self._session, self._timeout = binding.plan, binding.sessions[0], binding.options.timeout
        calls = [call for call, step in zip(binding.calls, plan.steps, strict=True) if 0 not in step.global_size]
        if not plan.running:
            raise LaunchError(
                "The launch has no work-items or no steps, so there is nothing to trace. Give at least one."
            )
        self.chose_groups = [call.geometry.local_size is None for call in calls]
        self.groups = [
            Groups.of(step._replace(local_size=call.geometry.local_size), call.signature.max_group_size)
            for call, step in zip(calls, plan.running, strict=True)
        ]
        most = min(MOST_ITEMS, self._session.device.max_allocation // 32)
        if (items := sum([groups.items for groups in self.groups])) > most:
            raise LaunchError(
                f"A trace keeps counts for each work-item, and takes at most {most:,}, but the launch has {items:,}.\n"
                "Trace a smaller one: its pattern is the same."
            )
        sources = []
        for call, step in zip(calls, plan.running, strict=True):
            traced = _traced(call.source, step.checks[0].target) if step.checks else step.obstacle
            if isinstance(traced, str) or traced.kernels[step.kernel].obstacle:
                raise _refusal(step.kernel, traced if isinstance(traced, str) else traced.kernels[step.kernel].obstacle)
            sources.append(traced)
        self.plan = tracing.add_tracing(plan, sources, [groups.local_size for groups in self.groups])
        self.kernels = [source.kernels[step.kernel] for source, step in zip(sources, self.plan.steps, strict=True)]
        self.is_steady = not (plan.images or any([step.known.data_steers for step in self.plan.steps]))
        for step in builds.vetted(self.plan, [self._session.device]).steps:
            if not step.checks:
                raise _refusal(step.kernel, step.obstacle)

    def count(self, arrays: Sequence[np.ndarray]) -> list[tuple[list[int], np.ndarray]]:
        """For each step, its `layout.counts_in`."""
        buffers = [
            _buffer(layout.counting_words(kernel, groups.items), layout.COUNTING)
            for kernel, groups in zip(self.kernels, self.groups, strict=True)
        ]
        self._run(arrays, buffers)
        return list(map(layout.counts_in, buffers, self.kernels))

    def log(
        self, arrays: Sequence[np.ndarray] | None, chosen: Sequence[list[int]], rooms: Sequence[np.ndarray]
    ) -> list[Log]:
        """For each step, the log of its `chosen` groups, whose members have `rooms` for at least one event each."""
        buffers, members = [], list(map(Groups.members, self.groups, chosen))
        for groups, flat, room in zip(self.groups, members, rooms, strict=True):
            mode = layout.SKIPPING if self.is_steady else layout.LOGGING
            buffers.append(_buffer(layout.logging_words(groups.items, int(room.sum())), mode))
            following, ends, _ = layout.log_in(buffers[-1], groups.items)
            ends[flat] = np.cumsum(room)
            following[flat] = ends[flat] - room
        self._run(arrays, buffers)
        logs = []
        for groups, its_groups, flat, room, words in zip(self.groups, chosen, members, rooms, buffers, strict=True):
            following, ends, events = layout.log_in(words, groups.items)
            logs.append(Log.of(its_groups, groups.size, events, room, following[flat] - (ends[flat] - room)))
        return logs

    def _run(self, arrays: Sequence[np.ndarray] | None, buffers: Sequence[np.ndarray]) -> None:
        plan, sessions = tracing.with_buffers(self.plan, [words.nbytes for words in buffers]), [self._session]
        operands = [HostOperand(_copy(self.plan, slot, arrays), False) for slot in range(len(self.plan.slots))]
        operands += [HostOperand(words, True) for words in buffers]
        if self._needs_worker(plan):
            with lease() as worker:
                isolated.run(worker, plan, operands, sessions, time.perf_counter(), self._timeout)
            return
        self._session.check_compiler()
        builds.precompile(add_checks(plan, [self._session.device]), [self._session.device])
        nothing = Undo(plan._replace(slots=(), steps=(), swap=None), ())
        run = functools.partial(CheckedLaunch(plan, sessions).run, operands, (), nothing, timeout=self._timeout)
        if not plan.prints:
            run()
            return
        try:
            with capture_stdout(printed := Printed()):  # it is the launch itself that prints
                run()
        except KernelFault as fault:
            fault.printed = str(printed)
            raise

    def _needs_worker(self, plan: Plan) -> bool:
        devices = [self._session.device]
        counters = max([len(k.probes) * len(k.arrays) * g.size for k, g in zip(self.kernels, self.groups, strict=True)])
        may_crash = policy.gaps(plan) or policy.may_crash(plan, devices) or 8 * counters > _STACK
        return bool(may_crash) or self._session.is_stuck()


def _refusal(kernel: str, reason: str) -> LaunchError:
    return LaunchError(
        f"`{kernel}` cannot be traced: {reason}.\n"
        "A trace counts every access or none. Trace a version without that, or run this one with no trace."
    )


def _buffer(words: int, mode: int) -> np.ndarray:
    buffer = _zeros(4 * words).view(np.uint32)
    layout.set_mode(buffer, mode)
    return buffer


def _copy(plan: Plan, slot: int, arrays: Sequence[np.ndarray] | None) -> np.ndarray:
    """What only is read needs none: checks refuse a write to it."""
    if arrays is not None and not plan.slots[slot].written:
        return arrays[slot]
    data = _zeros(plan.slots[slot].nbytes)
    if arrays is not None:
        host.copy(data, arrays[slot])
    return data


def _zeros(nbytes: int) -> np.ndarray:
    try:
        return host.aligned(nbytes)
    except MemoryError:
        raise LaunchError(f"There is no memory for the trace's {text.size(nbytes)}. Trace a smaller launch.") from None


@functools.lru_cache(maxsize=32)
def _traced(source: Source, target: Target) -> TracedSource | str:
    """Or else why there is none."""
    with lease() as worker:
        try:
            return worker.call(_read, source, target)
        except Lost:
            raise BuildError("The parser crashed while it added the trace. Simplify the source.") from None


def _read(source: Source, target: Target) -> TracedSource | str:
    """In the worker."""
    from clmagic.language.tracing.tracer import add_tracing

    try:
        return add_tracing(source, target)
    except Unreadable as unreadable:
        return str(unreadable)
