"""Runs a launch's checked builds in this process, and waits for what they find."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from clmagic.errors import ClError, amend
from clmagic.execute.execution import Execution
from clmagic.execute.prepared import PreparedLaunch
from clmagic.execute.run import seconds_of
from clmagic.instruments.bounds import faults
from clmagic.instruments.bounds.limits import add_checks
from clmagic.instruments.bounds.monitor import Monitor, Ticket
from clmagic.instruments.undo import Undo
from clmagic.memory.operand import Operand
from clmagic.memory.overlap import Overlapped
from clmagic.memory.transfers import Commands
from clmagic.plan.plan import Part, Plan
from clmagic.runtime import progress, stops, waiting
from clmagic.runtime.session import Arguments, Session

SHORT = 0.25  # Kernels that end within these seconds can be run again for their plain time.


class CheckedRun(NamedTuple):
    """A checked run, whose kernels took `seconds`. It is `instrumented` unless `commands` are a plain build's."""

    commands: list[Commands]
    notes: list[str]
    seconds: float
    instrumented: bool


class _OutOfTime(Exception):
    pass


class CheckedLaunch:
    """The checked builds of a plan's kernels, ready on their devices. It is given the plan without its checks."""

    def __init__(self, plan: Plan, sessions: Sequence[Session]) -> None:
        self.plan = add_checks(plan, [session.device for session in sessions])
        self._sessions = sessions
        self.monitors = {session: session.own(Monitor) for session in dict(plan.work_on(sessions))}
        self.prepared = PreparedLaunch(self.plan, sessions, {s: monitor.buffer for s, monitor in self.monitors.items()})

    def _ticket(self, session: Session, notes: list[str] | None = None) -> Ticket:
        return Ticket(self.plan, self._sessions.index(session), self.plan.repeat * len(self.plan.running), notes)

    def queue(
        self, operands: Sequence[Operand], values: Arguments, if_clean: Callable[[float], None]
    ) -> list[Commands]:
        """Enqueue the kernels on arrays that stay on one device, and return at once. The next wait raises any fault.

        If that wait finds nothing to report, it calls `if_clean` with the seconds that the kernels took.
        """
        ((session, monitor),) = self.monitors.items()
        with session.lock, Execution(self.prepared, operands) as execution:
            execution.start(values, lambda *_: monitor.expect(self._ticket(session)))
            kernels = execution.kernels
            monitor.if_clean(lambda: if_clean(seconds_of(kernels)))
            return execution.leave_running()

    def run(
        self,
        operands: Sequence[Operand],
        values: Arguments,
        undo: Undo,
        *,
        timeout: float | None = None,
        plain: Callable[[], PreparedLaunch] | None = None,
        on_start: Callable[[], None] = lambda: None,
        on_compile: Callable[[], None] = lambda: None,
    ) -> CheckedRun:
        """Run the kernels, and wait for them. After a failure, `undo` has put back what it saved.

        With `plain`, short kernels run again in that build, for its time. `on_compile` is called when the driver
        begins to compile a kernel, which `timeout` does not count, and `on_start` when the kernels start or go on.
        """
        notes: list[str] = []
        started, was_compiling = math.inf, False

        def before_kernels(session: Session, part: Part | None, buffers: Sequence[Any]) -> int:
            nonlocal started
            undo.save(session, part, buffers)
            if started == math.inf:
                started = time.perf_counter()
                on_start()
            return self.monitors[session].expect(self._ticket(session, notes))

        def look_at_clock() -> None:
            nonlocal started, was_compiling
            if (is_compiling := execution.is_compiling()) != was_compiling:
                was_compiling = is_compiling
                (on_compile if is_compiling else on_start)()
            if is_compiling:
                started = time.perf_counter()
            elif timeout is not None and time.perf_counter() - started > timeout:
                raise _OutOfTime

        with stops.only_at_waits(), contextlib.ExitStack() as stack:
            for session in sorted(self.monitors, key=id):  # No other thread's launch may come between.
                stack.enter_context(session.lock)
                session.drain()
            execution = stack.enter_context(Execution(self.prepared, operands))
            stack.enter_context(progress.compiling(execution.is_compiling))
            try:
                with waiting.ticking(look_at_clock):
                    execution.start(values, before_kernels)
                    execution.wait()
                seconds = execution.kernel_seconds()
                instrumented = not (plain and seconds < SHORT and not notes and not undo.unsaved)
                if plain and not instrumented:
                    launch = plain()
                    undo.restore()
                    execution.run_again(launch, values)
                    execution.wait()
            except BaseException as error:
                if started == math.inf:
                    raise
                raise self._fail(error, execution, undo, timeout or 0) from None
            with stops.uninterrupted():  # All arrays get their results, or none does.
                return CheckedRun(execution.finish(), notes, seconds, instrumented)

    def _fail(self, error: BaseException, execution: Execution, undo: Undo, timeout: float) -> BaseException:
        """Stop whatever still runs, put the arrays back, and say so in the error."""
        with stops.uninterrupted():
            said = [words for monitor in self.monitors.values() if (words := monitor.stop())]
            is_stuck = any(session.is_stuck(0) for session in self.monitors)
            if isinstance(execution.transfers, Overlapped) and not is_stuck:
                execution.transfers.settle()
            with contextlib.suppress(Exception):  # The device may be lost, and `error` says so.
                undo.restore(0 if is_stuck else 60)
        if isinstance(error, _OutOfTime):
            step, finding = next(monitor.halted for monitor in self.monitors.values() if monitor.halted)
            is_loop = finding.kind == "stopped"
            error = faults.timed_out(timeout, [step], finding) if is_loop else faults.explain(self.plan, step, finding)
        if isinstance(error, ClError):
            amend(error, faults.kept(undo.unsaved))
        elif isinstance(error, KeyboardInterrupt):
            error.args = ("\n".join([*(error.args or said)[:1], faults.kept(undo.unsaved)]),)
        return error
