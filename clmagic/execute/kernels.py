"""Enqueues a plan's kernels on one device: chains, repeats, swaps and images."""

from __future__ import annotations

import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from clmagic import text
from clmagic.compiler import driver
from clmagic.errors import LaunchError
from clmagic.memory.pool import BufferPool
from clmagic.memory.transfers import Entry
from clmagic.plan.plan import Part, Plan, Step
from clmagic.runtime.session import BACKLOG, Session

# Told of each step's first launch: before it with no event, then with its event.
Watcher = Callable[[int, Session, "cl.Event | None"], None]

_HURRY_FROM = 16  # rounds
_EXCHANGE_PIECE = 32 << 20
_REFUSALS = (
    cl.status_code.INVALID_WORK_GROUP_SIZE,
    cl.status_code.INVALID_WORK_ITEM_SIZE,
    cl.status_code.INVALID_GLOBAL_WORK_SIZE,
    cl.status_code.INVALID_GLOBAL_OFFSET,
    cl.status_code.OUT_OF_RESOURCES,
)


class Kernels:
    """Making one builds and allocates whatever could be refused, so that a refusal changes no data."""

    def __init__(self, plan: Plan, session: Session, buffers: Sequence[cl.MemoryObject]) -> None:
        self.plan, self.session, self.buffers = plan, session, buffers
        self._kernels = [driver.binary(session, step.source).kernel(step.kernel) for step in plan.steps]
        self._objects: dict[Any, Any] = {}  # images and samplers, by their Arg's value
        self._filled: set[Any] = set()
        self._has_images = False
        for step in plan.steps:
            for _, kind, value in step.args:
                if kind == "image" and value not in self._objects:
                    self._objects[value] = value[1].create(session)
                    self._has_images = True
                elif kind == "sampler":
                    self._objects[value] = cl.Sampler(session.context, *value)

    @property
    def holds_objects(self) -> bool:
        """It must outlive its kernels."""
        return bool(self._objects)

    def enqueue(self, part: Part | None, watcher: Watcher | None = None) -> list[Entry]:
        plan, session = self.plan, self.session
        todo = [
            (index, step, self._kernels[index], *_range(step, part))
            for index, step in enumerate(plan.steps)
            if 0 not in step.global_size
        ]
        entries = []
        with session.lock:
            for index, step, kernel, size, offset in todo:
                if watcher:
                    watcher(index, session, None)
                now = time.perf_counter()
                try:
                    event = self._launch(step, kernel, size, offset, self.buffers, 0)
                except cl.Error as error:
                    raise self._refusal(step, kernel, error) from None
                entries.append(Entry("kernel", step.kernel, session, now, [event]))
                if watcher:
                    watcher(index, session, event)
            if plan.repeat > 1 and todo:
                # Timed apart from the first round, in which a driver may compile between kernels.
                now = time.perf_counter()
                entries.append(
                    Entry("kernel", ", ".join(s.kernel for s in plan.steps), session, now, self._repeat(todo))
                )
            if plan.swap and plan.swaps % 2:
                self._exchange(*plan.swap, *plan.bytes_of(plan.slots[plan.swap[0]], part))
        return entries

    def _launch(
        self, step: Step, kernel: cl.Kernel, size: Any, offset: Any, buffers: Sequence[Any], turn: int
    ) -> cl.Event:
        session = self.session
        queue = session.work
        for index, (_, kind, value) in enumerate(step.args):
            if kind == "array":
                kernel.set_arg(index, buffers[value])
            elif kind == "value":
                kernel._set_arg_buf(index, value)
            elif kind == "counter":
                kernel._set_arg_buf(index, struct.pack(value, turn))
            elif kind == "local":
                kernel.set_arg(index, cl.LocalMemory(value))
            else:
                kernel.set_arg(index, self._objects[value])
                if kind == "image" and (value not in self._filled or self.plan.slots[value[0]].written):
                    value[1].fill(queue, self._objects[value], buffers[value[0]])
                    self._filled.add(value)
        session.last = event = cl.enqueue_nd_range_kernel(queue, kernel, size, step.local_size, offset)
        if self._has_images:
            for _, kind, value in step.args:
                if kind == "image" and value[2]:
                    session.last = value[1].empty(queue, self._objects[value], buffers[value[0]])
        return event

    def _repeat(self, todo: list[Any]) -> list[cl.Event]:
        """Enqueue the rounds after the first. Returns the first event and the last."""
        plan = self.plan
        sides = [list(self.buffers), list(self.buffers)]
        if plan.swap:
            a, b = plan.swap
            sides[1][a], sides[1][b] = sides[0][b], sides[0][a]

        def one_round(turn: int) -> list[cl.Event]:
            return [self._launch(step, kernel, size, at, sides[turn & 1], turn) for _, step, kernel, size, at in todo]

        events = one_round(1)
        first, turns = events[0], range(2, plan.repeat)
        # A kernel that no other step shares keeps its arguments, so only those that change need setting.
        if len(turns) > _HURRY_FROM and not self._has_images and len({id(each[2]) for each in todo}) == len(todo):
            self._hurry(todo, sides, turns[:-1])
            turns = turns[-1:]
        for turn in turns:
            events = one_round(turn)
            if not turn % BACKLOG:
                self.session.pace()
        return [first, events[-1]]

    def _hurry(self, todo: list[Any], sides: list[list[Any]], turns: range) -> None:
        session, swap, enqueue = self.session, self.plan.swap or (), cl.enqueue_nd_range_kernel
        rounds = [
            [
                (
                    kernel.set_arg,
                    [(i, side[a.value]) for i, a in enumerate(step.args) if a.kind == "array" and a.value in swap],
                    [(kernel, i, struct.Struct(a.value).pack) for i, a in enumerate(step.args) if a.kind == "counter"],
                    (session.untimed, kernel, size, step.local_size, offset),
                )
                for _, step, kernel, size, offset in todo
            ]
            for side in sides
        ]
        session.work.flush()
        cl.enqueue_barrier(session.untimed, wait_for=[session.last])
        for start in range(turns.start, turns.stop, BACKLOG):
            for turn in range(start, min(start + BACKLOG, turns.stop)):
                for set_arg, swapped, counters, command in rounds[turn & 1]:
                    for index, buffer in swapped:
                        set_arg(index, buffer)
                    for kernel, index, pack in counters:
                        kernel._set_arg_buf(index, pack(turn))
                    session.last = enqueue(*command)
            session.untimed.flush()
            session.pace()
        cl.enqueue_barrier(session.work, wait_for=[session.last])

    def _exchange(self, one: int, other: int, start: int, stop: int) -> None:
        """After an odd number of swaps, each array's data lies in the other's buffer."""
        queue, a, b = self.session.work, self.buffers[one], self.buffers[other]
        spare = self._objects["spare"] = self.session.own(BufferPool).take(min(stop - start, _EXCHANGE_PIECE))
        for at in range(start, stop, _EXCHANGE_PIECE):
            nbytes = min(stop - at, _EXCHANGE_PIECE)
            for source, target, read_at, write_at in ((a, spare, at, 0), (b, a, at, at), (spare, b, 0, at)):
                self.session.last = cl._cl._enqueue_copy_buffer(queue, source, target, nbytes, read_at, write_at)

    def _refusal(self, step: Step, kernel: cl.Kernel, error: cl.Error) -> Exception:
        if error.code not in _REFUSALS or step.local_size is None:
            return error
        device = self.session.device
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.cl)
        return LaunchError(
            f"{device.label} cannot run `{step.kernel}` over {text.extent(step.global_size)} with local size "
            f"{text.extent(step.local_size)} ({error}).\nThe kernel may need too many registers for so large "
            f"a group: try at most {limit} work-items in a group."
        )


def _range(step: Step, part: Part | None) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
    if part is None:
        return step.global_size, step.offset
    across = step.global_size[:-1]
    return (*across, part.stop - part.start), (*(0 for _ in across), part.start)
