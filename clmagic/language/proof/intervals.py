"""What is known of a value: the interval that an integer lies in, or the bytes that a pointer may point to."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

from clmagic.language.checks.syntax import value_range
from clmagic.language.tree import Type

_BY_CORNERS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "min": min,
    "max": max,
}
OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    def within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high


class Pointer(NamedTuple):
    """It is `offset` bytes into an object of at least `size`."""

    size: int
    writable: bool
    offset: Interval = Interval(0, 0)

    def moved(self, count: Interval, stride: int) -> Pointer:
        steps = sorted([count.low * stride, count.high * stride])
        return self._replace(offset=Interval(self.offset.low + steps[0], self.offset.high + steps[1]))


Value = Interval | Pointer | None  # None is any float, vector or struct, or a pointer to anywhere


def exactly(number: int) -> Interval:
    return Interval(number, number)


def any_of(ctype: Type) -> Interval | None:
    """All the values of an integer type."""
    if ctype.kind != "scalar" or not ctype.is_integer:
        return None
    values = value_range(ctype)
    return Interval(values.start, values.stop - 1)


def convert(value: Value, ctype: Type) -> Value:
    """An integer that might not fit could wrap round to anything."""
    if ctype.kind in ("pointer", "array"):
        return value if isinstance(value, Pointer) else None
    whole = any_of(ctype)
    return value if whole and isinstance(value, Interval) and value.within(whole) else whole


def either(one: Value, other: Value) -> Value:
    if isinstance(one, Interval) and isinstance(other, Interval):
        return _hull(one, other)
    if isinstance(one, Pointer) and isinstance(other, Pointer):
        return Pointer(min(one.size, other.size), one.writable and other.writable, _hull(one.offset, other.offset))
    return None


def _hull(one: Interval, other: Interval) -> Interval:
    return Interval(min(one.low, other.low), max(one.high, other.high))


def calculate(operation: str, left: Interval, right: Interval, bits: int) -> Interval | None:
    """The result as a whole number, before it is cut to its type. `bits` is the width of what is shifted."""
    if operation in _BY_CORNERS:
        corners = [_BY_CORNERS[operation](one, other) for one in left for other in right]
        return Interval(min(corners), max(corners))
    if operation == "&" and (masks := [side.high for side in (left, right) if side.low >= 0]):
        return Interval(0, min(masks))
    if left.low < 0 or right.low < 0:
        return None
    if operation in ("|", "^"):
        return Interval(0, (1 << max(left.high, right.high).bit_length()) - 1)
    if operation == "/" and right.low:
        return Interval(left.low // right.high, left.high // right.low)
    if operation == "%" and right.low:
        return Interval(0, min(left.high, right.high - 1))
    if operation == "<<" and right.high < bits:
        return Interval(left.low << right.low, left.high << right.high)
    if operation == ">>" and right.high < bits:
        return Interval(left.low >> right.high, left.high >> right.low)
    return None


def satisfying(left: Interval, comparison: str, right: Interval) -> Interval | None:
    """The part of `left` for which the comparison can hold; None if there is none."""
    low, high = left
    if comparison in ("<", "<=", "=="):
        high = min(high, right.high - (comparison == "<"))
    if comparison in (">", ">=", "=="):
        low = max(low, right.low + (comparison == ">"))
    if comparison == "!=" and right.low == right.high:
        low, high = low + (low == right.low), high - (high == right.low)
    return Interval(low, high) if low <= high else None
