"""Runs a launch in a worker process, on copies of its arrays: for what checks cannot catch, such as a crash."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from clmagic import text
from clmagic.errors import DeviceError, KernelFault
from clmagic.execute.run import Span, spans_of
from clmagic.guard import faults
from clmagic.guard.checked import CheckedLaunch
from clmagic.guard.undo import Undo, no_memory
from clmagic.memory.operand import Operand
from clmagic.plan.plan import Plan
from clmagic.runtime.session import Session
from clmagic.worker import protocol, sharing
from clmagic.worker.process import Lost, Worker
from clmagic.worker.sharing import SharedLaunch

_GRACE = 1.0  # seconds that a worker has, past a timeout, to stop its kernel and say where that was


class Outcome(NamedTuple):
    spans: list[Span]
    notes: list[str]
    printed: str = ""


def run(
    worker: Worker,
    plan: Plan,
    operands: Sequence[Operand],
    sessions: Sequence[Session],
    began: float,
    timeout: float | None,
    function: Callable[[SharedLaunch, float | None], Outcome] | None = None,
) -> Outcome:
    """If it fails, no operand has changed. `function` launches it there, in place of `run_checked`."""
    for session in sessions:
        session.check_compiler()
    outcome: Outcome = call(worker, function or run_checked, plan, operands, sessions, began, timeout)
    sharing.take_back(worker.block, plan, operands)
    return outcome._replace(printed=str(worker.printed))


def call(
    worker: Worker,
    function: Callable[[SharedLaunch, float | None], Any],
    plan: Plan,
    operands: Sequence[Operand],
    sessions: Sequence[Session],
    began: float,
    timeout: float | None,
) -> Any:
    """Copy the arrays to `worker`, and have it call `function`. Its death is a KernelFault."""
    try:
        shared = sharing.share(worker.block, plan, operands, sessions, began)
    except (OSError, MemoryError):
        raise no_memory(sum(slot.nbytes for slot in plan.slots)) from None
    try:
        try:
            return worker.call(function, shared, timeout, timeout=timeout and timeout + _GRACE)
        except Lost as lost:
            if lost.code is None:
                raise faults.timed_out(timeout or 0, plan.running) from None
            raise faults.crash(lost.code, worker.last_words(), plan.running) from None
        except DeviceError as error:
            if not worker.has_started:
                raise
            worker.stop()  # its context may be lost
            raise faults.device_failure(error, plan.running) from None
    except KernelFault as fault:
        fault.printed = str(worker.printed)
        raise
    except KeyboardInterrupt as interrupt:
        interrupt.args = (f"{text.names(step.kernel for step in plan.running)} was stopped.\n{faults.kept()}",)
        raise


def run_checked(shared: SharedLaunch, timeout: float | None) -> Outcome:
    """Run the launch with whatever checks its plan has. This runs in the worker."""
    began = time.perf_counter() - shared.elapsed
    sessions, operands = shared.sessions(), shared.operands()
    launch = CheckedLaunch(shared.plan, sessions)
    nothing = Undo(shared.plan._replace(slots=(), steps=(), swap=None), ())  # the arrays here are copies
    try:
        outcome = launch.run(
            operands, (), nothing, timeout=timeout, on_start=protocol.report_start, on_compile=protocol.report_compiling
        )
    finally:
        if any(session.is_stuck(0.1) for session in sessions):
            protocol.send("stuck")
    return Outcome(spans_of(outcome.commands, [session.device for session in sessions], began), outcome.notes)
