"""Small experiments on a driver, for what it does not say of itself or says wrongly. None builds a kernel."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np
import pyopencl as cl

NANOSECOND = 1e-9
_ALIGNMENTS = (1, 128)  # Any array has the first, and those that clmagic allocates have the second.
# The seconds between two readings of a clock: for a quick test, and to measure a clock that failed that test.
_GLANCE, _LOOK = 0.001, 0.1
_TOLERANCE = 1.1


def in_place_alignment(device: cl.Device) -> int | None:
    """The least alignment at which the device uses a USE_HOST_PTR buffer's own memory. A driver may keep a copy."""
    try:
        context = cl.Context([device])  # Intel's queues do not keep theirs alive
        queue = cl.CommandQueue(context)
        return next((alignment for alignment in _ALIGNMENTS if _works_in_place(queue, alignment)), None)
    except cl.Error:
        return None


def _works_in_place(queue: cl.CommandQueue, alignment: int) -> bool:
    memory = np.zeros(1024, np.uint8)
    data = memory[-memory.ctypes.data % 256 + alignment :][:200]
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=data)
    for value in (1, 2):  # the second shows a copy that was made at the first use
        data[:100] = value
        cl.enqueue_copy(queue, buffer, buffer, byte_count=100, dst_offset=100).wait()
        if (data != value).any():
            return False
    return True


class ClockReading(NamedTuple):
    """The device's clock said `ticks` at some moment between the host's `before` and `after`."""

    before: float
    ticks: int
    after: float


def seconds_per_tick(queue: cl.CommandQueue) -> float:
    """The unit of the times of a profiling queue's events. Apple silicon's is about 42 nanoseconds."""
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4)

    def read(pause: float) -> ClockReading:
        time.sleep(pause)
        before = time.perf_counter()
        event = cl.enqueue_copy(queue, buffer, np.zeros(1, np.uint32))
        return ClockReading(before, event.profile.end, time.perf_counter())

    try:
        read(0)  # which may allocate the buffer
        first = read(0)
        is_right = tick_between(first, read(_GLANCE)) == NANOSECOND
        return NANOSECOND if is_right else tick_between(first, read(_LOOK))
    except cl.Error:
        return NANOSECOND


def tick_between(first: ClockReading, last: ClockReading) -> float:
    """The seconds in a tick: a nanosecond, unless the readings rule that out. A stopped clock rules out nothing."""
    least, most, ticks = last.before - first.after, last.after - first.before, last.ticks - first.ticks
    if ticks <= 0 or least / _TOLERANCE <= ticks * NANOSECOND <= most * _TOLERANCE:
        return NANOSECOND
    return (least + most) / 2 / ticks
