"""Gives every figure one look: a clear background, and inks that read on both white and black."""

from __future__ import annotations

import io
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from PIL import Image

INK = "#808080"
SERIES = ("#3987e5", "#e8743b", "#19a979", "#b368d4", "#d9a400", "#e0568c", "#13a4b4", "#8c8c8c")
PHASES = {"copy_in": SERIES[0], "kernel": SERIES[1], "copy_out": SERIES[2]}
WRONG = "#e5484d"
WIDTH = 7.0  # inches
_DPI = 96


class Picture(Figure):
    """A Figure that a notebook shows whether or not pyplot has been set up."""

    has_few_colours = False  # If so, the PNG uses a palette, and has a third of the size.

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        """Render twice the pixels that it is shown with, for dense screens. It grows to take in a long label."""
        data = io.BytesIO()
        self.draw_without_rendering()
        box = Bbox.union([self.bbox_inches, self.get_tightbbox()])
        self.savefig(data, format="png", dpi=2 * _DPI, facecolor="none", metadata={"Software": None}, bbox_inches=box)
        if self.has_few_colours:
            image, data = Image.open(data).quantize(256, Image.Quantize.FASTOCTREE), io.BytesIO()
            image.save(data, format="png")
        return data.getvalue(), {"width": round(box.width * _DPI)}

    def __repr__(self) -> str:
        return f"<Figure: {self.get_label()}>"


def picture(label: str, height: float, width: float = WIDTH) -> Picture:
    """Make an empty figure. `label` describes it for terminals and screen readers, and must not vary between runs."""
    figure = Picture(figsize=(width, height), dpi=_DPI, facecolor="none", layout="constrained")
    figure.set_label(label)
    FigureCanvasAgg(figure)
    return figure


def dress(axes: Axes, *, title: str = "", x: str = "", y: str = "", grid: Any = "x") -> Axes:
    """Give axes the common look, and their title and labels."""
    axes.set_facecolor("none")
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(INK)
    axes.tick_params(which="both", colors=INK, labelsize=9)
    axes.set_axisbelow(True)
    axes.grid(False)
    if grid:
        axes.grid(True, axis=grid, color=INK, alpha=0.2, linewidth=0.6)
    axes.set_title(plain(title), color=INK, fontsize=10, loc="left")
    axes.set_xlabel(x, color=INK, fontsize=9)
    axes.set_ylabel(y, color=INK, fontsize=9)
    return axes


def legend(figure: Figure, columns: int = 4) -> None:
    figure.legend(loc="outside lower center", ncols=columns, frameon=False, labelcolor=INK, fontsize=9)


def plain(words: str, limit: int = 70, *, middle: bool = False) -> str:
    """Cut a user's text to length, and keep it from being read as mathematics or as a hidden legend entry."""
    words = " ".join(words.split())
    if len(words) > limit:
        tail = limit // 2 if middle else 0  # The names of two alike devices differ only at the end.
        words = f"{words[: limit - tail - 1]}…{words[len(words) - tail :]}"
    return (" " if words.startswith("_") else "") + words.replace("$", r"\$")
