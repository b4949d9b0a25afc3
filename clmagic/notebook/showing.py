"""Puts blocks on the screen, as one output of a cell."""

from __future__ import annotations

import uuid
from typing import Any

from IPython import get_ipython
from IPython.display import display

from clmagic.display.blocks import Block
from clmagic.display.document import bundle


def show(*content: Block) -> None:
    if content:
        display(bundle(content, stored=not in_terminal()), raw=True)


def widget_bundle(widget: Any, stand_in: Block) -> dict[str, Any]:
    """Return the display data of a widget, with a block for a front end that cannot show it."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return {**bundle([stand_in]), "application/vnd.jupyter.widget-view+json": view}


class Replaceable:
    """An output that can be redrawn, in every place where it was displayed.

    Jupyter forgets display ids when the page is reloaded. So the id is kept in the output's metadata too, where
    labextension/widgets.js finds it.
    """

    def __init__(self) -> None:
        self._id = uuid.uuid4().hex

    def display(self, data: dict[str, Any], metadata: dict[str, Any] | None = None, *, update: bool = False) -> None:
        metadata = {**(metadata or {}), "clmagic": {"display_id": self._id}}
        display(data, metadata=metadata, raw=True, display_id=self._id, update=update)


def in_terminal() -> bool:
    # By name, since importing the class loads prompt_toolkit, which is slow.
    return any(kind.__name__ == "TerminalInteractiveShell" for kind in type(get_ipython()).__mro__)


def show_figure(figure: Any) -> None:
    """Show a figure that may be missing on another run. It has no text form, so nbval ignores it."""
    png, size = figure._repr_png_()
    display({"image/png": png}, metadata={"image/png": {**size, "alt": figure.get_label()}}, raw=True)
