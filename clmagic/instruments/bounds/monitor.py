"""Owns the report buffer that a device's checked launches share.

It reads that once they have run, and can stop them.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from clmagic import text
from clmagic.errors import amend
from clmagic.execute.prepared import SERIALS
from clmagic.instruments.bounds import faults, findings
from clmagic.instruments.bounds.findings import Finding
from clmagic.language.rewrite.report import REPORT_BYTES, STOP_OFFSET, blank_report, status
from clmagic.memory import host
from clmagic.plan.plan import Plan, Step
from clmagic.runtime import opencl, quirks, stops, waiting
from clmagic.runtime.progress import notice_once
from clmagic.runtime.session import STOP_SECONDS, Session

_BLANK = np.frombuffer(blank_report(), np.uint8)
_ONE = np.ones(1, np.uint32).view(np.uint8)


class Ticket(NamedTuple):
    """A checked launch, as the monitor knows it. `device` is the index of this one among its devices.

    A caller that waits for the launch gives a list for its `notes`, and says itself what became of the arrays.
    """

    plan: Plan
    device: int
    kernels: int  # The launch enqueues this many.
    notes: list[str] | None = None


class Monitor:
    """One device's report. After a fault or a stop, every checked kernel does nothing until the report has been read.

    `halted` has the step that most recently faulted or was stopped, and what the report said of it.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._serial, self._is_blank = session, 0, True
        self._in_place = quirks.uses_host_pointer(session.device)
        self._data = host.aligned(REPORT_BYTES)
        self._data[:] = _BLANK
        flags = cl.mem_flags.USE_HOST_PTR if self._in_place else cl.mem_flags.COPY_HOST_PTR
        self.buffer = cl.Buffer(session.context, flags | cl.mem_flags.READ_WRITE, 0, self._data)
        self._beside = session.new_queue()  # It is made now, since a driver may not make one while a kernel runs.
        self.halted: tuple[Step, Finding] | None = None
        self._if_clean: list[Callable[[], None]] = []
        session.watch = self

    def expect(self, ticket: Ticket) -> int:
        """Note a launch, just before it is enqueued and with the session's lock held.

        Return its first kernel's serial.
        """
        if not self._is_blank:
            self._write(_BLANK, 0)
            self._is_blank = True
        serial = self._serial
        self._serial += ticket.kernels
        self._session.unverified.append((serial, ticket))
        return serial

    def if_clean(self, callback: Callable[[], None]) -> None:
        """Call it once the launches so far have run, unless any of them reports something."""
        self._if_clean.append(callback)

    def verify(self) -> None:
        if not self._session.unverified:
            return
        report, if_clean = self._read(), self._if_clean
        launches = self._take()
        halted, noted = status(report)
        if not (halted or noted):
            for callback in if_clean:
                callback()
            return
        self._is_blank = False
        if noted:
            _, ticket, step = _find(launches, noted)
            note = faults.division(step, findings.division(step.checks[ticket.device], step.kernel, report))
            notice_once(note) if ticket.notes is None else ticket.notes.append(note)
        if halted:
            position, ticket, step = _find(launches, halted)
            self.halted = step, _finding(ticket, step, report)
            error = faults.explain(ticket.plan, *self.halted)
            if ticket.notes is None:
                amend(error, faults.queued(step, position, len(launches)), faults.kept(_written(ticket)))
            raise error

    def stop(self) -> str:
        """End the launches that have not been verified, and return what to tell the user."""
        session = self._session
        if not session.unverified:
            return ""
        with stops.uninterrupted(), contextlib.suppress(cl.Error):
            launches, self.halted, self._is_blank = self._take(), None, False
            _, ticket = launches[-1]
            self.halted = ticket.plan.running[0], Finding("stopped")
            if self._in_place:
                self._data[STOP_OFFSET : STOP_OFFSET + 4] = _ONE
            else:
                self._write(_ONE, STOP_OFFSET, STOP_SECONDS)
            session.flush()
            if session.last is not None and not session.finishes(session.last, STOP_SECONDS):
                session.abandon(self)
                return f"{text.names(step.kernel for step in ticket.plan.running)} has been told to stop."
            if halted := status(report := self._read()).halted:
                _, ticket, step = _find(launches, halted)
                self.halted = step, _finding(ticket, step, report)
        assert self.halted is not None
        step, finding = self.halted
        said = (
            faults.stopped(step, finding)
            if finding.kind == "stopped"
            else faults.explain(ticket.plan, step, finding).args[0]
        )
        return said if ticket.notes is not None else f"{said}\n{faults.kept(_written(ticket))}"

    def _take(self) -> list[tuple[int, Ticket]]:
        launches, self._session.unverified, self._serial, self._if_clean = self._session.unverified, [], 0, []
        return launches

    def _read(self) -> bytes:
        if not self._in_place:
            try:
                opencl.read_buffer(self._beside, self.buffer, self._data, 0, None, True)
            except cl.Error as error:
                raise self._session.explain(error) from None
        return self._data.tobytes()

    def _write(self, data: np.ndarray, offset: int, timeout: float = math.inf) -> None:
        """Write to the report from another thread, since a driver may hold the call while a kernel runs."""
        write = functools.partial(opencl.write_buffer, self._beside, self.buffer, data, offset, None, True)
        waiting.beside(write, timeout)


def verify_queued(sessions: Iterable[Session]) -> None:
    """Wait for any checked launches that were only queued. A fault in one must keep the next launch from running."""
    for session in sessions:
        if session.unverified:
            session.drain()


def _find(launches: list[tuple[int, Ticket]], serial: int) -> tuple[int, Ticket, Step]:
    """Return the position of the launch that a serial belongs to, its ticket, and the step."""
    position = max(index for index, (first, _) in enumerate(launches) if first % SERIALS < serial)
    first, ticket = launches[position]
    steps = ticket.plan.running
    return position, ticket, steps[(serial - 1 - first) % len(steps)]


def _finding(ticket: Ticket, step: Step, report: bytes) -> Finding:
    finding = findings.finding(step.checks[ticket.device], step.kernel, report, step.global_size, step.offset)
    if finding.parameter and finding.space != "image" and ticket.plan.parts:
        # The report has the limits of one part's slice, and the user knows the whole array.
        slot = step.slot_of(finding.parameter)
        if slot is not None and finding.array == finding.parameter:
            whole = ticket.plan.slots[slot]
            return dataclasses.replace(finding, elements=whole.nbytes // whole.itemsize)
    return finding


def _written(ticket: Ticket) -> list[str]:
    return [ticket.plan.slots[slot].name for slot in sorted(ticket.plan.modified)]
