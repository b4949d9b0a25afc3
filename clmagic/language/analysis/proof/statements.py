"""Follows a kernel once for all its work-items, with an interval for each integer.

It takes branches, calls, and `for` loops that count. Any other loop or jump leaves the launch unproved.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from clmagic.language.analysis import intervals
from clmagic.language.analysis.calls import summary_of
from clmagic.language.analysis.counters import Counter, find_counter
from clmagic.language.analysis.intervals import Interval, Pointer, Range, Value, exactly
from clmagic.language.analysis.proof.expressions import IntervalEvaluator, Known, Unproved, merged
from clmagic.language.analysis.syntax import changed_variable, innermost
from clmagic.language.read.tree import Node


def iterations(kernel: Node, launched: Range, arguments: Sequence[Value]) -> int | None:
    """The most iterations of loops that a work-item can run. None unless no access can stray, and every loop ends."""
    walk = _Walk(launched)
    try:
        walk.call(kernel, list(map(_as_aligned, kernel.parameters, arguments)))
    except (Unproved, RecursionError):
        return None
    return walk.iterations


def _as_aligned(parameter: Node, value: Value) -> Value:
    """Binding aligns an array for every access that the kernel makes. A driver aligns local memory only by its type."""
    element = parameter.type.element
    is_local = element is not None and innermost(element).space == "local"
    return value._replace(align=element.align) if element and is_local and isinstance(value, Pointer) else value


class _Walk:
    def __init__(self, launched: Range) -> None:
        self.iterations = 0
        self._expressions = IntervalEvaluator(launched, self.call)
        self._repeats = 1  # The loops around the current statement repeat it this often.
        self._calls: list[tuple[Node, list[Value]]] = []  # These calls are under way, and may return these values.

    def call(self, function: Node, arguments: Sequence[Value]) -> Value:
        is_recursive = any([function is other for other, _ in self._calls])
        if is_recursive or not function.body or len(arguments) != len(function.parameters):
            raise Unproved
        self._calls.append((function, []))
        known: Known = {}
        for parameter, value in zip(function.parameters, arguments, strict=True):
            known = self._declared(parameter, value, known)
        runs_off = self._statement(function.body, known) is not None
        _, results = self._calls.pop()
        return functools.reduce(intervals.either, results) if results and not runs_off else None

    def _declared(self, variable: Node, value: Value, known: Known) -> Known:
        ctype = variable.type
        is_plain = ctype.space == "private" and not ctype.volatile and variable not in self._addressed_here
        if not is_plain or not (ctype.kind == "pointer" or intervals.any_of(ctype)):
            return known
        return {**known, variable: intervals.convert(value, ctype)}

    @property
    def _addressed_here(self) -> set[Node]:
        return summary_of(self._calls[-1][0]).addressed

    def _statement(self, node: Node, known: Known | None) -> Known | None:
        """What is known after a statement. It is None if no work-item gets there."""
        kind, children = node.kind, node.children
        if known is None or kind in ("break", "continue"):  # What a loop changes is forgotten after it anyway.
            return None
        if kind in ("block", "declarations", "attributed") or (kind, node.operator) == ("binary", ","):
            for child in children if kind != "attributed" else children[-1:]:
                known = self._statement(child, known)
            return known
        if kind == "variable":
            return self._declared(node, self._expressions.value(children[0], known) if children else None, known)
        if kind == "if":
            then, otherwise = [self._expressions.assuming(children[0], holds, known) for holds in (True, False)]
            then = self._statement(children[1], then)
            return merged(then, self._statement(children[2], otherwise) if children[2:] else otherwise)
        if kind == "for":
            return self._loop(node, known)
        if kind == "return":
            self._calls[-1][1].append(self._expressions.value(children[0], known) if children else None)
            return None
        if (variable := changed_variable(node)) and variable in known:
            return {**known, variable: self._expressions.assigned(node, known[variable], known)}
        if kind not in ("empty", "typedef", "record", "enum"):
            self._expressions.value(node, known)
        return known

    def _loop(self, loop: Node, before: Known) -> Known:
        start, condition, _, body = loop.children
        counter, known = find_counter(loop, self._addressed_here), self._statement(start, before)
        if counter is None or known is None or not isinstance(first := known.get(counter.variable), Interval):
            raise Unproved
        forgotten = {each: intervals.any_of(each.type) if each in counter.unsteady else known[each] for each in known}
        values, trips = self._counted(counter, first, forgotten)
        repeats, self._repeats = self._repeats, self._repeats * trips
        self.iterations += self._repeats
        self._statement(body, self._expressions.assuming(condition, True, {**forgotten, counter.variable: values}))
        self._repeats = repeats
        return forgotten

    def _counted(self, counter: Counter, first: Interval, known: Known) -> tuple[Interval, int]:
        """An interval with the counter's values in the body, and the most of them that one work-item goes through."""
        if counter.is_linear:
            step = self._expressions.integer(counter.step, known) if counter.step else exactly(1)
            if not (counting := counter.counting(first, self._expressions.integer(counter.end, known), step)):
                raise Unproved
            return counting.values, counting.trips.high
        own, compared = intervals.any_of(counter.variable.type), intervals.any_of(counter.use.converted)
        if not own or not compared or not first.within(compared) or (trips := counter.most_trips) is None:
            raise Unproved
        doubles = counter.operator in ("<<=", "*=")
        return Interval(first.low, own.high) if doubles else Interval(min(first.low, 0), first.high), trips
