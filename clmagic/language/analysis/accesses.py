"""Finds what an expression such as `cells[i].weights[j].x` touches. It writes no C."""

from __future__ import annotations

from dataclasses import dataclass

from clmagic.language.analysis.syntax import assigns, pointee
from clmagic.language.read.tree import Node, Type


@dataclass(frozen=True)
class Selector:
    """One field, swizzle or subscript, applied to `operand`, which gives a value of type `result`.

    A subscript has an `index`, which must stay below `limit`, unless that is None. The others have a `name`.
    `in_vector` steps pick lanes, which have no address.
    """

    operand: Node
    result: Type
    name: str = ""
    index: Node | None = None
    limit: int | None = None
    in_vector: bool = False


@dataclass(frozen=True)
class AccessPath:
    """The way to the memory that `node` stands for.

    It starts from `root`. That is a variable or a temporary value, or else a pointer, which is followed to its
    element `index` (None for `*p` and `p->x`). The `steps` lead on from there.
    """

    node: Node
    root: Node
    through_pointer: bool
    index: Node | None
    steps: tuple[Selector, ...]

    @property
    def space(self) -> str:
        return pointee(self.root.type).space if self.through_pointer else self.root.type.space

    @property
    def kind(self) -> str:
        return "write" if self.writes else "read"

    @property
    def writes(self) -> bool:
        node = _outermost_paren(self.node)
        user = node.parent
        return user is not None and user.children[0] is node and assigns(user)


def is_selection(node: Node) -> bool:
    """Whether the node selects a part of something, or follows a pointer."""
    return node.kind in ("subscript", "member", "swizzle") or (node.kind == "unary" and node.operator == "*")


def is_part(node: Node) -> bool:
    """Whether the expression is a part of its first child: a field, lanes of a vector, or what is in parentheses."""
    if node.kind == "subscript":
        return node.children[0].type.kind == "vector"
    return node.kind == "paren" or node.operator == "."


def is_access(node: Node) -> bool:
    """Whether memory is read or written at this node, rather than at a part of it, or only its address taken."""
    if not is_selection(node) or node.type.kind in ("array", "void"):
        return False
    user = _outermost_paren(node).parent
    if user is None or (user.kind == "unary" and user.operator == "&"):
        return False
    return not (is_selection(user) and node.type.kind in ("struct", "union", "vector"))


def subscript_operands(node: Node) -> tuple[Node, Node]:
    """What is subscripted, and the index. C allows either order."""
    left, right = node.children
    return (right, left) if left.type.kind == "scalar" else (left, right)


def find_access(node: Node) -> AccessPath:
    steps: list[Selector] = []
    inner, index, through_pointer = node.bare, None, False
    while is_selection(inner) and not through_pointer:
        operand = inner.children[0]
        if inner.kind == "subscript":
            operand, subscript = subscript_operands(inner)
            if operand.type.kind == "pointer":
                index, through_pointer = subscript, True
            else:
                steps.append(
                    Selector(operand, inner.type, "", subscript, _limit(operand), operand.type.kind == "vector")
                )
        else:
            through_pointer = inner.operator != "."
            if inner.kind != "unary":
                steps.append(Selector(operand, inner.type, inner.name, in_vector=inner.kind == "swizzle"))
        inner = operand.bare
    return AccessPath(node, inner, through_pointer, index, tuple(reversed(steps)))


def is_open_ended(array: Node) -> bool:
    """Whether this is a last field such as `data[1]`, reached by a pointer, which by custom runs past its struct."""
    if array.kind != "member" or array.type.length > 1:
        return False
    owner = array.children[0].type
    fields = (pointee(owner) if array.operator == "->" else owner).fields
    return fields[-1].name == array.name and find_access(array).through_pointer


def _limit(array: Node) -> int | None:
    """How many elements a subscript may reach. Row 0 stands for the whole, as in `tile[0][flat_index]`."""
    array = array.bare
    if is_open_ended(array) or not array.type.length:
        return None
    if array.type.kind == "array" and array.kind == "subscript":
        rows, row = subscript_operands(array)
        if row.value == 0:
            count = _limit(rows) if rows.type.kind == "array" else None
            return count and count * array.type.length
    return array.type.length


def _outermost_paren(node: Node) -> Node:
    while node.parent and node.parent.kind == "paren":
        node = node.parent
    return node
