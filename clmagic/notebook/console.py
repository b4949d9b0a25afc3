"""Progress bars and notices as notebook outputs."""

from __future__ import annotations

from typing import Any

from IPython.display import display

from clmagic.notebook.page import Page, escape, preformatted
from clmagic.runtime.progress import Console


class NotebookConsole(Console):
    def open(self) -> object:
        # Only updates carry text, and nbval ignores those, so a slow machine's bar fails no test.
        return display({}, raw=True, display_id=True)

    def draw(self, line: Any, text: str) -> None:
        line.update({"text/plain": text, "text/html": preformatted(escape(text))} if text else {}, raw=True)

    def notice(self, text: str) -> None:
        page = Page()
        page.remark("note", text.removeprefix("note: "))
        page.show()
