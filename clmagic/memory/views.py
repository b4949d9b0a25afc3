"""Reads and writes a ClArray's values on the host, moving no more of a fast array than the access needs."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from clmagic.errors import BindingError
from clmagic.memory import host
from clmagic.memory.storage import Storage
from clmagic.runtime import stops


class Excerpt(np.ndarray):
    """This is a copy of a slice of a fast array. It is read-only, as a write would be lost, but `+=` gets through."""

    _origin: tuple[Storage, Any] | None = None  # These are the array that it was taken from, and the index.

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(result)
        return plain[()] if return_scalar or not plain.ndim else plain

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _in_place(name: str) -> Callable[[Excerpt, Any], Any]:
    def update(self: Excerpt, other: Any) -> Any:
        if self._origin is None:  # It is a view of an excerpt, which NumPy refuses to change, or a copy of one.
            return getattr(np.ndarray, name)(self, other)
        storage, index = self._origin
        put(storage, index, getattr(np.array(take(storage, index)), name)(other))
        return take(storage, index)

    return update


for _operator in "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(Excerpt, f"__i{_operator}__", _in_place(f"__i{_operator}__"))


def _reach(array: np.ndarray, index: Any) -> tuple[int, int, bool]:
    """Return the bytes of a C-contiguous array that an index stays within, and whether it covers them all."""
    if not array.ndim:
        return 0, array.nbytes, False
    first = index[0] if isinstance(index, tuple) and index else index
    row = array.nbytes // max(len(array), 1)
    if isinstance(first, numbers.Integral) and not isinstance(first, bool) and -len(array) <= int(first) < len(array):
        start = int(first) % len(array)
        return start * row, (start + 1) * row, first is index
    if isinstance(first, slice) and (rows := range(*first.indices(len(array)))):
        low, high = sorted((rows[0], rows[-1]))
        return low * row, (high + 1) * row, first is index and abs(rows.step) == 1
    return 0, array.nbytes, index is Ellipsis


def for_reading(storage: Storage) -> np.ndarray:
    """Return a view of the current values. A fast array's is read-only, and is out of date after a launch."""
    view = storage.read().view()
    if storage.fast:
        view.flags.writeable = False
    return view


def read_only_copy(values: np.ndarray) -> np.ndarray:
    """A write to a copy would not reach the array that it came from, so NumPy is made to refuse one."""
    copy = values.copy("K")
    copy.flags.writeable = False
    return copy


def take(storage: Storage, index: Any) -> Any:
    """Do `x[index]`."""
    if not storage.fast:
        return storage.read()[index]
    start, stop, _ = _reach(storage.array, index)
    found = storage.read(start, stop)[index]
    if isinstance(found, np.void):
        return read_only_copy(np.asarray(found))[()]
    if not isinstance(found, np.ndarray) or not np.may_share_memory(found, storage.array):
        return found
    excerpt = np.array(found).view(Excerpt)
    excerpt.flags.writeable = False
    excerpt._origin = storage, index
    return excerpt


def elements(storage: Storage) -> Iterator[Any]:
    """Yield `x[0]`, `x[1]` and so on. Each is read when its turn comes, since the loop may change the array."""
    are_numbers = storage.read().ndim == 1 and not storage.array.dtype.names
    for index in range(len(storage.array)):
        if are_numbers:
            yield (storage.array if storage.host_is_current else storage.read())[index]
        else:
            yield take(storage, index)


def _writable(storage: Storage) -> None:
    if not storage.array.flags.writeable:
        raise BindingError("This ClArray is a view of read-only memory. To change the values, make a copy.")


def put(storage: Storage, index: Any, value: Any) -> None:
    """Do `x[index] = value`."""
    _writable(storage)
    start, stop, covers = _reach(storage.array, index)
    if hasattr(value, "__array__"):
        value = np.asarray(value)
    # Skipping the download is safe only for a value that cannot fail half-way, and is not a view of ours.
    simple = np.isscalar(value) or (
        isinstance(value, np.ndarray) and value.dtype.kind != "O" and not np.may_share_memory(value, storage.array)
    )
    with stops.only_at_waits():
        array = storage.begin_write(start, stop, replace=covers and simple)
        try:
            array[index] = value
        except BaseException:
            if not (covers and simple):
                storage.end_write(start, stop)
            raise
        storage.end_write(start, stop)


@stops.only_at_waits()
def put_flat(storage: Storage, start: int, stop: int, values: np.ndarray) -> None:
    _writable(storage)
    reach = start * storage.array.itemsize, stop * storage.array.itemsize
    array = storage.begin_write(*reach, replace=True)
    (array.reshape(-1) if array.flags.c_contiguous else array.flat)[start:stop] = values
    storage.end_write(*reach)


@stops.block
def opened(storage: Storage) -> Generator[np.ndarray]:
    """Give a writable view of the values for the length of a `with` block."""
    _writable(storage)
    array = storage.begin_write()
    # Every view of this one has `root` as its base, so the storage can tell whether any outlive the block.
    root = np.frombuffer(storage.memory.data, np.uint8) if storage.fast and array.size else None
    view = array.view()
    if root is not None:
        view = np.ndarray(array.shape, array.dtype, root, host.address(array) - host.address(root), array.strides)

    def begin() -> None:
        storage.open_views += 1

    @stops.uninterrupted()
    def end() -> None:
        storage.open_views -= 1
        storage.end_write()
        if root is not None:  # A later write would not reach the device.
            view.flags.writeable = False
            storage.watch_views(root, view)

    with stops.between(begin, end):
        yield view
