"""Lets the branches of a `?:` use a value that its condition has already read.

The usual `#define MAX(a, b) ((a) > (b) ? (a) : (b))` doubles its arguments, so ten nested uses make a thousand
accesses. A compiler merges those in a plain build, but cannot merge their checks, and takes half a minute over them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from clmagic.language.analysis import builtins
from clmagic.language.analysis.accesses import find_access, is_selection
from clmagic.language.analysis.builtins import Kind, builtin
from clmagic.language.analysis.calls import callees_first
from clmagic.language.analysis.syntax import STEPS, callee
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.frame import Frame
from clmagic.language.rewrite.syntax import sequence


class Repeats:
    """The values that are kept while one function is rewritten. Within one expression, equal text means equal value.

    Products and sums are never kept, so that the compiler fuses the same ones as in the plain build.
    """

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._wanted: dict[Node, list[dict[str, str]]] = {}  # Each part of a condition lists its variable in these.
        self._kept: dict[str, str] = {}  # This has the variable that holds each expression, by its text.

    @contextlib.contextmanager
    def in_condition(self, conditional: Node) -> Iterator[dict[str, str]]:
        """While the condition is rewritten, keep what the branches repeat. Yield what `in_branches` takes."""
        (condition, *branches), text_of = conditional.children, self._frame.parsed.text_of
        kept: dict[str, str] = {}
        repeated = " ".join(map(text_of, branches))  # A chance match in this costs only an unused variable.
        costly = [node for node in _always_evaluated(condition) if _is_costly(node) and not self.known(node)]
        parts = [node for node in costly if text_of(node) in repeated]
        if not parts or self._frame.hooks.sees_repeats or not _changes_nothing(conditional):
            parts = []
        for node in parts:
            self._wanted.setdefault(node, []).append(kept)
        yield kept
        for node in parts:
            self._wanted[node].pop()

    @contextlib.contextmanager
    def in_branches(self, kept: dict[str, str]) -> Iterator[None]:
        before, self._kept = self._kept, self._kept | kept
        yield
        self._kept = before

    def known(self, node: Node) -> str | None:
        """Return the variable that already holds this expression's value."""
        return self._kept.get(self._frame.parsed.text_of(node)) if self._kept and _is_costly(node) else None

    def keep(self, node: Node, text: str) -> str:
        """Return `text`, the rewritten node, so that it also keeps its value if a branch will want that."""
        if not self._wanted.get(node):
            return text
        variable = self._frame.declare(f"{node.type.name} {{}} = 0;")
        for kept in self._wanted[node]:
            kept[self._frame.parsed.text_of(node)] = variable
        return sequence(f"{variable} = {text}")


def _is_costly(node: Node) -> bool:
    is_number = node.type.kind in ("scalar", "vector") and node.value is None
    return is_number and (node.kind in ("conditional", "call") or is_selection(node))


def _always_evaluated(node: Node) -> Iterator[Node]:
    """Yield the expression, and those of its parts that do not depend on a test within it."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += node.children[:1] if node.kind == "conditional" or node.operator in ("&&", "||") else node.children


def _changes_nothing(expression: Node) -> bool:
    """Return whether evaluating it again would give the same value, and have no other effect."""
    nodes = list(expression.walk())
    if any([node.kind in ("assign", "other") or node.operator in STEPS for node in nodes]):
        return False
    functions = callees_first({function for node in nodes if (function := callee(node))})
    return not any(map(_has_effect, [*nodes, *[node for function in functions for node in function.walk()]]))


def _has_effect(node: Node) -> bool:
    """Return whether it does more than read memory, or set its own function's private variables."""
    if node.kind == "assign" or node.operator in STEPS:
        target = find_access(node.children[0])
        return target.through_pointer or target.space != "private"
    if node.kind != "call" or callee(node):
        return node.type.volatile or node.type.atomic
    touches = builtins.touches(node)
    if touches is None or node.declaration or any([touch.writes for touch in touches]):
        return True
    is_collective = builtin(node).needs_group or builtin(node).kind is Kind.SUB_GROUP
    return is_collective or node.type.kind == "void" or builtin(node).kind in (Kind.VENDOR, Kind.ATOMIC, Kind.NO_ACCESS)
