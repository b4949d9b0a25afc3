"""The likely cause of a fault, from what the checks saw and what the front end knows of the kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence

from clmagic import text
from clmagic.language.checks.report import Finding
from clmagic.plan.plan import Step

_BOUNDS_TESTS = ("i < n", "x < w && y < h", "x < w && y < h && z < d")


def on_access(step: Step, found: Finding, shape: tuple[int, ...], who: str) -> list[str]:
    """Lines for a stray access. `shape` is the array's, and `who` a sentence about the work-items."""
    return [f"{who} {_position(found, shape)}".strip(), *(on_barriers([step]) or [_cause(step, found)])]


def _position(found: Finding, shape: tuple[int, ...]) -> str:
    """Where a flat index lies in a 2-D array."""
    if len(shape) < 2 or shape[0] * shape[1] != found.elements or found.index is None or not found.elements:
        return ""
    if found.kind == "const" or found.axis is not None:
        return ""
    row, column = divmod(found.index, shape[1])
    if found.index == -1:
        where = "just before row 0"
    elif found.index == found.elements:
        where = f"just past row {shape[0] - 1}, the last"
    else:
        where = f"row {row}, column {column}"
    return f"`{found.array}` is {shape[0]} x {shape[1]}, so this is {where}."


def _cause(step: Step, found: Finding) -> str:
    facts, size, index, elements = step.known, step.global_size, found.index or 0, found.elements or 0
    items, item = math.prod(size), found.work_item or (0,)
    starts = step.offset or (0,) * len(size)
    if found.array is None:
        return "An address means nothing outside its own launch: store indices, and set every pointer before using it."
    if found.kind == "const":
        return "Remove the `const`, or the cast that hides it."
    if any(arg.name == found.parameter and arg.kind == "null" for arg in step.args):
        return f"Pass an array, or test `if ({found.array})` first."
    if found.index_is_int32 and (index < -(2**30) or (index < 0 and max(items, elements) >= 2**31)):
        return "The index is an `int`, which wraps round past 2**31 - 1: compute it as a `size_t` or a `long`."
    if (found.file, found.line, found.column) in facts.data_accesses:
        return f"That index comes from an array's contents: check the data, or test the index against 0 and {elements}."
    if index < 0 and found.index_has_remainder:
        return "In C, unlike Python, `-1 % n` is -1. To wrap round, add `n` before you take the remainder."
    if found.space == "local" and step.local_size is None:
        return f"The driver chose the size of a group. Give one that suits `{found.array}`, with `-l` or `local=`."
    if found.space in ("local", "private"):
        against = (
            f"the local size {text.extent(step.local_size)}"
            if found.space == "local" and step.local_size
            else "its loops"
        )
        return f"Check the size of `{found.array}` against {against}, and any offset in the index."
    if index < 0:
        if any(map(int.__eq__, item, starts)) and found.count < max(items, 2):
            return "Check indices such as `i - 1` at the first work-item."
    elif found.space != "constant" or found.parameter:
        is_the_tail = len(size) > 1 or item[0] - starts[0] + found.count == items
        if items > elements and facts.bounds_tests:
            return f"The global size is {text.extent(size)}. The kernel tests its id, so check the bound in that test."
        if items > elements and found.count < items and is_the_tail:
            around = " around the access, and leave each `barrier` outside it" if "barrier" in facts.builtins else ""
            return f"The global size is {text.extent(size)}: add `if ({_BOUNDS_TESTS[len(size) - 1]})`{around}."
        if index == elements:
            return "Check indices such as `i + 1` at the last work-item, and `<=` in loops."
    return "Check the index arithmetic, and the sizes that you pass."


def on_barriers(steps: Sequence[Step]) -> list[str]:
    """On a CPU, a barrier that only some work-items reach can look like any other fault."""
    return [
        f"The likely cause is the `barrier` on {barrier.place}, which only some work-items of a group reach. "
        f"{barrier.hint}"
        for step in steps
        for barrier in step.known.divergent_barriers[:1]
    ]


def on_crash(step: Step, strains_the_stack: bool) -> list[str]:
    """The known causes of crashes that the kernel has."""
    facts, found = step.known, []
    if facts.recursive:
        found.append(f"{text.names(facts.recursive)} calls itself, and OpenCL C has no recursion: use a loop.")
    if strains_the_stack:
        found.append(
            f"The private array `{facts.largest_private}` is large, and every work-item of a group has its own. "
            "Shrink it, give a small local size, or make it a `__global` argument."
        )
    found += on_barriers([step])
    gaps = [gap for checks in step.checks[:1] for gap in checks.gaps[step.kernel]] if step.checks else [step.obstacle]
    return found or [f"Checks do not cover this: {gap}." for gap in gaps[:3] if gap]
