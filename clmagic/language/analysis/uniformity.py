"""Finds the functions in which the work-items of a group might not all reach the same barriers.

The warning of barrier divergence is given only where divergence is likely. This takes the safe side instead: in any
other function, the work-items that call it stay together for certain.
"""

from __future__ import annotations

from collections.abc import Mapping

from clmagic.language.analysis.flow.statements import run_kernel
from clmagic.language.analysis.survey import Survey
from clmagic.language.analysis.syntax import LOOPS
from clmagic.language.read.tree import Node


class Uniformity:
    """`surveys` are those of a kernel's callees, and last of all its own."""

    def __init__(self, surveys: Mapping[Node, Survey]) -> None:
        self._surveys, self._machine = surveys, run_kernel([*surveys][-1])

    def may_diverge(self, function: Node) -> bool:
        survey = self._surveys[function]
        return survey.has_barrier and (bool(survey.labels) or any(map(self._may_split, survey.barrier_control)))

    def hides_barrier(self, function: Node, node: Node) -> bool:
        """Whether the group might part at a barrier within this expression, where it cannot be made to meet first."""
        grouped = self._surveys[function].with_barrier
        if node.kind == "other":
            return node in grouped and self.may_diverge(function)
        is_operator = node.kind in ("conditional", "binary")
        return is_operator and self._may_split(node) and bool(grouped.intersection(node.children[1:]))

    def may_differ(self, copy: Node) -> bool:
        """Whether the work-items of a group might give an asynchronous copy different arguments."""
        return not self._machine or copy in self._machine.varying_copies

    def _may_split(self, node: Node) -> bool:
        """Whether it is a statement or an operator at which the work-items of a group may go different ways."""
        if self._machine:
            return node in self._machine.splitting
        return node.kind in ("if", "switch", "conditional", *LOOPS) or node.operator in ("&&", "||")
