"""Builds, tries and times candidates in a worker process. If the process dies, only that candidate is lost."""

from __future__ import annotations

import contextlib
import functools
import time
from typing import NamedTuple

from clmagic.api.build import Build
from clmagic.api.program import Program
from clmagic.binding.arrays import NumpyArgument
from clmagic.binding.request import Binding
from clmagic.compiler.source import Source
from clmagic.errors import ClError, DeviceError, KernelFault
from clmagic.instruments import isolated
from clmagic.instruments.bounds import faults
from clmagic.measure import copies
from clmagic.measure.stopwatch import Stopwatch, read_clocks
from clmagic.memory import host
from clmagic.plan.plan import Plan
from clmagic.runtime import quirks
from clmagic.runtime.devices import DeviceKey
from clmagic.runtime.session import Session
from clmagic.tuning import trial
from clmagic.worker import builds, endings, protocol, sharing
from clmagic.worker.process import Lost, Worker, lease
from clmagic.worker.sharing import SharedLaunch

_BUILD_SECONDS = 300.0
_COMPILE_SECONDS = 10.0  # A driver may compile for this long at the plain build's first launch.
_GLANCE = 0.003  # Laps run for this many seconds before any verdict, since a short kernel's first few are slow.
_MOST_LAPS = 200


class Effort(NamedTuple):
    """Asks for at least `laps` launches and `seconds` of timing, unless `rival`'s time is clearly out of reach."""

    laps: int
    seconds: float
    rival: float | None = None


class Timed(NamedTuple):
    samples: tuple[float, ...]
    clock: str
    dropped: bool


class TuningWorker:
    """Controls one worker process of a search. Only one thread may use it at a time, except to call `abort`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lease = contextlib.ExitStack()
        self._leased: Worker | None = None
        # The key has the ids of arrays, so the binding is kept to keep them alive.
        self._loaded: tuple[object, Binding] | None = None
        self._aborted = self.has_worked = False

    @property
    def _worker(self) -> Worker:
        if self._leased is None or not self._leased.alive:
            self._lease.close()
            self._leased, self._loaded = self._lease.enter_context(lease()), None
        if self._aborted:
            raise KeyboardInterrupt
        return self._leased

    def start(self) -> None:
        """Start the process without waiting for it. It opens no device yet."""
        with contextlib.suppress(DeviceError):  # Its first use will raise the error again.
            _ = self._worker

    def open(self) -> None:
        """Open the worker's device. On a GPU that takes as long as a build, and processes do it one at a time."""
        with contextlib.suppress(DeviceError, Lost):  # Its first use will meet the error again.
            if not self.has_worked:
                self._worker.call(_open, self._session.device.key)

    def build(self, source: Source) -> Program:
        self.has_worked = True
        describe = functools.partial(builds.describe, get_worker=lambda: self._worker, timeout=_BUILD_SECONDS)
        return Program(Build(source, self._session, describe))

    def run(self, binding: Binding, limit: float) -> None:
        """Run `binding` once: with bounds checks, unless it is proved not to need them."""
        try:
            worker, began = self._worker, time.perf_counter()
            isolated.run(worker, binding.plan, binding.operands(), binding.sessions, began, limit, trial.run)
        except faults.Timeout:
            raise faults.Timeout(f"It was still running after {limit:.3g} s.") from None

    def warm_up(self, binding: Binding, limit: float) -> None:
        """Do the copying and compiling now, beside the other workers, so that they do not hold up the timing."""
        if quirks.compiles_at_launch(self._session.device):
            self.time(binding, Effort(1, 0), limit)
        elif self._loaded is None:
            self._holding(binding)

    def _holding(self, binding: Binding) -> Worker:
        """Return the worker once it has these arrays. They stay there for the next binding that has the same."""
        worker, plan = self._worker, binding.plan
        recipes = [each.layout.recipe for each in binding.arrays if isinstance(each, NumpyArgument)]
        key = plan.slots, [each.blank or id(each.value) for each in binding.arrays], recipes
        if self._loaded is None or self._loaded[0] != key:
            self._loaded = None
            isolated.call(worker, _load, plan, copies.on_copies(binding).operands(), binding.sessions, 0.0, None)
            self._loaded = key, binding
        return worker

    def time(self, binding: Binding, effort: Effort, limit: float) -> Timed:
        """Time the binding's plain build in the worker. `limit` is the seconds that one launch may take."""
        worker, plan = self._holding(binding), binding.plan
        try:
            timed: Timed = worker.call(
                _time, plan, effort, timeout=(effort.laps + 1) * limit + effort.seconds + _COMPILE_SECONDS
            )
        except (Lost, DeviceError) as failure:
            worker.stop()
            if isinstance(failure, Lost) and failure.code is None:
                raise faults.Timeout("It ran once, but did not end when it was timed.") from None
            ending = endings.ending(failure.code or 0) if isinstance(failure, Lost) else failure.args[0]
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


def _open(key: DeviceKey) -> None:
    sharing.session_for(key).flush()


def _load(shared: SharedLaunch, _timeout: float | None) -> None:
    _unload()
    arrays = []
    for operand in shared.operands():  # They are copied, because the next candidate's trial will write over them.
        arrays.append(host.aligned(operand.peek().size))
        arrays[-1][:] = operand.peek()
    _watches.append(Stopwatch(shared.plan, arrays, shared.sessions()))


def _unload() -> None:
    _watches.clear()


def _time(plan: Plan, effort: Effort) -> Timed:
    with _watches[0].timing(plan) as lap:
        protocol.report_start()
        first = lap()  # A driver may compile during this lap.
        laps = [first if first.events > first.wall / 2 else lap()]
        while True:
            spent = sum(each.wall for each in laps)
            is_full = len(laps) >= _MOST_LAPS or (len(laps) >= effort.laps and spent >= effort.seconds)
            if spent >= _GLANCE or is_full:
                samples, doubt = read_clocks(laps, plan)
                # The fewer the laps, the wider the margin for bad luck.
                dropped = effort.rival is not None and min(samples) > effort.rival * (1.15 + 1 / len(laps))
                if dropped or is_full:
                    return Timed(samples, "wall" if doubt else "events", dropped)
            laps.append(lap())
