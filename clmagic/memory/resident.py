"""Storage that starts on a device, and takes host memory only once its values go there."""

from __future__ import annotations

import contextlib
import functools
import math
import mmap
import weakref
from typing import Any

import numpy as np
import pyopencl as cl

from clmagic import text
from clmagic.errors import BindingError
from clmagic.memory import host
from clmagic.memory.mirror import Mirror, Replica
from clmagic.memory.operand import MirrorOperand
from clmagic.memory.pool import BufferPool, free_spare_memory
from clmagic.memory.storage import Storage
from clmagic.runtime.devices import loader
from clmagic.runtime.session import Session

_MAPPED_FROM = 1 << 16
_NOTHING = np.zeros(0, np.uint8)


def _reserve(nbytes: int) -> np.ndarray:
    """Reserve addresses whose pages are allocated when first touched. NumPy's allocator may clear them at once."""
    if nbytes < _MAPPED_FROM:
        return host.aligned(nbytes)
    pages = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
    with contextlib.suppress(AttributeError, OSError):  # Only Linux has this advice.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


class _ReservedMirror(Mirror):
    """Its `data` is reserved when something first asks for it."""

    __slots__ = ()

    def __init__(self, size: int) -> None:
        super().__init__(_NOTHING)
        del self.data
        self.size = size

    def __getattr__(self, name: str) -> np.ndarray:
        if name != "data":
            raise AttributeError(name)
        self.data = _reserve(self.size)
        return self.data


class ResidentStorage(Storage):
    """This is a DeviceArray's storage. Whoever makes one must then write its values on the device of `session`.

    `readers` are the deferred results that have yet to be computed from it. Each has a method `compute`.
    """

    def __init__(self, session: Session, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._shape, self._dtype, self._nbytes = shape, dtype, math.prod(shape) * dtype.itemsize
        self.readers: set[weakref.ref[Any]] = set()
        buffer = _allocate(session, self._nbytes)
        super().__init__(_NOTHING, True, True, True)
        del self._array
        replica = self.mirror.replicas[session] = Replica(buffer, shared=False)
        replica.current = ((0, self._nbytes),) if self._nbytes else ()

    def _retire(self) -> None:
        if len(self.mirror.replicas) == 1 and not (self.lent or loader.forked):
            ((session, replica),) = self.mirror.replicas.items()
            if not replica.shared and session.own(BufferPool).give_in_turn(replica.buffer, self._nbytes):
                return
        super()._retire()

    @functools.cached_property
    def _array(self) -> np.ndarray:  # type: ignore[override]
        return self.mirror.data.view(self._dtype).reshape(self._shape)

    def _new_mirror(self, blank: bool = False) -> Mirror:
        return _ReservedMirror(self._nbytes)

    def serve_readers(self) -> None:
        """Compute the deferred results that read this array. Call it before the values may change."""
        for reference in list(self.readers):
            if (reader := reference()) is not None:
                reader.compute()
            self.readers.discard(reference)

    @property
    def released(self) -> bool:
        return vars(self).get("_array", _NOTHING) is None

    def operand(self, written: bool) -> MirrorOperand:
        if self.released:
            raise BindingError("This DeviceArray was released, and holds no data. Make a new one.")
        if written:
            self.serve_readers()
        return super().operand(written)

    def begin_write(self, start: int = 0, stop: int | None = None, replace: bool = False) -> np.ndarray:
        self.serve_readers()
        return super().begin_write(start, stop, replace)

    @property
    def can_be_read_later(self) -> bool:
        """Whether it has values, and they cannot change without a call to clmagic."""
        return bool(self.mirror.size) and not (self.lent or self.open_views or self._kept_views or self.transfers.tasks)


def _allocate(session: Session, nbytes: int) -> cl.Buffer:
    device, pool = session.device, session.own(BufferPool)
    if nbytes > device.max_allocation:
        raise BindingError(
            f"The array needs {text.size(nbytes)}, but one array on {device.label} can take at most "
            f"{text.size(device.max_allocation)}. Use a smaller one."
        )
    with contextlib.suppress(cl.MemoryError):
        return pool.take_in_turn(nbytes)
    session.catch_up()
    free_spare_memory(session)
    try:
        return pool.take(nbytes)
    except cl.Error as error:
        raise session.explain(error) from None
