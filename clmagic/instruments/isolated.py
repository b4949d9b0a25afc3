"""Copies a launch's arrays to a worker process and back, and turns the worker's death into a fault."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from clmagic import text
from clmagic.errors import DeviceError, KernelFault
from clmagic.instruments.bounds import faults
from clmagic.instruments.undo import no_memory
from clmagic.memory.operand import Operand
from clmagic.plan.plan import Plan
from clmagic.runtime.session import Session
from clmagic.worker import sharing
from clmagic.worker.process import Lost, Worker
from clmagic.worker.sharing import SharedLaunch

T = TypeVar("T")
_GRACE = 1.0  # A worker has these seconds, past a timeout, to stop its kernel and say where that was.


def run(
    worker: Worker,
    plan: Plan,
    operands: Sequence[Operand],
    sessions: Sequence[Session],
    began: float,
    timeout: float | None,
    function: Callable[[SharedLaunch, float | None], T],
) -> T:
    """Do as `call` does, and then give the operands their results. If it fails, no operand has changed."""
    result = call(worker, function, plan, operands, sessions, began, timeout)
    sharing.take_back(worker.block, plan, operands)
    return result


def call(
    worker: Worker,
    function: Callable[[SharedLaunch, float | None], T],
    plan: Plan,
    operands: Sequence[Operand],
    sessions: Sequence[Session],
    began: float,
    timeout: float | None,
) -> T:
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
            worker.stop()  # Its context may be lost.
            raise faults.device_failure(error, plan.running) from None
    except KernelFault as fault:
        fault.printed = str(worker.printed)
        raise
    except KeyboardInterrupt as interrupt:
        interrupt.args = (f"{text.names(step.kernel for step in plan.running)} was stopped.\n{faults.kept()}",)
        raise
