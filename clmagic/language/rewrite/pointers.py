"""Follows each pointer back to its array, so that an access knows which bounds to be held against."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from clmagic.language.analysis.accesses import is_open_ended, is_selection, subscript_operands
from clmagic.language.analysis.builtins import Kind, builtin
from clmagic.language.analysis.syntax import STEPS, callee, is_pointer, pointee, variable_named
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.frame import Frame, address_of
from clmagic.language.rewrite.syntax import sequence, splice

_NULL = "CLMAGIC_NULL"


class Bounded(NamedTuple):
    """C for an expression, and for the bounds that go with it.

    `bounds` has no side effects. Unless `is_settled`, it is right only once `text` has been evaluated.
    """

    text: str
    bounds: str
    is_settled: bool = True


class Pointers:
    """Rewrites expressions of pointer type. `value` rewrites any other, and `call` one of the user's functions."""

    def __init__(self, frame: Frame, value: Callable[[Node], str], call: Callable[[Node], Bounded]) -> None:
        self._frame, self._value, self._call = frame, value, call

    def pointer(self, node: Node) -> Bounded:
        self._frame.catalogue.pieces.add("bounds")
        kind, operator, children = node.kind, node.operator, node.children
        if not is_pointer(node.type) or kind == "literal":
            return self._from_integer(node)
        if node.type.kind == "array":
            return self._decayed(node)
        if kind == "unary" and operator == "&":
            return self._around(node, children[0], self.place(children[0]))
        if kind in ("paren", "cast") or (builtin(node).kind is Kind.POINTER_CAST and not node.declaration):
            return self._around(node, children[0], self.pointer(children[0]))
        if kind == "binary":
            operand = children[1] if operator == "," or not is_pointer(children[0].type) else children[0]
            found = self._around(node, operand, self.pointer(operand))
            return found._replace(is_settled=False) if operator == "," else found
        if kind == "conditional":
            return self._chosen(node)
        if callee(node):
            return self._call(node)
        changes = kind == "assign" or (kind == "unary" and operator in STEPS)
        variable = variable_named(children[0] if changes else node)
        if not variable or not self._frame.follows(variable):
            return Bounded(self._value(node), self._unknown("a pointer that was kept in memory", node))
        shadow = self._frame.shadow(variable)
        if operator != "=":
            return Bounded(self._value(node), shadow)
        source = self.pointer(children[1])
        told = self._frame.hooks.added("assignment", self._frame, node, variable.name)
        text = sequence(f"{variable.name} = {source.text}", f"{shadow} = {source.bounds}", *told, variable.name)
        return Bounded(text, shadow, is_settled=False)

    def place(self, node: Node) -> Bounded:
        """Rewrite an object whose address is taken. Nothing is touched, so nothing is checked."""
        if node.kind == "paren" or (node.kind == "member" and node.operator == "."):
            return self._around(node, node.children[0], self.place(node.children[0]))
        if is_selection(node):
            operand = subscript_operands(node)[0] if node.kind == "subscript" else node.children[0]
            return self._around(node, operand, self.pointer(operand))
        if node.kind == "name" and node.declaration:
            return Bounded(node.name, self.whole(node.declaration))
        text = self._frame.parsed.text_of(node) if node.kind == "string" else self._value(node)
        if node.kind not in ("string", "compound"):
            self._frame.gap("a pointer into a temporary value", node)
            return Bounded(text, "CLMAGIC_UNCHECKED")
        setup, start = self._frame.hold_untyped(f"&{text}", node.type.space)
        number = self._frame.catalogue.array(node)
        bounds = f"clmagic_array_at({address_of(start, node.type.space)}, 0, {node.type.size}, {number}, true)"
        return Bounded(f"(*(__typeof__(&{text})){sequence(*setup, start)})", bounds, is_settled=False)

    def whole(self, variable: Node) -> str:
        """Return the bounds of a variable's own memory."""
        self._frame.catalogue.pieces.add("bounds")
        address, number = address_of(f"&{variable.name}", variable.type.space), self._frame.catalogue.array(variable)
        return f"clmagic_array_at({address}, 0, sizeof {variable.name}, {number}, true)"

    def passed(self, node: Node, space: str, bounds: str) -> str:
        """Return C for a pointer on its way into a variable or out of a function, which also sets `bounds`."""
        found = self.pointer(node)
        setup, untyped = self._frame.hold_untyped(found.text, space)
        return sequence(*setup, f"{bounds} = {found.bounds}", untyped)

    def _around(self, node: Node, operand: Node, found: Bounded) -> Bounded:
        """Rewrite `node`, which takes its bounds from one of its operands."""
        edits = [(each.start, each.end, found.text if each is operand else self._value(each)) for each in node.children]
        return found._replace(text=splice(self._frame.parsed.text, node.start, node.end, edits))

    def _decayed(self, array: Node) -> Bounded:
        """Rewrite an array that is used as a pointer.

        A field has bounds of its own, and a row has those of the whole array.
        """
        found, array = self.place(array), array.bare
        if array.kind != "member" or is_open_ended(array):
            return found
        setup, start = self._frame.hold(found.text, array.type)
        address, number = address_of(start, array.type.space), self._frame.catalogue.array(array)
        bounds = self._frame.bounds()
        narrow = f"{bounds} = clmagic_field({found.bounds}, {address}, {array.type.length} * sizeof *{start}, {number})"
        return Bounded(sequence(*setup, narrow, start), bounds, is_settled=False)

    def _chosen(self, node: Node) -> Bounded:
        condition, first, second = node.children
        choice = self._frame.declare("bool {};")
        test = self._frame.condition(condition, self._value(condition))
        one, other = self.pointer(first), self.pointer(second)
        text = f"(({choice} = !!({test})) ? {one.text} : {other.text})"
        return Bounded(text, f"({choice} ? {one.bounds} : {other.bounds})", is_settled=False)

    def _from_integer(self, node: Node) -> Bounded:
        """Rewrite an integer that becomes a pointer.

        Only null, or arithmetic on one pointer's address, has known bounds.
        """
        if node.value == 0 or (node.kind == "literal" and is_pointer(node.type)):
            return Bounded(self._value(node), _NULL)
        if operand := _toward_address(node):
            return self._around(node, operand, self.pointer(operand))
        user = node
        while user.parent and not is_pointer(user.converted):
            user = user.parent
        return Bounded(self._value(node), self._unknown("a pointer made from an integer", user))

    def _unknown(self, what: str, node: Node) -> str:
        self._frame.gap(what, node)
        if not is_pointer(node.converted) or pointee(node.converted).space in ("private", "generic"):
            return "CLMAGIC_UNCHECKED"
        self._frame.has_unknown_pointers = True
        return "CLMAGIC_UNKNOWN"


def _toward_address(node: Node) -> Node | None:
    """Return the operand of an integer expression that holds the only pointer in it, if that is added to or masked."""
    if node.kind in ("cast", "paren"):
        operand = node.children[0]
        return operand if is_pointer(operand.type) or _toward_address(operand) else None
    if node.kind != "binary" or node.operator not in ("+", "-", "&", "|"):
        return None
    left, right = node.children
    for operand, other in [(left, right)] if node.operator == "-" else [(left, right), (right, left)]:
        if not any([each.kind == "cast" and is_pointer(each.children[0].type) for each in other.walk()]):
            return operand if _toward_address(operand) else None
    return None
