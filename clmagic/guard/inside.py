"""The requests that a worker serves."""

from __future__ import annotations

import os
import time
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from clmagic.compiler import signature
from clmagic.compiler.source import Source
from clmagic.errors import DeviceError
from clmagic.execute.executor import execute
from clmagic.execute.run import Span
from clmagic.guard import fences
from clmagic.guard.fences import Fenced, Place, Zoned
from clmagic.guard.rehearsal import rehearse
from clmagic.memory.operand import Operand
from clmagic.memory.pool import give_back
from clmagic.plan.plan import Plan
from clmagic.runtime import quirks, system
from clmagic.runtime.devices import DeviceKey, device_by_key
from clmagic.runtime.selection import resolve
from clmagic.runtime.session import Session
from clmagic.runtime.settings import settings
from clmagic.worker import protocol


class Request(NamedTuple):
    """A launch whose arrays lie in the shared block, each at its place."""

    plan: Plan
    places: list[Place]
    blank: frozenset[int]  # slots that are all zero
    handle: int | str
    size: int
    devices: list[DeviceKey]
    zero_copy: bool
    timed: bool
    elapsed: float  # since the user's call


_sentry = fences.Sentry()
_used: set[Session] = set()
_kept: dict[str, tuple[object, object]] = {}  # mappings, which are slow to make for large arrays


def _session(key: DeviceKey) -> Session:
    _used.add(session := resolve(device_by_key(key))[0])
    return session


def describe(key: DeviceKey, source: Source) -> signature.Description:
    return signature.describe(_session(key), source)


def rest() -> None:
    """Give back the memory that large launches have left behind."""
    _kept.clear()
    _sentry.fences = ()
    for session in _used:
        give_back(session)


def open_block(request: Request) -> tuple[np.ndarray, list[np.ndarray]]:
    """The shared block, and each slot's bytes in it."""
    key = request.handle, request.size
    if _kept.get("block", (None,))[0] != key:
        _kept["block"] = key, np.frombuffer(system.attach(*key), np.uint8)
    block = _kept["block"][1]
    assert isinstance(block, np.ndarray)
    return block, fences.arrays_in(block, request.plan.slots, request.places)


def tell_progress(timed: bool, step: int, session: Session, event: cl.Event | None) -> None:
    """Keep the parent informed, so that it can name the kernel and time it without its compilation."""
    if event is None:
        protocol.send("step", step)
    if not timed or (event is None) != quirks.runs_at_enqueue(session.device):
        return
    if event is not None and quirks.compiles_at_launch(session.device):
        session.work.flush()
        while event.command_execution_status > cl.command_execution_status.RUNNING:
            time.sleep(0.001)
    protocol.send("running")


def run(request: Request) -> list[Span]:
    began = time.perf_counter() - request.elapsed
    if settings.zero_copy != request.zero_copy:
        settings.zero_copy = request.zero_copy
    sessions = [_session(key) for key in request.devices]
    block, arrays = open_block(request)
    if any(map(fences.can_fence, sessions)):
        _raise_fences(request, block)
    else:
        _sentry.fences = ()
    if len(request.plan.parts) > 1:
        rehearse(request.plan, arrays, lambda trial: _run(trial, arrays, sessions, began, request.timed))
    return _run(request.plan, arrays, sessions, began, request.timed, request.blank)


def _raise_fences(request: Request, block: np.ndarray) -> None:
    key = [(slot.nbytes, slot.written) for slot in request.plan.slots], request.places, request.size
    if not _sentry.fences or _kept["fences"][0] != key:
        _kept["fences"] = key, None
        pairs = enumerate(zip(request.plan.slots, request.places, strict=True))
        _sentry.fences = [Fenced(int(request.handle), index, slot, place) for index, (slot, place) in pairs]
    for fence in _sentry.fences:
        fence.arm(block)


def _run(
    plan: Plan,
    arrays: Sequence[np.ndarray],
    sessions: Sequence[Session],
    began: float,
    timed: bool,
    blank: Container[int] = (),
) -> list[Span]:
    operands = [Operand.on(arrays[index], slot.written, index in blank) for index, slot in enumerate(plan.slots)]
    zones: list[Zoned] = []
    images = plan.images
    in_turn = len(plan.steps) > 1 and not plan.parts

    def inspect() -> None:
        _sentry.report()
        if stray := next(filter(None, (zone.damage() for zone in zones)), None):
            protocol.send_last("fault", stray)
            os._exit(0)

    def watch(step: int, session: Session, event: cl.Event | None) -> None:
        if event is None and fences.can_fence(session):
            system.on_bad_access(_sentry.hear)  # again and again, because LLVM installs its own handler
        tell_progress(timed, step, session, event)
        if event is not None and in_turn:  # so that a fault is laid at the right kernel's door
            session.wait(event)
            inspect()
            if plan.repeat > 1 and step == len(plan.steps) - 1:
                protocol.send("step", None)
                protocol.send("running")

    try:
        for session in dict(plan.work_on(sessions)):
            for index, (slot, operand) in enumerate(zip(plan.slots, operands, strict=True)):
                if fences.can_fence(session):
                    operand.mirror.replicas[session] = _sentry.fences[index].replica(session)
                elif not (index in images and quirks.crashes_on_image_sub_buffers(session.device)):
                    zones.append(Zoned(session, index, slot))
                    operand.mirror.replicas[session] = zones[-1].replica
        spans = execute(plan._replace(waits=True), operands, sessions, began, watch).spans
        inspect()
    except cl.Error as error:
        raise sessions[0].explain(error) from None
    except DeviceError:
        _sentry.report()
        raise
    return spans
