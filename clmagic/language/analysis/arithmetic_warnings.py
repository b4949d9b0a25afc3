"""The front end's warnings of arithmetic that C does in a way that its author is unlikely to have meant.

Each rule leaves out the idioms in which published kernels do the same thing on purpose.
"""

from __future__ import annotations

from collections.abc import Iterator

from clmagic.compiler.diagnostics import Diagnostic
from clmagic.language.analysis import numbers
from clmagic.language.analysis.calls import summary_of
from clmagic.language.analysis.numbers import is_float, is_unsigned, is_whole, spelt, used_as, user_of
from clmagic.language.analysis.syntax import assigns, callee, changed_variable, variable_named
from clmagic.language.read.parsing import Parsed
from clmagic.language.read.tree import Node

_ROUNDING = ("floor", "ceil", "round", "rint", "trunc", "sign", "step")
_KEEP_WHOLE = ("fabs", "fmin", "fmax", "min", "max", "clamp", "fmod")
_POWERS = ("pow", "powr", "native_powr", "half_powr")
_LEAST_FLOAT = 2.0**-150  # Anything smaller rounds to 0 as a float.
_DEEPEST = 8  # A value is followed back through this many variables and operators.

_Words = tuple[str, str] | None  # A rule gives a message and a hint, or nothing.


def arithmetic(parsed: Parsed) -> Iterator[Diagnostic]:
    for function in parsed.functions:
        rules = _Rules(parsed, function)
        for node in summary_of(function).nodes:
            if words := rules.about(node):
                yield parsed.place(node.start).diagnostic("warning", *words)


