"""Chooses the figure for a result. Matplotlib is loaded on first use, and pyplot never."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from clmagic import text
from clmagic.errors import LaunchError, MismatchError
from clmagic.execute.run import Run
from clmagic.lab.sweep import Sweep
from clmagic.lab.timings import Timings, timed
from clmagic.measure.benchmark import Benchmark
from clmagic.measure.explanation import Explanation
from clmagic.measure.trace import Trace
from clmagic.tuning.outcome import Tuning

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(thing: Any, *, work_item: Any = None, phase: int | None = None) -> Figure:
    """Draw a Run, a Benchmark, a list of either, Timings, a Sweep, a Tuning, a Trace, an Explanation or
    a MismatchError.

    Benchmarks with both flops and bytes give a roofline. A Trace shows the group of `work_item`, which is a global
    id, in all phases or in one `phase`, counted from 1.
    """
    from clmagic.plots import curves, heatmap, mismatch, roofline, samples, shares, timeline, values, versions

    if isinstance(thing, Trace):
        from clmagic.plots.tracing import figure

        return figure.draw(thing, work_item, phase)
    if work_item is not None or phase is not None:
        raise LaunchError(f"`work_item` and `phase` are for a Trace, not for {text.brief(thing)}. Drop them.")
    for kind, module in (
        (Run, timeline),
        (Sweep, curves),
        (Tuning, heatmap),
        (Timings, versions),
        (Explanation, values),
    ):
        if isinstance(thing, kind):
            return module.draw(thing)
    if isinstance(thing, MismatchError) and thing.mask is not None and thing.mask.ndim:
        return mismatch.draw(thing)
    if isinstance(thing, Benchmark):
        return roofline.draw([thing]) if roofline.suits([thing]) else samples.draw(thing)
    several = list(thing) if isinstance(thing, Iterable) and not hasattr(thing, "shape") else []
    if not several or not all(isinstance(each, Run | Benchmark) for each in several):
        raise LaunchError(
            f"There is no plot for {text.brief(thing)}. Give a Run, a list of Runs such as clmagic.history, or "
            "the result of `bench`, `trace`, `sweep` or `tune`."
        )
    if all(isinstance(each, Benchmark) for each in several) and roofline.suits(several):
        return roofline.draw(several)
    if all(isinstance(each, Run) and len(each.devices) > 1 and each.name == several[0].name for each in several):
        return shares.draw(several)
    if not (found := timed(several)):
        raise LaunchError("These runs were empty, wrong or under `--check`, so they have no times to compare.")
    return versions.draw(Timings(found))
