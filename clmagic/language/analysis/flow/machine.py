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
    FlowValue,
    State,
    Symbols,
    maybe_uniform,
    widened,
)
from clmagic.language.read.tree import Node, Type

EXITS = ("return", "break", "continue")


class TooHard(Exception):
    """The kernel is recursive, or following it would take time out of proportion to its length."""


@dataclass
class Store:
    """A store to global or local memory in the source, over all the times that it was run."""

    regions: set[Node] = field(default_factory=set)
    spread: int = 0  # These are the sources of its address, and of the conditions around it.
    value: int = 0  # These are the sources of what it stores.
    updates: bool = False  # It stores something that was computed from what was there.


class Machine:
    """The state of the run, and then what it has found.

    `control` is the control dependence of the current statement: the sources of the conditions around it. `cause` is
    the innermost of those conditions that splits a group, and `exit_causes` has the first under which some work-items
    left by each kind of exit. `effects` counts stores, accesses and calls, so that a caller can tell whether an
    expression had any. `dependence` has the sources of every address, branch and integer divisor.
    """

    def __init__(self, in_memory: Set[Node], budget: int, uniform: Container[Node]) -> None:
        self.symbols = Symbols()
        self.memory = Memory(self.symbols)
        self.state = State()
        self.control = 0
        self.cause: Node | None = None
        self.exit_causes: dict[str, Node] = {}
        self.parted: frozenset[str] = frozenset()  # The kinds of jump that only a part of a group may have taken.
        self.depth = 0  # This many calls are under way, counting the kernel's own.
        self.effects = 0
        self.budget = budget
        self.in_memory, self._uniform = in_memory, uniform

        self.dependence = 0
        self.bounds_tests = False
        self.splitting: set[Node | None] = set()  # The statements and operators whose test is VARYING.
        self.varying_copies: set[Node] = set()  # These asynchronous copies have an argument that is VARYING.
        self.dimensions: set[int] = set()
        self.barriers: dict[Node, Node] = {}  # Each divergent barrier has the condition that makes it so.
        self.stores: dict[Node, Store] = {}
        self.targets: dict[Node, int] = {}  # For each pointer expression, the regions that it may point into.
        self.data_accesses: set[Node] = set()  # Their addresses depend on an array's contents.
        self.divergent_accesses: set[Node] = set()  # Only some of a group make them, or they follow such a barrier.
        self.has_diverged = False  # This run has passed a divergent barrier.
        self.tests: dict[Node, set[int | None]] = {}  # `tested` records each comparison's symbols here.
        self.counted: dict[Node, int | None] = {}  # For the test of a loop that counts, the symbol of its trip count.

    def regions_behind(self, pointer: Node) -> list[Region]:
        """The regions that an expression may point into. There are none if that is unknown, or if it never runs."""
        return list(self.memory.targets(FlowValue(targets=self.targets.get(pointer, 0))))

    def spend(self, steps: int) -> None:
        self.budget -= steps
        if self.budget < 0:
            raise TooHard

    def has_address(self, variable: Node) -> bool:
        ctype = variable.type
        return variable in self.in_memory or ctype.kind == "array" or ctype.space in ("global", "local", "constant")

    @property
    def running(self) -> int:
        """The control dependence of the current statement, including that of the exits before it."""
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

    def depend_on(self, value: FlowValue) -> None:
        """Note that an address, a branch or an integer divisor depends on this value."""
        self.dependence |= value.sources
        self.effects += 1

    def note_test(self, test: Node, condition: FlowValue) -> None:
        if condition.sources & VARYING:
            self.splitting.add(test.parent)

    def branch_on(self, condition: FlowValue) -> None:
        self.depend_on(condition)
        self.bounds_tests |= bool(condition.sources & COMPARED)

    def tested(self, test: Node, sources: int, symbol: int | None) -> int:
        """Record a comparison, which is uniform in any group where the value with this symbol is. Gives its sources.

        A test that was given as `uniform` is taken to be so, to find out which barriers depend on it.
        """
        self.tests.setdefault(test, set()).add(symbol)
        return sources & ~(PER_ITEM | BOUNDED) if test in self._uniform else sources

    def assign(self, variable: Node, value: FlowValue) -> None:
        value = value.depending_on(self.running)
        if variable.type.fields:  # It is unknown which of the fields differs between work-items.
            value = FlowValue(maybe_uniform(value.sources), value.targets)
        self.state.variables[variable] = value

    def follow(self, pointer: FlowValue, target: Type, access: Node) -> FlowValue:
        """The address of the `target` that the expression `access` reaches through a pointer."""
        if pointer.sources & DATA:
            self.data_accesses.add(access)
        if self.has_diverged or self.divergence():
            self.divergent_accesses.add(access)
        if not pointer.targets:
            pointer = FlowValue(pointer.sources, self.memory.anywhere(target.space))
        self.depend_on(pointer)
        self.memory.align(pointer, target.align)
        return pointer

    def moved(self, pointer: FlowValue, index: FlowValue, stride: int) -> FlowValue:
        """The value of `pointer + index`, for elements of `stride` bytes."""
        self.dependence |= index.sources
        sources = pointer.sources | widened(index.sources)
        if index.symbol == 0:
            return FlowValue(sources, pointer.targets, pointer.symbol, pointer.offset + index.offset * stride)
        return FlowValue(
            sources, pointer.targets, self.symbols.of(pointer.symbol, index.symbol, stride), pointer.offset
        )

    def load(self, location: Location, ctype: Type) -> FlowValue:
        value = self.memory.load(location, self.state)
        may_point = ctype.kind == "pointer" or any([each.type.kind == "pointer" for each in ctype.fields])
        if may_point and not all([region.is_private for region in self.memory.targets(location.address)]):
            return FlowValue(value.sources, self.memory.anywhere())
        return FlowValue(value.sources, value.targets | self.memory.escaped) if may_point else value

    def store(self, location: Location, value: FlowValue, node: Node, *, updates: bool = False) -> None:
        """Carry out a plain store by `node`, which may race with those of other work-items to the same place."""
        running = self.running | (VARYING if self.depth > 1 else 0)  # Perhaps only some work-items made the call.
        self.memory.store(location, value.depending_on(running), self.state)
        self.effects += 1
        if shared := [region.node for region in self.memory.targets(location.address) if not region.is_private]:
            store = self.stores.setdefault(node, Store())
            store.regions.update(shared)
            store.spread |= (widened(location.address.sources) | running) & (ITEM | MAYBE_ITEM | GROUP | BOUNDED)
            store.value |= value.sources & (PER_ITEM | GROUP)
            store.updates |= updates
