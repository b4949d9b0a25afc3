"""NumPy's calls on DeviceArrays: which of them the device takes, and how the rest reach the host.

Array results are Values here. What the device cannot take raises NotOnDevice.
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
from clmagic.memory.views import Excerpt

_DEFAULTS = {("keepdims", False), ("order", "C"), ("order", "K"), ("where", True)}


class ValueHolder:
    """What this module knows of a DeviceArray."""

    _value: Value


def stored(a: Any) -> Value:
    """A copy of any array, on the device."""
    if isinstance(a, ValueHolder):
        return operations.converted(a._value, a._value.dtype).compute()
    if isinstance(a, ClArray) and a.fast and a.copy_in:
        return values.copied(storage_of(a))
    return values.uploaded(checked_array(a))


def operand(x: Any, dtype: np.dtype | None = None) -> Any:
    """A Value or a number. The host's values are converted to `dtype` first."""
    if isinstance(x, ValueHolder):
        return x._value
    if type(x) in NUMBERS:
        return x
    if isinstance(x, ClArray):
        return stored(x)
    if type(x) not in (np.ndarray, Excerpt, list, tuple, range):
        raise NotOnDevice(f"with a {type(x).__name__}")
    array = np.asarray(x, dtype)
    if array.dtype.kind not in "biuf":
        raise NotOnDevice(f"of {array.dtype}")
    return values.uploaded(array) if array.ndim else array[()]


def no_options(more: Sequence[Any], options: dict[str, Any]) -> None:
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


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *more: Any, **options: Any) -> Any:
    no_options(more, options)
    if type(result := operand(a)) is not Value:
        raise NotOnDevice("of a number")
    for ufunc, limit in ((np.maximum, a_min), (np.minimum, a_max)):
        if limit is not None:
            result = values.deferred(*operations.elementwise(ufunc, [result, operand(limit)]))
    return operations.converted(result, result.dtype)


def _norm(x: Any, *more: Any, **options: Any) -> Any:
    no_options(more, options)
    value = operand(x) if x.dtype.kind in "fc" else operations.converted(operand(x), FLOAT64)
    return np.sqrt(operations.dot(value, value))


def _zeros_like(a: Any, dtype: Any = None, *more: Any, **options: Any) -> Value:
    no_options(more, options)
    return values.zeros(*checked_layout(a.shape, a.dtype if dtype is None else dtype))


def _full_like(a: Any, fill_value: Any, *more: Any, **options: Any) -> Value:
    value = _zeros_like(a, *more, **options)
    operations.put(value, operand(fill_value))
    return value


# NumPy's functions that are a method of their first argument.
METHODS = {getattr(np, name): name for name in ("sum", "mean", "min", "max", "any", "all", "cumsum", "copy", "ravel")}
METHODS |= {np.amin: "min", np.amax: "max", np.reshape: "reshape", getattr(np, "astype", None): "astype"}
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.clip: _clip,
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
_WRITE_THEIR_FIRST = {np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal, np.ndarray.sort}


def plain(x: Any) -> Any:
    """`x`, with the host's side of each DeviceArray in it."""
    if type(x) in (list, tuple):
        return type(x)(map(plain, x))
    return np.asarray(x) if isinstance(x, ValueHolder) else x


def on_host(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    """Call one of NumPy's functions, or a method of ndarray."""
    out = options.get("out")
    args_, options = plain(tuple(args)), {name: plain(value) for name, value in options.items()}
    if function in _WRITE_THEIR_FIRST and args and isinstance(args[0], ClArray):
        with args[0].host() as opened:
            return function(opened, *args_[1:], **options)
    if isinstance(out, ClArray):
        with out.host() as options["out"]:
            function(*args_, **options)
        return out
    if function.__qualname__.startswith("ndarray."):
        return function(*args_, **options)
    # Dispatching again would never end, if a DeviceArray lay in some other container.
    return np.zeros(0).__array_function__(function, (np.ndarray,), args_, options)
