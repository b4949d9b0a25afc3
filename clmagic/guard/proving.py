"""Proves on the host that a launch's bounds checks would find nothing, and estimates how long it can take."""

from __future__ import annotations

import math
from collections.abc import Sequence

import pyopencl as cl

from clmagic.instruments import risks
from clmagic.language.analysis.intervals import Interval, Range
from clmagic.language.analysis.proof import packing, statements
from clmagic.language.analysis.proof.numbers import Number
from clmagic.language.analysis.proof.values import Picture, Pointer, SafeSampler, Value
from clmagic.language.facts import Param
from clmagic.plan.divide import whole_range
from clmagic.plan.plan import Arg, Part, Plan, Step
from clmagic.runtime.devices import Device

# These are plain operations in a second, taken low: for a CPU's core, a GPU's compute unit, and one GPU work-item.
_CORE_RATE, _UNIT_RATE, _ITEM_RATE = 4e9, 1e10, 1e8
_LAUNCH_SECONDS = 2e-5  # Even an empty kernel takes about this long.
_LARGEST_GROUP = 4096  # A driver that is left to choose picks no larger group.


def seconds_if_proved(plan: Plan, devices: Sequence[Device]) -> float | None:
    """Return a high estimate of the seconds that the plan's kernels take, or None if it is not proved.

    A proof holds whatever the arrays hold, and for any values of the scalars that `is_steering` leaves out.
    """
    if risks.gaps(plan) or risks.may_crash(plan, devices):
        return None
    seconds = 0.0
    for step in plan.running:
        for device, part in plan.work_on(devices):
            kernel = packing.unpack(step.checks[part.device if part else 0].trees).get(step.kernel)
            if kernel is None or (launched := _range(step, part)) is None:
                return None
            arguments = [_value(plan, step, part, *pair) for pair in zip(step.known.params, step.args, strict=True)]
            if (work := statements.work(kernel, launched, arguments)) is None:
                return None
            seconds += _seconds(min(work, 1 << 64), math.prod(step.range_of(part)[0]), step, device)
    return seconds * plan.repeat


def is_steering(step: Step, param: Param, depends_on_data: bool) -> bool:
    """Whether a scalar can decide which addresses are touched.

    If addresses depend on an array's contents, any integer may have been stored there and used as one.
    """
    is_float = param.ctype.leaf.name in ("half", "float", "double")
    return param.name in step.known.control_scalars or (depends_on_data and not is_float)


def _range(step: Step, part: Part | None) -> Range | None:
    """The work-items of one part, as the kernel sees them. None if drivers disagree about that."""
    launched = Range(*step.range_of(part))
    if any(launched.answer("get_global_id", axis).high >> 31 for axis in range(3)):
        return None
    if part is None or whole_range(step) is step:
        return launched
    if not step.local_size or step.offset or part.start % step.local_size[-1] or part.stop % step.local_size[-1]:
        return None
    whole, size = Range(step.global_size, step.local_size, None), step.local_size[-1]
    across = [whole.answer("get_group_id", axis) for axis in range(len(step.global_size) - 1)]
    return whole._replace(groups=(*across, Interval(part.start // size, part.stop // size - 1)))


def _value(plan: Plan, step: Step, part: Part | None, param: Param, arg: Arg) -> Value:
    if arg.kind == "array" and param.kind == "array":
        is_swapped = arg.value in (plan.swap or ())
        slots = [plan.slots[slot] for slot in (plan.swap or () if is_swapped else [arg.value])]
        if len(slices := {plan.bytes_of(slot, part) for slot in slots}) > 1:
            return None
        (start, stop), align = slices.pop(), min([slot.align for slot in slots])
        is_written = not param.const and param.name in step.known.writes
        return Pointer(stop - start, is_written, math.gcd(align, start), Number.of(-start))
    if arg.kind == "local":
        return Pointer(arg.value, not param.const)
    if arg.kind == "image":
        return Picture(arg.value.format.size)
    if arg.kind == "sampler":
        return None if arg.value[1] == cl.addressing_mode.NONE else SafeSampler()
    if arg.kind == "counter" and isinstance(first := arg.value[1], int):
        return Number.among(Interval(first, first + plan.repeat - 1))
    if arg.kind == "value" and is_steering(step, param, step.known.depends_on_data):
        return None if (number := param.integer_in(arg.value)) is None else Number.of(number)
    return None


def _seconds(work: int, items: int, step: Step, device: Device) -> float:
    """How long `items` work-items can take, if each does this much `work`. A compute unit runs whole groups."""
    groups = max(items // (math.prod(step.local_size) if step.local_size else _LARGEST_GROUP), 1)
    each_unit = work * items / min(groups, device.compute_units)
    on_gpu = device.kind == "gpu"
    return _LAUNCH_SECONDS + (max(each_unit / _UNIT_RATE, work / _ITEM_RATE) if on_gpu else each_unit / _CORE_RATE)
