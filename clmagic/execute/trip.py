"""The quickest way there and back: a kernel again, on host arrays that are used in place or are brief to copy."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np
import pyopencl as cl

from clmagic.execute.prepared import Arguments, PreparedKernel
from clmagic.memory import host
from clmagic.memory.pool import BufferPool
from clmagic.memory.staging import STAGE_FROM
from clmagic.memory.storage import COPIED, Holder, storage_of
from clmagic.memory.transfers import Commands
from clmagic.plan.plan import Plan
from clmagic.runtime import opencl, quirks, stops

_INLINE = 16 << 10  # bytes. Such an upload is quicker if it is not waited for, and a larger one slower.
Copy = tuple[str, cl.Buffer, np.ndarray, bool]  # a name, a buffer, its host array, and whether that is all zero


class RoundTrip:
    """It does what an Execution would, where that leaves every record of what is current as it is.

    `uses` has each array's index and its key in `ready_buffers`.
    """

    def __init__(self, plan: Plan, kernel: PreparedKernel, uses: Sequence[tuple[int, object]]) -> None:
        slots = {index: plan.slots[slot] for index, slot in kernel.arrays}
        self._arrays = [
            (index, use, slots[index], host.alignment_to_wrap(kernel.session, slots[index].align))
            for index, use in uses
        ]
        self._kernel, self._session = kernel, kernel.session
        self._pool = kernel.session.own(BufferPool)
        self._wraps_in_place = quirks.uses_host_pointer(kernel.session.device)

    def __call__(self, args: Sequence[Any], values: Arguments) -> list[Commands] | None:
        """Run to the end, on arguments that match their pattern. None if they need an Execution."""
        session, kernel, commands = self._session, self._kernel, []
        session.check()
        try:
            route = self._route(args)
        except cl.Error:  # which an Execution explains, after it has freed what it can
            return None
        if route is None:
            return None
        objects, uploads, downloads = route
        session.drain()  # a copy that waits behind an endless kernel could never be called off
        try:
            queue, device = session.work, session.device
            for name, buffer, array, blank in uploads:
                now = perf_counter()
                if blank:
                    event = opencl.clear_buffer(queue, buffer, 0, array.nbytes)
                else:
                    event = opencl.write_buffer(queue, buffer, array, 0, None, array.nbytes > _INLINE)
                commands.append(Commands("copy_in", name, device, now, (event,), 0 if blank else array.nbytes))
            now = perf_counter()
            commands.append(Commands("kernel", kernel.step.kernel, device, now, (kernel.enqueue(objects, values),)))
            session.drain()
            if len(downloads) > 1:
                with stops.uninterrupted():  # all arrays get their results, or none
                    self._download(queue, downloads, commands)
            elif downloads:
                self._download(queue, downloads, commands)
            for each in commands if uploads or downloads else ():
                each.events[0].wait()  # long done, but only this makes the event let go of its array
        except BaseException as error:
            session.leave((route, commands, args))
            if isinstance(error, cl.Error):
                raise session.explain(error) from None
            raise
        return commands

    def _download(self, queue: cl.CommandQueue, downloads: list[Copy], commands: list[Commands]) -> None:
        for name, buffer, array, _ in downloads:
            now, event = perf_counter(), opencl.read_buffer(queue, buffer, array, 0, None, True)
            commands.append(Commands("copy_out", name, self._session.device, now, (event,), array.nbytes))

    def _route(self, args: Sequence[Any]) -> tuple[Arguments, list[Copy], list[Copy]] | None:
        """The kernel's buffers, and the copies before it and after."""
        objects, uploads, downloads, waits = self._kernel.constants, [], [], False
        for index, use, slot, alignment in self._arrays:
            array, blank = args[index], False
            if isinstance(array, Holder):
                storage = storage_of(array)
                if use in (ready := storage.mirror.ready):
                    objects += index, ready[use]
                    continue
                if (use, COPIED) not in ready:
                    return None
                buffer, array = ready[use, COPIED], storage.array
                up, down = storage.copy_in, slot.written and storage.copy_out
                waits |= down
            else:
                if type(array) is not np.ndarray:
                    array, blank = array.array, True
                buffer = host.wrap_at(array, self._session, alignment) if alignment else None
                up = buffer is None or not self._wraps_in_place
                down, waits = up and slot.written, True
            if (up or down) and not 0 < array.nbytes < STAGE_FROM:
                return None
            if buffer is None:
                buffer = self._pool.take(array.nbytes)
            objects += index, buffer
            if up:
                uploads.append((slot.name, buffer, array, blank))
            if down:
                downloads.append((slot.name, buffer, array, blank))
        return (objects, uploads, downloads) if waits else None
