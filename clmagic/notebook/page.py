"""Output in two forms at once, HTML and text.

Styles are inline, and colours are the theme's or suit both themes, so that exports look the same. What
differs between runs stands in ‹brackets›, which nbval.cfg masks and HTML hides.
"""

from __future__ import annotations

import html
import re
from collections.abc import Sequence

from IPython.display import display

from clmagic import text

COLOURS = {"error": "#e5484d", "warning": "#d97706", "note": "#3987e5", "ok": "#19a979"}
MONO = "font-family:var(--jp-code-font-family,monospace);font-size:12.5px"
DIM = "opacity:.72"
_CELL = "text-align:left;padding:0 1.2em 0 0;border:none;vertical-align:top;background:none"
_PRE = f"{MONO};margin:0;padding:0;background:none;border:none;white-space:pre-wrap;overflow-wrap:anywhere"


def escape(words: str) -> str:
    """Users' text, which nothing may take for markup: not the browser, not MathJax, not nbval."""
    return html.escape(words).replace("‹", "&lsaquo;").replace("›", "&rsaquo;")


def rich(words: str) -> str:
    """Our own sentences: `code` is set as code, and the brackets of volatile text are hidden."""
    marked = re.sub(r"`([^`\n]+)`", rf'<span style="{MONO}">\1</span>', html.escape(words))
    return marked.replace("‹", "<!--‹-->").replace("›", "<!--›-->").replace("\n", "<br>")


def preformatted(markup: str) -> str:
    return f'<pre style="{_PRE}">{markup}</pre>'


def fold(title: str, markup: str) -> str:
    summary = f'<summary style="{DIM};cursor:pointer;display:list-item">{escape(title)}</summary>'
    return f'<details>{summary}<div style="margin-left:1em">{markup}</div></details>'


class Page:
    """Blocks, added in order and shown as one output."""

    def __init__(self) -> None:
        self._html: list[str] = []
        self._text: list[str] = []

    def add(self, markup: str, words: str | None, *, volatile: bool = False) -> None:
        """`words` is the text form, if there is one."""
        self._html.append(f"<!--‹-->{unmarked(markup)}<!--›-->" if volatile else markup)
        if words is not None:
            self._text.append(text.volatile(words) if volatile else words)

    def heading(self, name: str, rest: str) -> None:
        self.add(
            f'<div><b style="{MONO}">{escape(name)}</b> <span style="{DIM}">{rich(rest)}</span></div>',
            f"{name} {rest}",
        )

    def line(self, words: str, *, volatile: bool = False) -> None:
        self.add(f'<div style="{DIM}">{rich(words)}</div>', words, volatile=volatile)

    def remark(self, kind: str, words: str, *, volatile: bool = False) -> None:
        """`kind` is a key of COLOURS."""
        markup = f'<div><span style="color:{COLOURS[kind]};font-weight:600">{kind}</span> {rich(words)}</div>'
        self.add(markup, f"{kind}: {words}", volatile=volatile)

    def table(self, rows: Sequence[Sequence[str]], *, header: bool = False, volatile: bool = False) -> None:
        """Cells are plain text. Without a `header` row, the first column is set as code."""
        if not rows:
            return
        body = []
        for number, row in enumerate(rows):
            is_head = header and not number
            styles = [
                "font-weight:600" if is_head else "" if header else DIM if column else MONO
                for column in range(len(row))
            ]
            cells = "".join(
                f'<td style="{_CELL};{style}">{escape(cell)}</td>' for cell, style in zip(row, styles, strict=True)
            )
            body.append(f'<tr style="background:none;border:none">{cells}</tr>')
        layout = "margin:0;border:none;border-collapse:collapse;table-layout:auto;font-size:inherit;color:inherit"
        markup = (
            f'<div style="overflow-x:auto;margin:2px 0 2px 1em"><table style="{layout}">{"".join(body)}</table></div>'
        )
        self.add(markup, "\n".join(f"  {line}" for line in text.table(rows).split("\n")), volatile=volatile)

    def folded(self, title: str, markup: str, words: str | None = None, *, volatile: bool = False) -> None:
        self.add(fold(title, markup), words, volatile=volatile)

    def bundle(self) -> dict[str, str]:
        look = "font-family:var(--jp-ui-font-family,sans-serif);font-size:13px;line-height:1.55"
        markup = f'<div class="clmagic tex2jax_ignore mathjax_ignore" style="{look}">{"".join(self._html)}</div>'
        return {"text/html": markup, "text/plain": "\n".join(self._text)}

    def show(self) -> None:
        if self._html:
            display(self.bundle(), raw=True)


def unmarked(markup: str) -> str:
    return markup.replace("<!--‹-->", "").replace("<!--›-->", "")
