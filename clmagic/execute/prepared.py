"""A Plan's kernels, built and ready on their devices. Every launch of a user's kernel is one of theirs."""

from __future__ import annotations

import functools
import math
import struct
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pyopencl as cl
from cachetools import LRUCache, cached

from clmagic import text
from clmagic.compiler import driver
from clmagic.errors import LaunchError
from clmagic.execute import narrow_groups
from clmagic.memory.pool import BufferPool
from clmagic.memory.transfers import Commands
from clmagic.plan.plan import Part, Plan, Rotation, Step
from clmagic.runtime import opencl, progress
from clmagic.runtime.session import BACKLOG, Arguments, KernelCall, Session

Sides = Sequence[Sequence[Any]]  # Each slot's buffer in each round, until swapping has brought all back.
SERIALS = 2**32 - 1  # Each checked kernel gets a serial number from 1 to this, which its report names.

_UNTIMED_FROM = 16  # rounds, from which on only the first and the last are timed
_EXCHANGE_PIECE = 32 << 20
_REFUSALS = (
    cl.status_code.INVALID_WORK_GROUP_SIZE,
    cl.status_code.INVALID_WORK_ITEM_SIZE,
    cl.status_code.INVALID_GLOBAL_WORK_SIZE,
    cl.status_code.INVALID_GLOBAL_OFFSET,
    cl.status_code.OUT_OF_RESOURCES,
)


class PreparedKernel:
    """One step on one device. `constants` are the arguments that are the same at every launch."""

    def __init__(self, step: Step, session: Session, device: int, report: cl.Buffer | None, images: dict) -> None:
        shaped = narrow_groups.shaped(step, step.sources[device], session.device)
        self.step, self.session, self.range_of = step, session, functools.cache(shaped.range_of)
        with progress.compiling():
            self.kernel = driver.binary(session, shaped.source).kernel(step.kernel)
        self.constants: Arguments = ()
        self.values: Arguments = ()
        self.arrays = [(index, arg.value) for index, arg in enumerate(step.args) if arg.kind == "array"]
        self.images = [arg.value for arg in step.args if arg.kind == "image"]
        self._varying = [(index, arg) for index, arg in enumerate(step.args) if arg.kind in ("counter", "limits")]
        for index, (_, kind, value) in enumerate(step.args):
            if kind == "value":
                self.values += index, value
            elif kind == "local":
                self.constants += index, cl.LocalMemory(value)
            elif kind == "sampler":
                self.constants += index, session.own(_samplers)(*value)
            elif kind == "image":
                if value not in images:
                    images[value] = value.format.create(session)
                self.constants += index, images[value]
            elif kind in ("null", "report"):
                self.constants += index, report if kind == "report" else None

    def varying(self, part: Part | None, turn: int, serial: int) -> Arguments:
        """The arguments that change with each round: the counter, and a checked kernel's serial, given from 0."""
        values: Arguments = ()
        for index, (_, kind, value) in self._varying:
            is_counter = kind == "counter"
            values += (
                index,
                struct.pack(value[0], value[1] + turn)
                if is_counter
                else struct.pack("<I", serial % SERIALS + 1) + value[part],
            )
        return values

    def refusal(self, error: cl.Error) -> Exception:
        """The error to raise for a launch that the driver refused."""
        step, device = self.step, self.session.device
        if error.code not in _REFUSALS or step.local_size is None:
            return error
        limit = self.kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.cl)
        return LaunchError(
            f"{device.label} cannot run `{step.kernel}` over {text.extent(step.global_size)} with local size "
            f"{text.extent(step.local_size)} ({error}).\nThe kernel may need too many registers for so large "
            f"a group: try at most {limit} work-items in a group."
        )


