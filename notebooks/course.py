"""What the lessons share: a photograph, and small pictures."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
from IPython.display import display
from matplotlib import cbook, colormaps
from matplotlib.figure import Figure


def varies(value: object) -> str:
    """Text that differs between runs or machines, between the invisible marks that clmagic's nbval.cfg masks."""
    return "\u2063" + str(value).replace("\u2063", "").replace("\u2064", "") + "\u2064"


def photograph() -> np.ndarray:
    """Grace Hopper, as (600, 512, 3) bytes: the U.S. Navy's public-domain portrait, which ships with matplotlib."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        return np.array(PIL.Image.open(file))


def show(pictures: dict[str, Any], *, height: float = 3.0, **style: Any) -> None:
    """Draw arrays side by side under their titles. `style` goes to `imshow`."""
    arrays = [np.asarray(picture) for picture in pictures.values()]
    ratios = [array.shape[1] / array.shape[0] for array in arrays]
    figure = Figure(figsize=(height * sum(ratios), height + 0.3), layout="constrained")
    row = figure.subplots(1, len(arrays), width_ratios=ratios, squeeze=False)[0]
    for axes, title, array in zip(row, pictures, arrays, strict=True):
        axes.imshow(array, **{"cmap": "gray", **style})
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    data = io.BytesIO()
    figure.savefig(data, format="jpeg", dpi=100, pil_kwargs={"quality": 88})  # a fifth of a PNG's size
    display({"image/jpeg": data.getvalue(), "text/plain": f"<Pictures: {'; '.join(pictures)}>"}, raw=True)


def show_widget(widget: Any) -> None:
    """Display a widget, and for a stored page, where it cannot work, a line that says so."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    words = "Run the notebook to get the controls here."
    display({"application/vnd.jupyter.widget-view+json": view, "text/plain": words}, raw=True)


def animate(frames: Sequence[np.ndarray], *, cmap: str = "inferno", width: int = 384) -> None:
    """Play 2-D arrays of values from 0 to 1 in a loop, as an animated PNG."""
    shades = 64
    palette = colormaps[cmap](np.linspace(0, 1, shades), bytes=True)[:, :3].tobytes()
    images = [PIL.Image.fromarray(np.rint(np.clip(frame, 0, 1) * (shades - 1)).astype(np.uint8)) for frame in frames]
    for image in images:
        image.putpalette(palette)
    data = io.BytesIO()
    images[0].save(data, format="png", save_all=True, append_images=images[1:], duration=100, loop=0)
    bundle = {"image/png": data.getvalue(), "text/plain": f"<Animation of {len(frames)} frames>"}
    display(bundle, metadata={"image/png": {"width": width}}, raw=True)
