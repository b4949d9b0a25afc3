"""Cuts a launch into parts along its last dimension: for several devices, or for a pipeline."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from clmagic import text
from clmagic.binding.arrays import Entry
from clmagic.binding.geometry import largest_divisor
from clmagic.compiler.source import Source
from clmagic.errors import LaunchError
from clmagic.plan.plan import Part, Plan, Size, Step
from clmagic.runtime.cache import Recent
from clmagic.runtime.session import Session

_RANGE_WORDS = {
    "get_group_id",
    "get_num_groups",
    "get_global_size",
    "get_global_offset",
    "get_global_linear_id",
    "##",
}
_GROUP_WORDS = _RANGE_WORDS - {"get_global_size"} | {
    "get_local_id",
    "get_local_size",
    "barrier",
    "work_group_barrier",
    "__local",
    "local",
}
_GROUP = 256
_rewritten: Recent[Source] = Recent(64)


def check(plan: Plan, entries: Sequence[Entry], what: str) -> None:
    """Refuse a launch whose parts would not add up to the whole. `what` is "split" or "pipelined"."""
    first = plan.steps[0]
    alone = "Run it on one device." if what == "split" else "Run it without a pipeline."
    if any((step.global_size, step.local_size) != (first.global_size, first.local_size) for step in plan.steps):
        raise LaunchError(f"The kernels of a {what} chain must all have one global and local size. {alone}")
    if any(step.offset for step in plan.steps):
        raise LaunchError(f"A {what} launch uses the global offset itself, so it cannot be given one. {alone}")
    images = plan.images
    items = math.prod(first.global_size)
    for index, entry in enumerate(entries):
        if entry.layout is None:
            raise LaunchError(
                f"`{entry.name}` is a pyopencl object, which a {what} launch cannot divide or move. Pass a ClArray."
            )
        if index in images and (entry.written or entry.per_item):
            raise LaunchError(f"`{entry.name}` is an image, which a {what} launch can only read whole. {alone}")
        if entry.written and not entry.per_item:
            each = max(entry.array.size // max(items, 1), 1)
            raise LaunchError(
                f"`{entry.name}` is written, so a {what} launch must know which work-item writes which part.\n"
                f"If work-item i touches only elements [i*k, (i+1)*k), say so:  "
                f"{entry.name} = clmagic.ClArray({entry.name}, per_item={each})\n"
                "An `-o` array of the default shape needs nothing, and neither does a `const` one."
            )
    if plan.swap and plan.slots[plan.swap[0]].stride != plan.slots[plan.swap[1]].stride:
        raise LaunchError(
            f"Swapped arrays need the same `per_item`: {text.names(plan.slots[i].name for i in plan.swap)} differ."
        )


def divide(plan: Plan, sessions: Sequence[Session], shares: Sequence[float], chunks: int, limit: int) -> Plan:
    """The plan in parts: one for each device by its share, each in `chunks`. `limit` bounds a group's size."""
    first = plan.steps[0]
    *across, along = first.global_size
    uses_groups = any(step.source.scan.words & _GROUP_WORDS for step in plan.steps)
    local = first.local_size or _group_for(first.global_size, sessions, limit, len([s for s in shares if s]) * chunks)
    if not first.local_size and not uses_groups and math.prod(local) < 32:
        # An awkward size: better that each driver chooses for itself, for parts that are round numbers.
        local, unit = None, max(min(_GROUP // math.prod(across), along // (8 * chunks)), 1)  # type: ignore[assignment]
    else:
        unit = local[-1]
    units = -(-along // unit)
    weights = [(device, share / chunks) for device, share in enumerate(shares) for _ in range(chunks) if share]
    cuts = [round(units * reached) for reached in itertools.accumulate(weight for _, weight in weights)]
    for index in range(len(cuts) - 1):  # leave no part empty while there are units for all
        if units >= len(cuts):
            cuts[index] = min(max(cuts[index], (cuts[index - 1] if index else 0) + 1), units - (len(cuts) - 1 - index))
    edges = [0, *(min(cut * unit, along) for cut in cuts[:-1]), along]
    parts = tuple(Part(device, a, b) for (device, _), a, b in zip(weights, edges, edges[1:], strict=False) if a < b)
    steps = tuple(step._replace(local_size=local, source=_whole_range(step)) for step in plan.steps)
    return plan._replace(steps=steps, parts=parts)


def _group_for(size: Size, sessions: Sequence[Session], limit: int, parts: int) -> Size:
    """One local size for every part, so that groups are the same on all devices and nothing is compiled twice."""
    room, group = min(limit, _GROUP), []
    for axis, whole in enumerate(size):
        most = min(room, *(session.device.max_local_sizes[axis] for session in sessions))
        group.append(largest_divisor(whole, min(most, whole // parts) if axis == len(size) - 1 else most))
        room //= group[-1]
    return tuple(group)


def _whole_range(step: Step) -> Source:
    """The source, with the functions that a part would answer for itself answering for the whole launch."""
    if not step.source.scan.words & _RANGE_WORDS:
        return step.source
    w, h, d = (*step.global_size, 1, 1)[:3]
    bodies = {
        "get_global_size": f"n == 0 ? {w}UL : n == 1 ? {h}UL : n == 2 ? {d}UL : 1UL",
        "get_num_groups": "clmagic_get_global_size(n) / get_local_size(n)",
        "get_group_id": "get_global_id(n) / get_local_size(n)",
        "get_global_offset": "0",
    }
    lines = [f"size_t clmagic_{name}(uint n) {{ return {body}; }}" for name, body in bodies.items()]
    lines += [f"#define {name} clmagic_{name}" for name in bodies]
    lines.append(
        f"#define get_global_linear_id() (get_global_id(0) + {w}UL * (get_global_id(1) + {h}UL * get_global_id(2)))"
    )
    return _rewritten.get((step.source.digest, step.global_size), lambda: step.source.changed(before=lines))
