"""Runs a Plan: copy in, kernels, copy out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pyopencl as cl

from clmagic.errors import ClError
from clmagic.execute.kernels import Kernels, Watcher
from clmagic.execute.pipeline import Overlapped
from clmagic.execute.run import Span, measure
from clmagic.memory import host
from clmagic.memory.operand import Operand
from clmagic.memory.pool import BufferPool, give_back
from clmagic.memory.transfers import Entry, Traffic
from clmagic.plan.plan import Part, Plan
from clmagic.runtime.session import BACKLOG, Session

_UNREAD_EVENTS = 256  # that a Run may hold


class Outcome(NamedTuple):
    spans: list[Span]
    unfinished: list[Entry]  # whose times are read when someone asks: kernels may still be running


def execute(
    plan: Plan,
    operands: Sequence[Operand],
    sessions: Sequence[Session],
    began: float,
    watcher: Watcher | None = None,
) -> Outcome:
    """`operands` match the plan's slots, and `began` is the time that spans count from."""
    launch = _Launch(plan, operands, sessions, watcher)
    for session in launch.sessions:
        session.check()
    try:
        return launch.run(began)
    except BaseException as error:
        for session in launch.sessions:
            if isinstance(error, ClError | cl.Error):
                session.keep_while_busy(launch)
            else:
                session.abandon(launch)
            if isinstance(error, cl.MemoryError):
                give_back(session)
        launch.traffic.abandon(launch)
        if isinstance(error, cl.Error):
            raise launch.sessions[0].explain(error) from None
        raise


class _Launch:
    def __init__(
        self, plan: Plan, operands: Sequence[Operand], sessions: Sequence[Session], watcher: Watcher | None
    ) -> None:
        self.plan, self.operands, self.all_sessions, self.watcher = plan, operands, sessions, watcher
        self.work = plan.work_on(sessions)
        self.sessions = list(dict.fromkeys([session for session, _ in self.work]))
        self.traffic = Overlapped() if plan.parts and plan.pipelined else Traffic()
        self.kernels: dict[Session, Kernels] = {}

    def run(self, began: float) -> Outcome:
        plan, traffic = self.plan, self.traffic
        pairs = list(zip(plan.slots, self.operands, strict=True))
        for session in self.sessions:
            session.own(BufferPool).trim()
            self.kernels[session] = Kernels(plan, session, [o.buffer(session, slot.align) for slot, o in pairs])
        for operand in self.operands:
            if operand.mirror.kept:
                operand.quiet(None if plan.parts else self.sessions[0])
        if plan.parts:
            self._gather()
        entries: list[Entry] = []
        overlapped = traffic if isinstance(traffic, Overlapped) else None
        whole: set[tuple[Session, int]] = set()
        for session, part in self.work:
            for index, (slot, operand) in enumerate(pairs):
                if slot.stride is not None or (session, index) not in whole:
                    whole.add((session, index))
                    traffic.name = slot.name
                    operand.copy_in(session, *plan.bytes_of(slot, part), traffic)
            if overlapped:
                overlapped.before_kernels(session)
            for slot, operand in pairs:
                if slot.written:
                    operand.mark_written(session, *plan.bytes_of(slot, part))
            entries += self.kernels[session].enqueue(part, self.watcher)
            if overlapped:
                overlapped.after_kernels(session)
                self._copy_out(part, eager=True)
            elif part is not None:
                session.work.flush()
        if not (plan.parts or plan.prints or plan.waits) and all([operand.resident for operand in self.operands]):
            return self._leave_running(entries, began)
        if not overlapped:
            for _, part in reversed(self.work):
                self._copy_out(part, eager=False)
        for session in self.sessions:
            session.drain()
        traffic.finish()
        everything = sorted([*traffic.entries, *entries], key=lambda entry: entry.enqueued)
        if (
            len(self.all_sessions) == 1
            and not plan.waits
            and sum([len(e.events) for e in everything]) <= _UNREAD_EVENTS
        ):
            for entry in traffic.entries:
                for event in entry.events:
                    event.wait()  # long done, but only this makes the event let go of its array
            return Outcome([], everything)
        return Outcome(measure(everything, self.all_sessions, began), [])

    def _gather(self) -> None:
        """Fetch what must cross between devices before any of them is busy, and start those that copy last."""
        before = Traffic()
        for session, part in self.work:
            session.drain()
            for slot, operand in zip(self.plan.slots, self.operands, strict=True):
                before.name = slot.name
                operand.gather(session, *self.plan.bytes_of(slot, part), before)
        self.traffic.entries += before.entries
        self.work.sort(key=lambda work: work[1].start if self.plan.pipelined and work[1] else host.copies(work[0]))

    def _copy_out(self, part: Part | None, eager: bool) -> None:
        for slot, operand in zip(self.plan.slots, self.operands, strict=True):
            if slot.written:
                self.traffic.name = slot.name
                operand.copy_out(*self.plan.bytes_of(slot, part), self.traffic, eager)

    def _leave_running(self, entries: list[Entry], began: float) -> Outcome:
        session = self.sessions[0]
        session.work.flush()
        self.traffic.finish()
        if self.kernels[session].holds_objects:
            session.keep_while_busy(self.kernels)
        session.backlog += len(entries)
        if session.backlog >= BACKLOG:
            session.pace()
        return Outcome(measure(self.traffic.entries, self.all_sessions, began), entries)
