"""An operand is an array's part in one launch: the buffer that the kernel gets, and the copies before and after."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pyopencl as cl

from clmagic.memory import host
from clmagic.memory.mirror import Mirror
from clmagic.memory.pool import BufferPool
from clmagic.memory.transfers import Transfers
from clmagic.runtime import quirks
from clmagic.runtime.session import Session


class Operand:
    """This is the interface through which a launch moves an array. Its ranges are in bytes.

    `sink` is host memory that receives the results, if any does. The operand is `resident` if the launch may go on
    after its call has returned. The callbacks in `after` run when the launch has succeeded.
    """

    sink: np.ndarray | None = None
    resident = is_idle = False
    after: Sequence[Callable[[], None]] = ()

    def buffer(self, session: Session, align: int) -> cl.MemoryObject:
        raise NotImplementedError

    def lasts_on(self, session: Session) -> bool:
        """Whether a write to the buffer changes the user's array at once, without a copy-out."""
        return True

    def wait_for_kernels(self, but: Session | None) -> None:
        """Wait for other sessions' kernels that use the array."""

    def gather(self, session: Session, start: int, stop: int, transfers: Transfers) -> None:
        """Bring to the host what only other devices have."""

    def copy_in(self, session: Session, start: int, stop: int, transfers: Transfers) -> None: ...

    def mark_written(self, session: Session, start: int, stop: int) -> None: ...

    def copy_out(self, session: Session, start: int, stop: int, transfers: Transfers, eager: bool = False) -> None:
        """Copy results to the host. An `eager` copy also takes an array that could have stayed on the device."""

    def peek(self) -> np.ndarray:
        """Return the bytes that the kernel would see."""
        raise NotImplementedError

    def commit(self, result: np.ndarray | None) -> None:
        """Store the result of a launch that ran elsewhere on the bytes of `peek`. It is None if nothing was written."""
        raise NotImplementedError

    def finish(self) -> None:
        for callback in self.after:
            callback()


class HostOperand(Operand):
    """This is contiguous host memory. A device that can use it in place does so, unless it `must_copy`.

    `blank` says that it is all zero, so a device can clear its buffer and needs no upload.
    """

    def __init__(self, array: np.ndarray, written: bool, blank: bool = False, must_copy: bool = False) -> None:
        self._array, self._blank, self._must_copy = array, blank, must_copy
        self._buffers: dict[Session, tuple[cl.Buffer, bool]] = {}  # The flag says that a buffer is the array.
        if written:
            self.sink = array

    def buffer(self, session: Session, align: int) -> cl.MemoryObject:
        if session not in self._buffers:
            buffer = None if self._must_copy else host.wrap(self._array, session, align)
            if buffer is None:
                self._buffers[session] = session.own(BufferPool).take(self._array.nbytes), False
            else:
                self._buffers[session] = buffer, quirks.uses_host_pointer(session.device)
        return self._buffers[session][0]

    def lasts_on(self, session: Session) -> bool:
        return self.sink is not None and not self._blank and not host.needs_copies(session)

    def copy_in(self, session: Session, start: int, stop: int, transfers: Transfers) -> None:
        buffer, in_place = self._buffers[session]
        if in_place or start == stop:
            return
        if self._blank:
            transfers.clear(session, buffer, start, stop - start)
        else:
            transfers.upload(session, buffer, start, self.peek()[start:stop])

    def copy_out(self, session: Session, start: int, stop: int, transfers: Transfers, eager: bool = False) -> None:
        buffer, in_place = self._buffers[session]
        if self.sink is not None and not in_place and start < stop:
            transfers.download(session, buffer, start, self.peek()[start:stop])

    def peek(self) -> np.ndarray:
        return host.as_bytes(self._array)

    def commit(self, result: np.ndarray | None) -> None:
        if result is not None and self.sink is not None:
            host.copy(self.peek(), result)


class MirrorOperand(Operand):
    """This is a ClArray's device copy. `source` is copied into it before the kernel, and `sink` out of it after."""

    def __init__(self, mirror: Mirror, source: np.ndarray | None, sink: np.ndarray | None) -> None:
        self._mirror, self._source, self.sink = mirror, source, sink
        self.resident = sink is None

    def buffer(self, session: Session, align: int) -> cl.MemoryObject:
        return self._mirror.replica(session, align).buffer

    def wait_for_kernels(self, but: Session | None) -> None:
        self._mirror.wait_for_kernels(but)

    def gather(self, session: Session, start: int, stop: int, transfers: Transfers) -> None:
        if self._source is None:
            self._mirror.gather(session, start, stop, transfers)

    def copy_in(self, session: Session, start: int, stop: int, transfers: Transfers) -> None:
        if self._source is None:
            self._mirror.to_device(session, start, stop, transfers)
        else:
            self._mirror.store(session, start, self._source[start:stop], transfers)

    def mark_written(self, session: Session, start: int, stop: int) -> None:
        self._mirror.mark_written(session, start, stop)

    def copy_out(self, session: Session, start: int, stop: int, transfers: Transfers, eager: bool = False) -> None:
        if self.sink is not None:
            self._mirror.fetch(start, self.sink[start:stop], transfers)
        elif eager and self._source is None:
            self._mirror.to_host(start, stop, transfers)

    def peek(self) -> np.ndarray:
        return self._mirror.read() if self._source is None else self._source

    def commit(self, result: np.ndarray | None) -> None:
        if (newest := self._source if result is None else result) is not None:
            self._mirror.overwrite(newest)
        if result is not None and self.sink is not None:
            host.copy(self.sink, result)


class IdleOperand(MirrorOperand):
    """A ClArray's device copy that is current and can stay as it is recorded, so a launch has nothing to move."""

    resident = is_idle = True

    def __init__(self, mirror: Mirror, buffer: cl.Buffer) -> None:
        self._mirror, self._source, self._buffer = mirror, None, buffer

    def buffer(self, session: Session, align: int) -> cl.MemoryObject:
        return self._buffer


class BufferOperand(Operand):
    """This is a pyopencl buffer or image, which is passed as it is. None stands for an empty one."""

    def __init__(self, memory: cl.MemoryObject | None, nbytes: int, session: Session) -> None:
        self._memory, self._nbytes, self._session = memory, nbytes, session

    def buffer(self, session: Session, align: int) -> cl.MemoryObject:
        return self._memory

    def copy_in(self, session: Session, start: int, stop: int, transfers: Transfers) -> None:
        if session.share_queue() is not session.work:
            session.wait_for_queue()

    def peek(self) -> np.ndarray:
        data = host.aligned(self._nbytes)
        self._copy(data, self._memory)
        return data

    def commit(self, result: np.ndarray | None) -> None:
        if result is not None:
            self._copy(self._memory, result)

    def _copy(self, target: object, source: object) -> None:
        self._session.drain()
        self._session.wait_for_queue()
        if self._nbytes:
            cl.enqueue_copy(self._session.work, target, source)
