"""Draws the panes of a stepper: source with its current line, variables, and an array as a grid of values.

They are shown only in a live widget, so they have no text form.
"""

from __future__ import annotations

from collections.abc import Sequence

from clmagic.display.blocks import COLOURS, DIM, MONO, Block, escape, pre
from clmagic.display.code import highlight

_TABLE = f"{MONO};margin:0;border-collapse:collapse;table-layout:auto;color:inherit;line-height:1.45"
_TINTS = {"read": "rgba(57,135,229,0.35)", "write": "rgba(232,116,59,0.4)", "": "rgba(128,128,128,0.1)"}


def beside(panes: Sequence[Block]) -> Block:
    """Put panes side by side, where there is room."""
    look = "display:flex;flex-wrap:wrap;gap:8px 24px;align-items:flex-start;margin-top:6px"
    return Block(f'<div style="{look}">{"".join([pane.html for pane in panes])}</div>')


def source(lines: Sequence[tuple[int, str]], current: int) -> Block:
    rows = []
    for number, code in lines:
        inked = highlight(f"{code.rstrip().expandtabs(4)}\n").replace("\n", "")
        look = f"background:{_TINTS['read']};box-shadow:inset 3px 0 {COLOURS['note']}" if number == current else ""
        rows.append(f'<span style="display:block;{look}"><span style="{DIM}">{number:>4}  </span>{inked}</span>')
    return Block(f'<div style="flex:1 1 26em;min-width:0;max-width:52em">{pre("".join(rows), wrap=False)}</div>')


def variables(rows: Sequence[tuple[str, str, bool]]) -> Block:
    """Each row is a name, a value, and whether the step has set it."""
    body = "".join(
        f'<tr style="background:{_TINTS["write"] if is_set else "none"}"><td style="padding:0 10px 0 4px">'
        f'{escape(name)}</td><td style="padding:0 4px;overflow-wrap:anywhere">{escape(value)}</td></tr>'
        for name, value, is_set in rows
    )
    return Block(f'<div style="flex:0 1 15em"><table style="{_TABLE}">{body}</table></div>')


def grid(name: str, rows: Sequence[int], columns: Sequence[int], cells: Sequence[Sequence[tuple[str, str]]]) -> Block:
    """Each cell has its text, and "read", "write" or "" for what the step did to it."""
    label = f"{DIM};text-align:right;padding:0 3px"
    look = "text-align:right;padding:0 3px;min-width:2.2em;white-space:nowrap"
    head = "".join([f'<td style="{label}">{column}</td>' for column in columns])
    body = "".join(
        f'<tr><td style="{label}">{row}</td>'
        + "".join([f'<td style="{look};background:{_TINTS[kind]}">{escape(words)}</td>' for words, kind in line])
        + "</tr>"
        for row, line in zip(rows, cells, strict=True)
    )
    table = f'<table style="{_TABLE};font-size:11px;border-collapse:separate;border-spacing:1px">'
    title = f'<tr><td style="padding:0 3px"><b>{escape(name)}</b></td>{head}</tr>'
    return Block(f'<div style="max-width:100%;overflow:auto">{table}{title}{body}</table></div>')
