"""Which of a kernel's arrays each pointer may lead into. In doubt, it is any of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from clmagic.language.analysis.accesses import is_selection, subscript_operands
from clmagic.language.analysis.calls import summary_of
from clmagic.language.analysis.syntax import callee, innermost, is_pointer, pointee, variable_named
from clmagic.language.rewrite.hooks import Use
from clmagic.language.tree import Node


class Reach:
    """`functions` are the kernel and all that it calls.

    An array is known by its declaration: a kernel's parameter, or a variable. `spaces` has each one that can be
    written, if only under another name, as "global", "local" or "image".
    """

    def __init__(self, kernel: Node, functions: Sequence[Node]) -> None:
        self.spaces: dict[Node, str] = {}
        self._kernel = kernel
        self._addressed = {variable for function in functions for variable in summary_of(function).addressed}
        self._given: defaultdict[Node, list[Node]] = defaultdict(list)  # to each variable, or as a function's result
        for parameter in kernel.parameters:
            if parameter.type.kind == "image":
                self.spaces[parameter] = "image"
            elif parameter.type.kind == "pointer":
                self.spaces[parameter] = "local" if innermost(pointee(parameter.type)).space == "local" else "global"
        for function in functions:
            for node in function.walk():
                self._note(function, node)

    def arrays(self, use: Use) -> list[Node]:
        if use.array.isdigit() and use.space != "image":  # the variable itself, even if it holds a pointer
            found: set[Node | None] = {use.root.declaration}
        else:
            found = self._targets(use.root, set())
        spaces = {"constant": ("global",), "generic": ("global", "local")}.get(use.space, (use.space,))
        return [array for array, space in self.spaces.items() if space in spaces and (array in found or None in found)]

    def _note(self, function: Node, node: Node) -> None:
        variable = node if node.kind == "variable" else variable_named(node)
        if (
            variable
            and variable.kind == "variable"
            and (space := innermost(variable.type).space) in ("global", "local")
        ):
            self.spaces[variable] = space
        if node.kind in ("variable", "return"):
            self._given[node if node.kind == "variable" else function] += node.children
        elif node.operator == "=" and (variable := variable_named(node.children[0])):
            self._given[variable].append(node.children[1])
        elif called := callee(node):
            for parameter, argument in zip(called.parameters, node.children, strict=False):
                self._given[parameter].append(argument)

    def _targets(self, pointer: Node, seen: set[Node]) -> set[Node | None]:
        """None stands for anything."""
        node = pointer.bare
        if node.type.kind == "array":
            return self._holders(node, seen)
        if node.kind == "unary" and node.operator == "&":
            return self._holders(node.children[0].bare, seen)
        if origin := variable_named(node) or callee(node):
            if origin in self._addressed or (origin.type.kind == "pointer" and origin.type.space != "private"):
                return {None}
            found: set[Node | None] = {origin} if origin.parent is self._kernel else set()
            if origin not in seen:
                seen.add(origin)
                found = found.union(*[self._targets(given, seen) for given in self._given[origin]])
            return found
        if node.value == 0 or node.kind == "literal":
            return set()
        operands = [child for child in node.children if is_pointer(child.type)]
        if is_selection(node) or not operands or not is_pointer(node.type):
            return {None}
        return set().union(*[self._targets(operand, seen) for operand in operands])

    def _holders(self, place: Node, seen: set[Node]) -> set[Node | None]:
        """The arrays that an object may be a part of."""
        if not is_selection(place):
            return {variable} if (variable := variable_named(place)) else set()
        operand = subscript_operands(place)[0] if place.kind == "subscript" else place.children[0]
        return self._targets(operand, seen) if operand.type.kind == "pointer" else self._holders(operand.bare, seen)
