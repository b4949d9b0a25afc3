"""DeviceArray: a fast ClArray whose arithmetic runs on the device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from clmagic.arithmetic import dispatch, operations, values
from clmagic.arithmetic.dispatch import ValueHolder, no_options
from clmagic.arithmetic.formulas import BOOL, NotOnDevice
from clmagic.arithmetic.values import Value
from clmagic.arithmetic.window import Window
from clmagic.array import ClArray, checked_layout
from clmagic.binding.geometry import whole_number
from clmagic.errors import BindingError
from clmagic.runtime.progress import notice_once

_REDUCTIONS = {np.add: "sum", np.minimum: "min", np.maximum: "max"}
_SCATTERED = "with an index that is not one contiguous range"
_HOST_ATTRIBUTES = frozenset({"T", "imag", "real"})
_HOST_METHODS = frozenset(
    "argmax argmin argsort cumprod diagonal item nonzero prod round sort squeeze std tobytes tolist trace "  # noqa: SIM905
    "transpose var".split()
)


def to_device(a: Any) -> DeviceArray:
    """A DeviceArray with a copy of `a`, on the current device."""
    return DeviceArray(a)


def _or_on_host(method: Callable[..., Any]) -> Callable[..., Any]:
    """Has NumPy's method of the same name do what `method` cannot."""

    @functools.wraps(method)
    def either(self: DeviceArray, *args: Any, **options: Any) -> Any:
        try:
            return _result(method(self, *args, **options))
        except NotOnDevice as obstacle:
            result = self._on_host(method.__name__, obstacle, *args, **options)
        return _sent_back(result) if method.__name__ in ("astype", "clip") else result

    return either


class DeviceArray(ClArray, ValueHolder):
    """A copy of `a` that lives on the device, where its operators, common ufuncs and whole reductions run.

    Results have NumPy's dtypes and values. Contiguous slices and `reshape` give views. Anything else goes through
    the host, with a note.
    """

    _lives_on_device = True
    _window: Window | None = None  # of a view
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
        return self._value.size * self._value.dtype.itemsize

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
        if name in _HOST_METHODS:
            return functools.partial(self._on_host, name, NotOnDevice())
        if name not in _HOST_ATTRIBUTES:
            raise AttributeError(f"A DeviceArray has no `{name}`. For NumPy's methods, use np.asarray(x) or x.get().")
        self._note(name, NotOnDevice())
        return getattr(np.asarray(self), name)

    def __getitem__(self, index: Any) -> Any:
        part = operations.part(self._value, index)
        if part is None:
            self._note("x[...]", NotOnDevice(_SCATTERED))
        return _result(part) if part and part.shape else super().__getitem__(dispatch.plain(index))

    def __setitem__(self, index: Any, value: Any) -> None:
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
        return super().__setitem__(dispatch.plain(index), value)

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
        result = dispatch.on_host(function, args, options)
        return _sent_back(result) if function in (np.where, np.clip) and len(args) > 1 else result

    def _note(self, name: str, obstacle: NotOnDevice) -> None:
        what = " ".join([f"`{name}`", *obstacle.args])
        if what not in self._noted:
            self._noted |= {what}
            notice_once(f"{what} does not run on the device, so a DeviceArray's values went through the host.")

    def _on_host(self, name: str, obstacle: NotOnDevice, /, *args: Any, **options: Any) -> Any:
        self._note(name, obstacle)
        return dispatch.on_host(getattr(np.ndarray, name), (self, *args), options)

    def _whole(self, axis: Any, more: Sequence[Any], options: dict[str, Any]) -> Value:
        """The values, for a reduction of them all."""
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
        return dispatch.FUNCTIONS[np.clip](self, min, max, *more, **options)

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
        self[...] = value

    def resize(self, n: int) -> None:
        self._storage.check_closed("resize it")
        resized = DeviceArray.zeros((whole_number(n, "value of `n`", 0, BindingError), *self.shape[1:]), self.dtype)
        resized[: len(self)], resized.per_item = self[:n], self.per_item
        self._value, self._window = dispatch.operand(resized), None

    def to_pyopencl(self) -> Any:
        array = super().to_pyopencl()
        return type(array)(array.queue, self.shape, self.dtype, data=array.base_data, offset=self._value.start)


def _result(result: Any) -> Any:
    """A DeviceArray for a Value."""
    if type(result) is not Value:
        return result
    array = DeviceArray.__new__(DeviceArray)
    array.__dict__["_value"] = result
    if result.is_view:
        array.__dict__["_window"] = Window(result)
    return array


def _sent_back(result: Any) -> Any:
    """An elementwise result is a DeviceArray wherever it was computed."""
    if isinstance(result, tuple):
        return tuple(map(_sent_back, result))
    is_numbers = type(result) is np.ndarray and result.ndim and result.dtype.kind in "biufc"
    return DeviceArray(result) if is_numbers else result


def _define_operators(name: str, ufunc: np.ufunc) -> None:
    """NumPy's dispatch takes as long as the rest of an operation, so the commonest go round it where they can."""
    general, general_in_place = (getattr(ClArray, f"__{side}{name}__") for side in ("", "i"))

    def operator(self: DeviceArray, other: Any) -> Any:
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

    setattr(DeviceArray, f"__{name}__", operator)
    setattr(DeviceArray, f"__i{name}__", in_place)


for _name, _ufunc in {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide}.items():
    _define_operators(_name, _ufunc)
