"""Runs a plan's kernels again and again from one starting state, and reads two clocks each time."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyopencl as cl

from clmagic import text
from clmagic.execute.prepared import PreparedLaunch
from clmagic.execute.run import busy, spans_of
from clmagic.memory.mirror import Mirror
from clmagic.memory.pool import BufferPool
from clmagic.plan.plan import Plan
from clmagic.runtime import opencl
from clmagic.runtime.devices import tick_of
from clmagic.runtime.output import Printed, capture_stdout
from clmagic.runtime.session import Session

T = TypeVar("T")
MOST_SAMPLES = 2000
_TOLERANCE = 1.1
_LONG = 0.005  # Beside this many seconds, the cost of enqueueing and waiting is small.


class Lap(NamedTuple):
    """A Lap says how long one launch took by each clock, and when it began by each, in seconds."""

    events: float
    wall: float
    device_start: float
    host_start: float


class Stopwatch:
    """Holds `arrays`, the bytes of a plan's slots, on the devices. It serves any plan with those slots."""

    def __init__(self, plan: Plan, arrays: Sequence[np.ndarray], sessions: Sequence[Session]) -> None:
        self._sessions = sessions
        self._mirrors = [Mirror(data) for data in arrays]
        self._originals: dict[Session, list[cl.Buffer]] = {}
        self._buffers: dict[Session, list[cl.Buffer]] = {}
        with self._driving():
            for session in sessions:
                session.check()
                self._originals[session], self._buffers[session] = [], []
                for slot, mirror in zip(plan.slots, self._mirrors, strict=True):
                    original = mirror.replica(session, slot.align).buffer
                    with mirror.moving() as transfers:
                        mirror.to_device(session, 0, mirror.size, transfers)
                    self._originals[session].append(original)
                    self._buffers[session].append(
                        session.own(BufferPool).take(mirror.size) if slot.written else original
                    )

    @contextlib.contextmanager
    def timing(self, plan: Plan) -> Iterator[Callable[[], Lap]]:
        """Give a function that launches `plan` once. What the kernels print is dropped."""
        work, devices = plan.work_on(self._sessions), [session.device for session in self._sessions]
        written = [index for index, slot in enumerate(plan.slots) if slot.written and slot.nbytes]
        read_back = [index for index in written if is_read(plan, index)]

        def lap() -> Lap:
            self._restore(plan, read_back)
            began = time.perf_counter()
            commands = []
            for session, part in work:
                commands += launch.enqueue(session, part, self._buffers[session])
                session.flush()
            for session in launch.kernels:
                session.drain()
            wall = time.perf_counter() - began
            started = commands[0].events[0].profile.start * tick_of(commands[0].device)
            return Lap(busy(spans_of(commands, devices, began)), wall, started, began)

        with self._driving(), capture_stdout(Printed()) if plan.prints else contextlib.nullcontext():
            launch = PreparedLaunch(plan, self._sessions)
            self._restore(plan, written)
            yield lap

    def _restore(self, plan: Plan, slots: Sequence[int]) -> None:
        for session in self._sessions:
            for index in slots:
                source, target = self._originals[session][index], self._buffers[session][index]
                session.last = opencl.copy_buffer(session.work, source, target, plan.slots[index].nbytes, 0, 0)
            session.drain()

    @contextlib.contextmanager
    def _driving(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            raise self._sessions[0].explain(error) from None
        except KeyboardInterrupt:
            for session in self._sessions:
                session.abandon(self)
            raise


def is_read(plan: Plan, slot: int) -> bool:
    """Return whether what one launch leaves in the slot might change what the next one does."""
    return slot in (plan.swap or ()) or slot in plan.touched("reads_input")


def repeat(once: Callable[[], T], seconds: float, least: int) -> list[T]:
    """Return the results of calling `once` for about `seconds`, and at least `least` times."""
    results: list[T] = []
    deadline = time.perf_counter() + seconds
    while len(results) < least or (len(results) < MOST_SAMPLES and time.perf_counter() < deadline):
        results.append(once())
    return results


def read_clocks(laps: Sequence[Lap], plan: Plan) -> tuple[tuple[float, ...], str]:
    """Return the laps' times by the device's events.

    If those cannot be right, return wall-clock times and the reason.
    """
    events, walls = tuple(lap.events for lap in laps), tuple(lap.wall for lap in laps)
    by_events, by_wall = statistics.median(events), statistics.median(walls)
    first, last = laps[0], laps[-1]
    # A kernel starts some time during its lap, which bounds how far the device's clock can have moved.
    moved, passed = last.device_start - first.device_start, last.host_start - first.host_start
    keeps_time = (passed - first.wall) / _TOLERANCE <= moved <= (passed + last.wall) * _TOLERANCE
    copies_images = bool(plan.images)  # Images are copied between the events.
    too_short = min(walls) > _LONG and max(events) < min(walls) / 10 and not copies_images
    if keeps_time and not too_short and 0 < by_events <= by_wall * _TOLERANCE:
        return events, ""
    return walls, (
        f"The device's events say {text.seconds(by_events)} where the wall clock says {text.seconds(by_wall)}"
        f"{'' if keeps_time else ', and its clock runs at another rate'}. These are wall-clock times, "
        "which include the cost of launching."
    )
