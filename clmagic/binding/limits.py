"""Refuses launches whose arguments each suit their parameter, yet cannot work on a device, or together."""

from __future__ import annotations

import math
from collections.abc import Sequence

from clmagic import text
from clmagic.binding import geometry, layouts
from clmagic.binding.arrays import ArrayArgument, NumpyArgument
from clmagic.binding.binder import Call
from clmagic.errors import BindingError, LaunchError
from clmagic.plan.plan import Plan
from clmagic.runtime import quirks
from clmagic.runtime.selection import Sessions

ON_ONE_DEVICE = "Run it on one device: click one in the picker, or use `%cl_device 0`, `-d 0` or `device=0`."


def check_devices(plan: Plan, calls: Sequence[Call], arrays: Sequence[ArrayArgument], sessions: Sessions) -> None:
    for position, session in enumerate(sessions):
        device = session.device
        for slot, array in zip(plan.slots, arrays, strict=True):
            if slot.nbytes > device.max_allocation and isinstance(array, NumpyArgument):
                raise too_large(slot.name, slot.nbytes, (session,))
        for call, step in zip(calls, plan.steps, strict=True):
            local_args = {arg.name: arg.value for arg in step.args if arg.kind == "local"}
            geometry.check_on(device, call.signatures[position], call.geometry, local_args)
            for param, arg in zip(call.signature.params, step.args, strict=True):
                nbytes = plan.slots[arg.value].nbytes if param.space == "constant" and arg.kind == "array" else 0
                if nbytes > device.constant_memory:
                    raise BindingError(
                        f"`{param.name}` is {nbytes:,} bytes, but `__constant` memory on "
                        f"{device.label} holds {device.constant_memory:,}.\nDeclare it `__global const` instead."
                    )


def check_large_ranges(plan: Plan, sessions: Sessions) -> None:
    for step in plan.steps:
        start = max([*(step.offset or (0,)), *[part.start for part in plan.parts]])
        asks = max(step.global_size) >= 2**31 and "get_global_size" in step.known.builtins and not plan.parts
        for session in sessions if start >= 2**31 or asks else ():
            if quirks.has_32_bit_ranges(session.device):
                wrong = f"`get_global_size` at {max(step.global_size):,}" if asks else f"the ids from offset {start:,}"
                raise LaunchError(
                    f"{session.device.label} would get {wrong} wrong: its limit is 2**31 - 1.\n"
                    "Pass the number as a `ulong` argument, or give each work-item several elements."
                )


def too_large(name: str, nbytes: int, sessions: Sessions) -> BindingError:
    device = min((session.device for session in sessions), key=lambda device: device.max_allocation)
    return BindingError(
        f"`{name}` needs {text.size(nbytes)} ({nbytes:,} bytes), but the largest allocation on {device.label} is "
        f"{text.size(device.max_allocation)}.\nWork on it in slices, or use a narrower dtype."
    )


def swapped_slots(
    plan: Plan, arrays: Sequence[ArrayArgument], groups: Sequence[Sequence[str]]
) -> list[tuple[int, ...]]:
    """Return the slots of each group of swapped parameters, or refuse a group that cannot be swapped."""
    found, owners = [], {}  # type: ignore[var-annotated]
    for newest, *others in groups:
        pairs = [_swapped_pair(plan, arrays, newest, other) for other in others]
        found.append(slots := (pairs[0][0], *[other for _, other in pairs]))
        for name, slot in zip((newest, *others), slots, strict=True):
            if owners.setdefault(slot, name) != name:
                raise BindingError(f"`{owners[slot]}` and `{name}` are one array, and both are swapped. Pass a copy.")
        if len(slots) == 3 and slots[2] not in plan.touched("writes"):
            raise LaunchError(
                f"In a swap of {text.names((newest, *others))}, a step must write the last, but none writes "
                f"`{others[1]}`.\nName the newest state, then the one before, then the array that a step writes."
            )
    return found


