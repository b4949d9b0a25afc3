"""Finds the arithmetic whose overflow or infinity is meant, by following where each value goes.

The flow is coarse: a variable, an array or a function's result is one place, whatever the order of the statements.
So it may take too much for meant, which loses a note, but never gives a false one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from clmagic.language.analysis.accesses import find_access, is_selection
from clmagic.language.analysis.builtins import Kind, builtin
from clmagic.language.analysis.numbers import is_float
from clmagic.language.analysis.syntax import ancestors, callee, variable_named
from clmagic.language.read.tree import Node

_CARRYING = ("+", "-", "*", "<<", ">>", "|", "^", "~")  # The result has the bits that wrapped in an operand.
_MIXING = ("^", "^=", "~", "rotate", "mul_hi", "mad_hi", "upsample")
_FLOAT_TESTS = ("isnan", "isinf", "isfinite", "isnormal", "isordered", "isunordered")
_LARGE_MULTIPLIER, _SMALL_MULTIPLIER = 10_000, 31


class Intent:
    """`bits` has the integers of hashes and random number generators, which wrap on purpose.

    `screened` has the floats that the kernel itself tests for NaN or infinity, or computes only to select among.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        takers: dict[Node, list[Node]] = defaultdict(list)
        givers: dict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            for giver, taker in _flows(node):
                if giver and taker:
                    takers[giver].append(taker)
                    givers[taker].append(giver)
        mixed = [node for node in nodes if _mixes(node)]
        masked = [
            each for node in nodes if node.operator in ("&", "&=") and node.kind != "unary" for each in node.children
        ]
        self.bits = _reached(mixed, takers, _is_not_float) | _reached([*mixed, *masked], givers, _is_not_float)
        self.screened = _reached([each for node in nodes for each in _tested(node)], givers, _is_float)
        self.screened |= {part for node in nodes for each in _selected(node) for part in each.walk()}


def _owner(node: Node) -> Node | None:
    """Return the variable or parameter through which an expression reads or writes."""
    return variable_named(find_access(node).root)


def _flows(node: Node) -> Iterable[tuple[Node | None, Node | None]]:
    """Return what gives a value to what, at this node."""
    children = node.children
    if node.kind == "name" or is_selection(node):
        return [(_owner(node) or find_access(node).root, node)]
    if node.kind == "assign":
        return [(children[1], node), (node, _owner(children[0])), *[(children[0], node)] * (node.operator != "=")]
    if node.kind == "return":
        return [(child, next(each for each in ancestors(node) if each.kind == "function")) for child in children]
    if function := callee(node):
        return [(function, node), *zip(children, function.parameters, strict=False)]
    if node.kind == "conditional":
        return [(child, node) for child in children[1:]]
    carries = node.kind in ("variable", "paren", "cast", "unary", "compound", "list") or node.operator in _CARRYING
    carries |= is_float(node.type) or (node.kind == "call" and node.name.startswith(("as_", "convert_", *_MIXING)))
    return [(child, node) for child in children] if carries else []


def _reached(start: Iterable[Node], edges: Mapping[Node, list[Node]], passes: Callable[[Node], bool]) -> set[Node]:
    found = set(start)
    pending = list(found)
    while pending:
        new = [node for node in edges.get(pending.pop(), ()) if node not in found and passes(node)]
        found.update(new)
        pending += new
    return found


def _is_float(node: Node) -> bool:
    return is_float(node.type)


def _is_not_float(node: Node) -> bool:
    return not is_float(node.type)


def _mixes(node: Node) -> bool:
    """Return whether this scrambles bits: as `^` does, or `x * 1103515245`, or `h = h * 31 + c`."""
    if node.operator in _MIXING or (node.kind == "call" and node.name in _MIXING):
        return True
    if node.kind not in ("binary", "assign") or not node.type.is_integer:
        return False
    assignment = next((each for each in (node, *ancestors(node)) if each.kind == "assign"), None)
    target = assignment and _owner(assignment.children[0])
    feeds_back = target is not None and target in map(_owner, node.children)
    if node.operator in ("*", "*="):
        least = _SMALL_MULTIPLIER if feeds_back else _LARGE_MULTIPLIER
        factors = [abs(child.value) for child in node.children if child.value]
        # One less than a power of two is a scale, such as 65535, unless it feeds back.
        return any([each % 2 and each >= least and (feeds_back or each & each + 1) for each in factors])
    return node.operator == "<<" and feeds_back


def _tested(node: Node) -> list[Node]:
    """Return the floats that this tests for NaN or infinity. An assert does not make them welcome."""
    if node.kind != "call" or node.name not in _FLOAT_TESTS:
        return []
    return [] if any([builtin(each).kind is Kind.ASSERT for each in ancestors(node)]) else node.children


def _selected(node: Node) -> list[Node]:
    """Return the choices of a `select`, or of a vector's `?:`. Both are computed, and one is dropped."""
    if node.kind == "call" and node.name == "select":
        return node.children[:2]
    return node.children[1:] if node.kind == "conditional" and node.children[0].type.kind == "vector" else []
