"""One device's context and queues: enqueueing on them, and waiting for them in a way that Stop can end."""

from __future__ import annotations

import atexit
import contextlib
import functools
import math
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import pyopencl as cl

from clmagic.errors import ClError, DeviceError, LaunchError
from clmagic.runtime import fixes, quirks, stops, system, waiting
from clmagic.runtime.devices import Device, loader, set_clock
from clmagic.runtime.opencl import set_bytes, set_objects
from clmagic.runtime.progress import notice
from clmagic.runtime.settings import changes

T = TypeVar("T")
Arguments = tuple[Any, ...]  # flat: a parameter's index, its argument, the next index, and so on
# A kernel, the buffers and the scalars to set on it, and its global size, local size and offset.
KernelCall = tuple[cl.Kernel, Arguments, Arguments, tuple[Any, Any, Any]]

BACKLOG = 512  # This many kernels may be enqueued between two waits in `pace`.
STOP_SECONDS = 0.8  # An interrupt waits this long for kernels to end.
_PROFILING = cl.command_queue_properties.PROFILING_ENABLE
_STATUS, _COMPLETE = cl.event_info.COMMAND_EXECUTION_STATUS, cl.command_execution_status.COMPLETE
_everyone: weakref.WeakSet[Session] = weakref.WeakSet()


def is_done(event: cl.Event) -> bool:
    """Whether the command has finished or failed."""
    return bool(event.get_info(_STATUS) <= _COMPLETE)


class Watch(Protocol):
    """Reads the reports of a session's `unverified` launches, which are checked ones that nobody has waited for."""

    def verify(self) -> None:
        """Raise any fault that the launches reported. The device is idle."""

    def stop(self) -> str:
        """End the launches now, and say what was running."""


