"""The pass that puts the checker's builds in place of checked ones, and lays out their shadow memory.

That is one more slot. It starts with each step's table of findings. The shadow words follow, and then their spare
words. All steps share those, so they are cleared between kernels.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from clmagic.compiler.source import load
from clmagic.language.checks.report import Array
from clmagic.language.races.layout import WORD, RaceBuild, Shadowed
from clmagic.plan.divide import largest_divisor
from clmagic.plan.plan import Arg, Plan, Slot, Step
from clmagic.runtime.devices import Device

_RESERVED = 256  # bytes of local memory, for votes, meetings and alignment
_GROUP = 256
_CLEAR = """__kernel void clear_shadow(__global ulong *words, ulong2 span, ulong apart, __global const uint *report) {
    ulong at = span.x + get_global_id(0);
    if (!(report[0] | report[1]) && words[at])
        for (; at < span.y; at += apart) words[at] = 0;
}"""


class RacePlan(NamedTuple):
    """`steps` are the user's, each with its build and the word at which its table starts.

    The last slot of `plan` must start as zeros.
    """

    plan: Plan
    steps: tuple[tuple[Step, RaceBuild, int], ...]
    is_poisoned: bool
    words: tuple[dict[Shadowed, range], ...]  # for each step, where the shadow of each of its arrays lies

    @property
    def table_words(self) -> int:
        return sum([build.table_words for _, build, _ in self.steps])


class _Shadow(NamedTuple):
    """One step's words, counted from the first that all steps share. `bases` has each array's first word, plus 1."""

    step: Step
    bases: list[int]
    marks: int
    spill: int | None  # where the words for local memory are, if there is no room in local memory itself
    local_words: int
    words: int
    spans: dict[Shadowed, range]


def add_race_checks(plan: Plan, builds: Sequence[RaceBuild], device: Device, poison: int | None = None) -> RacePlan:
    """`builds` are for the steps that run. With a `poison`, unset local memory holds that byte, and may be read."""
    tables = [0, *itertools.accumulate([build.table_words for build in builds])]
    start, slot = tables[-1], len(plan.slots)
    shadows = [_shadow(plan, step, build, start, device) for step, build in zip(plan.running, builds, strict=True)]
    apart = _whole_groups(max([shadow.words for shadow in shadows]))
    words = start + apart * (1 + max([build.spares for build in builds]))
    steps, users = [], []
    for shadow, build, table in zip(shadows, builds, tables, strict=False):
        step, checks = shadow.step, build.checks
        items = (1 << (math.prod(step.global_size) - 1).bit_length()) - 1
        layout = [
            table,
            start + shadow.marks,
            apart,
            start + (shadow.spill or 0),
            shadow.local_words,
            items,
            poison or 0,
        ]
        in_local = 2 * shadow.local_words if shadow.spill is None else 0
        ways = {"SPILLS": shadow.spill, "POISONS": poison}
        defines = [f"#define CLMAGIC_{way}" for way, value in ways.items() if value is not None]
        checks = dataclasses.replace(checks, source=checks.source.changed(before=defines))
        hidden = Arg("", "array", slot), _words(*layout, *shadow.bases or [0]), Arg("", "local", WORD * (in_local or 1))
        steps.append(step._replace(args=(*step.args, *hidden), checks=(checks,)))
        users.append((steps[-1], build, table))
        if shadow.words and plan.repeat * len(builds) > 1:
            args = Arg("", "array", slot), _words(start, words), _words(apart), Arg("", "report", None)
            ranges = (_whole_groups(shadow.words),), (largest_divisor(_GROUP, device.max_group_size),), None
            steps.append(Step((load(_CLEAR),), "clear_shadow", *ranges, args))
    words_by_step = tuple([shadow.spans for shadow in shadows])
    slots = (*plan.slots, Slot("shadow", WORD * words, WORD, WORD, False))
    return RacePlan(plan._replace(slots=slots, steps=tuple(steps)), tuple(users), poison is not None, words_by_step)


def _shadow(plan: Plan, step: Step, build: RaceBuild, start: int, device: Device) -> _Shadow:
    bases: list[int] = []
    taken = {True: 0, False: start}  # by whether it is local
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
    if not local_words or needed + 2 * WORD * local_words <= device.local_memory:
        return _Shadow(step, bases, marks, None, local_words, words, spans)
    if step.local_size is None:  # the groups must be counted
        width = largest_divisor(step.global_size[0], min(_GROUP, device.max_group_size))
        step = step._replace(local_size=(width, 1, 1)[: len(step.global_size)])
    groups = items // math.prod(step.local_size or ())
    return _Shadow(step, bases, marks, words, local_words, words + groups * local_words, spans)


def _identity(plan: Plan, step: Step, array: Array) -> tuple[object, int]:
    """What tells the memory behind an array from any other, and its size in bytes, or in pixels."""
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
