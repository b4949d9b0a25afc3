"""Device buffers, kept for the next launch."""

from __future__ import annotations

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from clmagic.memory.host import PinnedPool
from clmagic.runtime.session import Session


class BufferPool:
    """Idle buffers take at most `limit` bytes, and are given back when the device runs short."""

    def __init__(self, session: Session) -> None:
        device = session.device
        self._session, self._queue = session, session.own(Session.new_queue)
        self._pool = MemoryPool(ImmediateAllocator(self._queue))
        self.limit = min(device.memory // 8, 256 << 20 if device.unified_memory else 4 << 30)

    @property
    def held(self) -> int:
        return int(self._pool.managed_bytes - self._pool.active_bytes)

    def take(self, nbytes: int) -> cl.Buffer:
        if nbytes <= self.limit:
            managed = self._pool.managed_bytes
            buffer = self._pool.allocate(max(nbytes, 1))
            if self._pool.managed_bytes != managed:  # the allocator has enqueued a command that discards its content
                self._queue.finish()
            return buffer
        self._pool.free_held()
        return cl.Buffer(self._session.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))

    def trim(self) -> None:
        if self.held > self.limit:
            self._pool.free_held()

    def empty(self) -> None:
        self._pool.free_held()


def give_back(session: Session) -> None:
    """Free whatever the session's pools hold."""
    session.own(BufferPool).empty()
    session.own(PinnedPool).empty()
