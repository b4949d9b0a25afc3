"""Defines DeviceArray, a fast ClArray whose arithmetic runs on the device."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from clmagic.arithmetic import dispatch, operations, values
from clmagic.arithmetic.dispatch import ValueHolder, no_options
from clmagic.arithmetic.formulas import BOOL, NotOnDevice
from clmagic.arithmetic.values import Value
from clmagic.arithmetic.window import StridedWindow, Window
from clmagic.array import ClArray, checked_layout
from clmagic.binding.geometry import whole_number
from clmagic.errors import BindingError
from clmagic.memory import host
from clmagic.memory.numpy_calls import on_host
from clmagic.memory.resident import ResidentStorage
from clmagic.runtime.progress import notice_once

_REDUCTIONS = {np.add: "sum", np.minimum: "min", np.maximum: "max"}
_SCATTERED = "with an index that is not one contiguous range"
_HOST_ATTRIBUTES: dict[str, Callable[..., Any]] = {"T": np.transpose, "imag": np.imag, "real": np.real}
_HOST_METHODS = frozenset(
    "argmax argmin argsort conj cumprod diagonal item nonzero partition prod put repeat round sort squeeze std "  # noqa: SIM905
    "swapaxes take tobytes tolist trace transpose var view".split()
)


def to_device(a: Any) -> DeviceArray:
    """Return a DeviceArray with a copy of `a`, on the current device."""
    return DeviceArray(a)


def _or_on_host(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method so that NumPy's method of the same name runs on the host if it raises NotOnDevice."""

    @functools.wraps(method)
    def either(self: DeviceArray, *args: Any, **options: Any) -> Any:
        try:
            return _result(method(self, *args, **options))
        except NotOnDevice as obstacle:
            result = self._on_host(method.__name__, obstacle, *args, **options)
        is_elementwise = method.__name__ in ("astype", "clip", "copy", "flatten")
        return _sent_back(result, *args, *options.values()) if is_elementwise else result

    return either


