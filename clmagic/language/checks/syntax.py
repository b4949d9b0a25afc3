"""Small questions about the syntax tree, and editing its text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from clmagic.language.tree import Node, Type

LOOPS = ("for", "while", "do")
STEPS = ("++", "--", "post++", "post--")
_ENDS_IN_STATEMENT = ("if", "for", "while", "switch", "case", "default", "label", "attributed")


def splice(text: str, start: int, end: int, edits: Iterable[tuple[int, int, str]]) -> str:
    """`text[start:end]` with each span replaced. A span that overlaps an earlier one is left out."""
    pieces, position = [], start
    for first, last, replacement in edits:
        if position <= first <= last <= end:
            pieces += [text[position:first], replacement]
            position = last
    return "".join([*pieces, text[position:end]])


def sequence(*expressions: str) -> str:
    """C that evaluates the expressions in order, and has the last one's value."""
    return f"({', '.join(expressions)})"


def statement_end(text: str, statement: Node) -> int:
    """The offset after a statement's semicolon or brace."""
    while statement.kind in _ENDS_IN_STATEMENT:
        statement = statement.children[-1]
    if statement.kind in ("block", "declarations", "empty"):
        return statement.end
    return text.index(";", statement.end) + 1


def ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        node = node.parent
        yield node


def body_of(loop: Node) -> Node:
    return loop.children[0 if loop.kind == "do" else -1]


def changed_variable(node: Node) -> Node | None:
    """The declaration of the plain variable that this node assigns, increments or decrements."""
    if node.kind == "assign" or (node.kind == "unary" and node.operator in STEPS):
        return variable_named(node.children[0])
    return None


def variable_named(node: Node) -> Node | None:
    """The declaration, if the expression is just a variable's name."""
    return node.bare.declaration if node.bare.kind == "name" else None


def addressed_variables(function: Node) -> set[Node]:
    """The variables whose address is taken, so that they may change anywhere."""
    operands = [node.children[0] for node in function.walk() if node.kind == "unary" and node.operator == "&"]
    return {variable for operand in operands if (variable := variable_named(operand))}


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
