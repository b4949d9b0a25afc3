"""Writes NumPy's ufuncs and casts in OpenCL C, and composes them into formulas."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

BOOL, INT64, FLOAT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
_NAMES = "uchar char uchar short ushort int uint long ulong float double".split()  # noqa: SIM905
_CODES = dict(zip(map(np.dtype, "?bBhHiIqQfd"), "?bBhHiIqQfd", strict=True))
C_TYPES = dict(zip(_CODES, _NAMES, strict=True))

# Each body gives an operation on `a` and `b` of type T, for the kinds of dtype in its key. Integers wrap round in
# NumPy, so they are computed in U, an unsigned type that C does not promote.
_FLOAT_REMAINDER = "T r = fmod(a, b); bool is_short = r != 0 && (r < 0) != (b < 0);"
_OPERATIONS: dict[str, dict[str, str]] = {
    "add": {"b": "a | b", "iu": "(U)a + (U)b", "f": "a + b"},
    "subtract": {"iu": "(U)a - (U)b", "f": "a - b"},
    "multiply": {"biu": "(U)a * (U)b", "f": "a * b"},
    "divide": {"f": "a / b"},
    "floor_divide": {
        "u": "b ? a / b : 0",
        "i": "b == 0 ? 0 : b == -1 ? (T)-(U)a : a / b - (a % b != 0 && (a < 0) != (b < 0))",
        "f": f"{_FLOAT_REMAINDER} T q = (a - r) / b - is_short, whole = floor(q);"
        "return b == 0 ? a / b : q == 0 ? copysign((T)0, a / b) : whole + (q - whole > 0.5f)",
    },
    "remainder": {
        "u": "b ? a % b : 0",
        "i": "T r = b == 0 || b == -1 ? 0 : a % b; return r != 0 && (r < 0) != (b < 0) ? r + b : r",
        "f": f"{_FLOAT_REMAINDER} return r == 0 ? copysign((T)0, b) : is_short ? r + b : r",
    },
    "fmod": {"u": "b ? a % b : 0", "i": "b == 0 || b == -1 ? 0 : a % b", "f": "fmod(a, b)"},
    "power": {"iu": "U r = 1, x = a; for (U e = b; e; e >>= 1, x *= x) if (e & 1) r *= x; return r", "f": "pow(a, b)"},
    "square": {"iu": "(U)a * (U)a", "f": "a * a"},
    "reciprocal": {"f": "1 / a"},
    "negative": {"iu": "-(U)a", "f": "-a"},
    "positive": {"iuf": "a"},
    "absolute": {"bu": "a", "i": "a < 0 ? -(U)a : (U)a", "f": "fabs(a)"},
    "sign": {"iu": "(a > 0) - (a < 0)", "f": "a != a ? a : (a > 0) - (a < 0)"},
    "minimum": {"biuf": "a < b || a != a ? a : b"},
    "maximum": {"biuf": "a > b || a != a ? a : b"},
    "fmin": {"biuf": "a < b || b != b ? a : b"},
    "fmax": {"biuf": "a > b || b != b ? a : b"},
    "equal": {"biuf": "a == b"},
    "not_equal": {"biuf": "a != b"},
    "less": {"biuf": "a < b"},
    "less_equal": {"biuf": "a <= b"},
    "greater": {"biuf": "a > b"},
    "greater_equal": {"biuf": "a >= b"},
    "logical_and": {"biuf": "(a != 0) & (b != 0)"},
    "logical_or": {"biuf": "(a != 0) | (b != 0)"},
    "logical_xor": {"biuf": "(a != 0) ^ (b != 0)"},
    "logical_not": {"biuf": "a == 0"},
    "bitwise_and": {"biu": "a & b"},
    "bitwise_or": {"biu": "a | b"},
    "bitwise_xor": {"biu": "a ^ b"},
    "invert": {"b": "!a", "iu": "~a"},
    "left_shift": {"iu": "(U)b < 8 * sizeof(T) ? (U)a << b : 0"},
    "right_shift": {"iu": "(U)b < 8 * sizeof(T) ? a >> b : a < 0 ? -1 : 0"},
    "isnan": {"biuf": "a != a"},
    "isinf": {"biu": "0", "f": "isinf(a) != 0"},
    "isfinite": {"biu": "1", "f": "isfinite(a) != 0"},
    "signbit": {"f": "signbit(a) != 0"},
    "arctan2": {"f": "atan2(a, b)"},
    **{name: {"f": f"{name}(a, b)"} for name in ("hypot", "copysign")},
    **{name: {"biu": "a", "f": f"{name}(a)"} for name in ("floor", "ceil", "trunc")},
    **{
        name: {"f": f"{name.replace('arc', 'a')}(a)"}
        for name in "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan "  # noqa: SIM905
        "arcsinh arccosh arctanh rint fabs".split()
    },
}
UFUNCS = frozenset(getattr(np, name) for name in _OPERATIONS)


class NotOnDevice(Exception):
    """The host must do this operation. The argument says what stands in the way, if more than its name does."""


class Parameter(NamedTuple):
    dtype: np.dtype
    is_array: bool


class Formula:
    """This is a C expression for element `j` of a result, with a `{}` for each of its `parameters`.

    Equal formulas are one object, for as long as the caches of this module hold them.
    """

    __slots__ = ("code", "dtype", "functions", "needs_double", "parameters")

    def __init__(self, dtype: np.dtype, code: str, *parts: Formula | Parameter, function: str = "") -> None:
        self.dtype, self.code = dtype, code
        inner = [part for part in parts if isinstance(part, Formula)]
        self.parameters: tuple[Parameter, ...] = tuple(
            each for part in parts for each in (part.parameters if isinstance(part, Formula) else [part])
        )
        self.functions: frozenset[str] = frozenset([function]).union(*[part.functions for part in inner])
        self.needs_double: bool = dtype == FLOAT64 or any([part.needs_double for part in inner])


def c_type(dtype: np.dtype) -> str:
    if dtype not in C_TYPES:
        raise NotOnDevice(f"of {dtype}")
    return C_TYPES[dtype]


@functools.cache
def packer(dtype: np.dtype) -> Callable[[Any], bytes]:
    """Return a function that packs a number. That raises struct.error or OverflowError if `dtype` cannot hold it."""
    c_type(dtype)
    return struct.Struct(_CODES[dtype]).pack


def _loaded(dtype: np.dtype, code: str) -> str:
    """A kernel may have stored any byte for True."""
    return f"(uchar)({code} != 0)" if dtype == BOOL else code


@functools.cache
def element(dtype: np.dtype) -> Formula:
    return Formula(dtype, _loaded(dtype, "{}[j]"), Parameter(dtype, True))


@functools.cache
def repeated(dtype: np.dtype) -> Formula:
    """Return the formula of a broadcast array. It also takes how often each element repeats, and their number."""
    count = Parameter(INT64, False)
    return Formula(dtype, _loaded(dtype, "{}[j / {} % {}]"), Parameter(dtype, True), count, count)


@functools.cache
def number(dtype: np.dtype) -> Formula:
    return Formula(dtype, "{}", Parameter(dtype, False))


@functools.lru_cache(maxsize=4096)
def cast(formula: Formula, dtype: np.dtype) -> Formula:
    c_type(formula.dtype)
    if formula.dtype == dtype:
        return formula
    if dtype == BOOL:
        return Formula(dtype, f"(uchar)({formula.code} != 0)", formula)
    wraps = "(long)" if formula.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 8 else ""
    return Formula(dtype, f"({c_type(dtype)}){wraps}{formula.code}", formula)


def function(ufunc: np.ufunc, dtype: np.dtype, result: np.dtype) -> tuple[str, str]:
    """Return the name and the C definition of a ufunc on arguments of `dtype`."""
    body = next((body for kinds, body in _OPERATIONS[ufunc.__name__].items() if dtype.kind in kinds), None)
    if body is None:
        raise NotOnDevice(f"of {dtype}")
    name, taken = f"np_{ufunc.__name__}_{dtype.name}", c_type(dtype)
    return name, (
        f"static inline {c_type(result)} {name}({', '.join(f'{taken} {each}' for each in 'ab'[: ufunc.nin])}) {{ "
        f"typedef {taken} T; typedef {'ulong' if dtype.itemsize == 8 else 'uint'} U; "
        f"{body if 'return' in body else f'return {body}'}; }}"
    )


@functools.lru_cache(maxsize=4096)
def applied(ufunc: np.ufunc, *inputs: Any) -> tuple[Formula, Callable[[Any], bytes]]:
    """Apply a ufunc to formulas and to numbers, given by their types. Return its formula and the numbers' packer."""
    if ufunc not in UFUNCS:
        raise NotOnDevice
    given = [
        each.dtype if isinstance(each, Formula) else each if each in (int, float) else np.dtype(each) for each in inputs
    ]
    *taken, result = ufunc.resolve_dtypes((*given, None))
    if taken[0] != taken[-1]:
        raise NotOnDevice(f"of {taken[0]} and {taken[-1]}")
    name, definition = function(ufunc, taken[0], result)
    parts = [cast(each, taken[0]) if isinstance(each, Formula) else number(taken[0]) for each in inputs]
    code = f"{name}({', '.join(part.code for part in parts)})"
    return Formula(result, code, *parts, function=definition), packer(taken[0])


@functools.lru_cache(maxsize=1024)
def chosen(condition: Formula, one: Formula, other: Formula) -> Formula:
    return Formula(
        one.dtype, f"({c_type(one.dtype)})({condition.code} ? {one.code} : {other.code})", condition, one, other
    )
