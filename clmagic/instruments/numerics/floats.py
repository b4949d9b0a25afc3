"""The tests of floats: a new NaN or infinity, a sum that has stopped growing, and a float that no integer can hold."""

from __future__ import annotations

import re
from collections.abc import Iterator

from clmagic.instruments.numerics.intent import Intent
from clmagic.instruments.numerics.rules import Test, any_lane, needs_of, operands_of, operator_of, outcome_of
from clmagic.instruments.numerics.variables import Value, Variables
from clmagic.language.analysis.builtins import Kind, builtin
from clmagic.language.analysis.intervals import INTEGERS
from clmagic.language.analysis.numbers import is_float, is_whole, lane, used_as, user_of
from clmagic.language.analysis.syntax import LOOPS, STEPS, ancestors
from clmagic.language.read.parsing import Parsed
from clmagic.language.read.tree import Node, Type

_BITS = {"float": ("int", "0x7fffffff", "0x7f800000"), "double": ("long", "0x7fffffffffffffffL", "0x7ff0000000000000L")}
_NEVER_NEW = ("fabs", "fmin", "fmax", "min", "max", "clamp", "floor", "ceil", "round", "rint", "trunc", "copysign")
_PLAIN_CONVERSION = re.compile(r"convert_[a-z]+\d*(_rt[ezpn])?")  # These do not saturate.
_MOST_OPERANDS = 6  # A longer sum is tested in parts, so that its terms need not all stay in registers.
_LOST_SHARE = 1024  # A sum has stalled once it has dropped one part in this many of itself, without a change.


class FloatRules:
    """Makes the tests of one function. It must be shown each expression after those within it.

    Sums and products keep any NaN or infinity, so a whole formula of them has one test. That also leaves a product
    next to its sum, where the compiler fuses the two as it does in the plain build.
    """

    def __init__(self, parsed: Parsed, variables: Variables, intent: Intent) -> None:
        self._parsed, self._variables, self._intent = parsed, variables, intent
        self._terms: dict[Node, int] = {}  # These nodes lie inside a larger formula, and have this many operands.

    def tests(self, node: Node) -> Iterator[Test]:
        if self._variables.is_constant(node):
            return
        if is_float(node.type):
            yield from self._new_nonfinite(node)
            yield from self._stalled(node)
            yield from self._converted(node)
        elif (
            is_whole(node.type) and operator_of(node) in ("+", "-", "*", "/") and is_float(node.children[-1].converted)
        ):
            left, right = [side.to(node.children[1].converted) for side in operands_of(node, self._variables)]
            value = Value(f"({left.text} {operator_of(node)} {right.text})", left.type, (*left.needs, *right.needs))
            yield self._out_of_range(node, value, self._variables.result(node))

    def _new_nonfinite(self, node: Node) -> Iterator[Test]:
        if self._joins_its_user(node) or node in self._intent.screened:
            return
        operands: list[Value] = []
        is_operation = operator_of(node) in ("+", "-", "*", "/") and node.operator not in STEPS
        if node.kind == "call" and _may_make_nonfinite(node):
            operands += [self._variables.result(each) for each in node.children if each.type.kind != "pointer"]
            formula = f"{node.name}({', '.join(['{}'] * len(operands))})"
        elif is_operation or (_is_negation(node) and node.children[0].bare in self._terms):
            formula = self._operation(node, operands)
        else:
            return
        yield _nonfinite(node, formula, operands, self._variables.result(node))

    def _joins_its_user(self, node: Node) -> bool:
        """Decide whether a sum, a product or a negation is tested as a part of the formula around it."""
        user = user_of(node)
        if not (_is_negation(node) or (node.kind == "binary" and node.operator in ("+", "-", "*"))):
            return False
        if not (_is_negation(user) or operator_of(user) in ("+", "-", "*")) or used_as(node).name != node.type.name:
            return False
        count = sum([self._terms.get(child.bare, 1) for child in node.children])
        may_fuse = (node.operator == "*" or _is_negation(node)) and operator_of(user) != "*"
        if may_fuse or (count < _MOST_OPERANDS and is_float(user.type)):
            self._terms[node] = count
        return node in self._terms

    def _operation(self, node: Node, operands: list[Value]) -> str:
        """Return the formula of an operation, and add the values that it starts from to `operands`."""
        if node.kind == "unary":
            return f"-{self._side(node.children[0], operands)}"
        if node.kind == "binary":
            left = self._side(node.children[0], operands)
            return f"{left} {node.operator} {self._side(node.children[1], operands)}"
        operands.append(self._variables.old(node.children[0]))
        source = node.children[1].bare
        right = self._side(source, operands)
        is_bare = source not in self._terms or (source.operator == "*" and node.operator != "/=")
        return f"{{}} {operator_of(node)} {right if is_bare else f'({right})'}"

    def _side(self, node: Node, operands: list[Value]) -> str:
        if node.bare not in self._terms:
            operands.append(self._variables.result(node))
            return "{}"
        formula = self._operation(node.bare, operands)
        return f"({formula})" if node.kind == "paren" else formula

    def _stalled(self, node: Node) -> Iterator[Test]:
        """Test `total += x` in a loop. One small term may vanish harmlessly, so this adds up those in a row that do."""
        variables, ctype = self._variables, node.type
        if node.kind == "binary" or not any([outer.kind in LOOPS for outer in ancestors(node)]):
            return
        operands: list[Value] = []
        if node.operator in STEPS:
            sign, (old, term) = operator_of(node), operands_of(node, variables)
        elif found := self._running_sum(node):
            sign, old, added = found
            formula = self._side(added, operands).format(*[each.to(ctype).text for each in operands])
            term = Value(f"({formula})", ctype)
        else:
            return
        result, lost, stuck = outcome_of(node, variables), variables.new(ctype), variables.new(ctype)
        same = f"{result.text} == {old.text}"
        count = f"{lost.text} = ({same}) & ({stuck.text} == {old.text}) ? {lost.text} + {term.text} : ({ctype.name})(0)"
        is_much = any_lane(f"fabs({lost.text}) * {_LOST_SHARE} > fabs({old.text})", ctype)
        condition = f"CLMAGIC_RARELY({any_lane(same, ctype)}) && ({count}, {stuck.text} = {old.text}, {is_much})"
        needs = needs_of(old, result, *operands)
        yield Test(
            "stalled sum", node, node, condition, f"{{}} {sign} {{}}", [old, term], result, needs, lane(ctype).name
        )

    def _running_sum(self, node: Node) -> tuple[str, Value, Node] | None:
        """Return the sign, the old total and the term of `total += term`, or of `total = total + term`."""
        if node.operator in ("+=", "-="):
            return node.operator[0], self._variables.old(node.children[0]), node.children[1]
        if (
            node.operator != "="
            or (total := node.children[1].bare).kind != "binary"
            or total.operator not in ("+", "-")
        ):
            return None
        for own, term in [total.children, total.children[::-1]][: 1 + (total.operator == "+")]:
            if self._parsed.text_of(own.bare) == self._parsed.text_of(node.children[0].bare):
                return total.operator, self._variables.result(own), term
        return None

    def _converted(self, node: Node) -> Iterator[Test]:
        """Test the conversion of a float to an integer, or of a `double` to a `float`."""
        user = user_of(node)
        is_explicit = user.kind == "cast" or (user.kind == "call" and bool(_PLAIN_CONVERSION.fullmatch(user.name)))
        target = user.type if is_explicit else used_as(node)
        is_shortened = (lane(node.type).name, lane(target).name) == ("double", "float")
        if not (is_whole(target) or is_shortened) or target.length != node.type.length:
            return
        value = self._variables.result(node)
        result = self._variables.result(user) if is_explicit else value.to(target)
        after = user if is_explicit else node
        if not is_shortened:
            yield self._out_of_range(after, value, result)
        elif node not in self._intent.screened:
            yield _nonfinite(after, f"({target.name}){{}}", [value], result)

    def _out_of_range(self, node: Node, value: Value, result: Value) -> Test:
        (low, high), suffix = INTEGERS[lane(result.type).name], ".0f" if lane(value.type).name == "float" else ".0"
        # One below the least integer may round to that integer, which does fit.
        above = f"(({value.text} > {low - 1}{suffix}) | ({value.text} >= {low}{suffix}))"
        condition = any_lane(f"!({above} & ({value.text} < {high + 1}{suffix}))", value.type)
        needs = needs_of(value, result)
        return Test("float to integer", node, node, condition, "{}", [value], result, needs, lane(result.type).name)


