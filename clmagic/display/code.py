"""Makes blocks of source code: highlighted listings, signatures, marked lines and diffs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from clmagic.display.blocks import DIM, MONO, Block, badge, escape, pre

_QUALIFIERS = ("kernel", "global", "local", "constant", "private", "read_only", "write_only")
_TYPES = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "half", "float", "double")
_OPENCL_KEYWORDS = frozenset(
    [prefix + word for word in _QUALIFIERS for prefix in ("", "__")]
    + [word + width for word in _TYPES for width in ("", "2", "3", "4", "8", "16")]
)
_INKS = {
    kind: f"color:{plain};color:var(--jp-mirror-editor-{kind.lower()}-color,{plain})"
    for kind, plain in {
        "Keyword": "#19a979",
        "Number": "#19a979",
        "String": "#e5484d",
        "Comment": "#808080",
        "Operator": "#b368d4",
    }.items()
}
_DIFF_COLOURS = {"+": "rgba(25,169,121,0.2)", "-": "rgba(229,72,77,0.2)"}


@functools.cache
def _lexer(language: str) -> Any:
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name(language, stripnl=False, ensurenl=False)


def highlight(code: str, language: str = "c") -> str:
    pieces = []
    for kind, word in _lexer(language).get_tokens(code):
        kinds = ["Keyword"] if language == "c" and word in _OPENCL_KEYWORDS else kind
        ink = next((_INKS[part] for part in kinds if part in _INKS), None)
        pieces.append(f'<span style="{ink}">{escape(word)}</span>' if ink else escape(word))
    return "".join(pieces)


def listing(code: str, language: str) -> Block:
    return Block(pre(highlight(code, language), wrap=False), code)


def signature(name: str, params: Sequence[str]) -> Block:
    """Show a kernel's signature, which wraps only between parameters."""
    whole = ", ".join(f'<span style="white-space:nowrap">{highlight(param)}</span>' for param in params)
    return Block(
        f'<div style="{MONO};padding-left:42px;text-indent:-28px">{escape(name)}({whole})</div>',
        f"  {name}({', '.join(params)})",
    )


def excerpt(number: int, code: str, caret: int | None, kind: str = "error", width: int = 1) -> Block:
    """Show a numbered line, with `width` carets in the colour of `kind` from `caret` characters in."""
    markup, words = f'<span style="{DIM}">{number:>3} | </span>{highlight(code)}', f"{number:>5} | {code}"
    if caret is not None:
        gutter = " " * max(len(str(number)), 3)
        markup += f'\n<span style="{DIM}">{gutter} | </span>{" " * caret}{badge(kind, "^" * width)}'
        words += f"\n{gutter:>5} | {' ' * caret}{'^' * width}"
    return Block(pre(markup, wrap=False), words)


def scrolling(words: str, *, is_diff: bool = False) -> Block:
    """Show many lines in a box of limited height."""
    lines = [
        f'<span style="background:{_DIFF_COLOURS[line[0]]}">{escape(line)}</span>'
        if is_diff and line[:1] in _DIFF_COLOURS
        else escape(line)
        for line in words.split("\n")
    ]
    return Block(f'<div style="max-height:480px;overflow:auto">{pre(chr(10).join(lines), wrap=False)}</div>', words)
