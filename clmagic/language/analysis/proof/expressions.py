"""Gives expressions their values. Each access on the way must be aligned, and inside its object.

An expression changes no variable that is followed: one that would is left unproved, unless it is a whole statement.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from clmagic.language.analysis import builtins, intervals
from clmagic.language.analysis.accesses import is_part, is_selection, subscript_operands
from clmagic.language.analysis.intervals import Interval, Range
from clmagic.language.analysis.proof import functions
from clmagic.language.analysis.proof.numbers import Number, Tests, Unproved
from clmagic.language.analysis.proof.operators import anything, calculated, converted, lanes_of
from clmagic.language.analysis.proof.values import Lanes, Pointer, State, Value, either, merged
from clmagic.language.analysis.syntax import assigns, innermost, is_pointer, pointee
from clmagic.language.read.tree import Node, Type

Branches = tuple[State | None, State | None]  # What is known where a condition holds, and where it fails.

_INT = Type("scalar", "int", 4, 4)
_ZERO, _ONE = Number.of(0), Number.of(1)
_LANES = {name: lane for names in ("xyzw", ("s0", "s1", "s2", "s3")) for lane, name in enumerate(names)}
_ACCESS_COST, _DIVISION_COST = 8, 10  # in plain operations


class Evaluator:
    """Evaluates expressions for any one work-item. `enter` gives the result of one of the user's functions.

    `work` adds up what they cost, in plain operations such as an addition.
    """

    def __init__(self, launched: Range, enter: Callable[[Node, Sequence[Value], Tests], Value]) -> None:
        self._item, self._enter = functions.WorkItem(launched), enter
        self.work = 0

    def value(self, node: Node, state: State) -> Value:
        """The node's value, after the implicit conversions around it."""
        state.tests.effort.spend()
        self.work += 1 + (node.type.size // 16 if node.type.kind != "array" or node.kind == "list" else 0)
        value = converted(self._own_value(node, state), node.type, state.tests)
        if node.type.name == "bool" and "vector" in (node.converted.kind, node.parent and node.parent.type.kind):
            return None  # In a vector, true is -1.
        return value if node.converted is node.type else converted(value, node.converted, state.tests)

    def branches(self, condition: Node, state: State | None) -> Branches:
        """Evaluate a condition. A way that no work-item takes is None."""
        if state is None:
            return None, None
        node, tests = condition.bare, state.tests
        if node.type.kind == "vector":  # Every operand is evaluated, whatever its lanes hold.
            self.value(node, state)
            return state, state
        if (node.kind, node.operator) == ("unary", "!"):
            holds, fails = self.branches(node.children[0], state)
            return fails, holds
        if node.kind == "binary" and node.operator in ("&&", "||"):
            holds, fails = self.branches(node.children[0], state)
            then, otherwise = self.branches(node.children[1], holds if node.operator == "&&" else fails)
            return (then, merged(fails, otherwise)) if node.operator == "&&" else (merged(holds, then), otherwise)
        if node.kind == "binary" and node.operator in intervals.OPPOSITE:
            (left, right), comparison = [self.value(side, state) for side in node.children], node.operator
        else:
            left, right, comparison = self.value(condition, state), _ZERO, "!="
        if not isinstance(left, Number) or not isinstance(right, Number):
            return state, state
        yes, no = [tests.comparing(left, each, right) for each in (comparison, intervals.OPPOSITE[comparison])]
        return yes and state._replace(tests=yes), no and state._replace(tests=no)

    def assigned(self, node: Node, before: Value, state: State) -> Value:
        """What an assignment, `++` or `--` stores in a target that held `before`."""
        target, is_step = node.children[0].type, node.kind == "unary"
        operator = node.operator[-1] if is_step else node.operator[:-1]
        after = _ONE if is_step else self.value(node.children[1], state)
        if operator:  # clang has converted the right side to the type that the operator works in, except in a shift.
            ctype = target
            if target.kind == "scalar" and not is_step and operator not in ("<<", ">>"):
                ctype = node.children[1].converted
            elif target.kind == "scalar" and target.is_integer and target.size < _INT.size:
                ctype = _INT
            before = converted(before, ctype, state.tests)
            after = self._calculated(operator, before, after, ctype, state.tests)
        return converted(after, target, state.tests)

    def _own_value(self, node: Node, state: State) -> Value:
        kind, children = node.kind, node.children
        if node.value is not None:
            return Number.of(node.value)
        if kind == "name" and node.declaration in state.variables:
            return state.variables[node.declaration]
        if kind in ("paren", "cast"):
            return self.value(children[0], state)
        if kind == "swizzle" and node.operator == "." and _is_in_variable(node, state):
            vector, lane = lanes_of(self.value(children[0], state), children[0].type.length), _LANES.get(node.name)
            return vector[lane] if lane is not None and lane < len(vector) else None
        if kind == "name" or is_selection(node):
            return self._loaded(node, state)
        if assigns(node):
            self._touch(self._place(children[0], state), children[0], state.tests, writes=True)
            self.assigned(node, None, state)
            return None
        if kind == "conditional":
            ways = zip(children[1:], self.branches(children[0], state), strict=True)
            values = [(self.value(branch, there), there.tests) for branch, there in ways if there]
            return either(*values[0], *values[-1]) if values and children[0].type.kind != "vector" else None
        if kind == "unary":
            return self._unary(node, state)
        if kind == "binary":
            return self._binary(node, state)
        if kind == "call":
            return self._call(node, [self.value(child, state) for child in children], state.tests)
        if kind not in ("literal", "string", "sizeof", "compound", "list"):
            raise Unproved
        parts = [self.value(child, state) for child in children]
        numbers = [part if isinstance(part, Number) else None for part in parts]
        is_lane_by_lane = kind == "compound" and node.type.kind == "vector" and len(parts) == node.type.length
        return Lanes(tuple(numbers)) if is_lane_by_lane else None

    def _loaded(self, node: Node, state: State) -> Value:
        """Only memory that the kernel never writes is sure to hold defined values."""
        touched = self._touch(self._place(node, state), node, state.tests)
        if node.type.kind == "array":
            return touched
        return anything(node.type) if node.type.space in ("global", "constant") and not touched.writable else None

    def _unary(self, node: Node, state: State) -> Value:
        if node.operator == "&":
            return self._place(node.children[0], state)
        operand = self.value(node.children[0], state)
        if node.operator == "!":
            return _truth(node)
        if node.operator not in ("+", "-", "~"):
            raise Unproved
        start = converted(Number.of(-(node.operator == "~")), node.type, state.tests)  # ~x is -1 - x.
        return calculated("+" if node.operator == "+" else "-", start, operand, node.type, state.tests)

    def _binary(self, node: Node, state: State) -> Value:
        if node.operator in ("&&", "||") and node.type.kind != "vector":
            self.branches(node, state)
            return _truth(node)
        left, right = [self.value(child, state) for child in node.children]
        if node.operator == ",":
            return right
        if node.operator in (*intervals.OPPOSITE, "&&", "||"):
            return _truth(node)
        return self._calculated(node.operator, left, right, node.type, state.tests)

    def _calculated(self, operator: str, left: Value, right: Value, ctype: Type, tests: Tests) -> Value:
        self.work += _DIVISION_COST * (operator in ("/", "%")) * (ctype.length or 1)
        return calculated(operator, left, right, ctype, tests)

    def _call(self, call: Node, arguments: list[Value], tests: Tests) -> Value:
        if call.declaration:
            return self._enter(call.declaration, arguments, tests)
        self.work += functions.cost(call)
        if (touches := builtins.touches(call)) is None:
            raise Unproved
        for touch in touches:
            pointer = arguments[touch.pointer]
            if touch.offset is not None and isinstance(pointer, Pointer):
                element = pointee(call.children[touch.pointer].converted).size
                count = arguments[touch.offset]
                pointer = pointer.moved(count, touch.stride * element) if isinstance(count, Number) else None
            self.work += _ACCESS_COST
            _require_inside(pointer, touch.nbytes, touch.align, tests, touch.writes)
        return functions.result(call, arguments, self._item, tests)

    def _place(self, node: Node, state: State) -> Value:
        """Where the object that the node stands for lies. A row or a field is an object of its own."""
        node = node.bare
        if node.kind == "name" and node.declaration in state.variables:
            raise Unproved
        if not is_selection(node):
            if node.kind != "name":
                self.value(node, state)
            types = node.type, innermost(node.type)
            is_fixed = node.kind == "string" or any([each.space == "constant" or each.const for each in types])
            return Pointer(node.type.size, not is_fixed, node.type.align)
        whole, index = subscript_operands(node) if node.kind == "subscript" else (node.children[0], None)
        if not isinstance(count := self.value(index, state) if index else _ZERO, Number):
            raise Unproved
        self.work += _ACCESS_COST * (node.type.space in ("global", "constant"))
        if node.kind in ("unary", "subscript") and is_pointer(whole.type):
            pointer = self.value(whole, state)
            return pointer.moved(count, node.type.size) if isinstance(pointer, Pointer) and node.type.size else None
        if index and not state.tests.shows(count, Interval(0, whole.type.length - 1), 2):
            raise Unproved
        ctype = pointee(whole.type) if node.operator == "->" else whole.type
        where = self.value(whole, state) if node.operator == "->" else self._place(whole, state)
        owner = _require_inside(where, ctype.size, ctype.align, state.tests, writes=False)
        offsets = [field.offset for field in ctype.fields if field.name == node.name] or [1 if ctype.fields else 0]
        return Pointer(node.type.size, owner.writable, math.gcd(owner.align, node.type.align, *offsets))

    @staticmethod
    def _touch(pointer: Value, place: Node, tests: Tests, *, writes: bool = False) -> Pointer:
        """Lanes of a vector need no alignment beyond the vector's own."""
        align = 1 if place.bare.kind == "swizzle" else place.type.align
        return _require_inside(pointer, place.type.size, align, tests, writes)


def _require_inside(pointer: Value, nbytes: int, align: int, tests: Tests, writes: bool) -> Pointer:
    """Return the object of `nbytes` at the pointer, which is what an array there decays to."""
    if not isinstance(pointer, Pointer) or pointer.alignment % align or (writes and not pointer.writable):
        raise Unproved
    if not tests.shows(pointer.offset, Interval(0, pointer.size - nbytes), 2):
        raise Unproved
    return Pointer(nbytes, pointer.writable, pointer.alignment)


def _is_in_variable(node: Node, state: State) -> bool:
    """Whether the node is some lanes of a variable that is followed."""
    while is_part(node):
        node = node.children[0]
    return node.kind == "name" and node.declaration in state.variables


def _truth(node: Node) -> Number | None:
    return Number.among(Interval(0, 1)) if node.type.kind == "scalar" else None
