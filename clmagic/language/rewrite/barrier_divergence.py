"""Rewrites a function that may have barrier divergence, so that its work-items all reach one barrier in any case.

Each barrier becomes a jump to one meeting place at the function's end, which a work-item that returns passes too.
There the group compares where its work-items came from, and they all go back, or all leave. They go back by way
of the function's start, which makes a loop with one entry: PoCL's compiler crashes on any other. A loop around a
barrier would gain a second entry, so each of its iterations goes by way of the start too, with no meeting.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping

from clmagic.language.analysis.builtins import is_barrier
from clmagic.language.analysis.syntax import LOOPS, ancestors, body_of
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.frame import Frame
from clmagic.language.rewrite.statements import GATHER, Statements, without_attributes

_HOLD_STATEMENTS = ("block", "attributed", "label", "case", "default")
_STATEMENTS = (*_HOLD_STATEMENTS, *LOOPS, "if", "switch", "function", "program")
_FIRST_DETOUR = 1 << 16  # This is above the number of any meeting point.


def statements_for(frame: Frame, rewritten: Mapping[Node, bool]) -> Statements:
    return (Meetings if frame.hooks.meeting_host(frame.survey.function) else Statements)(frame, rewritten)


class Meetings(Statements):
    """Rewrites a body with meetings in place of its barriers and votes, and around each call that has a barrier."""

    skipped = "clmagic_skipped"

    def __init__(self, frame: Frame, rewritten: Mapping[Node, bool]) -> None:
        super().__init__(frame, rewritten)
        self._grouped, self._survey = frame.survey.with_barrier, copy.copy(frame.survey)
        self._survey.with_barrier, self._survey.barrier_control = set(), set()
        self._host = frame.hooks.meeting_host(frame.survey.function)
        self._point = frame.declare("uint {};")
        self._points: list[int] = []
        self._tests: dict[Node, str] = {}  # This has the variable for each condition that is evaluated beforehand.

    def statement(self, node: Node) -> str:
        parent = node.parent
        assert parent
        if not all([outer.kind in _STATEMENTS for outer in ancestors(node)]):  # C cannot jump into an expression.
            return super().statement(node)
        text = self._announced(node, self._with_meetings)
        is_body = parent.kind in LOOPS and parent in self._grouped
        if is_body or (node.kind == "goto" and node in self._survey.watched):
            text = f"{{ {self._detour()} {text} }}"
        if node.kind in ("break", "continue", "goto"):
            text = f"{{ {GATHER} {text} }}"
        elif node in self._grouped and parent.kind not in ("block", "function"):
            text = f"{{ {text} {GATHER} }}"
        if parent.kind not in LOOPS or not self._calls_in(_head(parent)):
            return text
        test, last = _test(parent), self._calls_in(parent.children[2:3] * (parent.kind == "for"))
        first = f"{self._settled(test)} if (!{self._tests[test]}) break;" if test in self._tests else ""
        first, end = ("", first) if parent.kind == "do" else (first, "".join(map(self._meet, last[:1])))
        return f"{{ {first} {text} clmagic_continue_{parent.start}: {GATHER} {end} }}"

    def condition(self, node: Node) -> str:
        if node not in self._tests:
            return super().condition(node)
        return self._tests[node] if node.parent and node.parent.kind == "if" else "true"

    def _with_meetings(self, node: Node) -> str:
        """Rewrite a statement.

        The group meets after a call too, since PoCL then follows only the first work-item's branches.
        """
        if node in self._grouped and is_barrier(node):
            return f"{self.expressions.flags(node)}; {self._meet(node)}"
        if node.kind == "continue":
            loop = next(outer for outer in ancestors(node) if outer.kind in LOOPS)
            return f"goto clmagic_continue_{loop.start};" if self._calls_in(_head(loop)) else "continue;"
        inner = without_attributes(node)
        calls = self._calls_in(_head(inner))
        if not calls:
            return self._with_vote(node)
        if inner.kind in ("if", *LOOPS) and self._calls_in([test := _test(inner)]):
            self._tests[test] = self._frame.declare("bool {};")
            if inner.kind == "if":
                return f"{self._settled(test)} {self._with_vote(node)}"
        after = "" if inner.kind in (*_STATEMENTS, "return") else self._meet(calls[-1])
        return f"{self._meet(calls[-1])} {self._with_vote(node)} {after}"

    def _settled(self, test: Node) -> str:
        """Return statements that evaluate a condition beforehand, between two meetings."""
        call = self._calls_in([test])[-1]
        return f"{self._meet(call)} {self._tests[test]} = !!({super().condition(test)}); {self._meet(call)}"

    def ending(self) -> str:
        agreed = self._host.meet(self._frame, self._point)
        again = f"if (({self._point} = {agreed})) goto clmagic_resume;"
        return f"{super().ending()} {self._point} = 0; clmagic_meet: {GATHER} {again} {GATHER} {self.skipped}:;"

    def beginning(self) -> str:
        cases = " ".join([f"case {point}: goto clmagic_resume_{point};" for point in self._points])
        point = self._point
        choice = f"CLMAGIC_PER_ITEM({point}); switch ({point}) {{ {cases} }}"
        start = f"{point} = 0; clmagic_resume: {GATHER} clmagic_detour: clmagic_single_loop(); {choice}"
        return super().beginning() + start

    def _detour(self) -> str:
        self._points.append(point := _FIRST_DETOUR + len(self._points))
        return f"{self._point} = {point}; goto clmagic_detour; clmagic_resume_{point}:;"

    def _meet(self, call: Node) -> str:
        self._points.append(point := self._host.meeting_point(self._frame, call))
        return f"{GATHER} {self._point} = {point}; goto clmagic_meet; clmagic_resume_{point}:;"

    def _calls_in(self, parts: list[Node]) -> list[Node]:
        """Return the calls in these parts that the whole group must make."""
        return [node for part in parts for node in part.walk() if node.kind == "call" and node in self._grouped]


def _test(statement: Node) -> Node:
    return statement.children[statement.kind in ("for", "do")]


def _head(statement: Node) -> list[Node]:
    """Return what a statement evaluates itself, rather than in the statements under it."""
    if statement.kind in LOOPS:
        return [child for child in statement.children if child is not body_of(statement)]
    if statement.kind in ("if", "switch"):
        return statement.children[:1]
    return [] if statement.kind in _HOLD_STATEMENTS else [statement]
