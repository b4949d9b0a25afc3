"""Keeps copies of what a launch may write, so that a fault changes no array."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from clmagic import text
from clmagic.errors import LaunchError
from clmagic.memory import host
from clmagic.memory.operand import Operand
from clmagic.memory.pool import BufferPool
from clmagic.plan.plan import Part, Plan
from clmagic.runtime import opencl
from clmagic.runtime.session import Session
from clmagic.runtime.settings import settings


class Undo:
    """Saves the written buffers that are users' own arrays, or `everything` that is written, to run it all again.

    `unsaved` names the arrays that it could not copy. If it is `off`, it copies none. With no `operands`, the launch
    runs on copies, so there is nothing to save.
    """

    def __init__(self, plan: Plan, operands: Sequence[Operand], *, everything: bool = False, off: bool = False) -> None:
        self._plan, self._operands, self._everything, self._off = plan, operands, everything, off
        self._modified = sorted(plan.modified) if operands else []
        # Each command puts one array back.
        self._on_devices: list[tuple[Session, Callable[[cl.CommandQueue], cl.Event]]] = []
        self._on_host: list[tuple[np.ndarray, np.ndarray]] = []
        self.unsaved: list[str] = []

    def save(self, session: Session, part: Part | None, buffers: Sequence[Any]) -> None:
        """Save what a part may write. Call this between its copy-in and its kernels."""
        for index in self._modified:
            slot, operand = self._plan.slots[index], self._operands[index]
            start, stop = self._plan.bytes_of(slot, part)
            on_device = self._everything or operand.lasts_on(session)
            # A pipeline copies out before the last part has been checked.
            sink = operand.sink if self._plan.pipelined and not slot.new else None
            if start == stop or not (on_device or sink is not None):
                continue
            if self._off:
                self.unsaved.append(slot.name)
                continue
            try:
                if on_device:
                    self._on_devices.append((session, _save_on_device(session, buffers[index], start, stop)))
                if sink is not None:
                    piece = host.as_bytes(sink)[start:stop]
                    self._on_host.append((piece, piece.copy()))
            except (MemoryError, cl.MemoryError):
                if slot.nbytes <= settings.guard_limit:
                    raise no_memory(slot.nbytes) from None
                self.unsaved.append(slot.name)

    def restore(self, patience: float = 60.0) -> None:
        """Put the arrays back. If the kernels do not end within `patience` seconds, that happens once they do."""
        for session, put_back in self._on_devices:
            session.enqueue(put_back)
        for session in {each[0] for each in self._on_devices}:
            session.flush()
            session.keep_while_busy(self)
            session.finishes(session.last, patience)
        for piece, saved in self._on_host:
            host.copy(piece, saved)


def _save_on_device(session: Session, memory: Any, start: int, stop: int) -> Callable[[cl.CommandQueue], cl.Event]:
    """Copy these bytes of a buffer, or a whole image, to a spare buffer. Return the command that copies them back."""
    if isinstance(memory, cl.Image):
        origin, region = (0, 0, 0), opencl.region_of(memory)
        spare = session.own(BufferPool).take(math.prod(region) * memory.element_size)
        session.enqueue(opencl.copy_image_to_buffer, memory, spare, origin, region, 0)
        return lambda queue: opencl.copy_buffer_to_image(queue, spare, memory, 0, origin, region)
    spare = session.own(BufferPool).take(stop - start)
    session.enqueue(opencl.copy_buffer, memory, spare, stop - start, start, 0)
    return lambda queue: opencl.copy_buffer(queue, spare, memory, stop - start, 0, start)


def no_memory(nbytes: int) -> LaunchError:
    return LaunchError(
        f"There is no memory for the guard's copy of {text.size(nbytes)}, so nothing was run.\n"
        "Free some, use smaller arrays, or lower `clmagic.settings.guard_limit`."
    )
