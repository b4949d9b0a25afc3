"""Starts worker processes, lends them out, and calls functions in them. main.py is the workers' own side."""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import pickle
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from queue import Empty, SimpleQueue
from typing import IO, Any

import psutil

from clmagic.compiler.source import STAGE_VARIABLE, stage_folder
from clmagic.errors import DeviceError
from clmagic.runtime import progress, system, waiting
from clmagic.runtime.devices import loader
from clmagic.runtime.output import Printed
from clmagic.worker import protocol, sharing

_PRELOADED = ("clmagic.worker.sharing", "clmagic.language.describing")
_IDLE_WORKERS = 2
_KEPT_MEMORY = 16 << 20  # more than this is given back after _KEEP_SECONDS without a launch
_KEEP_SECONDS = 10.0
_STDERR_LIMIT = 8 << 20


class Lost(Exception):
    """The worker is gone. `code` is how it exited, or None if it was stopped at a timeout."""

    def __init__(self, code: int | None) -> None:
        super().__init__(code)
        self.code = code


class CannotStart(DeviceError):
    """The system refused to start a worker."""


CannotStart.__name__ = DeviceError.__name__  # as users know it


class Worker:
    """A process that takes one request at a time. `printed`, `stderr` and `has_started` describe the latest."""

    def __init__(self, environment: Mapping[str, str | None] | None = None) -> None:
        self.block = system.SharedBlock()
        self.printed = Printed()
        self.stderr = bytearray()
        self.has_started = False  # It has begun the work that a timeout counts.
        self._is_compiling = False
        self.alive = True
        self.timer: threading.Timer | None = None
        self._messages: SimpleQueue[tuple[str, Any]] = SimpleQueue()
        marker = f"\x1e{uuid.uuid4().hex}"
        # The drivers must see what the parent's saw, and Python must find what the parent's finds.
        variables: dict[str, str | None] = {
            **(loader.environment or os.environ),
            "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),
            "OPENBLAS_NUM_THREADS": "1",
            "POCL_FULL_REPLICATION_THRESHOLD": "0",  # PoCL can crash as it unrolls the checks of a group of two
            STAGE_VARIABLE: stage_folder(),
            protocol.MARKER_VARIABLE: marker,
            protocol.PARENT_VARIABLE: str(os.getpid()),
            **(environment or {}),
        }
        started: SimpleQueue[Any] = SimpleQueue()
        settings = {name: value for name, value in variables.items() if value is not None}
        # The worker dies with the thread that starts it, so that must be one that lives as long.
        threading.Thread(
            target=self._serve, args=(settings, marker, started), name="clmagic-worker", daemon=True
        ).start()
        process = started.get()
        if isinstance(process, OSError):
            self.block.close()
            raise CannotStart(
                f"The guard's worker cannot be started ({process}).\n"
                "To run kernels unguarded:  clmagic.settings.guard = 'never'"
            )
        self.process: subprocess.Popen[bytes] = process

    def _serve(self, environment: dict[str, str], marker: str, started: SimpleQueue[Any]) -> None:
        pipe, (python, variables) = subprocess.PIPE, system.worker_python()
        try:
            process = subprocess.Popen(
                [python, "-m", "clmagic.worker.main", *_PRELOADED],
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=environment | variables,
                **system.worker_options(self.block, stage_folder()),
            )
        except OSError as error:
            started.put(error)
            return
        started.put(process)
        errors = threading.Thread(target=self._collect, args=(process.stderr,), name="clmagic-stderr", daemon=True)
        errors.start()
        assert process.stdout is not None
        with process.stdout as out:
            read = lambda: os.read(out.fileno(), 1 << 16)  # noqa: E731
            try:
                protocol.receive(read, marker.encode(), lambda data: self.printed.add(data), self._messages.put)
            except Exception as error:
                self.stop()
                advice = "If clmagic or a library has been upgraded since it was imported, restart Python."
                self._messages.put(("error", DeviceError(f"A worker's answer cannot be read ({error}).\n{advice}")))
        code = process.wait()
        errors.join(1)
        self._messages.put(("died", code))

    def _collect(self, stream: IO[bytes]) -> None:
        with stream:
            while data := os.read(stream.fileno(), 1 << 16):
                self.stderr += data[: max(_STDERR_LIMIT - len(self.stderr), 0)]

    def call(self, function: Callable[..., Any], *arguments: object, timeout: float | None = None) -> Any:
        """Call `function(*arguments)` in the worker. `timeout` counts from its latest report of a start."""
        self.printed, self.stderr, self.has_started, self._is_compiling = Printed(), bytearray(), False, False
        is_stuck = False
        try:
            with contextlib.suppress(OSError):  # its death is on the way as a message
                assert self.process.stdin is not None
                self.process.stdin.write(pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL))
                self.process.stdin.flush()
            while True:
                is_timed = self.has_started and not self._is_compiling
                with progress.compiling(lambda: not self.has_started or self._is_compiling):
                    kind, value = self._next_message(timeout if timeout and is_timed else math.inf)
                if kind in ("result", "error"):
                    break
                if kind == "died":
                    raise Lost(value)
                self.has_started, self._is_compiling, is_stuck = True, kind == "compiling", kind == "stuck"
        except BaseException:
            self.stop()
            raise
        if is_stuck:
            self.stop()
        if kind == "error":
            raise value
        return value

    def _next_message(self, timeout: float) -> tuple[str, Any]:
        received = []

        def receive(seconds: float) -> bool:
            with contextlib.suppress(Empty):
                received.append(self._messages.get(timeout=seconds))
            return bool(received)

        return received[0] if waiting.until(receive, timeout) else ("died", None)

    def cpu_seconds(self) -> float:
        """The processor time that the worker has used, which a busy machine does not stretch. 0 once it has gone."""
        with contextlib.suppress(psutil.Error):
            return sum(psutil.Process(self.process.pid).cpu_times()[:2])
        return 0.0

    def finish(self) -> str:
        """End the worker in good order, and return all that it wrote to stderr."""
        assert self.process.stdin is not None
        self.process.stdin.close()
        self._next_message(10)
        return self.last_words(None)

    def last_words(self, limit: int | None = 2000) -> str:
        return self.stderr[-limit if limit else 0 :].decode(errors="replace").strip()

    def stop(self) -> None:
        if self.alive:
            self.alive = False
            self.process.kill()
            with contextlib.suppress(OSError):
                assert self.process.stdin is not None
                self.process.stdin.close()
            self.block.close()


