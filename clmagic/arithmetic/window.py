"""Gives a DeviceArray that is a view its storage, which is a window on the storage of another."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyopencl as cl

from clmagic.arithmetic import values
from clmagic.arithmetic.values import Value
from clmagic.errors import BindingError
from clmagic.memory import host, views
from clmagic.memory.operand import MirrorOperand
from clmagic.memory.storage import Storage
from clmagic.runtime.session import Session


class Window:
    """This stands in for a Storage, and passes on to `base` what it does not define. Bytes count from its own start."""

    def __init__(self, value: Value) -> None:
        self._value, self.base = value, value.storage
        self._is_whole = value.stop - value.start == value.storage.mirror.size
        self.per_item: int | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.base, name)

    @property
    def open_views(self) -> int:
        return self.base.open_views

    @open_views.setter
    def open_views(self, count: int) -> None:
        self.base.read()  # While any part is open, the host's copy of the whole array counts as current.
        self.base.open_views = count

    @property
    def array(self) -> np.ndarray:
        value = self._value
        return host.as_bytes(self.base.array)[value.start : value.stop].view(value.dtype).reshape(value.shape)

    def _within(self, start: int, stop: int | None) -> tuple[int, int]:
        return self._value.start + start, self._value.stop if stop is None else self._value.start + stop

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        self.base.read(*self._within(start, stop))
        return self.array

    peek = read

    def begin_write(self, start: int = 0, stop: int | None = None, replace: bool = False) -> np.ndarray:
        self.base.begin_write(*self._within(start, stop), replace)
        return self.array

    def end_write(self, start: int = 0, stop: int | None = None) -> None:
        self.base.end_write(*self._within(start, stop))

    def upload(self, session: Session, pieces: Iterable[tuple[int, int]]) -> None:
        self.base.upload(session, [self._within(*piece) for piece in pieces])

    def download(self, pieces: Iterable[tuple[int, int]]) -> None:
        self.base.download([self._within(*piece) for piece in pieces])

    def operand(self, written: bool) -> MirrorOperand:
        """A kernel gets a slice as a copy on the device, since a buffer cannot start at any element."""
        if self._is_whole:
            return self.base.operand(written)
        copy = values.deferred(self._value.shape, *self._value.terms()).compute()
        operand = copy.storage.operand(written)
        if written:
            operand.after = [*operand.after, lambda: values.assign(self._value, *copy.terms())]
        return operand

    def idle_buffer(self, session: Session, written: bool) -> cl.Buffer | None:
        return self.base.idle_buffer(session, written) if self._is_whole else None

    def release(self) -> None:
        if not self._is_whole:
            raise BindingError("A slice shares the memory of its DeviceArray. Release that instead.")
        self.base.release()


class StridedWindow(Window):
    """This is for a view that is not one range, such as `m.T`. Its elements are read and written on the host.

    `part` is the NumPy view whose layout it takes. Any access counts as one to all the bytes that the view spans.
    """

    def __init__(self, base: Storage, part: np.ndarray, first: int, is_writable: bool) -> None:
        """`first` is the position of the view's first element, in bytes."""
        reaches = [stride * (length - 1) for stride, length in zip(part.strides, part.shape, strict=True)]
        start = first + sum(reach for reach in reaches if reach < 0)
        stop = first + sum(reach for reach in reaches if reach > 0) + part.itemsize
        super().__init__(Value((stop - start,), np.dtype(np.uint8), base, start))
        self._is_whole = False
        self._layout, self._is_writable = (part.shape, part.dtype, first, part.strides), is_writable

    @property
    def array(self) -> np.ndarray:
        shape, dtype, first, strides = self._layout
        array = np.ndarray(shape, dtype, self.base.memory, first, strides)
        array.flags.writeable = self._is_writable
        return array

    def _within(self, start: int, stop: int | None) -> tuple[int, int]:
        return self._value.start, self._value.stop

    def begin_write(self, start: int = 0, stop: int | None = None, replace: bool = False) -> np.ndarray:
        return super().begin_write()  # The bytes between the elements must be fetched even to replace those.

    def operand(self, written: bool) -> MirrorOperand:
        self.check_closed("launch a kernel on it")
        copy = values.uploaded(self.read()).storage
        operand = copy.operand(written)
        if written:
            operand.after = [*operand.after, lambda: views.put(self, ..., copy.read())]  # type: ignore[arg-type]
        return operand
