"""Puts into words two faults that are no plain index out of range: a misaligned access, and a sample off an image."""

from __future__ import annotations

import re

from clmagic import text
from clmagic.instruments.bounds.findings import Finding

_VECTOR = re.compile(r"([a-z]+)(2|3|4|8|16)")


def words(found: Finding) -> tuple[str, str] | None:
    """Return what the kernel did, to follow its name in a sentence, and then the fix.

    None for any other kind of fault.
    """
    verb = "read" if found.kind == "read" else "wrote"
    if found.aligned:
        return _misaligned(found, verb), _aligning_fix(found)
    if found.coordinate is None or found.axis is None:
        return None
    where = f"{'xyz'[found.axis]} = {found.coordinate:.8g}"
    size = f"{found.elements} {('wide', 'high', 'deep')[found.axis]}"
    return (
        f"read `{found.array}` at pixel {where}, but that image is {size}",
        "Its sampler has CLK_ADDRESS_NONE, or no address mode, so a read outside the image has no defined value. "
        "Give it CLK_ADDRESS_CLAMP_TO_EDGE or CLK_ADDRESS_CLAMP, or test the coordinates first.",
    )


def _misaligned(found: Finding, verb: str) -> str:
    assert found.aligned and found.offset is not None
    what, nbytes = found.aligned
    where = "through a pointer"
    if found.array:
        where = f"{text.count(found.offset, 'byte')} into `{found.array}`, at `{found.array}[{found.index}]`"
    if what.startswith(("vloada", "vstorea")):
        return f"{verb} {where}, but `{what}` needs an address that is aligned to {nbytes} bytes"
    article = "an" if what.startswith("int") else "a"
    return f"{verb} {article} `{what}` {where}, but {article} `{what}` must be aligned to {nbytes} bytes"


def _aligning_fix(found: Finding) -> str:
    assert found.aligned and found.offset is not None
    what, nbytes = found.aligned
    if what.startswith(("vloada", "vstorea")):
        return f"Use `{what.replace('a_half', '_half')}`, which needs only the alignment of one `half`."
    if found.array and found.offset % nbytes == 0:
        return f"`{found.array}` itself starts at no such address. Declare it with the type `{what}`."
    if vector := _VECTOR.fullmatch(what):
        element, lanes = vector.groups()
        call = f"vload{lanes}(0, p)" if found.kind == "read" else f"vstore{lanes}(value, 0, p)"
        return f"Use `{call}`, which takes any `{element}` pointer `p`, or make the offset a multiple of {nbytes}."
    return f"Keep the offset a multiple of {nbytes} bytes, or copy the bytes one by one."
