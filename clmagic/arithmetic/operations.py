"""Applies NumPy's rules for operands, dtypes and shapes to Values. Each function may raise NotOnDevice."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clmagic.arithmetic import formulas, values
from clmagic.arithmetic.formulas import BOOL, FLOAT64, Formula, NotOnDevice
from clmagic.arithmetic.kernels import long_bytes
from clmagic.arithmetic.values import Inputs, Value

Shape = tuple[int, ...]
Terms = tuple[Shape, Formula, Inputs]
NUMBERS = frozenset({bool, int, float, *(np.dtype(code).type for code in "?bBhHiIlLqQefd")})

_SCALARS_COUNT_BY_VALUE = np.lib.NumpyVersion(np.__version__) < "2.0.0"
_POWERS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal, 1: np.positive}  # NumPy computes these exactly.


def _shape_of(operands: Sequence[Any]) -> Shape:
    shape: Shape = ()
    for each in operands:
        if type(each) is Value and each.shape != shape:
            shape = np.broadcast_shapes(shape, each.shape) if shape else each.shape
    if not shape:
        raise NotOnDevice("of numbers alone")
    return shape


def _spread(value: Value, shape: Shape) -> tuple[Formula, Inputs]:
    """Broadcast a row, a column, or any other array whose axes are neighbours in `shape`."""
    if value.shape == shape or value.size == math.prod(shape) or 0 in shape:
        return value.terms()
    padded = (1,) * (len(shape) - len(value.shape)) + value.shape
    axes = [axis for axis, length in enumerate(padded) if length != 1] or [len(shape)]
    if value.size != math.prod(shape[axes[0] : axes[-1] + 1]):
        raise NotOnDevice(f"with shape {value.shape} broadcast to {shape}")
    formulas.c_type(value.dtype)
    repeats = math.prod(shape[axes[-1] + 1 :])
    return formulas.repeated(value.dtype), (value.compute(), long_bytes(repeats), long_bytes(value.size))


def elementwise(ufunc: np.ufunc, operands: Sequence[Any], shape: Shape = ()) -> Terms:
    """Apply a ufunc to Values and NUMBERS. Give `shape` if the result is to be larger than they are."""
    one, other = operands[0], operands[-1]
    shape = shape or _shape_of(operands)
    if _SCALARS_COUNT_BY_VALUE:
        common = np.result_type(*[each.dtype if type(each) is Value else each for each in operands])
        one, other = (each if type(each) is Value else common.type(each) for each in (one, other))
    if ufunc is np.power and (terms := _power(one, other, shape)):
        return terms
    if len(operands) == 1 and type(one) is Value:
        first, inputs = _spread(one, shape)
        return shape, formulas.applied(ufunc, first)[0], inputs
    if type(one) is Value and type(other) is Value:
        first, inputs = _spread(one.compute() if one is other else one, shape)
        second, more = _spread(other, shape)
        return shape, formulas.applied(ufunc, first, second)[0], inputs + more
    if type(other) is Value:
        second, inputs = _spread(other, shape)
        formula, pack = formulas.applied(ufunc, one.__class__, second)
        return shape, formula, (_packed(pack, one), *inputs)
    if type(one) is not Value:
        raise NotOnDevice("of numbers alone")
    first, inputs = _spread(one, shape)
    formula, pack = formulas.applied(ufunc, first, other.__class__)
    return shape, formula, (*inputs, _packed(pack, other))


def _packed(pack: Callable[[Any], bytes], number: Any) -> bytes:
    try:
        return pack(bool(number) if type(number) is np.bool_ else number)
    except (struct.error, OverflowError):
        raise NotOnDevice("with a number beyond the array's dtype") from None


def _power(base: Any, exponent: Any, shape: Shape) -> Terms | None:
    is_array = type(exponent) is Value
    dtype = np.result_type(*[each.dtype if type(each) is Value else each for each in (base, exponent)])
    if dtype.kind == "i" and 0 not in shape:
        is_signed = not is_array or exponent.dtype.kind == "i"
        if is_signed and (reduce(np.minimum, exponent) if is_array else exponent) < 0:
            raise ValueError("Integers to negative integer powers are not allowed.")
    if dtype.kind == "f" and not is_array and exponent in _POWERS and type(base) is Value:
        return elementwise(_POWERS[exponent], [converted(base, dtype)], shape)
    return None


def _as(operand: Any, dtype: np.dtype, shape: Shape) -> tuple[Formula, Inputs]:
    if type(operand) is not Value:
        formulas.c_type(dtype)
        return formulas.number(dtype), (np.asarray(operand).astype(dtype).tobytes(),)
    formula, inputs = _spread(operand, shape)
    return formula if formula.dtype == dtype else formulas.cast(formula, dtype), inputs


def converted(value: Value, dtype: np.dtype) -> Value:
    """Return a new array, even if the dtype is the same."""
    return values.deferred(value.shape, *_as(value, dtype, value.shape))


def where(condition: Any, one: Any, other: Any) -> Terms:
    shape = _shape_of([condition, one, other])
    # NumPy converts the numbers, and refuses those that it would.
    samples = [np.zeros(1, each.dtype) if type(each) is Value else each for each in (one, other)]
    both = np.where([True, False], *samples)
    one, other = (each if type(each) is Value else number for each, number in zip((one, other), both, strict=True))
    parts = _as(condition, BOOL, shape), _as(one, both.dtype, shape), _as(other, both.dtype, shape)
    return shape, formulas.chosen(*[part[0] for part in parts]), sum([part[1] for part in parts], ())


def clip(value: Value, low: Any, high: Any) -> Value:
    """Each limit is a Value, a number or None."""
    samples: list[Any] = [np.zeros(2, each.dtype) if type(each) is Value else each for each in (value, low, high)]
    # With a single number for each limit, NumPy keeps an element that equals one, which shows in the sign of a zero.
    keeps_equal = all(each is not None and (type(each) is not Value or each.size == 1) for each in (low, high))
    value = converted(value, np.clip(*samples).dtype)
    for ufunc, limit in ((np.maximum, low), (np.minimum, high)):
        if limit is not None:  # of two equal operands, these ufuncs give the second
            value = values.deferred(*elementwise(ufunc, [limit, value] if keeps_equal else [value, limit]))
    return value


def update(target: Value, ufunc: np.ufunc, operands: Sequence[Any]) -> None:
    """Do `ufunc(*operands, out=target)`."""
    if target.compute().storage.readers:  # This comes first, so that an operand among them is computed once.
        target.storage.serve_readers()
    if (shape := _shape_of([target, *operands])) != target.shape:
        raise ValueError(f"An array of shape {target.shape} cannot take a result of shape {shape}.")
    _, formula, inputs = elementwise(ufunc, operands, shape)
    if formula.dtype != target.dtype:
        if not np.can_cast(formula.dtype, target.dtype, "same_kind"):
            samples = [np.zeros(0, each.dtype) if type(each) is Value else each for each in operands]
            ufunc(*samples, out=np.zeros(0, target.dtype))  # This raises NumPy's own error.
        formula = formulas.cast(formula, target.dtype)
    values.assign(target, formula, inputs)


def put(target: Value, source: Any) -> None:
    """Do `target[...] = source`."""
    target.compute().storage.serve_readers()
    if type(source) is Value:
        extra = max(len(source.shape) - len(target.shape), 0)
        if extra and math.prod(source.shape[:extra]) == 1:
            source = source.view(source.shape[extra:])
        if _shape_of([target, source]) != target.shape:
            raise ValueError(f"An array of shape {target.shape} cannot take values of shape {source.shape}.")
    else:
        source = _fitted(source, target.dtype)
    values.assign(target, *_as(source, target.dtype, target.shape))


def put_where(target: Value, mask: Value, number: Any) -> None:
    """Do `target[mask] = number`."""
    target.compute().storage.serve_readers()
    values.assign(target, *where(mask, _fitted(number, target.dtype), target)[1:])


def _fitted(number: Any, dtype: np.dtype) -> Any:
    """NumPy converts a number for assignment, or refuses it."""
    formulas.c_type(dtype)
    cell = np.zeros(1, dtype)
    cell[:] = number
    return cell[0]


def total_dtype(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.kind == "f" else np.zeros(0, dtype).sum().dtype


def reduce(ufunc: np.ufunc, value: Value, dtype: Any = None) -> Any:
    """Return the sum, minimum or maximum of all elements."""
    formula, inputs = value.terms()
    dtype = np.dtype(dtype) if dtype is not None else total_dtype(value.dtype) if ufunc is np.add else value.dtype
    return values.reduced(ufunc, formulas.cast(formula, dtype), inputs, value.size)


def mean(value: Value, dtype: Any = None) -> Any:
    dtype = np.dtype(dtype if dtype is not None else value.dtype if value.dtype.kind == "f" else FLOAT64)
    return dtype.type(reduce(np.add, value, dtype) / np.float64(value.size))


def dot(one: Any, other: Any) -> Any:
    """Return the dot product of the elements in order, whatever the shapes."""
    if type(one) is not Value or type(other) is not Value:
        raise NotOnDevice("of a number")
    if one.size != other.size:
        raise ValueError(f"A dot product needs two arrays of one size, not {one.size} and {other.size}.")
    (first, inputs), (second, more) = (one.compute() if one is other else one).terms(), other.terms()
    return values.reduced(np.add, formulas.applied(np.multiply, first, second)[0], inputs + more, one.size)


def cumsum(value: Value, dtype: Any = None) -> Value:
    dtype = total_dtype(value.dtype) if dtype is None else np.dtype(dtype)
    if dtype == BOOL:
        raise NotOnDevice("into bool")
    formulas.c_type(dtype)
    return values.running_sums(value, dtype)


def is_basic(index: Any) -> bool:
    """Whether the index has only integers, slices, `...` and None, so that NumPy makes no copy for it."""
    for each in index if isinstance(index, tuple) else (index,):
        if not (each is None or each is ... or isinstance(each, slice | int | np.integer)) or isinstance(each, bool):
            return False
    return True


def part(value: Value, index: Any) -> Value | None:
    """Return the view that an index gives, or None if it is not contiguous. The view of one element has no axes."""
    if not is_basic(index):
        return None
    entries = index if isinstance(index, tuple) else (index,)
    # NumPy does the indexing, and raises its errors, on a stand-in array whose bytes are never read.
    strides = tuple(math.prod(value.shape[axis + 1 :]) for axis in range(len(value.shape)))
    whole = np.lib.stride_tricks.as_strided(np.zeros(1, np.uint8), value.shape, strides)
    found = whole[entries if ... in entries else (*entries, ...)]
    if not found.flags.c_contiguous:
        return None
    return value.view(found.shape, found.ctypes.data - whole.ctypes.data if found.size else 0)
