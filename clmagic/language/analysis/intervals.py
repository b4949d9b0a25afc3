"""Interval arithmetic: the values that an integer may have."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

from clmagic.language.read.tree import Type

_BY_CORNERS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "min": min,
    "max": max,
}
OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    def within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high


INTEGERS = {"bool": Interval(0, 1)}  # Each integer type has these values.
for _name, _bits in (("char", 8), ("short", 16), ("int", 32), ("long", 64)):
    INTEGERS[_name] = Interval(-(1 << _bits - 1), (1 << _bits - 1) - 1)
    INTEGERS[f"u{_name}"] = Interval(0, (1 << _bits) - 1)


class Range(NamedTuple):
    """A launch's work-items. Where `groups` has the group ids in each dimension, only those of these groups."""

    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    offset: tuple[int, ...] | None
    groups: tuple[Interval, ...] = ()

    def answer(self, function: str, axis: int) -> Interval:
        """What a work-item function can return. The last group may be smaller than the others."""
        if not 0 <= axis < len(self.global_size):
            return exactly(int(function.endswith(("size", "groups"))))
        whole, start = self.global_size[axis], self.offset[axis] if self.offset else 0
        least, most = (self.local_size[axis],) * 2 if self.local_size else (1, whole)
        count = Interval(-(-whole // most), -(-whole // least))
        first, last = self.groups[axis] if self.groups else (0, count.high - 1)
        return {
            "get_global_id": Interval(start + first * least, start + min((last + 1) * most, whole) - 1),
            "get_global_size": exactly(whole),
            "get_global_offset": exactly(start),
            "get_local_id": Interval(0, most - 1),
            "get_local_size": Interval(whole % least or least, most),
            "get_enqueued_local_size": Interval(least, most),
            "get_group_id": Interval(first, last),
            "get_num_groups": count,
        }[function]


def exactly(number: int) -> Interval:
    return Interval(number, number)


def any_of(ctype: Type) -> Interval | None:
    """All the values of an integer type."""
    return INTEGERS.get(ctype.name) if ctype.kind == "scalar" else None


def hull(one: Interval, other: Interval) -> Interval:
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


class Counting(NamedTuple):
    """The values that a loop's counter takes in the body, and how often the body runs for one work-item."""

    values: Interval
    trips: Interval


def counting(first: Interval, comparison: str, end: Interval, step: Interval, allowed: Interval) -> Counting | None:
    """Describes `for (j = first; j comparison end; ...)`, where each `step` is toward the end.

    Gives None if the counter might leave the `allowed` values, and so wrap round, or might never get to the end.
    """
    if step.low <= 0 or not first.within(allowed):
        return None
    sign, beyond = 1 if comparison[0] == "<" else -1, comparison in ("<", ">")
    distances = [sign * (last - start) - beyond for start in first for last in end]
    longest, trips = max(distances), Interval(max(min(distances) // step.high + 1, 0), max(distances) // step.low + 1)
    if longest < 0:
        return Counting(first, exactly(0))
    if first.low == first.high and step.low == step.high:
        longest -= longest % step.low
    nearest = first.low if sign > 0 else first.high
    farthest = nearest + sign * longest
    if not exactly(farthest + sign * step.high).within(allowed):
        return None
    return Counting(Interval(*sorted([nearest, farthest])), trips)


def truth(left: Interval, comparison: str, right: Interval) -> Interval:
    """The value of a comparison: 1 if it always holds, 0 if it never does, and otherwise either."""
    return Interval(
        int(not satisfying(left, OPPOSITE[comparison], right)), int(bool(satisfying(left, comparison, right)))
    )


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
