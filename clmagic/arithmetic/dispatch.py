"""Maps NumPy's calls on DeviceArrays to operations on the device.

Array results are Values here. A call that the device cannot take raises NotOnDevice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clmagic.arithmetic import operations, values
from clmagic.arithmetic.formulas import FLOAT64, UFUNCS, NotOnDevice
from clmagic.arithmetic.operations import NUMBERS
from clmagic.arithmetic.values import Value
from clmagic.array import ClArray, checked_array, checked_layout
from clmagic.memory.storage import storage_of
from clmagic.memory.views import Excerpt, for_reading

_DEFAULTS = {("keepdims", False), ("order", "C"), ("order", "K"), ("where", True)}


class ValueHolder:
    """This base class of DeviceArray lets this module recognize one, and reach its Value."""

    _value: Value  # For a strided view, asking for it raises NotOnDevice.
    _is_strided = False


def stored(a: Any) -> Value:
    """Copy any array to the device."""
    if isinstance(a, ValueHolder) and a._is_strided:
        return values.uploaded(checked_array(a))
    if isinstance(a, ValueHolder):
        return operations.converted(a._value, a._value.dtype).compute()
    if isinstance(a, ClArray) and a.fast and a.copy_in:
        return values.copied(storage_of(a))
    return values.uploaded(checked_array(a))


def operand(x: Any, dtype: np.dtype | None = None) -> Any:
    """Return `x` as a Value or a number. The host's values are converted to `dtype` first."""
    if isinstance(x, ValueHolder) and not x._is_strided:
        return x._value
    if type(x) in NUMBERS:
        return x
    if isinstance(x, ValueHolder) and isinstance(x, ClArray):
        x = for_reading(storage_of(x))
    elif isinstance(x, ClArray):
        return stored(x)
    if type(x) not in (np.ndarray, Excerpt, list, tuple, range):
        raise NotOnDevice(f"with a {type(x).__name__}")
    array = np.asarray(x, dtype)
    if array.dtype.kind not in "biuf":
        raise NotOnDevice(f"of {array.dtype}")
    return values.uploaded(array) if array.ndim else array[()]


def no_options(more: Sequence[Any], options: dict[str, Any]) -> None:
    """Raise NotOnDevice if a call has any further argument that is not at its default."""
    for name, value in options.items():
        if value is not None and not (isinstance(value, bool | str) and (name, value) in _DEFAULTS):
            raise NotOnDevice(f"with `{name}`")
    if any([each is not None for each in more]):
        raise NotOnDevice("with further arguments")


def call(ufunc: np.ufunc, inputs: Sequence[Any], out: Any = None, **options: Any) -> Any:
    if ufunc is np.matmul:
        return dot(*inputs, *(out or ()), **options)
    if ufunc not in UFUNCS:
        raise NotOnDevice
    if options:
        no_options((), options)
    if out is None:
        return values.deferred(*operations.elementwise(ufunc, tuple(map(operand, inputs))))
    if not isinstance(out[0], ValueHolder):
        raise NotOnDevice("into an array of the host")
    operations.update(out[0]._value, ufunc, tuple(map(operand, inputs)))
    return out[0]


def dot(a: Any, b: Any, *more: Any, **options: Any) -> Any:
    if more or options:
        no_options(more, options)
    one, other = operand(a), operand(b)
    if type(one) is not Value or type(other) is not Value or len(one.shape) != 1 or len(other.shape) != 1:
        raise NotOnDevice("of anything but two vectors")
    return operations.dot(one, other)


def _where(condition: Any, *choices: Any) -> Value:
    if len(choices) != 2:
        raise NotOnDevice("of one argument")
    return values.deferred(*operations.where(*map(operand, (condition, *choices))))


def clip(a: Any, *bounds: Any, **options: Any) -> Any:
    bounds += tuple(options.pop(name) for name in ("a_min", "a_max")[len(bounds) :] if name in options)
    no_options(bounds[2:], options)
    if len(bounds) < 2:
        raise NotOnDevice("with one limit")
    value, limits = operand(a), [None if limit is None else operand(limit) for limit in bounds[:2]]
    if type(value) is not Value:
        raise NotOnDevice("of a number")
    return operations.clip(value, *limits)


def _norm(x: Any, *more: Any, **options: Any) -> Any:
    no_options(more, options)
    if not x.ndim:
        raise NotOnDevice("of a number")
    value = operand(x) if x.dtype.kind in "fc" else operations.converted(operand(x), FLOAT64)
    return np.sqrt(operations.dot(value, value))


def _zeros_like(a: Any, dtype: Any = None, *more: Any, **options: Any) -> Value:
    no_options(more, options)
    if not a.ndim:
        raise NotOnDevice("of a number")
    return values.zeros(*checked_layout(a.shape, a.dtype if dtype is None else dtype))


def _full_like(a: Any, fill_value: Any, *more: Any, **options: Any) -> Value:
    value = _zeros_like(a, *more, **options)
    operations.put(value, operand(fill_value))
    return value


# Each of these functions of NumPy calls a method of its first argument.
METHODS = {getattr(np, name): name for name in ("sum", "mean", "min", "max", "any", "all", "cumsum", "copy", "ravel")}
METHODS |= {np.amin: "min", np.amax: "max", np.reshape: "reshape", getattr(np, "astype", None): "astype"}
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.clip: clip,
    np.dot: dot,
    np.vdot: lambda a, b: operations.dot(operand(a), operand(b)),
    np.linalg.norm: _norm,
    np.zeros_like: _zeros_like,
    np.empty_like: _zeros_like,
    np.ones_like: lambda a, *more, **options: _full_like(a, 1, *more, **options),
    np.full_like: _full_like,
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: np.size(np.broadcast_to(0, a.shape), axis),
}
