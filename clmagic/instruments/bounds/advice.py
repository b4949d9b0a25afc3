"""Advice about a fault. Each sentence rests on what the checks saw, or on what the front end knows of that access.

Where the evidence shows no cause, there is no advice.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from clmagic import text
from clmagic.instruments.bounds.findings import Finding
from clmagic.plan import groups
from clmagic.plan.plan import Step

_BOUNDS_TESTS = ("i < n", "x < w && y < h", "x < w && y < h && z < d")


def position(found: Finding, shape: tuple[int, ...]) -> str:
    """Say where a stray flat index lies in a 2-D array of this shape."""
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


def on_access(step: Step, found: Finding, shape: tuple[int, ...], is_counted: bool) -> str:
    """Give advice for a stray access to an array of this shape. A split launch's `found.count` is not `is_counted`."""
    facts, place = step.known, (found.file, found.line, found.column)
    index, elements, item = found.index or 0, found.elements or 0, found.work_item or (0,)
    if found.array is None:
        return "An address means nothing outside its own launch: store indices, and set every pointer before using it."
    if found.kind == "const":
        return "Remove the `const`, or the cast that hides it."
    if any(arg.name == found.parameter and arg.kind == "null" for arg in step.args):
        return f"Pass an array, or test `if ({found.array})` first."
    if place in facts.divergent_accesses and (barriers := on_barriers([step])):
        return barriers[0]
    if place in facts.data_accesses:
        return f"That index depends on an array's contents: check the data, or test the index against 0 and {elements}."
    if index < 0 and found.index_is_int32 and max(*item, elements - 1) >= 2**31:
        return "The index is an `int`, which wraps round past 2**31 - 1: compute it as a `size_t` or a `long`."
    if index < 0 and found.index_has_remainder:
        return "In C, unlike Python, `-1 % n` is -1. To wrap round, add `n` before you take the remainder."
    advice = _on_local(step, found) if found.space == "local" else _on_range(step, found, shape)
    return advice or " ".join(filter(None, [_who(step, found) if is_counted else "", _edge(found)]))


def _ids(step: Step, found: Finding) -> list[int]:
    """Give the first stray work-item's global id, counted from the range's offset."""
    starts = step.offset or (0,) * len(step.global_size)
    return [own - start for own, start in zip(found.work_item or starts, starts, strict=True)]


def _on_range(step: Step, found: Finding, shape: tuple[int, ...]) -> str:
    """Give advice if the first stray work-item is one for which the array has no element."""
    facts, size, item = step.known, step.global_size, found.work_item or (0,)
    if found.parameter is None or (found.index or 0) < 0:
        return ""
    is_of_vectors = len(shape) == 2 and shape[0] == found.elements and shape[1] > 1
    if is_of_vectors and len(size) == 1 and 0 <= size[0] - math.prod(shape) < math.prod(step.local_size or (1,)):
        return (
            f"The global size counts the numbers of `{found.array}`, but each of its elements holds {shape[1]}. "
            f"For the range and any size that you pass, use `len({found.array})`."
        )
    if found.axis is not None:
        is_spare = found.axis < len(item) and item[found.axis] == found.index == found.elements
    elif len(size) == 1:
        is_spare = item[0] == found.index == found.elements
    elif len(shape) >= len(size):
        sides = shape[: len(size)][::-1]
        covers = all(length >= side for length, side in zip(size, sides, strict=True))
        is_spare = covers and any(own >= side for own, side in zip(item, sides, strict=True))
    else:
        is_spare = found.parameter in facts.grids and math.prod(size) > (found.elements or 0)
    if not is_spare:
        return ""
    test = f"`if ({_BOUNDS_TESTS[len(size) - 1]})`"
    if facts.bounds_tests:
        return (
            f"The global size is {text.extent(size)}, and no test of the id kept work-item {text.extent(item)} from "
            f"this access. It needs {test}, with the size of `{found.array}`."
        )
    around = " around the access, and leave each `barrier` outside it" if "barrier" in facts.builtins else ""
    return f"The global size is {text.extent(size)}: add {test}{around}."


def _on_local(step: Step, found: Finding) -> str:
    """Give advice if a local array ends exactly at the stray work-item's local or global id."""
    if found.index != found.elements:
        return ""
    ids = _ids(step, found)
    if step.local_size is None:
        if found.index in ids and "get_local_id" in step.known.builtins:
            return f"The driver chose the size of a group. Give one that suits `{found.array}`, with `-l` or `local=`."
        return ""
    if found.index in [own % length for own, length in zip(ids, step.local_size, strict=True)]:
        return (
            f"The local size is {text.extent(step.local_size)}, and `{found.array}` has no element for the local id "
            f"{found.index}. Make it longer, or the groups smaller."
        )
    if found.index in ids:
        return f"That index equals its global id. Each group has its own `{found.array}`, so use get_local_id."
    return ""


def _who(step: Step, found: Finding) -> str:
    """Say where the stray work-items lie in the range, or in their group, if they lie at an end of it."""
    size, ids = step.global_size, _ids(step, found)
    items, first = math.prod(size), sum(own * math.prod(size[:axis]) for axis, own in enumerate(ids))
    if items == 1:
        return ""
    if found.count == items:
        return "Every work-item strays."
    if found.count == 1 and first in (0, items - 1):
        return f"Only the {'last' if first else 'first'} work-item strays."
    if first + found.count == items:
        return f"The last {found.count:,} work-items stray."
    if found.space == "local" and step.local_size:
        own = [each % length for each, length in zip(ids, step.local_size, strict=True)]
        if not any(own) or own == [length - 1 for length in step.local_size]:
            return f"It is the {'last' if any(own) else 'first'} work-item of its group."
    return ""


def _edge(found: Finding) -> str:
    """Say so if the index misses the array by one."""
    if not found.elements or found.index not in (-1, found.elements):
        return ""
    side = "before the start" if found.index == -1 else "past the end"
    return f"The index is one {side}: indices run from 0 to {found.elements - 1}."


def on_barriers(steps: Sequence[Step]) -> list[str]:
    """Name each step's first divergent barrier. On a CPU, one can look like any other fault."""
    return [
        f"Only some work-items of a group reach the `barrier` on {barrier.place}, and a driver may then do anything. "
        f"{barrier.hint}"
        for step in steps
        for barrier in groups.divergent_barriers(step)[:1]
    ]


def on_crash(step: Step) -> list[str]:
    """List what the kernel has that is known to crash drivers, or else what its checks leave out."""
    facts, found = step.known, []
    if facts.recursive:
        found.append(f"{text.names(facts.recursive)} calls itself, and OpenCL C has no recursion: use a loop.")
    if groups.strains_the_stack(step):
        largest = f", and its largest private array is `{facts.largest_private}`" if facts.largest_private else ""
        found.append(
            f"Each work-item may need {text.size(facts.private_bytes)} of private memory{largest}. "
            "Use less, give a small local size, or keep the data in a `__global` argument."
        )
    found += on_barriers([step])
    gaps = [gap for checks in step.checks[:1] for gap in checks.gaps[step.kernel]] if step.checks else [step.obstacle]
    return found or [f"Checks do not cover this: {gap}." for gap in gaps[:3] if gap]
