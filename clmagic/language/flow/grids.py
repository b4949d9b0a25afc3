"""Finds the arrays that a kernel touches only at `y * width + x`, where x and y are its global ids."""

from __future__ import annotations

from typing import Any

from clmagic.language.facts import Width
from clmagic.language.flow.memory import Region
from clmagic.language.flow.values import Symbols

_WIDE = ("int", "uint", "long", "ulong")  # in any of these, sums and products below 2**31 are exact

_Term = tuple[Any, ...]


def width_of(region: Region, symbols: Symbols) -> Width | None:
    """None unless every access to an argument's `region` is within the one element at that index."""
    if len(region.addresses) != 1:
        return None
    match symbols.computation(*region.addresses):
        case (region.start.symbol, int(index), region.type.size):
            for row, x in _operands("+", _term(symbols, index, 0), symbols):
                for y, width in _operands("*", row, symbols):
                    if (x, y) == (("get_global_id", 0), ("get_global_id", 1)):
                        return _width(width)
    return None


def _term(symbols: Symbols, symbol: int, offset: int) -> _Term:
    """How a value was computed, less any conversions between wide integers."""
    found: _Term = symbols.computation(symbol) if symbol else ("constant", offset)
    return _term(symbols, *found[2:]) if found[:1] == ("to",) and found[1] in _WIDE else found


def _operands(operator: str, term: _Term, symbols: Symbols) -> list[tuple[_Term, _Term]]:
    """In both orders, if `term` is that operator's result."""
    if len(term) != 6 or term[0] != operator or term[1] not in _WIDE:
        return []
    left, right = _term(symbols, *term[2:4]), _term(symbols, *term[4:])
    return [(left, right), (right, left)]


def _width(term: _Term) -> Width | None:
    match term:
        case ("constant", int(number)):
            return Width(constant=number)
        case ("parameter", str(name)):
            return Width(parameter=name)
        case ("get_global_size", 0):
            return Width()
    return None
