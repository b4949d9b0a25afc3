"""Pieces of HTML, for the notebook's reports and for results that draw themselves.

Styles are inline, and colours are the theme's or suit both themes, so that exports look the same. What
differs between runs stands in ‹brackets›, which nbval.cfg masks and HTML hides.
"""

from __future__ import annotations

import html
import re
from collections.abc import Sequence

COLOURS = {"error": "#e5484d", "warning": "#d97706", "note": "#3987e5", "ok": "#19a979"}
# Until a notebook is trusted, JupyterLab drops whatever uses var(), and keeps the plain value before it.
MONO = "font-family:monospace;font-family:var(--jp-code-font-family,monospace);font-size:12.5px"
DIM = "opacity:0.75"
_CELL = "text-align:left;padding:1px 16px 1px 0;border:none;vertical-align:baseline;background:none;max-width:none"
_CODE = f"{MONO};color:inherit;background:rgba(128,128,128,0.16);padding:0 3px;border-radius:3px"
_PRE = f"{MONO};margin:0;padding:0;background:none;border:none;color:inherit;line-height:1.35"


def escape(words: str) -> str:
    """Users' text, which nothing may take for markup: not the browser, not MathJax, not nbval."""
    return html.escape(words).replace("‹", "&lsaquo;").replace("›", "&rsaquo;")


def rich(words: str) -> str:
    """Our own sentences: `code` is set as code, and the brackets of volatile text are hidden."""
    marked = re.sub(r"`([^`\n]+)`", rf'<code style="{_CODE}">\1</code>', html.escape(words))
    return marked.replace("‹", "<!--‹-->").replace("›", "<!--›-->").replace("\n", "<br>")


def badge(kind: str, word: str = "") -> str:
    """A word in the colour of `kind`, which is a key of COLOURS."""
    return f'<b style="color:{COLOURS[kind]}">{word or kind}</b>'


def preformatted(markup: str, *, wrap: bool = True) -> str:
    """Lines that do not `wrap` scroll, so that what is lined up stays so."""
    flow = "white-space:pre-wrap;overflow-wrap:anywhere;word-break:normal" if wrap else "white-space:pre;overflow:auto"
    return f'<pre style="{_PRE};{flow}">{markup}</pre>'


def grid(rows: Sequence[Sequence[tuple[str, str]]]) -> str:
    """A table without rules. Each cell is its markup and its style."""
    body = "".join(
        '<tr style="background:none;border:none">'
        + "".join(f'<td style="{_CELL};{style}">{markup}</td>' for markup, style in row)
        + "</tr>"
        for row in rows
    )
    layout = "margin:0;border:none;border-collapse:collapse;table-layout:auto;font-size:13px;color:inherit"
    return f'<div style="overflow:auto;margin:2px 0 2px 14px"><table style="{layout}">{body}</table></div>'


def fold(title: str, markup: str) -> str:
    summary = f'<summary style="{DIM};cursor:pointer;display:list-item">{escape(title)}</summary>'
    return f'<details>{summary}<div style="margin-left:1em">{markup}</div></details>'


def unmarked(markup: str) -> str:
    return markup.replace("<!--‹-->", "").replace("<!--›-->", "")


def masked(markup: str) -> str:
    """The markup as one volatile block."""
    return f"<!--‹-->{unmarked(markup)}<!--›-->"


def frame(markup: str) -> str:
    """A whole output."""
    look = "font-family:var(--jp-ui-font-family,sans-serif);font-size:13px;line-height:1.55"
    return f'<div class="clmagic tex2jax_ignore mathjax_ignore" style="{look}">{markup}</div>'
