"""Draws a benchmark's samples, in the order in which they were taken."""

from __future__ import annotations

from matplotlib.ticker import MaxNLocator

from clmagic import text
from clmagic.measure.benchmark import Benchmark
from clmagic.plots import style


def draw(benchmark: Benchmark) -> style.Picture:
    scale, unit = text.time_unit(benchmark.median)
    low, high = (quartile / scale for quartile in benchmark.quartiles)
    figure = style.picture(f"samples of {benchmark.name}", 2.6)
    title = f"{benchmark.label or benchmark.name} on {benchmark.device.label}"
    axes = style.dress(figure.add_subplot(), title=title, x="sample", y=f"kernel time ({unit})", grid="y")
    top = min(max(benchmark.samples) / scale, 3 * high)  # One stall must not flatten the rest.
    points = [(number, sample / scale) for number, sample in enumerate(benchmark.samples, 1)]
    for marker, label, chosen in (
        (".", "sample", [point for point in points if point[1] <= top]),
        ("^", "off the scale", [(number, top) for number, time in points if time > top]),
    ):
        if chosen:
            axes.plot(*zip(*chosen, strict=True), marker, color=style.SERIES[0], markersize=4, label=label)
    axes.axhline(benchmark.median / scale, color=style.SERIES[1], label=f"median, {text.seconds(benchmark.median)}")
    axes.axhspan(low, high, color=style.SERIES[1], alpha=0.2, linewidth=0, label="middle half")
    axes.set_ylim(0, 1.08 * top)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.legend(figure)
    return figure
