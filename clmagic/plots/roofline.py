"""Draws kernels under their device's two ceilings, memory and arithmetic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from clmagic.measure.benchmark import Benchmark
from clmagic.plots import scales, style
from clmagic.text import percent, rate

_MARKERS = "osD^v"
_DASHES = ("-", "--", ":", "-.")


def suits(benchmarks: Sequence[Benchmark]) -> bool:
    """Whether all have the counts and ceilings that a roofline needs."""
    return all(each.flops and each.bytes and each.ceilings for each in benchmarks)


def draw(benchmarks: Sequence[Benchmark]) -> style.Picture:
    names = [each.label or each.name for each in benchmarks]
    if len(set(names)) < len(names):
        names = [f"#{number} {name}" for number, name in enumerate(names, 1)]
    figure = style.picture("roofline", 3.4 + 0.1 * len(names))
    draw_on(figure, dict(zip(names, benchmarks, strict=True)))
    return figure


def draw_on(figure: Any, named: Mapping[str, Benchmark]) -> None:
    """Draw on a figure, or on a subfigure."""
    axes = figure.add_subplot(xscale="log", yscale="log")
    roofs = {(each.device, each.ceilings.precision): each.ceilings for each in named.values() if each.ceilings}
    points = {name: (b.flops / b.bytes, b.flops / b.median) for name, b in named.items() if b.flops and b.bytes}
    intensities = [*(x for x, _ in points.values()), *(top.flops / top.bandwidth for top in roofs.values())]
    left, right = min(intensities) / 6, max(intensities) * 6
    for index, ((device, precision), top) in enumerate(roofs.items()):
        whose = f"{style.plain(device.label, 24, middle=True)}: " if len(roofs) > 1 else "ceilings: "
        axes.plot(
            [left, top.flops / top.bandwidth, right],
            [left * top.bandwidth / 1e9, top.flops / 1e9, top.flops / 1e9],
            _DASHES[index % len(_DASHES)],
            color=style.INK,
            label=f"{whose}{rate(top.bandwidth, 'B')}, {rate(top.flops, 'FLOP')} in {precision}",
        )
    for index, (name, (intensity, speed)) in enumerate(points.items()):
        top, colour = named[name].ceilings, style.SERIES[index % len(style.SERIES)]  # type: ignore[assignment]
        roof = min(top.flops, intensity * top.bandwidth)
        label = f"{style.plain(name, 28)}: {rate(speed, 'FLOP')}, {percent(speed / roof)} of its roof"
        axes.plot([intensity] * 2, [speed / 1e9, roof / 1e9], ":", color=colour, linewidth=1)
        axes.plot(intensity, speed / 1e9, _MARKERS[index % len(_MARKERS)], color=colour, markersize=7, label=label)
    devices = {device.label for device, _ in roofs}
    title = "Roofline" + (f" of {devices.pop()}" if len(devices) == 1 else "")
    style.dress(axes, title=title, x="arithmetic intensity (FLOP a byte)", y="GFLOP/s", grid="both")
    axes.set(xlim=(left, right), ylim=(axes.get_ylim()[0], axes.get_ylim()[1] * 1.3))
    scales.label_log(axes.xaxis, scales.amount)
    scales.label_log(axes.yaxis, scales.amount)
    style.legend(figure, 2 if len(roofs) == 1 else 1)
