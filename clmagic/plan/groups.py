"""The two ways in which a work-group can crash a CPU's driver: barrier divergence, and too much private memory.

A CPU runs a whole group in one thread, so the private variables of all its work-items lie on that thread's stack.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from clmagic.compiler.diagnostics import Diagnostic
from clmagic.language.analysis.intervals import Range
from clmagic.language.analysis.splits import splits_a_group
from clmagic.plan.plan import Step
from clmagic.runtime.devices import Device

_STACK = 1 << 20  # A group may take this many bytes. The rest of the stack is for the driver and for bounds checks.
_LARGEST_GROUP = 4096  # A driver that is left to choose picks no larger group.
_CHOSEN_GROUP = 256  # A group that is picked here is at most this large, so that a GPU can share the launch.


def divergent_barriers(step: Step) -> list[Diagnostic]:
    """A warning for each barrier that only some work-items of a group may reach, with this range and these scalars."""
    facts = step.known
    if not facts.divergent_barriers or math.prod(step.local_size or step.global_size) == 1:
        return []
    values = [(param, arg.value) for param, arg in zip(facts.params, step.args, strict=False) if arg.kind == "value"]
    scalars = {param.name: number for param, data in values if (number := param.integer_in(data)) is not None}
    launched = Range(*step.range_of(None))
    return [
        barrier
        for barrier in facts.divergent_barriers
        if barrier not in facts.barrier_tests
        or any(splits_a_group(test, launched, scalars) for test in facts.barrier_tests[barrier])
    ]


def strains_the_stack(step: Step) -> bool:
    """Whether a group's private memory may overflow the stack of a CPU's thread."""
    group = math.prod(step.local_size) if step.local_size else min(math.prod(step.global_size), _LARGEST_GROUP)
    return step.known.private_bytes * group > _STACK


def fitted_to_stack(step: Step, devices: Sequence[Device]) -> Step:
    """The step with groups that fit the stack, if its local size was left to a driver that might pick larger ones."""
    if step.local_size or not strains_the_stack(step) or all(device.kind != "cpu" for device in devices):
        return step
    room, sizes = min(max(_STACK // step.known.private_bytes, 1), _CHOSEN_GROUP), []
    for length in step.global_size:
        sizes.append(next(size for size in range(room, 0, -1) if length % size == 0))
        room //= sizes[-1]
    return step._replace(local_size=tuple(sizes))
