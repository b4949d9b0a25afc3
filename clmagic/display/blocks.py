"""The pieces that results are made of. Each is a Block: the same content as HTML and as text.

Styles are inline, and colours are the theme's or suit both themes, so that exports look the same. Every
function takes plain text; in a `sentence`, what stands in `backticks` is set as code.

JupyterLab's HTML export drops every style, and shows any tag as raw text but these few: a, b, code, div, em, i, li,
ol, pre, span, strong, table, td, tr and ul. So no other is used, and a picture is always an output of its own.
"""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from clmagic import text
from clmagic.display import markers

COLOURS = {"error": "#e5484d", "warning": "#d97706", "note": "#3987e5", "ok": "#19a979"}
# Until a notebook is trusted, JupyterLab drops whatever uses var(), and keeps the plain value before it.
MONO = "font-family:monospace;font-family:var(--jp-code-font-family,monospace);font-size:12.5px"
DIM = "opacity:0.75"
_CELL = "text-align:left;padding:1px 16px 1px 0;border:none;vertical-align:baseline;background:none;max-width:none"
_CODE = f"{MONO};color:inherit;background:rgba(128,128,128,0.16);padding:0 3px;border-radius:3px"
_PRE = f"{MONO};margin:0;padding:0;background:none;border:none;color:inherit;line-height:1.35"
_TABLE = "margin:0;border:none;border-collapse:collapse;table-layout:auto;font-size:13px;color:inherit"
_NOWRAP = "white-space:nowrap"
_BREAK = "<div></div>"
# A fold opens by setting two variables. A notebook that is not trusted drops both those and the handlers, so there the
# body is a small box that scrolls, under a title with no arrow.
_TOGGLE = (
    "const open = this.ariaExpanded != 'true', look = this.parentNode.style; this.ariaExpanded = open; "
    "look.setProperty('--clmagic-body', open ? 'block' : 'none'); "
    "look.setProperty('--clmagic-arrow', open ? 'disclosure-open' : 'disclosure-closed')"
)
_FOLD_TITLE = (
    f'role="button" tabindex="0" aria-expanded="false" onclick="{_TOGGLE}" '
    "onkeydown=\"if (event.key == ' ') { event.preventDefault(); this.click() }\" "
    f'style="{DIM};cursor:var(--clmagic-hand,pointer);display:var(--clmagic-title,list-item);'
    'list-style:inside var(--clmagic-arrow,disclosure-closed)"'
)
_FOLD_BODY = (
    "margin-left:1em;overflow:auto;max-height:7em;max-height:var(--clmagic-height,none);"
    "display:var(--clmagic-body,none)"
)


class Block(NamedTuple):
    """Either form may be empty, and may hold the marks of `markers.varying`."""

    html: str = ""
    text: str = ""


def escape(words: str) -> str:
    """Escape a user's text, so that neither the browser nor nbval takes it for markup."""
    return html.escape(words).replace("‹", "&lsaquo;").replace("›", "&rsaquo;")


def rich(sentence: str) -> str:
    """Escape a sentence, and set what stands in backticks as code."""
    return re.sub(r"`([^`\n]+)`", rf'<code style="{_CODE}">\1</code>', escape(sentence)).replace("\n", _BREAK)


def badge(kind: str, word: str = "") -> str:
    """Set a word in the colour of `kind`, which is a key of COLOURS."""
    return f'<b style="color:{COLOURS[kind]}">{word or kind}</b>'


def pre(markup: str, *, wrap: bool) -> str:
    """Set preformatted lines. If they do not `wrap` they scroll, so that columns stay lined up."""
    flow = "white-space:pre-wrap;overflow-wrap:anywhere;word-break:normal" if wrap else "white-space:pre;overflow:auto"
    return f'<pre style="{_PRE};{flow}">{markup}</pre>'


def stack(blocks: Iterable[Block]) -> Block:
    """Put blocks one below the other."""
    blocks = list(blocks)
    return Block("".join(block.html for block in blocks), "\n".join(block.text for block in blocks if block.text))


def varying(block: Block) -> Block:
    """Mark a block as one that nbval must not compare."""
    return Block(markers.varying(block.html), block.text and markers.varying(block.text))


def spaced(block: Block) -> Block:
    return Block(f'<div style="margin-top:6px">{block.html}</div>', block.text)


def framed(block: Block) -> Block:
    """Wrap a whole output in its font, and keep MathJax out of it."""
    look = "font-family:var(--jp-ui-font-family,sans-serif);font-size:13px;line-height:1.55"
    return Block(f'<div class="clmagic tex2jax_ignore mathjax_ignore" style="{look}">{block.html}</div>', block.text)


def heading(name: str) -> Block:
    return Block(f"<div><b>{escape(name)}</b></div>", name)


def line(sentence: str) -> Block:
    return Block(f'<div style="{DIM}">{rich(sentence)}</div>', sentence)


def remark(kind: str, sentence: str, place: str = "") -> Block:
    """Start a sentence with its `kind`, which is a key of COLOURS."""
    where = f' <span style="{DIM}">{escape(place)}:</span>' if place else ""
    return Block(f"<div>{badge(kind)}{where} {rich(sentence)}</div>", f"{place}{': ' * bool(place)}{kind}: {sentence}")


