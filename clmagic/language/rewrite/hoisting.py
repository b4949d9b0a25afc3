"""Moves checks out of a loop, so that they are made once rather than in each iteration.

In `for (k = 0; k < n; k++) sum += a[row * n + k]` the index moves in equal steps, so every access is fine if the
first and the last are. The loop is then emitted twice: without those checks, and with them for when the test fails.
"""

from __future__ import annotations

from collections.abc import Callable

from clmagic.language.analysis.accesses import AccessPath, find_access, is_access
from clmagic.language.analysis.counters import Counter, is_steady
from clmagic.language.analysis.syntax import changed_variable, pointee, value_range
from clmagic.language.read.tree import Node, Type
from clmagic.language.rewrite.frame import Frame, address_of

_COUNTER = "\0"  # This stands for the counter in a formula. No source has this character.
_MOST_UNWATCHED = 1 << 18  # This many iterations may run without reading the stop flag.
_LONGEST_FORMULA = 2000


class Hoisting:
    """Finds the `accesses` of a loop that need no check of their own if `test` holds after the loop's start has run.

    Formulas are C in ulong arithmetic. Each agrees with the user's expression in all the bits of that one's type.
    Where a value is widened, it must therefore also be shown to fit its type.
    """

    def __init__(self, frame: Frame, counter: Counter, body: Node, needs_check: Callable[[AccessPath], bool]) -> None:
        self._frame, self._counter, self._text = frame, counter, frame.parsed.text_of
        nodes = list(body.walk())
        changed = {changed_variable(node) for node in nodes} | frame.addressed
        self._aliases = {node for node in nodes if node.kind == "variable" and node.children and node not in changed}
        self._conditions: list[str] = []
        self.accesses: set[Node] = set()
        for access in [find_access(node) for node in nodes if is_access(node)]:
            kept = len(self._conditions)
            if needs_check(access) and self._covers(access):
                self.accesses.add(access.node)
            else:
                del self._conditions[kept:]

    def test(self, cost: int) -> tuple[str, str]:
        """Return declarations, among them `clmagic_count` for the number of iterations, and the condition."""
        counter, rises = self._counter, self._counter.operator == "+="
        compared = counter.use.converted
        step = f"(long)({self._text(counter.step)})" if counter.step else "1L"
        end = f"(ulong)({compared.name})({self._text(counter.end)})"
        end += {"<=": " + 1", ">=": " - 1"}.get(counter.comparison, "")
        ends = f"clmagic_first, {end}" if rises else f"{end}, clmagic_first"
        declarations = (
            f"ulong clmagic_first = {counter.variable.name}, "
            f"clmagic_second = clmagic_first {'+' if rises else '-'} {step}, "
            f"clmagic_count = clmagic_trips({ends}, {step}, {max(_MOST_UNWATCHED // cost, 1)});"
        )
        own, other = value_range(counter.variable.type), value_range(compared)
        allowed = range(max(own.start, other.start, -(1 << 62)), min(own.stop, other.stop, 1 << 62))
        never_wraps = _within(_COUNTER, allowed, "clmagic_count + 1")
        return declarations, " & ".join(dict.fromkeys(["(clmagic_count != 0)", never_wraps, *self._conditions]))

    def _covers(self, access: AccessPath) -> bool:
        if access.root.kind != "name":
            return False
        for step in access.steps:
            if step.index:
                if not step.limit or (formula := self._converted(step.index)) is None:
                    return False
                limit = min(step.limit, value_range(step.index.type).stop)
                self._conditions.append(_within(formula, range(limit)))
        if not access.through_pointer:
            return True
        pointer = access.root.declaration
        formula = self._converted(access.index, widened=True) if access.index else "0ul"
        if formula is None or not pointer or not self._frame.follows(pointer) or pointer in self._counter.unsteady:
            return False
        size = f"sizeof *{pointer.name}"
        where = f"{self._frame.shadow(pointer)}, {address_of(pointer.name, pointee(pointer.type).space)}"
        self._conditions.append(
            f"clmagic_all_inside({where}, {_both(f'{formula} * {size}')}, clmagic_count, {size}, {access.writes:d})"
        )
        return True

    def _converted(self, node: Node, target: Type | None = None, *, widened: bool = False) -> str | None:
        """Return the formula for a node's value as a `target`, by default the type that C converts it to."""
        target = target or node.converted
        if not all([each.kind == "scalar" and each.is_integer and each.name != "bool" for each in (node.type, target)]):
            return None
        if is_steady(node, self._counter.unsteady):
            return f"(ulong)({target.name})({self._text(node)})"
        formula = self._formula(node)
        if formula is None or len(formula) > _LONGEST_FORMULA:
            return None
        if node.type.size < (8 if widened else target.size) and formula != _COUNTER:
            self._conditions.append(_within(formula, value_range(node.type)))
        return formula

    def _formula(self, node: Node) -> str | None:
        if node.kind == "name":
            if node.declaration is self._counter.variable:
                return _COUNTER
            if node.declaration not in self._aliases or node.declaration.end > node.start:
                return None
            return self._narrowed(node.declaration.children[0], node.type)
        if node.kind in ("paren", "cast"):
            return self._narrowed(node.children[0], node.type)
        if node.kind != "binary" or node.operator not in ("+", "-", "*", "<<"):
            return None
        left, right = (self._converted(child) for child in node.children)
        if left is None or right is None:
            return None
        if node.operator == "<<":
            return f"({left} << {right})" if node.children[1].value in range(31) else None
        if node.operator == "*" and _COUNTER in left and _COUNTER in right:
            return None
        return f"({left} {node.operator} {right})"

    def _narrowed(self, node: Node, target: Type) -> str | None:
        """Return the formula for a cast.

        A bare counter is known to fit only its own type, so as another it is parenthesised.
        """
        formula = self._converted(node, target)
        return f"({formula})" if formula == _COUNTER and target.name != node.type.name else formula


def _both(formula: str) -> str:
    """Return a formula's values in the first two iterations."""
    return ", ".join([formula.replace(_COUNTER, name) for name in ("clmagic_first", "clmagic_second")])


def _within(formula: str, allowed: range, count: str = "clmagic_count") -> str:
    shifted = f"{formula} + {-allowed.start}ul" if allowed.start else formula
    return f"clmagic_all_below({_both(shifted)}, {count}, {allowed.stop - allowed.start}ul)"