def _is_negation(node: Node) -> bool:
    return node.kind == "unary" and node.operator == "-"


def _may_make_nonfinite(call: Node) -> bool:
    """Return whether this is a mathematical built-in, and not one that only moves or picks numbers."""
    row = builtin(call)
    is_maths = row.kind in (Kind.OTHER, Kind.SECOND_RESULT) and any(row.flops) and not call.declaration
    is_plain = all([each.type.kind in ("scalar", "vector", "pointer") for each in call.children])
    return is_maths and is_plain and call.name not in _NEVER_NEW


def _nonfinite(node: Node, formula: str, operands: list[Value], result: Value) -> Test:
    """Make the test for an infinity from finite numbers, or for a NaN from numbers that are no NaN."""
    is_nan = _exceeds(result, ">", "0")
    are_fine = [f"!{_exceeds(each, '>=', is_nan)}" for each in operands if is_float(each.type)]
    condition = f"CLMAGIC_RARELY({_exceeds(result, '>=', '0')}) && ({' & '.join(are_fine) or 1})"
    return Test("nan", node, node, condition, formula, operands, result, needs_of(result, *operands))


def _exceeds(value: Value, comparison: str, more: str) -> str:
    """Return C that compares the size of a float with infinity's, by their bits, which fast maths cannot fold away."""
    integer, mask, infinity = _BITS[lane(value.type).name]
    bits = f"as_{integer}{_lanes(value.type)}({value.text}) & {mask}"
    return any_lane(f"({bits}) {comparison} {infinity} + {more}", value.type)


def _lanes(ctype: Type) -> str:
    return str(ctype.length or "")
