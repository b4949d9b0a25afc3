"""When a launch copied in, ran and copied out."""

from __future__ import annotations

from clmagic import text
from clmagic.execute.run import Run, busy
from clmagic.plots import style


def draw(run: Run) -> style.Picture:
    spans = run.spans
    used = sorted({span.device for span in spans}) or [0]
    lanes = [(device, kind) for device in used for kind in style.PHASES]
    origin = min((span.start for span in spans), default=0.0)
    length = max((span.end for span in spans), default=0.0) - origin
    scale, unit = text.time_unit(length)
    figure = style.picture(f"timeline of {run.name}", 0.85 + 0.3 * len(lanes))
    where = run.device.label if len(run.devices) == 1 else text.count(len(run.devices), "device")
    axes = style.dress(figure.add_subplot(), title=f"{run.label or run.name} on {where}", x=f"time ({unit})")
    labels, totals = [], []
    for row, (device, kind) in enumerate(lanes):
        mine = [span for span in spans if (span.device, span.kind) == (device, kind)]
        bars = [((span.start - origin) / scale, (span.end - span.start) / scale) for span in mine]
        shades = [(style.PHASES[kind], 1 if index % 2 == 0 else 0.7) for index in range(len(bars))]
        # The edge keeps a bar of a few microseconds in sight.
        axes.broken_barh(bars, (row - 0.33, 0.66), facecolors=shades, edgecolor=style.PHASES[kind], linewidth=0.5)
        owner = f"{style.plain(run.devices[device].label, 22, middle=True)}: " if len(run.devices) > 1 else ""
        labels.append(owner + kind.replace("_", "-"))
        moved = sum(span.nbytes for span in mine)
        idle = "did not run" if kind == "kernel" else "nothing copied"
        totals.append(text.seconds(busy(mine)) + (f", {text.size(moved)}" if moved else "") if mine else idle)
    axes.set(xlim=(0, length / scale * 1.01 or 1), ylim=(len(lanes) - 0.5, -0.5))
    axes.set_yticks(range(len(lanes)), labels)
    right = axes.secondary_yaxis("right")
    right.set_yticks(range(len(lanes)), totals)
    right.spines["right"].set_visible(False)
    for side in (axes, right):
        side.tick_params(axis="y", length=0, colors=style.INK, labelsize=9)
    return figure
