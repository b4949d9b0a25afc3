"""Reads the code around an access, to tell how finely it cuts its array, and what it is for."""

from __future__ import annotations

import math

from clmagic.language.analysis.accesses import find_access, subscript_operands
from clmagic.language.analysis.builtins import builtin
from clmagic.language.analysis.syntax import ancestors, assigns, pointee, variable_named
from clmagic.language.read.parsing import Parsed
from clmagic.language.read.tree import Node, Type
from clmagic.language.rewrite.hooks import Use


def piece_bytes(use: Use) -> int:
    """Return a power of two that divides both the size of an access and its place in its array."""
    if use.space == "image":
        return 1
    if use.node.kind == "call":
        return math.gcd(use.nbytes, pointee(use.root.converted).align)
    access = find_access(use.node)
    sizes = [use.nbytes, (pointee(use.root.type) if access.through_pointer else use.root.type).align]
    for step in access.steps:
        owner = step.operand.type
        owner = pointee(owner) if owner.kind == "pointer" else owner
        sizes += [pointee(owner).size if step.in_vector else step.result.size, *[f.offset for f in owner.fields]]
    return math.gcd(*sizes)


def vector_bytes(use: Use) -> int:
    """Return the size of the vector of which this sets only some lanes, or 0. Compilers write back the others too."""
    steps = [step for step in find_access(use.node).steps if step.in_vector] if use.writes else []
    vector = steps[0].operand.type if steps else None
    return 0 if vector is None else (pointee(vector) if vector.kind == "pointer" else vector).size


def has_padding(ctype: Type) -> bool:
    return ctype.kind in ("struct", "union") or (ctype.kind == "vector" and ctype.length == 3)


def updates(parsed: Parsed, node: Node) -> bool:
    """Return whether this is the place in `x += 1`, `x++` or `x = x + 1`."""
    for outer in ancestors(node):
        if assigns(outer):
            target, text = outer.children[0].bare, parsed.text_of(node)
            repeats = outer.operator != "=" or text in map(parsed.text_of, outer.children[1].walk())
            return parsed.text_of(target) == text and repeats
    return False


def is_guess_for_exchange(use: Use) -> bool:
    """Return whether this reads through a pointer that its function also gives to atomic_cmpxchg, which tests it."""
    pointers = _pointers_in(use.root)
    function = next(outer for outer in ancestors(use.node) if outer.kind == "function")
    exchanges = [node for node in function.walk() if node.kind == "call" and node.name.endswith("_cmpxchg")]
    return not use.writes and any([pointers & _pointers_in(call.children[0]) for call in exchanges])


def _pointers_in(expression: Node) -> set[Node]:
    """Find the pointers, arrays and shared variables that it names, and those that they were initialised from."""
    found = set()
    for node in expression.walk():
        if (variable := variable_named(node)) and (node.type.kind == "pointer" or node.type.space != "private"):
            is_earlier = variable.children and variable.end <= node.start
            found |= {variable, *(_pointers_in(variable.children[0]) if is_earlier else ())}
        if node.kind == "subscript":
            return found | _pointers_in(subscript_operands(node)[0])
    return found


def is_ordered_atomic(parsed: Parsed, call: Node) -> bool:
    is_relaxed = "memory_order_relaxed" in map(parsed.text_of, call.children[-2:])
    return builtin(call).ordered and not is_relaxed


def overwrites(atomic: Node) -> bool:
    return builtin(atomic).overwrites


def is_used(call: Node) -> bool:
    """Return whether anything is done with a call's result."""
    parent = call.parent
    assert parent
    if parent.kind in ("if", "while", "for", "do", "switch"):
        return call is parent.children[parent.kind in ("for", "do")]
    return parent.kind not in ("block", "case", "default", "label") and (parent.kind, parent.type.kind) != (
        "cast",
        "void",
    )
