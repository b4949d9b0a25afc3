"""Decides how a bound launch runs, and runs it: plain, checked, in a worker, or under the checker.

"Checked" means in the build that has bounds checks. "The checker" is what `--check` adds to those, to find races.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, Literal

import numpy as np

from clmagic.binding.pattern import Pattern
from clmagic.binding.request import Binding
from clmagic.compiler import driver
from clmagic.errors import BuildError, KernelFault, amend
from clmagic.execute.prepared import PreparedLaunch
from clmagic.execute.run import LaunchInfo, Run, busy, failed_checker
from clmagic.guard import plain, policy
from clmagic.guard.policy import Verdict
from clmagic.instruments import risks, runner
from clmagic.instruments.bounds.faults import Timeout
from clmagic.instruments.bounds.limits import add_checks
from clmagic.instruments.checked import CheckedLaunch
from clmagic.instruments.equipping import Equipped
from clmagic.instruments.races import checker
from clmagic.instruments.undo import Undo
from clmagic.memory import claims
from clmagic.memory.operand import Operand
from clmagic.plan.plan import Plan
from clmagic.runtime import stops
from clmagic.runtime.progress import notice_once
from clmagic.runtime.session import BACKLOG, Arguments, Session
from clmagic.runtime.settings import changes, settings
from clmagic.worker import builds

LOOP = 8  # checked launches in a row, with no read of their results, after which the next are only queued

Route = Literal["plain", "plain, just proved", "checked", "checked, queued", "worker"]


class GuardedLaunch:
    """One plan, with what has been built and learnt for it. It holds no array.

    Once it has a `pattern`, it can run again on any arguments that fit that.
    """

    def __init__(self, binding: Binding) -> None:
        self._plan, self._options, self._sessions = binding.plan, binding.options, binding.sessions
        self._session, self._balancer = self._sessions[0], binding.balancer
        self._devices = [session.device for session in self._sessions]
        self._count = changes.count
        self._mode = self._options.guard or settings.guard
        self._record = policy.record_of(self._plan, self._devices)
        self._info = info_of(binding)
        self._in_a_row = 0  # checked launches that were waited for, with no other wait between them
        self._drains = -1  # what `Session.drains` was after the latest of them
        self._in_cell = False
        self._proof_seconds = 0.0  # what the latest proof took
        self.pattern: Pattern | None = None

    @property
    def is_fresh(self) -> bool:
        """No cell has started, and no device or setting has changed, since it was made."""
        return self._count == changes.count

    def call(self, binding: Binding, began: float) -> Run:
        """Run as `first` does, and print the kernels' output and each new note, for a Python caller."""
        try:
            run = self.first(binding, began)
        except KernelFault as fault:
            sys.stdout.write(fault.printed)
            raise
        self._give_notes(run)
        sys.stdout.write(run.printed)
        return run

    def first(self, binding: Binding, began: float, *, in_cell: bool = False) -> Run:
        """Run on the arrays that were bound. A cell's launch is always waited for."""
        self._in_cell = in_cell
        if not self._plan.running:
            return Run(self._info, began, self._plan.values).conclude(spans=[])
        try:
            return self._run(binding.operands, binding.written_memory(), self._plan.values, began, is_repeat=False)
        except KernelFault as fault:
            if fault.kernel in self._info.kernels:
                amend(fault, *binding.notes_on_fault(fault.argument))
            raise

    def again(self, args: Sequence[Any]) -> Run | None:
        """Run on other arguments, without binding them. None if they do not fit the pattern, or if this is stale."""
        began, pattern = perf_counter(), self.pattern
        if pattern is None or not self.is_fresh:
            return None
        if (values := pattern.scalars(args)) is None:
            return None
        if idle := pattern.idle_operands(args, self._session):
            run = self._run(idle.copy, [], values, began, is_repeat=True)
        elif (written := pattern.match(args)) is not None:
            run = self._run(lambda: pattern.operands(args), written, values, began, is_repeat=True)
        else:
            return None
        self._give_notes(run)
        return run

    def _give_notes(self, run: Run) -> None:
        for note in run.notes:
            notice_once(note, self._info.kernels)

    def _run(
        self,
        operands: Callable[[], list[Operand]],
        written: list[np.ndarray],
        values: Arguments,
        began: float,
        is_repeat: bool,
    ) -> Run:
        with stops.only_at_waits():
            return claims.having(written, lambda: self._route(operands(), values, began, is_repeat))

    def _route(self, operands: list[Operand], values: Arguments, began: float, is_repeat: bool) -> Run:
        plan, run = self._plan, Run(self._info, began, values)
        if self._options.check:
            return self._under_checker(run, operands, began)
        verdict = self._record.verdict(self._record.key(values))
        is_resident = not (self._in_cell or plan.parts or plan.prints) and all([each.resident for each in operands])
        may_queue = is_resident and is_repeat and self._mode == "auto"
        route = self._choose(verdict, values, may_queue)
        if route == "worker":
            self._in_worker(run, operands, values, began, verdict)
        elif plan.prints:
            with runner.printing(plan) as printed:
                self._here(route, run, operands, values, verdict, is_resident)
            run.printed = str(printed)
        else:
            self._here(route, run, operands, values, verdict, is_resident)
        # In a worker, the parts of a device that the user has partitioned all run on the whole of it.
        if self._balancer and (not run.isolated or all(device.is_whole for device in self._devices)):
            times = [busy(span for span in run.spans if span.device == n) for n in range(len(self._sessions))]
            self._balancer.learn(self._info.shares, times, busy(run.spans) if run.guarded else run.wall)
        return run

    def _choose(self, verdict: Verdict, values: Arguments, may_queue: bool) -> Route:
        """Pick the route. A checked launch may be queued, and not waited for, only if `may_queue`."""
        if self._mode != "never" and any(map(Session.is_stuck, self._sessions)) and self._can_travel:
            return "worker"
        # Behind a checked launch that may yet fault, even one that has passed runs checked, so that it can be skipped.
        is_behind_checked = may_queue and bool(self._session.unverified)
        if self._mode == "auto" and not (verdict.seen or is_behind_checked) and self._prove(verdict, values):
            return "plain" if may_queue else "plain, just proved"
        is_plain = self._is_plain(verdict)
        if is_plain and not is_behind_checked:
            return "plain"
        if not self._checks_suffice(verdict, values):
            return "plain" if is_plain else "worker" if self._can_travel else "checked"
        is_in_a_loop = self._in_a_row >= LOOP and self._session.drains == self._drains
        return "checked, queued" if may_queue and (verdict.seen or is_in_a_loop) else "checked"

    def _prove(self, verdict: Verdict, values: Arguments) -> bool:
        """Try to prove the launch on the host. If that works, it counts as one that has passed."""
        if self._record.proofs_left <= 0:
            return False
        began, plan = perf_counter(), self._plan.with_values(values)
        if (seconds := self._record.prove(plan, self._devices)) is None:
            return False
        self._proof_seconds = perf_counter() - began
        for session in self._sessions:
            session.check_compiler()
        builds.rehearse(plan, self._devices, lambda: self._plain)
        self._record.learn(verdict, plan, seconds, passed=True)
        verdict.proved = True
        return True

    def _here(
        self, route: Route, run: Run, operands: list[Operand], values: Arguments, verdict: Verdict, is_resident: bool
    ) -> None:
        """Run it in this process. If it `is_resident`, no array comes back to the host, so it can be queued."""
        plan, session = self._plan, self._session
        values = values if len(plan.steps) == 1 else ()  # `again` never runs a chain, so its plan has its scalars.
        if route == "checked":
            self._wait_for_checked(run, operands, values, verdict)
        elif route == "checked, queued":
            commands = self._checked.queue(operands, values, lambda seconds: self._learn(verdict, seconds, True))
            run.conclude(commands, instrumented=True)
            session.backlog += 1
            if session.backlog >= BACKLOG:
                session.catch_up()
        elif route == "plain, just proved":
            run.conclude(plain.run(self._plain, operands, values, is_left_to_end=True), guarded=True)
            run.guard = self._proof_seconds
            self._record.learn(verdict, plan, run.kernel, passed=True)
        elif is_resident:
            run.conclude(plain.queue(self._plain, operands, values))
            session.pace(self._record.weight * len(plan.steps))
        else:
            is_left_to_end = self._mode != "never" and (plan.repeat == 1 or bool(plan.parts) or verdict.proved)
            run.conclude(plain.run(self._plain, operands, values, is_left_to_end))

    @property
    def _can_travel(self) -> bool:
        """Its arguments can be sent to a worker."""
        return not self._plan.takes_pyopencl_images

    def _is_plain(self, verdict: Verdict) -> bool:
        """The plain build has no bounds checks and cannot be stopped, so a launch like this must have passed."""
        if self._mode == "never":  # split launches are still bounds-checked, because each part sees only its slice
            return not self._plan.slices_need_proof or (verdict.passed and not self._record.depends_on_data)
        has_passed = verdict.passed and verdict.is_brief(self._plan.parts)
        return self._mode == "auto" and (verdict.proved or self._record.is_repeatable) and has_passed

    def _checks_suffice(self, verdict: Verdict, values: Arguments) -> bool:
        """The checked build covers the whole kernel, and nothing else could crash this process."""
        if not verdict.cannot_crash:
            plan = self._plan.with_values(values)
            verdict.cannot_crash = not risks.may_crash(plan, self._devices, self._record.has_survived)
        if self._gaps or not verdict.cannot_crash or self._may_outlast:
            return False
        try:
            _ = self._checked
        except BuildError as error:  # in the compiling that a driver leaves until the launch
            builds.give_up_checks(self._plan, self._devices, error)
            del self._vetted, self._gaps
            return False
        return True

    def _wait_for_checked(self, run: Run, operands: list[Operand], values: Arguments, verdict: Verdict) -> None:
        plan, session, in_cell = self._plan, self._session, self._in_cell
        counts_as_guarded = in_cell or self._mode == "always" or not verdict.seen or plan.slices_need_proof
        fits = sum([plan.slots[slot].nbytes for slot in plan.modified]) <= settings.guard_limit
        only_once = plan.prints or plan.parts or self._gaps
        reruns_plain = in_cell and fits and not only_once
        undo = Undo(plan, operands, everything=reruns_plain, off=not (fits or in_cell or plan.slices_need_proof))
        in_a_row = self._in_a_row if session.drains == self._drains else 0
        outcome = self._checked.run(
            operands, values, undo, timeout=self._options.timeout, plain=(lambda: self._plain) if reruns_plain else None
        )
        self._in_a_row, self._drains = in_a_row + 1, session.drains
        notes = [*self._gaps, *outcome.notes]
        run.conclude(outcome.commands, notes=notes, guarded=counts_as_guarded, instrumented=outcome.instrumented)
        self._learn(verdict, outcome.seconds, not outcome.notes)

    def _in_worker(self, run: Run, operands: list[Operand], values: Arguments, began: float, verdict: Verdict) -> None:
        plan, timeout = self._vetted.with_values(values), self._options.timeout
        launch = checker.for_barriers(plan, self._devices) or Equipped(plan)
        sessions = self._sessions[:1] if launch.fitted else self._sessions
        outcome = runner.run(launch, operands, sessions, began=began, timeout=timeout, in_worker=True)
        notes, run.printed = [*self._gaps, *outcome.notes], outcome.printed
        is_checked = any(step.checks for step in plan.steps)
        run.conclude(spans=outcome.spans, notes=notes, guarded=True, instrumented=is_checked, isolated=True)
        self._learn(verdict, run.kernel, not outcome.notes)

    def _under_checker(self, run: Run, operands: list[Operand], began: float) -> Run:
        sources = zip(self._plan.steps, self._info.sources, strict=True)
        plan = self._plan._replace(steps=tuple(step._replace(sources=(source,)) for step, source in sources))
        try:
            outcome = checker.run(plan, operands, self._session, began, self._options, self._record.has_survived)
        except KernelFault as fault:
            if fault.kernel in self._info.kernels and not isinstance(fault, Timeout):
                failed_checker.add(self._info.version)
            raise
        spans, notes, run.printed = outcome.spans, outcome.notes, outcome.printed
        return run.conclude(spans=spans, notes=notes, guarded=True, instrumented=True, isolated=outcome.isolated)

    def _learn(self, verdict: Verdict, seconds: float, is_clean: bool) -> None:
        self._record.learn(verdict, self._plan, seconds, is_clean and not self._gaps)

    @functools.cached_property
    def _plain(self) -> PreparedLaunch:
        return PreparedLaunch(self._plan._replace(weight=self._record.weight), self._sessions)

    @functools.cached_property
    def _vetted(self) -> Plan:
        """The plan, with only those checks that the drivers can build."""
        return builds.with_working_checks(self._plan, self._devices)

    @functools.cached_property
    def _may_outlast(self) -> bool:
        return risks.may_outlast(self._options.timeout, self._vetted, self._devices)

    @functools.cached_property
    def _gaps(self) -> list[str]:
        return risks.gaps(self._vetted)

    @functools.cached_property
    def _checked(self) -> CheckedLaunch:
        for session in self._sessions:
            session.check_compiler()
        builds.precompile(add_checks(self._vetted, self._devices), self._devices, self._load)
        return CheckedLaunch(self._vetted, self._sessions)

    def _load(self) -> None:
        """Load builds from the driver's cache into this process's, while a worker compiles for the launch.

        They are the checked ones, and the plain ones if a cell will time them.
        """
        if self._in_cell and not self._plan.parts:
            for step in self._plan.running:
                driver.binary(self._session, step.sources[0])
        CheckedLaunch(self._vetted, self._sessions)  # Only its builds are kept.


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
        tuple([(at, param) for at, step, param in plan.scalars if param.name in step.known.control_scalars]),
    )
