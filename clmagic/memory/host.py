"""Allocates host memory, either aligned for use in place or pinned for a discrete device's direct copies."""

from __future__ import annotations

import concurrent.futures
import ctypes
import functools
import math
import threading
from typing import Any

import numpy as np
import pyopencl as cl

from clmagic.runtime import quirks, stops, system
from clmagic.runtime.devices import in_place_alignment, loader
from clmagic.runtime.session import Session
from clmagic.runtime.settings import settings

PIN_FROM = 1 << 18  # Below this many bytes, pinning costs more than it saves.
PINNED_POOL_LIMIT = 1 << 30
_PIECE = 8 << 20
_IN_PLACE = [cl.mem_flags.USE_HOST_PTR | access for access in (cl.mem_flags.READ_ONLY, cl.mem_flags.READ_WRITE)]


def needs_copies(session: Session) -> bool:
    """Whether arrays must be copied to and from this session's device."""
    return not (settings.zero_copy and quirks.shares_host_memory(session.device))


def address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def wrap(array: np.ndarray, session: Session, align: int) -> cl.Buffer | None:
    """Return a buffer that is a contiguous array's own memory, if the device can use that at this alignment."""
    if needs_copies(session):
        return None
    needed = max(align, in_place_alignment(session.device) or 1)
    flags = array.flags
    if not array.size or ((needed > array.dtype.alignment or not flags.aligned) and address(array) % needed):
        return None
    return cl.Buffer(session.context, _IN_PLACE[flags.writeable], 0, array)


def as_bytes(array: np.ndarray) -> np.ndarray:
    """Return the bytes of a C-contiguous array, without a copy."""
    return array.ravel().view(np.uint8)


@functools.cache
def _copiers() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(min(system.cores(), 8), "clmagic-memcpy")


def copy(target: np.ndarray, source: np.ndarray) -> None:
    """Copy bytes that do not overlap. Large copies use threads, as one core cannot use all of the memory's speed."""
    if source.size < 2 * _PIECE:
        target[:] = source
        return
    pieces = [slice(start, start + _PIECE) for start in range(0, source.size, _PIECE)]
    with stops.uninterrupted():  # Stop must not leave an array half copied.
        jobs = [_copiers().submit(np.copyto, target[piece], source[piece]) for piece in pieces]
        for job in concurrent.futures.wait(jobs).done:
            job.result()


def aligned(nbytes: int) -> np.ndarray:
    """Return zeroed bytes, aligned for any OpenCL type. Large ones cost nothing until they are touched."""
    boundary = system.PAGE if nbytes >= 1 << 16 else 128
    raw = np.zeros(nbytes + boundary, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % boundary  # This is quicker than `address`.
    return raw[start : start + nbytes]


def zeros(shape: tuple[int, ...], dtype: np.dtype, session: Session | None = None) -> np.ndarray:
    """Return an aligned array of zeros, pinned if that speeds up copies to the device of `session`."""
    nbytes = math.prod(shape) * dtype.itemsize
    data = None
    if session and PIN_FROM <= nbytes <= session.device.max_allocation and needs_copies(session):
        data = session.own(PinnedPool).take(nbytes)
    if data is None:
        data = aligned(nbytes)
    return data.view(dtype.base).reshape(shape + dtype.shape)


def pin(session: Session, nbytes: int) -> np.ndarray:
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
    access = cl.map_flags.READ | cl.map_flags.WRITE
    # The mapping has a queue of its own, so that it does not wait for kernels.
    queue = session.own(Session.new_queue)
    buffer = cl.Buffer(session.context, flags, nbytes)
    block: np.ndarray = cl.enqueue_map_buffer(queue, buffer, access, 0, nbytes, np.uint8)[0]
    return block


def is_pinned(array: np.ndarray, session: Session) -> bool:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, _Lease) and owner.pool.session is session


class PinnedPool:
    """Pinning takes as long as some twenty copies, so blocks are kept for the next array of their size."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._idle: list[np.ndarray] = []
        self._lock = threading.RLock()

    @property
    def held(self) -> int:
        return sum(block.size for block in self._idle)

    def take(self, nbytes: int) -> np.ndarray | None:
        """Return zeroed pinned bytes, or None if the driver has no more."""
        with self._lock:
            fits = [i for i, block in enumerate(self._idle) if nbytes <= block.size <= nbytes * 1.25]
            block = self._idle.pop(fits[-1]) if fits else None
        if block is None:
            try:
                block = pin(self.session, nbytes)
            except cl.Error:
                self.empty()
                return None
        block[:nbytes] = 0
        return np.asarray(_Lease(self, block))[:nbytes]

    def give(self, block: np.ndarray) -> None:
        if loader.forked:
            system.keep_forever(block)
            return
        with self._lock:
            self._idle.append(block)
            while self.held > PINNED_POOL_LIMIT:
                del self._idle[0]

    def empty(self) -> None:
        with self._lock:
            self._idle.clear()


class _Lease:
    """This is the base of every view of a pinned block. It gives the block back when the last view is dropped."""

    def __init__(self, pool: PinnedPool, block: np.ndarray) -> None:
        self.pool, self._block = pool, block
        self.__array_interface__ = block.__array_interface__

    def __del__(self) -> None:
        try:
            if hasattr(self, "_block"):  # It has none if Stop came before `__init__`.
                self.pool.give(self._block)
        except KeyboardInterrupt:
            stops.press_again()
