"""Small questions about the numbers in a syntax tree: their types, their conversions, and what uses them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from clmagic.language.analysis.intervals import MIRRORED
from clmagic.language.read.parsing import Parsed
from clmagic.language.read.tree import Node, Type


def lane(ctype: Type) -> Type:
    """Return the type of a vector's elements. Any other type is its own."""
    return ctype.element if ctype.kind == "vector" and ctype.element else ctype


def is_float(ctype: Type) -> bool:
    """Return whether it is `float` or `double`, or a vector of them."""
    return lane(ctype).kind == "scalar" and lane(ctype).name in ("float", "double")


def is_whole(ctype: Type) -> bool:
    """Return whether it is an integer type other than `bool`, or a vector of one."""
    return ctype.is_integer and ctype.name != "bool"


def is_unsigned(ctype: Type) -> bool:
    return ctype.is_integer and lane(ctype).name.startswith("u")


def enclosed(node: Node) -> Node:
    """Return the expression with all the parentheses around it, which is where clang puts its conversions."""
    while node.parent and node.parent.kind == "paren":
        node = node.parent
    return node


def user_of(node: Node) -> Node:
    """Return the expression, statement or variable that takes this expression's value."""
    user = enclosed(node).parent
    assert user
    return user


def used_as(node: Node) -> Type:
    """Return the type that an expression has after its implicit conversions."""
    return enclosed(node).converted


def spelt(parsed: Parsed, node: Node) -> str:
    """Return an expression's text on one line, short enough for a message."""
    words = " ".join(parsed.text_of(node.bare).split())
    return words if len(words) <= 60 else f"{words[:59]}…"


def float_literal(parsed: Parsed, node: Node) -> float | None:
    """Return the value of a floating-point literal that is written in digits, perhaps with a sign."""
    node = node.bare
    if node.kind == "unary" and node.operator == "-":
        return (value := float_literal(parsed, node.children[0])) and -value
    digits = parsed.text_of(node).lower().removesuffix("f")
    if node.kind == "literal" and is_float(node.type) and not digits[:1].isalpha():
        with contextlib.suppress(ValueError, OverflowError):
            return float.fromhex(digits) if digits.startswith("0x") else float(digits)
    return None


def seen_from(side: Node) -> tuple[str, Node] | None:
    """If an expression is compared by `<`, `<=`, `>` or `>=`, return the comparison as if it stood on the left."""
    test = user_of(side)
    if test.kind != "binary" or test.operator not in MIRRORED:
        return None
    left, right = test.children
    return (test.operator, right) if left.bare is side.bare else (MIRRORED[test.operator], left)


def has_upper_bound(parsed: Parsed, side: Node) -> bool:
    """Return whether an expression that is compared with 0 is also held against a limit, as in `j >= 0 && j < n`.

    An unsigned number that has wrapped below zero fails the second test, so the first does no harm.
    """
    whole = user_of(side)
    while user_of(whole).operator in ("&&", "||", "&", "|", "!"):
        whole = user_of(whole)
    sides = [each for test in _tests_in(whole) for each in test.children if spelt(parsed, each) == spelt(parsed, side)]
    return any([compared[1].value != 0 for each in sides if (compared := seen_from(each))])


def _tests_in(condition: Node) -> Iterator[Node]:
    return (node for node in condition.walk() if node.kind == "binary" and node.operator in MIRRORED)
