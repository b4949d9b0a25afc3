"""Runs a bound launch by the route that it needs: plain, checked, in a worker, or under the checker."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Hashable, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import pyopencl as cl

from clmagic.binding.pattern import Pattern
from clmagic.binding.request import Binding
from clmagic.compiler import driver
from clmagic.errors import BuildError, KernelFault, amend
from clmagic.execute import streak
from clmagic.execute.execution import Execution
from clmagic.execute.prepared import Arguments, PreparedLaunch
from clmagic.execute.run import FinishedRun, LaunchInfo, QueuedRun, Run, busy, seconds_of
from clmagic.execute.trip import RoundTrip
from clmagic.guard import builds, isolated, policy, races
from clmagic.guard.checked import CheckedLaunch
from clmagic.guard.policy import Verdict
from clmagic.guard.undo import Undo
from clmagic.memory import claims
from clmagic.memory.operand import Operand
from clmagic.memory.storage import ready_buffers
from clmagic.plan.checks import add_checks
from clmagic.plan.plan import Plan
from clmagic.runtime import stops
from clmagic.runtime.output import Printed, capture_stdout
from clmagic.runtime.progress import notice_once
from clmagic.runtime.session import BACKLOG
from clmagic.runtime.settings import changes, settings
from clmagic.worker.process import lease

LOOP = 8  # launches in a row, with no look at their results, from which on none is waited for
_CHEAP = 1 << 20  # bytes that are copied for undoing whenever a checked launch is waited for anyway


class GuardedLaunch:
    """It holds no array, and can run again on any arguments that fit its `pattern`."""

    def __init__(self, binding: Binding) -> None:
        self._plan, self._options, self._sessions = binding.plan, binding.options, binding.sessions
        self._session, self._balancer = self._sessions[0], binding.balancer
        self._devices = [session.device for session in self._sessions]
        self._count = changes.count
        self._mode = self._options.guard or settings.guard
        self._record = policy.record_of(self._plan, self._devices)
        self._info = info_of(binding)
        self._protected = 0  # launches in a row
        self._timed: dict[Hashable, QueuedRun] = {}  # the latest repeat that was, by the scalars that steer it
        self._looks = -1  # the session's, after the latest launch that was waited for
        self._queues_plain = False  # `again` may enqueue the plain kernel by itself
        self._trip: RoundTrip | None = None
        self._in_cell = False
        self.pattern: Pattern | None = None
        self.repeat: streak.Repeat | None = None  # to try before `again`, once a loop has made it

    @property
    def is_fresh(self) -> bool:
        return self._count == changes.count

    def call(self, binding: Binding, began: float) -> Run:
        """`first`, for a Python caller: its printf output is printed, and each note and warning once."""
        try:
            run = self.first(binding, began)
        except KernelFault as fault:
            sys.stdout.write(fault.printed)
            raise
        for note in run.notes:
            notice_once(note, self._info.kernels)
        sys.stdout.write(run.printed)
        return run

    def first(self, binding: Binding, began: float, *, in_cell: bool = False) -> Run:
        """Run on the arrays that were bound. A cell's launch always raises at once, and changes nothing if so."""
        self._in_cell = in_cell
        if not self._plan.running:
            return Run(self._info, began, self._plan.values).conclude(spans=[])
        try:
            return self._run(binding.operands, binding.written_memory(), self._plan.values, began, in_cell)
        except KernelFault as fault:
            if fault.kernel in self._info.kernels:
                amend(fault, *binding.notes_on_fault(fault.argument))
            raise

    def again(self, args: Sequence[Any]) -> Run | None:
        """Run on other arguments. None if they need binding afresh, or if the device or a setting has changed."""
        pattern, session = self.pattern, self._session
        if self._count != changes.count or pattern is None or len(args) != pattern.arity:
            return None
        if (values := pattern.scalars(args) if pattern.has_scalars else ()) is None:
            return None
        if self._trip and np.ndarray in map(type, args):  # as below, without the cost of an exception
            return self._with_transfers(pattern, args, values, perf_counter())
        objects: Any = ()
        try:
            for index, use in pattern.uses:
                objects += index, ready_buffers(args[index])[use]
        except AttributeError:
            return self._with_transfers(pattern, args, values, perf_counter())
        except KeyError:
            objects = None
        try:
            run = self._queue(pattern, args, objects or pattern.ready_now(args, session), values)
        except cl.Error:  # which the whole path explains, after it has freed what it can
            run = None
        if run is None:
            return self._with_transfers(pattern, args, values, perf_counter())
        if session.backlog >= BACKLOG:
            session.catch_up() if session.unverified else session.pace()
        return run

    def _queue(self, pattern: Pattern, args: Sequence[Any], objects: Arguments | None, values: Arguments) -> Run | None:
        """Enqueue the kernel and do not wait, if that is safe."""
        began, session, key = perf_counter(), self._session, self._record.key(values)
        verdict = self._record.verdicts.get(key)
        if objects is None:
            return None
        if session.unverified or not self._can_queue_plain(verdict):
            if not self._can_queue_checked(verdict):
                return None
            return self._queue_checked(objects, values, verdict or self._record.verdict(key), began)
        kernel, twin = self._kernel, self._timed.get(key)
        if session.streak >= streak.TIMED and twin and twin.is_brief:
            self.repeat = self.repeat or streak.repeater(kernel, pattern, self._info, self._timed, self._record.key)
            if sampled := self.repeat(args):
                return sampled
        run = QueuedRun(self._info, began, values, kernel.enqueue(objects + kernel.constants, values))
        self._remember(key, run, twin)
        self.repeat = None
        session.streak += not session.queue_is_shared
        session.backlog += self._record.weight
        return run

    def _remember(self, key: object, run: Any, earlier: QueuedRun | None) -> None:
        """Later repeats with these scalars do the same work, so this one's time can stand for theirs."""
        if not self._record.data_steers:
            if len(self._timed) >= BACKLOG:
                self._timed.clear()
            if earlier is None or run.follow(earlier):
                self._timed[key] = run

    def _can_queue_plain(self, verdict: Verdict | None) -> bool:
        return self._queues_plain and (self._mode == "never" or self._has_passed(verdict))

    def _can_queue_checked(self, verdict: Verdict | None) -> bool:
        session = self._session
        if verdict and verdict.seen:  # behind a checked launch, even one that has passed must heed a fault
            return (bool(session.unverified) or not self._is_plain(verdict)) and self._queues_checked
        return self._protected >= LOOP and session.looks == self._looks and self._queues_checked

    def _queue_checked(self, objects: Arguments, values: Arguments, verdict: Verdict, began: float) -> Run:
        session, checked = self._session, self._checked
        kernel, monitor = checked.prepared.kernels[session][0], checked.monitors[session]
        with session.lock:
            serial = monitor.expect(self._ticket)
            event = kernel.enqueue(objects + kernel.constants, values + kernel.varying(None, 0, serial))
            if not verdict.passed or verdict.was_long:
                monitor.if_clean(lambda: self._learn(verdict, seconds_of(event, session.device), True))
        session.backlog += 1
        return QueuedRun(self._checked_info, began, values, event)

    def _with_transfers(self, pattern: Pattern, args: Sequence[Any], values: Arguments, began: float) -> Run | None:
        if (written := pattern.match(args)) is None:
            return None
        if self._can_queue_plain(self._record.verdicts.get(self._record.key(values))):
            self._trip = self._trip or RoundTrip(self._plan, self._kernel, pattern.uses)
            if commands := claims.having(written, self._trip, args, values):
                return FinishedRun(self._info, began, values, commands)
        run = self._run(functools.partial(pattern.operands, args), written, values, began, False)
        pattern.mark_ready(args, self._session)
        for note in run.notes:
            notice_once(note, self._info.kernels)
        return run

    def _run(
        self, make_operands: Any, written: list[np.ndarray], values: Arguments, began: float, in_cell: bool
    ) -> Run:
        with stops.only_at_waits():
            return claims.having(written, lambda: self._route(make_operands(), values, began, in_cell))

    def _route(self, operands: list[Operand], values: Arguments, began: float, in_cell: bool) -> Run:
        result = Run(self._info, began, values)
        if self._options.check:
            return self._check(result, operands, began)
        verdict = self._record.verdict(self._record.key(values))
        if self._needs_worker(verdict):
            self._run_in_worker(result, operands, values, began, verdict)
        elif self._plan.prints:
            self._run_printing(result, operands, values, verdict, in_cell)
        else:
            self._run_here(result, operands, values, verdict, in_cell)
        # In a worker, the parts of a device that the user has partitioned all run on the whole of it.
        if self._balancer and (not result.isolated or all(device.is_whole for device in self._devices)):
            times = [busy(span for span in result.spans if span.device == n) for n in range(len(self._sessions))]
            self._balancer.learn(self._info.shares, times, busy(result.spans) if result.guarded else result.wall)
        return result

    def _is_plain(self, verdict: Verdict) -> bool:
        if self._mode == "never":  # yet no slice is taken on trust
            return not self._plan.slices_need_proof or (verdict.passed and not self._record.data_steers)
        return self._mode == "auto" and self._record.is_repeatable and self._has_passed(verdict)

    def _has_passed(self, verdict: Verdict | None) -> bool:
        """And was brief enough to need no way of stopping it."""
        return verdict is not None and verdict.passed and verdict.is_brief(self._plan.parts)

    def _needs_worker(self, verdict: Verdict) -> bool:
        if self._mode != "never" and any([session.is_stuck() for session in self._sessions]):
            return not self._plan.takes_pyopencl_images
        if self._is_plain(verdict) or self._plan.takes_pyopencl_images:
            return False
        if self._gaps or policy.may_crash(self._plan, self._devices, self._record.has_survived):
            return True
        try:
            _ = self._checked
        except BuildError:  # in the compiling that a driver leaves until the launch
            builds.give_up_checks(self._plan, self._devices)
            del self._vetted, self._gaps
            return True
        return False

    def _run_printing(self, result: Run, *arguments: Any) -> None:
        try:
            with capture_stdout(printed := Printed()):
                self._run_here(result, *arguments)
        except KernelFault as fault:
            fault.printed = str(printed)
            raise
        result.printed = str(printed)

    def _run_here(
        self, result: Run, operands: list[Operand], values: Arguments, verdict: Verdict, in_cell: bool
    ) -> None:
        plan = self._plan
        single = values if len(plan.steps) == 1 else ()
        stays = not (in_cell or plan.parts or plan.prints) and all([operand.resident for operand in operands])
        if self._is_plain(verdict):
            for session in self._sessions:
                if session.unverified:  # a fault there must keep this from running
                    session.drain()
            with Execution(self._plain, operands) as execution:
                execution.start(single)
                result.conclude(execution.leave_running(self._record.weight) if stays else execution.finish())
            return
        is_new = in_cell or self._mode == "always" or not verdict.seen or plan.slices_need_proof
        nbytes = sum([plan.slots[slot].nbytes for slot in plan.modified])
        copies = in_cell or plan.slices_need_proof or nbytes <= (settings.guard_limit if is_new else _CHEAP)
        only_once = plan.prints or plan.parts or self._gaps or self._record.plain_may_be_wrong
        for_time = in_cell and not only_once and nbytes <= settings.guard_limit
        undo = Undo(plan, operands, everything=for_time, off=not copies)
        in_a_row = self._session.looks == self._looks
        outcome = self._checked.run(
            operands, single, undo, timeout=self._options.timeout, plain=(lambda: self._plain) if for_time else None
        )
        self._protected, self._looks = self._protected * in_a_row + 1, self._session.looks
        result.conclude(
            outcome.commands, notes=[*self._gaps, *outcome.notes], guarded=is_new, instrumented=outcome.instrumented
        )
        self._learn(verdict, outcome.seconds, not outcome.notes)

    def _run_in_worker(
        self, result: Run, operands: list[Operand], values: Arguments, began: float, verdict: Verdict
    ) -> None:
        for session in self._sessions:
            if session.unverified:
                session.drain()
        plan = self._vetted.with_values(values)
        with lease() as worker:
            spans, notes, result.printed = isolated.run(
                worker, plan, operands, self._sessions, began, self._options.timeout
            )
        is_checked = any(step.checks for step in plan.steps)
        result.conclude(spans=spans, notes=[*self._gaps, *notes], guarded=True, instrumented=is_checked, isolated=True)
        self._learn(verdict, result.kernel, not notes)

    def _learn(self, verdict: Verdict, seconds: float, is_clean: bool) -> None:
        self._record.learn(verdict, self._plan.parts, seconds / self._plan.repeat, is_clean and not self._gaps)
        self.repeat = None

    def _check(self, result: Run, operands: list[Operand], began: float) -> Run:
        sources = zip(self._plan.steps, self._info.sources, strict=True)
        plan = self._plan._replace(steps=tuple(step._replace(sources=(source,)) for step, source in sources))
        (spans, notes, result.printed), apart = races.run(plan, operands, self._sessions, began, self._options.timeout)
        return result.conclude(spans=spans, notes=notes, guarded=True, instrumented=True, isolated=apart)

    @functools.cached_property
    def _queues_checked(self) -> bool:
        """`again` may enqueue the checked kernel, and not wait."""
        return self._mode == "auto" and not (
            self._gaps or policy.may_crash(self._plan, self._devices, self._record.has_survived)
        )

    @functools.cached_property
    def _plain(self) -> PreparedLaunch:
        launch = PreparedLaunch(self._plan._replace(weight=self._record.weight), self._sessions)
        self._kernel = next(iter(launch.kernels.values()))[0]
        self._queues_plain = self._mode == "never" or (self._mode == "auto" and self._record.is_repeatable)
        return launch

    @functools.cached_property
    def _vetted(self) -> Plan:
        return builds.vetted(self._plan, self._devices)

    @functools.cached_property
    def _gaps(self) -> list[str]:
        return policy.gaps(self._vetted)

    @functools.cached_property
    def _checked(self) -> CheckedLaunch:
        for session in self._sessions:
            session.check_compiler()
        launch = builds.precompile_beside(add_checks(self._vetted, self._devices), self._devices, self._load)
        self._ticket = launch.ticket(self._session)
        self._checked_info = self._info._replace(instrumented=True)
        return launch

    def _load(self) -> CheckedLaunch:
        """Take the builds from the driver's cache: the plain one too, if a cell will want its time."""
        if self._in_cell and not self._plan.parts:
            for step in self._plan.running:
                driver.binary(self._session, step.sources[0])
        return CheckedLaunch(self._vetted, self._sessions)


def info_of(binding: Binding) -> LaunchInfo:
    plan, first = binding.plan, binding.plan.steps[0]
    largest = max([slot.nbytes for slot in plan.slots], default=0)
    large = {index for index, slot in enumerate(plan.slots) if slot.nbytes == largest}
    return LaunchInfo(
        tuple([step.kernel for step in plan.steps]),
        tuple([call.source for call in binding.calls]),
        first.global_size,
        first.local_size,
        plan.repeat,
        tuple([session.device for session in binding.sessions]),
        plan.shares(len(binding.sessions)),
        weakref.ref(binding.sessions[0]),
        (*binding.notes, *map(str, binding.warnings)),
        binding.options.label,
        binding.options.check,
        (largest, len(large & plan.touched("reads_input")), len(large & plan.modified)),
        tuple([(at, param) for at, step, param in plan.scalars if param.name in step.known.steering]),
    )
