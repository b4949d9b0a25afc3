"""Works out, from the syntax tree, which values each expression is made from. layout.py defines these recipes."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Mapping, Sequence

from clmagic.instruments.values.layout import Chosen, Computed, Copied, Named, Recipe
from clmagic.instruments.values.packing import parts_of
from clmagic.language.analysis.accesses import subscript_operands
from clmagic.language.analysis.syntax import is_pointer, pointee
from clmagic.language.read.tree import Node, Type
from clmagic.language.rewrite.uses import swizzled

_ACROSS_LANES = re.compile("cross|(fast_)?normalize|shuffle2?")  # Each lane of these results needs all lanes.

Operand = tuple[Recipe, Type]


def whole(ctype: Type) -> int:
    """Return the mask of a value's bytes. A vector of three has padding, which is left out."""
    return (1 << (ctype.length * pointee(ctype).size if ctype.kind == "vector" else ctype.size)) - 1


def lanes_of(swizzle: Node) -> list[int]:
    """Return the lanes that a swizzle takes from its operand, in its own order."""
    vector = swizzle.children[0].type
    vector = pointee(vector) if vector.kind == "pointer" else vector
    return swizzled(list(range(vector.length)), swizzle.name)


def computed(result: Type, operands: Sequence[Operand], *, by_lane: bool = True) -> Recipe:
    """Return the recipe of arithmetic. Between vectors of one length, it works `by_lane`."""
    parts: list[tuple[Recipe, tuple[tuple[int, int], ...]]] = []
    for recipe, ctype in operands:
        if by_lane and result.kind == ctype.kind == "vector" and result.length == ctype.length:
            lanes = zip(parts_of(result), parts_of(ctype), strict=True)
            parts.append((recipe, tuple([(whole(a) << i, whole(b) << j) for (_, i, a), (_, j, b) in lanes])))
        elif isinstance(recipe, Computed):  # A long sum would otherwise nest too deeply to be pickled.
            for inner, pairs in recipe.parts:
                parts.append((inner, ((-1, functools.reduce(operator.or_, [mask for _, mask in pairs])),)))
        else:
            parts.append((recipe, ((-1, whole(ctype)),)))
    parts = [part for part in parts if part[0]]
    return Computed(tuple(parts)) if parts else None


class Recipes:
    """`logged` has the recipe of each node whose value has an event, and `choices` the probe of each `?:`."""

    def __init__(
        self, logged: Mapping[Node, Recipe], choices: Mapping[Node, int], number: Callable[[Node], int]
    ) -> None:
        self._logged, self._choices, self._number = logged, choices, number

    def operands(self, nodes: Sequence[Node]) -> list[Operand]:
        return [(self.of(node), node.type) for node in nodes]

    def converted(self, node: Node, ctype: Type) -> Recipe:
        """Return the recipe of an expression, once it has been converted to this type."""
        if ctype.kind not in ("scalar", "vector") or ctype.name == node.type.name:
            return self.of(node)
        return computed(ctype, self.operands([node]))

    def of(self, node: Node) -> Recipe:
        node = node.bare
        kind, children = node.kind, node.children
        if kind in ("list", "compound"):
            return self._assembled(node)
        if node.value is not None or is_pointer(node.type):
            return None
        if node in self._logged:
            return self._logged[node]
        if kind == "name":
            return Named(self._number(node.declaration)) if node.declaration and node.type.size else None
        if kind == "conditional":
            return self._chosen(node)
        if node.operator == "," or kind == "block":
            return self.of(children[-1]) if children else None
        if kind == "other" and children and children[0].kind == "block":  # This is a statement expression.
            return self.of(children[0])
        if kind in ("member", "swizzle", "subscript"):
            return self._part(node)
        if kind == "call" and node.name.startswith("as_") and len(children) == 1:
            return self.of(children[0])
        return computed(node.type, self.operands(children), by_lane=not _ACROSS_LANES.fullmatch(node.name))

    def _chosen(self, node: Node) -> Recipe:
        condition, first, second = node.children
        if condition.value is not None:
            return self.converted(first if condition.value else second, node.type)
        if node not in self._choices:
            return computed(node.type, self.operands([first, second]))
        return Chosen(self._choices[node], self.converted(first, node.type), self.converted(second, node.type))

    def _part(self, node: Node) -> Recipe:
        """Return the recipe of a field or some lanes of a temporary value."""
        operand = subscript_operands(node)[0] if node.kind == "subscript" else node.children[0]
        inner = self.of(operand)
        if node.kind == "swizzle" and operand.type.kind == "vector":
            size = pointee(operand.type).size
            return Copied(tuple([(at * size, size, lane * size, inner) for at, lane in enumerate(lanes_of(node))]))
        for field in operand.type.fields:
            if field.name == node.name:
                return Copied(((0, node.type.size, field.offset, inner),))
        return computed(node.type, [(inner, operand.type)], by_lane=False)

    def _assembled(self, node: Node) -> Recipe:
        """Return the recipe of a vector literal or an initialiser list."""
        ctype, children = node.type, node.children
        parts, offset = [], 0
        if ctype.kind == "vector" and len(children) > 1:
            for child in children:
                own = child.type if child.type.kind == "vector" else pointee(ctype)
                parts.append((offset, size := whole(own).bit_length(), 0, self.converted(child, own)))
                offset += size
            return Copied(tuple(parts))
        pairs = list(zip(children, parts_of(ctype), strict=False))
        is_in_order = ctype.kind in ("array", "struct") and len(pairs) == len(children)
        if is_in_order and all([child.kind != "other" and child.type.kind == own.kind for child, (*_, own) in pairs]):
            return Copied(tuple([(at, own.size, 0, self.converted(child, own)) for child, (_, at, own) in pairs]))
        # With designators, or with braces left out, each part counts as made from all.
        values = [child.children[-1] if child.kind == "other" and child.children else child for child in children]
        return computed(ctype, self.operands(values))
