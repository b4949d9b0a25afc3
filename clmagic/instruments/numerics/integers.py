"""The tests of integers: an overflow, a conversion that does not fit, and an unsigned number that went below zero."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator

from clmagic.instruments.numerics.intent import Intent
from clmagic.instruments.numerics.rules import Test, any_lane, needs_of, operands_of, operator_of, outcome_of
from clmagic.instruments.numerics.variables import Value, Variables
from clmagic.language.analysis import intervals, numbers
from clmagic.language.analysis.accesses import find_access, is_selection
from clmagic.language.analysis.builtins import Kind, builtin
from clmagic.language.analysis.calls import summary_of
from clmagic.language.analysis.counters import find_counter, interval
from clmagic.language.analysis.intervals import INTEGERS, Interval
from clmagic.language.analysis.numbers import is_float, is_unsigned, is_whole, lane, spelt, used_as, user_of
from clmagic.language.analysis.syntax import STEPS, changed_variable, variable_named
from clmagic.language.read.parsing import Parsed
from clmagic.language.read.tree import Node, Type

_RING = ("+", "-", "*")  # These give the right low bits even if an operand has wrapped.
_ID = Interval(0, 2**31 - 1)  # A larger id in an `int` makes a stray access, which the bounds checks explain.
_MOST_SUBTRACTIONS = 4  # A value is traced back to at most this many.


class IntegerRules:
    """Makes the tests of one function. It must be shown each expression after those within it."""

    def __init__(self, parsed: Parsed, function: Node, variables: Variables, intent: Intent) -> None:
        self._parsed, self._variables, self._bits = parsed, variables, intent.bits
        summary = summary_of(function)
        loops = {node: find_counter(node, summary.addressed) for node in summary.nodes if node.kind == "for"}
        self._counters = {loop: counter for loop, counter in loops.items() if counter}
        self._shifted = {spelt(parsed, node.children[0]) for node in summary.nodes if node.operator in (">>", ">>=")}
        self._ranges: dict[Node, Interval] = {}  # This has the values that each scalar seen so far may have.
        self._assignments: dict[Node | None, list[Node]] = defaultdict(list)
        for node in summary.nodes:
            if node.kind == "assign":
                self._assignments[changed_variable(node)].append(node)

    def tests(self, node: Node) -> Iterator[Test]:
        if not is_whole(node.type):
            return
        fits = self._bound(node)
        if node in self._bits:
            return
        is_integral = operator_of(node) in _RING and node.children[-1].converted.is_integer
        if is_integral and not fits and not _is_index(node) and not self._counts_safely(node):
            yield from self._overflow(node)
        if node.type.kind == "scalar" and node.value is None:
            yield from self._narrowing(node)
            yield from self._below_zero(node)

    def _bound(self, node: Node) -> bool:
        """Work out the values that a scalar may have. Return whether it is sure to fit its type."""
        if not (whole := intervals.any_of(node.type)):
            return False
        found = None
        if node.kind == "binary":
            left, right = map(self._range_as_used, node.children)
            found = intervals.calculate(node.operator, left, right, 8 * node.type.size) if left and right else None
        elif node.value is not None:
            found = intervals.exactly(node.value)
        elif node.kind == "name":
            found = interval(node, self._counters)
        elif builtin(node).kind in (Kind.WORK_ITEM, Kind.LINEAR_ID):
            found = _ID
        self._ranges[node] = found if found and found.within(whole) else whole
        return self._ranges[node] is found

    def _range_as_used(self, node: Node) -> Interval | None:
        own, whole = self._ranges.get(node.bare), intervals.any_of(used_as(node))
        return own if own and whole and own.within(whole) else whole

    def _counts_safely(self, node: Node) -> bool:
        """Return whether this is the `k++` of a loop that ends at `k < n`, or the like, before it could overflow."""
        if node.operator == "post--" and is_unsigned(node.type):  # In `while (left--)`, the last value is not used.
            return True
        counter = self._counters.get(loop := user_of(node))
        is_step = counter and node is loop.children[2].bare and node.operator in STEPS
        return bool(counter and is_step and counter.is_linear and counter.comparison in ("<", ">"))

    def _overflow(self, node: Node) -> Iterator[Test]:
        ctype, sign, size = node.type, operator_of(node), lane(node.type).size
        computed = node.children[1].converted if node.kind == "assign" else ctype
        # Unsigned arithmetic is defined to wrap. A small or a wider operand makes it end in a conversion instead.
        if is_unsigned(computed) and lane(computed).size == size >= 4:
            return
        left, right = [side.to(computed) for side in operands_of(node, self._variables)]
        if size == 8:
            condition = _wide_overflow(left.text, sign, right.text, ctype)
        elif ctype.kind == "vector":
            wide = f"convert_long{ctype.length}"
            exact = f"({wide}({left.text}) {sign} {wide}({right.text}))"
            condition = f"any({exact} != {wide}(convert_{ctype.name}({exact})))"
        else:
            condition = _outside(f"(ulong){left.text} {sign} (ulong){right.text}", _room(computed, ctype))
        kind = "narrowing" if ctype.kind == "scalar" and (size < 4 or computed.size > size) else "overflow"
        result = outcome_of(node, self._variables)
        needs, formula = needs_of(left, right, result), f"{{}} {sign} {{}}"
        yield Test(kind, node, node, condition, formula, [left, right], result, needs, lane(ctype).name)

    def _narrowing(self, node: Node) -> Iterator[Test]:
        """Test an implicit conversion to a smaller integer, and the storing of a negative number as an unsigned one."""
        target, user = used_as(node), user_of(node)
        if target.kind != "scalar" or not is_whole(target) or user.kind == "cast" or self._picks_bits(node):
            return
        is_stored = user.operator == "=" and find_access(user.children[0]).through_pointer
        if target.size < node.type.size:
            room = _room(node.type, target)
        elif is_stored and is_unsigned(target) and not is_unsigned(node.type):
            room = Interval(-1, INTEGERS[node.type.name].high)  # In an unsigned array, -1 is the usual mark for "none".
        else:
            return
        if not self._ranges[node].within(room):
            value = self._variables.result(node)
            signed = f"({node.type.name.removeprefix('u') if node.type.size >= 4 else 'int'}){value.text}"
            condition = _outside(signed, room)
            yield Test("narrowing", node, node, condition, "{}", [value], value.to(target), value.needs, target.name)

    def _picks_bits(self, node: Node) -> bool:
        """Return whether this cuts a number into parts, as `low = v; high = v >> 8;` does."""
        is_shifted_read = node.operator == ">>" and _is_read(node.children[0].bare)
        is_whole_read = _is_read(node) and spelt(self._parsed, node) in self._shifted
        return is_shifted_read or is_whole_read or node.operator in ("<<", "|")

    def _below_zero(self, node: Node) -> Iterator[Test]:
        """Test a use that tells an unsigned number which went below zero from the negative number that it stands for.

        Until such a use the wrap does no harm: `(i - 1 + n) % n` and `int j = i - 1` are right.
        """
        ctype = node.type if is_unsigned(node.type) else used_as(node)
        if not is_unsigned(ctype) or ctype.kind != "scalar" or ctype.size < 4:
            return
        if not (use := self._telling_use(node, ctype)):
            return
        for source in itertools.islice(self._wrapping(node, ctype.size, set()), _MOST_SUBTRACTIONS):
            value, (user, other) = self._variables.result(node).to(ctype), use
            conditions, needs = [f"CLMAGIC_RARELY(({ctype.name[1:]}){value.text} < 0)"], [*value.needs]
            if other:
                limit = self._variables.result(other).to(used_as(other))
                conditions.append(_differs(node, value, limit))
                needs += limit.needs
            result = self._variables.result(source)
            if is_unsigned(source.type):
                left, right = operands = [side.to(source.type) for side in operands_of(source, self._variables)]
                formula, condition = "{} - {}", f"{left.text} < {right.text}"
            else:
                formula, condition, operands, result = "{}", f"{result.text} < 0", [result], result.to(used_as(source))
            after, condition = user if other else node, " && ".join([*conditions, condition])
            if other:
                needs += self._variables.result(user).needs
            yield Test(
                "below zero", after, source, condition, formula, operands, result, needs, spelt(self._parsed, user)
            )

    def _telling_use(self, node: Node, ctype: Type) -> tuple[Node, Node | None] | None:
        """Return the expression that a wrapped value would change, and its other operand if that depends on it."""
        user, target = user_of(node), used_as(node)
        if compared := numbers.seen_from(node):
            comparison, other = compared
            # With the difference on the left, `i - 1 < n` is the usual test of both ends of a range at once.
            is_range_test = node is user.children[0].bare and comparison != ">" and other.value != 0
            is_harmless = is_range_test or (other.value == 0 and numbers.has_upper_bound(self._parsed, node))
            return None if is_harmless or not is_whole(target) else (user, other)
        if user.kind == "binary" and node is user.children[0].bare and user.operator in ("%", "/", ">>"):
            return user, user.children[1] if user.operator == "%" and user.type.kind == "scalar" else None
        if user.kind == "call" and not user.declaration and user.name in ("min", "max", "clamp", "abs"):
            return user, None
        is_float_now = is_float(user.type if user.kind == "cast" or user.name.startswith("convert_") else target)
        is_widened = is_whole(target) and target.size > ctype.size and user.operator not in ("==", "!=")
        return (user, None) if is_float_now or (is_widened and user.kind != "call") else None

    def _wrapping(self, node: Node, size: int, seen: set[Node]) -> Iterator[Node]:
        """Yield the unsigned subtractions that this value comes from, and the signed values that became unsigned."""
        node = node.bare
        if node in seen or node in self._bits or node.value is not None or node.type.kind != "scalar":
            return
        seen.add(node)
        if not is_unsigned(node.type):
            if is_whole(node.type) and is_unsigned(used_as(node)) and self._ranges.get(node, Interval(-1, 0)).low < 0:
                yield node
            return
        if node.type.size < size:  # Its own widening is tested.
            return
        if variable := variable_named(node):
            parts = [*variable.children, *self._assignments[variable]] if variable.type.space == "private" else []
        elif node.kind == "conditional" or (node.kind == "assign" and operator_of(node) in ("", *_RING)):
            parts = node.children[1:]
        else:
            parts = node.children if node.kind == "binary" and node.operator in _RING else []
        if node.operator in ("-", "-=") and node.kind != "unary" and node.children[1].converted.is_integer:
            yield node
        for part in parts:
            yield from self._wrapping(part, size, seen)


def _is_read(node: Node) -> bool:
    return node.kind == "name" or is_selection(node)


def _is_index(node: Node) -> bool:
    """Return whether this is a term of a subscript, which the bounds checks watch."""
    while (user := user_of(node)).kind == "binary" and user.operator in _RING:
        node = user
    return user.kind == "subscript" and node.value is None


def _room(source: Type, target: Type) -> Interval:
    """Return the numbers that survive a conversion. An unsigned one may stand for a negative one, as `id - 1` can."""
    room = INTEGERS[target.name]
    may_be_negative = is_unsigned(source) and target.size >= 4
    return room._replace(low=INTEGERS[target.name.removeprefix("u")].low) if may_be_negative else room


def _outside(value: str, room: Interval) -> str:
    """Return C for whether a number, taken as a `long`, lies outside these bounds."""
    return f"(ulong)({value}) + {-room.low}ul > {room.high - room.low}ul"


def _wide_overflow(left: str, sign: str, right: str, ctype: Type) -> str:
    """Return C for whether arithmetic on `long` overflows, which there is no wider type to tell."""
    wrapped = f"as_{ctype.name}(as_u{ctype.name}({left}) {sign} as_u{ctype.name}({right}))"
    if sign == "*":
        return any_lane(f"mul_hi({left}, {right}) != {wrapped} >> 63", ctype)
    return any_lane(f"(({left} ^ {wrapped}) & ({right} ^ {wrapped if sign == '+' else left})) < 0", ctype)


def _differs(node: Node, value: Value, other: Value) -> str:
    """Return C for whether a remainder or a comparison has another result than for the negative number."""
    if not (compared := numbers.seen_from(node)):
        return f"({other.text} & ({other.text} - 1))"  # A power of two divides the amount by which it wrapped.
    as_signed = f"({value.type.name[1:]}){value.text} {compared[0]} ({other.type.name.removeprefix('u')}){other.text}"
    return f"({as_signed}) != ({value.text} {compared[0]} {other.text})"
