"""Runs a repeated launch a stretch of steps at a time, so that its arrays can be looked at in between."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable

import numpy as np

from clmagic.binding.arrays import ArrayArgument, ClArrayArgument, NumpyArgument
from clmagic.binding.layouts import Layout
from clmagic.binding.request import Binding
from clmagic.errors import ClError, LaunchError
from clmagic.execute.run import Run, Span, busy
from clmagic.guard.launch import GuardedLaunch, info_of
from clmagic.instruments.bounds import faults
from clmagic.plan.swap import stretch_of
from clmagic.runtime import stops
from clmagic.runtime.output import Printed

LOOKS = 50  # in a launch that does not say how often
_MOST_SPANS = 4096


def run_in_stretches(binding: Binding, began: float, look: Callable[[int], object], every: int | None) -> Run:
    """Call `look` with the steps done, after each `every` and after the last. A failure or Stop changes no array."""
    lasting = dataclasses.replace(binding, arrays=[_lasting(each) for each in binding.arrays])
    saved = [(each, each.operand().peek().copy()) for each in binding.arrays if each.returns]
    try:
        return _run(lasting, began, look, every or max(-(-binding.plan.repeat // LOOKS), 1))
    except BaseException as error:
        _restore(binding, saved)
        if isinstance(error, ClError | KeyboardInterrupt):
            _say_all_are_kept(error)
        raise


def _run(binding: Binding, began: float, look: Callable[[int], object], every: int) -> Run:
    plan, whole = binding.plan, Run(info_of(binding), began, binding.plan.values)
    spans: list[Span] = []
    notes: dict[str, None] = {}
    printed, instrumented, spent, timeout = Printed(), False, 0.0, binding.options.timeout
    for done in range(0, max(plan.repeat, 1), every):
        if timeout and spent > timeout:
            raise faults.timed_out(timeout, plan.running)
        steps = min(every, plan.repeat - done)
        stretch = dataclasses.replace(binding, plan=stretch_of(plan, done, steps))
        run = GuardedLaunch(stretch).first(stretch, began)
        spans += run.spans  # which waits, so that no fault comes later
        notes |= dict.fromkeys(note for note in run.notes if note not in whole.notes)
        printed.add(run.printed.encode())
        instrumented, spent = instrumented or run.instrumented, spent + run.kernel
        spans = _merged(spans) if len(spans) > _MOST_SPANS else spans
        look(done + steps)
    whole.printed = str(printed)
    return whole.conclude(spans=spans, notes=list(notes), instrumented=instrumented)


def _merged(spans: list[Span]) -> list[Span]:
    """One span for each kind of work on each device, as long as all of that work took."""
    groups: dict[tuple[str, int], list[Span]] = {}
    for span in spans:
        groups.setdefault((span.kind, span.device), []).append(span)
    return [
        same[0]._replace(end=same[0].start + busy(same), nbytes=sum([span.nbytes for span in same]))
        for same in groups.values()
    ]


def _lasting(argument: ArrayArgument) -> ArrayArgument:
    """The argument, such that each stretch finds in it what the one before left."""
    if argument.private:
        data = argument.operand().peek().copy()
        twin = NumpyArgument(argument.name, argument.value, True, False, data)
        twin.layout = Layout(data, data.dtype)
        return twin
    name = argument.name
    if argument.is_pyopencl_image and argument.written:
        raise LaunchError(f"`{name}` is a pyopencl Image, which cannot be put back after Stop. Pass a clmagic.Image.")
    if isinstance(argument, ClArrayArgument) and argument.written:
        storage = argument.storage
        if not (storage.copy_in and (storage.fast or storage.copy_out)):
            flag = "copy_out" if storage.copy_in else "copy_in"
            raise LaunchError(
                f"`{name}` has `{flag}=False`, but a picture needs the host and the device to agree.\n"
                f"Set `{name}.{flag} = True`, or keep it on the device as a DeviceArray."
            )
    argument = copy.copy(argument)
    argument.blank = False
    return argument


def _restore(binding: Binding, saved: list[tuple[ArrayArgument, np.ndarray]]) -> None:
    for session in binding.sessions:
        session.drain()
    with stops.uninterrupted():
        for argument, data in saved:
            operand = argument.operand()
            operand.commit(data)
            operand.finish()


def _say_all_are_kept(error: BaseException) -> None:
    """In place of what the last stretch said of the arrays."""
    rows = str(error.args[0] if error.args else "The steps were stopped.").split("\n")
    if faults.kept() not in rows:
        message = "\n".join([*(row for row in rows if not row.endswith("partial results.")), faults.kept()])
        error.args = (message,)
        if isinstance(error, ClError):
            ClError.__init__(error, message)
