"""Has a worker read and compile each source first. A parser or a compiler can crash, or abort its process.

The notebook's own build then comes from the driver's cache.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from cachetools import LRUCache

from clmagic.compiler import driver
from clmagic.compiler.source import Source
from clmagic.errors import BuildError
from clmagic.execute.prepared import PreparedLaunch
from clmagic.language import describing
from clmagic.language.description import Description, Reading
from clmagic.language.facts import ProgramFacts
from clmagic.language.read.target import Target
from clmagic.language.rewrite.report import STOP_OFFSET, blank_report
from clmagic.plan.plan import Arg, Plan
from clmagic.runtime import quirks
from clmagic.runtime.devices import Device, DeviceKey
from clmagic.runtime.session import Session
from clmagic.runtime.settings import settings
from clmagic.worker import protocol, sharing
from clmagic.worker.build_job import BuildJob, Crashed, TooSlow, compiler_crash
from clmagic.worker.process import CannotStart, Lost, Worker, lease

# Compiling a kernel's checks may take this many times its plain build's time, or this many seconds if that is more.
SLOWDOWN, LEAST_LIMIT = 5, 15.0

_jobs: LRUCache[Hashable, BuildJob] = LRUCache(4096)  # by the device and what is compiled
_given_up: LRUCache[Hashable, str] = LRUCache(4096)  # why, by the device and the checked source
_plain_seconds: LRUCache[Hashable, float] = LRUCache(4096)  # by the same key
_ahead: BuildJob | None = None  # the latest job that was started before any launch asked for it
_used_checks = threading.Event()  # A launch has needed its checked build since the latest source was read.
_lock = threading.RLock()


def describe(
    session: Session, source: Source, get_worker: Callable[[], Worker] | None = None, timeout: float | None = None
) -> Description:
    """Read and build `source`. Unless the caller has a worker of its own, another may build the checks meanwhile."""
    device = session.device
    session.check_compiler(linking=False)

    def call(function: Callable[..., Any], *arguments: object) -> Any:
        with contextlib.nullcontext(get_worker()) if get_worker else lease() as worker:
            try:
                return worker.call(function, *arguments, timeout=timeout)
            except Lost as lost:
                raise compiler_crash(lost, worker, device) from None

    try:
        try:
            reading: Reading = call(describing.read, source, Target.of(device))
        except BuildError:
            reading = Reading(None, None, "the parser crashed on it", fatal=True)
    except CannotStart:
        if settings.guard != "never":
            raise
        return describing.describe(session, source, describing.read(source, Target.of(device)))
    checks, began = reading.checks, time.perf_counter()
    with contextlib.ExitStack() as stack:
        if not get_worker:
            mine = stack.enter_context(lease())  # before the other build takes it
            get_worker = lambda: mine  # noqa: E731
            if checks and reading.facts and _may_need_checks(reading.facts):
                stack.enter_context(_building_ahead(device, checks.source))
            _used_checks.clear()
        description: Description = call(_describe, device.key, source, reading)
    with _lock:
        for signature in description.kernels.values():
            if signature.checks:
                _plain_seconds[device.key, signature.checks.source.digest] = time.perf_counter() - began
    return description


def _may_need_checks(facts: ProgramFacts) -> bool:
    """Whether the checked build is likely to be wanted.

    Most launches whose addresses depend on no data are proved. But an edit of an unproved kernel seldom is.
    """
    if settings.guard == "never" or not facts.kernels:
        return False
    depends_on_data = any([kernel.depends_on_data for kernel in facts.kernels.values()])
    return depends_on_data or settings.guard == "always" or _used_checks.is_set()


@contextlib.contextmanager
def _building_ahead(device: Device, checked: Source) -> Iterator[None]:
    """Start on the checked build, unless an earlier one is still under way. It is ended if the block fails."""
    global _ahead
    with _lock:
        job = None
        if _ahead is None or _ahead.has_ended:
            job = _ahead = _build_job(device, checked)
    try:
        yield
    except BaseException:
        if job:
            job.cancel()
        raise


def with_working_checks(plan: Plan, devices: Sequence[Device]) -> Plan:
    """`plan`, less any checks that a driver cannot build. If only they could prove its slices, it runs whole."""
    _used_checks.set()
    steps = []
    for step in plan.steps:
        obstacles = [_obstacle(device, checks.source) for device, checks in zip(devices, step.checks, strict=False)]
        steps.append(step._replace(checks=(), obstacle=max(obstacles)) if any(obstacles) else step)
    is_unproved = plan.slices_need_proof and not all([step.checks for step in steps])
    return plan._replace(steps=tuple(steps), parts=() if is_unproved else plan.parts)


def give_up_checks(plan: Plan, devices: Sequence[Device], error: BuildError) -> None:
    """`precompile` has raised `error`. From now on, leave out the checks of this plan's sources."""
    with _lock:
        for step in plan.steps:
            for device, checks in zip(devices, step.checks, strict=False):
                _given_up[device.key, checks.source.digest] = _in_words(error)


