"""Remarks on a launch that is valid, yet may not be what was meant."""

from __future__ import annotations

from typing import TYPE_CHECKING

from clmagic import text
from clmagic.binding.binder import Call, slot_of
from clmagic.plan.plan import Step

if TYPE_CHECKING:
    from clmagic.binding.job import Job


def about(job: Job) -> list[str]:
    options, notes = job.options, []
    for call, step in zip(job.calls, job.plan.steps, strict=True):
        size, asked = call.geometry.global_size, call.geometry.asked
        if 0 in size:
            notes.append(f"The global size of `{step.kernel}` is {text.extent(size)}, so it did not run.")
        elif size != asked and "get_global_size" in call.source.scan.words:
            notes.append(
                f"The global size was rounded up to {text.extent(size)}, which is what `get_global_size` now returns. "
                f"If `{step.kernel}` needs {text.extent(asked)}, pass that as an argument."
            )
        if note := _shape_note(job, call, step):
            notes.append(note)
    if options.repeat > 1 and not options.swap and not options.counter and not _feeds_back(job):
        notes.append(
            f"Nothing that {text.names(step.kernel for step in job.plan.steps)} writes is read again, so all "
            f"{options.repeat} steps give the same result. To feed the output back, add `--swap`; "
            "to time it, use `--bench`."
        )
    return notes


def after_fault(job: Job, argument: str | None) -> list[str]:
    """What the binding knows and the guard does not may well be the cause."""
    pairs = zip(job.calls, job.plan.steps, strict=True)
    if found := [note for call, step in pairs if (note := _shape_note(job, call, step))]:
        return found
    rounded = any(call.geometry.asked != call.geometry.global_size for call in job.calls)
    return [
        f"`-o {argument}` has the shape {entry.array.shape}; give another as `-o {argument}[...]`."
        for entry in job.entries
        if entry.name == argument and entry.blank and entry.per_item and not rounded
    ]


def _shape_note(job: Job, call: Call, step: Step) -> str:
    """A range that was given as an array's shape, unreversed."""
    asked = call.geometry.asked
    if len(asked) == 1:
        return ""
    pairs = [
        (param, job.entries[slot])
        for param, arg in zip(call.signature.params, step.args, strict=True)
        if (slot := slot_of(arg)) is not None
    ]
    given = [(param, entry.array.shape) for param, entry in pairs if entry.layout is not None and not entry.blank]
    for param, shape in given:
        if shape == asked and param._ctype.kind == "vector" and shape[-1] == param._ctype.length:
            return (
                f"The global size {asked} counts the components of `{param.name}`, but each `{param.type}` is one "
                f"element. For a work-item each, use `{param.name}.shape[-2::-1]`."
            )
    models = [param.name for param, shape in given if shape[: len(asked)] == asked]
    if not models or any(shape[: len(asked)] == asked[::-1] for _, shape in given):
        return ""
    note = (
        f"The global size {asked} is the shape of `{models[0]}`, so get_global_id(0) counts its rows. "
        f"For it to count columns, use `{models[0]}.shape[::-1]`."
    )
    for param, entry in pairs:
        if entry.blank and entry.array.shape[: len(asked)] == asked[::-1]:
            note += (
                f" The new `{param.name}` has shape {entry.array.shape}; `-o {param.name}[{models[0]}]` would match."
            )
    return note


def _feeds_back(job: Job) -> bool:
    """Some array is read, by one step, before it is written, by the same or a later one."""
    read: set[int | None] = set()
    for call, step in zip(job.calls, job.plan.steps, strict=True):
        pairs = [
            (param, slot_of(arg))
            for param, arg in zip(call.signature.params, step.args, strict=True)
            if slot_of(arg) is not None
        ]
        scan = call.source.scan
        read |= {
            slot
            for p, slot in pairs
            if p.const or not (p.space == "write_only" or scan.only_assigns(step.kernel, p.name))
        }
        if any(not param.const and slot in read for param, slot in pairs):
            return True
    return job.plan.prints
