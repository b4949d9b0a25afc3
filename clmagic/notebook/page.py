"""Output in two forms at once, HTML and text."""

from __future__ import annotations

import re
from collections.abc import Sequence

from IPython import get_ipython
from IPython.display import display

from clmagic import text
from clmagic.markup import DIM, MONO, badge, escape, frame, grid, masked, rich


class Page:
    """Blocks, added in order and shown as one output."""

    def __init__(self) -> None:
        self._html: list[str] = []
        self._text: list[str] = []

    def add(self, markup: str, words: str | None, *, volatile: bool = False) -> None:
        """`words` is the text form, if there is one."""
        self._html.append(masked(markup) if volatile else markup)
        if words:
            self._text.append(text.volatile(words) if volatile else words)

    def heading(self, name: str) -> None:
        self.add(f"<div><b>{escape(name)}</b></div>", name)

    def line(self, words: str, *, volatile: bool = False) -> None:
        self.add(f'<div style="{DIM}">{rich(words)}</div>', words, volatile=volatile)

    def remark(self, kind: str, words: str, *, volatile: bool = False) -> None:
        """`kind` is a key of markup.COLOURS."""
        self.add(f"<div>{badge(kind)} {rich(words)}</div>", f"{kind}: {words}", volatile=volatile)

    def table(self, rows: Sequence[Sequence[str]], *, header: bool = False, volatile: bool = False) -> None:
        """Cells are plain text. Without a `header` row, the first column is set as code."""
        if not rows:
            return
        if header:
            styles = [
                ["white-space:nowrap" + ("" if number else f";{DIM}")] * len(row) for number, row in enumerate(rows)
            ]
        else:
            styles = [[MONO, *[DIM] * (len(row) - 1)] for row in rows]
        markup = grid(
            [list(zip(map(escape, row), looks, strict=True)) for row, looks in zip(rows, styles, strict=True)]
        )
        self.add(markup, "\n".join(f"  {line}" for line in text.table(rows).split("\n")), volatile=volatile)

    def bundle(self) -> dict[str, str]:
        return {"text/html": frame("".join(self._html)), "text/plain": "\n".join(self._text)}

    def show(self) -> None:
        if not self._html:
            return
        bundle = self.bundle()
        if _in_terminal():  # nothing is stored, so nothing needs masking
            bundle["text/plain"] = re.sub("[‹›]", "", bundle["text/plain"])
        display(bundle, raw=True)


def _in_terminal() -> bool:
    # By name, since importing the class loads prompt_toolkit, which is slow.
    return any(kind.__name__ == "TerminalInteractiveShell" for kind in type(get_ipython()).__mro__)


def in_notebook() -> bool:
    return hasattr(get_ipython(), "kernel")