_idle: list[Worker] = []
_lock = threading.Lock()


def warm_up() -> None:
    """Have a worker starting while the caller does something else."""
    with _lock:
        if not _idle:
            with contextlib.suppress(DeviceError):
                _idle.append(Worker())


@contextlib.contextmanager
def lease() -> Iterator[Worker]:
    """Lend the idle worker that was used last, since it has the latest builds, or start one if all are busy."""
    loader.check()
    with _lock:
        while _idle and _idle[-1].process.poll() is not None:
            _idle.pop().stop()
        worker = _idle.pop() if _idle else Worker()
    if worker.timer:
        worker.timer.cancel()
    try:
        yield worker
    finally:
        if not worker.alive:
            warm_up()
        else:
            with _lock:
                _idle.append(worker)
                if len(_idle) > _IDLE_WORKERS:
                    _idle.pop(0).stop()
            if worker.block.size > _KEPT_MEMORY:
                worker.timer = threading.Timer(_KEEP_SECONDS, _shrink, (worker,))
                worker.timer.daemon = True
                worker.timer.start()


def _shrink(worker: Worker) -> None:
    with _lock, contextlib.suppress(Lost):
        if worker in _idle and worker.alive:
            worker.block.resize(0)
            worker.call(sharing.rest)


@atexit.register
def stop_all() -> None:
    if not loader.forked:
        with _lock:
            while _idle:
                _idle.pop().stop()
