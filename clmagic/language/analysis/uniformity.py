"""Finds the functions in which the work-items of a group might part ways around a barrier.

Unlike the front end's warning, this takes the safe side: any other function keeps its group together for certain.
"""

from __future__ import annotations

from collections.abc import Mapping

from clmagic.language.analysis.accesses import find_access, is_selection
from clmagic.language.analysis.builtins import Kind, builtin
from clmagic.language.analysis.survey import Survey
from clmagic.language.analysis.syntax import LOOPS, STEPS, ancestors, callee, is_pointer, variable_named
from clmagic.language.tree import Node


class Uniformity:
    """`differing` has the variables and functions whose values may differ in a group, and `splitting` the
    statements and operators at which its work-items may take different ways.
    """

    def __init__(self, surveys: Mapping[Node, Survey]) -> None:
        self._surveys = surveys
        self.differing = {variable for survey in surveys.values() for variable in survey.addressed}
        self.splitting: set[Node] = set()
        known = -1
        while known != (known := len(self.differing) + len(self.splitting)):
            for function in surveys:
                for node in function.walk():
                    self._visit(function, node)

    def may_diverge(self, function: Node) -> bool:
        survey = self._surveys[function]
        return survey.has_barrier and bool(survey.labels or survey.steering & self.splitting)

    def hides_barrier(self, function: Node, node: Node) -> bool:
        """Whether the group might part at a barrier within this expression, where it cannot be made to meet first."""
        grouped = self._surveys[function].with_barrier
        if node.kind == "other":
            return node in grouped and self.may_diverge(function)
        is_operator = node.kind in ("conditional", "binary")
        return is_operator and node in self.splitting and bool(grouped.intersection(node.children[1:]))

    def _visit(self, function: Node, node: Node) -> None:
        kind, children = node.kind, node.children
        if kind in ("if", "switch", "conditional", *LOOPS) or node.operator in ("&&", "||"):
            if self._differs(children[kind in ("for", "do")]):
                self.splitting.add(node)
        elif kind in ("break", "continue"):
            is_split = False
            for outer in ancestors(node):
                is_split |= outer in self.splitting
                if outer.kind in LOOPS or (outer.kind, kind) == ("switch", "break"):
                    self.splitting |= {outer} if is_split else set()
                    break
        elif kind == "assign" or (kind == "unary" and node.operator in STEPS):
            self._give(variable_named(find_access(children[0]).root), node, function)
        elif kind in ("variable", "return"):
            self._give(node if kind == "variable" else function, node, function)
        elif called := callee(node):
            for parameter, argument in zip(called.parameters, children, strict=False):
                if self._differs(argument):
                    self.differing.add(parameter)

    def _give(self, receiver: Node | None, source: Node, function: Node) -> None:
        if receiver is None or receiver in self.differing:
            return
        # Those who declare a variable are all who ever see it, so only the branches within its scope count.
        around = set(ancestors(source)) - set(ancestors(receiver))
        if self._surveys[function].labels or around & self.splitting or self._differs(source):
            self.differing.add(receiver)

    def _differs(self, expression: Node) -> bool:
        return any(map(self._is_source, expression.walk()))

    def _is_source(self, node: Node) -> bool:
        if node.kind == "name":
            is_shared = node.type.space in ("global", "local") and node.type.kind != "array"
            return is_shared or node.declaration in self.differing
        if is_selection(node):
            return any([is_pointer(child.type) for child in node.children]) and node.type.space != "constant"
        if node.kind != "call":
            return False
        if callee(node):
            return node.declaration in self.differing
        takes_pointers = any([is_pointer(child.type) for child in node.children])
        row = builtin(node)
        is_local = row.kind in (Kind.LINEAR_ID, Kind.SUB_GROUP, Kind.SUB_GROUP_QUERY, Kind.VENDOR)
        return takes_pointers or bool(node.declaration) or row.by_item or row.reads or is_local
