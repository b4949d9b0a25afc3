"""Runs transfers and launches that go on after their calls have returned, in the order of the calls.

It runs in threads and not on a device's queue: there, a command that waits for a user event would hold up
every other array, and pyopencl deadlocks when the event of such a copy is dropped.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from clmagic import text
from clmagic.errors import BindingError, LaunchError
from clmagic.runtime import waiting
from clmagic.runtime.progress import notice
from clmagic.runtime.session import is_done
from clmagic.runtime.settings import changes

_by_event: dict[int, PendingWork] = {}
_inside = threading.local()


def check_events(wait_for: object) -> list[cl.Event]:
    events = [wait_for] if isinstance(wait_for, cl.Event) else [] if wait_for is None else wait_for
    if not isinstance(events, list | tuple) or not all(isinstance(event, cl.Event) for event in events):
        raise BindingError(f"`wait_for` takes a list of pyopencl Events, not {text.brief(wait_for)}.")
    return list(events)


class PendingWork:
    """Calls `work` after the `gates` and after the earlier tasks of the `queues`, then completes `event`."""

    def __init__(
        self,
        queues: Sequence[TransferQueue],
        work: Callable[[], Any],
        gates: Sequence[cl.Event] = (),
        event: cl.UserEvent | None = None,
    ) -> None:
        self.future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self._gates = list(gates)
        self._earlier = [queue.tasks[-1] for queue in queues if queue.tasks]
        for queue in queues:
            queue.tasks.append(self)
        if event is not None:
            _by_event[event.int_ptr] = self
        changes.count += 1
        threading.Thread(target=self._run, args=(work, event), name="clmagic-transfer", daemon=True).start()

    @property
    def held(self) -> bool:
        """Whether it cannot start until the user completes an event."""
        for gate in self._gates:
            if not is_done(gate) and gate.command_type == cl.command_type.USER:
                ours = _by_event.get(gate.int_ptr)
                if ours is None or ours.held:
                    return True
        return any(task.held for task in self._earlier)

    def _run(self, work: Callable[[], Any], event: cl.UserEvent | None) -> None:
        _inside.task = self
        status, result, failure = cl.command_execution_status.COMPLETE, None, None
        try:
            concurrent.futures.wait([task.future for task in self._earlier])
            for gate in self._gates:
                with contextlib.suppress(cl.Error):
                    gate.wait()
                if gate.command_execution_status < 0:
                    raise LaunchError("A transfer was dropped, because an event in its `wait_for` failed.")
            result = work()
        except Exception as error:
            status, failure = cl.status_code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, error
        self._gates, self._earlier = [], []
        if event is not None:
            event.set_status(status)
            del _by_event[event.int_ptr]
        if failure is None:
            self.future.set_result(result)
        else:
            self.future.set_exception(failure)


class TransferQueue:
    """This holds the unfinished tasks of one array, oldest first."""

    def __init__(self) -> None:
        self.tasks: list[PendingWork] = []

    @property
    def held(self) -> bool:
        return bool(self.tasks) and not hasattr(_inside, "task") and self.tasks[-1].held

    def settle(self, *, wait_for_user_events: bool = True) -> None:
        """Wait for the tasks, and raise what one raised.

        Without `wait_for_user_events`, return at the first task that such an event holds up.
        """
        while self.tasks and not hasattr(_inside, "task"):
            task = self.tasks[0]
            if task.held:
                if not wait_for_user_events:
                    return
                if not waiting.for_all([task.future], 2):
                    notice("Waiting for a transfer that waits for a user event. Complete that event, or interrupt.")
            waiting.for_all([task.future])
            self.tasks.remove(task)
            task.future.result()


def transfer(
    queue: TransferQueue, work: Callable[[], None], context: cl.Context, blocking: bool, wait_for: object
) -> cl.Event:
    """Do `work` in its turn. The event completes when it is done."""
    gates, event = check_events(wait_for), cl.UserEvent(context)
    if blocking and not gates:
        queue.settle()
        work()
        event.set_status(cl.command_execution_status.COMPLETE)
    else:
        PendingWork([queue], work, gates, event)
        if blocking:
            queue.settle()
    return event
