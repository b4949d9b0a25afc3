"""One device's context and queues, and waiting for them without losing the interrupt."""

from __future__ import annotations

import atexit
import contextlib
import functools
import threading
import time
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

import pyopencl as cl

from clmagic.errors import ClError, DeviceError, LaunchError
from clmagic.runtime import quirks, system
from clmagic.runtime.devices import Device, loader
from clmagic.runtime.mends import mend
from clmagic.runtime.settings import clock

T = TypeVar("T")
BACKLOG = 512
_PROFILING = cl.command_queue_properties.PROFILING_ENABLE
_everyone: weakref.WeakSet[Session] = weakref.WeakSet()


def is_done(event: cl.Event) -> bool:
    """Finished, or failed."""
    return bool(event.command_execution_status <= cl.command_execution_status.COMPLETE)


class Session:
    """A device in use. Nothing is asked of the driver until it is needed.

    All work is finished when the call that enqueued it returns, except kernels on `work`, the latest of
    which is `last`.
    """

    def __init__(self, device: Device, context: cl.Context | None = None, queue: cl.CommandQueue | None = None) -> None:
        self.device = device
        self.lock = threading.RLock()
        self.last: cl.Event | None = None
        self.backlog = 0  # kernels enqueued since the last `pace`
        self._checkpoint: cl.Event | None = None
        self._given = context, queue
        self._owned: dict[object, Any] = {}
        self._abandoned: cl.Event | None = None
        self._lingering: list[tuple[cl.Event, object]] = []
        self._waiters: list[SimpleQueue[Any]] = []
        self._can_link = not quirks.needs_system_linker(device)
        _everyone.add(self)

    @functools.cached_property
    def context(self) -> cl.Context:
        try:
            return self._given[0] or cl.Context([self.device.cl])
        except cl.Error as error:
            raise DeviceError(
                f"{self.device.label} cannot be opened ({error}). Run %cl_doctor, or choose another device."
            ) from None

    @functools.cached_property
    def queue(self) -> cl.CommandQueue:
        """The queue that the user's own pyopencl code shares with us."""
        return self._given[1] or self.new_queue()

    @functools.cached_property
    def work(self) -> cl.CommandQueue:
        """The queue for launches: `queue`, unless the user gave one that is untimed or out of order."""
        return self.queue if self.queue.properties == _PROFILING else self.new_queue()

    @functools.cached_property
    def untimed(self) -> cl.CommandQueue:
        """For the middle of a long run of kernels: timing each one can cost as much as launching it."""
        return cl.CommandQueue(self.context, self.device.cl)

    @functools.cached_property
    def copy_queues(self) -> tuple[cl.CommandQueue, cl.CommandQueue]:
        """For a pipeline's uploads and downloads."""
        return self.new_queue(), self.new_queue()

    def new_queue(self) -> cl.CommandQueue:
        return cl.CommandQueue(self.context, self.device.cl, properties=_PROFILING)

    def own(self, kind: Callable[[Session], T]) -> T:
        """This session's one `kind`: how the layers above keep pools and caches beside a context."""
        if kind not in self._owned:
            self._owned.setdefault(kind, kind(self))
        result: T = self._owned[kind]
        return result

    def check_linker(self) -> None:
        if not self._can_link:
            if missing := system.missing_link_tools():
                raise DeviceError(f"PoCL needs {missing} to run kernels, and finds none.\n{mend('linker')}")
            self._can_link = True

    def check(self) -> None:
        """Refuse work that would hang or abort the process."""
        loader.check()
        self.check_linker()
        if self._abandoned is not None:
            if not self._finishes(self._abandoned, 1.0):
                raise LaunchError(
                    f"An interrupted kernel is still running on {self.device.label}, and only the guard can "
                    "stop one.\nWait for it, or try `%cl_device --reset`. If it never ends, save your work "
                    "and restart the notebook's kernel; `--guard always` runs kernels until then."
                )
            self._abandoned = None

    def wait(self, event: cl.Event, *, brief: bool = False) -> None:
        """Wait for `event`. A `brief` wait saves a thread switch, and cannot be interrupted."""
        if not brief and not is_done(event) and not quirks.runs_in_waiting_thread(self.device):
            self._await(event)
        event.wait()
        if self._lingering:
            self._lingering = [entry for entry in self._lingering if not is_done(entry[0])]

    def _await(self, event: cl.Event) -> None:
        # Most kernels end sooner than another thread would wake. A CPU device needs this core back early.
        self.work.flush()
        until = time.perf_counter() + (3e-4 if self.device.kind == "cpu" else 3e-3)
        while not is_done(event):
            if time.perf_counter() > until:
                self._finishes(event, -1)
                return
            if self.device.kind == "cpu":
                system.relax()

    def pace(self) -> None:
        """Call when `backlog` reaches BACKLOG, so that a loop cannot run far ahead of the device."""
        earlier, self._checkpoint, self.backlog = self._checkpoint, self.last, 0
        if earlier is not None:
            self.wait(earlier)

    def drain(self) -> None:
        """Wait for the kernels that launches left running."""
        if (event := self.last) is not None:
            self.check()
            try:
                self.wait(event)
            except cl.Error as error:
                raise self.explain(error) from None
            finally:
                if self.last is event and is_done(event):
                    self.last, self._checkpoint, self.backlog = None, None, 0

    def keep_while_busy(self, thing: object) -> None:
        """Keep memory alive that a running kernel may still be using."""
        if loader.forked:
            system.keep_forever(thing)
        elif (event := self.last) is not None and not is_done(event):
            self._lingering.append((event, thing))

    def abandon(self, things: object) -> None:
        """Stop waiting for what has been enqueued, and keep `things` alive until it ends."""
        with contextlib.suppress(cl.Error):
            queues = [self.work, *self.__dict__.get("copy_queues", ())]
            queues += [self.untimed] if "untimed" in self.__dict__ else []
            others = [cl.enqueue_marker(queue) for queue in queues[1:]]
            self.last = self._abandoned = cl.enqueue_marker(self.work, wait_for=others)
            self._lingering.append((self.last, things))
            clock.replays.clear()
            for queue in queues:
                queue.flush()

    def explain(self, error: cl.Error) -> ClError:
        """A driver's error code, with what to do about it."""
        if isinstance(error, cl.MemoryError):
            return LaunchError(
                f"{self.device.label} is out of memory ({error}).\n"
                "Use smaller arrays, or release ClArrays that you no longer need."
            )
        return DeviceError(
            f"{self.device.label} failed ({error}).\nA kernel that went out of bounds is the usual cause: "
            "run `%cl_device --reset`, then the launch with `--guard always`."
        )

    def _finishes(self, event: cl.Event, timeout: float) -> bool:
        # The driver's wait ignores signals, so a thread does it while this one waits for a lock.
        try:
            requests = self._waiters.pop()
        except IndexError:
            requests = SimpleQueue()
            threading.Thread(target=_serve_waits, args=(requests,), name="clmagic-wait", daemon=True).start()
        done = threading.Lock()
        done.acquire()
        requests.put((event, done, self._waiters))
        return done.acquire(timeout=timeout)


def _serve_waits(requests: SimpleQueue[Any]) -> None:
    while True:
        event, done, idle = requests.get()
        with contextlib.suppress(cl.Error):
            event.wait()
        del event
        idle.append(requests)
        done.release()


@atexit.register
def _leave_running_work() -> None:
    for session in list(_everyone):
        if loader.forked or session._abandoned is not None:
            system.keep_forever(session)
        elif session.last is not None:
            # Memory must outlive the kernels that use it, and PoCL may still be compiling one.
            with contextlib.suppress(cl.Error, RuntimeError):
                session._finishes(session.last, 5.0)
