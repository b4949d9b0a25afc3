"""Makes the copies of one launch or transfer, each in the quickest way, and keeps their events for timing."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from clmagic.memory import host
from clmagic.memory.staging import STAGE_FROM, Stager
from clmagic.runtime import opencl
from clmagic.runtime.devices import Device, loader
from clmagic.runtime.progress import Progress
from clmagic.runtime.session import Session

PIECE = 256 << 20  # Direct copies go in pieces, so that they show progress and can be interrupted.
_BRIEF = 1 << 24


class Commands(NamedTuple):
    """These are the events of one copy or kernel. `enqueued` is the host's clock just before the first."""

    kind: str  # This is "copy_in", "kernel" or "copy_out".
    name: str
    device: Device
    enqueued: float
    events: Sequence[cl.Event]
    nbytes: int = 0


def _download_stager(session: Session) -> Stager:
    return Stager(session)


class Transfers:
    """A copy may still be under way when its call returns. `finish` waits for them all."""

    overlaps = False  # This says whether copies run at the same time as kernels.

    def __init__(self) -> None:
        self.commands: list[Commands] = []
        self.name = ""  # This is the name of the array that is being moved.
        self._open: list[tuple[Session, Commands]] = []
        self._then: list[Callable[[], None]] = []

    def queue_for(self, session: Session, kind: str) -> cl.CommandQueue:
        return session.work

    def upload(self, session: Session, buffer: cl.Buffer, offset: int, data: np.ndarray) -> None:
        self._copy("copy_in", self.name, session, buffer, offset, data)

    def download(self, session: Session, buffer: cl.Buffer, offset: int, out: np.ndarray) -> None:
        self._copy("copy_out", self.name, session, buffer, offset, out)

    def clear(self, session: Session, buffer: cl.Buffer, offset: int, nbytes: int) -> None:
        """Zero part of a buffer on the device, which is quicker than sending zeros."""
        queue, now = self.queue_for(session, "copy_in"), time.perf_counter()
        event = opencl.clear_buffer(queue, buffer, offset, nbytes)
        self._note(session, Commands("copy_in", self.name, session.device, now, [event]))

    def then(self, callback: Callable[[], None]) -> None:
        """Call back once the copies so far have arrived, and not at all if they fail."""
        self._then.append(callback)

    def finish(self) -> None:
        for session, commands in reversed(self._open):
            session.wait(commands.events[-1], brief=session.last is None and commands.nbytes <= _BRIEF)
            for event in commands.events[:-1]:
                event.wait()  # It has ended already, but only a wait makes an event let go of its array.
        self._open.clear()
        for callback in self._then:
            callback()
        self._then.clear()

    def abandon(self, *things: object) -> None:
        """Keep alive whatever the driver may still be touching. Call it after an interrupt or a failure."""
        for session in {session for session, _ in self._open}:
            session.leave((self, things))

    def _note(self, session: Session, commands: Commands) -> None:
        self.commands.append(commands)
        self._open.append((session, commands))

    def _copy(self, kind: str, name: str, session: Session, buffer: cl.Buffer, offset: int, data: np.ndarray) -> None:
        loader.check()
        queue, up = self.queue_for(session, kind), kind == "copy_in"
        in_order, staged = not self.overlaps, self.is_staged(session, data)
        if in_order and (staged or not up):
            session.drain()  # A copy that was queued behind an endless kernel could never be called off.
        if staged:
            copy = session.own(Stager).upload if up else session.own(_download_stager).download
            now = time.perf_counter()
            self._note(session, Commands(kind, name, session.device, now, copy(queue, buffer, offset, data), data.size))
            return
        enqueue = opencl.write_buffer if up else opencl.read_buffer
        # NVIDIA hands an unpinned copy that need not block to a thread of its own, which takes longer.
        blocks = in_order and session.last is None and data.size < STAGE_FROM
        now = time.perf_counter()
        events = [enqueue(queue, buffer, data[:PIECE], offset, None, blocks)]
        self._note(session, Commands(kind, name, session.device, now, events, data.size))
        if data.size > PIECE:
            with Progress(f"Copying {'to' if up else 'from'} the device", data.size) as progress:
                for start in range(PIECE, data.size, PIECE):
                    events.append(enqueue(queue, buffer, data[start : start + PIECE], offset + start, None, False))
                    session.wait(events[-2])
                    progress.show(start)

    @staticmethod
    def is_staged(session: Session, data: np.ndarray) -> bool:
        return data.size >= STAGE_FROM and host.needs_copies(session) and not host.is_pinned(data, session)
