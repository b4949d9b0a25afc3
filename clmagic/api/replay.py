"""Repeats a launch that has been checked once, looking only at what can differ between calls."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from clmagic.binding import values
from clmagic.binding.arrays import Entry
from clmagic.binding.job import Job
from clmagic.compiler import driver
from clmagic.execute.run import Bare, Run, Subject, history
from clmagic.memory import host
from clmagic.memory.pool import BufferPool
from clmagic.memory.staging import STAGE_FROM
from clmagic.runtime import quirks
from clmagic.runtime.session import BACKLOG, Session

_NUMBERS = frozenset({int, float, bool, *(np.dtype(code).type for code in "bBhHiIlLqQefd")})
_enqueue, _write, _read = cl.enqueue_nd_range_kernel, cl._cl._enqueue_write_buffer, cl._cl._enqueue_read_buffer
_new, _record = object.__new__, history.append
_IN_PLACE = {True: cl.mem_flags.READ_WRITE, False: cl.mem_flags.READ_ONLY}


class _Plain(NamedTuple):
    """A NumPy argument, which may be another array on each call."""

    parameter: int
    position: int
    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    align: int
    written: bool


def _flow(entry: Entry) -> tuple[bool, bool]:
    """Whether every launch uploads a ClArray, and whether it downloads it."""
    storage = entry.storage
    assert storage is not None
    return storage.copy_in and not storage.fast, entry.written and storage.copy_out and not storage.fast


def _suits(entry: Entry, session: Session) -> bool:
    if entry.layout is None or entry.private or not entry.layout.as_is or not entry.array.flags.c_contiguous:
        return False
    if entry.storage is not None:
        return not entry.storage.lent and (not any(_flow(entry)) or 0 < entry.nbytes < STAGE_FROM)
    if type(entry.value) is not np.ndarray or not entry.nbytes:
        return False
    return entry.nbytes < STAGE_FROM if host.copies(session) else quirks.uses_host_pointer(session.device)


class Replay:
    """Valid for as long as it stays in `clock.replays`."""

    @staticmethod
    def suits(job: Job) -> bool:
        plan, call = job.plan, job.calls[0]
        if plan.repeat > 1 or plan.swap or plan.parts or plan.prints or job.notes or job.is_empty:
            return False
        args = plan.steps[0].args
        arrays = sum(arg.kind == "array" for arg in args)
        numbers = sum(arg.kind in ("value", "local") and type(call.values[arg.name]) in _NUMBERS for arg in args)
        return (
            arrays + numbers == len(args)
            and arrays == len(job.entries)
            and all(_suits(entry, job.sessions[0]) for entry in job.entries)
        )

    def __init__(
        self, job: Job, subject: Subject, order: Sequence[str], given: Sequence[Any], any_integers: bool
    ) -> None:
        """`order` names the `given` arguments. Without `any_integers`, new ones are for the guard to see."""
        session, step = job.sessions[0], job.plan.steps[0]
        self._session, self._subject, self._label, self._name = session, subject, job.options.label, step.kernel
        self._about = subject, self._label, session
        self._acquire, self._release = session.lock.acquire, session.lock.release
        kernel = driver.binary(session, step.source).kernel(step.kernel)
        self._set, self._set_bytes = kernel.set_arg, kernel._set_arg_buf
        self._command = session.work, kernel, step.global_size, step.local_size, step.offset
        self._objects: list[tuple[int, Any]] = []
        self._numbers: list[tuple[int, int, Any]] = []
        self._fixed: list[tuple[int, Any]] = []  # arguments that must stay as they were
        self._plain: list[_Plain] = []
        self._held: list[tuple[np.ndarray, bool]] = []  # the ClArrays' host arrays, and whether they are written
        self._copies: tuple[list[Any], list[Any]] = [], []  # of ClArrays, in and out: name, buffer, array
        self._pool = session.own(BufferPool) if host.copies(session) else None
        for index, (param, arg) in enumerate(zip(job.calls[0].signature.params, step.args, strict=True)):
            position = order.index(param.name if param.name in order else f"{param.name}_")
            if arg.kind == "array":
                self._add_array(index, position, job.entries[arg.value])
                continue
            if arg.kind == "local":
                self._objects.append((index, cl.LocalMemory(arg.value)))
            else:
                self._numbers.append((index, position, struct.Struct(values.FORMATS[param._ctype.name]).pack))
            if arg.kind == "local" or (values.is_integer(param._ctype) and not any_integers):
                self._fixed.append((position, given[position]))
        self._moves = bool(self._plain or any(self._copies))

    def _add_array(self, index: int, position: int, entry: Entry) -> None:
        array = entry.array
        if entry.storage is None:
            self._plain.append(
                _Plain(index, position, entry.name, array.dtype, array.shape, entry.align, entry.written)
            )
            return
        buffer = entry.storage.mirror.replicas[self._session].buffer
        self._objects.append((index, buffer))
        self._held.append((array, entry.written))
        for copies, flows in zip(self._copies, _flow(entry), strict=True):
            copies += [(entry.name, buffer, array)] if flows else []

    def run(self, given: Sequence[Any]) -> Run | None:
        """The Run, or None if the arguments need a closer look."""
        began = perf_counter()
        for position, value in self._fixed:
            if given[position] != value:
                return None
        if self._moves:
            return self._round_trip(given, began)
        session = self._session
        self._acquire()  # quicker than `with`
        try:
            for index, position, pack in self._numbers:
                self._set_bytes(index, pack(given[position]))
            for index, memory in self._objects:
                self._set(index, memory)
            session.last = event = _enqueue(*self._command)
        except (struct.error, OverflowError, cl.Error):
            return None
        finally:
            self._release()
        run = _new(Bare)
        run._facts = self._about, began, event
        _record(run)
        session.backlog += 1
        if session.backlog >= BACKLOG:
            session.pace()
        return run

    def _are_as_before(self, given: Sequence[Any]) -> bool:
        seen = self._held.copy()
        for _, position, _, dtype, shape, align, written in self._plain:
            array = given[position]
            flags = array.flags
            if (
                array.dtype != dtype
                or array.shape != shape
                or not flags.c_contiguous
                or (written and not flags.writeable)
            ):
                return False
            if self._pool is None and not (
                flags.aligned if align <= dtype.alignment else host.address(array) % align == 0
            ):
                return False
            for other, other_written in seen:
                if (written or other_written) and np.may_share_memory(array, other):
                    return False
            seen.append((array, written))
        return True

    def _round_trip(self, given: Sequence[Any], began: float) -> Run | None:
        if not self._are_as_before(given):
            return None
        session, pool, queue = self._session, self._pool, self._command[0]
        objects, ins, outs = self._objects.copy(), self._copies[0].copy(), self._copies[1].copy()
        try:
            numbers = [(index, pack(given[position])) for index, position, pack in self._numbers]
        except (struct.error, OverflowError):
            return None
        session.drain()
        entries: list[Any] = []
        try:
            for index, position, name, _, _, _, written in self._plain:
                array = given[position]
                if pool is None:
                    buffer = cl.Buffer(session.context, cl.mem_flags.USE_HOST_PTR | _IN_PLACE[written], 0, array)
                else:
                    buffer = pool.take(array.nbytes)
                    ins.append((name, buffer, array))
                    outs += ins[-1:] if written else []
                objects.append((index, buffer))
            for name, buffer, array in ins:
                entries.append(
                    (
                        "copy_in",
                        name,
                        session,
                        perf_counter(),
                        (_write(queue, buffer, array, 0, None, True),),
                        array.nbytes,
                    )
                )
            with session.lock:
                for index, data in numbers:
                    self._set_bytes(index, data)
                for index, memory in objects:
                    self._set(index, memory)
                now = perf_counter()
                session.last = event = _enqueue(*self._command)
            entries.append(("kernel", self._name, session, now, (event,), 0))
            session.drain()
            for name, buffer, array in outs:
                entries.append(
                    (
                        "copy_out",
                        name,
                        session,
                        perf_counter(),
                        (_read(queue, buffer, array, 0, None, True),),
                        array.nbytes,
                    )
                )
            for entry in entries if ins or outs else ():
                entry[4][0].wait()  # long done, but only this makes the event let go of its array
        except BaseException as error:
            session.abandon((objects, entries))
            if isinstance(error, cl.Error):
                raise session.explain(error) from None
            raise
        run = Run(self._subject, began, entries, self._label)
        run._wall = perf_counter() - began
        history.append(run)
        return run
