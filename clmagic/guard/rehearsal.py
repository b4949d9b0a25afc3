"""In the worker: tests the promise that a divided launch rests on, that work-items keep to their own elements.

The first part and the last are each run twice on scratch copies, the second time with junk outside their
slices. If the junk changes, or changes the result, dividing the launch would give a wrong answer.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from clmagic import text
from clmagic.errors import LaunchError
from clmagic.plan.plan import Part, Plan
from clmagic.runtime.output import Printed, capture_stdout


def rehearse(plan: Plan, arrays: Sequence[np.ndarray], run: Callable[[Plan], object]) -> None:
    """`run` runs a plan on `arrays` in place. They are as they were when this returns."""
    for part in (plan.parts[0], plan.parts[-1]):
        _rehearse(plan, part, arrays, run)


def _rehearse(plan: Plan, part: Part, arrays: Sequence[np.ndarray], run: Callable[[Plan], object]) -> None:
    # With no strides, whole arrays reach the device and come back.
    trial = plan._replace(parts=(part,), slots=tuple(slot._replace(stride=None) for slot in plan.slots))
    sliced = {index: plan.bytes_of(slot, part) for index, slot in enumerate(plan.slots) if slot.stride is not None}
    saved = {index: arrays[index].copy() for index in sliced}
    written = [index for index in sliced if plan.slots[index].written]

    def attempt(junk_in: Sequence[int]) -> tuple[list[np.ndarray], int | None]:
        """The slices' results, and an array that was written outside its slice."""
        for index in junk_in:
            start, stop = sliced[index]
            arrays[index][:start] = arrays[index][stop:] = 0
            arrays[index][: start : plan.slots[index].itemsize] = 1
            arrays[index][stop :: plan.slots[index].itemsize] = 1
        before = {index: arrays[index].copy() for index in written}
        with capture_stdout(Printed()) if plan.prints else contextlib.nullcontext():
            run(trial)
        results, strayed = [], None
        for index in written:
            start, stop = sliced[index]
            results.append(arrays[index][start:stop].copy())
            before[index][start:stop] = results[-1]
            if not plan.swap and not np.array_equal(before[index], arrays[index]):
                strayed = index
        for index, values in saved.items():
            arrays[index][:] = values
        return results, strayed

    def differ(one: list[np.ndarray], other: list[np.ndarray]) -> bool:
        return not all(map(np.array_equal, one, other))

    true, strayed = attempt(())
    blind, strayed_blind = attempt(list(sliced))
    if (culprit := strayed if strayed is not None else strayed_blind) is not None:
        raise _refusal(plan, "writes", [culprit])
    if differ(true, blind):
        raise _refusal(plan, "reads", [i for i in sliced if differ(true, attempt([i])[0])] or list(sliced))


def _refusal(plan: Plan, verb: str, slots: Sequence[int]) -> LaunchError:
    return LaunchError(
        f"{text.names(step.kernel for step in plan.steps)} {verb} elements of "
        f"{text.names(plan.slots[index].name for index in slots)} that belong to other work-items, so a split "
        "or pipelined launch would give a wrong result.\n"
        "Run it on one device without a pipeline. An array that is only read needs no `per_item`: "
        "it is then sent whole."
    )
