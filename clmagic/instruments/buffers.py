"""Makes the device memory that an instrument asks for. It lasts one launch, and only what is read is copied back."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyopencl as cl

from clmagic import text
from clmagic.errors import LaunchError
from clmagic.memory import host
from clmagic.memory.operand import Operand
from clmagic.memory.pool import BufferPool
from clmagic.memory.transfers import Transfers
from clmagic.runtime import quirks
from clmagic.runtime.session import Session


class BufferRequest(NamedTuple):
    """A request for `nbytes` of zeros. If there is a `fill`, it is first called with them, as an array of bytes."""

    name: str
    nbytes: int
    fill: Callable[[np.ndarray], None] | None = None


class DeviceBuffer(Operand):
    """A BufferRequest on one device. On a CPU it is host memory, whose pages cost nothing until they are touched."""

    def __init__(self, request: BufferRequest, session: Session) -> None:
        self._request, self._session = request, session
        self._nbytes = max(request.nbytes, 1)  # A driver makes no empty buffer.
        self._in_place = quirks.uses_host_pointer(session.device) and not host.needs_copies(session)
        self._data = self._zeros(self._nbytes if self._in_place or request.fill else 0)
        if request.fill:
            request.fill(self._data)

    def buffer(self, session: Session, align: int) -> cl.MemoryObject:
        if self._in_place:
            self._memory = cl.Buffer(session.context, cl.mem_flags.USE_HOST_PTR, 0, self._data)
        else:
            self._memory = session.own(BufferPool).take(self._nbytes)
        return self._memory

    def copy_in(self, session: Session, start: int, stop: int, transfers: Transfers) -> None:
        if self._in_place:
            return
        if self._request.fill:
            transfers.upload(session, self._memory, 0, self._data)
        else:
            transfers.clear(session, self._memory, 0, self._nbytes)

    def read(self, dtype: npt.DTypeLike, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return the elements from `start` to `stop`, or to the end, of what the kernels have left in it."""
        size = np.dtype(dtype).itemsize
        first, last = start * size, self._request.nbytes if stop is None else stop * size
        if self._in_place or first == last:
            return self._data[first:last].view(dtype)
        data, session = self._zeros(last - first), self._session
        session.wait(cl.enqueue_copy(session.work, data, self._memory, src_offset=first, is_blocking=False))
        return data.view(dtype)

    def _zeros(self, nbytes: int) -> np.ndarray:
        try:
            return host.aligned(nbytes)
        except MemoryError:
            raise LaunchError(
                f"There is no memory for {self._request.name}, which takes {text.size(nbytes)}. Try a smaller launch."
            ) from None
