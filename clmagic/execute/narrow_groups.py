"""Launches groups that are one work-item wide in another shape, on drivers that would get them wrong.

A group of 1 x N runs as N x 1, and the source is told the ids and sizes that it asked for. A group of one loses
its barriers. The groups themselves, and their order, stay as they are.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from clmagic.compiler.source import Source
from clmagic.language.analysis.builtins import BARRIERS
from clmagic.language.rewrite import runtime
from clmagic.plan.divide import largest_divisor, redefinitions
from clmagic.plan.plan import Part, Size, Step
from clmagic.runtime import quirks
from clmagic.runtime.devices import Device

Range = tuple[Size, Size | None, Size | None]  # A Range is the global size, the local size and the offset.

_CHOSEN = 64  # A group has at most this many work-items, if the launch gave no local size.
_REQUIRED_SIZE = ("reqd_work_group_size", "__reqd_work_group_size__")
_ALONE = (
    "#define CLMAGIC_ALONE",
    "__attribute__((overloadable)) void clmagic_alone(cl_mem_fence_flags flags) {}",
    "__attribute__((overloadable)) void clmagic_alone(cl_mem_fence_flags flags, int scope) {}",
    *[line for name in BARRIERS for line in (f"#undef {name}", f"#define {name} clmagic_alone")],
)


class Shaped(NamedTuple):
    """Says how one step goes to one device.

    `group` is the local size that the kernel sees, if the driver gets another.
    """

    step: Step
    source: Source
    group: Size | None = None

    def range_of(self, part: Part | None) -> Range:
        size, local, offset = self.step.range_of(part)
        if self.group is None:
            return size, local, offset
        wide = _swapped(self.group, _long_axis(self.group))
        return tuple([whole // old * new for whole, old, new in zip(size, self.group, wide, strict=True)]), wide, offset


def shaped(step: Step, source: Source, device: Device) -> Shaped:
    if quirks.repeats_narrow_groups(device) and not step.known.builtins.isdisjoint([*BARRIERS, "wait_group_events"]):
        group = step.local_size or _narrow_choice(step.global_size, device)
        if group and group[0] == 1 and not any(map(int.__mod__, step.global_size, group)):
            return Shaped(step, _widened(source, _long_axis(group)), group)
    return Shaped(step, source)


def _narrow_choice(size: Size, device: Device) -> Size | None:
    """Return the local size to use if the driver could choose none that is wider than 1, and otherwise None."""
    if largest_divisor(size[0], device.max_local_sizes[0]) > 1:
        return None
    return 1, *[largest_divisor(whole, _CHOSEN) for whole in size[1:2]], *[1 for _ in size[2:]]


def _long_axis(group: Size) -> int:
    """Return the first axis along which the group has several work-items, or 0."""
    return next((axis for axis, length in enumerate(group) if length > 1), 0)


def _swapped(values: Size, axis: int) -> Size:
    return tuple([values[axis if at == 0 else 0 if at == axis else at] for at in range(len(values))])


@functools.lru_cache(maxsize=64)
def _widened(source: Source, axis: int) -> Source:
    if not axis:
        return source.changed(before=[*_ALONE, "#line 1"])
    order = _swapped((0, 1, 2), axis)
    answers = {
        "get_local_id": "get_local_id({moved})",
        "get_local_size": "get_local_size({moved})",
        "get_global_size": "get_num_groups({at}) * get_local_size({moved})",
        "get_global_id": "get_group_id({at}) * get_local_size({moved}) + get_local_id({moved})"
        " + get_global_offset({at})",
    }
    bodies = {}
    for name, answer in answers.items():  # Each is a sum over constant axes, for the reason that ids.h gives.
        terms = [f"(n == {at}) * ({answer.format(at=at, moved=moved)})" for at, moved in enumerate(order)]
        bodies[name] = " + ".join([*terms, *["(n > 2)"] * name.endswith("size")])
    x, y, z = [f"(get_global_id({at}) - get_global_offset({at}))" for at in range(3)]
    lines = redefinitions("clmagic_wide", bodies, f"{x} + get_global_size(0) * ({y} + get_global_size(1) * {z})")
    required = ", ".join([f"size{at}" for at in order])
    lines += [f"#define {name}(size0, size1, size2) {name}({required})" for name in _REQUIRED_SIZE]
    return source.changed(
        before=[*runtime.piece("ids"), *lines, "#define get_enqueued_local_size get_local_size", "#line 1"]
    )
