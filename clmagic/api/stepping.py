"""Runs a repeated launch a stretch of steps at a time, so that its arrays can be looked at in between."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

from clmagic.binding.arrays import ArrayArgument, ClArrayArgument, NumpyArgument
from clmagic.binding.layouts import Layout
from clmagic.binding.request import Binding
from clmagic.errors import ClError, LaunchError
from clmagic.execute.run import Run, Span, busy
from clmagic.guard.launch import GuardedLaunch, info_of
from clmagic.instruments.bounds import faults
from clmagic.memory.storage import lives_on_device
from clmagic.plan.swap import stretch_of
from clmagic.runtime import stops
from clmagic.runtime.output import Printed

LOOKS = 50  # How often the arrays are looked at in a launch that has no `every`.
_MOST_SPANS = 4096


class _Checkpoint(NamedTuple):
    """Copies of the written arrays after `done` steps. Calling each of `restorers` puts one of them back."""

    done: int
    restorers: list[Callable[[], None]]


def run_in_stretches(binding: Binding, began: float, look: Callable[[int], object], every: int | None) -> Run:
    """Run the launch, and call `look` with the number of steps done after each `every` steps and after the last.

    A fault or any other error changes no array. Stop leaves the arrays as `look` last saw them, and the
    KeyboardInterrupt then has that number of steps as `steps_done`.
    """
    lasting = dataclasses.replace(binding, arrays=[_lasting(each) for each in binding.arrays])
    written = [each for each in binding.arrays if each.returns]
    first = latest = _Checkpoint(0, [_save_on_host(each) for each in written])
    seen = 0

    def save_and_look(done: int) -> None:
        nonlocal latest, seen
        latest = _Checkpoint(done, [_save(each) for each in written])
        look(done)
        seen = done

    try:
        return _run(lasting, began, save_and_look, every or max(-(-binding.plan.repeat // LOOKS), 1))
    except KeyboardInterrupt as interrupt:
        _restore(binding, latest)
        interrupt.steps_done = latest.done  # type: ignore[attr-defined]
        interrupt.args = (_stopped_after(latest.done, binding.plan.repeat),)
        if seen != latest.done:  # Stop came during `look`, so the picture may be older than the arrays.
            with contextlib.suppress(KeyboardInterrupt):
                look(latest.done)
        raise
    except BaseException as error:
        _restore(binding, first)
        if isinstance(error, ClError):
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
        spans += run.spans  # Reading them waits for the stretch, so that no fault comes later.
        notes |= dict.fromkeys(note for note in run.notes if note not in whole.notes)
        printed.add(run.printed.encode())
        instrumented, spent = instrumented or run.instrumented, spent + run.kernel
        spans = _merged(spans) if len(spans) > _MOST_SPANS else spans
        look(done + steps)
    whole.printed = str(printed)
    return whole.conclude(spans=spans, notes=list(notes), instrumented=instrumented)


def _merged(spans: list[Span]) -> list[Span]:
    """Merge the spans into one for each kind of work on each device, which is as long as all of that work took."""
    groups: dict[tuple[str, int], list[Span]] = {}
    for span in spans:
        groups.setdefault((span.kind, span.device), []).append(span)
    return [
        same[0]._replace(end=same[0].start + busy(same), nbytes=sum([span.nbytes for span in same]))
        for same in groups.values()
    ]


def _lasting(argument: ArrayArgument) -> ArrayArgument:
    """Return a version of the argument in which each stretch finds what the one before has left."""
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


def _save(argument: ArrayArgument) -> Callable[[], None]:
    """Copy the array, and return a function that puts the copy back. A DeviceArray is copied on its device."""
    if lives_on_device(argument.value):
        return functools.partial(argument.value.__setitem__, ..., argument.value.copy())
    return _save_on_host(argument)


def _save_on_host(argument: ArrayArgument) -> Callable[[], None]:
    data = argument.operand().peek().copy()

    def restore() -> None:
        operand = argument.operand()
        operand.commit(data)
        operand.finish()

    return restore


def _restore(binding: Binding, checkpoint: _Checkpoint) -> None:
    for session in binding.sessions:
        session.drain()
    with stops.uninterrupted():
        for restore in checkpoint.restorers:
            restore()


def _stopped_after(done: int, steps: int) -> str:
    if not done:
        return f"The steps were stopped before the first picture.\n{faults.kept()}"
    return f"Stopped after {done:,} of {steps:,} steps. The arrays hold that state, which the picture shows."


def _say_all_are_kept(error: ClError) -> None:
    """Replace what the last stretch said about the arrays, since all of them have been put back."""
    rows = str(error.args[0]).split("\n")
    if faults.kept() not in rows:
        message = "\n".join([*(row for row in rows if not row.endswith("partial results.")), faults.kept()])
        ClError.__init__(error, message)
