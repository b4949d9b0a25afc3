"""C's conversions and arithmetic, on the proof's values."""

from __future__ import annotations

from clmagic.language.analysis import intervals
from clmagic.language.analysis.intervals import Interval, exactly
from clmagic.language.analysis.proof.numbers import Number, Tests, Unproved
from clmagic.language.analysis.proof.values import Lanes, Picture, Pointer, SafeSampler, Value
from clmagic.language.analysis.syntax import is_pointer, pointee
from clmagic.language.read.tree import Type

_ZERO = Number.of(0)


def converted(value: Value, ctype: Type, tests: Tests) -> Value:
    """The value as another type."""
    if isinstance(value, Number) and ctype.kind == "scalar":
        return _wrapped(value, ctype, tests)
    if isinstance(value, Number | Lanes) and ctype.kind == "vector" and ctype.is_integer:
        lanes = lanes_of(value, ctype.length)
        return Lanes(tuple([each and _wrapped(each, pointee(ctype), tests) for each in lanes]))
    if isinstance(value, Pointer):
        return value if is_pointer(ctype) else None
    return value if isinstance(value, Picture | SafeSampler) and ctype.kind in ("image", "sampler") else None


def lanes_of(value: Value, length: int) -> tuple[Number | None, ...]:
    """The value's lanes as a vector of this length. A scalar fills them all."""
    if isinstance(value, Lanes) and len(value.numbers) == length:
        return value.numbers
    return (value if isinstance(value, Number) else None,) * length


def anything(ctype: Type) -> Number | None:
    """A new number that may be any value of an integer type."""
    return Number.among(whole) if (whole := intervals.any_of(ctype)) else None


def _wrapped(number: Number, ctype: Type, tests: Tests) -> Number | None:
    if not (whole := intervals.any_of(ctype)):
        return None
    if number.interval.within(whole):
        return number
    low, high = found = tests.interval(number, 1)
    span = whole.high - whole.low + 1
    turns = (low - whole.low) // span
    if (high - whole.low) // span != turns or (turns and ctype.name == "bool"):
        return Number.among(whole)
    return number._replace(interval=found).plus(Number.of(span), -turns)


def calculated(operator: str, left: Value, right: Value, ctype: Type, tests: Tests) -> Value:
    """The result of an arithmetic operator, `min` or `max`. `ctype` is the type that it works in."""
    if ctype.kind == "pointer":
        pointer, count = (right, left) if operator == "+" and isinstance(right, Pointer) else (left, right)
        stride = pointee(ctype).size * {"+": 1, "-": -1}[operator]
        return (
            pointer.moved(count, stride)
            if isinstance(pointer, Pointer) and isinstance(count, Number) and stride
            else None
        )
    if not ctype.is_integer:
        return None
    pairs = zip(lanes_of(left, ctype.length or 1), lanes_of(right, ctype.length or 1), strict=True)
    if ctype.kind == "vector":
        return Lanes(tuple([_integer(operator, a, b, pointee(ctype), tests) for a, b in pairs]))
    return _integer(operator, *next(pairs), ctype, tests)


def _integer(operator: str, left: Number | None, right: Number | None, ctype: Type, tests: Tests) -> Number | None:
    if not (whole := intervals.any_of(ctype)):
        raise Unproved
    if operator in ("/", "%"):
        _require_divisor(left, right, whole, tests)
    if left is None or right is None:
        return None
    left, right = [_settled(each, tests) for each in (left, right)]
    result = _exact(operator, left, right, 8 * ctype.size, tests)
    if result is None:
        return Number.among(whole)
    if operator in ("+", "-", "*") and whole.low < 0 and not tests.shows(result, whole, 1):
        return None
    return _wrapped(result, ctype, tests)


def _require_divisor(left: Number | None, right: Number | None, whole: Interval, tests: Tests) -> None:
    """A checked build notes a division by zero, and some processors trap on the least integer divided by -1."""
    if right and (tests.shows(right, Interval(1, whole.high), 1) or tests.shows(right, Interval(whole.low, -2), 1)):
        return
    is_negative = right and tests.shows(right, Interval(whole.low, -1), 1)
    if not (is_negative and left and tests.shows(left, Interval(whole.low + 1, whole.high), 1)):
        raise Unproved


def _settled(number: Number, tests: Tests) -> Number:
    """The number with the interval that it has here, or as a constant if it has only one value."""
    found = tests.interval(number)
    return Number.of(found.low) if found.low == found.high else number._replace(interval=found)


def _exact(operator: str, left: Number, right: Number, bits: int, tests: Tests) -> Number | None:
    """The result as a whole number, before it is cut to its type. None if it could be any value of that type."""
    if operator in ("+", "-"):
        return left.plus(right, 1 if operator == "+" else -1)
    if operator in ("<<", ">>") and not right.terms:  # OpenCL shifts by the count's lowest bits.
        power = 1 << right.constant % bits
        return _ZERO.plus(left, power) if operator == "<<" else _quotient(left, power, tests)
    if operator == "*" and not (left.terms and right.terms):
        return _ZERO.plus(left, right.constant) if left.terms else _ZERO.plus(right, left.constant)
    one, other = tests.interval(left, 1), tests.interval(right, 1)
    if operator in ("/", "%") and not right.terms and right.constant > 0 and one.low >= 0:
        quotient = _quotient(left, right.constant, tests)
        remainder = left.plus(quotient, -right.constant)._replace(interval=Interval(0, right.constant - 1))
        return quotient if operator == "/" else remainder
    if operator in ("/", "%"):
        return _signed_division(operator, one, other)
    if (found := intervals.calculate(operator, one, other, bits)) is None:
        return None
    result = Number.among(found)
    for operand in (left, right) if operator in ("min", "max") else ():
        gap = result.plus(operand, -1)
        if allowed := intervals.satisfying(gap.interval, "<=" if operator == "min" else ">=", exactly(0)):
            gap.record(allowed, result)
    return result


def _quotient(dividend: Number, divisor: int, tests: Tests) -> Number:
    """Divide by a positive constant, and round down."""
    low, high = tests.interval(dividend, 1)
    quotient = Number.among(Interval(low // divisor, high // divisor))
    dividend.plus(quotient, -divisor).record(Interval(0, divisor - 1), quotient)
    return quotient


def _signed_division(operator: str, dividend: Interval, divisor: Interval) -> Number | None:
    """C rounds a quotient toward zero, and gives a remainder the dividend's sign."""
    if divisor.low <= 0 <= divisor.high:
        return None
    if operator == "%":
        most = max(map(abs, divisor)) - 1
        return Number.among(Interval(max(min(dividend.low, 0), -most), min(max(dividend.high, 0), most)))
    corners = [abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) for a in dividend for b in divisor]
    return Number.among(Interval(min(corners), max(corners)))