class DeviceArray(ClArray, ValueHolder):
    """A copy of `a` that lives on the device, where its operators, common ufuncs and whole reductions run.

    Results have NumPy's dtypes and values. Anything else goes through the host, with a note. What is a view in
    NumPy is a view here.
    """

    _lives_on_device = True
    _window: Window | None = None  # Only a view has one.
    _noted: frozenset[str] = frozenset()

    def __init__(self, a: Any, **flags: Any) -> None:
        self._value = dispatch.stored(a)
        for name, value in flags.items():
            setattr(self, name, value)

    @classmethod
    def zeros(cls, shape: int | Sequence[int], dtype: Any = np.float32, **flags: Any) -> DeviceArray:
        """A new array, which is cleared on the device."""
        self = cls.__new__(cls)
        self.__dict__["_value"] = values.zeros(*checked_layout(shape, dtype))
        for name, value in flags.items():
            setattr(self, name, value)
        return self

    def __setattr__(self, name: str, value: object) -> None:
        if name not in ("fast", "copy_in", "copy_out"):
            super().__setattr__(name, value)
        elif not value:
            raise BindingError(f"A DeviceArray always has `{name}=True`. Use ClArray(x, {name}=False) instead.")

    @property
    def _base(self) -> ResidentStorage:
        """This is the storage that holds the values, which views share."""
        return self._value.storage or self._value.compute().storage

    @property
    def _storage(self) -> Any:  # type: ignore[override]
        """The caller may change the values, so deferred results that depend on them are computed first."""
        storage = self._base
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
        return self._value.size * self._value.dtype.itemsize

    def __len__(self) -> int:
        return self._value.shape[0]

    def __str__(self) -> str:
        return repr(self) if self._storage.released else str(self._storage.read())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("NumPy can have only a copy of a DeviceArray, except inside `with x.host() as a:`.")
        return super().__array__(dtype, copy)

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"An array of {self.size} elements is neither true nor false. Use `.any()` or `.all()`.")
        return super().__bool__()

    def __iter__(self) -> Iterator[Any]:
        if self.ndim > 1:
            return (self._take(row) for row in range(len(self)))
        self._note("for", NotOnDevice("over the elements"))
        return super().__iter__()

    def __getattr__(self, name: str) -> Any:
        if name in _HOST_METHODS:
            return functools.partial(self._on_host, name, NotOnDevice())
        if name not in _HOST_ATTRIBUTES:
            raise AttributeError(f"A DeviceArray has no `{name}`. For NumPy's methods, use np.asarray(x) or x.get().")
        self._note(name, NotOnDevice())
        return on_host(_HOST_ATTRIBUTES[name], (self,), {})

    def _view(self, part: np.ndarray, is_writable: bool) -> Any:
        if type(part) is not np.ndarray:
            return super()._view(part, is_writable)
        base = self._base
        if not part.size:
            return DeviceArray(part)
        first = host.address(part) - host.address(base.memory)
        is_range = part.flags.c_contiguous and part.ndim and part.dtype == base.array.dtype
        if is_writable and is_range and first % part.itemsize == 0:
            whole = Value(base.array.shape, part.dtype, base)
            return _result(whole.view(part.shape, first // part.itemsize))
        view = StridedView.__new__(StridedView)
        view._window = StridedWindow(base, part, first, is_writable)
        return view

    def _take(self, index: Any) -> Any:
        part = None if self._is_strided else operations.part(self._value, index)
        if part and part.shape:
            return _result(part)
        if part is None:
            self._note("x[...]", NotOnDevice(_SCATTERED))
        array = self._storage.array
        if operations.is_basic(index) or isinstance(index, str):  # A string names a field.
            found = array[index]
            if isinstance(found, np.ndarray):
                return self._view(found, array.flags.writeable)
            return super()._take(index)
        return on_host(operator.getitem, (self, index), {})

    def _put(self, index: Any, value: Any) -> None:
        is_mask = isinstance(index, DeviceArray) and (index.dtype, index.shape) == (BOOL, self.shape)
        try:
            if is_mask and type(value) in operations.NUMBERS:
                return operations.put_where(self._value, dispatch.operand(index), value)
            if (part := operations.part(self._value, index)) is None:
                raise NotOnDevice(_SCATTERED)
            if part.shape:
                return operations.put(part, dispatch.operand(value, part.dtype))
        except NotOnDevice as obstacle:
            self._note("x[...] =", obstacle)
        return super()._put(index, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        try:
            if method == "__call__":
                return _result(dispatch.call(ufunc, inputs, **options))
            if method == "reduce" and ufunc in _REDUCTIONS and inputs[0] is self and set(options) <= {"axis"}:
                return getattr(self, _REDUCTIONS[ufunc])(options.get("axis", 0))
            raise NotOnDevice
        except NotOnDevice as obstacle:
            self._note(f"np.{ufunc.__name__}{'' if method == '__call__' else f'.{method}'}", obstacle)
        result = super().__array_ufunc__(ufunc, method, *inputs, **options)
        return _sent_back(result) if method == "__call__" and "out" not in options else result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        try:
            if function in dispatch.METHODS and args and args[0] is self and "shape" not in options:
                return getattr(self, dispatch.METHODS[function])(*args[1:], **options)
            if function in dispatch.FUNCTIONS:
                return _result(dispatch.FUNCTIONS[function](*args, **options))
            raise NotOnDevice
        except NotOnDevice as obstacle:
            self._note(f"np.{function.__name__}", obstacle)
        result = super().__array_function__(function, types, args, options)
        is_elementwise = function is np.clip or (function is np.where and len(args) > 1)
        return _sent_back(result, *args, *options.values()) if is_elementwise else result

    def _note(self, name: str, obstacle: NotOnDevice) -> None:
        what = " ".join([f"`{name}`", *obstacle.args])
        if what not in self._noted:
            self._noted |= {what}
            notice_once(f"{what} does not run on the device, so a DeviceArray's values went through the host.")

    def _on_host(self, name: str, obstacle: NotOnDevice, /, *args: Any, **options: Any) -> Any:
        self._note(name, obstacle)
        return on_host(getattr(np.ndarray, name), (self, *args), options)

    def _whole(self, axis: Any, more: Sequence[Any], options: dict[str, Any]) -> Value:
        """Return the Value for a reduction, or raise NotOnDevice unless the reduction is of all elements."""
        no_options(more, options)
        if axis is not None and (self.ndim > 1 or axis not in (0, -1)):
            raise NotOnDevice("along an axis")
        return self._value

    @_or_on_host
    def sum(self, axis: Any = None, dtype: Any = None, *more: Any, **options: Any) -> Any:
        return operations.reduce(np.add, self._whole(axis, more, options), dtype)

    @_or_on_host
    def mean(self, axis: Any = None, dtype: Any = None, *more: Any, **options: Any) -> Any:
        return operations.mean(self._whole(axis, more, options), dtype)

    @_or_on_host
    def min(self, axis: Any = None, *more: Any, **options: Any) -> Any:
        return operations.reduce(np.minimum, self._whole(axis, more, options))

    @_or_on_host
    def max(self, axis: Any = None, *more: Any, **options: Any) -> Any:
        return operations.reduce(np.maximum, self._whole(axis, more, options))

    @_or_on_host
    def any(self, axis: Any = None, *more: Any, **options: Any) -> Any:
        return operations.reduce(np.maximum, self._whole(axis, more, options), BOOL) if self.size else np.False_

    @_or_on_host
    def all(self, axis: Any = None, *more: Any, **options: Any) -> Any:
        return operations.reduce(np.minimum, self._whole(axis, more, options), BOOL) if self.size else np.True_

    @_or_on_host
    def cumsum(self, axis: Any = None, dtype: Any = None, *more: Any, **options: Any) -> Any:
        return operations.cumsum(self._whole(axis, more, options), dtype)

    @_or_on_host
    def dot(self, other: Any, *more: Any, **options: Any) -> Any:
        return dispatch.dot(self, other, *more, **options)

    @_or_on_host
    def clip(self, min: Any = None, max: Any = None, *more: Any, **options: Any) -> Any:
        return dispatch.clip(self, min, max, *more, **options)

    @_or_on_host
    def astype(self, dtype: Any, *more: Any, copy: bool = True, **options: Any) -> Any:
        no_options(more, options)
        return self if not copy and dtype == self.dtype else operations.converted(self._value, np.dtype(dtype))

    @_or_on_host
    def copy(self, order: str = "C") -> Any:
        no_options((), {"order": order})
        return operations.converted(self._value, self.dtype)

    @_or_on_host
    def reshape(self, *shape: Any, **options: Any) -> Any:
        no_options((), options)
        if not (shape := np.broadcast_to(0, self.shape).reshape(*shape).shape):
            raise NotOnDevice("to no axes")
        return self._value.view(shape)

    @_or_on_host
    def ravel(self, order: str = "C") -> Any:
        no_options((), {"order": order})
        return self.reshape(-1)

    @_or_on_host
    def flatten(self, order: str = "C") -> Any:
        no_options((), {"order": order})
        return self.copy().ravel()

    def fill(self, value: Any) -> None:
        if np.ndim(value) and not self.dtype.names:
            raise ValueError(f"`fill` takes one value, not an array of shape {np.shape(value)}. Use `x[...] = values`.")
        self[...] = value

    def resize(self, n: int) -> None:
        self._storage.check_closed("resize it")
        resized = DeviceArray.zeros((whole_number(n, "value of `n`", 0, BindingError), *self.shape[1:]), self.dtype)
        resized[: len(self)], resized.per_item = self[:n], self.per_item
        self._value, self._window = dispatch.operand(resized), None

    def to_pyopencl(self) -> Any:
        array = super().to_pyopencl()
        return type(array)(array.queue, self.shape, self.dtype, data=array.base_data, offset=self._value.start)


class StridedView(DeviceArray):
    """This is a view of a DeviceArray that is not one contiguous range, such as `m.T` or `x[::2]`.

    It has no Value, so operations on it fall back to the host. As another operation's input, it is uploaded.
    """

    _is_strided = True
    _window: StridedWindow
    shape, dtype, ndim, size, nbytes = ClArray.shape, ClArray.dtype, ClArray.ndim, ClArray.size, ClArray.nbytes
    __len__ = ClArray.__len__

    @property
    def _value(self) -> Value:  # type: ignore[override]
        raise NotOnDevice("into a strided view")

    @property
    def _base(self) -> ResidentStorage:
        return self._window.base

    def _note(self, name: str, obstacle: NotOnDevice) -> None:
        """The note was given when the view was made."""

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.ndim:
            return np.array, (self.get(),)
        return functools.partial(DeviceArray, per_item=self.per_item), (self.get(),)

    def resize(self, n: int) -> None:
        raise BindingError("A strided view of a DeviceArray cannot be resized. Resize `x.copy()`.")

    def to_pyopencl(self) -> Any:
        raise BindingError("A strided view of a DeviceArray has no buffer of its own. Use `x.copy().to_pyopencl()`.")


def _result(result: Any) -> Any:
    """Wrap a Value in a DeviceArray, and return anything else as it is."""
    if type(result) is not Value:
        return result
    array = DeviceArray.__new__(DeviceArray)
    array.__dict__["_value"] = result
    if result.is_view:
        array.__dict__["_window"] = Window(result)
    return array


def _sent_back(result: Any, *arguments: Any) -> Any:
    """An elementwise result is a DeviceArray wherever it was computed, unless it is an argument such as `out`."""
    if any(result is argument for argument in arguments):
        return result
    if isinstance(result, tuple):
        return tuple(map(_sent_back, result))
    is_numbers = type(result) is np.ndarray and result.ndim and result.dtype.kind in "biufc"
    return DeviceArray(result) if is_numbers else result


def _define_operators(name: str, ufunc: np.ufunc) -> None:
    """NumPy's dispatch takes as long as the rest of an operation, so the commonest operators skip it."""
    general, general_in_place = (getattr(ClArray, f"__{side}{name}__") for side in ("", "i"))

    def forward(self: DeviceArray, other: Any) -> Any:
        if type(other) is DeviceArray or type(other) in operations.NUMBERS:
            try:
                return _result(values.deferred(*operations.elementwise(ufunc, (self._value, dispatch.operand(other)))))
            except NotOnDevice:
                pass
        return general(self, other)

    def in_place(self: DeviceArray, other: Any) -> Any:
        if type(other) is DeviceArray or type(other) in operations.NUMBERS:
            try:
                operations.update(self._value, ufunc, (self._value, dispatch.operand(other)))
                return self
            except NotOnDevice:
                pass
        return general_in_place(self, other)

    setattr(DeviceArray, f"__{name}__", forward)
    setattr(DeviceArray, f"__i{name}__", in_place)


for _name, _ufunc in {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide}.items():
    _define_operators(_name, _ufunc)
