"""Draws a sweep's times against size, with and without transfers."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib.axes import Axes

from clmagic.lab.sweep import Point, Sweep
from clmagic.measure.times import Times
from clmagic.plots import scales, style


def draw(sweep: Sweep) -> style.Picture:
    has_transfers = any(point.with_transfers for points in sweep.curves.values() for point in points)
    panels = {"Kernel alone": False} | ({"With transfers": True} if has_transfers else {})
    figure = style.picture("times by size", 3.3 + 0.1 * len(sweep.curves))
    grid = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    colours = {name: style.SERIES[index % len(style.SERIES)] for index, name in enumerate(sweep.curves)}
    for axes, (title, transfers) in zip(grid, panels.items(), strict=True):
        axes.set(xscale="log", yscale="log")
        style.dress(axes, title=title, x="size", y="" if transfers else "time, median and middle half", grid="both")
        for name, points in sweep.curves.items():
            label = None if transfers else style.plain(name, 45, middle=True)
            _curve(axes, points, transfers, colours[name], label)
        _mark_crossovers(axes, sweep, transfers, colours)
    scales.label_log(grid[0].yaxis, scales.duration)
    low, high = grid[0].get_xlim()
    if high < 1e5 and high / low < 300:
        ticks = sweep.sizes[:: -(-len(sweep.sizes) // 6)]
        grid[0].set_xticks(ticks, [scales.amount(size) for size in ticks])
        grid[0].set_xticks([], minor=True)
    style.legend(figure, 4 if max(map(len, sweep.curves)) < 16 else 2)
    return figure


def _curve(axes: Axes, points: Sequence[Point], transfers: bool, colour: str, label: str | None) -> None:
    is_baseline = points[0].device is None
    pairs = [(point.size, point.with_transfers if transfers and not is_baseline else point) for point in points]
    known: dict[float, Times] = {size: times for size, times in pairs if times}
    medians, quartiles = [times.median for times in known.values()], [times.quartiles for times in known.values()]
    axes.plot(list(known), medians, "s--" if is_baseline else "o-", color=colour, markersize=3.5, label=label)
    lows, highs = [low for low, _ in quartiles], [high for _, high in quartiles]
    axes.fill_between(list(known), lows, highs, color=colour, alpha=0.2, linewidth=0)


def _mark_crossovers(axes: Axes, sweep: Sweep, transfers: bool, colours: dict[str, str]) -> None:
    """Mark the size from which each kernel beats every baseline."""
    starts: dict[str, list[float | None]] = {}
    for name, baseline, has_transfers in sweep.contests():
        if has_transfers or not transfers:
            starts.setdefault(name, []).append(sweep.crossover(name, baseline, transfers=transfers))
    winners = {name: max(filter(None, sizes)) for name, sizes in starts.items() if all(sizes)}
    for row, (name, size) in enumerate(winners.items()):
        axes.axvline(size, color=colours[name], linestyle=":", linewidth=1)
        place = 0.03, 0.97 - 0.075 * row
        axes.annotate(f"wins from {size:,}", place, xycoords="axes fraction", va="top", color=colours[name], fontsize=9)
