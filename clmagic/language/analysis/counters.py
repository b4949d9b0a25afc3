"""Recognises loops that count, and says how often they can run, and which values their counters take."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import NamedTuple

from clmagic.language.analysis import intervals
from clmagic.language.analysis.builtins import Kind, builtin
from clmagic.language.analysis.intervals import MIRRORED, Counting, Interval, exactly
from clmagic.language.analysis.syntax import ancestors, body_of, changed_variable, value_range, variable_named
from clmagic.language.read.tree import Node

_UNIT_STEPS = {"++": "+=", "post++": "+=", "--": "-=", "post--": "-="}


class Counter(NamedTuple):
    """A loop of the form `for (...; counter comparison end; counter operator step)`, whose body never sets it.

    `use` is the counter in the comparison. `step` is None for `++` and `--`. `first` is its first value, if that is
    a constant. `unsteady` has every variable that may differ from one iteration to the next.
    """

    variable: Node
    use: Node
    comparison: str
    end: Node
    operator: str
    step: Node | None
    first: int | None
    unsteady: Set[Node]

    @property
    def is_linear(self) -> bool:
        """Whether it goes toward a fixed end in equal steps."""
        toward = self.operator == ("+=" if self.comparison in ("<", "<=") else "-=")
        return toward and all([is_steady(part, self.unsteady) for part in (self.end, self.step) if part])

    def counting(self, first: Interval, end: Interval, step: Interval) -> Counting | None:
        """How a linear loop counts, given the values of its parts. None if it might not end as it should."""
        own, compared = intervals.any_of(self.variable.type), intervals.any_of(self.use.converted)
        allowed = intervals.satisfying(own, "==", compared) if own and compared else None
        return intervals.counting(first, self.comparison, end, step, allowed) if allowed else None

    @property
    def constant_counting(self) -> Counting | None:
        """How it counts, if it is linear and all its parts are constants."""
        step, end = self.step.value if self.step else 1, self.end.value
        if self.first is None or end is None or step is None or not self.is_linear:
            return None
        fits = end in value_range(self.use.converted)
        return self.counting(exactly(self.first), exactly(end), exactly(step)) if fits else None

    @property
    def most_trips(self) -> int | None:
        """A constant that the number of iterations cannot exceed."""
        if counting := self.constant_counting:
            return counting.trips.high
        bits, step, end = 8 * self.variable.type.size, self.step and self.step.value, self.end.bare
        if (self.operator == ">>=" and step in range(1, 8)) or (self.operator == "/=" and step in range(2, 128)):
            ends_at_zero = end.value is not None and end.value >= {">": 0, ">=": 1}.get(self.comparison, 1 << 64)
            return bits if ends_at_zero and self.variable.type.name == self.use.converted.name else None
        if (self.operator, step) in (("<<=", 1), ("*=", 2)) and self.comparison in ("<", "<=") and bits >= 32:
            is_small = end.value in range(1 << 29) if end.value is not None else end.name == "get_local_size"
            is_builtin = end.value is not None or (end.kind == "call" and not end.declaration)
            return bits if is_small and is_builtin and self.first and self.first > 0 else None
        return None


def find_counter(loop: Node, addressed: Set[Node]) -> Counter | None:
    if loop.kind != "for":
        return None
    start, condition, step, body = (child.bare for child in loop.children)
    variable = changed_variable(step)
    if not variable or condition.kind != "binary" or condition.operator not in MIRRORED:
        return None
    (use, end), comparison = condition.children, condition.operator
    if variable_named(use) is not variable:
        use, end, comparison = end, use, MIRRORED[comparison]
    if variable_named(use) is not variable or not _is_private_integer(variable) or not _is_integer(end):
        return None
    inside = [*condition.walk(), *body.walk(), *(step.children[1].walk() if step.kind == "assign" else ())]
    if any([node.kind == "label" or _is_entry(node, loop) for node in inside]):
        return None
    unsteady = {changed_variable(node) or node for node in inside if node.kind == "variable" or changed_variable(node)}
    if variable in unsteady or variable in addressed:
        return None
    operator, amount = (
        (step.operator, step.children[1]) if step.kind == "assign" else (_UNIT_STEPS[step.operator], None)
    )
    if amount and not _is_integer(amount):
        return None
    return Counter(
        variable, use, comparison, end, operator, amount, _first(start, variable), {variable, *unsteady, *addressed}
    )


def is_steady(node: Node, unsteady: Set[Node]) -> bool:
    """Whether an integer expression is the same in each iteration, and can do no harm when evaluated early."""
    if node.value is not None:
        return True
    if not _is_integer(node):
        return False
    if node.kind == "name":
        return bool(node.declaration and _is_private_integer(node.declaration) and node.declaration not in unsteady)
    if node.kind == "binary":
        harmless = node.operator not in ("/", "%") or (node.children[1].value or 0) > 0
    elif node.kind == "call":
        harmless = builtin(node).kind in (Kind.WORK_ITEM, Kind.INDEXING) and not node.declaration
    else:
        harmless = node.kind in ("paren", "cast", "conditional") or node.operator in ("+", "-", "~", "!")
    return harmless and all([is_steady(child, unsteady) for child in node.children])


def interval(node: Node, counters: Mapping[Node, Counter]) -> Interval | None:
    """The values of an integer expression in any launch, where constants, masks and the loops around it bound them."""
    found = None
    if node.value is not None:
        found = exactly(node.value)
    elif node.kind == "paren":
        found = interval(node.children[0], counters)
    elif node.kind == "name":
        found = _counted_interval(node, counters)
    elif node.kind == "binary" and node.operator in ("+", "-", "*", "&"):
        left, right = (interval(child, counters) for child in node.children)
        left = left or (intervals.any_of(node.type) if node.operator == "&" else None)
        found = intervals.calculate(node.operator, left, right, 0) if left and right else None
    types = [intervals.any_of(node.type), intervals.any_of(node.converted)]
    return found if found and all([whole and found.within(whole) for whole in types]) else None


def _counted_interval(name: Node, counters: Mapping[Node, Counter]) -> Interval | None:
    inner = name
    for outer in ancestors(name):
        counter = counters.get(outer)
        if counter and counter.variable is name.declaration and inner is body_of(outer):
            counting = counter.constant_counting
            return counting.values if counting and counting.trips.high else None
        inner = outer
    return None


def _first(start: Node, variable: Node) -> int | None:
    if start.kind == "assign" and start.operator == "=" and changed_variable(start) is variable:
        return start.children[1].value
    return variable.children[0].value if start.children == [variable] and variable.children else None


def _is_entry(node: Node, loop: Node) -> bool:
    """Whether a `switch` outside the loop can jump to this node."""
    if node.kind not in ("case", "default"):
        return False
    return next(outer for outer in ancestors(node) if outer.kind == "switch" or outer is loop) is loop


def _is_integer(node: Node) -> bool:
    return node.type.kind == "scalar" and node.type.is_integer


def _is_private_integer(variable: Node) -> bool:
    ctype = variable.type
    return _is_integer(variable) and ctype.space == "private" and not ctype.volatile and ctype.name != "bool"
