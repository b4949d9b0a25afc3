"""Repeats a launch whose arrays are all where it needs them, with nothing left to check but its numbers."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np
import pyopencl as cl

from clmagic.compiler import driver
from clmagic.execute.run import Run, Subject, history
from clmagic.launch import values
from clmagic.launch.job import Job
from clmagic.runtime.session import BACKLOG

_NUMBERS = frozenset({int, float, bool, *(np.dtype(code).type for code in "bBhHiIlLqQefd")})
_enqueue = cl.enqueue_nd_range_kernel


class Replay:
    """Valid for as long as it stays in `clock.replays`."""

    def __init__(
        self, job: Job, subject: Subject, order: Sequence[str], given: Sequence[Any], any_integers: bool
    ) -> None:
        session, step = job.sessions[0], job.plan.steps[0]
        self._session, self._subject, self._label = session, subject, job.options.label
        kernel = driver.binary(session, step.source).kernel(step.kernel)
        self._set, self._set_bytes = kernel.set_arg, kernel._set_arg_buf
        self._command = session.work, kernel, step.global_size, step.local_size, step.offset
        self._objects: list[tuple[int, Any]] = []
        self._numbers: list[tuple[int, int, Any]] = []
        self._fixed: list[tuple[int, Any]] = []  # arguments that must stay as they were
        for index, (param, arg) in enumerate(zip(job.calls[0].signature.params, step.args, strict=True)):
            position = order.index(param.name if param.name in order else f"{param.name}_")
            if arg.kind == "array":
                storage = job.entries[arg.value].storage
                assert storage is not None
                self._objects.append((index, storage.mirror.replicas[session].buffer))
                continue
            if arg.kind == "local":
                self._objects.append((index, cl.LocalMemory(arg.value)))
            else:
                self._numbers.append((index, position, struct.Struct(values.FORMATS[param._ctype.name]).pack))
            if arg.kind == "local" or (values.is_integer(param._ctype) and not any_integers):
                self._fixed.append((position, given[position]))

    @staticmethod
    def suits(job: Job) -> bool:
        plan, call = job.plan, job.calls[0]
        if plan.repeat > 1 or plan.swap or plan.parts or plan.prints or job.notes or job.is_empty:
            return False
        for entry in job.entries:
            storage = entry.storage
            if storage is None or storage.lent or entry.private or not entry.layout.as_is:
                return False
            if not storage.unified and (storage.copy_in or (entry.written and storage.copy_out and not storage.fast)):
                return False
        return all(
            arg.kind == "array" or (arg.kind in ("value", "local") and type(call.values[arg.name]) in _NUMBERS)
            for arg in plan.steps[0].args
        )

    def __call__(self, given: Sequence[Any]) -> Run | None:
        """The Run, or None if the arguments need a closer look."""
        began = perf_counter()
        for position, value in self._fixed:
            if given[position] != value:
                return None
        session = self._session
        with session.lock:
            try:
                for index, position, pack in self._numbers:
                    self._set_bytes(index, pack(given[position]))
                for index, memory in self._objects:
                    self._set(index, memory)
                session.last = event = _enqueue(*self._command)
            except (struct.error, OverflowError, cl.Error):
                return None
        run = Run(self._subject, began, (("kernel", self._subject.kernels[0], session, began, (event,), 0),))  # type: ignore[arg-type]
        run.label = self._label
        history.append(run)
        session.backlog += 1
        if session.backlog >= BACKLOG:
            session.pace()
        return run
