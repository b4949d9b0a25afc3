"""Reads global and local sizes, and explains those that a device would refuse."""

from __future__ import annotations

import math
import numbers
from typing import NamedTuple

import numpy as np

from clmagic import text
from clmagic.display.markers import varying
from clmagic.errors import ClError, LaunchError, amend
from clmagic.language.description import Signature
from clmagic.plan.divide import largest_divisor
from clmagic.plan.plan import Size
from clmagic.runtime.devices import Device

MAX_ITEMS = 2**63 - 1


class Geometry(NamedTuple):
    """This is the range of a launch. `asked` is the global size before any rounding."""

    global_size: Size
    local_size: Size | None
    offset: Size | None
    asked: Size


def whole_number(value: object, what: str, least: int, failure: type[ClError] = LaunchError) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        hint = " Use // to divide." if isinstance(value, float | np.floating) else ""
        raise failure(f"The {what} must be a whole number, not {text.brief(value)}.{hint}")
    if not least <= int(value) <= MAX_ITEMS:
        shown = value if abs(int(value)) < 10**40 else "far out of range"
        raise failure(f"The {what} is {shown}; it must be at least {least}, and below 2**63.")
    return int(value)


def sizes(value: object, what: str, least: int) -> Size:
    if isinstance(value, np.ndarray) and value.size <= 3 and value.ndim <= 1:
        value = value.tolist()
    if hasattr(value, "shape") and not isinstance(value, np.generic):
        raise LaunchError(f"The {what} is an array of shape {value.shape}. Give its `.size`, or `.shape[::-1]`.")
    entries = value if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(entries) <= 3:
        raise LaunchError(f"The {what} {text.brief(value)} has {len(entries)} dimensions; OpenCL has 1, 2 or 3.")
    return tuple(whole_number(entry, what, least) for entry in entries)


def read(
    signature: Signature,
    global_size: object,
    local: object = None,
    offset: object = None,
    round_up: bool = False,
) -> Geometry:
    """Read the sizes, and refuse those that no device would take."""
    asked = size = sizes(global_size, "global size", 0)
    group = None if local is None else sizes(local, "local size", 1)
    start = None if offset is None else sizes(offset, "offset", 0)
    for what, other in (("local size", group), ("offset", start)):
        if other and len(other) != len(size):
            raise LaunchError(
                f"The global size {text.extent(size)} has {text.count(len(size), 'dimension')}, but the {what} "
                f"{text.extent(other)} has {len(other)}. Give both the same number."
            )
    if required := signature.required_local:
        if (group and (*group, 1, 1)[:3] != required) or math.prod(required[len(size) :]) > 1:
            raise LaunchError(
                f"`{signature.name}` declares reqd_work_group_size{required}, which local size "
                f"{text.extent(group or size)} does not match. Use that size, in a range with enough dimensions."
            )
        group = required[: len(size)]
    if round_up and not group:
        raise LaunchError("Rounding up needs a local size to round to. Give one, such as `-l 64` or `local=64`.")
    if group:
        rounded = _rounded(size, group)
        if rounded != size and not (round_up or signature.uneven_groups):
            raise _not_a_multiple(size, group, signature)
        size = rounded if round_up else size
    if math.prod(size) > MAX_ITEMS:
        raise LaunchError(f"The global size {text.extent(size)} has more than 2**63 work-items. Use a smaller range.")
    return Geometry(size, group, start if start and any(start) else None, asked)


def _rounded(size: Size, group: Size) -> Size:
    return tuple(-(-whole // part) * part for whole, part in zip(size, group, strict=True))


def require_even_groups(geometry: Geometry, signature: Signature, by: str) -> None:
    """Refuse a last group that is smaller than the others. `by` names what cannot run one, for the error."""
    size, group, _, _ = geometry
    if group and _rounded(size, group) != size:
        error = _not_a_multiple(size, group, signature)
        amend(error, f"{by} needs whole groups.")
        raise error


def _not_a_multiple(size: Size, group: Size, signature: Signature) -> LaunchError:
    rounded = _rounded(size, group)
    smaller = tuple(largest_divisor(whole, min(part, 1 << 16)) for whole, part in zip(size, group, strict=True))
    lines = [f"The global size {text.extent(size)} is not a multiple of local size {text.extent(group)}."]
    if not (signature.required_local or signature.local_bytes):  # A __local array was sized for the given group.
        lines.append(f"Use local size {text.extent(smaller)}, or give none and let the driver choose.")
    lines.append(
        f"{'Or use' if lines[1:] else 'Use'} global size {text.extent(rounded)}, as `--round-up` or `round_up=True` "
        "does, and have the kernel skip the extra work-items."
    )
    return LaunchError("\n".join(lines))


def check_on(device: Device, signature: Signature, geometry: Geometry, local_args: dict[str, int]) -> None:
    """Refuse a launch beyond the limits of one device. `local_args` are the bytes of each `__local` parameter."""
    group = geometry.local_size
    if signature.required_local and (*(group or (0,)), 1, 1)[:3] != signature.required_local:
        raise LaunchError(
            f"`{signature.name}` now declares reqd_work_group_size{signature.required_local}, after a change of "
            "header or device. Make the Launch again, with `over`."
        )
    if not signature.uneven_groups:
        require_even_groups(geometry, signature, device.label)
    if group:
        limit = min(signature.max_group_size, device.max_group_size)
        if math.prod(group) > limit or any(map(int.__gt__, group, device.max_local_sizes)):
            fits = _shrunk(geometry, limit, device.max_local_sizes)
            raise LaunchError(
                f"The local size {text.extent(group)} makes groups of {math.prod(group)} work-items; "
                + varying(
                    f"{device.label} runs `{signature.name}` in groups of at most {limit}, and at most "
                    f"{device.max_local_sizes[: len(group)]} by dimension.\nLocal size {text.extent(fits)} would work."
                )
            )
    used = signature.local_bytes + sum(local_args.values())
    if used > device.local_memory:
        shares = [f"`{name}` {nbytes:,}" for name, nbytes in local_args.items()]
        shares += [f"declared in the body {signature.local_bytes:,}"] if signature.local_bytes else []
        limit_words = varying(f"{device.label} has {device.local_memory:,} ({text.size(device.local_memory)})")
        raise LaunchError(
            f"`{signature.name}` needs {used:,} bytes of __local memory ({', '.join(shares)}), but {limit_words}.\n"
            "Use smaller tiles or groups. A `__local` argument is a count of elements, not of bytes."
        )


def _shrunk(geometry: Geometry, limit: int, by_dimension: Size) -> Size:
    assert geometry.local_size is not None
    triples = zip(geometry.global_size, geometry.local_size, by_dimension, strict=False)
    group = [largest_divisor(whole, min(part, most, limit)) for whole, part, most in triples]
    while math.prod(group) > limit:
        axis = group.index(max(group))
        group[axis] = largest_divisor(geometry.global_size[axis], group[axis] // 2)
    return tuple(group)
