"""Keeps copies of the same bytes on the host and on devices, and records which parts of each copy are current."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np
import pyopencl as cl

from clmagic.memory import host, ranges
from clmagic.memory.pool import BufferPool
from clmagic.memory.ranges import Ranges
from clmagic.memory.transfers import Transfers
from clmagic.runtime import quirks
from clmagic.runtime.devices import loader
from clmagic.runtime.session import Session

_KEPT_REPLICAS = 3


class Replica:
    """This is one device's copy. If it is `shared`, the buffer is the host's own memory, so nothing is copied."""

    __slots__ = ("buffer", "current", "shared")

    def __init__(self, buffer: cl.Buffer, shared: bool) -> None:
        self.buffer = buffer
        self.shared = shared
        self.current: Ranges = ()


class Mirror:
    """Every byte is current on the host, in a replica, or both. `on_host` has the ranges that the host has.

    `blank` says that all bytes are zero, so a device can clear its buffer and needs no upload.
    """

    __slots__ = ("blank", "data", "on_host", "replicas", "size")

    def __init__(self, data: np.ndarray, blank: bool = False) -> None:
        self.data = data
        self.size = data.size
        self.blank = blank
        self.on_host: Ranges = ((0, self.size),) if self.size else ()
        self.replicas: dict[Session, Replica] = {}

    def replica(self, session: Session, align: int = 1) -> Replica:
        if session not in self.replicas:
            if (buffer := host.wrap(self.data, session, align)) is not None:
                self.replicas[session] = Replica(buffer, quirks.uses_host_pointer(session.device))
            else:
                self.replicas[session] = Replica(session.own(BufferPool).take(self.size), shared=False)
        return self.replicas[session]

    def gather(self, session: Session, start: int, stop: int, transfers: Transfers) -> None:
        """Bring to the host what `session` lacks of a range and only other devices have."""
        if self.on_host != ((0, self.size),):
            for a, b in ranges.missing(self.replica(session).current, start, stop):
                if ranges.missing(self.on_host, a, b):
                    self.to_host(a, b, transfers)
                    transfers.finish()

    def to_device(self, session: Session, start: int, stop: int, transfers: Transfers) -> None:
        replica = self.replica(session)
        if gaps := ranges.missing(replica.current, start, stop):
            self.gather(session, start, stop, transfers)
            for a, b in () if replica.shared else gaps:
                if self.blank:
                    transfers.clear(session, replica.buffer, a, b - a)
                else:
                    transfers.upload(session, replica.buffer, a, self.data[a:b])
            replica.current = ranges.add(replica.current, start, stop)

    def to_host(self, start: int, stop: int, transfers: Transfers) -> None:
        def arrived() -> None:
            self.on_host = ranges.add(self.on_host, start, stop)

        if gaps := ranges.missing(self.on_host, start, stop):
            for session, replica, a, b in self._holders(gaps):
                if replica.shared:
                    transfers.then(session.drain)
                else:
                    transfers.download(session, replica.buffer, a, self.data[a:b])
            transfers.then(arrived)

    def store(self, session: Session, start: int, source: np.ndarray, transfers: Transfers) -> None:
        """Replace a range with other host bytes, on the device alone."""
        if source.size:
            transfers.upload(session, self.replica(session).buffer, start, source)
            self.mark_written(session, start, start + source.size)

    def fetch(self, start: int, out: np.ndarray, transfers: Transfers) -> None:
        """Copy a range into other host memory, from wherever it is current."""
        stop = start + out.size
        for a, b in ranges.within(self.on_host, start, stop):
            out[a - start : b - start] = self.data[a:b]
        for session, replica, a, b in self._holders(ranges.missing(self.on_host, start, stop)):
            transfers.download(session, replica.buffer, a, out[a - start : b - start])

    def _holders(self, gaps: Ranges) -> Iterable[tuple[Session, Replica, int, int]]:
        for session, replica in self.replicas.items():
            for start, stop in gaps:
                for a, b in ranges.within(replica.current, start, stop):
                    yield session, replica, a, b
                    gaps = ranges.remove(gaps, a, b)

    def mark_written(self, session: Session | None, start: int, stop: int) -> None:
        """From now on only `session`, or the host if that is None, has this range."""
        change = ranges.add if session is None else ranges.remove
        self.on_host = change(self.on_host, start, stop)
        for other, replica in self.replicas.items():
            change = ranges.add if other is session else ranges.remove
            replica.current = change(replica.current, start, stop)
        self.blank = False

    def wait_for_kernels(self, but: Session | None = None) -> None:
        """Wait for the kernels that may be using the data, except those of the session `but`."""
        for session, replica in list(self.replicas.items()):
            if session is not but:
                session.drain()
                # Users may bring any number of queues, each of which is a session, so spare replicas are dropped.
                is_spare = but and session.brought and len(self.replicas) > _KEPT_REPLICAS
                if is_spare and not any([ranges.missing(self.on_host, *span) for span in replica.current]):
                    del self.replicas[session]

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return the host's bytes, after making the given range current."""
        with self.moving() as transfers:
            self.to_host(start, self.size if stop is None else stop, transfers)
        return self.data

    def overwrite(self, data: np.ndarray) -> None:
        self.wait_for_kernels()
        host.copy(self.data, data)
        self.mark_written(None, 0, self.size)

    def retire(self) -> None:
        """Let go of the devices' copies, once no kernel uses them."""
        for session in list(self.replicas):
            pooled = not self.replicas[session].shared
            session.keep_while_busy((self.replicas[session].buffer, self.data))
            del self.replicas[session]
            session.backlog += self.size >> 20  # A loop that drops arrays then waits before they pile up.
            if pooled and not loader.forked:
                session.own(BufferPool).trim()

    @contextlib.contextmanager
    def moving(self) -> Iterator[Transfers]:
        """Give the Transfers for copies outside a launch. The block ends when the copies have arrived."""
        transfers = Transfers()
        try:
            yield transfers
            transfers.finish()
        except BaseException as error:
            transfers.abandon(self)
            if isinstance(error, cl.Error) and self.replicas:
                raise next(reversed(self.replicas)).explain(error) from None
            raise
