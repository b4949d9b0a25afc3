"""Notes on a launch that is valid, yet may not be what was meant."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from clmagic import text
from clmagic.binding.binder import Call
from clmagic.binding.options import Options
from clmagic.compiler.diagnostics import Diagnostic
from clmagic.plan import groups
from clmagic.plan.plan import Plan, Slot, Step


def about(plan: Plan, calls: Sequence[Call], options: Options) -> list[str]:
    """List the notes that the range, the arrays' shapes and the repeat count call for."""
    if not plan.repeat:
        return [f"The repeat count is 0, so {text.names(step.kernel for step in plan.steps)} did not run."]
    notes = []
    for call, step in zip(calls, plan.steps, strict=True):
        size, asked = call.geometry.global_size, call.geometry.asked
        if 0 in size:
            notes.append(f"The global size of `{step.kernel}` is {text.extent(size)}, so it did not run.")
        elif size != asked and "get_global_size" in step.known.builtins and not _is_given(step, asked):
            notes.append(
                f"The global size was rounded up to {text.extent(size)}, which is what `get_global_size` now returns. "
                f"If `{step.kernel}` needs {text.extent(asked)}, pass that as an argument."
            )
        if note := _shape_note(plan, call, step, has_faulted=False):
            notes.append(note)
    if plan.repeat > 1 and not options.swaps and not options.counter and not _feeds_back(plan):
        notes.append(
            f"Nothing that {text.names(step.kernel for step in plan.steps)} writes is read in a later step, so all "
            f"{plan.repeat} steps give the same result. To feed the output back, add `--swap`; "
            "to time it, use `--bench`."
        )
    return notes


def warnings(plan: Plan) -> list[Diagnostic]:
    """List the front end's warnings that depend on the range and the scalars."""
    found: list[Diagnostic] = []
    for step in plan.running:
        found += [each for each in groups.divergent_barriers(step) if each in step.known.barrier_tests]
        if math.prod(step.global_size) > 1:
            found += step.known.shared_writes
        if (unasked := _unasked(step)) and step.known.place:
            axis, times = unasked[0], math.prod([step.global_size[axis] for axis in unasked])
            message = (
                f"the range {step.global_size} has {text.count(len(step.global_size), 'dimension')}, but "
                f"`{step.kernel}` never asks for get_global_id({axis}), "
                f"so {times:,} work-items at a time do the same work"
            )
            hint = "Give the range one dimension, such as an array's `.size`, or use every id in the kernel."
            found.append(dataclasses.replace(step.known.place, message=message, hint=hint))
        found += _missing_dimension(plan, step)
    return list(dict.fromkeys(found))


def _is_given(step: Step, sizes: Sequence[int]) -> bool:
    """Whether each of these sizes is also among the kernel's integer arguments."""
    pairs = zip(step.known.params, step.args, strict=True)
    return {param.integer_in(arg.value) for param, arg in pairs if arg.kind == "value"}.issuperset(sizes)


