"""Has a worker read drafts, on a thread of their own, so that no cell waits for one."""

from __future__ import annotations

import atexit
import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from clmagic.compiler.diagnostics import Diagnostic
from clmagic.errors import ClError
from clmagic.language.read.target import Target
from clmagic.notebook.draft import Draft
from clmagic.runtime.devices import loader
from clmagic.worker import drafts
from clmagic.worker.process import Lost, Worker

_TIMEOUT = 10.0  # A draft gets this many seconds, since macros can expand without end.


class Proofreader:
    """Its worker is not the guard's: a half-typed source may crash it, and it may start before OpenCL is loaded."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "clmagic-editor")
        self._latest: Future[None] | None = None
        self._worker: Worker | None = None
        atexit.register(self.stop)

    def submit(self, draft: Draft, answer: Callable[[list[Diagnostic]], None]) -> None:
        """A draft that is still waiting gives way to this one, and is never answered."""
        if self._latest:
            self._latest.cancel()
        # Typing must not load the drivers here, since the user may yet set the variables that they read.
        target = drafts.target_for(draft.device) if loader.environment else None
        self._latest = self._thread.submit(lambda: answer(self._read(draft, target)))

    def _read(self, draft: Draft, target: Target | None) -> list[Diagnostic]:
        with contextlib.suppress(Lost, ClError):
            if not (self._worker and self._worker.alive and self._worker.process.poll() is None):
                self.stop()
                self._worker = Worker()
            return self._worker.call(drafts.check, draft.proof, target or draft.device, timeout=_TIMEOUT)
        return []

    def stop(self) -> None:
        if self._worker and not loader.forked:
            self._worker.stop()
