"""Puts blocks on the screen, as one output of a cell."""

from __future__ import annotations

from IPython import get_ipython
from IPython.display import display

from clmagic.display.blocks import Block
from clmagic.display.document import bundle


def show(*content: Block) -> None:
    if content:
        display(bundle(content, stored=not in_terminal()), raw=True)


def in_terminal() -> bool:
    # By name, since importing the class loads prompt_toolkit, which is slow.
    return any(kind.__name__ == "TerminalInteractiveShell" for kind in type(get_ipython()).__mro__)