def _missing_dimension(plan: Plan, step: Step) -> list[Diagnostic]:
    """Warn if the kernel asks for an id in a dimension that the range lacks, unless it seems written for any range.

    It does if it asks how many dimensions or groups there are, as in numbering the groups of any grid. With a work-item
    for each element, it also does if it flattens its ids by the range's sizes, or treats a picture as a volume.
    """
    size, known = step.global_size, step.known
    axes = sorted(known.dimensions.intersection(known.id_places).difference(range(len(size))))
    if not axes or not known.builtins.isdisjoint(("get_work_dim", "get_num_groups")) or math.prod(size) == 1:
        return []
    slots = [plan.slots[arg.slot] for arg in step.args if arg.slot is not None]
    covers_all = all([slot.nbytes // max(slot.itemsize, 1) <= math.prod(size) for slot in slots])
    if covers_all and (len(size) > 1 or "get_global_size" in known.builtins):
        return []
    message = (
        f"`{step.kernel}` asks for its id in dimension {axes[0]}, but the range {text.extent(size)} has "
        f"{text.count(len(size), 'dimension')}, so that id is always 0"
    )
    padded = (*size, *[1] * (axes[-1] + 1 - len(size)))
    hint = f"Give the range a size for each id, such as an array's `.shape[::-1]`. If 0 is meant, use {padded}."
    return [dataclasses.replace(known.id_places[axes[0]], message=message, hint=hint)]


def _unasked(step: Step) -> list[int]:
    """List the dimensions of the range that the kernel never asks about, unless it asks about none."""
    size, asked = step.global_size, step.known.dimensions
    return [axis for axis in range(len(size)) if size[axis] > 1 and axis not in asked] if asked and size[1:] else []


def unprovable(plan: Plan) -> str:
    """Give a note, if checks cannot show that each part of a divided launch keeps to its slices."""
    names = [s.kernel for s in plan.running if not s.checks or any(checks.gaps[s.kernel] for checks in s.checks)]
    return f"It ran whole on one device: {text.names(names)} cannot be held to `per_item`." if names else ""


def after_fault(plan: Plan, calls: Sequence[Call], argument: str | None) -> list[str]:
    """List what the binding knows about the range and the shapes, to add to a fault in `argument`."""
    pairs = zip(calls, plan.steps, strict=True)
    if found := [note for call, step in pairs if (note := _shape_note(plan, call, step, has_faulted=True))]:
        return found
    rounded = any(call.geometry.asked != call.geometry.global_size for call in calls)
    default = calls[0].geometry.asked[::-1]
    return [
        f"`-o {argument}` has the shape {slot.shape}; give another as `-o {argument}[...]`."
        for slot in plan.slots
        if slot.name == argument and slot.new and slot.shape[: len(default)] == default and not rounded
    ]


def _shape_note(plan: Plan, call: Call, step: Step, has_faulted: bool) -> str:
    """Give a note if the range is an array's shape, and not its reverse.

    A kernel may well count rows by get_global_id(0). So the note needs a fault, or an array that does not fit.
    """
    asked = call.geometry.asked
    if len(asked) == 1:
        return ""
    pairs = [
        (p, plan.slots[arg.slot]) for p, arg in zip(step.known.params, step.args, strict=True) if arg.slot is not None
    ]
    given = [(param, slot.shape) for param, slot in pairs if slot.shape and not slot.new]
    for param, shape in given:
        if shape == asked and param.ctype.kind == "vector" and shape[-1] == param.ctype.length:
            return (
                f"The global size {asked} counts the components of `{param.name}`, but each `{param.type}` is one "
                f"element. For a work-item each, use `{param.name}.shape[-2::-1]`."
            )
    models = [param.name for param, shape in given if shape[: len(asked)] == asked]
    if not models or any(shape[: len(asked)] == asked[::-1] for _, shape in given):
        return ""
    if not has_faulted and not any(_misfits(call, step, param.name, slot) for param, slot in pairs):
        return ""
    note = (
        f"The global size {asked} is the shape of `{models[0]}`, so get_global_id(0) counts its rows. "
        f"For it to count columns, use `{models[0]}.shape[::-1]`."
    )
    for param, slot in pairs:
        if slot.new and slot.shape[: len(asked)] == asked[::-1]:
            note += f" The new `{param.name}` has shape {slot.shape}; `-o {param.name}[{models[0]}]` would match."
    return note


def _misfits(call: Call, step: Step, name: str, slot: Slot) -> bool:
    """Whether the kernel's rows of an array are not those of its shape, for a range that is not reversed."""
    asked = call.geometry.asked
    width = step.known.grids.get(name)  # If there is one, get_global_id(0) counts the array's columns.
    if not slot.new:
        return width is not None and slot.shape[: len(asked)] == asked
    length = width and (call.values.get(width.parameter) if width.parameter else width.constant or asked[0])
    return slot.shape[: len(asked)] == asked[::-1] and length != asked[0]


def _feeds_back(plan: Plan) -> bool:
    """Whether a kernel reads an array that it, or a later kernel, then writes. Printing counts too."""
    read: set[int] = set()
    for step in plan.steps:
        alone = plan._replace(steps=(step,))
        read |= alone.touched("reads_input")
        if read & alone.modified:
            return True
    return plan.prints
