"""Times a launch properly."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from clmagic.binding.job import Job
from clmagic.binding.options import positive
from clmagic.display.blocks import Block, line, results_table
from clmagic.display.document import Result
from clmagic.errors import LaunchError
from clmagic.execute.run import Run, Subject
from clmagic.guard import dispatch
from clmagic.measure import ceilings, copies
from clmagic.measure.ceilings import Ceilings
from clmagic.measure.stopwatch import Stopwatch, read_clocks, repeat
from clmagic.measure.times import FEW, Times, median_and_spread
from clmagic.runtime.devices import Device
from clmagic.text import percent, rate

BUDGET = 0.5
_WARM_UP, _KERNELS, _CALLS = 0.2, 0.55, 0.25  # shares of the budget
_UNSTEADY = 0.3  # the spread, as a share of the median


class Aims(NamedTuple):
    """The work of one launch, as the user counts it, and the seconds to spend on timing it."""

    flops: float | None
    bytes: float | None
    budget: float


def aims(flops: object, nbytes: object, budget: object, dashes: str = "") -> Aims:
    return Aims(
        positive(flops, f"{dashes}flops", "operations"),
        positive(nbytes, f"{dashes}bytes", "bytes"),
        positive(budget, f"{dashes}budget", "seconds") or BUDGET,
    )


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark(Result, Times):
    """The times of a launch's kernels, in seconds: `samples`, `median`, `quartiles` and `spread`.

    clock: "events", or "wall" if the device's own times proved wrong.
    with_transfers: the times of whole calls, from NumPy arrays to NumPy arrays; None for other arguments.
    flops, bytes: the work of one launch, as it was given. `ceilings` are measured if either was.
    """

    clock: str
    with_transfers: Times | None
    flops: float | None
    bytes: float | None
    ceilings: Ceilings | None
    label: str | None
    _subject: Subject
    _doubt: str

    @property
    def name(self) -> str:
        return ", ".join(self._subject.kernels)

    @property
    def device(self) -> Device:
        return self._subject.devices[0]

    @property
    def flops_per_second(self) -> float | None:
        return self.flops and self.flops / self.median

    @property
    def bytes_per_second(self) -> float | None:
        return self.bytes and self.bytes / self.median

    def records(self) -> list[dict[str, Any]]:
        """One for each sample."""
        shared = {"kernel": self.name, "label": self.label, "device": self.device.label, "clock": self.clock}
        return [{**shared, "seconds": sample} for sample in self.samples]

    def _report(self) -> tuple[str, list[Block]]:
        how = f"median of {len(self.samples):,}, by {'the wall clock' if self._doubt else 'device events'}"
        rows = [["kernel", median_and_spread(self), f"{how}, on {' + '.join(d.label for d in self._subject.devices)}"]]
        if calls := self.with_transfers:
            rows.append(["with transfers", median_and_spread(calls), f"median of {len(calls.samples):,}, whole calls"])
        top = self.ceilings
        if speed := self.flops_per_second:
            rows.append(["arithmetic", rate(speed, "FLOP"), _share(speed, top.flops, "FLOP") if top else ""])
        if flow := self.bytes_per_second:
            rows.append(["memory", rate(flow, "B"), _share(flow, top.bandwidth, "B") if top else ""])
        return f"Benchmark of `{self.name}`", [results_table(rows, header=False), *map(line, self._remarks())]

    def _remarks(self) -> list[str]:
        notes = [self._doubt] if self._doubt else []
        if self.spread > _UNSTEADY * self.median and self.median > 1e-4:
            notes.append("The times vary widely: the machine may be busy.")
        if not (top := self.ceilings):
            return notes
        if self.flops and self.bytes:
            intensity, ridge = self.flops / self.bytes, top.flops / top.bandwidth
            notes.append(
                f"At {intensity:.3g} FLOP a byte the roof is {'memory' if intensity < ridge else 'arithmetic'}; "
                f"the two meet at {ridge:.3g}."
            )
        if (self.bytes_per_second or 0) > 1.05 * top.bandwidth:
            notes.append("That is more than main memory delivers: caches serve the data, or the count is too high.")
        if (self.flops_per_second or 0) > 1.05 * top.flops:
            notes.append(f"That is above the `{top.precision}` ceiling: the compiler may have removed counted work.")
        return notes


def _share(value: float, ceiling: float, unit: str) -> str:
    return f"{percent(value / ceiling)} of the measured ceiling, {rate(ceiling, unit)}"


class Measured(Run):
    """A Run in the history, with the `benchmark` and the `tuning` that came with it. Either may be None.

    It is `mismatched` if its results were not as expected, so that its time is no achievement.
    """

    __slots__ = ("benchmark", "mismatched", "tuning")

    def __init__(
        self, run: Run, benchmark: Benchmark | None = None, tuning: Any = None, mismatched: bool = False
    ) -> None:
        for name in Run.__slots__:
            setattr(self, name, getattr(run, name))
        self.benchmark, self.tuning, self.mismatched = benchmark, tuning, mismatched


class Trial:
    """A launch, as its arrays stand now. Once `job` has run, under the guard if that applies, `measure` is safe:
    every sample starts from the same state as that run did.
    """

    def __init__(self, job: Job) -> None:
        if job.is_empty:
            raise LaunchError("The global size is 0, so there is nothing to time. Give at least one work-item.")
        self._all_numpy = all(entry.layout is not None and entry.storage is None for entry in job.entries)
        self.job = copies.on_copies(job, outputs=False)
        self._timed = copies.on_copies(self.job)
        self._arrays = copies.contents(self._timed)

    def measure(self, wanted: Aims) -> Benchmark:
        job = self._timed
        with Stopwatch(job.plan, self._arrays, job.sessions).timing(job.plan) as lap:
            first = lap()  # a driver may compile here
            repeat(lap, _WARM_UP * wanted.budget - min(first.events, first.wall), 0)
            samples, doubt = read_clocks(repeat(lap, _KERNELS * wanted.budget, FEW), job.plan)
        calls = self._whole_calls(_CALLS * wanted.budget, min(samples) > wanted.budget) if self._all_numpy else None
        top = None
        if (wanted.flops or wanted.bytes) and len(job.sessions) == 1 and job.sessions[0].device.kind != "simulator":
            types = {param._ctype.leaf.name for call in job.calls for param in call.signature.params}
            top = ceilings.of(job.sessions[0], "double" if "double" in types else "float")
        subject = job.subject()._replace(checked=False)
        clock = "wall" if doubt else "events"
        return Benchmark(samples, clock, calls, wanted.flops, wanted.bytes, top, job.options.label, subject, doubt)

    def _whole_calls(self, seconds: float, is_slow: bool) -> Times:
        direct = dataclasses.replace(self._timed.options, guard="never", timeout=None, check=False)
        job = dataclasses.replace(self._timed, options=direct)

        def call() -> float:
            _reset(job, self._arrays)
            return dispatch.run(job, time.perf_counter(), record=False)[0].wall

        if not is_slow:
            call()  # fills the pools
        return Times(tuple(repeat(call, seconds, 1 if is_slow else FEW)))


def _reset(job: Job, arrays: Sequence[np.ndarray]) -> None:
    for entry, data in zip(job.entries, arrays, strict=True):
        if entry.returns:
            operand = entry.operand()
            operand.commit(data)
            operand.finish()
