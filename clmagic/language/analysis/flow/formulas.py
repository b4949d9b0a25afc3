"""Turns the symbol of an integer value back into the computation that made it."""

from __future__ import annotations

from typing import Any

from clmagic.language.analysis.flow.memory import Region
from clmagic.language.analysis.flow.values import Symbols
from clmagic.language.analysis.intervals import INTEGERS
from clmagic.language.facts import IdFormula, Width

_MOST_OPERATIONS = 100  # A shared part is written out each time that it is used, so a formula could be huge.
_WIDE = ("int", "uint", "long", "ulong")  # In any of these types, sums and products below 2**31 are exact.


def formula_of(symbols: Symbols, symbol: int | None) -> IdFormula | None:
    """Gives None unless the value is computed from constants, by-value parameters and work-item functions alone."""
    operations = 0

    def expand(symbol: int | None, offset: int) -> IdFormula:
        nonlocal operations
        operations += 1
        found: tuple[Any, ...] = ("constant", offset) if symbol == 0 else symbols.computation(symbol)
        if len(found) == 2:
            return IdFormula(*found)
        if found[2:] and found[1] in INTEGERS and operations < _MOST_OPERATIONS:
            return IdFormula(found[0], found[1], tuple(map(expand, found[2::2], found[3::2])))
        raise LookupError

    try:
        return expand(symbol, 0)
    except LookupError:
        return None


def width_of(region: Region, symbols: Symbols) -> Width | None:
    """The width of an argument that is touched only within element `y * width + x`, where x and y are global ids."""
    match [symbols.computation(address) for address in region.addresses]:
        case [(region.start.symbol, int(symbol), region.type.size)] if index := formula_of(symbols, symbol):
            for row, x in _operands("+", _unconverted(index)):
                for y, width in _operands("*", row):
                    if (x, y) == (IdFormula("get_global_id", 0), IdFormula("get_global_id", 1)):
                        return _width(width)
    return None


def _unconverted(formula: IdFormula) -> IdFormula:
    return _unconverted(formula.operands[0]) if formula.operation == "to" and formula.detail in _WIDE else formula


def _operands(operator: str, formula: IdFormula) -> list[list[IdFormula]]:
    """The two operands in both orders, if the formula is that operator's result."""
    if formula.operation != operator or formula.detail not in _WIDE or len(formula.operands) != 2:
        return []
    operands = list(map(_unconverted, formula.operands))
    return [operands, operands[::-1]]


def _width(formula: IdFormula) -> Width | None:
    match formula:
        case ("constant", int(number), _):
            return Width(constant=number)
        case ("parameter", str(name), _):
            return Width(parameter=name)
        case ("get_global_size", 0, _):
            return Width()
    return None
