"""Compiling that a worker does while the notebook goes on, and that Stop or a time limit ends."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any

from clmagic.display.markers import varying
from clmagic.errors import BuildError, DeviceError
from clmagic.runtime import progress, waiting
from clmagic.runtime.devices import Device
from clmagic.runtime.fixes import fix_for_output
from clmagic.worker import endings
from clmagic.worker.process import Lost, Worker, lease


class Crashed(BuildError):
    """The compiler ended the worker's process."""


class TooSlow(BuildError):
    """The compiler was stopped, after `limit` seconds."""

    limit = 0.0


Crashed.__name__ = TooSlow.__name__ = BuildError.__name__  # as users know them


class BuildJob:
    """Calls `function(*arguments)` in a worker of its own, so that one slow build holds up no other.

    The worker is killed once it has used `limit()` seconds of processor time. The job's thread is a daemon, so a
    script can exit without it.
    """

    def __init__(
        self, device: Device, limit: Callable[[], float], function: Callable[..., Any], *arguments: object
    ) -> None:
        self._device, self._limit = device, limit
        self._outcome: Future[None] = Future()
        self._is_cancelled = False
        threading.Thread(target=self._work, args=(function, *arguments), name="clmagic-build", daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self._outcome.done()

    @property
    def has_no_answer(self) -> bool:
        """It was cancelled, or failed for a reason that is not the source's, so it is worth starting again."""
        return self._is_cancelled or (self.has_ended and not isinstance(self._outcome.exception(), BuildError | None))

    def cancel(self) -> None:
        self._is_cancelled = not self.has_ended

    def wait(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Call `meanwhile`, and then wait. Raises what the job raised. Stop ends the job too."""
        try:
            with progress.compiling():
                meanwhile()
                waiting.result(self._outcome)
        except KeyboardInterrupt:
            self.cancel()
            raise
        except CancelledError:
            raise DeviceError("The build was stopped from another thread. Run the launch again.") from None

    def _work(self, function: Callable[..., Any], *arguments: object) -> None:
        try:
            with lease() as worker:
                self._call(worker, function, *arguments)
        except Exception as error:
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(None)

    def _call(self, worker: Worker, function: Callable[..., Any], *arguments: object) -> None:
        used_before = worker.cpu_seconds()

        def watch() -> None:
            if self._is_cancelled:
                raise CancelledError
            if worker.cpu_seconds() - used_before > (limit := self._limit()):
                error = TooSlow(f"The compiler was stopped after {limit:.0f} s.")
                error.limit = limit
                raise error

        try:
            with waiting.ticking(watch):
                worker.call(function, *arguments)
        except Lost as lost:
            raise compiler_crash(lost, worker, self._device) from None


def compiler_crash(lost: Lost, worker: Worker, device: Device) -> BuildError | DeviceError:
    """The error for a worker that was lost while it compiled."""
    words = worker.last_words()
    if lost.code is None:
        return BuildError("The compiler took too long, and was stopped.")
    if error := endings.not_the_kernels_fault(lost.code, words):
        return error
    advice = fix_for_output(words) or "Simplify the source until it builds, or run %cl_doctor."
    crashed = f"The compiler of {varying(device.label)} crashed ({endings.ending(lost.code)})."
    return Crashed(f"{crashed}\n{varying(words)}\n{advice}", log=words)
