"""Holds the values of a ClArray that stands for one of OpenGL's objects."""

from __future__ import annotations

import numpy as np

from clmagic.errors import BindingError
from clmagic.gl.objects import GlObject
from clmagic.memory.operand import MirrorOperand
from clmagic.memory.storage import Storage, new_zeros
from clmagic.runtime.session import Session


class SharedStorage(Storage):
    """This is a fast array that can be used only while it `is_acquired`."""

    def __init__(self, source: GlObject, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(new_zeros(shape, dtype, fast=True), True, True, True)
        self.source = source
        self.is_acquired = self._is_changed = False

    def take(self) -> None:
        """Acquire the array, and copy its values from OpenGL."""
        self.is_acquired = True
        try:
            self.source.copy(self.begin_write(replace=True), to_gl=False)
            self.end_write()
        except BaseException:
            self.let_go()
            raise
        self._is_changed = False

    def results(self) -> np.ndarray | None:
        """Wait for its kernels. Return the values if they may have changed since OpenGL had them, or else None."""
        self.transfers.settle()
        self.mirror.wait_for_kernels()
        return self.read() if self._is_changed or self.lent or self._kept_views else None

    def let_go(self) -> None:
        self.is_acquired = False

    def _check_acquired(self, action: str) -> None:
        if not (self.is_acquired or self.released):
            raise BindingError(
                f"This array is {self.source}, which OpenGL holds now. Before you {action}, acquire it:\n"
                "    with clmagic.gl.acquired(x):"
            )

    def check_closed(self, action: str) -> None:
        self._check_acquired(action)
        super().check_closed(action)

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        self._check_acquired("read or write it")
        return super().read(start, stop)

    def end_write(self, start: int = 0, stop: int | None = None) -> None:
        self._is_changed = True
        super().end_write(start, stop)

    def operand(self, written: bool) -> MirrorOperand:
        self._is_changed |= written
        return super().operand(written)

    def idle_buffer(self, session: Session, written: bool) -> None:
        """Every use must go through `operand`, which refuses an array that OpenGL holds."""

    def configure(self, fast: bool, copy_in: bool, length: int | None = None) -> None:
        if not (fast and copy_in and length is None):
            raise BindingError(f"This array is {self.source}, so its size and flags are fixed. Change a copy of it.")

    def release(self) -> None:
        if self.is_acquired:
            raise BindingError(
                f"`x.release()` frees the array, and {self.source} would miss its results.\n"
                "To hand it back to OpenGL:  clmagic.gl.release(x)"
            )
        self.is_acquired = True
        try:
            super().release()
        finally:
            self.is_acquired = False

    def whereabouts(self) -> str:
        return (
            super().whereabouts()
            if self.is_acquired or self.released
            else f"held by OpenGL, as its {self.source.kind} {self.source.name}"
        )
