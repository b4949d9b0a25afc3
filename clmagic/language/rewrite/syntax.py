"""Edits the text of a program, and writes small pieces of C."""

from __future__ import annotations

from collections.abc import Iterable

from clmagic.language.read.tree import Node

_ENDS_IN_STATEMENT = ("if", "for", "while", "switch", "case", "default", "label", "attributed")


def splice(text: str, start: int, end: int, edits: Iterable[tuple[int, int, str]]) -> str:
    """Return `text[start:end]` with each span replaced. A span that overlaps an earlier one is left out."""
    pieces, position = [], start
    for first, last, replacement in edits:
        if position <= first <= last <= end:
            pieces += [text[position:first], replacement]
            position = last
    return "".join([*pieces, text[position:end]])


def sequence(*expressions: str) -> str:
    """Return C that evaluates the expressions in order, and has the last one's value."""
    return f"({', '.join(expressions)})"


def statement_end(text: str, statement: Node) -> int:
    """Return the offset after a statement's semicolon or brace."""
    while statement.kind in _ENDS_IN_STATEMENT:
        statement = statement.children[-1]
    if statement.kind in ("block", "declarations", "empty"):
        return statement.end
    return text.index(";", statement.end) + 1
