"""What the lessons share: the marking of exercises, a photograph, and small pictures."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import PIL.Image
from IPython.display import display
from matplotlib import cbook, colormaps
from matplotlib.figure import Figure

import clmagic

TRIALS = 3
rng = np.random.default_rng()

Trial = Callable[[np.random.Generator], None]
PuzzleTrial = Callable[[np.random.Generator, Callable[..., None]], None]


def check(trial: Trial) -> Trial:
    """Run `trial` on fresh random inputs, and say whether it passed. A failure does not stop Run All."""
    _mark(trial, [])
    return trial


def puzzle(**budget: int) -> Callable[[PuzzleTrial], PuzzleTrial]:
    """As `check`, for a `trial(rng, run)` that launches by `run(launch, *arguments)`. It also draws the trace.

    The `budget` caps any one work-item's `global_reads`, `global_writes`, `local_reads` or `local_writes`, and the
    `sectors` or the bank `conflicts` of any one access.
    """

    def mark(trial: PuzzleTrial) -> PuzzleTrial:
        traces: list[clmagic.Trace] = []

        def run(launch: clmagic.Launch, *arguments: Any) -> None:
            traces[:] = [launch.trace(*arguments)]
            launch(*arguments)

        def within_budget(rng: np.random.Generator) -> None:
            trial(rng, run)
            for name, limit in budget.items():
                spent, who = _spent(traces[0], name)
                assert spent <= limit, f"Right, but over budget: {who} {spent:g} {name}, where {limit} will do."

        _mark(within_budget, traces)
        return trial

    return mark


def _spent(trace: clmagic.Trace, name: str) -> tuple[float, str]:
    """The most, and who spends it."""
    if name in ("sectors", "conflicts"):
        return max((getattr(each, name) or 0, f"`{each.array}` on line {each.line} has") for each in trace.accesses)
    counts = getattr(trace, name)
    ids = tuple(map(int, np.unravel_index(counts.argmax(), counts.shape)[::-1]))
    return counts.max(), f"work-item {ids if len(ids) > 1 else ids[0]} makes"


def _mark(trial: Trial, traces: Sequence[clmagic.Trace]) -> None:
    """`traces` has those to draw, once the trials have ended."""
    try:
        for _ in range(TRIALS):
            trial(rng)
    except (clmagic.ClError, AssertionError) as error:
        reason = _unmarked(error)
        details = f'<div style="white-space:pre-wrap">{html.escape(reason)}</div>{_map_of(error)}'
        markup = f'<b style="color:#d97706">Not yet.</b><!--‹-->{details}<!--›-->'
        words = f"Not yet. {varies(reason)}"
    else:
        markup = f'<b style="color:#19a979">Passed</b> on {TRIALS} random inputs.'
        words = f"Passed on {TRIALS} random inputs."
    for trace in [trace for trace in traces if any(access.count for access in trace.accesses)]:
        display(clmagic.plot(trace))
    display({"text/html": f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>', "text/plain": words}, raw=True)


def _map_of(error: Exception) -> str:
    """Where the wrong elements lie, once enough are right for that to say something."""
    if not isinstance(error, clmagic.MismatchError) or error.mask is None or error.mask.mean() > 0.8:
        return ""
    data = io.BytesIO()
    clmagic.plot(error).savefig(data, format="png")
    encoded = base64.b64encode(data.getvalue()).decode()
    return f'<img alt="Where the result is wrong" src="data:image/png;base64,{encoded}">'


def varies(value: object) -> str:
    """Text that differs between runs or machines, in the brackets that clmagic's nbval.cfg masks."""
    return f"‹{_unmarked(value)}›"


def _unmarked(value: object) -> str:
    return str(value).replace("‹", "").replace("›", "")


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
