"""This is the one way to run a launch under instruments, and to run any launch in a worker.

    outcome = run(equip(plan, device, [instrument]), operands, [session])

It copies the arrays where that is needed, chooses between this process and a worker, collects printf output, and
has the instruments read their buffers. checked.py ends the launch at a KeyboardInterrupt or the time limit, and
undo.py restores the arrays. After any failure, no array has changed, unless the error names it.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from clmagic.errors import BuildError, KernelFault
from clmagic.execute.run import Span, spans_of
from clmagic.instruments import isolated, risks
from clmagic.instruments.bounds import faults
from clmagic.instruments.bounds.limits import add_checks
from clmagic.instruments.bounds.monitor import verify_queued
from clmagic.instruments.checked import CheckedLaunch
from clmagic.instruments.equipping import Equipped
from clmagic.instruments.instrument import DeviceBuffer, FailedLaunch
from clmagic.instruments.undo import Undo, no_memory
from clmagic.memory import host
from clmagic.memory.operand import HostOperand, Operand
from clmagic.plan.plan import Plan
from clmagic.runtime.output import Printed, capture_stdout
from clmagic.runtime.session import Session
from clmagic.worker import builds, protocol
from clmagic.worker.process import lease
from clmagic.worker.sharing import SharedLaunch


class Outcome(NamedTuple):
    """A launch that ran to its end. `readings` has what each instrument read, and `isolated` is true for a worker."""

    spans: list[Span]
    notes: list[str]
    readings: Sequence[Any] = ()
    printed: str = ""
    isolated: bool = False


def run(
    launch: Equipped,
    operands: Sequence[Operand],
    sessions: Sequence[Session],
    *,
    began: float | None = None,
    timeout: float | None = None,
    on_copies: bool = False,
    in_worker: bool = False,
    has_survived: bool = False,
) -> Outcome:
    """Run the launch and wait for it. If it runs `on_copies`, its results are dropped.

    It uses a worker process if `in_worker` is set, or if it could crash this one. `has_survived` says that the same
    launch has run before without a crash, which rules out some risks.
    `began` is the `perf_counter` from which the spans count.
    """
    plan, began = launch.users_part, time.perf_counter() if began is None else began
    for session in sessions:
        session.check_compiler()
    if on_copies:
        operands = copies_of(plan, operands, keep_results=False)
    if in_worker or _may_crash(launch, sessions, timeout, has_survived) or not _compiles_in_worker(launch, sessions):
        verify_queued(sessions)
        with lease() as worker:
            function = functools.partial(run_shared, launch=launch)
            outcome = isolated.run(worker, plan, operands, sessions, began, timeout, function)
            return outcome._replace(printed=str(worker.printed), isolated=True)
    with printing(plan) as printed:
        outcome = _run(launch, operands, sessions, began, Undo(launch.plan, operands), timeout=timeout)
    return outcome._replace(printed=str(printed))


def run_shared(shared: SharedLaunch, timeout: float | None, launch: Equipped | None = None) -> Outcome:
    """Do the worker's side of `run`. Without a `launch`, it runs the shared plan with whatever checks that has."""
    began, sessions = time.perf_counter() - shared.elapsed, shared.sessions()
    progress = {"on_start": protocol.report_start, "on_compile": protocol.report_compiling}
    launch = launch or Equipped(shared.plan)
    try:
        return _run(launch, shared.operands(), sessions, began, Undo(launch.plan, ()), timeout=timeout, **progress)
    finally:
        if any([session.is_stuck(0.1) for session in sessions]):
            protocol.send("stuck")


def copies_of(plan: Plan, operands: Sequence[Operand], *, keep_results: bool) -> list[Operand]:
    """Copy the arrays to the host. One that is only read needs no copy, since the checks refuse a write to it."""
    copies: list[Operand] = []
    for slot, operand in zip(plan.slots, operands, strict=True):
        data = original = operand.peek()
        if slot.written:
            try:
                host.copy(data := host.aligned(slot.nbytes), original)
            except MemoryError:
                raise no_memory(slot.nbytes) from None
        copies.append(HostOperand(data, slot.written and keep_results))
    return copies


@contextlib.contextmanager
def printing(plan: Plan) -> Iterator[Printed]:
    """Collect what the plan's kernels print in this process. If a KernelFault is raised, it gets that text too."""
    printed = Printed()
    try:
        with capture_stdout(printed) if plan.prints else contextlib.nullcontext():
            yield printed
    except KernelFault as fault:
        fault.printed = str(printed)
        raise


def _may_crash(launch: Equipped, sessions: Sequence[Session], timeout: float | None, has_survived: bool) -> bool:
    """Return whether the launch could crash or block this process, and could be sent to a worker instead."""
    plan, devices = launch.users_part, [session.device for session in sessions]
    if plan.takes_pyopencl_images:  # Those cannot be sent to another process.
        return False
    if risks.gaps(plan) or risks.may_crash(plan, devices, has_survived) or risks.may_outlast(timeout, plan, devices):
        return True
    return any([each.needs.may_crash for each in launch.fitted]) or any([each.is_stuck() for each in sessions])


def _compiles_in_worker(launch: Equipped, sessions: Sequence[Session]) -> bool:
    """Have a worker do the compiling that a driver puts off until the first launch, and return whether that worked."""
    devices = [session.device for session in sessions]
    try:
        builds.precompile(add_checks(launch.plan, devices), devices)
    except BuildError:
        if launch.users_part.takes_pyopencl_images:
            raise
        return False
    return True


def _run(
    launch: Equipped, operands: Sequence[Operand], sessions: Sequence[Session], began: float, undo: Undo, **options: Any
) -> Outcome:
    """Run it in the calling process. The `options` are those of `CheckedLaunch.run`."""
    checked, session = CheckedLaunch(launch.plan, sessions), sessions[0]
    buffers = [[DeviceBuffer(request, session) for request in each.needs.buffers] for each in launch.fitted]
    pairs = list(zip(launch.fitted, buffers, strict=True))
    with session.lock if pairs else contextlib.nullcontext():
        session.drain()  # An earlier launch's fault is not for these instruments to explain.
        try:
            outcome = checked.run([*operands, *[buffer for own in buffers for buffer in own]], (), undo, **options)
        except KernelFault as fault:
            if not pairs or (isinstance(fault, faults.Timeout) and session.is_stuck(0.2)):
                raise
            halted = checked.monitors[session].halted
            failure = FailedLaunch(fault, halted[1] if halted else None, faults.kept(undo.unsaved))
            for each, own in pairs:
                failure = failure._replace(fault=each.instrument.explain(failure, each.builds, own))
            raise failure.fault from None
        readings = [each.instrument.read(each.builds, own) for each, own in pairs]
    return Outcome(spans_of(outcome.commands, [each.device for each in sessions], began), outcome.notes, readings)
