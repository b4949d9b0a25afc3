"""Finds which accesses can happen between the same two barriers.

A read of local memory that shares no phase with a write cannot race, and need not be recorded. In a tiled product,
that is nearly every access.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from clmagic.language.analysis.builtins import is_barrier
from clmagic.language.analysis.survey import Survey
from clmagic.language.analysis.syntax import LOOPS, callee
from clmagic.language.read.tree import Node

LOCAL_FENCE, GLOBAL_FENCE = 1, 2  # These are the front end's values of the flags.
Starts = frozenset[Node]


class Phases:
    """A phase is known by the barrier that starts it, or by the kernel. Only barriers for local memory count."""

    def __init__(self, kernel: Node, surveys: Mapping[Node, Survey]) -> None:
        self._starts: defaultdict[Node, set[Node]] = defaultdict(set)
        self._grouped = {node for survey in surveys.values() for node in survey.with_barrier}
        self._jumps: list[Starts] = []  # Some statement was left early in these phases.
        self._cases: list[Starts] = []  # Each `switch` around this place began in these phases.
        self._results: dict[tuple[Node, Starts], Starts] = {}
        self._is_known = not any([survey.labels for survey in surveys.values()])
        self._call(kernel, frozenset([kernel]))

    def may_share(self, one: Node, other: Node) -> bool:
        return not self._is_known or bool(self._starts[one] & self._starts[other])

    def _call(self, function: Node, now: Starts) -> Starts:
        if (function, now) not in self._results:
            self._results[function, now] = frozenset()  # A recursive call finds this.
            outer, self._jumps = self._jumps, []
            self._results[function, now] = self._run(function.children[-1], now).union(*self._jumps)
            self._jumps = outer
        self._is_known &= bool(self._results[function, now])
        return self._results[function, now]

    def _run(self, node: Node, now: Starts) -> Starts:
        """Gives the phases that may follow a statement."""
        kind, children = node.kind, node.children
        if kind in ("case", "default"):
            return self._run(children[-1], now | self._cases[-1])
        if kind in ("block", "attributed"):
            for child in children:
                now = self._run(child, now)
            return now
        if kind == "if":
            now = self._run(children[0], now)
            return self._run(children[1], now) | (self._run(children[2], now) if children[2:] else now)
        if kind == "switch":
            self._cases.append(now := self._run(children[0], now))
            earlier, after = len(self._jumps), self._run(children[1], now)
            return after.union(self._cases.pop(), *self._jumps[earlier:])
        after = self._loop(node, now) if kind in LOOPS else self._expression(node, now)
        if kind in ("break", "continue", "return"):
            self._jumps.append(after)
        return after

    def _loop(self, loop: Node, now: Starts) -> Starts:
        earlier, before = len(self._jumps), None
        while now != before:
            before = now
            for part in loop.children:
                now |= self._run(part, now)
            now = now.union(*self._jumps[earlier:])
        return now

    def _expression(self, node: Node, now: Starts) -> Starts:
        if is_barrier(node) and (node.children[0].value or 0) & LOCAL_FENCE:
            self._mark(node, now)
            return frozenset([node])
        self._is_known &= not any([each.kind == "block" and each in self._grouped for each in node.walk()])
        calls = [called for each in node.walk() if (called := callee(each))]
        if len(calls) == 1 and callee(node):
            self._mark(node, now)
            return self._call(calls[0], now)
        while now != (after := now.union(*[self._call(called, now) for called in calls])):
            now = after
        self._mark(node, now)
        return now

    def _mark(self, node: Node, now: Starts) -> None:
        for each in node.walk():
            self._starts[each] |= now
