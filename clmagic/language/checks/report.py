"""Describes a checked build to the host: its source, its kernels' hidden arguments, and what their report means.

This is plain data that crosses between processes, so it imports no parser.
"""

from __future__ import annotations

import dataclasses
import enum
import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clmagic.compiler.source import Source
from clmagic.language.target import Target

_REPORT = struct.Struct("<5I4xQ12Q256x")  # This is clmagic_report, of runtime/state.h.
_NOWHERE = 0xFFFFFFFF
_ITEMS = 1 << 48  # Work-items are numbered modulo this.

REPORT_BYTES = _REPORT.size
STOP_OFFSET = 0  # The host stops a launch by setting the uint32 here to 1.


class Status(NamedTuple):
    """The serial of the first launch that faulted or was stopped, and of the first that divided by zero.

    0 means none.
    """

    halted: int
    noted: int


class SamplerRange(enum.IntEnum):
    """The coordinates that a sampler allows: any, those of the image's pixels, or those from 0 up to 1."""

    ANY, PIXELS, NORMALIZED = range(3)

    @classmethod
    def of(cls, has_address_mode: bool, is_normalized: bool) -> SamplerRange:
        return cls.ANY if has_address_mode else cls.NORMALIZED if is_normalized else cls.PIXELS


class Aligned(NamedTuple):
    """An access needs its address to be a multiple of `nbytes`, because of `what`: a type or a built-in function."""

    what: str
    nbytes: int


def blank_report() -> bytes:
    return _REPORT.pack(0, 0, 0, _NOWHERE, _NOWHERE, 0, *[2**64 - 1] * 12)


def status(report: bytes) -> Status:
    return Status(*struct.unpack_from("<2I", report, 4))


@dataclass(frozen=True)
class Array:
    """Something that accesses are held against. Only a parameter's size is unknown until the launch."""

    name: str | None
    space: str | None = None
    element_bytes: int = 1
    nbytes: int = 0
    parameter: str | None = None
    const: bool = False


@dataclass(frozen=True)
class Site:
    """A place in the user's source where something is checked.

    `kind` is "read", "write", "stopped" for a loop, or "division". A check of one subscript or coordinate has
    its `array` here, and reports an index. A check of an address reports an array and an offset, in units of
    `stride` bytes. Either is a 32-bit number if the site `is_narrow`. A check that an address is `aligned` reports
    an array and an offset too. A check of a `sampled` coordinate says whether that is an "int" or a "float".
    """

    kind: str
    file: str
    line: int
    column: int
    length: int
    code: str
    space: str | None = None
    index_is_int32: bool = False
    array: Array | None = None
    axis: int | None = None  # This is set for a coordinate of an image.
    stride: int = 1
    is_narrow: bool = False
    index_has_remainder: bool = False
    aligned: Aligned | None = None
    sampled: str | None = None


@dataclass(frozen=True)
class Finding:
    """What a launch reported.

    `kind` is "read", "write", "const" (a write to a const parameter), "stopped" or "division". `line` and
    `column` count from 1, and `length` characters of `code` are to be underlined; a launch that was stopped
    outside any loop has no place.

    `array` is the user's name for what was overrun: a parameter, a variable, a field, or a row such as
    `tile[y]`. It is None for a pointer into no array, such as a null pointer. Indices from `first` up to
    `elements` were allowed, and `index` was used. For an image, `space` is "image", and these are coordinates
    along `axis`. `work_item` is the lowest of the `count` work-items that faulted.

    An access that was inside its array, but not `aligned` as it had to be, began `offset` bytes into it. A read
    through a sampler with no address mode has the `coordinate` that it used, in pixels.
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


@dataclass(frozen=True)
class CheckedSource:
    """A source whose kernels each take two more arguments: the report buffer, and the bytes of `limits`.

    `gaps` says, for each kernel, what could not be checked. `local_bytes` is the local memory that the checks
    add to each, and `pointers` has the size of what each of its pointer parameters points to.
    """

    source: Source
    gaps: Mapping[str, tuple[str, ...]]
    local_bytes: Mapping[str, int]
    pointers: Mapping[str, tuple[int, ...]]
    sites: tuple[Site, ...]
    arrays: tuple[Array, ...]
    original: Source  # This is the source that was rewritten,
    target: Target  # and this is what it was read for.

    def limits(
        self, kernel: str, bounds: Sequence[tuple[int, int]], serial: int, samplers: Sequence[SamplerRange] = ()
    ) -> bytes:
        """Pack a kernel's limits. `bounds` has the byte offsets (start, stop) that each pointer parameter may touch.

        The first four bytes are `serial`, which names the launch, and must not be 0. `samplers` has one entry for
        each sampler parameter.
        """
        sizes = self.pointers[kernel]
        if len(bounds) != len(sizes) or not all([0 <= start <= stop for start, stop in bounds]):
            raise ValueError(f"`{kernel}` needs one (start, stop) for each of its {len(sizes)} pointers, not {bounds}.")
        if not serial:
            raise ValueError("A launch's serial must not be 0.")
        parts = [struct.pack("<I4x", serial)]
        for (start, stop), size in zip(bounds, sizes, strict=True):
            first, last = min(-(-start // size), 1 << 31), min(stop // size, 1 << 31)  # An int reaches no further.
            parts.append(struct.pack("<2Q2I", start, stop - start, first, max(last - first, 0)))
        return b"".join([*parts, *[struct.pack("<Q", sampler) for sampler in samplers]])

    def finding(
        self, kernel: str, report: bytes, global_size: Sequence[int], offset: Sequence[int] | None = None
    ) -> Finding:
        """Return what the launch that `status` names has found: its fault, else its stop, else its division by zero.

        Parts of a launch may share a serial if they differ only in the last dimension.
        """
        _, halted, noted, _, loop, count, *words = _REPORT.unpack_from(report)
        if count:
            work_item = _work_item(words[0] >> 16, global_size, offset or [0] * len(global_size))
            fault = b"".join([struct.pack("<H", word & 0xFFFF) for word in words])
            return dataclasses.replace(self._fault(*struct.unpack("<q2Q", fault)), work_item=work_item, count=count)
        if halted:
            return Finding("stopped") if loop == _NOWHERE else _at(self._site(loop))
        if noted:
            return self.division(kernel, report)
        raise ValueError(f"`{kernel}` has reported nothing.")

    def division(self, kernel: str, report: bytes) -> Finding:
        """Return where the launch that `status` calls `noted` divided by zero."""
        site = _REPORT.unpack_from(report)[3]
        if site == _NOWHERE:
            raise ValueError(f"`{kernel}` has reported no division by zero.")
        return _at(self._site(site))

    def _site(self, tag: int) -> Site:
        return self.sites[(tag >> array_bits(len(self.arrays))) - 1]

    def _fault(self, offset: int, low: int, high: int) -> Finding:
        tag, start, stop = (high & 0xFFFF) << 16 | low & 0xFFFF, low >> 16, high >> 16
        site = self._site(tag)
        array = site.array or self.arrays[tag % (1 << array_bits(len(self.arrays)))]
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


def array_bits(arrays: int) -> int:
    """Return how many bits of a tag hold an array's number. Above them is a site's number, counted from 1."""
    return arrays.bit_length()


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
