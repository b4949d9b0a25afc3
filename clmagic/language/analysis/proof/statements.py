"""Follows a kernel once, for any one of its work-items.

It takes branches, calls and loops. A `goto`, a `switch` or recursion leaves the launch unproved.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from clmagic.language.analysis import intervals
from clmagic.language.analysis.calls import summary_of
from clmagic.language.analysis.counters import is_steady
from clmagic.language.analysis.intervals import Interval, Range
from clmagic.language.analysis.proof.expressions import Branches, Evaluator
from clmagic.language.analysis.proof.numbers import Effort, Number, Tests, Unproved
from clmagic.language.analysis.proof.operators import converted
from clmagic.language.analysis.proof.values import Pointer, State, Value, either, merged
from clmagic.language.analysis.syntax import LOOPS, body_of, changed_variable, innermost, pointee
from clmagic.language.read.tree import Node

_MOST_UNROLLED = 66  # No integer can be halved or doubled more often.
_ENDLESS = 1 << 62  # A loop that might take this many turns counts as endless.
_FEW_TURNS = 16  # No time is spent on finding a lower bound than this for a loop's turns.


def work(kernel: Node, launched: Range, arguments: Sequence[Value]) -> int | None:
    """The most plain operations that one work-item can do, or None if the launch is not proved.

    Proved means that every access is aligned and inside its array, no integer divisor is 0, and every loop ends.
    """
    walk = _Walk(launched)
    try:
        walk.call(kernel, list(map(_as_aligned, kernel.parameters, arguments)), Tests({}, Effort()))
    except (Unproved, RecursionError):
        return None
    return walk.expressions.work


def _as_aligned(parameter: Node, value: Value) -> Value:
    """A driver aligns local memory only by its type."""
    element = parameter.type.element
    is_local = element is not None and innermost(element).space == "local"
    return value._replace(align=element.align) if element and is_local and isinstance(value, Pointer) else value


class _Loop(NamedTuple):
    """The parts of a loop, with None for any that it lacks. `changes` has what assigns to each variable in them."""

    node: Node
    condition: Node | None
    step: Node | None
    changes: dict[Node, list[Node]]

    @staticmethod
    def of(loop: Node) -> _Loop:
        condition = loop.children[0 if loop.kind == "while" else 1]
        changes: dict[Node, list[Node]] = {}
        for node in [node for part in loop.children[loop.kind == "for" :] for node in part.walk()]:
            if variable := node if node.kind == "variable" else changed_variable(node):
                changes.setdefault(variable, []).append(node)
        step = loop.children[2] if loop.kind == "for" else None
        return _Loop(loop, None if condition.kind == "empty" else condition, step, changes)


class _Walk:
    def __init__(self, launched: Range) -> None:
        self.expressions = Evaluator(launched, self.call)
        self._calls: list[tuple[Node, list[tuple[Value, Tests]]]] = []  # Each call under way, and what it may return.
        self._jumps: list[
            dict[str, State | None]
        ] = []  # For each loop under way, the states at `break` and `continue`.
        self._loop_of = functools.cache(_Loop.of)

    def call(self, function: Node, arguments: Sequence[Value], tests: Tests) -> Value:
        is_recursive = any([function is other for other, _ in self._calls])
        if is_recursive or not function.body or len(arguments) != len(function.parameters):
            raise Unproved
        self._calls.append((function, []))
        state = State({}, tests)
        for parameter, value in zip(function.parameters, arguments, strict=True):
            state = self._declared(parameter, value, state)
        runs_off = self._statement(function.body, state) is not None
        _, results = self._calls.pop()
        if runs_off or not results:
            return None
        value, where = results[0]
        for other, there in results[1:]:
            value, where = either(value, where, other, there), where.merged(there)
        return value

    def _declared(self, variable: Node, value: Value, state: State) -> State:
        ctype, summary = variable.type, summary_of(self._calls[-1][0])
        is_followed = ctype.kind in ("image", "sampler") or (
            (ctype.kind == "pointer" or ctype.is_integer) and ctype.space == "private" and not ctype.volatile
        )
        if not is_followed or variable in summary.addressed or variable in summary.in_memory:
            return state
        return state.setting({variable: converted(value, ctype, state.tests)})

    def _statement(self, node: Node, state: State | None) -> State | None:
        """What is known after a statement. It is None if no work-item gets there."""
        kind, children = node.kind, node.children
        if state is None:
            return None
        if kind in ("block", "declarations", "attributed", "paren") or (kind, node.operator) == ("binary", ","):
            for child in children if kind != "attributed" else children[-1:]:
                state = self._statement(child, state)
            return state
        if kind == "variable":
            state = self._declared(node, None, state)  # Its initialiser may name it.
            return self._declared(node, self.expressions.value(children[0], state), state) if children else state
        if kind == "if":
            then, otherwise = self.expressions.branches(children[0], state)
            then = self._statement(children[1], then)
            return merged(then, self._statement(children[2], otherwise) if children[2:] else otherwise)
        if kind == "do":  # After its first turn, it is a `while` loop.
            again, left = self._turn(self._loop_of(node)._replace(condition=None), state)
            return merged(left, again and self._loop(self._loop_of(node), again))
        if kind in LOOPS:
            state = self._statement(children[0], state) if kind == "for" else state
            return state and self._loop(self._loop_of(node), state)
        if kind in ("break", "continue"):
            self._jumps[-1][kind] = merged(self._jumps[-1][kind], state)
            return None
        if kind == "return":
            self._calls[-1][1].append((self.expressions.value(children[0], state) if children else None, state.tests))
            return None
        if (variable := changed_variable(node)) and variable in state.variables:
            return state.setting({variable: self.expressions.assigned(node, state.variables[variable], state)})
        if kind not in ("empty", "typedef", "record", "enum"):
            self.expressions.value(node, state)
        return state

    def _loop(self, loop: _Loop, state: State) -> State | None:
        changed = [variable for variable in loop.changes if variable in state.variables]
        strides = {variable: stride for variable in changed if (stride := self._stride(loop, variable, state))}
        tested = {node.declaration for node in loop.condition.walk()} & set(changed) if loop.condition else set()
        if tested and tested.isdisjoint(strides):
            return self._unrolled(loop, state)
        return self._counted(loop, state.setting(dict.fromkeys(changed)), state, strides)

    def _stride(self, loop: _Loop, variable: Node, state: State) -> int:
        """Guess what each turn adds to a variable, in bytes for a pointer. 0 is no guess. `_counted` tests it."""
        change, *others = loop.changes[variable]
        if others or change.operator not in ("+=", "-=", "++", "--", "post++", "post--"):
            return 0
        amount: Value = Number.of(1)
        if change.kind == "assign":
            is_fixed = is_steady(change.children[1], loop.changes.keys()) and change.children[1].converted.is_integer
            try:
                amount = self.expressions.value(change.children[1], state) if is_fixed else None
            except Unproved:
                return 0
        if not isinstance(amount, Number) or (found := state.tests.interval(amount)).low != found.high:
            return 0
        size = pointee(variable.type).size if variable.type.kind == "pointer" else 1
        return found.low * size * (-1 if "-" in change.operator else 1)

    def _counted(self, loop: _Loop, forgotten: State, before: State, strides: dict[Node, int]) -> State | None:
        """Follow all turns at once, by induction. `forgotten` is `before`, less all that the loop changes.

        After `turn` turns, a variable is taken to have gained `turn` times its stride. If one more turn does not add
        one more stride, the guess was wrong, and it starts again without it.
        """
        turn, spent = Number.among(Interval(0, _ENDLESS)), self.expressions.work
        guesses = {each: _advanced(each, before.variables[each], turn, stride) for each, stride in strides.items()}
        again, left = self._turn(loop, forgotten.setting(guesses))
        if again is None:
            return left
        for variable, stride in strides.items():
            expected = _advanced(variable, guesses[variable], Number.of(1), stride)
            if expected is not None and not _is_same(again.variables[variable], expected, again.tests):
                self.expressions.work = spent
                return self._counted(loop, forgotten, before, {k: v for k, v in strides.items() if k is not variable})
        for depth in range(4):
            if (turns := again.tests.interval(turn, depth).high + 1) <= _FEW_TURNS:
                break
        if turns >= _ENDLESS:
            raise Unproved
        self.expressions.work += (self.expressions.work - spent + 1) * turns
        tests = left and left.tests.assuming(turn, "<=", intervals.exactly(turns))
        return left._replace(tests=tests) if left and tests else None

    def _unrolled(self, loop: _Loop, state: State) -> State | None:
        """Follow each turn by itself. This suits a loop that halves or doubles its counter."""
        left, again = None, state
        for _ in range(_MOST_UNROLLED):
            after, leaving = self._turn(loop, again)
            left = merged(left, leaving)
            if after is None:
                return left
            again = after
        raise Unproved

    def _turn(self, loop: _Loop, start: State) -> Branches:
        """Follow one turn. Return what is known where the next begins, and where the loop is left."""
        state: State | None = start
        left = None
        if loop.condition:
            state, left = self.expressions.branches(loop.condition, state)
        self._jumps.append({"break": None, "continue": None})
        state = self._statement(body_of(loop.node), state)
        jumps = self._jumps.pop()
        state = merged(state, jumps["continue"])
        if loop.step:
            state = self._statement(loop.step, state)
        return state, merged(left, jumps["break"])


def _advanced(variable: Node, value: Value, turns: Number, stride: int) -> Value:
    if isinstance(value, Pointer):
        return value.moved(turns, stride)
    if isinstance(value, Number) and (whole := intervals.any_of(variable.type)):
        return value.plus(turns, stride)._replace(interval=whole)
    return None


def _is_same(found: Value, expected: Value, tests: Tests) -> bool:
    if isinstance(found, Pointer) and isinstance(expected, Pointer):
        return found[:3] == expected[:3] and _is_same(found.offset, expected.offset, tests)
    if not isinstance(found, Number) or not isinstance(expected, Number):
        return False
    return tests.shows(found.plus(expected, -1), intervals.exactly(0), 1)
