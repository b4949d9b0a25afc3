"""Times a launch's plain build over many runs, each from the same starting state."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from clmagic.binding.arrays import NumpyArgument
from clmagic.binding.options import positive
from clmagic.binding.request import Binding
from clmagic.display.blocks import Block, line, results_table
from clmagic.display.document import Result
from clmagic.errors import LaunchError
from clmagic.execute.run import LaunchInfo, Run
from clmagic.guard.launch import GuardedLaunch
from clmagic.measure import ceilings, copies
from clmagic.measure.ceilings import Ceilings
from clmagic.measure.stopwatch import Stopwatch, read_clocks, repeat
from clmagic.measure.times import FEW, Times, median_and_spread
from clmagic.runtime.devices import Device
from clmagic.text import percent, rate

BUDGET = 0.5
_WARM_UP, _KERNELS, _CALLS = 0.2, 0.55, 0.25  # These are shares of the time budget.
_UNSTEADY = 0.3  # Times are unsteady if their spread is more than this share of the median.


class Aims(NamedTuple):
    """Holds the work of one launch, as the user counts it, and the seconds to spend on timing it."""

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
    """Holds the times of a launch's kernels, in seconds: `samples`, `median`, `quartiles` and `spread`.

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
    info: LaunchInfo
    _doubt: str

    @property
    def name(self) -> str:
        return ", ".join(self.info.kernels)

    @property
    def device(self) -> Device:
        return self.info.devices[0]

    @property
    def flops_per_second(self) -> float | None:
        return self.flops and self.flops / self.median

    @property
    def bytes_per_second(self) -> float | None:
        return self.bytes and self.bytes / self.median

    def records(self) -> list[dict[str, Any]]:
        """Return a record for each sample."""
        shared = {"kernel": self.name, "label": self.label, "device": self.device.label, "clock": self.clock}
        return [{**shared, "seconds": sample} for sample in self.samples]

    def _report(self) -> tuple[str, list[Block]]:
        how = f"median of {len(self.samples):,}, by {'the wall clock' if self._doubt else 'device events'}"
        rows = [["kernel", median_and_spread(self), f"{how}, on {' + '.join(d.label for d in self.info.devices)}"]]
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
            notes.append("The times vary widely, so the median is rough.")
        if not (top := self.ceilings):
            return notes
        if self.flops and self.bytes:
            intensity, ridge = self.flops / self.bytes, top.flops / top.bandwidth
            notes.append(
                f"At {intensity:.3g} FLOP a byte the roof is {'memory' if intensity < ridge else 'arithmetic'}; "
                f"the two meet at {ridge:.3g}."
            )
        if (self.bytes_per_second or 0) > 1.05 * top.bandwidth:
            notes.append("That is above the measured rate of main memory. Data that fits in a cache can go faster.")
        if (self.flops_per_second or 0) > 1.05 * top.flops:
            notes.append(
                f"That is above the measured `{top.precision}` ceiling. "
                "A compiler leaves out work whose result is not needed."
            )
        return notes


def _share(value: float, ceiling: float, unit: str) -> str:
    return f"{percent(value / ceiling)} of the measured ceiling, {rate(ceiling, unit)}"


def measure(
    binding: Binding,
    wanted: Aims,
    launch: Callable[[Binding], Run] = lambda copied: GuardedLaunch(copied).call(copied, time.perf_counter()),
) -> Run:
    """Have `launch` run `binding` once on copies, then time its plain build. The Run has the `benchmark`.

    That first launch makes the timing safe: every sample starts from the same state as it did.
    """
    if not binding.plan.running:
        raise LaunchError("The launch has no work-items or no steps, so there is nothing to time. Give at least one.")
    first = copies.on_copies(binding, outputs=False)
    timed = copies.on_copies(first)
    plan, sessions, arrays = timed.plan, timed.sessions, copies.contents(timed)
    run = launch(first)
    with Stopwatch(plan, arrays, sessions).timing(plan) as lap:
        cold = lap()  # A driver may compile here.
        repeat(lap, _WARM_UP * wanted.budget - min(cold.events, cold.wall), 0)
        samples, doubt = read_clocks(repeat(lap, _KERNELS * wanted.budget, FEW), plan)
    calls = top = None
    if all(type(each) is NumpyArgument for each in binding.arrays):
        calls = _whole_calls(timed, arrays, _CALLS * wanted.budget, min(samples) > wanted.budget)
    if (wanted.flops or wanted.bytes) and len(sessions) == 1 and sessions[0].device.kind != "simulator":
        types = {param.ctype.leaf.name for call in timed.calls for param in call.signature.params}
        top = ceilings.of(sessions[0], "double" if "double" in types else "float")
    info = run.info._replace(checked=False, instrumented=False)
    run.benchmark = Benchmark(samples, "wall" if doubt else "events", calls, *wanted[:2], top, run.label, info, doubt)
    return run


def _whole_calls(copied: Binding, arrays: Sequence[np.ndarray], seconds: float, is_slow: bool) -> Times:
    plain = dataclasses.replace(copied.options, guard="never", timeout=None, check=False)
    launch = GuardedLaunch(dataclasses.replace(copied, options=plain))

    def call() -> float:
        for each, data in zip(copied.arrays, arrays, strict=True):
            if each.returns:
                operand = each.operand()
                operand.commit(data)
                operand.finish()
        return launch.first(copied, time.perf_counter()).wall

    if not is_slow:
        call()  # This first call fills the pools of buffers.
    return Times(tuple(repeat(call, seconds, 1 if is_slow else FEW)))
