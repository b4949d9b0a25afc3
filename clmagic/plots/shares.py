"""Draws how the shares of a split launch moved from call to call."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib.ticker import MaxNLocator

from clmagic import text
from clmagic.execute.run import Run, busy
from clmagic.plots import style


def draw(runs: Sequence[Run]) -> style.Picture:
    devices = list(dict.fromkeys(device for run in runs for device in run.devices))
    figure = style.picture(f"shares of {runs[-1].name}", 2.6)
    left, right = figure.subplots(1, 2)
    calls = range(1, len(runs) + 1)
    times = [
        [busy(span for span in run.spans if run.devices[span.device] == device) for run in runs] for device in devices
    ]
    scale, unit = text.time_unit(max(map(max, times)))
    for index, device in enumerate(devices):
        look = {"color": style.SERIES[index % len(style.SERIES)], "marker": "o", "markersize": 4, "clip_on": False}
        left.plot(
            calls,
            [100 * run.shares.get(device, 0) for run in runs],
            label=style.plain(device.label, 45, middle=True),
            **look,
        )
        right.plot(calls, [time / scale for time in times[index]], **look)
    style.dress(
        left,
        title=f"Shares of {runs[-1].label or runs[-1].name}",
        x="call",
        y="share of the range (%)",
        grid="y",
    )
    style.dress(right, title="Time that each device was busy", x="call", y=f"time ({unit})", grid="y")
    left.set_ylim(-3, 103)
    right.set_ylim(bottom=0)
    for axes in (left, right):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    style.legend(figure, 2)
    return figure
