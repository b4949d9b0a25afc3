"""The tracer as two instruments that share one build: one counts every access, and one logs those of some groups."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clmagic.instruments.instrument import BufferRequest, DeviceBuffer, HookMaker, Hooks, Instrument, Needs, StepBuild
from clmagic.instruments.trace import layout
from clmagic.plan.plan import Plan, Step
from clmagic.runtime.devices import Device

_STACK = 1 << 20  # With more bytes of counters than this in a group, a driver may run out of stack.
_UNKNOWN_GROUP = 32  # This stands for the size of a group that the driver chooses.


class Sample(NamedTuple):
    """The work-items of one step that are to be logged, by flat number, and how many events each has `room` for."""

    members: np.ndarray
    room: np.ndarray


class _Tracer(Instrument):
    def hooks(self, step: Step) -> HookMaker:
        return _hooks

    def _needs(self, builds: Sequence[StepBuild], buffers: Sequence[BufferRequest]) -> Needs:
        counters = [
            len(kernel.probes) * len(kernel.arrays) * math.prod(step.local_size or (_UNKNOWN_GROUP,))
            for step, kernel in builds
        ]
        return Needs.one_each(buffers)._replace(may_crash=8 * max(counters) > _STACK)


class AccessCounter(_Tracer):
    """Its reading has `layout.counts_in` for each step."""

    def needs(self, plan: Plan, builds: Sequence[StepBuild], device: Device) -> Needs:
        sizes = [layout.counting_words(kernel, math.prod(step.global_size)) for step, kernel in builds]
        return self._needs(builds, [BufferRequest("the trace", 4 * words, _start_counting) for words in sizes])

    def read(self, builds: Sequence[StepBuild], buffers: Sequence[DeviceBuffer]) -> list[tuple[list[int], np.ndarray]]:
        return [layout.counts_in(own.read(np.uint32), build.table) for build, own in zip(builds, buffers, strict=True)]


class AccessLogger(_Tracer):
    """Logs one Sample for each step. If it `skips_others`, the groups outside the samples do not run.

    For each step, its reading has the room's events, and how many events each member had, which may be more.
    """

    def __init__(self, samples: Sequence[Sample], skips_others: bool) -> None:
        self._samples, self._mode = samples, layout.SKIPPING if skips_others else layout.LOGGING

    def needs(self, plan: Plan, builds: Sequence[StepBuild], device: Device) -> Needs:
        buffers = []
        for build, sample in zip(builds, self._samples, strict=True):
            items = math.prod(build.step.global_size)
            start = functools.partial(_start_logging, self._mode, items, sample)
            buffers.append(BufferRequest("the trace", 4 * layout.logging_words(items, int(sample.room.sum())), start))
        return self._needs(builds, buffers)

    def read(self, builds: Sequence[StepBuild], buffers: Sequence[DeviceBuffer]) -> list[tuple[np.ndarray, np.ndarray]]:
        logs = []
        for build, (members, room), own in zip(builds, self._samples, buffers, strict=True):
            following, ends, events = layout.log_in(own.read(np.uint32), math.prod(build.step.global_size))
            logs.append((events, following[members] - (ends[members] - room)))
        return logs


def _start_counting(data: np.ndarray) -> None:
    layout.set_mode(data.view(np.uint32), layout.COUNTING)


def _start_logging(mode: int, items: int, sample: Sample, data: np.ndarray) -> None:
    layout.set_mode(words := data.view(np.uint32), mode)
    following, ends, _ = layout.log_in(words, items)
    ends[sample.members] = np.cumsum(sample.room)
    following[sample.members] = ends[sample.members] - sample.room


def _hooks(*arguments: Any) -> Hooks:
    """This runs in the worker, which alone may load libclang."""
    from clmagic.instruments.trace.hooks import TraceHooks

    return TraceHooks(*arguments)
