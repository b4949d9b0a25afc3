"""A kernel with its range and options, ready to be called with arguments."""

from __future__ import annotations

import sys
import time
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from clmagic import text
from clmagic.api.replay import Replay
from clmagic.binding import binder as binding
from clmagic.binding import values
from clmagic.binding.binder import Call
from clmagic.binding.geometry import Geometry
from clmagic.binding.job import Job, prepare
from clmagic.binding.options import Options
from clmagic.errors import KernelFault
from clmagic.execute.run import Deferred, Run, history
from clmagic.guard import dispatch
from clmagic.guard.policy import Decision
from clmagic.memory.pending import Task
from clmagic.memory.storage import Holder
from clmagic.runtime.cache import Recent
from clmagic.runtime.progress import notice
from clmagic.runtime.selection import resolve
from clmagic.runtime.settings import clock

if TYPE_CHECKING:
    from clmagic.api.program import Kernel
    from clmagic.measure.benchmark import Benchmark

_REPLAY_LIMIT = 256
_replays = clock.replays
_told: Recent[None] = Recent(1024)


class Launch:
    """Made by `Kernel.over`. Call it with the kernel's arguments, by position or by name, to get a Run."""

    def __init__(self, kernel: Kernel, geometry: Geometry, options: Options, device: object) -> None:
        self.kernel = kernel
        self._geometry, self._options, self._device = geometry, options, device
        self._takes_integers = any(p.kind == "value" and values.is_integer(p._ctype) for p in kernel.params)

    @property
    def global_size(self) -> tuple[int, ...]:
        return self._geometry.global_size

    @property
    def local_size(self) -> tuple[int, ...] | None:
        return self._geometry.local_size

    def __call__(self, /, *args: Any, **named: Any) -> Run:
        given = (*args, *named.values()) if named else args
        key: tuple[object, ...] = (self,)
        if self._takes_integers:  # whether new ones are guarded depends on the line that passes them
            caller = sys._getframe(1)
            key = self, id(caller.f_code), caller.f_lasti
        for each in given:
            key += (each._key if isinstance(each, Holder) else type(each),)
        if named:
            key += tuple(named)
        replay = _replays.get(key)
        if replay is not None and (run := replay.run(given)) is not None:
            return run
        began, caller = time.perf_counter(), sys._getframe(1)
        site = caller.f_code.co_filename, caller.f_lineno
        job = self._prepare(args, named)
        if any(entry.storage is not None and entry.storage.line.held for entry in job.entries) and _stays(job):
            lines = [entry.storage.line for entry in job.entries if entry.storage]
            history.append(
                deferred := Deferred(Task(lines, lambda: announce(job, began, site, record=False)[0]).future)
            )
            return deferred
        run, decision = announce(job, began, site)
        if not run.guarded and Replay.suits(job):
            if len(_replays) >= _REPLAY_LIMIT:
                _replays.clear()
            order = [*(param.name for param in self.kernel.params[: len(args)]), *named]
            _replays[key] = Replay(job, run._subject, order, given, decision.final)
        return run

    def bench(
        self,
        /,
        *args: Any,
        flops: float | None = None,
        bytes: float | None = None,
        budget: float | None = None,
        **named: Any,
    ) -> Benchmark:
        """Time the launch on copies of the arguments, for about `budget` seconds (by default half of one).

        With the `flops` or `bytes` of one launch, the result has rates beside the device's ceilings.
        A kernel's own parameter of one of these names is given by position, or as `bytes_`.
        """
        from clmagic.measure import benchmark

        wanted, began = benchmark.aims(flops, bytes, budget), time.perf_counter()
        trial = benchmark.Trial(self._prepare(args, named))
        run, _ = announce(trial.job, began, None, record=False)
        result = trial.measure(wanted)
        history.append(benchmark.Measured(run, result))
        return result

    def _prepare(self, args: Sequence[Any], named: Mapping[str, Any]) -> Job:
        program = self.kernel.program
        sessions = program._sessions() if self._device is None else resolve(self._device)
        signatures = program._signatures(self.kernel.name, sessions)
        given = binding.by_name(signatures[0], args, named, self._options.counter)
        return prepare([Call(program._source, signatures, self._geometry, given)], self._options, sessions)

    def __repr__(self) -> str:
        local = f" in groups of {text.extent(self.local_size)}" if self.local_size else ""
        return f"<Launch {self.kernel.name} over {text.extent(self.global_size)}{local}>"


def _stays(job: Job) -> bool:
    """No array comes back to the host, so the call need not wait."""
    return all(
        e.storage is not None and (e.storage.fast or not e.written or not e.storage.copy_out) for e in job.entries
    )


def announce(job: Job, began: float, site: Hashable, *, record: bool = True) -> tuple[Run, Decision]:
    """Run a job for a Python caller: its printf output is printed, and each note once."""
    try:
        run, decision = dispatch.run(job, began, site, record=record)
    except KernelFault as fault:
        sys.stdout.write(fault.printed)
        raise
    for note in run._subject.notes:
        _told.get((note, run._subject.kernels, clock.cells), lambda: notice(f"note: {note}"))  # noqa: B023
    if run.printed:
        sys.stdout.write(run.printed)
    return run, decision
