"""Progress bars, notices and figures as notebook outputs. `%load_ext` imports this, so it imports on first use."""

from __future__ import annotations

from typing import Any

from IPython.display import display

from clmagic.runtime.progress import Console


class NotebookConsole(Console):
    def open(self) -> object:
        # Only updates carry text, and nbval ignores those, so a slow machine's bar fails no test.
        return display({}, raw=True, display_id=True)

    def draw(self, line: Any, text: str) -> None:
        from clmagic.display import blocks, document

        line.update(document.bundle([blocks.verbatim(text, wrap=False, dim=True)]) if text else {}, raw=True)

    def notice(self, text: str) -> None:
        from clmagic.display import blocks
        from clmagic.notebook.showing import show

        show(blocks.remark("note", text.removeprefix("note: ")))


def keep_figures_sharp(shell: Any) -> None:
    """Once pyplot is set up, IPython draws every Figure in its own way, unless a subclass has a printer too."""
    formatter = shell.display_formatter.formatters["image/png"]
    formatter.for_type_by_name("clmagic.plots.style", "Picture", lambda picture: picture._repr_png_())
