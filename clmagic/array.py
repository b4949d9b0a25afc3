"""Defines ClArray, an array whose flags decide when it is copied to and from a device."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyopencl as cl
from numpy.lib.mixins import NDArrayOperatorsMixin

from clmagic import text
from clmagic.api.chain import compute
from clmagic.api.program import Kernel
from clmagic.binding import exchange, layouts
from clmagic.binding.geometry import whole_number
from clmagic.display import blocks
from clmagic.display.document import as_html
from clmagic.errors import BindingError
from clmagic.execute.run import Run
from clmagic.memory import pending, views
from clmagic.memory.numpy_calls import on_host
from clmagic.memory.row_swaps import RowSwaps
from clmagic.memory.storage import Holder, Storage, new_zeros, own_copy
from clmagic.runtime import stops
from clmagic.runtime.selection import resolve

Self = TypeVar("Self", bound="ClArray")
Events = Sequence[cl.Event] | None
_METHODS = frozenset({"all", "any", "astype", "max", "mean", "min", "ravel", "reshape", "std", "sum", "tolist"})
_NEED_NO_VALUES = frozenset({np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj})
_VIEWS = (np.ndarray, np.void)
_FLAGS = ("fast", "copy_in", "copy_out", "per_item")


def _count(value: object, what: str, least: int = 0) -> int:
    return whole_number(value, f"value of `{what}`", least, BindingError)


def _check_dtype(dtype: np.dtype) -> None:
    if dtype.hasobject or not (dtype.base.kind in "biufc" or dtype.base.names):
        raise BindingError(f"A ClArray holds numbers or structs, not {dtype}. Convert the data first, with `.astype`.")


def _plain_index(index: Any) -> Any:
    """NumPy would convert a ClArray in an index itself, but would take an empty mask for a list of integers."""
    if type(index) is tuple:
        return tuple(map(_plain_index, index))
    return index.get() if isinstance(index, ClArray) else index


def checked_array(a: Any) -> np.ndarray:
    """Return `a` as a NumPy array that a ClArray can hold."""
    if isinstance(a, np.ndarray) and type(a).__module__.startswith("numpy.ma"):
        raise BindingError("A ClArray cannot hold a mask. Pass `a.filled(0)`.")
    try:
        array = a.get() if isinstance(a, ClArray) else exchange.as_numpy(a)
    except exchange.REFUSALS as error:
        raise BindingError(f"NumPy cannot make an array of {text.brief(a)}: {error}") from None
    _check_dtype(array.dtype)
    if not array.ndim:
        raise BindingError(
            f"A ClArray wraps an array, not {text.brief(a)}. For a new one:  ClArray.zeros(shape, dtype)"
        )
    return array


def checked_layout(shape: Any, dtype: Any) -> tuple[tuple[int, ...], np.dtype]:
    """Validate the shape and dtype of a new ClArray, and return them."""
    sizes = tuple(shape) if isinstance(shape, (tuple, list)) and shape else (shape,)
    for n in sizes:
        if type(n) is not int or not 0 <= n < 2**31:  # Most shapes skip the slower validation.
            sizes = tuple(_count(n, "shape") for n in sizes)
            break
    try:
        dtype = np.dtype(dtype)
    except TypeError:
        raise BindingError(f"{text.brief(dtype)} is not a dtype. Give one such as np.float32.") from None
    if dtype.kind not in "biufc":
        _check_dtype(dtype)
    return sizes, dtype


class ClArray(Holder, NDArrayOperatorsMixin):
    """Shares the memory of `a`, and like `a` moves on every launch, unless its flags say otherwise.

    fast: keep a copy of `a` in aligned or pinned memory instead. It stays on the device between launches,
        and moves only when the other side is stale.
    copy_in: False stops launches from uploading, after the first. `upload` does it by hand.
    copy_out: False stops launches from downloading. `download` does it by hand.
    per_item: the promise that work-item i touches only elements [i*k, (i+1)*k), so that split and pipelined
        launches can move slices.
    """

    _last_copy: weakref.ref[np.ndarray] | None = None  # For a fast array, this is what `np.asarray` last gave.

    def __init__(
        self,
        a: Any,
        *,
        fast: bool = False,
        copy_in: bool = True,
        copy_out: bool = True,
        per_item: int | None = None,
    ) -> None:
        array = checked_array(a)
        self._start(
            Storage(
                own_copy(array, array.shape, fast=True) if fast else array.view(),
                bool(fast),
                bool(copy_in),
                bool(copy_out),
            ),
            per_item,
        )

    def _start(self, storage: Storage, per_item: int | None) -> None:
        self._storage = storage
        if per_item is not None:
            self.per_item = per_item

    @classmethod
    def zeros(
        cls: type[Self],
        shape: int | Sequence[int],
        dtype: Any = np.float32,
        *,
        copy_in: bool = True,
        copy_out: bool = True,
        per_item: int | None = None,
    ) -> Self:
        """A new fast array."""
        sizes, dtype = checked_layout(shape, dtype)
        try:
            array = new_zeros(sizes, dtype, fast=True)
        except (MemoryError, ValueError):
            need = text.size(math.prod(sizes) * dtype.itemsize)
            raise BindingError(
                f"An array of shape {sizes} needs {need}, which this machine lacks. Use a smaller one."
            ) from None
        self = cls.__new__(cls)
        self._start(Storage(array, True, bool(copy_in), bool(copy_out), blank=True), per_item)
        return self

    @classmethod
    def empty(cls: type[Self], shape: int | Sequence[int], dtype: Any = np.float32, **flags: Any) -> Self:
        """A new fast array. Its values are not promised."""
        return cls.zeros(shape, dtype, **flags)

    @property
    def fast(self) -> bool:
        return self._storage.fast

    @fast.setter
    def fast(self, value: bool) -> None:
        self._storage.configure(bool(value), self.copy_in)

    @property
    def copy_in(self) -> bool:
        return self._storage.copy_in

    @copy_in.setter
    def copy_in(self, value: bool) -> None:
        self._storage.configure(self.fast, bool(value))

    @property
    def copy_out(self) -> bool:
        return self._storage.copy_out

    @copy_out.setter
    def copy_out(self, value: bool) -> None:
        self._storage.copy_out = bool(value)

    @property
    def per_item(self) -> int | None:
        return self._storage.per_item

    @per_item.setter
    def per_item(self, value: int | None) -> None:
        self._storage.per_item = None if value is None else _count(value, "per_item", 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._storage.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self._storage.array.dtype

    @property
    def ndim(self) -> int:
        return self._storage.array.ndim

    @property
    def size(self) -> int:
        return self._storage.array.size

    @property
    def nbytes(self) -> int:
        return self._storage.array.nbytes

    def __len__(self) -> int:
        return len(self._storage.array)

    def get(self) -> np.ndarray:
        """A copy of the values."""
        return self._storage.read().copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        view = views.for_reading(self._storage)
        if copy:
            return np.array(view, dtype)
        values = np.asarray(view, dtype)
        if self.fast and copy is None and values is view:
            values = views.read_only_copy(view)
            self._last_copy = weakref.ref(values)
        return values

    def _view(self, part: np.ndarray, is_writable: bool) -> Any:
        return views.read_only_copy(part)

    @functools.cached_property
    def _row_swaps(self) -> RowSwaps:
        return RowSwaps()

    def __getitem__(self, index: Any) -> Any:
        found = self._take(index)
        # The rows of a fast ClArray are copies, which can be swapped.
        if type(index) is int and (isinstance(found, ClArray) or (isinstance(found, _VIEWS) and not self.fast)):
            self._row_swaps.note(index, found)
        return found

    def __setitem__(self, index: Any, value: Any) -> None:
        if type(index) is int:
            self._row_swaps.check_assignment(index, value)
        self._put(index, value)

    def _take(self, index: Any) -> Any:
        return views.take(self._storage, _plain_index(index))

    def _put(self, index: Any, value: Any) -> None:
        views.put(self._storage, _plain_index(index), value)

    def __iter__(self) -> Iterator[Any]:
        return views.elements(self._storage)

    def __contains__(self, value: object) -> bool:
        return bool(on_host(operator.contains, (self, value), {}))

    def __bool__(self) -> bool:
        return bool(self._storage.read())

    def __pow__(self, exponent: Any) -> Any:
        """NumPy's operator differs from `np.power`: for bools, `** 2` is `np.square`, which has another dtype."""
        if type(exponent) is int and exponent == 2:
            return np.square(self)
        return super().__pow__(exponent)

    def __imatmul__(self, other: Any) -> Any:
        on_host(operator.imatmul, (self, other), {})  # unlike `np.matmul`, it refuses a product of another shape
        return self

    def __getattr__(self, name: str) -> Any:
        if name == "T":
            return np.transpose(self)
        if name not in _METHODS:
            raise AttributeError(f"A ClArray has no `{name}`. For NumPy's methods, use np.asarray(x) or x.get().")
        return lambda *args, **options: on_host(getattr(np.ndarray, name), (self, *args), options)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and not hasattr(type(self), name):
            raise AttributeError(f"A ClArray has no flag `{name}`.{text.near(name, _FLAGS)}")
        super().__setattr__(name, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        targets = (*options.get("out", ()), *(inputs[:1] if method == "at" else ()))
        written = [x for x in targets if isinstance(x, ClArray)]
        with stops.only_at_waits() if written else contextlib.nullcontext(), contextlib.ExitStack() as stack:
            opened = {id(x): stack.enter_context(x.host()) for x in written}

            def plain(x: Any) -> Any:
                if id(x) in opened:
                    return opened[id(x)]
                return views.for_reading(x._storage) if isinstance(x, ClArray) else x

            options = {key: tuple(map(plain, v)) if key == "out" else plain(v) for key, v in options.items()}
            result = getattr(ufunc, method)(*map(plain, inputs), **options)
        if "out" not in options:
            return result
        if len(targets) == 1:
            return targets[0]
        return tuple(new if target is None else target for target, new in zip(targets, result, strict=True))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in _NEED_NO_VALUES:
            return np.zeros(0).__array_function__(function, (np.ndarray,), args, options)
        # `rng.permutation(x)` asks this, to learn whether it must copy `np.asarray(x)` before it shuffles that.
        if function is np.may_share_memory and self._last_copy and args[0] is self._last_copy():
            return True
        return on_host(function, args, options)

    def __reduce__(self) -> tuple[Any, ...]:
        names = (*_FLAGS, *["normalized"] * (self._normalized is not None))
        make = functools.partial(type(self), **{name: getattr(self, name) for name in names})
        on_device = self._storage.device_values()
        return make, (self.get(),), None if on_device is None else {"on_device": on_device}

    def __setstate__(self, state: dict[str, np.ndarray]) -> None:
        self._storage.restore_device_values(state["on_device"])

    def __dlpack__(self, **options: Any) -> Any:
        """Export the host's side. A fast array gives a copy, since a write to it would not reach the device."""
        if self.fast and options.get("copy") is False:
            raise BufferError("A fast ClArray cannot share its memory. Take it inside `with x.host() as a:`.")
        return (self.get() if self.fast else np.asarray(self)).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._storage.array.__dlpack_device__()

    def host(self) -> contextlib.AbstractContextManager[np.ndarray]:
        """`with x.host() as a:` gives a writable view of the current values, for the length of the block."""
        return views.opened(self._storage)

    def _range(self, start: object, count: object, what: str) -> tuple[int, int]:
        first = _count(start, "index" if what.startswith("copy") else "start")
        length = max(self.size - first, 0) if count is None else _count(count, "count")
        if first + length > self.size:
            raise BindingError(
                f"`{what}` needs {text.count(length, 'element')} from index {first}, up to {first + length}, but the "
                f"ClArray has {self.size}. Use a shorter range, or an earlier start."
            )
        return first, first + length

    def copy_to(self, dst: Any, index: int = 0) -> None:
        """Fill all of `dst` with the elements from `index` on, on the host."""
        if not isinstance(dst, np.ndarray | ClArray):
            raise BindingError(f"`copy_to` fills a NumPy array or a ClArray, not a {type(dst).__name__}.")
        start, stop = self._range(index, dst.size, "copy_to")
        values = self._storage.read(start * self.dtype.itemsize, stop * self.dtype.itemsize).reshape(-1)[start:stop]
        layouts.check_copy(values, dst.dtype, "copy_to")
        if isinstance(dst, np.ndarray) and not dst.flags.writeable:
            raise BindingError("The array given to `copy_to` is read-only. Give a writable one.")
        dst[...] = values.reshape(dst.shape)

    def copy_from(self, src: Any, index: int = 0) -> None:
        """Put all of `src` at the elements from `index` on, on the host."""
        values = np.asarray(src).reshape(-1)
        start, stop = self._range(index, values.size, "copy_from")
        layouts.check_copy(values, self.dtype, "copy_from")
        views.put_flat(self._storage, start, stop, values)

    def resize(self, n: int) -> None:
        """Set the length of the first axis, keeping the values and adding zeros. It stops sharing memory."""
        self._storage.configure(self.fast, self.copy_in, _count(n, "n"))

    def release(self) -> None:
        """Free the host and device memory now. The ClArray cannot be used again."""
        self._storage.release()
        self._row_swaps = RowSwaps()

    def _pieces(self, start: int, count: int | None, what: str) -> list[tuple[int, int]]:
        first, last = self._range(start, count, what)
        return [(first * self.dtype.itemsize, last * self.dtype.itemsize)]

    def upload(
        self, start: int = 0, count: int | None = None, *, blocking: bool = True, wait_for: Events = None
    ) -> cl.Event:
        """Copy `count` elements from `start` to the device, after the events in `wait_for`."""
        return self._transfer(True, self._pieces(start, count, "upload"), blocking, wait_for)

    def download(
        self, start: int = 0, count: int | None = None, *, blocking: bool = True, wait_for: Events = None
    ) -> cl.Event:
        """Copy `count` elements from `start` to the host, after the events in `wait_for`."""
        return self._transfer(False, self._pieces(start, count, "download"), blocking, wait_for)

    def _transfer(self, up: bool, pieces: list[tuple[int, int]], blocking: bool, wait_for: Events) -> cl.Event:
        storage, session = self._storage, resolve(None)[0]
        storage.check_closed("transfer it")
        work: Callable[[], None] = (
            (lambda: storage.upload(session, pieces)) if up else (lambda: storage.download(pieces))
        )
        return pending.transfer(storage.transfers, work, session.context, blocking, wait_for)

    def to_pyopencl(self) -> Any:
        """A `pyopencl.array.Array` on the device's copy, with no copying, for `clmagic.current().queue`.

        A fast array follows what pyopencl writes there. For any other, call `download`.
        """
        from pyopencl.array import Array

        session = resolve(None)[0]
        return Array(session.share_queue(), self.shape, self.dtype, data=self._storage.lend(session))

    def compute(
        self,
        kernels: str | Kernel | Sequence[str | Kernel],
        global_size: int | Sequence[int],
        local: int | Sequence[int] | None = None,
        others: Sequence[Any] = (),
        **options: Any,
    ) -> Run:
        """Run kernels in order, with one copy each way. Each gets this array, then as many `others` as it takes.

        Names are looked up in the latest builds. Further `options` are those of `Kernel.over`.
        """
        return compute(
            kernels,
            global_size,
            local,
            [self, *(others if isinstance(others, list | tuple) else [others])],
            options,
        )

    def _summary(self) -> tuple[str, str]:
        storage = self._storage
        if storage.released:
            return type(self).__name__, "released"
        flags = ["fast"] * self.fast + [f"{name}=False" for name in ("copy_in", "copy_out") if not getattr(self, name)]
        flags += [f"per_item={self.per_item}"] * bool(self.per_item) + ["normalized"] * bool(self._normalized)
        what = ", ".join([f"{type(self).__name__} {layouts.dtype_name(self.dtype)} {self.shape}", *flags])
        return what, storage.whereabouts()

    def __repr__(self) -> str:
        what, where = self._summary()
        return f"<{what}: {where}>"

    def _repr_html_(self) -> str:
        return as_html(blocks.named_value(*self._summary()))


def holder_of(storage: Storage, kind: type[Self]) -> Self:
    """Make a ClArray for a storage that was made elsewhere."""
    array = kind.__new__(kind)
    array._storage = storage
    return array
