"""What is known about a value, and about all variables at one point of a kernel."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from clmagic.language.tree import Node

# The bits of Value.sources. By-value parameters take those from FIRST_PARAMETER up.
DATA = 1  # the contents of memory that the source does not fix
ITEM = 2  # it differs between the work-items of a group
MAYBE_ITEM = 4  # it might, as `get_global_id(0) / 64` might
GROUP = 8  # it differs between groups
POSITION = 16  # it is computed from a global id, not loaded from one
COMPARED = 32  # it says whether such a position is less or greater than something
BELOW = 64  # it is true for all work-items up to some bound, as `i < n` is
ABOVE = 128  # it is false for those
BOUNDED = 256  # it was set by all work-items up to some bound, and only by those
GROUP_SIZE = 512  # it is computed from the size of a group
ROUNDED = 1024  # it may be a multiple of that size
VARYING = 2048  # nothing shows that it is the same for a whole group, in a kernel that may have races
FIRST_PARAMETER = 4096

PER_ITEM = ITEM | MAYBE_ITEM | BELOW | ABOVE
DIVERGENT = ITEM | BOUNDED  # of a condition under which code runs: some of a group skip that code


class Value(NamedTuple):
    """`sources` are what it may depend on, and `targets` the regions of memory that it may point into, as bits.

    Values with the same `symbol` and `offset` are equal, in one work-item. A constant has the symbol 0, and a
    pointer's offset is in bytes. A symbol of None equals nothing.
    """

    sources: int = 0
    targets: int = 0
    symbol: int | None = None
    offset: int = 0

    def join(self, other: Value) -> Value:
        """A value that may be either."""
        if self == other:
            return self
        same = self.symbol == other.symbol and self.offset == other.offset
        identity = (self.symbol, self.offset) if same else (None, 0)
        return Value(self.sources | other.sources, self.targets | other.targets, *identity)

    def depending_on(self, sources: int) -> Value:
        return Value(self.sources | sources, self.targets, self.symbol, self.offset) if sources else self

    @property
    def vague(self) -> Value:
        return Value(self.sources, self.targets)


NOTHING = Value()


def doubted(sources: int) -> int:
    """The sources of something that is made from a per-item value, but may well be the same for a whole group."""
    return sources & ~(PER_ITEM | BOUNDED) | MAYBE_ITEM if sources & PER_ITEM else sources & ~BOUNDED


def blurred(sources: int) -> int:
    """The sources of something that is computed from a truth value, so that we lose track of who has which."""
    return sources & ~(BELOW | ABOVE) | ITEM if sources & (BELOW | ABOVE) else sources


def control(condition: int, outcome: bool) -> int:
    """Who runs the code that a condition with these sources guards."""
    many, few = (BELOW, ABOVE) if outcome else (ABOVE, BELOW)
    kept = condition & (ITEM | MAYBE_ITEM | GROUP | BOUNDED | VARYING)
    return kept | (BOUNDED if condition & many else 0) | (ITEM if condition & few else 0)


class Symbols:
    """Numbers for values: a new one for each unknown, and the same one for the same computation."""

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
        """What `of` was given for this symbol; empty for an unknown."""
        return self._computations.get(symbol, ())


@dataclass(slots=True)
class State:
    """`variables` also says, under "return", "break" and "continue", who is left after such a statement.

    `stored` has the bytes that this work-item has surely written, as a mask for each symbol of an address.
    A state that is not `live` is that of code which cannot be reached.
    """

    variables: dict[Node | str, Value] = field(default_factory=dict)
    stored: dict[int, int] = field(default_factory=dict)
    live: bool = False

    def copy(self) -> State:
        return State(self.variables.copy(), self.stored.copy(), self.live)

    def absorb(self, other: State) -> bool:
        """Allow for `other` too. Says whether that changed anything."""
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
