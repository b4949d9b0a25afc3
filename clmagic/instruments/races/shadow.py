"""Lays out the checker's shadow memory for a launch, and gives each step the arguments that describe it.

It is one buffer of words. It starts with each step's table of findings. The shadow words follow, and then their
witnesses and spare words. All steps share those, so a kernel clears them after each step.
"""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from clmagic.compiler.source import load
from clmagic.instruments.instrument import BufferRequest, Needs, StepBuild, StepNeeds
from clmagic.instruments.races.layout import WORD, RaceBuild, Shadowed
from clmagic.language.rewrite.report import Array
from clmagic.plan.divide import largest_divisor
from clmagic.plan.plan import Arg, Plan, Size, Step
from clmagic.runtime.devices import Device

_RESERVED = 256  # These bytes of local memory are left for votes, meetings and alignment.
_GROUP = 256
_LOCAL_PLANES = 3  # A piece of local memory has a shadow word, a witness and a spare word.
_CLEAR = """__kernel void clear_shadow(__global ulong *words, ulong2 span, ulong apart, __global const uint *report) {
    ulong at = span.x + get_global_id(0);
    if (!(report[0] | report[1]) && words[at])
        for (; at < span.y; at += apart) words[at] = 0;
}"""


class ShadowPlaces(NamedTuple):
    """Where one step's words lie in the buffer: its table of findings, and the shadow of each of its arrays."""

    table: range
    spans: dict[Shadowed, range]


class _Shadow(NamedTuple):
    """One step's words, counted from the first that all steps share.

    `bases` has each array's first word, plus 1. The words for local memory are at `spill` if local memory itself
    has no room for them, and the step then needs a `local_size`, so that its groups can be counted.
    """

    bases: list[int]
    marks: int
    spill: int | None
    local_size: Size | None
    local_words: int
    words: int
    spans: dict[Shadowed, range]


def lay_out(
    plan: Plan, builds: Sequence[StepBuild], device: Device, poison: int | None
) -> tuple[Needs, list[ShadowPlaces]]:
    """Lay out one launch. With a `poison`, unset local memory holds that byte, and may be read."""
    tables = [0, *itertools.accumulate([build.table.table_words for build in builds])]
    start, memory = tables[-1], Arg("", "array", 0)
    shadows = [_shadow(plan, step, table, start, device) for step, table in builds]
    apart = _whole_groups(max([shadow.words for shadow in shadows]))
    words = start + apart * (2 + max([build.table.spares for build in builds]))
    steps = []
    for shadow, build, table in zip(shadows, builds, tables, strict=False):
        items = (1 << (math.prod(build.step.global_size) - 1).bit_length()) - 1
        marks, spill = start + shadow.marks, start + (shadow.spill or 0)
        layout = _words(table, marks, apart, spill, shadow.local_words, items, poison or 0, *shadow.bases or [0])
        in_local = _LOCAL_PLANES * shadow.local_words if shadow.spill is None else 0
        ways = {"SPILLS": shadow.spill, "POISONS": poison}
        defines = tuple([f"#define CLMAGIC_{way}" for way, value in ways.items() if value is not None])
        clearing = None
        if shadow.words and plan.repeat * len(builds) > 1:
            args = memory, _words(start, words), _words(apart), Arg("", "report", None)
            ranges = (_whole_groups(shadow.words),), (largest_divisor(_GROUP, device.max_group_size),), None
            clearing = Step((load(_CLEAR),), "clear_shadow", *ranges, args)
        hidden = memory, layout, Arg("", "local", WORD * (in_local or 1))
        steps.append(StepNeeds(hidden, defines, shadow.local_size, clearing))
    places = [
        ShadowPlaces(range(*ends), each.spans) for ends, each in zip(itertools.pairwise(tables), shadows, strict=True)
    ]
    return Needs([BufferRequest("shadow memory", WORD * words)], steps), places


def _shadow(plan: Plan, step: Step, build: RaceBuild, start: int, device: Device) -> _Shadow:
    bases: list[int] = []
    # This counts the words of local arrays, the first of which takes stores that are not wanted, and of the others.
    taken = {True: int(any([each.array.space == "local" for each in build.shadowed])), False: start}
    placed: dict[object, int] = {}
    spans = {}
    for shadowed in build.shadowed:
        array, shift, for_lanes = shadowed
        is_local = array.space == "local"
        memory, size = _identity(plan, step, array)
        if (key := (memory, for_lanes)) not in placed:
            placed[key] = taken[is_local] + 1
            taken[is_local] += -(-size >> shift)
        bases.append(placed[key])
        spans[shadowed] = range(placed[key] - 1, placed[key] - 1 + -(-size >> shift))
    items, local_words, marks = math.prod(step.global_size), taken[True], taken[False] - start
    words = marks + (items + 1) // 2 * build.has_fences
    needed = build.local_bytes + sum([arg.value for arg in step.args if arg.kind == "local"]) + _RESERVED
    if not local_words or needed + _LOCAL_PLANES * WORD * local_words <= device.local_memory:
        return _Shadow(bases, marks, None, None, local_words, words, spans)
    width = largest_divisor(step.global_size[0], min(_GROUP, device.max_group_size))
    local_size = step.local_size or (width, 1, 1)[: len(step.global_size)]
    groups = items // math.prod(local_size)
    return _Shadow(bases, marks, words, local_size, local_words, words + groups * local_words, spans)


def _identity(plan: Plan, step: Step, array: Array) -> tuple[object, int]:
    """Return what tells the memory behind an array from any other, and its size in bytes, or in pixels."""
    arg = next((arg for arg in step.args if arg.name == array.parameter), None)
    if arg is None:
        return array, array.nbytes
    if arg.kind == "array":
        return arg.value, plan.slots[arg.value].nbytes
    return array, math.prod(arg.value.format.size) if arg.kind == "image" else arg.value or 0


def _whole_groups(words: int) -> int:
    return -(-words // _GROUP) * _GROUP


def _words(*values: int) -> Arg:
    return Arg("", "value", struct.pack(f"<{len(values)}Q", *values))