def hint(sentence: str) -> Block:
    return Block(f"<div>{badge('note', 'hint')} {rich(sentence)}</div>", f"hint: {sentence}")


def card(kind: str, body: Block) -> Block:
    """Put `body` beside a bar in the colour of `kind`."""
    look = f"border-left:3px solid {COLOURS[kind]};padding-left:9px;margin:7px 0"
    return Block(f'<div style="{look}">{body.html}</div>', body.text)


def verbatim(words: str, *, wrap: bool = True, dim: bool = False) -> Block:
    return Block(pre(f'<span style="{DIM}">{escape(words)}</span>' if dim else escape(words), wrap=wrap), words)


def fold(title: str, body: Block, *, in_text: bool = False) -> Block:
    """Hide `body` until its title is clicked. The text form has it only if `in_text` is set."""
    head = f"<div {_FOLD_TITLE}>{escape(title)}</div>"
    markup = f'<div class="clmagic-fold">{head}<div style="{_FOLD_BODY}">{body.html}</div></div>'
    return Block(markup, f"{title}\n{body.text}" if in_text else "")


def named_value(name: str, value: str) -> Block:
    """Show an object's name, with a value that varies between runs."""
    state = markers.varying(escape(value))
    return Block(f'<code>{escape(name)}</code> <span style="{DIM}">{state}</span>', f"{name}: {value}")


def status(name: str, words: str, state: str, details: Block) -> Block:
    """Put a line such as "add built for DEVICE" over a log. nbval masks `state` and `details` as one."""
    head = f'<div><b style="{MONO}">{escape(name)}</b> <span style="{DIM}">{escape(words)} '
    tail = markers.varying(f"{escape(state)}</span></div>{details.html}")
    return Block(head + tail, f"{name} {words} {markers.varying(stack([Block(text=state), details]).text)}")


def figures(sentence: str, items: Sequence[str]) -> Block:
    """Follow a sentence with measurements, none of which is broken across lines."""
    chips = markers.varying(" · ".join(f'<span style="{_NOWRAP}">{escape(each)}</span>' for each in items))
    return Block(
        f'<div style="{DIM}">{rich(sentence)}: <span style="display:inline-block">{chips}</span></div>',
        f"{sentence}: {markers.varying(', '.join(items))}",
    )


def titled(title: str, body: Block, *, varies: bool = True) -> Block:
    """Put a title that is the same on every run over a body. nbval masks a body that `varies`."""
    if not varies:
        return stack([Block(f"<div>{rich(title)}</div>", title), body])
    words = f"{title} {markers.varying(chr(10) + body.text)}" if body.text else title
    return Block(f"<div>{rich(title)}</div>{markers.varying(body.html)}", words)


def table(rows: Sequence[Sequence[str]], *, header: bool = False) -> Block:
    """Make a table of plain text. Without a `header` row, the first column is set as code."""

    def look(row: int, column: int) -> str:
        if header:
            return _NOWRAP if row else f"{_NOWRAP};{DIM}"
        return DIM if column else MONO

    return _grid([[(escape(cell), look(y, x)) for x, cell in enumerate(row)] for y, row in enumerate(rows)], rows)


def results_table(rows: Sequence[Sequence[str]], *, header: bool = True) -> Block:
    """Make a table of sentences. The first row names the rest, or without a `header` the first column does."""

    def look(row: int, column: int, cell: str) -> str:
        is_name = not (row if header else column)
        return f"white-space:{'nowrap' if len(cell) < 30 else 'normal'};{DIM if is_name else ''}"

    return _grid([[(rich(cell), look(y, x, cell)) for x, cell in enumerate(row)] for y, row in enumerate(rows)], rows)


def checklist(items: Sequence[tuple[str, str, str, str]]) -> Block:
    """Each item is a status ("ok", "note" or "problem"), a subject, a sentence, and commands to type."""
    cells, lines, indent = [], [], " " * 21
    for state, subject, sentence, commands in items:
        said = f'<span style="{DIM if state == "ok" else ""}">{rich(sentence)}</span>'
        said += verbatim(commands).html if commands else ""
        mark = badge("error" if state == "problem" else state, state)
        cells.append([(mark, _NOWRAP), (escape(subject), _NOWRAP), (said, "overflow-wrap:anywhere")])
        lines += [f"{state:<8}{subject:<13}{sentence}".replace("\n", "\n" + indent)]
        lines += [indent + command for command in commands.splitlines()]
    return Block(_grid(cells, []).html, "\n".join(lines))


def _grid(cells: Sequence[Sequence[tuple[str, str]]], rows: Sequence[Sequence[str]]) -> Block:
    """Make a table without rules. Each of `cells` is its markup and its style; `rows` are the text form."""
    if not cells:
        return Block()
    body = "".join(
        '<tr style="background:none;border:none">'
        + "".join(f'<td style="{_CELL};{style}">{markup}</td>' for markup, style in row)
        + "</tr>"
        for row in cells
    )
    return Block(
        f'<div style="overflow:auto;margin:2px 0 2px 14px"><table style="{_TABLE}">{body}</table></div>',
        "\n".join(f"  {row}" for row in text.table(rows).splitlines()),
    )
