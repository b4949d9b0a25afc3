"""The blocks of an exercise's verdict, and blocks as a file that a browser opens."""

from __future__ import annotations

import base64
import itertools
from collections.abc import Sequence

from clmagic.display import blocks, markers
from clmagic.display.blocks import Block


def verdict(kind: str, word: str, rest: str = "") -> Block:
    """`word` is in the colour of `kind`, which is a key of COLOURS."""
    return Block(f"<div>{blocks.badge(kind, blocks.escape(word))}{blocks.rich(rest)}</div>", word + rest)


def message(words: str) -> Block:
    """An error's text: sentences, between numbered lines of source that must stay lined up."""
    parts = []
    for is_source, rows in itertools.groupby(words.split("\n"), lambda row: row.lstrip(" 0123456789").startswith("|")):
        joined = "\n".join(rows)
        parts.append(blocks.verbatim(joined, wrap=False).html if is_source else f"<div>{blocks.rich(joined)}</div>")
    return Block("".join(parts), words)


def picture(png: bytes, description: str, width: int) -> Block:
    """It has no text form."""
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return Block(f'<img alt="{blocks.escape(description)}" width="{width}" style="max-width:100%" src="{source}">')


def page(title: str, content: Sequence[Block]) -> str:
    body = markers.plain(blocks.framed(blocks.stack(content)).html)
    return (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{blocks.escape(title)}</title>\n'
        f'<body style="max-width:56em;margin:2em auto;padding:0 1em;font-family:sans-serif">'
        f"<h3>{blocks.escape(title)}</h3>{body}</body></html>\n"
    )
