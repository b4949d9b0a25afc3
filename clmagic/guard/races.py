"""Runs a launch under the checker: on its device, with shadow memory, and under Oclgrind too where that adds to it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl
from cachetools import LRUCache, cached

from clmagic import text
from clmagic.compiler.source import Source
from clmagic.display.markers import varying
from clmagic.errors import BuildError, KernelFault, LaunchError
from clmagic.execute.run import spans_of
from clmagic.guard import builds, faults, isolated, oclgrind, policy, race_reports
from clmagic.guard.checked import CheckedLaunch
from clmagic.guard.undo import Undo
from clmagic.language.checks.report import REPORT_BYTES
from clmagic.language.races.layout import WORD, Problem, RaceBuild, Shadowed
from clmagic.language.target import Target
from clmagic.memory import host
from clmagic.memory.operand import Operand
from clmagic.memory.pool import BufferPool
from clmagic.memory.transfers import Transfers
from clmagic.plan.apart import kept_apart
from clmagic.plan.checks import add_checks
from clmagic.plan.plan import Plan, Step
from clmagic.plan.races import RacePlan, add_race_checks
from clmagic.runtime import quirks
from clmagic.runtime.devices import Device
from clmagic.runtime.output import Printed, capture_stdout
from clmagic.runtime.session import Session
from clmagic.worker import protocol, sharing
from clmagic.worker.process import Lost, lease

Aliases = tuple[tuple[str, ...], ...]
_POISONS = (0x00, 0x7E, 0xFE, 0xFF)  # as numbers of any type: zero, huge, hugely negative, and NaN
_WIDE_ATOMICS = {"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"}


class Checked(NamedTuple):
    outcome: isolated.Outcome
    isolated: bool


def run(
    plan: Plan, operands: Sequence[Operand], sessions: Sequence[Session], began: float, timeout: float | None
) -> Checked:
    """Whatever is found is a KernelFault, after which no array has changed. A divided launch is run whole."""
    session, plan = sessions[0], plan._replace(parts=())
    session.check_compiler()
    races = _race_plan(plan, session.device)
    if isinstance(races, str):
        return Checked(oclgrind.run(plan, operands, sessions, began, timeout, races), True)
    gaps = policy.gaps(races.plan._replace(steps=tuple([step for step, _, _ in races.steps])))
    doubts = [doubt for _, build, _ in races.steps for doubt in build.doubts]
    second = oclgrind.second_opinion(plan, operands, sessions, doubts, bool(gaps))
    record = policy.record_of(plan, [session.device])
    is_risky = (
        gaps or second.fault or session.is_stuck() or policy.may_crash(plan, [session.device], record.has_survived)
    )
    copies = _Copies(plan, operands, session, began, timeout)
    try:
        if apart := bool(is_risky or not _compiles(races, session.device)) and not plan.takes_pyopencl_images:
            outcome = copies.run([races], second.fault)
        else:
            builds.precompile(add_checks(races.plan, [session.device]), [session.device])
            outcome = _run_here(races, operands, session, began, timeout)
    except race_reports.OnlyUnset as unset:
        outcome, apart = copies.despite(unset, races, second.fault), True
    return Checked(outcome._replace(notes=[*gaps, *outcome.notes, *second.notes]), apart)


class _Copies(NamedTuple):
    """A launch that a worker runs on copies of its arrays."""

    plan: Plan
    operands: Sequence[Operand]
    session: Session
    began: float
    timeout: float | None

    def run(self, trials: Sequence[RacePlan], veto: KernelFault | None) -> isolated.Outcome:
        """Keep the results, unless there is a `veto`, or the trials give different ones."""
        self.session.drain()
        with lease() as worker:
            results = set()
            for trial in trials:
                function = functools.partial(_run_in_worker, trial)
                outcome = isolated.call(worker, function, self.plan, self.operands, [self.session], *self[3:])
                results.add(len(trials) > 1 and (hashlib.sha256(worker.block.mapped).digest(), str(worker.printed)))
                if len(results) > 1:
                    raise KernelFault("The results differ.")
            if veto:
                raise veto
            sharing.take_back(worker.block, self.plan, self.operands)
            return outcome._replace(printed=str(worker.printed))

    def despite(self, unset: KernelFault, races: RacePlan, veto: KernelFault | None) -> isolated.Outcome:
        """Correct kernels read unset memory too, and drop what they get. Then its contents make no difference."""
        found = [build for _, build, _ in races.steps]
        if not (veto or self.plan.takes_pyopencl_images):
            with contextlib.suppress(KernelFault):
                return self.run([add_race_checks(self.plan, found, self.session.device, p) for p in _POISONS], None)
        raise unset from None


def _compiles(races: RacePlan, device: Device) -> bool:
    try:
        builds.precompile(add_checks(races.plan, [device]), [device])
    except BuildError:
        return False
    return True


def _race_plan(plan: Plan, device: Device) -> RacePlan | str:
    """The plan with the checker's builds, or why it can have none."""
    if not _WIDE_ATOMICS.issubset(Target.of(device).extensions):
        return f"{device.label} has no 64-bit atomics"
    found = []
    for step in plan.running:
        target = step.checks[0].target if step.checks else None
        build = _build(step.sources[0], step.kernel, *_sharing(step), target) if target else step.obstacle
        if isinstance(build, str):
            return f"`{step.kernel}` cannot be checked on its device: {build}"
        if (items := math.prod(step.global_size)) > build.most_items:
            raise LaunchError(
                f"`{step.kernel}` has {items:,} work-items, and the checker can tell {build.most_items:,} apart. "
                "Nothing was run.\nCheck a smaller range: most races show there too."
            )
        found.append(build)
    races = add_race_checks(plan, found, device)
    needed, limit = races.plan.slots[-1].nbytes, memory_limit(device)
    if needed > limit:
        raise LaunchError(
            f"The checker needs {text.size(needed)} of shadow memory for this launch, and may take "
            f"{varying(f'{text.size(limit)} on {device.label}')}. Nothing was run.\n"
            "Check a smaller input: most races show there too."
        )
    for step in builds.vetted(races.plan, [device]).steps:
        if step.obstacle:
            return f"`{step.kernel}` cannot be checked on its device: {step.obstacle}"
    return races


