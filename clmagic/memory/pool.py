"""Keeps device buffers for reuse, since allocating one takes longer than a small launch."""

from __future__ import annotations

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from clmagic.memory.host import PinnedPool
from clmagic.runtime.session import Session

_SIZES = 64


class BufferPool:
    """Idle buffers take at most `limit` bytes, and are given back when the device runs short."""

    def __init__(self, session: Session) -> None:
        device = session.device
        self._session, self._queue = session, session.own(Session.new_queue)
        self._pool = MemoryPool(ImmediateAllocator(self._queue))
        self.limit = min(device.memory // 8, 256 << 20 if device.unified_memory else 4 << 30)
        self._in_turn: dict[int, list[cl.Buffer]] = {}  # These idle buffers, by size, may still have commands queued.
        self._in_turn_bytes = 0

    @property
    def held(self) -> int:
        return int(self._pool.managed_bytes - self._pool.active_bytes)

    def take(self, nbytes: int) -> cl.Buffer:
        if nbytes <= self.limit:
            managed = self._pool.managed_bytes
            buffer = self._pool.allocate(max(nbytes, 1))
            if self._pool.managed_bytes != managed:  # The allocator has enqueued a command that discards content.
                self._queue.finish()
            return buffer
        self._pool.free_held()
        return cl.Buffer(self._session.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))

    def take_in_turn(self, nbytes: int) -> cl.Buffer:
        """Take a buffer for a command on the session's own queue, which runs after any that still uses the buffer."""
        try:
            buffer = self._in_turn[nbytes].pop()
        except (KeyError, IndexError):
            return self.take(nbytes)
        self._in_turn_bytes -= nbytes
        return buffer

    def give_in_turn(self, buffer: cl.Buffer, nbytes: int) -> bool:
        """Keep a buffer for `take_in_turn` without waiting for its kernels, unless it is too large."""
        if nbytes > self.limit:
            return False
        if self._in_turn_bytes + nbytes > self.limit or len(self._in_turn) > _SIZES:
            self._drop_in_turn()
            self.trim()
        self._in_turn.setdefault(nbytes, []).append(buffer)
        self._in_turn_bytes += nbytes
        return True

    def _drop_in_turn(self) -> None:
        dropped, self._in_turn, self._in_turn_bytes = self._in_turn, {}, 0
        if dropped:
            self._session.keep_while_busy(dropped)

    def trim(self) -> None:
        if self.held > self.limit:
            self._pool.free_held()

    def empty(self) -> None:
        self._drop_in_turn()
        self._pool.free_held()


def free_spare_memory(session: Session) -> None:
    """Free whatever the session's pools hold."""
    session.own(BufferPool).empty()
    session.own(PinnedPool).empty()
