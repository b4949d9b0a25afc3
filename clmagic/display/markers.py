"""Marks text that differs between runs or machines, so that nbval.cfg can mask it.

Inside clmagic the marks are two Unicode noncharacters, which users' text cannot be taken for. They leave as
‹brackets› in an output's plain form, as comments in HTML, as invisible characters in text that a notebook may print,
and as nothing anywhere else.
"""

from __future__ import annotations

import sys

OPEN, CLOSE = "\ufdd0", "\ufdd1"
INVISIBLE = "\u2063\u2064"


def varying(words: str) -> str:
    """Mark `words` as one stretch that varies."""
    return f"{OPEN}{plain(words)}{CLOSE}"


def plain(words: str) -> str:
    """Remove the marks."""
    return words.replace(OPEN, "").replace(CLOSE, "")


def bracketed(words: str, brackets: str = "‹›") -> str:
    """Turn the marks into brackets. A user's bracket inside a stretch would end the mask early, so it is dropped."""
    head, *stretches = words.split(OPEN)
    pieces, (left, right) = (stretch.partition(CLOSE) for stretch in stretches), tuple(brackets)
    return head + "".join(
        f"{left}{inside.replace(left, '').replace(right, '')}{right}{after}" for inside, _, after in pieces
    )


def commented(markup: str) -> str:
    """Turn the marks into HTML comments."""
    return markup.replace(OPEN, "<!--‹-->").replace(CLOSE, "<!--›-->")


def in_kernel() -> bool:
    """Whether this process is a notebook's kernel, whose output may be stored."""
    shells = sys.modules.get("IPython.core.getipython")
    return hasattr(shells, "get_ipython") and hasattr(shells.get_ipython(), "kernel")  # type: ignore[union-attr]


def printable(words: str) -> str:
    """Prepare text for `str()`. It has its invisible marks only where nbval may come to compare it."""
    return bracketed(words, INVISIBLE) if OPEN in words and in_kernel() else plain(words)
