"""One run of a prepared launch on some arrays: copy in, kernels, copy out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from clmagic.errors import ClError
from clmagic.execute.prepared import PreparedLaunch
from clmagic.execute.run import seconds_of
from clmagic.memory import host
from clmagic.memory.operand import Operand
from clmagic.memory.overlap import Overlapped
from clmagic.memory.pool import BufferPool, free_spare_memory
from clmagic.memory.transfers import Commands, Transfers
from clmagic.plan.plan import Part
from clmagic.runtime import quirks
from clmagic.runtime.session import Arguments, Session

# Called once a part's arrays are on their way, with its buffers. Returns the serial of its first checked kernel.
BeforeKernels = Callable[[Session, Part | None, Sequence[Any]], int]


class Execution:
    """Moves one launch's arrays and enqueues its kernels. `operands` match the plan's slots.

    Use it in a `with` block, which after a failure keeps alive whatever the driver may still be touching.
    """

    def __init__(self, launch: PreparedLaunch, operands: Sequence[Operand]) -> None:
        self._launch, self._plan, self._work = launch, launch.plan, launch.work
        self._all = list(zip(launch.plan.slots, operands, strict=True))
        self._pairs = [pair for pair in self._all if not pair[1].is_idle]  # those that may need a copy or a record
        self._buffers: dict[Session, list[Any]] = {}
        self.kernels: list[Commands] = []
        self.transfers = Overlapped() if launch.plan.parts and launch.plan.pipelined else Transfers()

    def __enter__(self) -> Execution:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _stack: object) -> None:
        if error is None:
            return
        for session in self._launch.kernels:
            if isinstance(error, ClError | cl.Error):
                session.keep_while_busy(self)
            else:
                session.leave(self)
            if isinstance(error, cl.MemoryError):
                free_spare_memory(session)
        self.transfers.abandon(self)
        if isinstance(error, cl.Error):
            raise self._work[0][0].explain(error) from None

    def start(self, values: Arguments = (), before_kernels: BeforeKernels | None = None) -> None:
        """Copy in, and enqueue the kernels. A pipeline also starts to copy out."""
        plan, pairs, transfers = self._plan, self._pairs, self.transfers
        for session in self._launch.kernels:
            session.check()
            self._buffers[session] = [operand.buffer(session, slot.align) for slot, operand in self._all]
        for _, operand in pairs:
            operand.wait_for_kernels(None if plan.parts else self._work[0][0])
        if plan.parts:
            self._gather()
        overlapped = transfers if isinstance(transfers, Overlapped) else None
        started: list[Session] = []
        for session, part in self._work:
            for slot, operand in pairs:
                if slot.stride is not None or session not in started:
                    transfers.name = slot.name
                    operand.copy_in(session, *plan.bytes_of(slot, part), transfers)
            started.append(session)
            if overlapped:
                overlapped.before_kernels(session)
            serial = before_kernels(session, part, self._buffers[session]) if before_kernels else 0
            for slot, operand in pairs:
                if slot.written:
                    operand.mark_written(session, *plan.bytes_of(slot, part))
            self.kernels += self._launch.enqueue(session, part, self._buffers[session], values, serial)
            if overlapped:
                overlapped.after_kernels(session)
                self._copy_out(session, part)
            elif part is not None:
                session.flush()

    def run_again(self, launch: PreparedLaunch, values: Arguments) -> None:
        """Enqueue another build's kernels on the same buffers. Their times replace the first's."""
        self.kernels = [
            commands
            for session, part in self._work
            for commands in launch.enqueue(session, part, self._buffers[session], values)
        ]

    def kernel_seconds(self) -> float:
        """How long the kernels took, on the device that took longest. They must have ended."""
        return seconds_of(self.kernels)

    def is_compiling(self) -> bool:
        """Whether a driver that compiles at the launch has taken up one of the kernels, but has not started it."""
        return any(
            quirks.compiles_at_launch(each.device)
            and each.events[0].command_execution_status == cl.command_execution_status.SUBMITTED
            for each in self.kernels
        )

    def wait(self) -> None:
        for session in self._launch.kernels:
            session.drain()

    def finish(self) -> list[Commands]:
        """Wait, and copy out."""
        if not self.transfers.overlaps:
            for session, part in reversed(self._work):
                self._copy_out(session, part)
        self.wait()
        return self._conclude()

    def leave_running(self) -> list[Commands]:
        """Return without waiting, in place of `finish`. The arrays must all stay on one device."""
        self._work[0][0].flush()
        return self._conclude()

    def _conclude(self) -> list[Commands]:
        self.transfers.finish()
        for _, operand in self._pairs:
            operand.finish()
        if not self.transfers.commands:
            return self.kernels
        self._work[0][0].own(BufferPool).trim()
        return sorted([*self.transfers.commands, *self.kernels], key=lambda commands: commands.enqueued)

    def _gather(self) -> None:
        """Fetch what must cross between devices, before any of them is busy.

        Devices that need copies are moved to the end of the order, so that the others work meanwhile.
        """
        before = Transfers()
        for session, part in self._work:
            session.drain()
            for slot, operand in self._pairs:
                before.name = slot.name
                operand.gather(session, *self._plan.bytes_of(slot, part), before)
        self.transfers.commands += before.commands
        in_order = self.transfers.overlaps
        self._work = sorted(
            self._work, key=lambda work: work[1].start if in_order and work[1] else host.needs_copies(work[0])
        )

    def _copy_out(self, session: Session, part: Part | None) -> None:
        for slot, operand in self._pairs:
            if slot.written:
                self.transfers.name = slot.name
                operand.copy_out(session, *self._plan.bytes_of(slot, part), self.transfers, self.transfers.overlaps)
