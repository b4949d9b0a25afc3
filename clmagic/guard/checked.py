"""Runs a launch's checked builds in this process, and waits for what they find."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from clmagic.errors import ClError, amend
from clmagic.execute.execution import Execution
from clmagic.execute.prepared import Arguments, PreparedLaunch
from clmagic.guard import faults
from clmagic.guard.monitor import Monitor, Ticket
from clmagic.guard.undo import Undo
from clmagic.memory.operand import Operand
from clmagic.memory.overlap import Overlapped
from clmagic.memory.transfers import Commands
from clmagic.plan.checks import add_checks
from clmagic.plan.plan import Part, Plan
from clmagic.runtime import stops, waiting
from clmagic.runtime.session import Session

SHORT = 0.25  # seconds. Kernels that end sooner can be run again for their plain time.


class Outcome(NamedTuple):
    """`seconds` is how long the checked kernels took. It is `instrumented` unless `commands` are a plain build's."""

    commands: list[Commands]
    notes: list[str]
    seconds: float
    instrumented: bool


class _OutOfTime(Exception):
    pass


class CheckedLaunch:
    """`plan` has no checks yet."""

    def __init__(self, plan: Plan, sessions: Sequence[Session]) -> None:
        self.plan = add_checks(plan, [session.device for session in sessions])
        self._sessions = sessions
        self.monitors = {session: session.own(Monitor) for session in dict(plan.work_on(sessions))}
        self.prepared = PreparedLaunch(self.plan, sessions, {s: monitor.buffer for s, monitor in self.monitors.items()})

    def ticket(self, session: Session, notes: list[str] | None = None) -> Ticket:
        return Ticket(self.plan, self._sessions.index(session), self.plan.repeat * len(self.plan.running), notes)

    def run(
        self,
        operands: Sequence[Operand],
        values: Arguments,
        undo: Undo,
        *,
        timeout: float | None = None,
        plain: Callable[[], PreparedLaunch] | None = None,
        on_start: Callable[[], None] = lambda: None,
    ) -> Outcome:
        """After a failure, `undo` has put back what it saved. With `plain`, short kernels run again in that build."""
        notes: list[str] = []
        started = math.inf

        def before_kernels(session: Session, part: Part | None, buffers: Sequence[Any]) -> int:
            nonlocal started
            undo.save(session, part, buffers)
            if started == math.inf:
                started = time.perf_counter()
                on_start()
            return self.monitors[session].expect(self.ticket(session, notes))

        def look_at_clock() -> None:
            if timeout is not None and time.perf_counter() - started > timeout:
                raise _OutOfTime

        with stops.only_at_waits(), contextlib.ExitStack() as stack:
            for session in sorted(self.monitors, key=id):  # no other thread's launch may come between
                stack.enter_context(session.lock)
                session.drain()
            execution = stack.enter_context(Execution(self.prepared, operands))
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
            with stops.uninterrupted():  # all arrays get their results, or none
                return Outcome(execution.finish(), notes, seconds, instrumented)

    def _fail(self, error: BaseException, execution: Execution, undo: Undo, timeout: float) -> BaseException:
        """Stop whatever still runs, put the arrays back, and say so in the error."""
        with stops.uninterrupted():
            said = [words for monitor in self.monitors.values() if (words := monitor.stop())]
            is_stuck = any(session.is_stuck(0) for session in self.monitors)
            if isinstance(execution.transfers, Overlapped) and not is_stuck:
                execution.transfers.settle()
            with contextlib.suppress(Exception):  # the device may be lost, and `error` says so
                undo.restore(0 if is_stuck else 60)
        if isinstance(error, _OutOfTime):
            step, finding = next(monitor.stopped for monitor in self.monitors.values() if monitor.stopped)
            is_loop = finding.kind == "stopped"
            error = faults.timed_out(timeout, [step], finding) if is_loop else faults.explain(self.plan, step, finding)
        if isinstance(error, ClError):
            amend(error, faults.kept(undo.unsaved))
        elif isinstance(error, KeyboardInterrupt):
            error.args = ("\n".join([*(error.args or said)[:1], faults.kept(undo.unsaved)]),)
        return error
