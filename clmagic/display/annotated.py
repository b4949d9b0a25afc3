"""Draws source code with remarks beside its lines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from clmagic.display.blocks import COLOURS, DIM, MONO, Block, hint, pre, rich
from clmagic.display.code import highlight

_CELL = "text-align:left;border:none;vertical-align:baseline;background:none;max-width:none"
_TABLE = (
    "margin:0;border:none;border-collapse:collapse;table-layout:auto;font-size:12.5px;line-height:1.5;color:inherit"
)
_UNBROKEN = 64  # A line with remarks beside it wraps only past this many characters, or in a narrow window.
_SIGNS = {"warning": "! ", "hint": "hint: "}
_TINTS = {False: "rgba(128,128,128,0.08)", True: "rgba(217,119,6,0.11)"}


class Remark(NamedTuple):
    """A sentence, whose `kind` is "warning", "hint", "ok" or ""."""

    kind: str
    sentence: str


class Line(NamedTuple):
    number: int
    code: str
    remarks: Sequence[Remark]


def source(lines: Sequence[Line]) -> Block:
    """Draw the lines as a table. In the text form, remarks stand under their line, to fit a terminal."""
    rows, words = [], []
    for number, code, remarks in lines:
        code = code.rstrip().expandtabs(4)
        tint = _TINTS[any([remark.kind == "warning" for remark in remarks])] if remarks else "none"
        inked = highlight(f"{code}\n").replace("\n", "")  # The lexer knows a comment only by its newline.
        width = f";min-width:min({min(len(code), _UNBROKEN)}ch,44vw)" if remarks else ""
        beside = f'<td style="{_CELL};padding:2px 6px 2px 0;min-width:14em">{"".join(map(_remark, remarks))}</td>'
        rows.append(
            f'<tr style="background:{tint};border:none">'
            f'<td style="{_CELL};{MONO};{DIM};white-space:nowrap;text-align:right;padding:0 10px 0 6px">{number}</td>'
            f'<td colspan="{1 if remarks else 2}" style="{_CELL};{MONO};padding:0 18px 0 0{width}">'
            f"{pre(inked, wrap=True)}</td>{beside if remarks else ''}</tr>"
        )
        indent = " " * (len(code) - len(code.lstrip()))
        words.append(f"{number:>5} | {code}".rstrip())
        words += [f"{'':>5} : {indent}  {_SIGNS.get(kind, '')}{sentence}" for kind, sentence in remarks]
    table = f'<table style="{_TABLE}">{"".join(rows)}</table>'
    return Block(f'<div style="overflow:auto;margin:6px 0">{table}</div>', "\n".join(words))


def _remark(remark: Remark) -> str:
    if remark.kind == "warning":
        return f'<div style="color:{COLOURS["warning"]}">{rich(remark.sentence)}</div>'
    if remark.kind == "hint":
        return hint(remark.sentence).html
    tick = f' <span style="color:{COLOURS["ok"]}">✓</span>' if remark.kind == "ok" else ""
    return f"<div>{rich(remark.sentence)}{tick}</div>"
