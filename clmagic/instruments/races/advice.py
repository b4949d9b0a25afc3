"""Advice about a data race, chosen by what the checker saw of its two accesses and of the rest of the array."""

from __future__ import annotations

import math
from collections.abc import Sequence

from clmagic.instruments.races.layout import RaceBuild, RaceProblem
from clmagic.plan.plan import Step


def is_one_place(problem: RaceProblem) -> bool:
    """Whether both accesses are the same expression of the source."""
    return len({(site.file, site.line, site.column) for site in (side.access.site for side in problem.sides)}) == 1


def on_race(step: Step, build: RaceBuild, problem: RaceProblem, others: Sequence[RaceProblem]) -> str:
    """`others` are all the problems of the launch. They tell whether several groups race on this array."""
    accesses = [side.access for side in problem.sides]
    spans_groups = problem.what == "between" or any(
        other.what == "spanning" and other.array == problem.array and other.sides[0].access in accesses
        for other in others
    )
    if any(access.is_copy for access in accesses):
        if spans_groups:
            return "Several groups use this memory, and nothing orders groups. Let each copy its own part."
        return "A copy needs a barrier before it, and wait_group_events before anything else uses its memory."
    if repeated := _repeated_loop(step, problem):
        return repeated
    if all(access.updates for access in accesses):
        return _on_updates(step, problem)
    if is_one_place(problem) and accesses[0].kind == "write":
        return _on_one_store(step, problem, spans_groups)
    if problem.array.space != "local" and (spans_groups or step.local_size is None):
        if {access.kind for access in accesses} == {"write", "atomic"} and accesses[0].kind == "write":
            remedy = f"Set `{problem.array.name}` before the launch, or in an earlier kernel."
        else:
            remedy = "Do the later step in a second kernel, or write to a second array."
        return f"Barriers stop at the group, so nothing orders these in one launch. {remedy}"
    return _on_missing_barrier(build, problem)


def on_equal_writes(step: Step, problem: RaceProblem) -> str:
    """Give advice for work-items that write one value to one place."""
    spans_groups = len({_group(step, side.work_item) for side in problem.sides}) > 1
    if not is_one_place(problem):
        return "Let only one of them do it."
    return _repeated_loop(step, problem) or _on_one_store(step, problem, spans_groups)


def _repeated_loop(step: Step, problem: RaceProblem) -> str:
    """Give the front end's advice, if it found that every work-item runs the same loop over this write."""
    written = {(side.access.site.file, side.access.site.line) for side in problem.sides if side.access.kind == "write"}
    for warning in step.known.repeated_writes if problem.array.space == "global" else ():
        if (warning.file, warning.line) in written:
            return f"{warning.message.capitalize()}. {warning.hint}"
    return ""


def _on_updates(step: Step, problem: RaceProblem) -> str:
    types = {param.ctype.leaf.name for param in step.known.params if param.name == problem.array.parameter}
    function = "atomic_add_float from <clmagic/atomic.h>" if types == {"float"} else "atomic_add"
    lost = "Work-items that update one element lose each other's updates."
    if problem.elements == math.prod(step.global_size) and _repeats_ids(step, problem):
        return f"{lost} {_on_one_store(step, problem, True)}"
    return f"{lost} Use an atomic function, such as {function}."


def _on_one_store(step: Step, problem: RaceProblem, spans_groups: bool) -> str:
    """Give advice for one plain store by which several work-items write one element."""
    name, elements, written = problem.array.name, problem.elements, problem.written
    if problem.array.space == "local":
        if problem.array.nbytes == problem.array.element_bytes:
            return f"Let one work-item of each group write it:  {_first_only(step, 'local')}"
        return "Give each work-item its own element, or let only one of those that share an element write it."
    if elements == 1:
        return f"Let one work-item write it:  {_first_only(step, 'global')}"
    if not written:
        return "Give each work-item its own element."
    spare, verb = elements - written, "is" if elements - written == 1 else "are"
    gap = f"{spare:,} of the {elements:,} elements of `{name}` {verb} never written. " if spare else ""
    if _repeats_ids(step, problem):
        return f"{gap}Local ids repeat in every group. For an element of its own, a work-item needs get_global_id."
    if (
        step.local_size
        and not spans_groups
        and 1 < written == math.prod(step.global_size) // math.prod(step.local_size)
    ):
        return f"{gap}Each group writes one element, so let one of its work-items do it:  {_first_only(step, 'local')}"
    if written == 1:
        return f"{gap}Give each work-item its own element, or let only one write:  {_first_only(step, 'global')}"
    combine = " To combine the values of several groups, use an atomic function." * spans_groups
    return f"{gap}Let each element be written by one work-item.{combine}"


def _on_missing_barrier(build: RaceBuild, problem: RaceProblem) -> str:
    first, last = problem.sides[0].access, problem.sides[-1].access
    space = "local" if problem.array.space == "local" else "global"
    advice = f"Put barrier(CLK_{space.upper()}_MEM_FENCE) between the two accesses."
    if build.barriers is not None and space not in build.barriers:
        return f"{advice} A barrier orders only the memory that its flags name."
    if first.in_loop and last.in_loop:
        return f"{advice} In a loop, one round must also end before the next begins."
    if first.statement == last.statement and {first.kind, last.kind} == {"read", "write"}:
        return f"{advice} Read into a variable first, and write after the barrier."
    return advice


def _repeats_ids(step: Step, problem: RaceProblem) -> bool:
    """Whether the groups all write the same elements, one for each local id."""
    if not step.local_size or "get_local_id" not in step.known.builtins:
        return False
    first, last = problem.sides[0].work_item, problem.sides[-1].work_item
    are_twins = all((one - other) % size == 0 for one, other, size in zip(first, last, step.local_size, strict=True))
    return are_twins and first != last and 1 < problem.written == math.prod(step.local_size)


def _group(step: Step, work_item: Sequence[int]) -> tuple[int, ...]:
    starts, sizes = step.offset or [0] * len(work_item), step.local_size or [1] * len(work_item)
    return tuple((own - start) // size for own, start, size in zip(work_item, starts, sizes, strict=True))


def _first_only(step: Step, scope: str) -> str:
    """Write the test that only the first work-item of a group, or of the range, passes."""
    starts = step.offset if scope == "global" and step.offset else [0] * len(step.global_size)
    return f"if ({' && '.join(f'get_{scope}_id({axis}) == {start}' for axis, start in enumerate(starts))})"
