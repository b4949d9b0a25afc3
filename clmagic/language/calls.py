"""Which functions call which, and what each declares."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from clmagic.language.tree import Node, Type

BARRIERS = ("barrier", "work_group_barrier")
_BOUNDS_BYTES = 48  # that a checked build keeps beside each pointer


@dataclass
class Function:
    """What one pass over a function's body finds."""

    size: int = 0  # in nodes
    callees: Counter[Node] = field(default_factory=Counter)  # in order, with the number of calls of each
    builtins: set[str] = field(default_factory=set)
    local: list[Node] = field(default_factory=list)  # variables in __local memory
    private: list[Node] = field(default_factory=list)  # variables, parameters, and temporary structs and arrays
    private_arrays: list[Node] = field(default_factory=list)
    in_memory: set[Node] = field(default_factory=set)  # variables that are pointed to, or assigned in parts
    comma_indices: list[Node] = field(default_factory=list)  # the `i, j` of each `a[i, j]`


class CallGraph:
    def __init__(self, definitions: Iterable[Node]) -> None:
        self.functions = {node: _survey(node) for node in definitions}
        callers, waiting = defaultdict(list), {}
        for node, function in self.functions.items():
            waiting[node] = len(function.callees)
            for callee in function.callees:
                callers[callee].append(node)
        ready = [node for node, count in waiting.items() if not count]
        for node in ready:  # grows, callees before callers; what is left over is in a cycle or calls into one
            for caller in callers[node]:
                waiting[caller] -= 1
                if not waiting[caller]:
                    ready.append(caller)
        self._callees_first = ready
        self._cyclic = {node for node, count in waiting.items() if count}

    def reachable(self, roots: Iterable[Node]) -> list[Node]:
        """`roots`, and the functions that they call, directly or not."""
        found = list(roots)
        seen = set(found)
        for node in found:
            new = [callee for callee in self.functions[node].callees if callee not in seen]
            found += new
            seen.update(new)
        return found

    def is_recursive(self, node: Node) -> bool:
        return node in self._cyclic and node in self.reachable(self.functions[node].callees)

    def holds_at_barrier(self, nodes: Iterable[Node], is_wanted: Callable[[Node], bool]) -> bool:
        """One of these functions holds such a private array, and can reach a barrier."""
        holders = [
            node for node in nodes if any(map(is_wanted, [*node.parameters, *self.functions[node].private_arrays]))
        ]
        return any(not self.functions[node].builtins.isdisjoint(BARRIERS) for node in self.reachable(holders))

    def private_memory(self, kernel: Node, *, optimised: bool) -> tuple[int, Node | None]:
        """The most bytes of private memory that a work-item needs, and its largest private array.

        PoCL inlines every call, and gives each its own copy of the callee's memory, also where their lives do not
        overlap. The calls of an unrolled loop share one copy. Scalars and vectors need memory only across a barrier.
        """
        reachable = self.reachable([kernel])
        totals: dict[Node, int] = {}
        with_barrier: set[Node] = set()
        for node in [*self._callees_first, *self._cyclic.intersection(reachable) - {kernel}, kernel]:
            function = self.functions[node]
            if not function.builtins.isdisjoint(BARRIERS) or not with_barrier.isdisjoint(function.callees):
                with_barrier.add(node)
            keeps_all = not optimised or node in with_barrier
            own = [each for each in function.private if keeps_all or each in function.in_memory or _is_aggregate(each)]
            totals[node] = sum(map(_size, own)) + sum(totals.get(each, 0) * n for each, n in function.callees.items())
        arrays = [array for node in reachable for array in self.functions[node].private_arrays]
        return totals[kernel], max(arrays, key=_size, default=None)


def _is_aggregate(node: Node) -> bool:
    return node.type.kind in ("array", "struct", "union")


def _size(variable: Node) -> int:
    return variable.type.size + _BOUNDS_BYTES * (variable.type.kind == "pointer")


def _survey(definition: Node) -> Function:
    function = Function()
    for node in definition.walk():
        function.size += 1
        kind = node.kind
        is_temporary = kind in ("call", "compound", "conditional") and _is_aggregate(node)
        if is_temporary or (kind in ("variable", "parameter") and node.type.space == "private"):
            function.private.append(node)
        if kind == "call":
            if node.declaration and node.declaration.body:
                function.callees[node.declaration] += 1
            else:
                function.builtins.add(node.name)
        elif kind == "variable":
            if node.type.space == "local":
                function.local.append(node)
            elif is_private_array(node):
                function.private_arrays.append(node)
        elif kind == "subscript" and node.children[1].operator == ",":
            function.comma_indices.append(node.children[1])
        elif kind == "member" and node.type.kind == "array":
            function.in_memory.update(_variable_of(node))
        elif (kind, node.operator) == ("unary", "&") or (assigns(node) and node.children[0].bare.kind != "name"):
            function.in_memory.update(_variable_of(node.children[0]))
    return function


def is_private_array(node: Node) -> bool:
    """Or a struct with one."""
    return node.kind in ("variable", "parameter") and node.type.space == "private" and _has_array(node.type)


def is_word_array(node: Node) -> bool:
    """A private array that fits one integer: see quirks.shares_word_arrays."""
    return node.type.size in (2, 4, 8) and node.type.align < node.type.size and is_private_array(node)


def changed_structs(function: Node) -> list[Node]:
    """The parameters that are structs or unions, and that the function assigns to or takes a pointer into."""
    structs = [each for each in function.parameters if each.type.kind in ("struct", "union")]
    uses = [node for node in function.walk() if node.kind == "name" and node.declaration in structs] if structs else []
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


def assigns(node: Node) -> bool:
    return node.kind == "assign" or node.operator.endswith(("++", "--"))


def is_part(node: Node) -> bool:
    """The expression is a part of its first child: a field, lanes of a vector, or what is in parentheses."""
    if node.kind == "subscript":
        return node.children[0].type.kind == "vector"
    return node.kind == "paren" or node.operator == "."


def _variable_of(node: Node) -> list[Node]:
    while is_part(node):
        node = node.children[0]
    return [node.declaration] if node.kind == "name" and node.declaration else []
