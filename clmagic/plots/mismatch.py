"""Draws a map of where a result is wrong."""

from __future__ import annotations

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

from clmagic.errors import MismatchError
from clmagic.plots import style

_CELLS = 120  # An axis has at most this many, so that one wrong element of millions fills a visible cell.


def draw(error: MismatchError) -> style.Picture:
    mask, note = error.mask, ""
    if mask.ndim >= 2 and mask.shape[-1] <= 4 < mask.shape[-2]:
        mask, note = mask.any(axis=-1), ", in any component"
    if mask.ndim > 2:
        mask, note = mask.any(axis=tuple(range(mask.ndim - 2))), ", in any plane"
    is_row = mask.ndim == 1
    cells = mask = np.atleast_2d(mask)
    for axis, size in enumerate(mask.shape):
        edges = np.linspace(0, size, min(size, _CELLS * (2 if is_row else 1)), endpoint=False).astype(int)
        cells = np.logical_or.reduceat(cells, edges, axis=axis)
    height, width = mask.shape
    is_true_to_shape = not is_row and 0.25 <= width / height <= 4
    inches = min(max(1 + 2.1 * width / height, 3.8), style.WIDTH) if is_true_to_shape else style.WIDTH
    figure = style.picture("map of the mismatches", 1.1 if is_row else 2.8, inches)
    axes = figure.add_subplot()
    axes.imshow(
        cells,
        cmap=ListedColormap(["#8080802e", style.WRONG]),
        vmin=0,
        vmax=1,
        extent=(-0.5, width - 0.5, height - 0.5, -0.5),
        origin="upper",
        aspect="equal" if is_true_to_shape else "auto",
        interpolation="nearest",
    )
    style.dress(
        axes,
        title=f"Wrong elements in red{note}",
        x="index" if is_row else "column",
        y="" if is_row else "row",
        grid=None,
    )
    axes.spines[:].set_visible(False)
    axes.set_anchor("W")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    if is_row:
        axes.set_yticks([])
    else:
        axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return figure
