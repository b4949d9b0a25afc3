"""Rewrites a function whose work-items may not all reach the same barriers, so that they do all the same.

Each barrier becomes a jump to one meeting place at the function's end, which a work-item that returns passes too.
There the group compares where its work-items came from, and they all go back, or all leave. They go back by way
of the function's start, which makes a loop with one entry: PoCL's compiler crashes on any other.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping

from clmagic.language.checks.builtin_functions import BARRIERS
from clmagic.language.checks.frame import Frame
from clmagic.language.checks.statements import GATHER, Statements
from clmagic.language.checks.syntax import LOOPS, ancestors, body_of
from clmagic.language.tree import Node

_HOLD_STATEMENTS = ("block", "attributed", "label", "case", "default")
_STATEMENTS = (*_HOLD_STATEMENTS, *LOOPS, "if", "switch", "function", "program")


def statements_for(frame: Frame, rewritten: Mapping[Node, bool]) -> Statements:
    return (Meetings if frame.observer.meets(frame.survey.function) else Statements)(frame, rewritten)


class Meetings(Statements):
    """Its barriers are gone, so it needs no votes. The group also meets before it calls what has barriers."""

    skipped = "clmagic_skipped"

    def __init__(self, frame: Frame, rewritten: Mapping[Node, bool]) -> None:
        super().__init__(frame, rewritten)
        self._grouped, self._survey = frame.survey.with_barrier, copy.copy(frame.survey)
        self._survey.with_barrier, self._survey.steering = set(), set()
        self._point = frame.declare("uint {};")
        self._points: list[int] = []

    def statement(self, node: Node) -> str:
        parent = node.parent
        assert parent
        if not all([outer.kind in _STATEMENTS for outer in ancestors(node)]):  # C cannot jump into an expression
            return super().statement(node)
        if node in self._grouped and node.kind == "call" and node.name in BARRIERS and not node.declaration:
            text = f"{{ {self.expressions.flags(node)}; {self._meet(node)} }}"
        elif (call := self._own_call(node)) and parent.kind != "attributed":
            text = f"{self._meet(call)} {super().statement(node)}"
            text = text if parent.kind == "block" else f"{{ {text} }}"
        else:
            text = super().statement(node)
        if parent.kind in LOOPS and (call := self._own_call(parent)):
            return f"{{ {text} {self._meet(call)} }}"
        return text

    def ending(self) -> str:
        agreed = self._frame.observer.meet(self._frame, self._point)
        again = f"if (({self._point} = {agreed})) goto clmagic_resume;"
        return f"{super().ending()} {self._point} = 0; clmagic_meet: {GATHER} {again} {GATHER} {self.skipped}:;"

    def beginning(self) -> str:
        cases = " ".join([f"case {point}: goto clmagic_resume_{point};" for point in self._points])
        point = self._point
        return f"{point} = 0; clmagic_resume: CLMAGIC_PER_ITEM({point}); switch ({point}) {{ {cases} }}"

    def _meet(self, call: Node) -> str:
        self._points.append(point := self._frame.observer.meeting_point(self._frame, call))
        return f"{self._point} = {point}; goto clmagic_meet; clmagic_resume_{point}:;"

    def _own_call(self, statement: Node) -> Node | None:
        """A call that needs the whole group, in the statement but not in the statements under it."""
        while statement.kind == "attributed":
            statement = statement.children[-1]
        if statement.kind in LOOPS:
            parts = [child for child in statement.children if child is not body_of(statement)]
        elif statement.kind in ("if", "switch"):
            parts = statement.children[:1]
        else:
            parts = [] if statement.kind in _HOLD_STATEMENTS else [statement]
        calls = [node for part in parts for node in part.walk() if node.kind == "call" and node in self._grouped]
        return calls[-1] if calls else None
