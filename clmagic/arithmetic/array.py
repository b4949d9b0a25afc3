"""DeviceArray: a fast ClArray whose arithmetic runs on the device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from clmagic.arithmetic import operations, values
from clmagic.arithmetic.formulas import BOOL, UFUNCS, NotOnDevice
from clmagic.arithmetic.operations import NUMBERS
from clmagic.arithmetic.values import Value
from clmagic.arithmetic.window import Window
from clmagic.array import ClArray, checked_array, checked_layout
from clmagic.binding.geometry import whole_number
from clmagic.errors import BindingError
from clmagic.memory.storage import storage_of
from clmagic.memory.views import Excerpt
from clmagic.runtime.progress import notice_once

_REDUCTIONS = {np.add: "sum", np.minimum: "min", np.maximum: "max"}


def to_device(a: Any) -> DeviceArray:
    """A DeviceArray with a copy of `a`, on the current device."""
    return DeviceArray(a)


def _or_on_host(method: Callable[..., Any]) -> Callable[..., Any]:
    """Has NumPy's method of the same name do what `method` cannot."""

    @functools.wraps(method)
    def either(self: DeviceArray, *args: Any, **options: Any) -> Any:
        try:
            return method(self, *args, **options)
        except NotOnDevice as obstacle:
            self._note(method.__name__, obstacle)
        result = _on_host(getattr(np.ndarray, method.__name__), (self, *args), options)
        return _back(result) if method.__name__ == "astype" else result

    return either


