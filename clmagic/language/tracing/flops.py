"""How many floating-point operations one node of an expression stands for, as it is written."""

from __future__ import annotations

from clmagic.language.checks.syntax import STEPS, pointee
from clmagic.language.tree import Node, Type

_ARITHMETIC = ("+", "-", "*", "/", "+=", "-=", "*=", "/=", *STEPS)
_MOVES = ("vload", "convert_", "as_", "read_image", "shuffle", "select", "bitselect", "nan", "__builtin")
_MORE_MOVES = ("atomic_load", "atomic_xchg", "atomic_exchange", "work_group_broadcast", "sub_group_broadcast")
# For arguments of n lanes, a * n + b.
_COSTS = {
    "fma": (2, 0), "mad": (2, 0), "mix": (3, 0), "dot": (2, -1), "cross": (0, 9),
    "length": (2, 0), "distance": (3, 0), "normalize": (3, 0),
}  # fmt: skip


def flops(node: Node) -> int:
    """Without those of its operands. Signs, comparisons and conversions count for nothing."""
    if node.kind == "call":
        if node.declaration or not _lanes(node.type) or node.name.startswith((*_MOVES, *_MORE_MOVES)):
            return 0
        each, more = _COSTS.get(node.name.removeprefix("fast_"), (1, 0))
        return each * max([_lanes(node.type), *[_lanes(argument.converted) for argument in node.children]]) + more
    is_sign = node.kind == "unary" and node.operator not in STEPS
    if node.kind not in ("binary", "assign", "unary") or node.operator not in _ARITHMETIC or is_sign:
        return 0
    return max([_lanes(node.type), *[_lanes(operand.type) for operand in node.children]])


def _lanes(ctype: Type) -> int:
    """0 for anything but floating-point numbers."""
    if ctype.kind == "vector":
        return ctype.length * _lanes(pointee(ctype))
    return int(ctype.kind == "scalar" and not ctype.is_integer)
