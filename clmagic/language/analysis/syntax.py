"""Small questions about the syntax tree."""

from __future__ import annotations

from collections.abc import Iterator

from clmagic.language.read.tree import Node, Type

LOOPS = ("for", "while", "do")
STEPS = ("++", "--", "post++", "post--")


def ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        node = node.parent
        yield node


def body_of(loop: Node) -> Node:
    return loop.children[0 if loop.kind == "do" else -1]


def assigns(node: Node) -> bool:
    """Whether it is an assignment, `++` or `--`."""
    return node.kind == "assign" or node.operator in STEPS


def changed_variable(node: Node) -> Node | None:
    """The declaration of the plain variable that this node assigns, increments or decrements."""
    return variable_named(node.children[0]) if assigns(node) else None


def variable_named(node: Node) -> Node | None:
    """The declaration, if the expression is just a variable's name."""
    return node.bare.declaration if node.bare.kind == "name" else None


def callee(node: Node) -> Node | None:
    """The definition of the user's function that this node calls."""
    return node.declaration if node.kind == "call" and node.declaration and node.declaration.body else None


def is_pointer(ctype: Type) -> bool:
    """Whether a value of this type is used as a pointer, as an array is."""
    return ctype.kind in ("pointer", "array")


def pointee(ctype: Type) -> Type:
    """What a pointer points to, or what an array or vector consists of."""
    assert ctype.element, ctype
    return ctype.element


def innermost(ctype: Type) -> Type:
    """The elements of an array of any number of dimensions. Another type is its own."""
    while ctype.kind == "array":
        ctype = pointee(ctype)
    return ctype


def value_range(ctype: Type) -> range:
    """The values of an integer type."""
    if ctype.name == "bool":
        return range(2)
    count = 1 << 8 * ctype.size
    return range(count) if ctype.name.startswith("u") else range(-count // 2, count // 2)
