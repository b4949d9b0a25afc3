"""The call graph, and a summary of each function: what it calls, what it declares and what it changes."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from clmagic.language.analysis.accesses import is_part
from clmagic.language.analysis.syntax import assigns, callee, changed_variable, innermost, variable_named
from clmagic.language.read.tree import Node


class Summary:
    """What one pass over a function finds. It is shared, so nothing in it may be changed."""

    def __init__(self, function: Node) -> None:
        self.nodes = nodes = list(function.walk())
        self.calls = [node for node in nodes if callee(node)]  # of the program's own functions
        self.callees = [called for node in self.calls if (called := callee(node))]  # once for each call
        self.builtins = {node.name for node in nodes if node.kind == "call" and not callee(node)}
        self.variables = [node for node in nodes if node.kind in ("variable", "parameter")]
        self.labels = {node.name: node for node in nodes if node.kind == "label"}
        pointed_to = [node.children[0] for node in nodes if (node.kind, node.operator) == ("unary", "&")]
        # The variables whose address is taken may change anywhere.
        self.addressed = {variable for node in pointed_to if (variable := variable_named(node))}
        self.changed = {variable for node in nodes if (variable := changed_variable(node))} | self.addressed
        # A variable must be treated as memory if a part of it is pointed to or assigned, or is an array.
        parts = [node.children[0] for node in nodes if assigns(node) and not changed_variable(node)]
        parts += [node for node in nodes if node.kind == "member" and node.type.kind == "array"]
        self.in_memory = {variable for node in (*pointed_to, *parts) if (variable := _owner(node))}


def summary_of(function: Node) -> Summary:
    known = _summaries(function.parent)
    if function not in known:
        known[function] = Summary(function)
    return known[function]


@functools.lru_cache(maxsize=2)
def _summaries(program: Node | None) -> dict[Node, Summary]:
    """Only the latest programs' are kept, since each holds its whole tree."""
    return {}


def callees_first(roots: Iterable[Node]) -> list[Node]:
    """These functions and all that they can call. Unless there is recursion, each follows those that it calls."""
    order: list[Node] = []
    seen: set[Node] = set()
    pending = [(function, False) for function in roots][::-1]
    while pending:
        function, is_finished = pending.pop()
        if is_finished:
            order.append(function)
        elif function not in seen:
            seen.add(function)
            pending.append((function, True))
            pending += [(called, False) for called in summary_of(function).callees]
    return order


def called_back(order: list[Node]) -> set[Node]:
    """The functions that are called before their place in the order of `callees_first`. Only recursion does that."""
    ranks = {function: rank for rank, function in enumerate(order)}
    return {called for caller in order for called in summary_of(caller).callees if ranks[called] >= ranks[caller]}


def recursive_functions(kernel: Node) -> list[Node]:
    """Those that the kernel reaches and that call themselves, perhaps through others, in the order of the text."""
    suspects = callees_first(called_back(callees_first([kernel])))
    found = [function for function in suspects if function in callees_first(summary_of(function).callees)]
    return sorted(found, key=lambda function: function.start)


def shared_variables(kernel: Node) -> list[Node]:
    """The variables outside private memory that the kernel, or a function that it calls, declares or names."""
    nodes = [node for function in callees_first([kernel]) for node in summary_of(function).nodes]
    mentioned = dict.fromkeys(node.declaration if node.kind == "name" else node for node in nodes)
    variables = [node for node in mentioned if node and node.kind == "variable" and node.type.kind != "sampler"]
    return [node for node in variables if innermost(node.type).space in ("global", "local", "constant")]


def _owner(node: Node) -> Node | None:
    """The variable that an expression is, or is a field or some lanes of."""
    while is_part(node):
        node = node.children[0]
    return variable_named(node)
