"""Draws an Explanation: the inputs on their arrays, and the way through local memory, phase by phase."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from clmagic.errors import LaunchError
from clmagic.instruments.values import steps
from clmagic.instruments.values.packing import shown
from clmagic.instruments.values.record import PHASE_SHIFT
from clmagic.language.analysis.syntax import innermost, pointee
from clmagic.measure.explanation import Explanation
from clmagic.plots import style

# Where one cell stands for several elements, it has the highest of their states.
_IDLE, _WRITTEN, _FLOWED, _LOST, _MISSED = range(5)
_COLOURS = np.array(["#80808024", "#80808080", style.SERIES[0], style.SERIES[1], style.WRONG])
_WHOLE, _CELLS = 64, 128  # An axis of up to _WHOLE is drawn whole. A longer one is cut to what matters, in _CELLS.
_MOST_ARRAYS, _MOST_PHASES, _MOST_TILES = 6, 12, 4
_TILE_HEIGHT = 1.55  # inches
_LABELLED = 16  # A row of up to this many local elements shows their values.


class _Panel(NamedTuple):
    """A grid of states. If it has `rows`, those name them, and `values` may be written in the cells."""

    title: str
    states: np.ndarray
    rows: tuple[str, ...] = ()
    values: np.ndarray | None = None


def draw(explanation: Explanation) -> style.Picture:
    if not explanation.has_picture:
        raise LaunchError("No element of an array flowed into it, so there is nothing to draw. Print it instead.")
    arrays = _arrays(explanation)[:_MOST_ARRAYS]
    tables = [panel for panel in arrays if panel.states.ndim == 2]
    rows = [([panel], 0.85) for panel in arrays if panel.states.ndim == 1]
    rows += [(tables[start : start + 3], 2.3) for start in range(0, len(tables), 3)]
    rows += _local_rows(explanation) if explanation.record else []
    figure = style.picture("the inputs of a value", sum([height for _, height in rows]) + 0.35)
    figure.has_few_colours = True
    grid = figure.add_gridspec(len(rows), height_ratios=[height for _, height in rows])
    for place, (panels, height) in enumerate(rows):
        columns = grid[place].subgridspec(1, max(len(panels), _MOST_TILES if height == _TILE_HEIGHT else 1))
        for column, panel in enumerate(panels):
            _paint(figure.add_subplot(columns[column]), panel)
    subject = str(explanation.element or "its results")
    words = {
        _FLOWED: f"flowed into {subject}",
        _LOST: "read, and left out",
        _WRITTEN: "written, and did not flow in" if explanation.record else "written",
        _MISSED: "never written",
    }
    used = [state for state in words if any([(panel.states == state).any() for row, _ in rows for panel in row])]
    handles = [Patch(facecolor=_COLOURS[state], label=style.plain(words[state], 40)) for state in used]
    figure.legend(handles=handles, loc="outside lower left", ncols=3, frameon=False, labelcolor=style.INK, fontsize=9)
    return figure


def _arrays(explanation: Explanation) -> list[_Panel]:
    record, element, written = explanation.record, explanation.element, explanation.written
    if record is None:
        assert element
        assert written is not None
        title = f"{element.name}: {int(written.sum()):,} of {written.size:,} written"
        return [_flattened(title, np.where(written, np.uint8(_WRITTEN), np.uint8(_MISSED)))]
    panels = []
    for array, flat in explanation.flow.inputs.items():
        states, lost = np.zeros(record.arguments[array].shape, np.uint8), explanation.dropped.get(array, flat[:0])
        states.flat[flat], states.flat[lost] = _FLOWED, _LOST
        whole = f"the {flat.size + lost.size:,} read" if lost.size else f"{states.size:,}"
        panels.append(_flattened(f"{record.kernel.variables[array].name}: {flat.size:,} of {whole}", states))
    return panels


def _flattened(title: str, states: np.ndarray) -> _Panel:
    """Bring an array down to two axes, as the map of a mismatch does."""
    if states.ndim >= 2 and states.shape[-1] <= 4 < states.shape[-2]:
        states, title = states.max(axis=-1), f"{title}, in any component"
    if states.ndim > 2:
        states, title = states.max(axis=tuple(range(states.ndim - 2))), f"{title}, in any plane"
    return _Panel(title, states)


def _local_rows(explanation: Explanation) -> list[tuple[list[_Panel], float]]:
    """Give each local array that the value passed through a row, with each phase in which it was written."""
    record, rows = explanation.item.record, []
    flowed: dict[int, set[tuple[int, int]]] = {array: set() for array in record.local_arrays()}
    for event in explanation.flow.events:
        array, offset, _ = record.place(event)
        if array in flowed and record.probe(event).kind in ("write", "copy_to"):
            flowed[array].add((record.phase(event), offset))
    for array in [array for array in flowed if flowed[array] and record.type_of(array).kind == "array"][:3]:
        ctype, name = record.type_of(array), record.kernel.variables[array].name
        size, is_table = innermost(ctype).size, pointee(ctype).kind == "array"
        offsets, _, times = record.writes(array, 0).columns[:3]
        phases = sorted({phase for phase, _ in flowed[array]} if is_table else set((times >> PHASE_SHIFT).tolist()))
        most = _MOST_TILES if is_table else _MOST_PHASES
        phases = phases if len(phases) <= most else phases[: most // 2] + phases[-most // 2 :]
        states = np.zeros((len(phases), ctype.size // size), np.uint8)
        for row, phase in zip(states, phases, strict=True):
            row[offsets[times >> PHASE_SHIFT == phase] // size] = _WRITTEN
            row[[offset // size for own, offset in flowed[array] if own == phase]] = _FLOWED
        names = ["at the end" if phase == record.barriers else f"barrier {phase + 1}" for phase in phases]
        if is_table:
            tiles = states.reshape(len(phases), -1, pointee(ctype).size // size)
            titles = [f"{name}, {'at ' * (when != 'at the end')}{when}" for when in names]
            rows.append((list(map(_Panel, titles, tiles)), _TILE_HEIGHT))
            continue
        is_labelled = states.shape[1] <= _LABELLED and pointee(ctype).kind == "scalar"
        held = [steps.local_array(record, array, phase + 1 << PHASE_SHIFT) for phase in phases if is_labelled]
        values = np.ma.array(held) if is_labelled else None
        panel = _Panel(f"{name}, in local memory: what was written up to each barrier", states, tuple(names), values)
        rows.append(([panel], 0.65 + 0.2 * len(phases)))
    return rows


def _edges(states: np.ndarray, axis: int) -> np.ndarray:
    """Return where the cells along an axis begin, and where the last ends."""
    start, stop = 0, states.shape[axis]
    if stop > _WHOLE:
        used = np.flatnonzero(states.any(axis=1 - axis))
        margin = max((used[-1] - used[0]) // 8, 6)
        start, stop = max(used[0] - margin, 0), min(used[-1] + 1 + margin, stop)
    return np.append(
        np.arange(start, stop, math.ceil((stop - start) / (_CELLS if len(states) > _MOST_PHASES else 2 * _CELLS))), stop
    )


def _paint(axes: Axes, panel: _Panel) -> None:
    states = np.atleast_2d(panel.states)
    down, across = _edges(states, 0), _edges(states, 1)
    cells = np.maximum.reduceat(states[: down[-1], : across[-1]], down[:-1], axis=0)
    cells = np.maximum.reduceat(cells, across[:-1], axis=1)
    is_table = panel.states.ndim == 2 and not panel.rows
    spans = []
    for edges in (across, down):  # Cells that are large enough to be counted have gaps between them.
        gap = 0.08 * (edges[1] - edges[0]) if len(edges) <= (_WHOLE if is_table else _CELLS) + 1 else 0
        spans.append(list(zip(edges[:-1] - 0.5 + gap, edges[1:] - 0.5 - gap, strict=True)))
    boxes = [[(x0, y0), (x1, y0), (x1, y1), (x0, y1)] for y0, y1 in spans[1] for x0, x1 in spans[0]]
    axes.add_collection(PolyCollection(boxes, facecolors=_COLOURS[cells.ravel()], linewidths=0, antialiased=False))
    style.dress(axes, title=panel.title, grid=None)
    axes.set(xlim=(across[0] - 0.5, across[-1] - 0.5), ylim=(down[-1] - 0.5, down[0] - 0.5))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=2, labelsize=8)
    axes.title.set_fontsize(9)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(
            MaxNLocator(4 if is_table else 10, steps=[1, 2, 4, 5, 8, 10], integer=True, min_n_ticks=1)
        )
        axis.set_major_formatter("{x:,.0f}")
    if is_table:
        axes.set_box_aspect(min(max((down[-1] - down[0]) / (across[-1] - across[0]), 0.3), 2.5))
        axes.set_anchor("NW")
    else:
        axes.set_yticks(range(len(panel.rows)), panel.rows)
    if panel.values is not None:
        for row, column in np.argwhere((states > _IDLE) & ~np.ma.getmaskarray(panel.values)):
            value, ink = panel.values[row, column].item(), "white" if states[row, column] == _FLOWED else style.INK
            words = shown(value) if len(shown(value)) <= 5 else f"{value:.3g}"
            axes.text(column, row, words, color=ink, fontsize=7.5, ha="center", va="center")