class Session:
    """A device in use. Nothing is asked of the driver until it is needed.

    All work is finished when the call that enqueued it returns, except kernels, the latest of which is `last`.
    Hold `lock` to keep other threads' commands from coming between yours.
    A session is `brought` if its context or queue is the user's.
    """

    def __init__(self, device: Device, context: cl.Context | None = None, queue: cl.CommandQueue | None = None) -> None:
        self.device = device
        self.brought = context is not None
        self.lock = waiting.Lock()
        self.backlog = 0  # kernels since `pace` last waited; a long one counts as several
        self.drains = 0  # how often anything has waited for all kernels, as a read of their results does
        self.queue_is_shared = queue is not None  # the user's own commands may be in it
        self.unverified: list[Any] = []
        self.watch: Watch | None = None
        self.last: cl.Event | None = None
        self._checkpoint: cl.Event | None = None
        self._given = context, queue
        self._owned: dict[object, Any] = {}
        self._is_timing = True
        self._abandoned: cl.Event | None = None
        self._lingering: list[tuple[cl.Event, object]] = []
        self._can_link = not quirks.needs_system_linker(device)
        self._hides_kernels = quirks.locks_running_events(device)  # If so, `last` is a marker behind the latest.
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
    def _queue(self) -> cl.CommandQueue:
        return self._given[1] or self.new_queue()

    @functools.cached_property
    def _timed(self) -> cl.CommandQueue:
        set_clock(self.device, self.own(Session.new_queue))
        return self._queue if self._queue.properties == _PROFILING else self.new_queue()

    @functools.cached_property
    def _untimed(self) -> cl.CommandQueue:
        return cl.CommandQueue(self.context, self.device.cl)

    @functools.cached_property
    def copy_queues(self) -> tuple[cl.CommandQueue, cl.CommandQueue]:
        """The two queues on which a pipeline uploads and downloads, beside its kernels."""
        return self.new_queue(), self.new_queue()

    def new_queue(self) -> cl.CommandQueue:
        return cl.CommandQueue(self.context, self.device.cl, properties=_PROFILING)

    def share_queue(self) -> cl.CommandQueue:
        """The queue for the user's own pyopencl code. It is `work`, unless they gave one that has no timing."""
        self.queue_is_shared = True
        self._switch_to(timed=True)
        return self._queue

    def is_open_on(self, context: cl.Context, queue: cl.CommandQueue | None) -> bool:
        return self.__dict__.get("context") == context and queue in (None, self._queue)

    @property
    def work(self) -> cl.CommandQueue:
        """The queue for commands that are timed. They come after all kernels so far."""
        return self._switch_to(timed=True)

    def _switch_to(self, timed: bool) -> cl.CommandQueue:
        """The timed queue or the untimed one, ordered behind the other. Timing can double the cost of a launch."""
        queue = self._timed if timed else self._untimed
        if timed is not self._is_timing:
            with self.lock:
                other = self._untimed if timed else self._timed
                cl.enqueue_barrier(queue, wait_for=[cl.enqueue_marker(other)])
                other.flush()
                self._is_timing = timed
        return queue

    def launch(self, calls: Iterable[KernelCall], timed: bool = True) -> cl.Event:
        """Enqueue kernels, and return the last one's event. Every kernel that clmagic launches passes through here.

        A call may leave out the arguments that its kernel already has.
        """
        with self.lock:
            queue = self._timed if timed and self._is_timing else self._switch_to(timed)
            try:
                for kernel, objects, values, (size, local, offset) in calls:
                    set_objects(kernel, objects)
                    if values:
                        set_bytes(kernel, values)
                    self.last = cl.enqueue_nd_range_kernel(queue, kernel, size, local, offset)
            except KeyboardInterrupt:  # which can lose the event of a command that is in the queue
                self.last = cl.enqueue_marker(queue)
                raise
            event = self.last
            if self._hides_kernels:
                self.last = cl.enqueue_marker(queue)
            return event

    def enqueue(self, command: Callable[..., cl.Event], *arguments: object) -> None:
        """Put a copy or a fill behind the kernels so far. `command` takes the queue, and then `arguments`."""
        with self.lock:
            queue = self.work
            try:
                self.last = command(queue, *arguments)
            except KeyboardInterrupt:
                self.last = cl.enqueue_marker(queue)
                raise

    def flush(self) -> None:
        self._switch_to(self._is_timing).flush()

    def own(self, kind: Callable[[Session], T]) -> T:
        """The result of `kind(self)`, made once. The layers above keep a context's pools and caches this way."""
        if kind not in self._owned:
            self._owned.setdefault(kind, kind(self))
        result: T = self._owned[kind]
        return result

    def check_compiler(self, linking: bool = True) -> None:
        """Refuse to compile where the driver would abort the process."""
        if linking and not self._can_link:
            if missing := system.missing_link_tools():
                raise DeviceError(f"PoCL needs {missing} to run kernels, and finds none.\n{fixes.fix_for('linker')}")
            self._can_link = True
        if quirks.needs_cache_folder(self.device) and (problem := fixes.cache_problem()):
            raise DeviceError(problem)

    def is_stuck(self, patience: float = 1.0) -> bool:
        """Whether an abandoned kernel is still running, after a wait of `patience` seconds for it."""
        if self._abandoned is not None and self.finishes(self._abandoned, patience):
            self._abandoned = None
        return self._abandoned is not None

    def check(self) -> None:
        """Refuse work that would hang."""
        loader.check()
        if self._abandoned is not None and self.is_stuck():
            raise LaunchError(
                f"An interrupted kernel is still running on {self.device.label}, and it has no checks that could "
                "stop it.\nIf it never ends, save your work and restart the notebook's kernel. Until then, "
                "launches on NumPy arrays still run under `--guard auto`."
            )

    def wait(self, event: cl.Event, *, brief: bool = False) -> None:
        """Wait for `event`. A `brief` wait saves a thread switch, and cannot be interrupted."""
        if self._hides_kernels and event.command_type == cl.command_type.NDRANGE_KERNEL:
            event = self.last or event
        if not brief and not is_done(event) and not quirks.runs_in_waiting_thread(self.device):
            try:
                self._await(event)
            except KeyboardInterrupt as interrupt:
                if self.unverified and self.watch:
                    interrupt.args = (self.watch.stop(),)
                raise
        event.wait()
        if self._lingering:
            self._lingering = [entry for entry in self._lingering if not is_done(entry[0])]

    def _await(self, event: cl.Event) -> None:
        """Poll at first, since most kernels end sooner than another thread would wake. A CPU needs this core soon."""
        self.flush()
        until = time.perf_counter() + (3e-4 if self.device.kind == "cpu" else 3e-3)
        while not is_done(event):
            if time.perf_counter() > until:
                self.finishes(event)
                return
            if self.device.kind == "cpu":
                system.relax()

    @staticmethod
    def finishes(event: cl.Event, timeout: float = math.inf) -> bool:
        """Wait for at most `timeout` seconds, and say whether `event` is done."""
        with contextlib.suppress(cl.Error):
            return is_done(event) or bool(waiting.beside(event.wait, timeout))
        return True

    def wait_for_queue(self, queue: cl.CommandQueue | None = None) -> None:
        """Wait for what the user's own pyopencl code has enqueued, by default on the shared queue."""
        queue = queue or self._queue
        marker = cl.enqueue_marker(queue)
        queue.flush()
        self.wait(marker)

    def pace(self, weight: int) -> None:
        """Add `weight` to the backlog. When that is full, wait for the one before, so that a loop cannot run away."""
        self.backlog += weight
        if self.backlog >= BACKLOG:
            self.flush()
            earlier, self._checkpoint, self.backlog = self._checkpoint, self.last, 0
            if earlier is not None:
                self.wait(earlier)
            waiting.tick()

    def catch_up(self) -> None:
        """Wait as `drain` does, but leave `drains` alone: the user has not asked for results, and may be in a loop."""
        self.drain()
        self.drains -= 1

    def drain(self) -> None:
        """Wait for the kernels that launches left running, and raise what their checks found."""
        self.drains += 1
        if self.unverified and self.watch:
            with self.lock:
                self._drain()
                self.watch.verify()
        else:
            self._drain()

    def _drain(self) -> None:
        if (event := self.last) is None:
            return
        self.check()
        try:
            self.wait(event)
        except cl.Error as error:
            raise self.explain(error) from None
        finally:
            self._forget(event)

    def _forget(self, event: cl.Event) -> None:
        """Record that the device is idle, if `event` is done and nothing has been enqueued after it."""
        is_ours = True
        try:  # if another thread is enqueueing, `last` is about to change
            if (is_ours := self.lock.acquire(False)) and self.last is event and is_done(event):
                self.last, self._checkpoint, self.backlog = None, None, 0
        finally:
            if is_ours:
                self.lock.release()

    def keep_while_busy(self, thing: object) -> None:
        """Keep memory alive that a running kernel may still be using."""
        if loader.forked:
            system.keep_forever(thing)
        elif (event := self.last) is not None and not is_done(event):
            self._lingering.append((event, thing))

    def abandon(self, things: object) -> None:
        """Stop waiting for what has been enqueued, and keep `things` alive until it ends."""
        with contextlib.suppress(cl.Error):
            others: Sequence[cl.CommandQueue] = self.__dict__.get("copy_queues", ())
            markers = [cl.enqueue_marker(queue) for queue in others]
            self.last = self._abandoned = cl.enqueue_marker(self.work, wait_for=markers)
            self._lingering.append((self.last, things))
            changes.count += 1
            for queue in (self._timed, *others):
                queue.flush()

    def leave(self, things: object) -> None:
        """Abandon the work, but give a brief kernel time to end, so that it changes no array after the call."""
        with stops.uninterrupted():
            was_stuck = self.is_stuck(0)
            self.abandon(things)
            if not was_stuck:
                self.is_stuck(STOP_SECONDS)

    def explain(self, error: cl.Error) -> ClError:
        """A driver's error code, with what to do about it."""
        if isinstance(error, cl.MemoryError):
            return LaunchError(
                f"{self.device.label} is out of memory ({error}).\n"
                "Use smaller arrays, or release ClArrays that you no longer need."
            )
        return DeviceError(
            f"{self.device.label} failed ({error}).\nAn unchecked kernel that went out of bounds is the usual cause: "
            "run `%cl_device --reset`, then the launch with `--guard always`."
        )


@atexit.register
def _leave_running_work() -> None:
    """At exit, give queued kernels a few seconds, and report a fault that nothing has raised yet."""
    for session in list(_everyone):
        if loader.forked or session.is_stuck(0):
            system.keep_forever(session)
        elif session.last is not None:
            # Memory must outlive the kernels that use it, and PoCL may still be compiling one.
            with contextlib.suppress(cl.Error, RuntimeError):
                try:
                    if session.finishes(session.last, 5.0):
                        session.drain()
                    elif session.unverified and session.watch:
                        session.watch.stop()
                except ClError as error:  # nothing read the results, so nothing has raised it
                    notice(f"{type(error).__name__}: {error}")
