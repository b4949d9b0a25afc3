"""Writes C for the *moment* of an access: a number that work-items share when they reach it in step with each other.

It is a hash of the iteration of each loop around the access, and of the same for each call that led there.
"""

from __future__ import annotations

from clmagic.language.analysis.syntax import LOOPS, ancestors
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.frame import Frame

_MIX = "0x9E3779B1u"


class Moments:
    """Keeps the variables for moments.

    `fields` are those of the state in which a call leaves its moment for its callee.
    """

    def __init__(self) -> None:
        self.fields: dict[Node, str] = {}
        self._variables: dict[tuple[Frame, Node], str] = {}

    def at(self, frame: Frame, node: Node) -> str:
        function = frame.survey.function
        moment = "0u" if frame.as_kernel else self._variable(frame, function, self._field(frame, function))
        for loop in [each for each in ancestors(node) if each.kind in LOOPS][::-1]:
            moment = f"({moment} * {_MIX} + {self._variable(frame, loop)})"
        return moment

    def before_call(self, frame: Frame, call: Node, function: Node) -> str:
        return f"{self._field(frame, function)} = {self.at(frame, call)} * {_MIX} + {call.start}u"

    def after_test(self, frame: Frame, loop: Node, goes_on: str) -> list[str]:
        """Return C that counts an iteration. The loops inside start afresh, even those that were left by `break`."""
        own, *inner = [self._variable(frame, node) for node in loop.walk() if node.kind in LOOPS]
        return [f"{own} = {goes_on} ? {own} + 1 : 0", *[f"{each} = 0" for each in inner]]

    def _field(self, frame: Frame, function: Node) -> str:
        return f"{frame.state()}->{self.fields.setdefault(function, f'called{len(self.fields)}')}"

    def _variable(self, frame: Frame, node: Node, first: str = "0") -> str:
        if (frame, node) not in self._variables:
            self._variables[frame, node] = frame.declare(f"uint {{}} = {first};")
        return self._variables[frame, node]
