"""Holds what the rules for integers and for floats share: the form of a test, and the reading of an operation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from clmagic.instruments.numerics.variables import Value, Variables
from clmagic.language.analysis.syntax import STEPS
from clmagic.language.read.tree import Node, Type


class Test(NamedTuple):
    """A test that follows the expression `after`. If `condition` holds, the `operands` and `result` are recorded.

    `condition` is C, which may also use what the expressions in `needs` gave. The note is on the expression `about`.
    `formula` shows what was computed, with `{}` for each operand, and `detail` is whatever else the note's words need.
    """

    kind: str
    after: Node
    about: Node
    condition: str
    formula: str
    operands: Sequence[Value]
    result: Value
    needs: Sequence[Node]
    detail: str = ""


def needs_of(*values: Value) -> list[Node]:
    return [node for value in values for node in value.needs]


def any_lane(condition: str, ctype: Type) -> str:
    """Return C for whether a comparison of this type holds in some lane. For a scalar, `any` would test its sign."""
    return f"any({condition})" if ctype.kind == "vector" else f"({condition})"


def operator_of(node: Node) -> str:
    """Return the arithmetic of a binary operator, of a compound assignment, or of `++` or `--`."""
    if node.operator in STEPS:
        return node.operator[-1]
    return node.operator if node.kind == "binary" else node.operator[:-1] if node.kind == "assign" else ""


def operands_of(node: Node, variables: Variables) -> tuple[Value, Value]:
    """Return the two sides of a node that has an `operator_of`."""
    first = node.children[0]
    left = variables.result(first) if node.kind == "binary" else variables.old(first)
    if node.operator in STEPS:
        return left, Value(f"(({node.type.name})(1))", node.type)
    return left, variables.result(node.children[1])


def outcome_of(node: Node, variables: Variables) -> Value:
    """Return what an operation gave, or stored."""
    result = variables.result(node)
    if not node.operator.startswith("post"):
        return result
    return result._replace(text=f"(({node.type.name})({result.text} {node.operator[-1]} ({node.type.name})(1)))")