def memory_limit(device: Device) -> int:
    return min(device.max_allocation, device.memory // 2)


def _sharing(step: Step) -> tuple[Aliases, frozenset[str]]:
    """The parameters that are given one array, and those in which each work-item keeps to its own element."""
    names = defaultdict(list)
    for arg in step.args:
        if arg.kind == "array":
            names[arg.value].append(arg.name)
    aliases = tuple([tuple(each) for each in names.values() if len(each) > 1])
    return aliases, kept_apart(step).difference(*aliases)


@cached(LRUCache(256), key=lambda source, *others: (source.digest, *others), lock=threading.Lock())
def _build(source: Source, kernel: str, aliases: Aliases, apart: frozenset[str], target: Target) -> RaceBuild | str:
    with lease() as worker:
        try:
            return worker.call(_rewrite, source, kernel, aliases, apart, target)
        except Lost as lost:
            if lost.code and (error := faults.not_the_kernels_fault(lost.code, worker.last_words())):
                raise error from None
            return "the parser crashed on it"


class _Shadow(Operand):
    """Device memory that starts with zeros, and is never copied."""

    def __init__(self, races: RacePlan, session: Session) -> None:
        self._races, self._session = races, session
        self._buffer: cl.Buffer | None = None

    def buffer(self, session: Session, align: int) -> cl.MemoryObject:
        nbytes = self._races.plan.slots[-1].nbytes
        if quirks.uses_host_pointer(session.device):  # the system clears each page as it is first touched
            self._buffer = cl.Buffer(session.context, cl.mem_flags.USE_HOST_PTR, 0, host.aligned(nbytes))
        else:
            self._buffer = session.own(BufferPool).take(nbytes)
        return self._buffer

    def copy_in(self, session: Session, start: int, stop: int, transfers: Transfers) -> None:
        if not quirks.uses_host_pointer(session.device):
            transfers.clear(session, self._buffer, 0, self._races.plan.slots[-1].nbytes)

    def report(self, ran_to_end: bool = True) -> race_reports.Report:
        tables = _read(self._session, self._buffer, WORD * self._races.table_words).view(np.uint64)
        found = [
            (step, build, build.findings(tables[at : at + build.table_words], step.global_size, step.offset))
            for step, build, at in self._races.steps
        ]
        for (_, _, findings), spans in zip(found, self._races.words, strict=True):
            if ran_to_end and not findings.divergence:
                self._count_written(findings.problems, spans)
        return race_reports.report(found, self._races.is_poisoned)

    def _count_written(self, problems: list[Problem], spans: dict[Shadowed, range]) -> None:
        """Fill in `written` and `elements` for the problems of global arrays."""
        for shadowed, span in spans.items():
            its = [at for at, problem in enumerate(problems) if problem.array == shadowed.array]
            if its and shadowed.array.space == "global" and not shadowed.for_lanes:
                words = _read(self._session, self._buffer, WORD * len(span), WORD * span.start).view(np.uint64)
                written, elements = shadowed.coverage(words)
                for at in its:
                    problems[at] = problems[at]._replace(written=written, elements=elements)


def _run_here(
    races: RacePlan, operands: Sequence[Operand], session: Session, began: float, timeout: float | None
) -> isolated.Outcome:
    printed = Printed()
    try:
        with capture_stdout(printed) if races.plan.prints else contextlib.nullcontext():
            outcome = _run(races, operands, session, began, timeout, Undo(races.plan, operands))
    except KernelFault as fault:
        fault.printed = str(printed)
        raise
    return outcome._replace(printed=str(printed))


def _run(
    races: RacePlan,
    operands: Sequence[Operand],
    session: Session,
    began: float,
    timeout: float | None,
    undo: Undo,
    on_start: Callable[[], None] = lambda: None,
) -> isolated.Outcome:
    launch, shadow = CheckedLaunch(races.plan, [session]), _Shadow(races, session)
    with session.lock:
        session.drain()  # an earlier launch's fault is no finding of this one
        try:
            outcome = launch.run([*operands, shadow], (), undo, timeout=timeout, on_start=on_start)
        except KernelFault as fault:
            if isinstance(fault, faults.Timeout) and session.is_stuck(0.2):
                raise
            found = shadow.report(not fault.diagnostics and not isinstance(fault, faults.Timeout)).errors
            if fault.diagnostics:
                step = next(step for step, _, _ in races.steps if step.kernel == fault.kernel)
                report = _read(session, launch.monitors[session].buffer, REPORT_BYTES).tobytes()
                stray = step.checks[0].finding(step.kernel, report, step.global_size, step.offset)
                found = [race_reports.stray_access(fault, stray), *found]
            elif found and isinstance(fault, faults.Timeout):
                found.append(race_reports.timed_out(fault))
            if not found:
                raise
            raise race_reports.fault(found, faults.kept(undo.unsaved)) from None
        notes = [*outcome.notes, *shadow.report().notes]
    return isolated.Outcome(spans_of(outcome.commands, [session.device], began), notes)


def _read(session: Session, buffer: cl.Buffer, nbytes: int, start: int = 0) -> np.ndarray:
    data = np.empty(nbytes, np.uint8)
    session.wait(cl.enqueue_copy(session.work, data, buffer, src_offset=start, is_blocking=False))
    return data


# The rest runs in the worker.
def _rewrite(source: Source, kernel: str, aliases: Aliases, apart: frozenset[str], target: Target) -> RaceBuild | str:
    from clmagic.language.parsing import Unreadable, parse
    from clmagic.language.races import watcher

    try:
        return watcher.add_race_checks(parse(source, target), kernel, aliases, apart)
    except Unreadable as unreadable:
        return str(unreadable)


def _run_in_worker(races: RacePlan, shared: sharing.SharedLaunch, timeout: float | None) -> isolated.Outcome:
    began, (session,) = time.perf_counter() - shared.elapsed, shared.sessions()
    if timeout is not None:  # which must not count the compiling
        builds.compile_for_ranges(add_checks(races.plan, [session.device]), shared.devices)
    nothing = Undo(shared.plan._replace(slots=(), steps=(), swap=None), ())  # the arrays here are copies
    try:
        return _run(races, shared.operands(), session, began, timeout, nothing, protocol.report_start)
    finally:
        if session.is_stuck(0.1):
            protocol.send("stuck")
