"""Draws when a launch copied in, ran and copied out."""

from __future__ import annotations

from collections.abc import Sequence

from clmagic import text
from clmagic.execute.run import Run, Span, busy
from clmagic.plots import style

_LONG_WAIT = 3  # A wait is cut out if it is this many times as long as all the work.


def close_up(spans: Sequence[Span]) -> tuple[list[Span], list[tuple[float, float]]]:
    """Move the spans to start at 0, and cut out long waits. Also give the place and length of each such wait.

    PoCL compiles for a tenth of a second between a first launch's copy-in and its kernel.
    """
    longest = _LONG_WAIT * busy(spans)
    reached = removed = min((span.start for span in spans), default=0.0)
    moved, waits = [], []
    for span in sorted(spans, key=lambda span: span.start):
        if span.start - reached > longest:
            waits.append((reached - removed, span.start - reached))
            removed += span.start - reached
        reached = max(reached, span.end)
        moved.append(span._replace(start=span.start - removed, end=span.end - removed))
    return moved, waits


def draw(run: Run) -> style.Picture:
    spans, waits = close_up(run.spans)
    is_split = len(run.devices) > 1
    present = {(span.device, span.kind) for span in spans}
    lanes = [
        (device, kind)
        for device in range(len(run.devices))
        for kind in style.PHASES
        if not is_split or kind == "kernel" or (device, kind) in present
    ]
    length = max((span.end for span in spans), default=0.0)
    scale, unit = text.time_unit(length)
    figure = style.picture(f"timeline of {run.name}", 0.8 + 0.26 * len(lanes))
    where = text.count(len(run.devices), "device") if is_split else run.device.label
    cut = f", less {text.seconds(sum(wait for _, wait in waits))} of waiting where dotted" if waits else ""
    axes = style.dress(figure.add_subplot(), title=f"{run.label or run.name} on {where}", x=f"time ({unit}){cut}")
    labels, totals = [], []
    for row, (device, kind) in enumerate(lanes):
        mine = [span for span in spans if (span.device, span.kind) == (device, kind)]
        bars = [(span.start / scale, (span.end - span.start) / scale) for span in mine]
        shades = [(style.PHASES[kind], 1 if index % 2 == 0 else 0.7) for index in range(len(bars))]
        # The edge keeps a bar of a few microseconds in sight.
        axes.broken_barh(bars, (row - 0.33, 0.66), facecolors=shades, edgecolor=style.PHASES[kind], linewidth=0.8)
        owner = f"{style.plain(run.devices[device].label, 22, middle=True)}: " if is_split else ""
        labels.append(owner + kind.replace("_", "-"))
        moved = sum(span.nbytes for span in mine)
        idle = "did not run" if kind == "kernel" else "nothing copied"
        totals.append(text.seconds(busy(mine)) + (f", {text.size(moved)}" if moved else "") if mine else idle)
    for place, _ in waits:
        axes.axvline(place / scale, color=style.INK, linestyle=":", linewidth=1)
    end = length / scale or 1
    axes.set(xlim=(-0.005 * end, 1.01 * end), ylim=(len(lanes) - 0.5, -0.5))
    axes.spines["left"].set_visible(False)
    axes.set_yticks(range(len(lanes)), labels)
    right = axes.secondary_yaxis("right")
    right.set_yticks(range(len(lanes)), totals)
    right.spines["right"].set_visible(False)
    for side in (axes, right):
        side.tick_params(axis="y", length=0, colors=style.INK, labelsize=9)
    return figure
