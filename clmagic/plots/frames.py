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
from clmagic.plots import shrinking, style

_HUGE = 1e38  # The scale ends here, so that a run that blows up overflows nothing.
_DPI = 120
_SHOWN_DPI = 96
_ROOMY = 3  # The scale shrinks once it is this many times too wide.
_SPOT = 7  # A NaN, an infinity or an outlier is drawn at least this many pixels wide.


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
        self._drawn: object = None  # The axes were drawn for this shape and these limits.

    def draw(self, values: np.ndarray, caption: str) -> tuple[bytes, dict[str, int]]:
        """Return a PNG of the array, and the size to show it at."""
        shape, remarks = values.shape, []
        if values.dtype.kind == "c":
            values, remarks = np.abs(values), ["magnitude"]
        full_colour = 255 if values.dtype.kind in "iu" else 1
        width, height = (int(inches * _DPI) for inches in _inches(shape))
        if values.ndim == 1:
            places, values, gaps = shrinking.curve(values, width)
        else:
            values = shrinking.image(values, height, width)
            gaps = np.flatnonzero(~np.isfinite(values))
        remarks += ["has NaN or infinity"] if gaps.size else []
        np.clip(values, -_HUGE, _HUGE, out=values, where=np.isfinite(values))
        if values.ndim < 3:
            self._follow(values)
        if self._drawn != (shape, self._limits):
            self._drawn = None
            self._draw_axes(shape)
            self._drawn = shape, self._limits
        canvas = self._figure.canvas
        canvas.restore_region(self._background)
        pixels = np.asarray(canvas.buffer_rgba())
        if values.ndim == 1:
            self._gaps.set_segments([[(place, 0), (place, 1)] for place in gaps])
            self._curve.set_data(places, values)
            self._figure.draw_artist(self._gaps)
            self._figure.draw_artist(self._curve)
        else:
            self._paint(pixels, values if values.ndim == 2 else values / full_colour)
        self._caption.set_text(style.plain(", ".join(filter(None, [self._title, caption, *remarks])), 90))
        self._figure.draw_artist(self._caption)
        data = io.BytesIO()
        imsave(data, pixels, format="png", pil_kwargs={"compress_level": 1})
        width, height = self._figure.get_size_inches() * _SHOWN_DPI
        return data.getvalue(), {"width": round(width), "height": round(height)}

    def _paint(self, pixels: np.ndarray, values: np.ndarray) -> None:
        """Fill the axes with each pixel's nearest value. Matplotlib's own resampling is slow."""
        left, bottom, right, top = map(round, self._axes.bbox.extents)
        area = pixels[len(pixels) - top : len(pixels) - bottom, left:right]
        cells = [max(round(_SPOT * values.shape[axis] / area.shape[axis]), 1) for axis in (0, 1)]
        values = shrinking.with_spots(values, *cells)
        if values.ndim == 2:
            low, high = self._limits
            colours = self._cmap(np.where(np.isfinite(values), (values - low) / (high - low), np.nan), bytes=True)
        else:
            colours = np.full((*values.shape[:2], 4), 255, np.uint8)
            colours[..., : values.shape[2]] = np.rint(255 * np.nan_to_num(values).clip(0, 1))
            colours[~np.isfinite(values).all(axis=2)] = self._cmap(np.nan, bytes=True)
        for axis in (0, 1):
            have, want = colours.shape[axis], area.shape[axis]
            colours = colours.take((2 * np.arange(want) + 1) * have // (2 * want), axis)
        area[:] = colours

    def _follow(self, values: np.ndarray) -> None:
        """Change the scale if the values have left it, or fill only a small part of it."""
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

    def _draw_axes(self, shape: tuple[int, ...]) -> None:
        """Draw the background. Its margins are fixed, so that the picture keeps its place when the scale changes."""
        width, height = _inches(shape)
        left, bottom, top, right = 0.7, 0.35, 0.35, 1.1
        whole = left + width + right, bottom + height + top
        figure: Any = style.picture("live", whole[1], whole[0])
        figure.set_layout_engine("none")
        figure.set_dpi(_DPI)

        def box(x: float, across: float) -> list[float]:
            return [x / whole[0], bottom / whole[1], across / whole[0], height / whole[1]]

        self._axes = axes = style.dress(figure.add_axes(box(left, width)), grid="y" if len(shape) == 1 else None)
        if len(shape) == 1:
            self._curve = axes.plot([], [], color=style.SERIES[0], linewidth=1.2)[0]
            self._gaps = axes.vlines([], 0, 1, style.WRONG, transform=axes.get_xaxis_transform(), clip_on=False)
            axes.set(xlim=(0, max(shape[0] - 1, 1)), ylim=self._limits)
        else:
            axes.set(xlim=(-0.5, shape[1] - 0.5), ylim=(shape[0] - 0.5, -0.5))
            axes.spines[:].set_visible(False)
            axes.locator_params(integer=True, nbins=6, steps=[1, 2, 5, 10])
        if len(shape) == 2:
            scale = ScalarMappable(Normalize(*self._limits), self._cmap)
            bar = figure.colorbar(scale, cax=figure.add_axes(box(left + width + 0.12, 0.14)))
            bar.outline.set_visible(False)
            bar.ax.tick_params(colors=style.INK, labelsize=9)
            bar.ax.yaxis.set_offset_position("left")
        self._caption = figure.text(left / whole[0], 1 - 0.2 / whole[1], "", color=style.INK, fontsize=10)
        figure.canvas.draw()
        self._figure, self._background = figure, figure.canvas.copy_from_bbox(figure.bbox)


def _inches(shape: tuple[int, ...]) -> tuple[float, float]:
    """Return the width and the height of the axes for an array of this shape."""
    aspect = 0.4 if len(shape) == 1 else min(max(shape[0] / shape[1], 0.25), 2)
    width = min(5.0, 3.6 / aspect)
    return width, width * aspect