def _swapped_pair(plan: Plan, arrays: Sequence[ArrayArgument], newest: str, other: str) -> tuple[int, int]:
    """Return the slots of two parameters, or refuse them if they cannot be swapped."""
    a, b = (next(arg.slot for step in plan.steps for arg in step.args if arg.name == name) for name in (newest, other))
    if a is None or b is None:
        raise BindingError(f"`{newest if a is None else other}` is None, and a swap needs two arrays. Pass one.")
    if a == b:
        raise BindingError(f"`{newest}` and `{other}` are one array, and a swap needs two. Pass a copy as `{other}`.")
    pair = arrays[a], arrays[b]
    if any(each.is_pyopencl_image for each in pair):
        raise BindingError("pyopencl Images cannot be swapped. Pass NumPy arrays or clmagic.Image.")
    dtypes = {each.layout.dtype for each in pair if isinstance(each, NumpyArgument)}
    if pair[0].nbytes != pair[1].nbytes or len(dtypes) > 1:
        shown = [
            f"{layouts.dtype_name(each.array.dtype)} of shape {each.array.shape}"
            if isinstance(each, NumpyArgument)
            else f"{each.nbytes} bytes"
            for each in pair
        ]
        raise BindingError(
            f"`{newest}` is {shown[0]} and `{other}` is {shown[1]}, but swapped arrays need one size and dtype.\n"
            f"Make the second like the first:  {other} = np.zeros_like({newest})"
        )
    return a, b


def check_division(plan: Plan, arrays: Sequence[ArrayArgument], what: str) -> None:
    """Refuse a launch whose parts would not add up to the whole. `what` is "split" or "pipelined"."""
    first, images = plan.steps[0], plan.images
    alone = ON_ONE_DEVICE if what == "split" else "Run it without a pipeline."
    if any((step.global_size, step.local_size) != (first.global_size, first.local_size) for step in plan.steps):
        raise LaunchError(f"The kernels of a {what} chain must all have one global and local size. {alone}")
    if any(step.offset for step in plan.steps):
        raise LaunchError(f"A {what} launch uses the global offset itself, so it cannot be given one. {alone}")
    for index, each in enumerate(arrays):
        if not isinstance(each, NumpyArgument):
            raise LaunchError(
                f"`{each.name}` is a pyopencl object, which a {what} launch cannot divide or move. Pass a ClArray. "
                f"{alone}"
            )
        if index in images and (each.written or each.per_item):
            raise LaunchError(f"`{each.name}` is an image, which a {what} launch can only read whole. {alone}")
        if each.written and not each.per_item:
            problem = f"`{each.name}` is written, so a {what} launch must know which work-item writes which part."
            raise LaunchError(f"{problem}\n{_per_item_advice(plan, index, each, alone)}")
    for slots in [[plan.slots[index] for index in rotation.slots] for rotation in plan.rotations]:
        if len({slot.stride for slot in slots}) > 1:
            raise LaunchError(f"Swapped arrays need the same `per_item`: {text.names(s.name for s in slots)} differ.")


def _per_item_advice(plan: Plan, slot: int, array: NumpyArgument, alone: str) -> str:
    """Suggest `per_item` only where the analysis has shown that each work-item keeps to its own element."""
    uses = [(step, arg.name) for step in plan.steps for arg in step.args if arg.slot == slot]
    if all(name in step.known.elementwise and len(step.global_size) == 1 for step, name in uses):
        each = (
            max(plan.slots[slot].itemsize // array.array.itemsize, 1)
            if array.layout.as_is
            else math.prod(array.array.shape[1:])
        )
        return (
            "Each keeps to its own element, so say that:  "
            f"{array.name} = clmagic.ClArray({array.name}, per_item={each})\n"
            "An `-o` array of the default shape needs nothing, and neither does a `const` one.\n"
            f"Or else: {alone}"
        )
    return (
        f"A kernel that reaches other work-items' elements of it, as a stencil or a scatter does, cannot be divided. "
        f"{alone}\nOnly if work-item i keeps to the elements [i*k, (i+1)*k) may it be a ClArray with `per_item=k`."
    )
