"""Finds where a function's barriers and long loops are, which must be known before it is rewritten."""

from __future__ import annotations

from collections.abc import Mapping

from clmagic.language.analysis.builtins import Kind, builtin
from clmagic.language.analysis.calls import summary_of
from clmagic.language.analysis.counters import Counter, find_counter
from clmagic.language.analysis.syntax import LOOPS, ancestors, body_of, callee
from clmagic.language.read.tree import Node

_MOST_UNWATCHED = 4096  # Loops with constant bounds need not look at the stop flag for this many iterations.


class Survey:
    """The survey of one function. `earlier` has the surveys of its callees, except those that call it back.

    `watched` has the loops and backward gotos that must look at the stop flag. Each of the other sets holds some nodes
    and all their ancestors:

    - `with_barrier` has the calls that the whole group must make, and `with_sub_group` those that a sub-group must.
    - `barrier_control` has the barriers, and the jumps that may skip one.
    - `breakable` has the places that one work-item may leave by itself when the launch is stopped.
    """

    def __init__(self, function: Node, earlier: Mapping[Node, Survey]) -> None:
        self.function, self._earlier = function, earlier
        summary = summary_of(function)
        nodes, self.addressed, self.changed = summary.nodes, summary.addressed, summary.changed
        self.calls, self.labels = summary.calls, summary.labels
        self.counters: dict[Node, Counter] = {}
        self.with_barrier: set[Node] = set()
        self.with_sub_group: set[Node] = set()
        self.breakable: set[Node] = set()
        self.watched: set[Node] = set()
        self.costs: dict[Node, int] = {}  # These nodes run this many iterations of unwatched loops.
        for node in nodes:
            if node.kind == "call":
                self._mark_call(node)
        self._barriers = [node for node in self.with_barrier if node.kind == "call"]
        for node in reversed(nodes):
            self._weigh(node)
        self.barrier_control = set(self.with_barrier)
        for node in nodes:
            if self._barriers and node.kind in ("return", "break", "continue", "goto") and self._passes_barrier(node):
                _mark(self.barrier_control, node)

    @property
    def has_barrier(self) -> bool:
        return self.function in self.with_barrier

    @property
    def may_leave(self) -> bool:
        return bool(self.watched or self.breakable)

    def iteration_cost(self, loop: Node) -> int:
        return 1 + self.costs.get(body_of(loop), 0)

    def repeats_barrier(self, node: Node) -> bool:
        """Whether a loop, or the loop that a backward goto makes, holds a barrier."""
        if node.kind != "goto":
            return node in self.with_barrier
        return any([self.labels[node.name].start <= barrier.start < node.start for barrier in self._barriers])

    def _mark_call(self, call: Node) -> None:
        called = callee(call)
        survey = self._earlier.get(called) if called else None
        if (survey.has_barrier if survey else builtin(call).needs_group) and not _is_dead(call):
            _mark(self.with_barrier, call)
        if survey.with_sub_group if survey else builtin(call).kind is Kind.SUB_GROUP:
            _mark(self.with_sub_group, call)
        if survey and survey.may_leave:
            _mark(self.breakable, call)

    def _weigh(self, node: Node) -> None:
        """Work out a node's cost, and whether it must be watched. Its children must have been weighed already."""
        cost = sum([self.costs.get(child, 0) for child in node.children])
        is_watched = node.kind == "goto" and self.labels[node.name].start < node.start
        if (called := callee(node)) and called in self._earlier:
            cost += self._earlier[called].costs.get(called, 0)
        elif node.kind in LOOPS:
            if counter := find_counter(node, self.addressed):
                self.counters[node] = counter
            trips = counter.most_trips if counter else 1 if node.kind == "do" and node.children[1].value == 0 else None
            is_watched = trips is None or trips * (cost + 1) > _MOST_UNWATCHED
            cost = 0 if trips is None or is_watched else trips * (cost + 1)
        if cost:
            self.costs[node] = min(cost, _MOST_UNWATCHED)
        if is_watched:
            self.watched.add(node)
            if not self.repeats_barrier(node):
                _mark(self.breakable, node)

    def _passes_barrier(self, jump: Node) -> bool:
        around = list(ancestors(jump))
        if jump.kind in ("break", "continue"):
            kinds = LOOPS if jump.kind == "continue" else (*LOOPS, "switch")
            return next(outer for outer in around if outer.kind in kinds) in self.with_barrier
        end = self.labels[jump.name].start if jump.kind == "goto" else self.function.end
        first, last = sorted((jump.start, end))
        in_loop = any([outer.kind in LOOPS and outer in self.with_barrier for outer in around])
        return in_loop or any([first <= barrier.start < last for barrier in self._barriers])


def _mark(marked: set[Node], node: Node | None) -> None:
    while node and node not in marked and node.kind != "program":
        marked.add(node)
        node = node.parent


def _is_dead(node: Node) -> bool:
    """Whether it is in a branch that a constant condition rules out."""
    for outer in ancestors(node):
        condition = outer.children[0].value if outer.kind == "if" and node is not outer.children[0] else None
        if condition is not None and (node is outer.children[1]) != bool(condition):
            return True
        node = outer
    return False
