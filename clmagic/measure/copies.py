"""Jobs that work on copies, so that measuring changes none of the user's arrays."""

from __future__ import annotations

import copy
import dataclasses

import numpy as np
import pyopencl as cl

from clmagic.binding import foreign
from clmagic.binding.arrays import Entry, Fresh
from clmagic.binding.job import Job
from clmagic.binding.layouts import Layout
from clmagic.errors import BindingError
from clmagic.memory import host
from clmagic.runtime.session import Session


def on_copies(job: Job, *, outputs: bool = True) -> Job:
    """The same launch on plain NumPy arrays: each entry's `array` has its result afterwards, and its `value`
    is still the user's. Without `outputs`, the new arrays of `-o` are not copied, and so receive results.
    """
    new = [] if outputs else [v.array for call in job.calls for v in call.values.values() if isinstance(v, Fresh)]
    entries = [
        entry if any(np.may_share_memory(entry.array, array) for array in new) else _stand_in(entry, job.sessions[0])
        for entry in job.entries
    ]
    return dataclasses.replace(job, entries=entries, balancer=None)


def contents(job: Job) -> list[np.ndarray]:
    """The bytes that the kernels would find in each slot of a job `on_copies`, safe from its running."""
    return [entry.operand().peek().copy() if entry.returns else entry.operand().peek() for entry in job.entries]


def _stand_in(entry: Entry, session: Session) -> Entry:
    twin = copy.copy(entry)
    twin.storage = twin.memory = None
    if entry.layout is None:
        twin.array = _download(entry, session)
        twin.layout = Layout(twin.array, twin.array.dtype)
        return twin
    values = entry.array
    if entry.storage is not None:
        values = entry.storage.peek()
    elif not entry.returns:
        return entry
    if entry.returns:
        values, original = host.zeros(values.shape, values.dtype), values
        if not entry.blank:
            values[...] = original
    twin.array, twin.layout = values, entry.layout.of(values)
    return twin


def _download(entry: Entry, session: Session) -> np.ndarray:
    value = entry.value
    if isinstance(value, cl.Image):
        raise BindingError(
            f"`{entry.name}` is a pyopencl Image, which cannot be copied for measuring. "
            "Pass a NumPy array or a clmagic.Image."
        )
    array = host.zeros(value.shape, value.dtype) if foreign.is_array(value) else host.aligned(value.size)
    session.drain()
    try:
        if array.size:
            cl.enqueue_copy(session.queue, array, entry.memory)
    except cl.Error as error:
        raise BindingError(
            f"`{entry.name}` cannot be copied for measuring ({error}). Pass a buffer that the host may read."
        ) from None
    return array
