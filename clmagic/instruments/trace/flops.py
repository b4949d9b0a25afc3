"""Counts the floating-point operations that one node of an expression stands for, as it is written."""

from __future__ import annotations

from clmagic.language.analysis.builtins import builtin
from clmagic.language.analysis.syntax import STEPS, pointee
from clmagic.language.read.tree import Node, Type

_ARITHMETIC = ("+", "-", "*", "/", "+=", "-=", "*=", "/=", *STEPS)


def flops(node: Node) -> int:
    """Count the node's own operations, without its operands'. Signs, comparisons and conversions count for nothing."""
    if node.kind == "call":
        if node.declaration or not _lanes(node.type):
            return 0
        each, more = builtin(node).flops
        return each * max([_lanes(node.type), *[_lanes(argument.converted) for argument in node.children]]) + more
    is_sign = node.kind == "unary" and node.operator not in STEPS
    if node.kind not in ("binary", "assign", "unary") or node.operator not in _ARITHMETIC or is_sign:
        return 0
    return max([_lanes(node.type), *[_lanes(operand.type) for operand in node.children]])


def _lanes(ctype: Type) -> int:
    """Return the number of floating-point lanes in a type, which is 0 for any other."""
    if ctype.kind == "vector":
        return ctype.length * _lanes(pointee(ctype))
    return int(ctype.kind == "scalar" and not ctype.is_integer)
