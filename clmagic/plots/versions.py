"""Draws the versions of a kernel side by side, and on the roofline if their work was counted."""

from __future__ import annotations

from clmagic import text
from clmagic.lab.timings import Timings
from clmagic.plots import roofline, scales, style

_WIDEST = 100  # Past this ratio of times, bars would hide the quick ones, so the scale is logarithmic.
_ROOFLINE_INCHES = 3.4


def draw(timings: Timings) -> style.Picture:
    versions = timings.shown_versions()
    places = list(dict.fromkeys(version.where for version in versions))
    counted = {v.number: v.benchmark for v in versions if v.benchmark and roofline.suits([v.benchmark])}
    heights = [0.8 + 0.3 * len(versions), *([_ROOFLINE_INCHES] if len(counted) > 1 else [])]
    figure = style.picture("kernel times by version", sum(heights) + 0.3 * (len(places) > 1))
    panels = figure.subfigures(len(heights), squeeze=False, height_ratios=heights, facecolor="none")[:, 0]
    axes = panels[0].add_subplot()
    medians = [max(version.median, 1e-9) for version in versions]
    is_log = max(medians) > _WIDEST * min(medians)
    scale, unit = (1, "log scale") if is_log else text.time_unit(max(medians))
    for row, (version, median) in enumerate(zip(versions, medians, strict=True)):
        colour = style.SERIES[places.index(version.where) % len(style.SERIES)]
        is_first = version is next(v for v in versions if v.where == version.where)
        label = style.plain(version.where, 45, middle=True) if is_first else None
        if is_log:  # A bar's length would mean nothing here.
            axes.plot(median, row, "o", color=colour, label=label)
        else:
            axes.barh(row, median / scale, 0.62, color=colour, label=label)
        if version.spread:
            axes.plot([end / scale for end in version.quartiles], [row, row], "|-", color=style.INK, linewidth=1.2)
    if is_log:
        axes.set_xscale("log")
        scales.label_log(axes.xaxis, scales.duration)
    title = "Kernel time, median and middle half" + (f", on {places[0]}" if len(places) == 1 else "")
    style.dress(axes, title=title, x=f"time ({unit})")
    axes.set_ylim(len(versions) - 0.5, -0.5)
    axes.set_yticks(range(len(versions)), [f"#{v.number} {style.plain(v.label or v.name, 28)}" for v in versions])
    right = axes.secondary_yaxis("right")
    right.set_yticks(
        range(len(versions)),
        [f"{text.seconds(v.median)}{' checked' * v.info.instrumented}, {v.verdict()}" for v in versions],
    )
    right.spines["right"].set_visible(False)
    for side in (axes, right):
        side.tick_params(axis="y", length=0, colors=style.INK, labelsize=9)
    if len(places) > 1:
        style.legend(panels[0], 2)
    if len(panels) > 1:
        roofline.draw_on(panels[1], {f"#{number} {b.label or b.name}": b for number, b in counted.items()})
    return figure
