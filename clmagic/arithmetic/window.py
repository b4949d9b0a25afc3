"""The storage of a slice, or of a reshaped array: a window on another's."""

from __future__ import annotations

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyopencl as cl

from clmagic.arithmetic import values
from clmagic.arithmetic.values import Value
from clmagic.errors import BindingError
from clmagic.memory import host
from clmagic.memory.operand import MirrorOperand
from clmagic.memory.storage import Storage
from clmagic.runtime.session import Session


class _Ready:
    """The entries of a `Mirror.ready` that hold for all of the array, seen in one shape."""

    def __init__(self, base: Storage, shape: tuple[int, ...] | None) -> None:
        self._base, self._shape = base, shape

    def __getitem__(self, use: object) -> cl.Buffer:
        return self._base.mirror.ready[use, self._shape]

    def __contains__(self, use: object) -> bool:
        return (use, self._shape) in self._base.mirror.ready

    def clear(self) -> None:
        self._base.mirror.ready.clear()


class Window:
    """It stands in for a Storage. Byte positions count from its own start."""

    def __init__(self, value: Value) -> None:
        self._value, self._base = value, value.storage
        self._is_whole = value.stop - value.start == value.storage.mirror.size
        self.per_item: int | None = None
        self.mirror = SimpleNamespace(ready=_Ready(self._base, value.shape if self._is_whole else None))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)

    @property
    def open_views(self) -> int:
        return self._base.open_views

    @open_views.setter
    def open_views(self, count: int) -> None:
        self._base.read()  # while any part is open, the host's side of it all counts as current
        self._base.open_views = count

    @property
    def array(self) -> np.ndarray:
        value = self._value
        return host.as_bytes(self._base.array)[value.start : value.stop].view(value.dtype).reshape(value.shape)

    def _within(self, start: int, stop: int | None) -> tuple[int, int]:
        return self._value.start + start, self._value.stop if stop is None else self._value.start + stop

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        self._base.read(*self._within(start, stop))
        return self.array

    peek = read

    def begin_write(self, start: int = 0, stop: int | None = None, replace: bool = False) -> np.ndarray:
        self._base.begin_write(*self._within(start, stop), replace)
        return self.array

    def end_write(self, start: int = 0, stop: int | None = None) -> None:
        self._base.end_write(*self._within(start, stop))

    def upload(self, session: Session, pieces: Iterable[tuple[int, int]]) -> None:
        self._base.upload(session, [self._within(*piece) for piece in pieces])

    def download(self, pieces: Iterable[tuple[int, int]]) -> None:
        self._base.download([self._within(*piece) for piece in pieces])

    def operand(self, written: bool) -> MirrorOperand:
        """A kernel gets a slice as a copy on the device, since a buffer cannot start at any element."""
        if self._is_whole:
            return self._base.operand(written)
        copy = values.deferred(self._value.shape, *self._value.terms()).compute()
        operand = copy.storage.operand(written)
        if written:
            operand.after = [*operand.after, lambda: values.assign(self._value, *copy.terms())]
        return operand

    def mark_ready(self, use: object, session: Session, written: bool) -> None:
        if self._is_whole:
            self._base.mark_ready((use, self._value.shape), session, written)

    def make_ready(self, use: object, session: Session, written: bool) -> None:
        if self._is_whole:
            self._base.make_ready((use, self._value.shape), session, written)

    def release(self) -> None:
        if not self._is_whole:
            raise BindingError("A slice shares the memory of its DeviceArray. Release that instead.")
        self._base.release()
