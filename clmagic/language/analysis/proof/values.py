"""The values that the proof follows, and what it knows at one place in a kernel.

The value None is any other, such as a float. For an integer, it is also one that C leaves undefined: an unset
variable, a signed overflow, or a float that does not fit. A compiler may drop a test or a mask of such a value, so
nothing that is made from None is ever an index.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from clmagic.language.analysis import intervals
from clmagic.language.analysis.proof.numbers import Number, Tests
from clmagic.language.facts import MAX_ALIGNMENT
from clmagic.language.read.tree import Node


class Pointer(NamedTuple):
    """A pointer `offset` bytes into an object of at least `size`, whose address is a multiple of `align`."""

    size: int
    writable: bool
    align: int = MAX_ALIGNMENT
    offset: Number = Number.of(0)

    def moved(self, count: Number, stride: int) -> Pointer:
        return self._replace(offset=self.offset.plus(count, stride))

    @property
    def alignment(self) -> int:
        """The pointer itself is a multiple of this."""
        return math.gcd(self.align, self.offset.divisor)


@dataclass(frozen=True)
class Lanes:
    """A vector of integers."""

    numbers: tuple[Number | None, ...]


@dataclass(frozen=True)
class Picture:
    """An image of this width, height and perhaps depth."""

    size: tuple[int, ...]


@dataclass(frozen=True)
class SafeSampler:
    """A sampler that allows any coordinates."""


Value = Number | Pointer | Lanes | Picture | SafeSampler | None


class State(NamedTuple):
    """`variables` has the private variables that are followed: those that change only by their own names."""

    variables: dict[Node, Value]
    tests: Tests

    def setting(self, changes: dict[Node, Value]) -> State:
        return State({**self.variables, **changes}, self.tests)


def either(one: Value, here: Tests, other: Value, there: Tests) -> Value:
    """A value that is `one`, where the tests `here` hold, or else `other`, where those `there` do."""
    if one is other:
        return one
    if isinstance(one, Number) and isinstance(other, Number):
        return _either_number(one, here, other, there)
    if isinstance(one, Pointer) and isinstance(other, Pointer):
        offset = _either_number(one.offset, here, other.offset, there)
        return Pointer(min(one.size, other.size), one.writable and other.writable, min(one.align, other.align), offset)
    if isinstance(one, Lanes) and isinstance(other, Lanes):
        pairs = zip(one.numbers, other.numbers, strict=True)
        return Lanes(tuple([a and b and _either_number(a, here, b, there) for a, b in pairs]))
    return None


def _either_number(one: Number, here: Tests, other: Number, there: Tests) -> Number:
    low, high = both = intervals.hull(here.interval(one), there.interval(other))
    if one.equals(other):
        return one._replace(interval=both)
    divisor = math.gcd(one.divisor, other.divisor)  # This keeps a pointer's alignment.
    multiples = intervals.Interval(low // divisor, high // divisor)
    return Number.of(0).plus(Number.among(multiples), divisor)


def merged(one: State | None, other: State | None) -> State | None:
    """What is known where two ways meet. None is a way that is never taken."""
    if one is None or other is None:
        return other if one is None else one
    variables = {
        variable: either(value, one.tests, other.variables[variable], other.tests)
        for variable, value in one.variables.items()
        if variable in other.variables
    }
    return State(variables, one.tests.merged(other.tests))
