"""Has a worker read and compile each source first. A parser or a compiler can crash, or abort its process.

The notebook's own build then comes from the driver's cache.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyopencl as cl
from cachetools import LRUCache, cached

from clmagic.compiler import driver
from clmagic.compiler.source import Source
from clmagic.display.markers import varying
from clmagic.errors import BuildError, DeviceError
from clmagic.execute.prepared import PreparedLaunch
from clmagic.guard import faults
from clmagic.language import describing
from clmagic.language.checks.report import STOP_OFFSET, blank_report
from clmagic.language.description import Description, Reading
from clmagic.language.target import Target
from clmagic.plan.plan import Arg, Plan
from clmagic.runtime import quirks, waiting
from clmagic.runtime.devices import Device, DeviceKey
from clmagic.runtime.mends import mend_for_output
from clmagic.runtime.session import Session
from clmagic.runtime.settings import settings
from clmagic.worker import protocol, sharing
from clmagic.worker.process import CannotStart, Lost, Worker, lease

T = TypeVar("T")
_CRASHED = "the driver crashed on its checks"
_background = ThreadPoolExecutor(1, "clmagic-checks")
_vetted: LRUCache[Hashable, Future[str]] = LRUCache(256)
_lock = threading.Lock()


def describe(
    session: Session, source: Source, get_worker: Callable[[], Worker] | None = None, timeout: float | None = None
) -> Description:
    """Read and build `source`. Unless the caller has a worker of its own, another builds the checks meanwhile."""
    device = session.device
    session.check_compiler(linking=False)

    def call(function: Callable[..., Any], *arguments: object) -> Any:
        with contextlib.nullcontext(get_worker()) if get_worker else lease() as worker:
            try:
                return worker.call(function, *arguments, timeout=timeout)
            except Lost as lost:
                raise _compiler_crash(lost, worker, device) from None

    try:
        try:
            reading: Reading = call(describing.read, source, Target.of(device))
        except BuildError:
            reading = Reading(None, None, "the parser crashed on it", fatal=True)
    except CannotStart:
        if settings.guard != "never":
            raise
        return describing.describe(session, source, describing.read(source, Target.of(device)))
    with contextlib.ExitStack() as stack:
        if not get_worker:
            mine = stack.enter_context(lease())  # before the other build takes it
            get_worker = lambda: mine  # noqa: E731
            if reading.checks and reading.checks.gaps and settings.guard != "never":
                _vetting(device, reading.checks.source)
        description: Description = call(_describe, device.key, source, reading)
    return description


def vetted(plan: Plan, devices: Sequence[Device]) -> Plan:
    """`plan`, less any checks that a driver cannot build. If only they could prove its slices, it runs whole."""
    steps = []
    for step in plan.steps:
        failures = [waiting.result(_vetting(d, checks.source)) for d, checks in zip(devices, step.checks, strict=False)]
        steps.append(step._replace(checks=(), obstacle=max(failures)) if any(failures) else step)
    is_unproved = plan.slices_need_proof and not all([step.checks for step in steps])
    return plan._replace(steps=tuple(steps), parts=() if is_unproved else plan.parts)


def give_up_checks(plan: Plan, devices: Sequence[Device]) -> None:
    """From now on, `vetted` leaves out the checks of this plan's sources."""
    crashed: Future[str] = Future()
    crashed.set_result(_CRASHED)
    with _lock:
        for step in plan.steps:
            for device, checks in zip(devices, step.checks, strict=False):
                _vetted[device.key, checks.source.digest] = crashed


def _vetting(device: Device, source: Source) -> Future[str]:
    """Gives why the checked `source` does not build, or nothing."""

    def vet() -> str:
        with lease() as worker:
            try:
                worker.call(_build, device.key, source)
            except BuildError:
                return "the driver cannot build its checks"
            except Lost as lost:
                if isinstance(error := _compiler_crash(lost, worker, device), DeviceError):
                    raise error from None
                return _CRASHED
        return ""

    with _lock:
        known = _vetted.get(key := (device.key, source.digest))
        if known is None or (known.done() and known.exception()):
            _vetted[key] = _background.submit(vet)
        return _vetted[key]


def precompile_beside(plan: Plan, devices: Sequence[Device], work: Callable[[], T]) -> T:
    """`precompile`, while this thread does other `work`."""
    compiled = _background.submit(precompile, plan, devices)
    result = work()
    waiting.result(compiled)
    return result


@cached(LRUCache(4096), key=lambda plan, devices: (plan.ranges, *devices), lock=_lock)
def precompile(plan: Plan, devices: Sequence[Device]) -> None:
    """Have a worker do the compiling that a driver leaves until the launch of a checked `plan`."""
    if any(map(quirks.compiles_at_launch, devices)):
        with lease() as worker:
            try:
                worker.call(compile_for_ranges, plan, [device.key for device in devices])
            except Lost as lost:
                raise _compiler_crash(lost, worker, devices[0]) from None


def _compiler_crash(lost: Lost, worker: Worker, device: Device) -> BuildError | DeviceError:
    words = worker.last_words()
    if lost.code is None:
        return BuildError("The compiler took too long, and was stopped.")
    if error := faults.not_the_kernels_fault(lost.code, words):
        return error
    advice = mend_for_output(words) or "Simplify the source until it builds, or run %cl_doctor."
    crashed = f"The compiler of {varying(device.label)} crashed ({faults.ending(lost.code)})."
    return BuildError(f"{crashed}\n{varying(words)}\n{advice}", log=words)


# The rest runs in the worker.
def _describe(key: DeviceKey, source: Source, reading: Reading) -> Description:
    protocol.report_start()
    return describing.describe(sharing.session_for(key), source, reading)


def _build(key: DeviceKey, source: Source) -> None:
    driver.binary(sharing.session_for(key), source)


def compile_for_ranges(plan: Plan, keys: Sequence[DeviceKey]) -> None:
    """Launch a checked plan's kernels with no arrays, and with the stop flag set, so that they only return."""
    sessions = [sharing.session_for(key) for key in keys]
    work = [(session, part) for session, part in plan.work_on(sessions) if quirks.compiles_at_launch(session.device)]
    steps = [step for step in plan.running if step.checks and not step.takes_pyopencl_images]
    if not (work and steps):
        return
    report = np.frombuffer(bytearray(blank_report()), np.uint8)
    report[STOP_OFFSET] = 1
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    reports = {session: cl.Buffer(session.context, flags, 0, report) for session, _ in work}
    idle = plan._replace(
        steps=tuple(step._replace(args=tuple(map(_stand_in, step.args))) for step in steps),
        repeat=1,
        swap=None,
        parts=tuple(part for _, part in work if part),
    )
    launch = PreparedLaunch(idle, sessions, reports)
    for session, part in work:
        launch.enqueue(session, part, [cl.Buffer(session.context, cl.mem_flags.READ_WRITE, 16)] * len(plan.slots))
        session.drain()


def _stand_in(arg: Arg) -> Arg:
    if arg.kind != "image":
        return arg
    one_pixel = dataclasses.replace(arg.value.format, size=(1,) * len(arg.value.format.size))
    return arg._replace(value=arg.value._replace(format=one_pixel))
