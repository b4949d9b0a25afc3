"""Turns the symbol of an integer value back into the computation that made it."""

from __future__ import annotations

from typing import Any

from clmagic.language.facts import Formula
from clmagic.language.flow.values import Symbols
from clmagic.language.proof.intervals import INTEGERS

_MOST_OPERATIONS = 100  # in one formula, since shared parts are written out each time that they are used


def formula_of(symbols: Symbols, symbol: int | None) -> Formula | None:
    """None unless it is computed from constants, by-value parameters and work-item functions alone."""
    operations = 0

    def expand(symbol: int | None, offset: int) -> Formula:
        nonlocal operations
        operations += 1
        found: tuple[Any, ...] = ("constant", offset) if symbol == 0 else symbols.computation(symbol)
        if len(found) == 2:
            return Formula(*found)
        if found[2:] and found[1] in INTEGERS and operations < _MOST_OPERATIONS:
            return Formula(found[0], found[1], tuple(map(expand, found[2::2], found[3::2])))
        raise LookupError

    try:
        return expand(symbol, 0)
    except LookupError:
        return None