class PreparedLaunch:
    """A plan's kernels on each of its devices. It holds no array.

    Making one builds whatever the driver could refuse, so that a refusal changes no data.

    `reports` has the buffer that checked kernels report to on each session.
    """

    def __init__(self, plan: Plan, sessions: Sequence[Session], reports: Mapping[Session, cl.Buffer] = {}) -> None:
        self.plan, self.work = plan, plan.work_on(sessions)
        self.kernels: dict[Session, list[PreparedKernel]] = {}
        self._images: dict[Session, dict[Any, cl.Image]] = {}
        for session in dict(self.work):
            session.check()
            _check_compiler(session, plan)
            images = self._images[session] = {}
            try:
                self.kernels[session] = [
                    PreparedKernel(step, session, sessions.index(session), reports.get(session), images)
                    for step in plan.running
                ]
            except cl.Error as error:
                raise session.explain(error) from None

    def enqueue(
        self, session: Session, part: Part | None, buffers: Sequence[Any], values: Arguments = (), serial: int = 0
    ) -> list[Commands]:
        """Enqueue all rounds of one part. `values` replace the scalars of a plan that has one step."""
        plan, kernels, commands = self.plan, self.kernels[session], []
        sides = _sides(plan, buffers) if plan.swap else [buffers]
        with session.lock:
            for position, kernel in enumerate(kernels):
                now = time.perf_counter()
                try:
                    event = self._launch(kernel, part, sides[0], values, 0, serial + position)
                except cl.Error as error:
                    raise kernel.refusal(error) from None
                commands.append(Commands("kernel", kernel.step.kernel, session.device, now, [event]))
            if plan.repeat > 1:  # timed apart from the first round, in which a driver may compile between kernels
                name, now = ", ".join(step.kernel for step in plan.steps), time.perf_counter()
                events = self._repeat(session, part, sides, values, serial)
                commands.append(Commands("kernel", name, session.device, now, events))
            for rotation in plan.rotations if plan.swap else ():
                _put_in_order(session, rotation, buffers, *plan.bytes_of(plan.slots[rotation.slots[0]], part))
            if self._images[session]:
                session.keep_while_busy(self)
        return commands

    def _launch(
        self, kernel: PreparedKernel, part: Any, buffers: Sequence[Any], values: Arguments, turn: int, serial: int
    ) -> cl.Event:
        session, objects = kernel.session, kernel.constants
        for index, slot in kernel.arrays:
            objects += index, buffers[slot]
        for image in kernel.images:
            if not turn or self.plan.slots[image.slot].written:
                image.format.fill(session.work, self._images[session][image], buffers[image.slot])
        values = (values or kernel.values) + kernel.varying(part, turn, serial)
        event = session.launch([(kernel.kernel, objects, values, kernel.range_of(part))])
        for image in kernel.images:
            if image.written:
                session.last = image.format.empty(session.work, self._images[session][image], buffers[image.slot])
        return event

    def _repeat(
        self, session: Session, part: Part | None, sides: Sides, values: Arguments, serial: int
    ) -> list[cl.Event]:
        """Enqueue the rounds after the first. Returns the first event and the last."""
        plan, kernels = self.plan, self.kernels[session]

        def whole_round(turn: int) -> list[cl.Event]:
            numbered = enumerate(kernels, serial + turn * len(kernels))
            side = sides[turn % len(sides)]
            return [self._launch(kernel, part, side, values, turn, number) for number, kernel in numbered]

        events = whole_round(1)
        first, turns = events[0], range(2, plan.repeat)
        # A kernel that no other step shares keeps its arguments, so only those that change need setting.
        if len(turns) > _UNTIMED_FROM and not plan.images and len({id(k.kernel) for k in kernels}) == len(kernels):
            self._untimed_rounds(session, part, sides, turns[:-1], serial)
            turns = turns[-1:]
        for turn in turns:
            events = whole_round(turn)
            session.pace(len(kernels) * plan.weight)
        return [first, events[-1]]

    def _untimed_rounds(self, session: Session, part: Any, sides: Sides, turns: range, serial: int) -> None:
        """Enqueue these rounds, setting only the swapped arrays and the arguments that change with each round."""
        kernels, swap, weight = self.kernels[session], self.plan.swap or (), self.plan.weight
        rounds = [
            [
                (
                    kernel.kernel,
                    tuple([each for index, slot in kernel.arrays if slot in swap for each in (index, side[slot])]),
                    kernel.varying if kernel.varying(part, 0, 0) else None,
                    kernel.range_of(part),
                    serial + position,
                )
                for position, kernel in enumerate(kernels)
            ]
            for side in sides
        ]

        def calls(some: range) -> Iterator[KernelCall]:
            for turn in some:
                for built, swapped, varying, extent, first in rounds[turn % len(rounds)]:
                    yield built, swapped, varying(part, turn, first + turn * len(kernels)) if varying else (), extent

        stretch = max(BACKLOG // (len(kernels) * weight), 1)
        for start in range(0, len(turns), stretch):
            session.launch(calls(some := turns[start : start + stretch]), timed=False)
            session.pace(len(some) * len(kernels) * weight)


@cached(LRUCache(64), key=lambda session, plan: (session.device, plan.ranges), lock=threading.Lock())
def _check_compiler(session: Session, plan: Plan) -> None:
    """The test writes a file, so it is skipped where the driver has nothing new to compile."""
    session.check_compiler()


def _sides(plan: Plan, buffers: Sequence[Any]) -> Sides:
    sides = [list(buffers) for _ in range(math.lcm(*[len(rotation.slots) for rotation in plan.rotations]))]
    for turn, side in enumerate(sides):
        for rotation in plan.rotations:
            for slot, holder in zip(rotation.slots, rotation.after(rotation.lead + turn), strict=True):
                side[slot] = buffers[holder]
    return sides


def _put_in_order(session: Session, rotation: Rotation, buffers: Sequence[Any], start: int, stop: int) -> None:
    """After swapping, an array's data may lie in another's buffer. Move each back into its own."""
    holders = dict(zip(rotation.slots, rotation.after(rotation.turns), strict=True))
    for slot in rotation.slots:
        if (holder := holders.pop(slot)) != slot:
            _exchange(session, buffers[slot], buffers[holder], start, stop)
            holders = {other: holder if at == slot else at for other, at in holders.items()}


def _exchange(session: Session, one: cl.Buffer, other: cl.Buffer, start: int, stop: int) -> None:
    spare = session.own(BufferPool).take(min(stop - start, _EXCHANGE_PIECE))
    for at in range(start, stop, _EXCHANGE_PIECE):
        nbytes = min(stop - at, _EXCHANGE_PIECE)
        for source, target, read_at, write_at in ((one, spare, at, 0), (other, one, at, at), (spare, other, 0, at)):
            session.last = opencl.copy_buffer(session.work, source, target, nbytes, read_at, write_at)
    session.keep_while_busy(spare)


def _samplers(session: Session) -> Callable[..., cl.Sampler]:
    """Makes samplers that last as long as the session, since PoCL does not keep one alive for a queued launch."""
    return functools.cache(functools.partial(cl.Sampler, session.context))
