"""Copies between ordinary memory and a discrete device, through pinned chunks that several threads fill.

A driver does the same for pageable memory, but with one thread, at a fifth of the link's speed.
"""

from __future__ import annotations

import concurrent.futures
import threading
from collections.abc import Callable, Iterator

import numpy as np
import pyopencl as cl

from clmagic.memory import host
from clmagic.runtime import opencl, stops, system, waiting
from clmagic.runtime.progress import Progress
from clmagic.runtime.session import Session

CHUNK = 4 << 20  # Smaller chunks lose more to the interpreter's lock than they gain in overlap.
LEAST_CHUNK = 2 << 20  # Chunks shrink to this size where threads would otherwise be idle.
THREADS = 8
STAGE_FROM = 12 << 20  # Below this many bytes, waking the threads costs more than they save.

_enqueueing = threading.Lock()  # PoCL crashes when two threads are the first to use a buffer.
_Work = Callable[[np.ndarray, Iterator[int]], None]


class Stager:
    """Each thread has two pinned chunks, so that the device copies one while the thread copies the other."""

    def __init__(self, session: Session) -> None:
        threads = min(THREADS, system.cores())
        self._chunks = host.pin(session, threads * 2 * CHUNK).reshape(threads, 2, CHUNK)
        self._threads = concurrent.futures.ThreadPoolExecutor(threads, "clmagic-copy")
        self._lock = waiting.Lock()

    def upload(self, queue: cl.CommandQueue, buffer: cl.Buffer, offset: int, data: np.ndarray) -> list[cl.Event]:
        events: list[cl.Event] = []

        def work(pair: np.ndarray, starts: Iterator[int]) -> None:
            mine: list[cl.Event] = []
            for start in starts:
                if len(mine) >= 2:
                    mine[-2].wait()
                piece = data[start : start + pair.shape[1]]
                chunk = pair[len(mine) % 2, : piece.size]
                chunk[:] = piece
                with _enqueueing:
                    mine.append(opencl.write_buffer(queue, buffer, chunk, offset + start, None, False))
                events.append(mine[-1])
                queue.flush()
            if mine:
                mine[-1].wait()

        self._share(work, data.size, "Copying to the device", events)
        return events

    def download(self, queue: cl.CommandQueue, buffer: cl.Buffer, offset: int, out: np.ndarray) -> list[cl.Event]:
        events: list[cl.Event] = []

        def work(pair: np.ndarray, starts: Iterator[int]) -> None:
            coming: list[tuple[cl.Event, np.ndarray, np.ndarray]] = []

            def land() -> None:
                event, chunk, piece = coming.pop(0)
                event.wait()
                piece[:] = chunk

            for turn, start in enumerate(starts):
                piece = out[start : start + pair.shape[1]]
                chunk = pair[turn % 2, : piece.size]
                with _enqueueing:
                    event = opencl.read_buffer(queue, buffer, chunk, offset + start, None, False)
                events.append(event)
                coming.append((event, chunk, piece))
                if len(coming) == 2:
                    land()
            if coming:
                land()

        self._share(work, out.size, "Copying from the device", events)
        return events

    def _share(self, work: _Work, nbytes: int, label: str, events: list[cl.Event]) -> None:
        size = min(max(-(-nbytes // len(self._chunks)), LEAST_CHUNK), CHUNK)
        starts = iter(range(0, nbytes, size))
        pairs = list(self._chunks[: -(-nbytes // size), :, :size])
        # A copy this small needs no progress bar, so the calling thread is free to do a share of it.
        mine = pairs.pop() if nbytes <= THREADS * CHUNK else None
        with stops.only_at_waits(), self._lock, Progress(label, nbytes) as progress:
            jobs = []
            try:
                for pair in pairs:
                    jobs.append(self._threads.submit(work, pair, starts))
                if mine is not None:
                    work(mine, starts)
                while concurrent.futures.wait(jobs, 0.1).not_done:
                    stops.heed()
                    progress.show(min(len(events) * size, nbytes))
            finally:
                for _ in starts:  # After an interrupt, this leaves the threads nothing more to take.
                    pass
                concurrent.futures.wait(jobs)
            for job in jobs:
                job.result()
