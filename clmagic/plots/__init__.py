"""Figures. Matplotlib is loaded on first use, and pyplot never."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from clmagic import text
from clmagic.errors import LaunchError, MismatchError
from clmagic.execute.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(thing: Any) -> Figure:
    """A matplotlib Figure of a Run, several Runs, or a MismatchError."""
    from clmagic.plots import mismatch, shares, timeline

    if isinstance(thing, Run):
        return timeline.draw(thing)
    if isinstance(thing, MismatchError) and thing.mask is not None and thing.mask.ndim:
        return mismatch.draw(thing)
    runs = list(thing) if isinstance(thing, Iterable) and not hasattr(thing, "shape") else []
    if not runs or not all(isinstance(run, Run) for run in runs):
        raise LaunchError(
            f"There is no plot for {text.brief(thing)}. Give a Run, or a list of Runs such as clmagic.history."
        )
    return shares.draw(runs)
