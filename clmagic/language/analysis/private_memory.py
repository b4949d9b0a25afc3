"""How much private memory a work-item needs, and which private variables a driver may get wrong."""

from __future__ import annotations

from clmagic.language.analysis.accesses import is_part
from clmagic.language.analysis.builtins import is_barrier
from clmagic.language.analysis.calls import callees_first, summary_of
from clmagic.language.analysis.syntax import assigns
from clmagic.language.read.tree import Node, Type

_BOUNDS_BYTES = 48  # A checked build keeps this much beside each pointer.
_AGGREGATES = ("array", "struct", "union")


def private_bytes(kernel: Node, *, optimised: bool) -> int:
    """The most bytes of private memory that a work-item needs.

    PoCL inlines every call, and gives each its own copy of the callee's memory, also where their lives do not overlap.
    The calls of an unrolled loop share one copy. Once optimised, scalars and vectors need memory only across a barrier.
    """
    totals: dict[Node, int] = {}
    with_barrier: set[Node] = set()
    for function in callees_first([kernel]):
        summary = summary_of(function)
        if any(map(is_barrier, summary.nodes)) or not with_barrier.isdisjoint(summary.callees):
            with_barrier.add(function)
        keeps_all = not optimised or function in with_barrier
        temporaries = [node for node in summary.nodes if node.kind in ("call", "compound", "conditional")]
        variables = [node for node in summary.variables if node.type.space == "private"]
        own = [node for node in variables if keeps_all or node in summary.in_memory or node.type.kind in _AGGREGATES]
        own += [node for node in temporaries if node.type.kind in _AGGREGATES]
        totals[function] = sum(node.type.size + _BOUNDS_BYTES * (node.type.kind == "pointer") for node in own)
        totals[function] += sum(totals.get(called, 0) for called in summary.callees if called is not function)
    return totals[kernel]


def largest_private_array(kernel: Node) -> Node | None:
    variables = [node for function in callees_first([kernel])[::-1] for node in summary_of(function).variables]
    arrays = [node for node in variables if node.kind == "variable" and is_private_array(node)]
    return max(arrays, key=lambda array: array.type.size, default=None)


def is_private_array(node: Node) -> bool:
    """Whether it declares a private array, or a struct that has one."""
    return node.kind in ("variable", "parameter") and node.type.space == "private" and _has_array(node.type)


def is_word_array(node: Node) -> bool:
    """Whether it declares a private array that fits one integer: see quirks.miscompiles_barriers."""
    return node.type.size in (2, 4, 8) and node.type.align < node.type.size and is_private_array(node)


def changed_structs(function: Node) -> list[Node]:
    """The parameters that are structs or unions, and that the function assigns to or takes a pointer into."""
    structs = [each for each in function.parameters if each.type.kind in ("struct", "union")]
    uses = [node for node in summary_of(function).nodes if node.kind == "name" and node.declaration in structs]
    changed = {node.declaration for node in uses if _may_change(node)}
    return [each for each in structs if each in changed]


def _may_change(node: Node) -> bool:
    while (outer := node.parent) and (is_part(outer) or (outer.kind, node.type.kind) == ("subscript", "array")):
        if outer.children[0] is not node:
            break
        node = outer
    assert outer
    is_target = outer.children[0] is node and (assigns(outer) or (outer.kind, outer.operator) == ("unary", "&"))
    return is_target or node.type.kind == "array"


def _has_array(ctype: Type) -> bool:
    pending, seen = [ctype], set()
    for each in pending:
        if each.kind == "array":
            return True
        if id(each.fields) not in seen:
            seen.add(id(each.fields))
            pending += [member.type for member in each.fields]
    return False
