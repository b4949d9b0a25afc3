"""Builds and launches in a worker, as its parent asks for them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clmagic.compiler.signature import Description
from clmagic.compiler.source import Source
from clmagic.display.markers import varying
from clmagic.errors import BuildError, ClError, DeviceError, KernelFault
from clmagic.execute.run import Span
from clmagic.guard import faults, fences, inside
from clmagic.memory import host
from clmagic.memory.operand import Operand
from clmagic.plan.plan import Plan
from clmagic.runtime.devices import Device
from clmagic.runtime.mends import mend_for_output
from clmagic.runtime.session import Session
from clmagic.runtime.settings import settings
from clmagic.worker.process import Lost, Worker, lease


def describe(device: Device, source: Source) -> Description:
    """Build in the worker: a compiler can crash too, and the guarded launch that follows finds it built."""
    with lease() as worker:
        try:
            description: Description = worker.call(inside.describe, device._key, source)
        except Lost as lost:
            words = worker.last_words()
            advice = mend_for_output(words) or "Simplify the source until it builds, or run %cl_doctor."
            raise BuildError(
                f"The compiler of {varying(device.label)} crashed ({faults.ending(lost.value)}).\n"
                f"{varying(words)}\n{advice}",
                log=words,
            ) from None
    return description


def run(
    plan: Plan, operands: Sequence[Operand], sessions: Sequence[Session], began: float, timeout: float | None
) -> tuple[list[Span], str]:
    """The launch's spans and its printf output. If it fails, no operand has changed."""
    for session in sessions:
        session.check_linker()
    with lease() as worker:
        spans, commit = exchange(worker, inside.run, plan, operands, sessions, began, timeout)
        commit()
        return spans, str(worker.printed)


def exchange(
    worker: Worker,
    function: Callable[[inside.Request], Any],
    plan: Plan,
    operands: Sequence[Operand],
    sessions: Sequence[Session],
    began: float,
    timeout: float | None,
) -> tuple[Any, Callable[[], None]]:
    """Copy the arrays to `worker` and have it call `function`. Returns the result, and what copies them back."""
    places, size = fences.lay_out(plan.slots)
    if worker.block.size < size:
        worker.block.resize(size)
    assert worker.block.map is not None
    arrays = fences.arrays_in(np.frombuffer(worker.block.map, np.uint8), plan.slots, places)
    for array, operand in zip(arrays, operands, strict=True):
        host.copy(array, operand.peek())
    blank = frozenset(i for i, operand in enumerate(operands) if operand.source is None and operand.mirror.blank)
    keys = [session.device._key for session in sessions]
    elapsed = time.perf_counter() - began
    request = inside.Request(
        plan,
        places,
        blank,
        worker.block.handle,
        worker.block.size,
        keys,
        settings.zero_copy,
        timeout is not None,
        elapsed,
    )
    try:
        result = worker.call(function, request, timeout=timeout)
    except (Lost, DeviceError) as failure:
        if isinstance(failure, DeviceError) and worker.step is None:
            raise
        worker.stop()
        error = _explain(failure, worker, plan, timeout)
        if isinstance(error, KernelFault):
            error.printed = str(worker.printed)
        raise error from None

    def commit() -> None:
        for slot, array, operand in zip(plan.slots, arrays, operands, strict=True):
            operand.commit(array if slot.written else None)

    return result, commit


def _explain(failure: Lost | DeviceError, worker: Worker, plan: Plan, timeout: float | None) -> ClError:
    steps = plan.steps if worker.step is None or plan.parts else [plan.steps[worker.step]]
    if isinstance(failure, DeviceError):
        return faults.device_failure(failure, steps)
    if failure.reason == "fault":
        return faults.stray_access(failure.value, plan, steps)
    if failure.reason == "timeout":
        return faults.timed_out(timeout or 0, steps)
    return faults.crash(failure.value, worker.last_words(), steps)
