"""The frames of a live picture. The axes are drawn once and kept, which makes a frame many times quicker."""

from __future__ import annotations

import io
import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.image import imsave

from clmagic import text
from clmagic.errors import LaunchError
from clmagic.plots import style

MOST_PIXELS = 640  # along one side; larger arrays are sampled
_HUGE = 1e38  # the scale ends here, so that a run that blows up overflows nothing
_DPI = 120
_SHOWN_DPI = 96
_ROOMY = 3  # the scale shrinks once it is this many times too wide


def sample(values: np.ndarray) -> np.ndarray:
    """A view that has no more pixels than a picture can show."""
    if values.ndim == 1:
        return values
    return values[:: -(-values.shape[0] // MOST_PIXELS), :: -(-values.shape[1] // MOST_PIXELS)]


class Frames:
    """Draws 1-D arrays as a curve, 2-D ones in colours, and RGB ones as they are.

    The scale follows the values where `vmin` or `vmax` is None, but changes as seldom as it can.
    """

    def __init__(self, title: str, cmap: Any, vmin: float | None, vmax: float | None) -> None:
        if isinstance(cmap, str) and cmap not in matplotlib.colormaps:
            raise LaunchError(
                f"Matplotlib has no colour map {text.brief(cmap)}.{text.near(cmap, matplotlib.colormaps)}"
            )
        self._title, self._given = title, (vmin, vmax)
        self._cmap = matplotlib.colormaps.get_cmap(cmap).with_extremes(bad=style.WRONG)
        self._limits = (math.inf, -math.inf)
        self._drawn: object = None  # the shape and limits that the axes are for

    def draw(self, values: np.ndarray, shape: tuple[int, ...], caption: str) -> tuple[bytes, dict[str, int]]:
        """A PNG and the size to show it at. `values` are a `sample` of an array of this `shape`."""
        values, remark = _as_numbers(values)
        if values.ndim < 3:
            self._follow(values)
        if self._drawn != (shape, self._limits):
            self._drawn = None
            self._draw_axes(values, shape)
            self._drawn = shape, self._limits
        canvas = self._figure.canvas
        canvas.restore_region(self._background)
        pixels = np.asarray(canvas.buffer_rgba())
        if values.ndim == 1:
            self._curve.set_data(*_envelope(values))
            self._figure.draw_artist(self._curve)
        else:
            self._paint(pixels, values)
        self._caption.set_text(style.plain(", ".join(filter(None, [self._title, caption, remark])), 90))
        self._figure.draw_artist(self._caption)
        data = io.BytesIO()
        imsave(data, pixels, format="png", pil_kwargs={"compress_level": 1})
        width, height = self._figure.get_size_inches() * _SHOWN_DPI
        return data.getvalue(), {"width": round(width), "height": round(height)}

    def _paint(self, pixels: np.ndarray, values: np.ndarray) -> None:
        """Fill the axes with each pixel's nearest value. Matplotlib's own resampling is slow."""
        left, bottom, right, top = map(round, self._axes.bbox.extents)
        area = pixels[len(pixels) - top : len(pixels) - bottom, left:right]
        for axis in (0, 1):
            have, want = values.shape[axis], area.shape[axis]
            values = values.take((2 * np.arange(want) + 1) * have // (2 * want), axis)
        if values.ndim == 2:
            low, high = self._limits
            area[:] = self._cmap(np.where(np.isfinite(values), (values - low) / (high - low), np.nan), bytes=True)
        else:
            area[..., 3] = 255
            area[..., : values.shape[2]] = np.rint(255 * values)

    def _follow(self, values: np.ndarray) -> None:
        (vmin, vmax), (old_low, old_high) = self._given, self._limits
        finite = values[np.isfinite(values)]
        if not finite.size and self._drawn:
            return
        low = float(finite.min() if finite.size else 0) if vmin is None else vmin
        high = float(finite.max() if finite.size else 0) if vmax is None else vmax
        low, high = (low, max(low, high)) if vmax is None else (min(low, high), high)
        if old_low <= low and high <= old_high and (high == low or (high - low) * _ROOMY > old_high - old_low):
            return
        room = max((high - low) * (0.15 if self._drawn else 0.03), abs(high) * 1e-6) if high > low else abs(high) or 1.0
        keeps_sign = low >= 0 and values.ndim == 2 and vmax is None
        self._limits = (
            vmin if vmin is not None else max(low - room, 0) if keeps_sign else low - room,
            vmax if vmax is not None else high + room,
        )

    def _draw_axes(self, values: np.ndarray, shape: tuple[int, ...]) -> None:
        """Margins are fixed, so that the picture keeps its place when the numbers beside it change."""
        aspect = 0.4 if values.ndim == 1 else shape[0] / shape[1]
        width = min(5.0, 3.6 / min(max(aspect, 0.25), 2))
        height = width * min(max(aspect, 0.25), 2)
        left, bottom, top, right = 0.7, 0.35, 0.35, 1.1
        whole = left + width + right, bottom + height + top
        figure: Any = style.picture("live", whole[1], whole[0])
        figure.set_layout_engine("none")
        figure.set_dpi(_DPI)

        def box(x: float, across: float) -> list[float]:
            return [x / whole[0], bottom / whole[1], across / whole[0], height / whole[1]]

        self._axes = axes = style.dress(figure.add_axes(box(left, width)), grid="y" if values.ndim == 1 else None)
        if values.ndim == 1:
            self._curve = axes.plot([], [], color=style.SERIES[0], linewidth=1.2)[0]
            axes.set(xlim=(0, max(shape[0] - 1, 1)), ylim=self._limits)
        else:
            axes.set(xlim=(-0.5, shape[1] - 0.5), ylim=(shape[0] - 0.5, -0.5))
            axes.spines[:].set_visible(False)
            axes.locator_params(integer=True, nbins=6, steps=[1, 2, 5, 10])
        if values.ndim == 2:
            scale = ScalarMappable(Normalize(*self._limits), self._cmap)
            bar = figure.colorbar(scale, cax=figure.add_axes(box(left + width + 0.12, 0.14)))
            bar.outline.set_visible(False)
            bar.ax.tick_params(colors=style.INK, labelsize=9)
            bar.ax.yaxis.set_offset_position("left")
        self._caption = figure.text(left / whole[0], 1 - 0.2 / whole[1], "", color=style.INK, fontsize=10)
        figure.canvas.draw()
        self._figure, self._background = figure, figure.canvas.copy_from_bbox(figure.bbox)


def _as_numbers(values: np.ndarray) -> tuple[np.ndarray, str]:
    """Values that Matplotlib takes without a word, and a remark on what was done to them."""
    remarks = ["magnitude"] if values.dtype.kind == "c" else []
    values = np.abs(values) if remarks else values
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        remarks.append("has NaN or infinity")
    if values.ndim == 3:
        return np.nan_to_num(values / (255 if values.dtype.kind in "iu" else 1)).clip(0, 1), ", ".join(remarks)
    values = values.astype(np.float64)
    return np.clip(values, -_HUGE, _HUGE, out=values, where=np.isfinite(values)), ", ".join(remarks)


def _envelope(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A curve's points. Of a long one, the lowest and highest in each column of pixels, so that no spike is lost."""
    if values.size <= 4 * MOST_PIXELS:
        return np.arange(values.size), values
    starts = np.linspace(0, values.size, MOST_PIXELS, endpoint=False).astype(np.intp)
    return starts.repeat(2), np.column_stack([f.reduceat(values, starts) for f in (np.fmin, np.fmax)]).ravel()
