"""In the worker: buffers that notice an access outside themselves.

A device that works on host memory gets each array ending at an unreadable page, with canary bytes in the
rest of its first and last page. Any other device gets a zone of canaries on each side.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from clmagic.memory import host
from clmagic.memory.mirror import Replica
from clmagic.memory.pool import BufferPool
from clmagic.plan.plan import Slot
from clmagic.runtime import quirks, system
from clmagic.runtime.session import Session
from clmagic.worker import protocol

ZONE = 64 << 10
_GRACE = 0.03  # for other threads to reach their own first bad access


class Place(NamedTuple):
    """A slot's whole pages in the shared block, and where its data starts in them."""

    offset: int
    room: int
    start: int


class Stray(NamedTuple):
    """An access `offset` bytes from the start of a slot; with no slot, at that address if it is known."""

    slot: int | None
    offset: int | None
    access: str | None


def lay_out(slots: Sequence[Slot]) -> tuple[list[Place], int]:
    places, offset = [], 0
    for slot in slots:
        used = -(-slot.nbytes // slot.align) * slot.align
        room = -(-used // system.PAGE) * system.PAGE
        places.append(Place(offset, room, room - used))
        offset += room
    return places, max(offset, system.PAGE)


def arrays_in(block: np.ndarray, slots: Sequence[Slot], places: Sequence[Place]) -> list[np.ndarray]:
    return [block[place.offset + place.start :][: slot.nbytes] for slot, place in zip(slots, places, strict=True)]


@functools.cache
def _pattern() -> np.ndarray:
    # Floats near 1, so that adding to one, scaling it or taking its root all change it.
    return np.random.default_rng(0).uniform(1.1, 1.9, ZONE // 2).astype(np.float32).view(np.uint8)


def _canaries(slot: int, nbytes: int) -> np.ndarray:
    """Each slot has its own, so that copying one array's to another's shows."""
    return _pattern()[slot * 8 % ZONE :][:nbytes]


def _damage(slot: int, nbytes: int, before: np.ndarray, after: np.ndarray) -> Stray | None:
    if (changed := np.flatnonzero(after != _canaries(slot, after.size))).size:
        return Stray(slot, nbytes + int(changed[0]), "write")
    if (changed := np.flatnonzero(before != _canaries(slot, before.size))).size:
        return Stray(slot, int(changed[-1]) - before.size, "write")
    return None


def can_fence(session: Session) -> bool:
    return system.CAN_FENCE and quirks.uses_host_pointer(session.device) and not host.copies(session)


class Fenced:
    """One slot's pages, mapped a second time between unreadable regions."""

    def __init__(self, fd: int, index: int, slot: Slot, place: Place) -> None:
        self.index, self.nbytes, self.place, self.writable = index, slot.nbytes, place, slot.written
        access = system.READ_WRITE if slot.written else system.READ
        self._pages, self._width = system.map_fenced(fd, place.offset, place.room, access)
        self.address = self._pages + place.start

    def __del__(self) -> None:
        system.unmap(self._pages - self._width, self.place.room + 2 * self._width)

    def covers(self, address: int) -> bool:
        return self._pages - self._width <= address < self._pages + self.place.room + self._width

    def arm(self, block: np.ndarray) -> None:
        pages = block[self.place.offset :][: self.place.room]
        self._margins = pages[: self.place.start], pages[self.place.start + self.nbytes :]
        for margin in self._margins:
            margin[:] = _canaries(self.index, margin.size)

    def replica(self, session: Session) -> Replica:
        memory = (ctypes.c_char * max(self.nbytes, 1)).from_address(self.address)
        return Replica(cl.Buffer(session.context, cl.mem_flags.USE_HOST_PTR, 0, memory), True)

    def damage(self) -> Stray | None:
        return _damage(self.index, self.nbytes, *self._margins) if self.writable else None


class Zoned:
    """One slot's buffer, cut from the middle of a larger one."""

    def __init__(self, session: Session, index: int, slot: Slot) -> None:
        self.index, self.nbytes, self.writable, self._queue = index, slot.nbytes, slot.written, session.work
        self._pooled = session.own(BufferPool).take(slot.nbytes + 2 * ZONE)
        self._whole = cl.Buffer.from_int_ptr(self._pooled.int_ptr)
        self.replica = Replica(self._whole.get_sub_region(ZONE, max(slot.nbytes, 1)), False)
        for offset in (0, ZONE + slot.nbytes) if slot.written else ():
            cl.enqueue_copy(self._queue, self._whole, _canaries(index, ZONE), dst_offset=offset)

    def damage(self) -> Stray | None:
        if not self.writable:
            return None
        before, after = np.empty((2, ZONE), np.uint8)
        cl.enqueue_copy(self._queue, before, self._whole)
        cl.enqueue_copy(self._queue, after, self._whole, src_offset=ZONE + self.nbytes)
        return _damage(self.index, self.nbytes, before, after)


class Sentry:
    """Hears of accesses to unreadable pages, and reports the most telling one before the worker ends.

    Threads fault in no order, so it listens for a moment. A read is let through after that, since
    `x[i] *= 2` is better reported as the write that follows.
    """

    def __init__(self) -> None:
        self.fences: Sequence[Fenced] = ()
        self.strays: list[Stray] = []
        self._first = 0.0

    def hear(self, address: int | None, is_write: bool) -> None:
        if not self._first:
            self._first = time.perf_counter()
            threading.Timer(3 * _GRACE, self.report).start()
        fence = next((f for f in self.fences if address is not None and f.covers(address)), None)
        access = None if address is None else "write" if is_write else "read"
        if fence is None or address is None:
            self.strays.append(Stray(None, address, access))
        else:
            self.strays.append(Stray(fence.index, address - fence.address, access))
            if not is_write and len(self.strays) < 256:
                time.sleep(max(self._first + _GRACE - time.perf_counter(), 0))
                system.allow(address, system.READ)
                return
        time.sleep(3600)

    def report(self) -> None:
        """Send the most telling of the strays and the canaries' damage, if there is any, and end the worker."""
        found = [*self.strays, *filter(None, (fence.damage() for fence in self.fences))]
        if found:
            first = self.strays[0] if self.strays else found[0]
            # What follows a stray read may be only its consequence, such as a wild index.
            near = [stray for stray in found if stray.slot is not None and self._distance(stray) < ZONE]
            best = min(near, key=lambda stray: (stray.access != "write", self._distance(stray)), default=first)
            protocol.send_last("fault", best)
            os._exit(0)

    def _distance(self, stray: Stray) -> int:
        assert stray.slot is not None and stray.offset is not None
        return max(-stray.offset, stray.offset - self.fences[stray.slot].nbytes)
