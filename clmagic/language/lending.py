"""OpenCL C that keeps a compiler from folding the address of a kernel's __local variable into a static function.

PoCL would then give that function one variable for all groups. It cannot, once the function has another caller.
"""

from __future__ import annotations

from clmagic.compiler.tokens import code_tokens
from clmagic.language.calls import CallGraph
from clmagic.language.checks.frame import can_name
from clmagic.language.checks.syntax import innermost, pointee
from clmagic.language.parsing import Parsed
from clmagic.language.tree import Node


def other_callers(parsed: Parsed, graph: CallGraph) -> str:
    """To put after the source: an unused caller of each static function that may be lent such an address."""
    static = {node.name for node in parsed.tree.children if node.kind == "function" and _is_static(parsed, node)}
    reached = graph.reachable([node for node, function in graph.functions.items() if function.local])
    borrowers = [node for node in reached if node.name in static and _may_borrow(node)]
    lines = [_caller(number, node) for number, node in enumerate(borrowers)]
    words = {token.text for token in code_tokens(" ".join(lines))}
    undefined = [f"#undef {name}" for name in sorted(words & parsed.consulted.own)]
    return "\n".join(["", "", *undefined, *lines, ""]) if lines else ""


def _is_static(parsed: Parsed, function: Node) -> bool:
    return any(token.text == "static" for token in code_tokens(parsed.text[function.start : function.name_start]))


def _may_borrow(function: Node) -> bool:
    types = [parameter.type for parameter in function.parameters]
    spaces = {innermost(pointee(each)).space for each in types if each.kind == "pointer"}
    return all(map(can_name, types)) and not spaces.isdisjoint(("local", "generic"))


def _caller(number: int, function: Node) -> str:
    names = [f"clmagic_{index}" for index in range(len(function.parameters))]
    declared = [parameter.type.declare(name) for parameter, name in zip(function.parameters, names, strict=True)]
    return f"void clmagic_caller_{number}({', '.join(declared)}) {{ (void){function.name}({', '.join(names)}); }}"
