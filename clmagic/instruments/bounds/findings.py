"""Reads the report that a checked launch has filled: which access strayed, or which loop was stopped."""

from __future__ import annotations

import dataclasses
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clmagic.language.rewrite.report import NOWHERE, REPORT, Aligned, CheckedSource, Site, array_bits, offered

_ITEMS = 1 << 62  # Work-items are numbered modulo this.


@dataclass(frozen=True)
class Finding:
    """What a launch reported.

    `kind` is "read", "write", "const" (a write to a const parameter), "assert", "stopped" or "division". `line` and
    `column` count from 1, and `length` characters of `code` are to be underlined; a launch that was stopped
    outside any loop has no place.

    `array` is the user's name for what was overrun: a parameter, a variable, a field, or a row such as
    `tile[y]`. It is None for a pointer into no array, such as a null pointer. Indices from `first` up to
    `elements` were allowed, and `index` was used. For an image, `space` is "image", and these are coordinates
    along `axis`. `work_item` is the lowest of the `count` work-items that faulted.

    An access that was inside its array, but not `aligned` as it had to be, began `offset` bytes into it. A read
    through a sampler with no address mode has the `coordinate` that it used, in pixels. A failed assert has the
    `values` of its condition's parts, each with its text.
    """

    kind: str
    file: str | None = None
    line: int | None = None
    column: int | None = None
    length: int = 0
    code: str = ""
    array: str | None = None
    parameter: str | None = None
    space: str | None = None
    index: int | None = None
    first: int = 0
    elements: int | None = None
    axis: int | None = None
    work_item: tuple[int, ...] | None = None
    count: int = 0
    index_is_int32: bool = False
    index_has_remainder: bool = False
    aligned: Aligned | None = None
    offset: int | None = None
    coordinate: float | None = None
    values: tuple[tuple[str, float], ...] = ()


def finding(
    checks: CheckedSource, kernel: str, report: bytes, global_size: Sequence[int], offset: Sequence[int] | None = None
) -> Finding:
    """Return what the launch that `status` names has found: its fault, else its stop, else its division by zero.

    Parts of a launch may share a serial if they differ only in the last dimension.
    """
    _, halted, noted, _, loop, count, words, values = REPORT.unpack_from(report)
    if count:
        place, low, high, item = struct.unpack("<q3Q", offered(np.frombuffer(words, np.uint32))[1])
        work_item = _work_item(item, global_size, offset or [0] * len(global_size))
        return dataclasses.replace(_fault(checks, place, low, high, values), work_item=work_item, count=count)
    if halted:
        return Finding("stopped") if loop == NOWHERE else _at(_site(checks, loop))
    if noted:
        return division(checks, kernel, report)
    raise ValueError(f"`{kernel}` has reported nothing.")


def division(checks: CheckedSource, kernel: str, report: bytes) -> Finding:
    """Return where the launch that `status` calls `noted` divided by zero."""
    site = REPORT.unpack_from(report)[3]
    if site == NOWHERE:
        raise ValueError(f"`{kernel}` has reported no division by zero.")
    return _at(_site(checks, site))


def _site(checks: CheckedSource, tag: int) -> Site:
    return checks.sites[(tag >> array_bits(len(checks.arrays))) - 1]


def _fault(checks: CheckedSource, offset: int, low: int, high: int, values: bytes) -> Finding:
    tag, start, stop = (high & 0xFFFF) << 16 | low & 0xFFFF, low >> 16, high >> 16
    site = _site(checks, tag)
    if site.kind == "assert":
        data = offered(np.frombuffer(values, np.uint32))[1]
        evaluated = [(at, part) for at, part in enumerate(site.parts) if offset >> at & 1]
        parts = [(words, struct.unpack_from(f"<{form}", data, 8 * at)[0]) for at, (words, form) in evaluated]
        return dataclasses.replace(_at(site), values=tuple(parts))
    array = site.array or checks.arrays[tag % (1 << array_bits(len(checks.arrays)))]
    found = dataclasses.replace(
        _at(site), array=array.name, parameter=array.parameter, space=array.space or site.space, axis=site.axis
    )
    if site.axis is not None:
        at, length = struct.unpack("<fI" if site.sampled == "float" else "<iI", struct.pack("<q", offset))
        index = math.floor(at) if math.isfinite(at) else None
        return dataclasses.replace(found, index=index, elements=length, coordinate=at if site.sampled else None)
    if site.aligned:
        index = offset // array.element_bytes if array.name else None
        return dataclasses.replace(found, index=index, aligned=site.aligned, offset=offset)
    offset = ((offset + 2**31) % 2**32 - 2**31 if site.is_narrow else offset) * site.stride
    size = array.element_bytes
    if site.array:
        return dataclasses.replace(found, index=offset, elements=array.nbytes // size)
    if array.name is None:
        return found
    if not array.parameter:
        start, stop = 0, array.nbytes
    if site.kind == "write" and array.const:
        found = dataclasses.replace(found, kind="const")
    elif offset >= start:
        offset = max(offset, stop)
    return dataclasses.replace(found, index=offset // size, first=start // size, elements=stop // size)


def _at(site: Site) -> Finding:
    place = site.file, site.line, site.column, site.length, site.code
    return Finding(site.kind, *place, index_is_int32=site.index_is_int32, index_has_remainder=site.index_has_remainder)


def _work_item(number: int, global_size: Sequence[int], offset: Sequence[int]) -> tuple[int, ...]:
    """Return the global id that `clmagic_end` gave this number."""
    origin = 0
    for size, start in zip(reversed(global_size), reversed(offset), strict=True):
        origin = origin * size + start
    rest, ids = (number - origin) % _ITEMS, []
    for size, start in zip(global_size[:-1], offset, strict=False):
        rest, within = divmod(rest, size)
        ids.append(start + within)
    return (*ids, offset[-1] + rest)
