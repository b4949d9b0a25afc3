"""Draws a search's times over two of its names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.patches import Rectangle

from clmagic import text
from clmagic.plots import style
from clmagic.tuning.outcome import Candidate, Tuning

_SHADES = LinearSegmentedColormap.from_list("quick to slow", ["#0d3f85", "#3987e5", "#dbe9fa"])
_WRITTEN = 11  # With more columns than this, the cells have no room for text.
_TICKS = 16


def draw(tuning: Tuning) -> style.Picture:
    across, *others = sorted(tuning.space, key=lambda name: -len(tuning.space[name]))
    others = [name for name in others if len(tuning.space[name]) > 1]
    down = others.pop(0) if others else None
    devices = sorted(tuning.winners)
    rows = len(tuning.space[down]) if down else 1
    figure = style.picture(f"tuning of {tuning.name}", len(devices) * (0.85 + 0.42 * min(rows, 12)))
    for axes, device in zip(figure.subplots(len(devices), squeeze=False)[:, 0], devices, strict=True):
        _map(axes, tuning, [each for each in tuning.candidates if each.device == device], across, down)
        rest = f", best over {', '.join(others)}" if others else ""
        title = f"Kernel time{rest}, on {device}"
        style.dress(axes, title=title, x=style.plain(across), y=style.plain(down or ""), grid=None)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
    return figure


def _map(axes: Axes, tuning: Tuning, ranked: Sequence[Candidate], across: str, down: str | None) -> None:
    columns, rows = tuning.space[across], tuning.space[down] if down else [""]
    cells = {
        (columns.index(each.values[across]), rows.index(each.values[down]) if down else 0): each
        for each in reversed(ranked)
    }
    times = np.full((len(rows), len(columns)), np.nan)
    for (x, y), each in cells.items():
        times[y, x] = each.median or np.nan
    # A narrow range must not be stretched into a show of contrast.
    norm = LogNorm(np.nanmin(times), np.clip(np.nanmax(times), 1.5 * np.nanmin(times), 10 * np.nanmin(times)))
    axes.imshow(times, cmap=_SHADES, norm=norm, aspect="auto", interpolation="nearest")
    has_room = len(columns) <= _WRITTEN and len(rows) <= 2 * _WRITTEN
    for (x, y), each in cells.items():
        look: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 9 if len(columns) < 9 else 7.5}
        if each.median is None:
            words = each.status.replace("not ", "not\n").replace("to ", "to\n") if has_room else "×"
            axes.text(x, y, words, color=style.WRONG, **look)
        elif has_room:
            ink = "white" if norm(each.median) < 0.55 else "#10233d"
            axes.text(x, y, text.seconds(each.median), color=ink, weight="bold" if each is ranked[0] else None, **look)
        if each is ranked[0]:
            outline = Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, color=style.SERIES[1], lw=2.5, clip_on=False)
            axes.add_patch(outline).set_zorder(3)
    for axis, values in ((axes.xaxis, columns), (axes.yaxis, rows)):
        places = range(0, len(values), -(-len(values) // _TICKS))
        axis.set_ticks(places, [style.plain(str(values[place]), 14) for place in places])
    if not has_room:
        bar = axes.figure.colorbar(axes.images[0], ticks=[norm.vmin, norm.vmax], format=lambda t, _: text.seconds(t))
        bar.ax.tick_params(colors=style.INK, labelsize=9)
        bar.ax.minorticks_off()
        bar.ax.spines[:].set_visible(False)