class _Rules:
    """Applies the rules to the expressions of one function."""

    def __init__(self, parsed: Parsed, function: Node) -> None:
        self._parsed, summary = parsed, summary_of(function)
        self._addressed = summary.addressed
        self._moduli = {self._text(node.children[1]) for node in summary.nodes if node.operator in ("%", "%=")}
        self._changes: dict[Node | None, list[Node]] = {}  # This has the assignments to each variable.
        for node in filter(assigns, summary.nodes):
            self._changes.setdefault(changed_variable(node), []).append(node)

    def about(self, node: Node) -> _Words:
        if node.kind == "binary" and node.operator == "/" and is_whole(node.type):
            return self._division(node)
        if node.kind == "assign" and is_whole(node.type):
            return self._sum(node)
        if node.kind == "paren" or not node.parent:
            return None
        return self._vanishing(node) if is_float(node.type) else self._unsigned_test(node)

    def _text(self, node: Node) -> str:
        return spelt(self._parsed, node)

    def _division(self, node: Node) -> _Words:
        (top, bottom), user, words = node.children, user_of(node), self._text(node)
        to_float = is_float(used_as(node)) and user.kind != "cast"
        is_factor = user.operator in ("*", "/", "*=", "/=") or user.name in _POWERS
        floated = f"{top.value}.0f" if top.bare.kind == "literal" else f"(float){self._parsed.text_of(top).strip()}"
        hint = f"Make one side a float:  {floated[:60]} / {self._parsed.text_of(bottom).strip()[:60]}"
        if top.value is not None and bottom.value:
            is_literal = words in " ".join(self._parsed.place(node.start).code.split()) and top.bare.kind == "literal"
            if top.value % bottom.value == 0:
                return None
            if node.value == 0 and (is_literal or (to_float and is_factor)):
                return f"`{words}` divides integers, so it is 0", hint
            if to_float and (is_literal or (is_factor and bottom.value != 2)):
                return f"`{words}` divides integers, so it is {node.value}, though it is used as a float", hint
            return None
        # A half is the middle of an array, and a quotient beside its remainder is a row beside its column.
        is_meant = top.value != 1 and (bottom.value in (1, 2) or self._text(bottom) in self._moduli)
        if not to_float or is_meant or node.type.kind == "vector":
            return None
        hint += f"  If the whole quotient is meant, cast it:  (float)({words})"
        return f"`{words}` divides integers, so it has lost its fraction before it is used as a float", hint

    def _vanishing(self, node: Node) -> _Words:
        """Warn of a constant that its conversion turns into 0."""
        value, user = numbers.float_literal(self._parsed, node), user_of(node)
        target = user.type if user.kind == "cast" else used_as(node)
        if value and abs(value) < 1 and is_whole(target):
            hint = "An integer has no fraction. Compute in `float`, and convert only the result."
        elif value and abs(value) <= _LEAST_FLOAT and target.name == "float" and node.type.name == "double":
            hint = "A `float` holds nothing below about 1e-45. FLT_MIN is the least that keeps all its digits."
        else:
            return None
        return f"`{self._text(node)}` becomes 0 when it is converted to `{target.name}`", hint

    def _sum(self, node: Node) -> _Words:
        """Warn of `total += x` and `total = total + x`, where only `x` is a float."""
        target, added = node.children[0], node.children[1].bare
        if node.operator == "=" and added.operator in ("+", "-") and added.kind == "binary":
            if self._text(target) not in map(self._text, added.children):
                return None
        elif node.operator not in ("+=", "-="):
            return None
        if not is_float(added.type) or self._is_rounded(added):
            return None
        name = self._text(target)
        return (
            f"a float is added to the `{target.type.name}` `{name}`, which drops the fraction each time",
            f"Make `{name}` a `float`. If it is meant to be whole, round or cast what is added.",
        )

    def _is_rounded(self, node: Node, depth: int = 0) -> bool:
        """Return whether a float is a whole number. So is taken to be what a helper returns, such as a count."""
        node = node.bare
        if node.type.is_integer or callee(node) or (node.kind == "call" and node.name in _ROUNDING):
            return True
        if (value := numbers.float_literal(self._parsed, node)) is not None:
            return value.is_integer()
        if variable := variable_named(node):
            changes = self._changes.get(variable, [])
            if variable.kind == "parameter" or variable in self._addressed or "/=" in [c.operator for c in changes]:
                return False
            parts = [*variable.children, *[part for change in changes for part in change.children[1:]]]
        elif node.kind == "conditional":
            parts = node.children[1:]
        else:
            keeps = node.kind in ("cast", "swizzle") or node.operator in ("+", "-", "*") or node.name in _KEEP_WHOLE
            is_read = node.kind == "unary" and node.operator == "*"
            parts = node.children if (keeps and not is_read) or node.name.startswith("convert_") else []
        return bool(parts) and depth < _DEEPEST and all([self._is_rounded(part, depth + 1) for part in parts])

    def _unsigned_test(self, side: Node) -> _Words:
        """Warn of an unsigned number that is tested for being negative, if a signed one in its place could be."""
        if not is_whole(side.type) or side.value is not None or not (compared := numbers.seen_from(side)):
            return None
        comparison, other = compared
        if not is_unsigned(side.type):
            return None
        if other.value == 0 and comparison in (">=", "<") and self._may_fall(side):
            if numbers.has_upper_bound(self._parsed, side):
                return None
            always = comparison == ">="
            reason = f"`{self._text(side)}` is unsigned, so it wraps to a large number instead of going below zero"
        elif other.value == -1 and is_unsigned(used_as(other)) and comparison in (">", "<="):
            always, reason = comparison == "<=", f"`{self._text(side)}` is unsigned, so -1 becomes the largest number"
        else:
            return None
        return (
            f"`{self._text(user_of(side))}` is always {str(always).lower()}: {reason}",
            "Compute with `int`, or move what is subtracted to the other side. Ids and sizes are unsigned.",
        )

    def _may_fall(self, node: Node, depth: int = 0) -> bool:
        """Return whether an unsigned value comes from a subtraction, or from a signed number that is not constant."""
        node = node.bare
        if node.value is not None:
            return node.value < 0
        if node.operator in ("-", "-=", "--", "post--"):
            return True
        if not is_unsigned(node.type):
            return depth > 0
        if variable := variable_named(node):
            parts = [*variable.children, *self._changes.get(variable, [])]
        elif node.kind == "assign":
            parts = node.children[1:]
        else:
            parts = node.children if node.kind == "binary" and node.operator in ("+", "*") else []
        return depth < _DEEPEST and any([self._may_fall(part, depth + 1) for part in parts])
