"""An array's part in one launch."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyopencl as cl

from clmagic.memory import host
from clmagic.memory.mirror import Mirror
from clmagic.memory.transfers import Traffic
from clmagic.runtime.session import Session


class Operand:
    """The kernel works on `mirror`. `source` is copied into it before, and `sink` out of it after.

    The callbacks in `after` run when the launch has succeeded.
    """

    __slots__ = ("after", "mirror", "sink", "source")

    def __init__(self, mirror: Mirror, source: np.ndarray | None = None, sink: np.ndarray | None = None) -> None:
        self.mirror = mirror
        self.source = source
        self.sink = sink
        self.after: list[Callable[[], None]] = []

    @classmethod
    def on(cls, data: np.ndarray, written: bool, blank: bool = False) -> Operand:
        """Work on these host bytes, in place where the device can."""
        return cls(Mirror(data, blank), None, data if written else None)

    @classmethod
    def copy_of(cls, data: np.ndarray) -> Operand:
        """Work on a scratch copy of these host bytes."""
        return cls(Mirror(host.aligned(data.size)), data)

    @property
    def resident(self) -> bool:
        """The launch may go on after its call has returned."""
        return self.mirror.kept and self.sink is None

    def buffer(self, session: Session, align: int) -> cl.MemoryObject:
        return self.mirror.replica(session, align).buffer

    def quiet(self, but: Session | None) -> None:
        self.mirror.quiet(but)

    def gather(self, session: Session, start: int, stop: int, traffic: Traffic) -> None:
        if self.source is None:
            self.mirror.gather(session, start, stop, traffic)

    def copy_in(self, session: Session, start: int, stop: int, traffic: Traffic) -> None:
        if self.source is None:
            self.mirror.to_device(session, start, stop, traffic)
        else:
            self.mirror.store(session, start, self.source[start:stop], traffic)

    def mark_written(self, session: Session, start: int, stop: int) -> None:
        self.mirror.mark_written(session, start, stop)

    def copy_out(self, start: int, stop: int, traffic: Traffic, eager: bool = False) -> None:
        """An `eager` copy also brings home an array that could have stayed on the device."""
        if self.sink is self.mirror.data or (eager and self.resident and self.source is None):
            self.mirror.to_host(start, stop, traffic)
        elif self.sink is not None:
            self.mirror.fetch(start, self.sink[start:stop], traffic)

    def peek(self) -> np.ndarray:
        """The bytes that the kernel would see."""
        return self.mirror.read() if self.source is None else self.source

    def commit(self, result: np.ndarray | None) -> None:
        """Stand in for a launch that ran elsewhere on the bytes of `peek`. None if it did not write them."""
        if self.mirror.kept and (newest := self.source if result is None else result) is not None:
            self.mirror.overwrite(newest)
        if result is not None and self.sink is not None:
            host.copy(self.sink, result)

    def finish(self) -> None:
        for callback in self.after:
            callback()


class Foreign(Operand):
    """A pyopencl buffer or image of the user's: it is passed as it is."""

    __slots__ = ("memory",)

    def __init__(self, memory: cl.MemoryObject) -> None:
        super().__init__(Mirror(np.empty(0, np.uint8)))
        self.memory = memory

    def buffer(self, session: Session, align: int) -> cl.MemoryObject:
        return self.memory

    def copy_in(self, session: Session, start: int, stop: int, traffic: Traffic) -> None:
        if session.queue is not session.work:
            session.wait(cl.enqueue_marker(session.queue))
