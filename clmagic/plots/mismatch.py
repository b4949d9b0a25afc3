"""Draws a map of where a result is wrong."""

from __future__ import annotations

import itertools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

from clmagic import text
from clmagic.errors import MismatchError
from clmagic.plots import style

_CELLS = 120  # An axis has at most this many, so that one wrong element of millions fills a visible cell.
_PLANES = 4  # At most this many planes are drawn.
_RIGHT, _PARTLY, _WRONG = "#8080802e", f"{style.WRONG}88", style.WRONG


def draw(error: MismatchError) -> style.Picture:
    mask, note = error.mask, ""
    if mask.ndim >= 2 and mask.shape[-1] <= 4 < mask.shape[-2]:
        mask, note = mask.any(axis=-1), ", in any component"
    if mask.ndim > 2:
        return _planes(mask, note)
    is_row = mask.ndim == 1
    height, width = np.atleast_2d(mask).shape
    inches = min(max(1 + 2.1 * width / height, 3.8), style.WIDTH) if _is_true_to_shape(mask) else style.WIDTH
    figure = style.picture("map of the mismatches", 1.1 if is_row else 2.8, inches)
    axes = figure.add_subplot()
    style.dress(axes, x="index" if is_row else "column", y="" if is_row else "row", grid=None)
    _title(figure, note, [_map(axes, mask)])
    return figure


def _planes(mask: np.ndarray, note: str) -> style.Picture:
    """Draw some planes side by side. Neighbouring planes that are wrong in the same places are drawn as one."""
    planes = mask.reshape(-1, *mask.shape[-2:])
    starts = [0, *np.flatnonzero((planes[1:] != planes[:-1]).any(axis=(1, 2))) + 1, len(planes)]
    runs = [(first, stop - 1) for first, stop in itertools.pairwise(starts) if planes[first].any()]
    shown = [runs[at] for at in np.unique(np.linspace(0, len(runs) - 1, _PLANES).round().astype(int))]
    figure = style.picture("map of the mismatches", 2.6, min(1.8 + 2 * len(shown), style.WIDTH))
    has_pale: list[bool] = []
    for axes, run in zip(figure.subplots(1, len(shown), sharey=True, squeeze=False)[0], shown, strict=True):
        ends = [text.extent([int(each) for each in np.unravel_index(end, mask.shape[:-2])]) for end in run]
        name = f"plane {ends[0]}" if run[0] == run[1] else f"planes {ends[0]} to {ends[1]}"
        style.dress(axes, x="column", y="" if has_pale else "row", grid=None).set_title(
            name, color=style.INK, size=9, loc="left"
        )
        has_pale.append(_map(axes, planes[run[0]]))
    _title(figure, f"{note}, in {planes.any(axis=(1, 2)).sum():,} of {len(planes):,} planes", has_pale)
    return figure


def _title(figure: style.Picture, note: str, has_pale: list[bool]) -> None:
    pale = "\nA pale cell stands for several, of which most are right" * any(has_pale)
    figure.suptitle(f"Wrong elements in red{note}{pale}", color=style.INK, size=10, x=0.01, ha="left")


def _is_true_to_shape(mask: np.ndarray) -> bool:
    return mask.ndim == 2 and 0.25 <= mask.shape[1] / mask.shape[0] <= 4


def _map(axes: Axes, mask: np.ndarray) -> bool:
    """Draw one row or plane, and tell whether any cell is pale.

    If over half the cells have something wrong, plain red would overstate it, so the mostly right ones are pale.
    """
    is_row = mask.ndim == 1
    counts = grid = np.atleast_2d(mask)
    sizes = np.ones((1, 1), int)
    for axis, size in enumerate(grid.shape):
        edges = np.linspace(0, size, min(size, _CELLS * (2 if is_row else 1)), endpoint=False).astype(int)
        counts = np.add.reduceat(counts, edges, axis=axis, dtype=np.uint32)
        sizes = sizes * np.expand_dims(np.diff(edges, append=size), 1 - axis)
    is_pale = (counts > 0) & (2 * counts < sizes) & ((counts > 0).mean() > 0.5)
    axes.imshow(
        np.where(is_pale, 0.5, counts > 0),
        cmap=ListedColormap([_RIGHT, _PARTLY, _WRONG]),
        vmin=0,
        vmax=1,
        extent=(-0.5, grid.shape[1] - 0.5, grid.shape[0] - 0.5, -0.5),
        origin="upper",
        aspect="equal" if _is_true_to_shape(mask) else "auto",
        interpolation="nearest",
    )
    axes.spines[:].set_visible(False)
    axes.set_anchor("W")
    for side in (axes.xaxis, axes.yaxis):
        side.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        side.set_major_formatter("{x:,.0f}")
    if is_row:
        axes.set_yticks([])
    return bool(is_pale.any())
