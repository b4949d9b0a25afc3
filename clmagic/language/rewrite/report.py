"""Describes a checked build to the host: its source, its sites and arrays, and its kernels' hidden arguments.

This is plain data that crosses between processes, so it imports no parser.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from clmagic.compiler.source import Source
from clmagic.language.analysis.samplers import SamplerRange
from clmagic.language.read.target import Target

REPORT = struct.Struct("<5I4xQ512s256x516s12x")  # This is clmagic_report, of runtime/state.h.
NOWHERE = 0xFFFFFFFF
ASSERT_VALUES = 4  # A failed assert reports at most this many values, of 8 bytes each.

REPORT_BYTES = REPORT.size
STOP_OFFSET = 0  # The host stops a launch by setting the uint32 here to 1.


class Status(NamedTuple):
    """The serial of the first launch that faulted or was stopped, and of the first that divided by zero.

    0 means none.
    """

    halted: int
    noted: int


class Aligned(NamedTuple):
    """An access needs its address to be a multiple of `nbytes`, because of `what`: a type or a built-in function."""

    what: str
    nbytes: int


class AssertPart(NamedTuple):
    """A part of an assert's condition, and the `format` in which `struct` reads its value."""

    words: str
    format: str


def blank_report() -> bytes:
    return REPORT.pack(0, 0, 0, NOWHERE, NOWHERE, 0, b"", b"")


def offered(words: np.ndarray) -> tuple[int, bytes]:
    """Return the work-item and the news that `clmagic_offer`, of runtime/state.h, has left in these 32-bit words."""
    pairs = np.pad(words[1:] & 3, (0, (1 - len(words)) % 4)).reshape(-1, 4) << np.array([0, 2, 4, 6])
    return int(~words[0]) >> 2, pairs.sum(axis=1).astype(np.uint8).tobytes()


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
    declared: int = 0  # This is the offset of a variable's name, which tells it from others of that name.


@dataclass(frozen=True)
class Site:
    """A place in the user's source where something is checked.

    `kind` is "read", "write", "stopped" for a loop, "division" or "assert". A check of one subscript or coordinate
    has its `array` here, and reports an index. A check of an address reports an array and an offset, in units of
    `stride` bytes. Either is a 32-bit number if the site `is_narrow`. A check that an address is `aligned` reports
    an array and an offset too. A check of a `sampled` coordinate says whether that is an "int" or a "float".
    An assert reports a bit for each of its `parts` that was evaluated.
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
    parts: tuple[AssertPart, ...] = ()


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
    trees: bytes = field(default=b"", repr=False)  # Its kernels, packed for language/analysis/proof/.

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


def array_bits(arrays: int) -> int:
    """Return how many bits of a tag hold an array's number. Above them is a site's number, counted from 1."""
    return arrays.bit_length()
