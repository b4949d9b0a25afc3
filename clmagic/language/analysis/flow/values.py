"""What is known about a value, and about all variables at one point of a kernel."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from clmagic.language.read.tree import Node

# These are the bits of a value's `sources`. By-value parameters take the bits from FIRST_PARAMETER up.
DATA = 1  # The value depends on the contents of memory that the source does not fix.
ITEM = 2  # It very likely differs between the work-items of a group. Warnings rest on this.
MAYBE_ITEM = 4  # It is computed from an id, but may be equal throughout a group, as `get_global_id(0) / 64` may.
GROUP = 8  # It differs between groups.
POSITION = 16  # It is computed from a global id, and not loaded from an address that is.
COMPARED = 32  # It says whether such a position is less or greater than something.
BELOW = 64  # It is true for all work-items up to some bound, as `i < n` is.
ABOVE = 128  # It is false for all work-items up to some bound.
BOUNDED = 256  # It was set by all work-items up to some bound, and only by those.
GROUP_SIZE = 512  # It is computed from the size of a group.
ROUNDED = 1024  # It may be a multiple of that size.
VARYING = 2048  # It might differ within a group. Without this bit it is uniform for certain, even if there are races.
FIRST_PARAMETER = 4096

PER_ITEM = ITEM | MAYBE_ITEM | BELOW | ABOVE
DIVERGENT = ITEM | BOUNDED  # Some work-items of a group skip the code that runs under such a condition.


class FlowValue(NamedTuple):
    """What is known about a value.

    `sources` has a bit for each thing that it may depend on, and `targets` for each region that it may point into.
    Values with the same `symbol` and `offset` are equal, in one work-item. A constant has the symbol 0, and a
    pointer's offset is in bytes. A symbol of None equals nothing.
    """

    sources: int = 0
    targets: int = 0
    symbol: int | None = None
    offset: int = 0

    def join(self, other: FlowValue) -> FlowValue:
        """A value that may be either."""
        if self == other:
            return self
        same = self.symbol == other.symbol and self.offset == other.offset
        identity = (self.symbol, self.offset) if same else (None, 0)
        return FlowValue(self.sources | other.sources, self.targets | other.targets, *identity)

    def depending_on(self, sources: int) -> FlowValue:
        return FlowValue(self.sources | sources, self.targets, self.symbol, self.offset) if sources else self

    @property
    def without_symbol(self) -> FlowValue:
        """The same, without a symbol, so that it is not known to equal any other value."""
        return FlowValue(self.sources, self.targets)


NOTHING = FlowValue()


def maybe_uniform(sources: int) -> int:
    """The sources of a result that is made from a per-item value, where it is unknown whether it still differs."""
    return sources & ~(PER_ITEM | BOUNDED) | MAYBE_ITEM if sources & PER_ITEM else sources & ~BOUNDED


def widened(sources: int) -> int:
    """The sources of a result that is computed from a comparison, and so no longer splits work-items at a bound."""
    return sources & ~(BELOW | ABOVE) | ITEM if sources & (BELOW | ABOVE) else sources


def control(condition: int, outcome: bool) -> int:
    """The control dependence of code that runs where a condition with these sources has this outcome."""
    many, few = (BELOW, ABOVE) if outcome else (ABOVE, BELOW)
    kept = condition & (ITEM | MAYBE_ITEM | GROUP | BOUNDED | VARYING)
    return kept | (BOUNDED if condition & many else 0) | (ITEM if condition & few else 0)


class Symbols:
    """Gives values numbers: a new one for each unknown, and the same one for the same computation."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._computed: dict[tuple[object, ...], int] = {}
        self._computations: dict[int | None, tuple[object, ...]] = {}

    def fresh(self) -> int:
        return next(self._numbers)

    def of(self, *computation: object) -> int | None:
        if None in computation:
            return None
        if computation not in self._computed:
            self._computed[computation] = symbol = self.fresh()
            self._computations[symbol] = computation
        return self._computed[computation]

    def computation(self, symbol: int | None) -> tuple[object, ...]:
        """What `of` was given for this symbol. It is empty for an unknown."""
        return self._computations.get(symbol, ())


@dataclass(slots=True)
class State:
    """What is known at one point of a function.

    `variables` also has, under "return", "break" and "continue", the sources of the conditions under which
    work-items have left by such a statement.
    `stored` has the bytes that this work-item has surely written, as a mask for each symbol of an address.
    A state that is not `live` is that of code which cannot be reached.
    """

    variables: dict[Node | str, FlowValue] = field(default_factory=dict)
    stored: dict[int, int] = field(default_factory=dict)
    live: bool = False

    def copy(self) -> State:
        return State(self.variables.copy(), self.stored.copy(), self.live)

    def absorb(self, other: State) -> bool:
        """Widen this state to allow for `other` too. Says whether that changed anything."""
        if not other.live:
            return False
        if not self.live:
            self.variables, self.stored, self.live = other.variables.copy(), other.stored.copy(), True
            return True
        changed = False
        if self.variables != other.variables:
            theirs = other.variables
            joined = {name: value.join(theirs[name]) for name, value in self.variables.items() if name in theirs}
            changed, self.variables = joined != self.variables, joined
        if self.stored != other.stored:
            both = {
                symbol: mask & other.stored[symbol] for symbol, mask in self.stored.items() if symbol in other.stored
            }
            changed, self.stored = changed or both != self.stored, both
        return changed
