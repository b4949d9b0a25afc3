"""Rewrites the built-in `assert`, so that a failure is a fault that has the values of its condition's parts."""

from __future__ import annotations

from collections.abc import Callable

from clmagic.language.analysis.intervals import OPPOSITE, any_of
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.frame import Frame
from clmagic.language.rewrite.report import ASSERT_VALUES, AssertPart
from clmagic.language.rewrite.syntax import sequence

_BITS = {"f": "as_uint({})", "d": "as_ulong({})", "q": "(ulong){}", "Q": "(ulong){}"}  # by the format of `struct`


class Asserts:
    """Rewrites the asserts of one function. `value` rewrites an expression, and must pass the result to `kept`."""

    def __init__(self, frame: Frame, value: Callable[[Node], str]) -> None:
        self._frame, self._value = frame, value
        self._keeping: dict[Node, tuple[str, str]] = {}  # Each has a variable for its value, and one that says it ran.

    def call(self, call: Node) -> str:
        frame, (condition,) = self._frame, call.children
        parts, first, flags, values = [], [], ["0"], []
        for bit, (words, node) in enumerate(list(self._parts(condition).items())[:ASSERT_VALUES]):
            variable, has_run = frame.variable(node.type), frame.declare("bool {};")
            self._keeping[node] = variable, has_run
            parts.append(AssertPart(words, _format(node)))
            first += [f"{variable} = 0", f"{has_run} = false"]
            flags.append(f"{has_run} << {bit}")
            values.append(_BITS[parts[-1].format].format(variable))
        holds, site = frame.declare("bool {};"), frame.catalogue.site(call, "assert", parts=tuple(parts))
        lanes = ", ".join([*values, *["0ul"] * ASSERT_VALUES][:ASSERT_VALUES])
        test = f"clmagic_asserts({frame.state('asserts')}, {holds}, {site}, {' | '.join(flags)}, (ulong4)({lanes}))"
        return sequence(*first, f"{holds} = (bool)({self._value(condition)})", test)

    def kept(self, node: Node, text: str) -> str:
        """Return `text`, the rewritten node, so that it also keeps its value if an assert wants that."""
        if node not in self._keeping:
            return text
        variable, has_run = self._keeping[node]
        return sequence(f"{variable} = {text}", f"{has_run} = true", variable)

    def _parts(self, condition: Node) -> dict[str, Node]:
        """Return the sides of its comparisons and then its variables, by their text. Constants are left out."""
        nodes = list(condition.walk())
        sides = [side.bare for node in nodes if node.operator in OPPOSITE for side in node.children]
        found: dict[str, Node] = {}
        for node in [*sides, *[node for node in nodes if node.kind in ("name", "subscript", "member")]]:
            may_vary = any([each.declaration or each.kind == "call" for each in node.walk()])
            if _format(node) and may_vary and node.value is None:
                found.setdefault(" ".join(self._frame.parsed.text_of(node).split()), node)
        return found


def _format(node: Node) -> str:
    """Return the format in which `struct` reads the node's value, or "" if that is no plain number."""
    if whole := any_of(node.type):
        return "q" if whole.low < 0 else "Q"
    return {"float": "f", "double": "d"}.get(node.type.name, "") if node.type.kind == "scalar" else ""