class DeviceArray(ClArray):
    """A copy of `a` that lives on the device, where its operators, common ufuncs and whole reductions run.

    Results have NumPy's dtypes and values. Slices that are contiguous, and `reshape`, give views. Anything else goes
    through the host, with a note.
    """

    _lives_on_device = True
    _value: Value
    _window: Window | None = None  # of a view
    _noted: frozenset[str] = frozenset()

    def __init__(self, a: Any, *, per_item: int | None = None, **flags: bool) -> None:
        self._value = _stored(a)
        self._set_flags(per_item, flags)

    @classmethod
    def zeros(
        cls, shape: int | Sequence[int], dtype: Any = np.float32, *, per_item: int | None = None, **flags: bool
    ) -> DeviceArray:
        """A new array, which is cleared on the device."""
        shape, dtype = checked_layout(shape, dtype)
        self = _wrap(values.zeros(shape + dtype.shape, dtype.base), cls)
        if flags or per_item is not None:
            self._set_flags(per_item, flags)
        return self

    def _set_flags(self, per_item: int | None, flags: dict[str, bool]) -> None:
        for name, value in {"per_item": per_item, **flags}.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: object) -> None:
        if name not in ("fast", "copy_in", "copy_out"):
            super().__setattr__(name, value)
        elif not value:
            raise BindingError(
                f"A DeviceArray always has `{name}=True`. For other flags, use ClArray(x, {name}=False)."
            )

    @property
    def _storage(self) -> Any:  # type: ignore[override]
        """Whoever asks may change the values, so results that still depend on them are computed first."""
        storage = self._value.storage or self._value.compute().storage
        if storage.readers:
            storage.serve_readers()
        return self._window or storage

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def dtype(self) -> np.dtype:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def size(self) -> int:
        return self._value.size

    @property
    def nbytes(self) -> int:
        return self._value.stop - self._value.start

    def __len__(self) -> int:
        return self._value.shape[0]

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"An array of {self.size} elements is neither true nor false. Use `.any()` or `.all()`.")
        return super().__bool__()

    def __iter__(self) -> Iterator[Any]:
        if self.ndim > 1:
            return (self[row] for row in range(len(self)))
        self._note("for", NotOnDevice("over the elements"))
        return super().__iter__()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in _HOST_METHODS:
            raise AttributeError(f"A DeviceArray has no `{name}`. For NumPy's methods, use np.asarray(x) or x.get().")
        self._note(name)
        return getattr(np.asarray(self), name)

    def __getitem__(self, index: Any) -> Any:
        part = operations.part(self._value, index)
        if part is not None and part.shape:
            return _view(part)
        if part is None:
            self._note("x[...]", NotOnDevice(_SCATTERED))
        return super().__getitem__(_plain(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        try:
            if (part := operations.part(self._value, index)) is not None:
                if part.shape:
                    return operations.put(part, _operand(value, part.dtype))
            elif isinstance(index, DeviceArray) and (index.dtype, index.shape) == (BOOL, self.shape):
                if type(value) not in NUMBERS:
                    raise NotOnDevice(_SCATTERED)
                cell = np.zeros(1, self.dtype)
                cell[:] = value
                return operations.put(self._value, operations.where(index._value, cell[0], self._value))
            else:
                raise NotOnDevice(_SCATTERED)
        except NotOnDevice as obstacle:
            self._note("x[...] =", obstacle)
        return super().__setitem__(_plain(index), value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        try:
            if method == "__call__":
                return _call(ufunc, inputs, **options)
            if method == "reduce" and ufunc in _REDUCTIONS and inputs[0] is self:
                return getattr(self, _REDUCTIONS[ufunc])(**{"axis": 0, **options})
            raise NotOnDevice
        except NotOnDevice as obstacle:
            self._note(f"np.{ufunc.__name__}{'' if method == '__call__' else f'.{method}'}", obstacle)
        result = super().__array_ufunc__(ufunc, method, *inputs, **options)
        return _back(result) if method == "__call__" and "out" not in options else result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        try:
            if function in _METHODS and args and args[0] is self:
                return getattr(self, _METHODS[function])(*args[1:], **options)
            if function in _FUNCTIONS:
                return _FUNCTIONS[function](*args, **options)
            raise NotOnDevice
        except NotOnDevice as obstacle:
            self._note(f"np.{function.__name__}", obstacle)
        return _on_host(lambda *a, **k: np.zeros(0).__array_function__(function, (np.ndarray,), a, k), args, options)

    def _note(self, name: str, obstacle: NotOnDevice | None = None) -> None:
        what = " ".join([f"`{name}`", *(obstacle.args if obstacle else ())])
        if what not in self._noted:
            self._noted |= {what}
            notice_once(f"{what} does not run on the device, so this DeviceArray's values went through the host.")

    @_or_on_host
    def sum(self, axis: Any = None, dtype: Any = None, *more: Any, **options: Any) -> Any:
        return operations.reduce(np.add, _whole(self, axis, more, options), dtype)

    @_or_on_host
    def mean(self, axis: Any = None, dtype: Any = None, *more: Any, **options: Any) -> Any:
        return operations.mean(_whole(self, axis, more, options), dtype)

    @_or_on_host
    def min(self, axis: Any = None, *more: Any, **options: Any) -> Any:
        return operations.reduce(np.minimum, _whole(self, axis, more, options))

    @_or_on_host
    def max(self, axis: Any = None, *more: Any, **options: Any) -> Any:
        return operations.reduce(np.maximum, _whole(self, axis, more, options))

    @_or_on_host
    def any(self, axis: Any = None, *more: Any, **options: Any) -> Any:
        return operations.reduce(np.add, _whole(self, axis, more, options), BOOL)

    @_or_on_host
    def all(self, axis: Any = None, *more: Any, **options: Any) -> Any:
        _whole(self, axis, more, options)
        return ~np.logical_not(self).any()

    @_or_on_host
    def cumsum(self, axis: Any = None, dtype: Any = None, *more: Any, **options: Any) -> Any:
        return _wrap(operations.cumsum(_whole(self, axis, more, options), dtype))

    @_or_on_host
    def dot(self, other: Any, *more: Any, **options: Any) -> Any:
        return _dot(self, other, *more, **options)

    @_or_on_host
    def astype(self, dtype: Any, *more: Any, copy: bool = True, **options: Any) -> Any:
        _no_options(more, options)
        is_same = not copy and np.dtype(dtype) == self.dtype
        return self if is_same else _wrap(operations.converted(self._value, np.dtype(dtype)))

    @_or_on_host
    def copy(self, order: str = "C") -> Any:
        _no_options((), {"order": order})
        return _wrap(operations.converted(self._value, self.dtype))

    @_or_on_host
    def reshape(self, *shape: Any, **options: Any) -> Any:
        _no_options((), options)
        shape = np.broadcast_to(0, self.shape).reshape(*shape).shape
        if not shape:
            raise NotOnDevice("to no axes")
        return _view(self._value.view(shape))

    @_or_on_host
    def ravel(self, order: str = "C") -> Any:
        _no_options((), {"order": order})
        return self.reshape(-1)

    def fill(self, value: Any) -> None:
        self[...] = value

    def resize(self, n: int) -> None:
        self._storage.check_closed("resize it")
        resized = DeviceArray.zeros((whole_number(n, "value of `n`", 0, BindingError), *self.shape[1:]), self.dtype)
        resized[: len(self)], resized.per_item = self[:n], self.per_item
        self._value, self._window = resized._value, None

    def to_pyopencl(self) -> Any:
        array = super().to_pyopencl()
        return type(array)(array.queue, self.shape, self.dtype, data=array.base_data, offset=self._value.start)


def _wrap(value: Value, kind: type[DeviceArray] = DeviceArray) -> DeviceArray:
    array = kind.__new__(kind)
    array.__dict__["_value"] = value
    return array


def _view(value: Value) -> DeviceArray:
    array = _wrap(value)
    array._window = Window(value)
    return array


def _stored(a: Any) -> Value:
    if isinstance(a, DeviceArray):
        return operations.converted(a._value, a.dtype).compute()
    if isinstance(a, ClArray) and a.fast and a.copy_in:
        return values.copied(storage_of(a))
    return values.uploaded(checked_array(a))


def _operand(x: Any, dtype: np.dtype | None = None) -> Any:
    """A Value or a number. Host values that are to become `dtype` are converted first."""
    if isinstance(x, DeviceArray):
        return x._value
    if type(x) in NUMBERS:
        return x
    if isinstance(x, ClArray):
        return _stored(x)
    if type(x) not in (np.ndarray, Excerpt, list, tuple, range):
        raise NotOnDevice(f"with a {type(x).__name__}")
    array = np.asarray(x, dtype)
    if array.dtype.kind not in "biuf":
        raise NotOnDevice(f"of {array.dtype}")
    return values.uploaded(array) if array.ndim else array[()]


def _back(result: Any) -> Any:
    """An elementwise result is a DeviceArray wherever it was computed."""
    if isinstance(result, tuple):
        return tuple(map(_back, result))
    return (
        DeviceArray(result) if type(result) is np.ndarray and result.ndim and result.dtype.kind in "biufc" else result
    )


def _plain(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_plain, x))
    return np.asarray(x) if isinstance(x, DeviceArray) else x


def _on_host(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    plain = {name: _plain(value) for name, value in options.items() if name != "out"}
    if not isinstance(out := options.get("out"), ClArray):
        return function(*map(_plain, args), **{**options, **plain})
    with out.host() as opened:
        function(*map(_plain, args), out=opened, **plain)
    return out


def _no_options(more: Sequence[Any], options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value is not None and not (isinstance(value, bool | str) and (name, value) in _DEFAULTS):
            raise NotOnDevice(f"with `{name}`")
    if [each for each in more if each is not None]:
        raise NotOnDevice("with further arguments")


def _whole(array: DeviceArray, axis: Any, more: Sequence[Any], options: dict[str, Any]) -> Value:
    if more or options:
        _no_options(more, options)
    if axis is not None and (array.ndim > 1 or axis not in (0, -1)):
        raise NotOnDevice("along an axis")
    return array._value


def _call(ufunc: np.ufunc, inputs: Sequence[Any], out: Any = None, **options: Any) -> Any:
    if ufunc is np.matmul:
        return _dot(*inputs, out=out, **options)
    if ufunc not in UFUNCS:
        raise NotOnDevice
    _no_options((), options)
    if out is None:
        return _wrap(values.deferred(*operations.elementwise(ufunc, [_operand(each) for each in inputs])))
    if not isinstance(out[0], DeviceArray):
        raise NotOnDevice("into an array of the host")
    operations.update(out[0]._value, ufunc, [_operand(each) for each in inputs])
    return out[0]


def _dot(one: Any, other: Any, *more: Any, **options: Any) -> Any:
    _no_options(more, options)
    return operations.dot(_operand(one), _operand(other))


def _where(condition: Any, *choices: Any) -> DeviceArray:
    if len(choices) != 2:
        raise NotOnDevice("of one argument")
    return _wrap(operations.where(*map(_operand, (condition, *choices))))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *more: Any, **options: Any) -> Any:
    _no_options(more, options)
    a = a if a_min is None else np.maximum(a, a_min)
    return +a if a_max is None else np.minimum(a, a_max)


def _norm(x: DeviceArray, *more: Any, **options: Any) -> Any:
    _no_options(more, options)
    x = x if x.dtype.kind in "fc" else x.astype(np.float64)
    return np.sqrt(operations.reduce(np.add, _call(np.square, [x])._value))


def _full_like(a: DeviceArray, fill_value: Any, dtype: Any = None, *more: Any, **options: Any) -> DeviceArray:
    array = _zeros_like(a, dtype, *more, **options)
    array.fill(fill_value)
    return array


def _zeros_like(a: DeviceArray, dtype: Any = None, *more: Any, **options: Any) -> DeviceArray:
    _no_options(more, options)
    return DeviceArray.zeros(a.shape, a.dtype if dtype is None else dtype)


_SCATTERED = "with an index that is not one contiguous range"
_DEFAULTS = {("keepdims", False), ("order", "C"), ("order", "K"), ("where", True)}
_HOST_METHODS = frozenset(
    "T argmax argmin argsort clip diagonal flatten imag item nonzero prod real round squeeze std tobytes tolist "  # noqa: SIM905
    "trace transpose var".split()
)
_METHODS = {
    **{getattr(np, name): name for name in "sum mean min max any all cumsum copy ravel".split()},  # noqa: SIM905
    np.amin: "min",
    np.amax: "max",
}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.clip: _clip,
    np.dot: _dot,
    np.linalg.norm: _norm,
    np.reshape: lambda a, shape, order="C", **options: a.reshape(shape, order=order, **options),
    np.zeros_like: _zeros_like,
    np.empty_like: _zeros_like,
    np.ones_like: lambda a, *more, **options: _full_like(a, 1, *more, **options),
    np.full_like: _full_like,
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: np.size(np.broadcast_to(0, a.shape), axis),
}
