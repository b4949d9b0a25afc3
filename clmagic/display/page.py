"""Makes the blocks of an exercise's verdict, and turns blocks into an HTML file."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from clmagic.display import blocks, markers
from clmagic.display.blocks import Block


def verdict(kind: str, word: str, rest: str = "") -> Block:
    """Start a line with `word`, in the colour of `kind`, which is a key of COLOURS."""
    return Block(f"<div>{blocks.badge(kind, blocks.escape(word))}{blocks.rich(rest)}</div>", word + rest)


def message(words: str) -> Block:
    """Show an error's text. Its numbered lines of source are kept lined up, and the rest wraps."""
    parts = []
    for is_source, rows in itertools.groupby(words.split("\n"), lambda row: row.lstrip(" 0123456789").startswith("|")):
        joined = "\n".join(rows)
        parts.append(blocks.verbatim(joined, wrap=False).html if is_source else f"<div>{blocks.rich(joined)}</div>")
    return Block("".join(parts), words)


def page(title: str, content: Sequence[Block]) -> str:
    body = markers.plain(blocks.framed(blocks.stack(content)).html)
    return (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{blocks.escape(title)}</title>\n'
        f'<body style="max-width:56em;margin:2em auto;padding:0 1em;font-family:sans-serif">'
        f"<h3>{blocks.escape(title)}</h3>{body}</body></html>\n"
    )
