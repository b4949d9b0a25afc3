"""Names the variables in which the arithmetic tests keep the operands and results of the user's expressions."""

from __future__ import annotations

from typing import NamedTuple

from clmagic.language.analysis.numbers import lane
from clmagic.language.read.parsing import Parsed
from clmagic.language.read.tree import Node, Type
from clmagic.language.rewrite.syntax import splice

_FOLDED = ("paren", "unary", "binary", "cast", "conditional")


class Value(NamedTuple):
    """`text` is C with no side effects. It is right once the expressions that it `needs` have been evaluated."""

    text: str
    type: Type
    needs: tuple[Node, ...] = ()

    def to(self, ctype: Type) -> Value:
        """Return the value converted to a scalar type, or spread over the lanes of a vector."""
        if ctype.name == self.type.name:
            return self
        text = f"({lane(ctype).name})({self.text})"
        return Value(f"(({ctype.name})({text}))" if ctype.kind == "vector" else f"({text})", ctype, self.needs)

    def words(self) -> list[str]:
        """Return C for its bits, as one or two `uint` for each lane."""
        scalar = lane(self.type)
        lanes = [f"{self.text}.s{at:x}" for at in range(self.type.length)] or [self.text]
        if scalar.size == 8:
            return [f"(uint)(as_ulong({each}) >> {shift})" for each in lanes for shift in (0, 32)]
        return [f"as_uint({each})" if scalar.size == 4 else f"(uint){each}" for each in lanes]


class Variables:
    """The variables of one function. `results` and `olds` say which one each node's value must be stored in."""

    def __init__(self, parsed: Parsed) -> None:
        self._parsed = parsed
        self.declarations: list[str] = []
        self.results: dict[Node, Value] = {}
        self.olds: dict[Node, Value] = {}
        self._constants: dict[Node, bool] = {}

    def new(self, ctype: Type, *needs: Node) -> Value:
        name = f"clmagic_number_{len(self.declarations)}"
        self.declarations.append(f"{ctype.name} {name} = 0;")
        return Value(name, ctype, needs)

    def result(self, node: Node) -> Value:
        """Return an expression's value, before any implicit conversion."""
        node = node.bare
        if node.value is not None:
            return Value(f"(({node.type.name}){node.value % 2**64}ul)", node.type)
        if self.is_constant(node):
            return Value(f"(({node.type.name})({self._parsed.text_of(node)}))", node.type)
        if node.kind == "compound":  # The rewriter has no hook for a vector's literal, but has for its parts.
            parts = [self.result(child) for child in node.children]
            edits = [(child.start, child.end, part.text) for child, part in zip(node.children, parts, strict=True)]
            text = splice(self._parsed.text, node.start, node.end, edits)
            return Value(f"({text})", node.type, tuple([need for part in parts for need in part.needs]))
        if node not in self.results:
            self.results[node] = self.new(node.type, node)
        return self.results[node]

    def is_constant(self, node: Node) -> bool:
        """Return whether a compiler folds it. Then it is written out, as `1.0f / 0.0f` is, and needs no variable."""
        if node not in self._constants:
            self._constants[node] = False  # A variable can be named in its own initialiser.
            variable = node.declaration if node.kind == "name" and node.type.const else None
            parts = variable.children if variable else node.children if node.kind in _FOLDED else []
            is_folded = bool(parts) and node.type.kind == "scalar" and all(map(self.is_constant, parts))
            self._constants[node] = is_folded or node.kind == "literal" or node.value is not None
        return self._constants[node]

    def old(self, target: Node) -> Value:
        """Return what the target of `+=`, `++` or the like held before."""
        target = target.bare
        if target not in self.olds:
            self.olds[target] = self.new(target.type, target)
        return self.olds[target]
