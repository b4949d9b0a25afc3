"""Gives exercises and marking what they need of IPython, which only this layer may import."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any

from IPython import get_ipython
from IPython.core.inputtransformer2 import TransformerManager
from IPython.display import display

from clmagic.display import markers
from clmagic.display.blocks import Block
from clmagic.notebook.console import NotebookConsole
from clmagic.notebook.showing import show, show_figure
from clmagic.runtime import progress, stops


def has_pictures() -> bool:
    return get_ipython() is not None


def present(verdict: Block, figures: Sequence[Any], clues: Sequence[Any] = ()) -> None:
    """Show the figures, those that are `clues` to a mistake, and the verdict. Without IPython, print the verdict."""
    if get_ipython() is None:
        print(markers.plain(verdict.text))
        return
    for figure in figures:
        display(figure)
    for figure in clues:
        show_figure(figure)
    show(verdict)


@stops.block
def notes_as_outputs() -> Generator[None]:
    """Show notes as outputs even if the extension is not loaded, since nbgrader fails a cell that writes to stderr."""
    before = progress.console
    progress.console = NotebookConsole() if markers.in_kernel() else before
    try:
        yield
    finally:
        progress.console = before


def as_python(cell: str) -> str:
    """Return a cell's text with its magics turned into Python calls."""
    return TransformerManager().transform_cell(cell)


def variables() -> dict[str, Any]:
    """Return the variables of the notebook that this process runs."""
    shell = get_ipython()
    assert shell is not None
    return shell.user_ns
