"""Gives expressions their intervals and pointers. Each access on the way must be aligned, and inside its object.

An expression changes no variable that is followed: one that would is left unproved, unless it is a whole statement.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from clmagic.language.analysis import builtins, intervals, samplers
from clmagic.language.analysis.accesses import is_selection, subscript_operands
from clmagic.language.analysis.intervals import MIRRORED, Interval, Pointer, Range, Value, exactly
from clmagic.language.analysis.syntax import STEPS, is_pointer, pointee, variable_named
from clmagic.language.read.tree import Node

Known = dict[Node, Value]  # This has the private integers and pointers whose address is never taken.
_MOST_VISITS = 50_000  # Nested conditions and calls are each read more than once, so the work needs a limit.


class Unproved(Exception):
    """The launch may be fine, but only its bounds checks can tell."""


class IntervalEvaluator:
    """Evaluates expressions on intervals. `enter` gives the result of one of the user's functions."""

    def __init__(self, launched: Range, enter: Callable[[Node, Sequence[Value]], Value]) -> None:
        self._range, self._enter = launched, enter
        self._visits = 0

    def value(self, node: Node, known: Known) -> Value:
        """The node's value, after the implicit conversions around it."""
        self._visits += 1
        if self._visits > _MOST_VISITS:
            raise Unproved
        return intervals.convert(intervals.convert(self._own_value(node, known), node.type), node.converted)

    def integer(self, node: Node, known: Known) -> Interval:
        if not isinstance(value := self.value(node, known), Interval):
            raise Unproved
        return value

    def assuming(self, condition: Node, holds: bool, known: Known) -> Known | None:
        """What is known where the condition `holds`, or where it fails. None if that never happens."""
        node = condition.bare
        if node.type.kind == "vector":  # Every operand is evaluated, whatever its lanes hold.
            self.value(node, known)
            return known
        if (node.kind, node.operator) == ("unary", "!"):
            return self.assuming(node.children[0], not holds, known)
        if node.kind == "binary" and node.operator in ("&&", "||"):
            (first, second), goes_on = node.children, node.operator == "&&"
            between = self.assuming(first, goes_on, known)
            after = None if between is None else self.assuming(second, holds, between)
            return after if holds == goes_on else merged(self.assuming(first, holds, known), after)
        if node.kind == "binary" and node.operator in intervals.OPPOSITE:
            return self._compared(node, node.operator if holds else intervals.OPPOSITE[node.operator], known)
        value = self.value(condition, known)
        is_ruled_out = isinstance(value, Interval) and not intervals.satisfying(value, ("==", "!=")[holds], exactly(0))
        return None if is_ruled_out else known

    def _compared(self, node: Node, comparison: str, known: Known) -> Known | None:
        left, right = [self.value(side, known) for side in node.children]
        if not isinstance(left, Interval) or not isinstance(right, Interval):
            return known
        narrowed = dict(known)
        sides = [(left, comparison, right), (right, MIRRORED.get(comparison, comparison), left)]
        for side, (own, relation, other) in zip(node.children, sides, strict=True):
            if (part := intervals.satisfying(own, relation, other)) is None:
                return None
            if (variable := variable_named(side)) and known.get(variable) == own:  # No conversion has changed it.
                narrowed[variable] = part
        return narrowed

    def assigned(self, node: Node, before: Value, known: Known) -> Value:
        """What an assignment, `++` or `--` stores in a target that held `before`."""
        target = node.children[0].type
        if node.kind == "unary":
            after = _combined(node.operator[-1], node.children[0], before, exactly(1))
        else:
            after = self.value(node.children[1], known)
            after = after if node.operator == "=" else _combined(node.operator[:-1], node.children[0], before, after)
        return intervals.convert(after, target)

    def _own_value(self, node: Node, known: Known) -> Value:
        kind, children = node.kind, node.children
        if node.value is not None:
            return exactly(node.value)
        if kind == "name" and node.declaration in known:
            return known[node.declaration]
        if kind == "name" or is_selection(node):
            touched = self._touch(self._place(node, known), node.type.size, _alignment(node))
            return touched if node.type.kind == "array" else None
        if kind == "assign" or node.operator in STEPS:
            target = children[0]
            self._touch(self._place(target, known), target.type.size, _alignment(target), writes=True)
            self.assigned(node, None, known)
            return None
        if kind in ("paren", "cast"):
            return self.value(children[0], known)
        if kind == "conditional":
            ways = [(self.assuming(children[0], holds, known), children[2 - holds]) for holds in (True, False)]
            values = [self.value(branch, there) for there, branch in ways if there is not None]
            return intervals.either(values[0], values[-1]) if values else None
        if kind == "unary":
            return self._unary(node, known)
        if kind == "binary":
            return self._binary(node, known)
        if kind == "call":
            return self._call(node, [self.value(child, known) for child in children])
        if kind not in ("literal", "string", "sizeof", "compound", "list"):
            raise Unproved
        for child in children:
            self.value(child, known)
        return None

    def _unary(self, node: Node, known: Known) -> Value:
        if node.operator == "&":
            return self._place(node.children[0], known)
        operand = self.value(node.children[0], known)
        if node.operator == "!":
            return Interval(0, 1)
        return _combined(node.operator, node, exactly(0), operand) if node.operator in ("+", "-") else None

    def _binary(self, node: Node, known: Known) -> Value:
        if node.operator in ("&&", "||") and node.type.kind != "vector":
            self.assuming(node, True, known)
            return Interval(0, 1)
        left, right = [self.value(child, known) for child in node.children]
        if node.operator == ",":
            return right
        if node.operator in intervals.OPPOSITE:
            return Interval(0, 1)
        if node.operator == "+" and isinstance(right, Pointer):
            left, right = right, left
        return _combined(node.operator, node, left, right)

    def _call(self, call: Node, arguments: list[Value]) -> Value:
        name = call.name
        if call.declaration:
            return self._enter(call.declaration, arguments)
        is_unclamped = builtins.is_sampled(call) and not samplers.clamps(call.children[1])
        if (touches := builtins.touches(call)) is None or builtins.image_lengths(call) or is_unclamped:
            raise Unproved
        for touch in touches:
            pointer = arguments[touch.pointer]
            if touch.offset is not None and isinstance(pointer, Pointer):
                element = pointee(call.children[touch.pointer].converted).size
                count = arguments[touch.offset]
                pointer = pointer.moved(count, touch.stride * element) if isinstance(count, Interval) else None
            self._touch(pointer, touch.nbytes, touch.align, writes=touch.writes)
        numbers = [each for each in arguments if isinstance(each, Interval)]
        if not numbers or len(numbers) != len(arguments):
            return None
        if builtins.named(name).kind is builtins.Kind.WORK_ITEM and numbers[0].low == numbers[0].high:
            return self._range.answer(name, numbers[0].low)
        if name == "clamp" and numbers[1].high <= numbers[2].low:
            value, least, most = numbers
            return Interval(min(max(value.low, least.low), most.low), min(max(value.high, least.high), most.high))
        return intervals.calculate(name, numbers[0], numbers[1], 0) if name in ("min", "max") else None

    def _place(self, node: Node, known: Known) -> Value:
        """Where the object that the node stands for lies. A row or a field is an object of its own."""
        node = node.bare
        if node.kind == "name" and node.declaration in known:
            raise Unproved
        if not is_selection(node):
            if node.kind != "name":
                self.value(node, known)
            return Pointer(node.type.size, node.type.space != "constant" and not node.type.const, align=node.type.align)
        whole, index = subscript_operands(node) if node.kind == "subscript" else (node.children[0], None)
        count = self.integer(index, known) if index else exactly(0)
        if node.kind in ("unary", "subscript") and is_pointer(whole.type):
            pointer = self.value(whole, known)
            return pointer.moved(count, node.type.size) if isinstance(pointer, Pointer) and node.type.size else None
        if index and not count.within(Interval(0, whole.type.length - 1)):
            raise Unproved
        ctype = pointee(whole.type) if node.operator == "->" else whole.type
        where = self.value(whole, known) if node.operator == "->" else self._place(whole, known)
        owner = self._touch(where, ctype.size, ctype.align)
        offsets = [field.offset for field in ctype.fields if field.name == node.name] or [1 if ctype.fields else 0]
        return Pointer(node.type.size, owner.writable, align=math.gcd(owner.align, node.type.align, *offsets))

    @staticmethod
    def _touch(pointer: Value, nbytes: int, align: int, *, writes: bool = False) -> Pointer:
        """The object of `nbytes` at the pointer, which is what an array there decays to."""
        if not isinstance(pointer, Pointer) or not pointer.offset.within(Interval(0, pointer.size - nbytes)):
            raise Unproved
        if pointer.align % align or (writes and not pointer.writable):
            raise Unproved
        return Pointer(nbytes, pointer.writable, align=pointer.align)


def _alignment(place: Node) -> int:
    """What an access needs. Lanes of a vector need nothing beyond what the vector does."""
    return 1 if place.bare.kind == "swizzle" else place.type.align


def merged(one: Known | None, other: Known | None) -> Known | None:
    """What is known where two ways meet. None is a way that is never taken."""
    if one is None or other is None:
        return other if one is None else one
    return {variable: intervals.either(value, other[variable]) for variable, value in one.items() if variable in other}


def _combined(operation: str, result: Node, left: Value, right: Value) -> Value:
    if not isinstance(right, Interval):
        return None
    if isinstance(left, Pointer) and operation in ("+", "-") and result.type.kind == "pointer":
        stride = pointee(result.type).size
        return left.moved(right, stride if operation == "+" else -stride) if stride else None
    return intervals.calculate(operation, left, right, 8 * result.type.size) if isinstance(left, Interval) else None
