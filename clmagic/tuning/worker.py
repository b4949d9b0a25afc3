"""A worker process in which candidates are built, tried and timed. Losing it costs only the candidate."""

from __future__ import annotations

import contextlib
import time
from typing import NamedTuple

from clmagic.api.program import Program
from clmagic.binding.job import Job
from clmagic.compiler.signature import Description
from clmagic.compiler.source import Source
from clmagic.errors import BuildError, ClError, DeviceError, KernelFault
from clmagic.guard import faults, guarded, inside
from clmagic.measure import copies
from clmagic.measure.stopwatch import Lap, Stopwatch, read_clocks
from clmagic.memory import host
from clmagic.plan.plan import Plan
from clmagic.runtime.session import Session
from clmagic.worker import protocol
from clmagic.worker.process import Lost, Worker, lease

_BUILD_SECONDS = 300.0
_GLANCE = 0.003  # seconds of laps before any verdict: the first few of a short kernel are slow
_MOST_LAPS = 200


class Hung(KernelFault):
    """A kernel was stopped at its time limit."""


class Effort(NamedTuple):
    """Time for at least `laps` launches and `seconds`, unless it is clear that `rival`'s time is out of reach."""

    laps: int
    seconds: float
    rival: float | None = None


class Timed(NamedTuple):
    samples: tuple[float, ...]
    clock: str
    dropped: bool


class _Described(Program):
    """A Program that a station has built already."""

    def __init__(self, source: Source, session: Session, description: Description) -> None:
        self._description = description
        super().__init__(source, session)

    def _describe(self, session: Session) -> Description:
        self._descriptions.setdefault(session.device, self._description)
        return super()._describe(session)


class Station:
    """For one thread at a time, except for `abort`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lease = contextlib.ExitStack()
        self._leased: Worker | None = None
        self._loaded: tuple[object, Job] | None = None  # the job keeps alive what its key has the ids of
        self._aborted = False

    @property
    def _worker(self) -> Worker:
        if self._leased is None or not self._leased.alive:
            self._lease.close()
            self._leased, self._loaded = self._lease.enter_context(lease()), None
        if self._aborted:
            raise KeyboardInterrupt
        return self._leased

    def build(self, source: Source) -> Program:
        try:
            description = self._worker.call(_build, self._session.device._key, source, timeout=_BUILD_SECONDS)
        except Lost as lost:
            fate = f"took over {_BUILD_SECONDS:g} s" if lost.reason == "timeout" else "crashed"
            raise BuildError(f"The compiler {fate}.") from None
        return _Described(source, self._session, description)

    def run(self, job: Job, limit: float) -> None:
        """Run `job` once, between fences."""
        self._session.check_linker()
        worker = self._worker
        operands = [entry.operand() for entry in job.entries]
        try:
            _, commit = guarded.exchange(
                worker, inside.run, job.plan, operands, job.sessions, time.perf_counter(), limit
            )
        except KernelFault:
            if worker.timed_out:
                raise Hung(f"It was still running after {limit:.3g} s.") from None
            raise
        commit()
        for operand in operands:
            operand.finish()

    def time(self, job: Job, effort: Effort, limit: float) -> Timed:
        """`limit` is for one launch. The arrays stay in the worker for the next job that has the same."""
        worker = self._worker
        key = job.plan.slots, [(e.blank or id(e.value), e.layout and e.layout.recipe) for e in job.entries]
        if self._loaded is None or self._loaded[0] != key:
            operands = [entry.operand() for entry in copies.on_copies(job).entries]
            self._loaded = None
            guarded.exchange(worker, _load, job.plan, operands, job.sessions, time.perf_counter(), None)
            self._loaded = key, job
        try:
            timed: Timed = worker.call(_time, job.plan, effort, timeout=(effort.laps + 1) * limit + effort.seconds)
        except (Lost, DeviceError) as failure:
            worker.stop()
            if worker.timed_out:
                raise Hung("It ran once, but did not end when it was timed.") from None
            ending = faults.ending(failure.value) if isinstance(failure, Lost) else str(failure)
            raise KernelFault(f"It ran once, but crashed when it was timed ({ending}).") from None
        return timed

    def abort(self) -> None:
        """End whatever the worker is doing, and take no more work."""
        self._aborted = True
        if self._leased is not None:
            self._leased.process.kill()

    def close(self) -> None:
        with self._lease, contextlib.suppress(Lost, ClError):
            if self._leased is not None and self._aborted:
                self._leased.stop()
            elif self._leased is not None and self._leased.alive and self._loaded:
                self._leased.call(_unload)


# The rest runs in the worker.
_watches: list[Stopwatch] = []


def _build(key: inside.DeviceKey, source: Source) -> Description:
    protocol.send("running")
    return inside.describe(key, source)


def _load(request: inside.Request) -> None:
    _unload()
    arrays = []
    for shared in inside.open_block(request)[1]:  # which the next candidate's trial will write over
        arrays.append(host.aligned(shared.size))
        arrays[-1][:] = shared
    _watches.append(Stopwatch(request.plan, arrays, [inside._session(key) for key in request.devices]))


def _unload() -> None:
    _watches.clear()


def _time(plan: Plan, effort: Effort) -> Timed:
    laps: list[Lap] = []
    spent = 0.0
    with _watches[0].timing(plan) as lap:
        protocol.send("running")
        while True:
            laps.append(lap())
            spent += laps[-1].wall
            is_full = len(laps) >= _MOST_LAPS or (len(laps) >= effort.laps and spent >= effort.seconds)
            if spent >= _GLANCE or is_full:
                samples, doubt = read_clocks(laps, plan)
                # The fewer the laps, the wider the margin for bad luck.
                dropped = effort.rival is not None and min(samples) > effort.rival * (1.15 + 1 / len(laps))
                if dropped or is_full:
                    return Timed(samples, "wall" if doubt else "events", dropped)
