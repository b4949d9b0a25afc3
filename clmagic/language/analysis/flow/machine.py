"""The state of one abstract run of a kernel, and what the run has found."""

from __future__ import annotations

from collections.abc import Container, Set
from dataclasses import dataclass, field

from clmagic.language.analysis.flow.memory import Location, Memory, Region
from clmagic.language.analysis.flow.values import (
    BOUNDED,
    COMPARED,
    DATA,
    DIVERGENT,
    GROUP,
    ITEM,
    MAYBE_ITEM,
    PER_ITEM,
    VARYING,
    State,
    Symbols,
    Value,
    blurred,
    doubted,
)
from clmagic.language.tree import Node, Type

EXITS = ("return", "break", "continue")


class TooHard(Exception):
    """The kernel is recursive, or following it would take time out of proportion to its length."""


@dataclass
class Store:
    """A store to global or local memory in the source, over all the times that it was run."""

    regions: set[Node] = field(default_factory=set)
    spread: int = 0  # the sources of its address, and of the conditions around it
    value: int = 0  # the sources of what it stores
    updates: bool = False  # it stores something that was computed from what was there


class Machine:
    """`control` has the sources of the conditions around the current statement, as `values.control` gives them.

    `cause` is the innermost of those conditions that splits a group, and `exit_causes` has the first under which
    some work-items left by each kind of exit. `effects` counts what it would matter to skip.
    """

    def __init__(self, in_memory: Set[Node], budget: int, uniform: Container[Node]) -> None:
        self.symbols = Symbols()
        self.memory = Memory(self.symbols)
        self.state = State()
        self.control = 0
        self.cause: Node | None = None
        self.exit_causes: dict[str, Node] = {}
        self.parted: frozenset[str] = frozenset()  # The kinds of jump that only a part of a group may have taken.
        self.depth = 0  # of calls, where the kernel's own body is 1
        self.effects = 0
        self.budget = budget
        self.in_memory, self._uniform = in_memory, uniform

        self.steering = 0
        self.bounds_tests = False
        self.splitting: set[Node | None] = set()  # The statements and operators whose test is VARYING.
        self.dimensions: set[int] = set()
        self.barriers: dict[Node, Node] = {}  # the divergent ones, each with the condition that makes it so
        self.stores: dict[Node, Store] = {}
        self.targets: dict[Node, int] = {}  # For each pointer expression, the regions that it may point into.
        self.data_accesses: set[Node] = set()  # those whose address depends on an array's contents
        self.divergent_accesses: set[Node] = set()  # those that only some of a group make, or after such a barrier
        self.has_diverged = False  # whether this run has passed a divergent barrier
        self.tests: dict[Node, set[int | None]] = {}  # see `tested`
        self.counted: dict[Node, int | None] = {}  # For the test of a loop that counts, the symbol of its trip count.

    def regions_behind(self, pointer: Node) -> list[Region]:
        """The regions that an expression may point into. There are none if that is unknown, or if it never runs."""
        return list(self.memory.targets(Value(targets=self.targets.get(pointer, 0))))

    def spend(self, steps: int) -> None:
        self.budget -= steps
        if self.budget < 0:
            raise TooHard

    def has_address(self, variable: Node) -> bool:
        ctype = variable.type
        return variable in self.in_memory or ctype.kind == "array" or ctype.space in ("global", "local", "constant")

    @property
    def running(self) -> int:
        """Who runs the current statement."""
        variables = self.state.variables
        left = variables["return"].sources | variables["break"].sources | variables["continue"].sources
        return self.control | left | (VARYING if self.parted else 0)

    def divergence(self) -> Node | None:
        """The condition by which only some of a group run the current statement, if there is one."""
        if self.control & DIVERGENT and self.cause:
            return self.cause
        for kind in EXITS:
            if self.state.variables[kind].sources & DIVERGENT and kind in self.exit_causes:
                return self.exit_causes[kind]
        return None

    def steer(self, value: Value) -> None:
        self.steering |= value.sources
        self.effects += 1

    def note_test(self, test: Node, condition: Value) -> None:
        if condition.sources & VARYING:
            self.splitting.add(test.parent)

    def branch_on(self, condition: Value) -> None:
        self.steer(condition)
        self.bounds_tests |= bool(condition.sources & COMPARED)

    def tested(self, test: Node, sources: int, symbol: int | None) -> int:
        """Record a comparison, which is uniform in any group where the value with this symbol is. Gives its sources.

        A test that was given as `uniform` is taken to be so, to find out which barriers depend on it.
        """
        self.tests.setdefault(test, set()).add(symbol)
        return sources & ~(PER_ITEM | BOUNDED) if test in self._uniform else sources

    def assign(self, variable: Node, value: Value) -> None:
        value = value.depending_on(self.running)
        if variable.type.fields:  # which of the fields differs between work-items is not followed
            value = Value(doubted(value.sources), value.targets)
        self.state.variables[variable] = value

    def follow(self, pointer: Value, target: Type, access: Node) -> Value:
        """The address of the `target` that the expression `access` reaches through a pointer."""
        if pointer.sources & DATA:
            self.data_accesses.add(access)
        if self.has_diverged or self.divergence():
            self.divergent_accesses.add(access)
        if not pointer.targets:
            pointer = Value(pointer.sources, self.memory.anywhere(target.space))
        self.steer(pointer)
        self.memory.align(pointer, target.align)
        return pointer

    def moved(self, pointer: Value, index: Value, stride: int) -> Value:
        """`pointer + index`, for elements of `stride` bytes."""
        self.steering |= index.sources
        sources = pointer.sources | blurred(index.sources)
        if index.symbol == 0:
            return Value(sources, pointer.targets, pointer.symbol, pointer.offset + index.offset * stride)
        return Value(sources, pointer.targets, self.symbols.of(pointer.symbol, index.symbol, stride), pointer.offset)

    def load(self, location: Location, ctype: Type) -> Value:
        value = self.memory.load(location, self.state)
        may_point = ctype.kind == "pointer" or any([each.type.kind == "pointer" for each in ctype.fields])
        if may_point and not all([region.is_private for region in self.memory.targets(location.address)]):
            return Value(value.sources, self.memory.anywhere())
        return Value(value.sources, value.targets | self.memory.escaped) if may_point else value

    def store(self, location: Location, value: Value, node: Node, *, updates: bool = False) -> None:
        """A plain store by `node`, which races with those of other work-items to the same place."""
        running = self.running | (VARYING if self.depth > 1 else 0)  # Perhaps only some work-items made the call.
        self.memory.store(location, value.depending_on(running), self.state)
        self.effects += 1
        if shared := [region.node for region in self.memory.targets(location.address) if not region.is_private]:
            store = self.stores.setdefault(node, Store())
            store.regions.update(shared)
            store.spread |= (blurred(location.address.sources) | running) & (ITEM | MAYBE_ITEM | GROUP | BOUNDED)
            store.value |= value.sources & (PER_ITEM | GROUP)
            store.updates |= updates
