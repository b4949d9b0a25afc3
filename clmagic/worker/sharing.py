"""Hands a launch's arrays to a worker through shared memory, and takes the results back."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clmagic.memory import host
from clmagic.memory.operand import HostOperand, Operand
from clmagic.memory.pool import free_spare_memory
from clmagic.plan.plan import Plan, Slot
from clmagic.runtime import stops, system
from clmagic.runtime.devices import DeviceKey, device_by_key
from clmagic.runtime.selection import resolve
from clmagic.runtime.session import Session
from clmagic.runtime.settings import settings

_used: set[Session] = set()  # in a worker


class SharedLaunch(NamedTuple):
    """A launch whose arrays lie in a worker's block of shared memory."""

    plan: Plan
    handle: int | str
    size: int
    devices: list[DeviceKey]
    zero_copy: bool
    elapsed: float  # since the user's call

    def sessions(self) -> list[Session]:
        """In the worker."""
        return list(map(session_for, self.devices))

    def operands(self) -> list[Operand]:
        """In the worker."""
        if settings.zero_copy != self.zero_copy:
            settings.zero_copy = self.zero_copy
        arrays = _arrays_in(_attached(self.handle, self.size), self.plan.slots)
        return [HostOperand(array, slot.written, slot.new) for array, slot in zip(arrays, self.plan.slots, strict=True)]


def share(
    block: system.SharedBlock, plan: Plan, operands: Sequence[Operand], sessions: Sequence[Session], began: float
) -> SharedLaunch:
    """Copy the arrays into `block`."""
    if block.size < (size := sum(_room(slot) for slot in plan.slots) + system.PAGE):
        block.resize(size)
    for array, operand in zip(_arrays_in(np.frombuffer(block.mapped, np.uint8), plan.slots), operands, strict=True):
        host.copy(array, operand.peek())
    keys = [session.device.key for session in sessions]
    return SharedLaunch(plan, block.handle, block.size, keys, settings.zero_copy, time.perf_counter() - began)


def take_back(block: system.SharedBlock, plan: Plan, operands: Sequence[Operand]) -> None:
    """Give all arrays the results that a worker has left in `block`."""
    commit(plan, operands, _arrays_in(np.frombuffer(block.mapped, np.uint8), plan.slots))


def commit(plan: Plan, operands: Sequence[Operand], arrays: Sequence[np.ndarray]) -> None:
    """Give all operands the results of a launch that ran on these copies. An interrupt waits until the last has."""
    with stops.uninterrupted():
        for slot, array, operand in zip(plan.slots, arrays, operands, strict=True):
            operand.commit(array if slot.written else None)
            operand.finish()


def _room(slot: Slot) -> int:
    """Whole pages, with one to spare, so that an unchecked kernel's overrun misses the next array."""
    return (slot.nbytes // system.PAGE + 2) * system.PAGE


def _arrays_in(block: np.ndarray, slots: Sequence[Slot]) -> list[np.ndarray]:
    arrays, offset = [], system.PAGE
    for slot in slots:
        arrays.append(block[offset : offset + slot.nbytes])
        offset += _room(slot)
    return arrays


@functools.lru_cache(maxsize=1)  # mapping is slow for large arrays
def _attached(handle: int | str, size: int) -> np.ndarray:
    return np.frombuffer(system.attach(handle, size), np.uint8)


def session_for(key: DeviceKey) -> Session:
    """In the worker."""
    _used.add(session := resolve(device_by_key(key))[0])
    return session


def rest() -> None:
    """In the worker: give back the memory that large launches have left behind."""
    _attached.cache_clear()
    for session in _used:
        free_spare_memory(session)
