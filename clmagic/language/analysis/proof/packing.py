"""Turns kernels' syntax trees into bytes and back, so that a proof can run in a process that has no parser."""

from __future__ import annotations

import dataclasses
import functools
import operator
import pickle
from collections.abc import Iterable

from clmagic.language.analysis.calls import callees_first
from clmagic.language.read.tree import Node

_LINKS = ("children", "parent", "declaration")  # These go by number, since pickle would follow them too deep.
_PLAIN = [field.name for field in dataclasses.fields(Node) if field.name not in _LINKS]


def pack(kernels: Iterable[Node]) -> bytes:
    """Return the kernels and all that they call or name. That is nothing if a type is nested too deeply."""
    nodes = [node for function in callees_first(kernels) for node in function.walk()]
    numbers: dict[Node | None, int] = {node: number for number, node in enumerate(nodes)}
    for node in nodes:  # The list grows meanwhile.
        if node.declaration and node.declaration not in numbers:
            for each in [each for each in node.declaration.walk() if each not in numbers]:
                numbers[each] = len(nodes)
                nodes.append(each)
    plain = operator.attrgetter(*_PLAIN)
    rows = [(plain(node), [numbers[child] for child in node.children], numbers.get(node.declaration)) for node in nodes]
    try:
        return pickle.dumps(rows, pickle.HIGHEST_PROTOCOL)
    except RecursionError:
        return b""


@functools.lru_cache(maxsize=16)
def unpack(packed: bytes) -> dict[str, Node]:
    """Return the kernels by name."""
    rows = pickle.loads(packed) if packed else []
    program = Node("program", 0, 0)
    nodes = [Node(**dict(zip(_PLAIN, plain, strict=True)), parent=program) for plain, _, _ in rows]
    for node, (_, children, declaration) in zip(nodes, rows, strict=True):
        node.children = [nodes[number] for number in children]
        node.declaration = None if declaration is None else nodes[declaration]
        for child in node.children:
            child.parent = node
    return {node.name: node for node in nodes if node.is_kernel and node.body}
