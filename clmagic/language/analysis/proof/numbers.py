"""The proof's integers. Each is a linear form over unknowns, such as `64 * y + x - 1`, with an interval.

Intervals alone would forget that `i` was made from `x`, and so could not use `x > 0` to prove `u[i - 1]`.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from clmagic.language.analysis import intervals
from clmagic.language.analysis.intervals import MIRRORED, Interval, exactly

_MOST_STEPS = 60_000  # A proof gives up after this many steps, which take a few tenths of a second.
_MOST_TERMS = 8  # A longer form becomes a single unknown.
_MOST_RELATIONS = 12  # Only this many of the latest tests are combined with one another.
_serials = itertools.count()


class Unproved(Exception):
    """The launch may be fine, but only its bounds checks can tell."""


class Unknown:
    """One integer in one work-item's run, such as its id, or a value that it has loaded.

    It lies in `interval`. Each of its `facts` is a sum that it is part of, with an interval that the sum lies in.
    """

    __slots__ = ("facts", "interval", "serial")

    def __init__(self, interval: Interval) -> None:
        self.interval, self.serial = interval, next(_serials)
        self.facts: list[tuple[Terms, Interval]] = []


Terms = tuple[tuple[Unknown, int], ...]  # A sum of unknowns, each with its factor, in the order of their serials.


class Number(NamedTuple):
    """The whole number `terms + constant`, which is also known to lie in `interval`. It never wraps round."""

    terms: Terms
    constant: int
    interval: Interval

    @staticmethod
    def among(interval: Interval) -> Number:
        """A new number, of which only its interval is known."""
        if interval.low == interval.high:
            return Number((), interval.low, interval)
        return Number(((Unknown(interval), 1),), 0, interval)

    @staticmethod
    def of(constant: int) -> Number:
        return Number((), constant, exactly(constant))

    def plus(self, other: Number, factor: int = 1) -> Number:
        """Return `self + factor * other`."""
        interval = _sum(self.interval, _scaled(other.interval, factor))
        terms = _combined(self.terms, 1, other.terms, factor)
        if len(terms) > _MOST_TERMS:
            return Number.among(interval)
        constant = self.constant + factor * other.constant
        return Number(terms, constant, interval if terms else exactly(constant))

    @property
    def divisor(self) -> int:
        """The number is a multiple of this."""
        return math.gcd(self.constant, *[factor for _, factor in self.terms])

    def equals(self, other: Number) -> bool:
        return self[:2] == other[:2]

    def record(self, interval: Interval, *unknowns: Number) -> None:
        """Note that this number lies in `interval` in any run that has one of the `unknowns`, by their definition."""
        for each in unknowns:
            for unknown, _ in each.terms:
                unknown.facts.append((self.terms, _sum(interval, exactly(-self.constant))))


class Effort:
    """Counts the steps of one proof, and ends it when they are too many."""

    steps = 0

    def spend(self) -> None:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise Unproved


class Tests(NamedTuple):
    """What the tests on the way to one place in a kernel have shown: an interval for each of some sums."""

    known: dict[Terms, Interval]
    effort: Effort

    def interval(self, number: Number, depth: int = 0) -> Interval:
        """The number's values here. A greater `depth` combines that many tests and facts, and takes longer."""
        if not number.terms:
            return exactly(number.constant)
        found = _sum(self._of_terms(number.terms, depth), exactly(number.constant))
        # Two intervals with nothing in common mean that no work-item gets here, so either is true.
        return intervals.satisfying(found, "==", number.interval) or number.interval

    def shows(self, number: Number, allowed: Interval, depth: int) -> bool:
        """Whether the number is sure to lie in `allowed`."""
        return number.interval.within(allowed) or any(
            self.interval(number, each).within(allowed) for each in range(depth + 1)
        )

    def assuming(self, number: Number, comparison: str, other: Interval) -> Tests | None:
        """What is known if the number compares so with a value in `other`. None if it never does."""
        if (part := intervals.satisfying(self.interval(number, 1), comparison, other)) is None:
            return None
        if not number.terms:
            return self
        terms, scale = _reduced(number.terms)
        allowed = _divided(_sum(part, exactly(-number.constant)), scale)
        return self._replace(known={**self.known, terms: allowed}) if allowed.low <= allowed.high else None

    def comparing(self, left: Number, comparison: str, right: Number) -> Tests | None:
        """What is known if `left comparison right` holds. None if it never does."""
        tests = self.assuming(left, comparison, self.interval(right))
        tests = tests and tests.assuming(right, MIRRORED.get(comparison, comparison), self.interval(left))
        if tests and left.terms and right.terms:
            return tests.assuming(left.plus(right, -1), comparison, exactly(0))
        return tests

    def merged(self, other: Tests) -> Tests:
        """What is known where two ways meet."""
        both = [terms for terms in self.known if terms in other.known]
        return self._replace(known={terms: intervals.hull(self.known[terms], other.known[terms]) for terms in both})

    def _of_terms(self, terms: Terms, depth: int) -> Interval:
        self.effort.spend()
        found = exactly(0)
        for unknown, factor in terms:
            found = _sum(found, _scaled(self.known.get(((unknown, 1),), unknown.interval), factor))
        if len(terms) > 1:
            reduced, scale = _reduced(terms)
            if allowed := self.known.get(reduced):
                found = intervals.satisfying(found, "==", _scaled(allowed, scale)) or found
        if not depth or not terms:
            return found
        factors = dict(terms)
        relations = [each for each in self.known.items() if len(each[0]) > 1][-_MOST_RELATIONS:]
        for relation, allowed in dict.fromkeys([*relations, *[fact for each in factors for fact in each.facts]]):
            # With `mine * relation` taken from `theirs * terms`, an unknown that both have drops out.
            for mine, theirs in {(factors[unknown], factor) for unknown, factor in relation if unknown in factors}:
                rest = self._of_terms(_combined(terms, theirs, relation, -mine), depth - 1)
                found = intervals.satisfying(found, "==", _divided(_sum(rest, _scaled(allowed, mine)), theirs)) or found
        return found


def _combined(one: Terms, factor: int, other: Terms, other_factor: int) -> Terms:
    """Return `factor * one + other_factor * other`."""
    total = {unknown: factor * each for unknown, each in one}
    for unknown, each in other:
        total[unknown] = total.get(unknown, 0) + other_factor * each
    return tuple(sorted([pair for pair in total.items() if pair[1]], key=lambda pair: pair[0].serial))


def _reduced(terms: Terms) -> tuple[Terms, int]:
    """Return the one form that stands for all multiples of a sum, and the multiple that this is."""
    scale = math.gcd(*[factor for _, factor in terms]) * (1 if terms[0][1] > 0 else -1)
    return tuple([(unknown, factor // scale) for unknown, factor in terms]), scale


def _sum(one: Interval, other: Interval) -> Interval:
    return Interval(one.low + other.low, one.high + other.high)


def _scaled(interval: Interval, factor: int) -> Interval:
    low, high = interval.low * factor, interval.high * factor
    return Interval(low, high) if factor >= 0 else Interval(high, low)


def _divided(interval: Interval, divisor: int) -> Interval:
    """The integers whose product with `divisor` lies in the interval. If there are none, `low` is above `high`."""
    low, high = interval if divisor > 0 else interval[::-1]
    return Interval(-(-low // divisor), high // divisor)
