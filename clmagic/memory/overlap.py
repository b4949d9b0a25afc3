"""Lets transfers overlap with kernels, by giving uploads and downloads a queue each."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable

import numpy as np
import pyopencl as cl

from clmagic.memory.transfers import Transfers
from clmagic.runtime import waiting
from clmagic.runtime.session import Session


def _fetcher(_: Session) -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(1, "clmagic-fetch")


class Overlapped(Transfers):
    overlaps = True

    def __init__(self) -> None:
        super().__init__()
        self._fetches: list[concurrent.futures.Future[None]] = []

    def queue_for(self, session: Session, kind: str) -> cl.CommandQueue:
        return session.copy_queues[kind == "copy_out"]

    def before_kernels(self, session: Session) -> None:
        """Make later kernels wait for the uploads so far."""
        uploads = session.copy_queues[0]
        cl.enqueue_barrier(session.work, wait_for=[cl.enqueue_marker(uploads)])
        uploads.flush()

    def after_kernels(self, session: Session) -> None:
        """Make later downloads wait for the kernels so far."""
        session.work.flush()
        if session.last is not None:
            self._in_turn(session, cl.enqueue_barrier, session.copy_queues[1], [session.last])

    def download(self, session: Session, buffer: cl.Buffer, offset: int, out: np.ndarray) -> None:
        # A staged copy keeps its caller busy, and the next part's upload must not wait for it.
        self._in_turn(
            session,
            self._copy,
            "copy_out",
            self.name,
            session,
            buffer,
            offset,
            out,
            slow=self.is_staged(session, out),
        )
        session.copy_queues[1].flush()

    def _in_turn(self, session: Session, call: Callable[..., None], *args: object, slow: bool = False) -> None:
        if slow or self._fetches:
            self._fetches.append(session.own(_fetcher).submit(call, *args))
        else:
            call(*args)

    def finish(self) -> None:
        for fetch in self._fetches:
            waiting.result(fetch)
        self._fetches.clear()
        super().finish()

    def abandon(self, *things: object) -> None:
        for fetch in self._fetches:
            fetch.cancel()
        super().abandon(*things)

    def settle(self) -> None:
        """Wait for the downloads, so that none lands later. Call it after a failure, once the kernels have ended."""
        waiting.for_all(self._fetches)
        for session, commands in self._open:
            session.finishes(commands.events[-1])