def _obstacle(device: Device, checked: Source) -> str:
    """Why the checked source cannot be used, or nothing if it builds."""
    with _lock:
        if obstacle := _given_up.get((device.key, checked.digest)):
            return obstacle
    try:
        _build_job(device, checked).wait()
    except BuildError as error:
        return _in_words(error)
    return ""


def _in_words(error: BuildError) -> str:
    if isinstance(error, TooSlow):
        return f"its checks take over {error.limit:.0f} s to compile (`--check` waits for them)"
    return "the driver crashed on its checks" if isinstance(error, Crashed) else "the driver cannot build its checks"


def _build_job(device: Device, checked: Source) -> BuildJob:
    key = device.key, checked.digest
    return _job(key, device, [key], _build, device.key, checked)


def _job(key: Hashable, device: Device, sources: Sequence[Hashable], *call: Any) -> BuildJob:
    """The job with this key, which is started unless it is under way or has an answer.

    Its limit follows from the plain builds of `sources`. Any other source, such as an instrument's, means no limit.
    """

    def limit() -> float:
        with _lock:
            return max(LEAST_LIMIT, SLOWDOWN * sum([_plain_seconds.get(each, math.inf) for each in sources]))

    with _lock:
        if (job := _jobs.get(key)) is None or job.has_no_answer:
            job = _jobs[key] = BuildJob(device, limit, *call)
        return job


def precompile(plan: Plan, devices: Sequence[Device], meanwhile: Callable[[], object] = lambda: None) -> None:
    """Have a worker do the compiling that a driver leaves until the launch of a checked `plan`."""
    if not any(map(quirks.defers_compiling, devices)):
        return
    keys = [device.key for device in devices]
    sources = [(key, each.source.digest) for step in plan.steps for key, each in zip(keys, step.checks, strict=False)]
    _job((plan.ranges, *keys), devices[0], sources, compile_for_ranges, plan, keys).wait(meanwhile)


def rehearse(plan: Plan, devices: Sequence[Device], meanwhile: Callable[[], object]) -> None:
    """Have a worker do the compiling that a driver leaves until the launch of a `plan` that has been proved safe.

    A plain build cannot be told to do nothing, so it runs there on scratch memory: once for each kernel and group size.
    """
    is_large = sum([plan.slots[slot].nbytes for slot in plan.modified]) > settings.guard_limit
    if is_large or plan.takes_pyopencl_images or not any(map(quirks.compiles_at_launch, devices)):
        return
    keys = [device.key for device in devices]
    kernels = [(*[source.digest for source in step.sources], step.kernel, step.local_size) for step in plan.steps]
    _job((*kernels, *keys), devices[0], [None], _run_on_scratch, plan, keys).wait(meanwhile)


# The rest runs in the worker.
def _describe(key: DeviceKey, source: Source, reading: Reading) -> Description:
    protocol.report_start()
    return describing.describe(sharing.session_for(key), source, reading)


def _build(key: DeviceKey, source: Source) -> None:
    driver.binary(sharing.session_for(key), source)


def compile_for_ranges(plan: Plan, keys: Sequence[DeviceKey]) -> None:
    """Launch a checked plan's kernels with no arrays, and with the stop flag set, so that they only return."""
    steps = [step for step in plan.running if step.checks and not step.takes_pyopencl_images]
    report = np.frombuffer(bytearray(blank_report()), np.uint8)
    report[STOP_OFFSET] = 1
    idle = plan._replace(
        slots=tuple(slot._replace(nbytes=0) for slot in plan.slots),
        steps=tuple(step._replace(args=tuple(map(_stand_in, step.args))) for step in steps),
    )
    _run_on_scratch(idle, keys, report)


def _run_on_scratch(plan: Plan, keys: Sequence[DeviceKey], report: np.ndarray | None = None) -> None:
    """Run one round on new buffers, on those of the devices that compile at the launch."""
    sessions = [sharing.session_for(key) for key in keys]
    work = [(session, part) for session, part in plan.work_on(sessions) if quirks.compiles_at_launch(session.device)]
    if not (work and plan.steps):
        return
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    reports = {session: cl.Buffer(session.context, flags, 0, report) for session, _ in work if report is not None}
    once = plan._replace(repeat=1, swap=None, parts=tuple(part for _, part in work if part))
    launch = PreparedLaunch(once, sessions, reports)
    for session, part in work:
        buffers = [cl.Buffer(session.context, cl.mem_flags.READ_WRITE, max(slot.nbytes, 16)) for slot in plan.slots]
        launch.enqueue(session, part, buffers)
        session.drain()


def _stand_in(arg: Arg) -> Arg:
    if arg.kind != "image":
        return arg
    one_pixel = dataclasses.replace(arg.value.format, size=(1,) * len(arg.value.format.size))
    return arg._replace(value=arg.value._replace(format=one_pixel))
