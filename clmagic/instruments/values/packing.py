"""Packs a value of any type into 64-bit words on the device, and turns its bytes into a Python value on the host."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from clmagic.language.analysis.syntax import pointee
from clmagic.language.read.tree import Type

MOST_BYTES = 256  # Of a larger struct or array, only this many bytes are logged when it is set as a whole.
POINTER_BITS = 48  # A pointer is logged as its array's number, above this many bits of its signed offset.
_FORMATS = {
    "bool": "?", "char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I",
    "long": "q", "ulong": "Q", "half": "e", "float": "f", "double": "d",
}  # fmt: skip
_UNSIGNED = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}
_SHOWN = 8  # This many elements of an array or a vector are shown.


def parts_of(ctype: Type) -> Iterator[tuple[str, int, Type]]:
    """Yield the selector, the offset and the type of each lane, element or field."""
    if ctype.kind in ("vector", "array"):
        element = pointee(ctype)
        for index in range(ctype.length):
            yield f".s{index:x}" if ctype.kind == "vector" else f"[{index}]", index * element.size, element
    for name, offset, inner in ctype.fields:
        yield f".{name}" if name else "", offset, inner


def _leaves(text: str, start: int, ctype: Type) -> Iterator[tuple[str, int, Type]]:
    if ctype.kind == "scalar" and not ctype.atomic:
        yield text, start, ctype
    for selector, offset, inner in parts_of(ctype):
        if start + offset >= MOST_BYTES:
            return
        yield from _leaves(text + selector, start + offset, inner)


def word_count(nbytes: int) -> int:
    return max(-(-min(nbytes, MOST_BYTES) // 8), 1)


def words(values: Iterable[tuple[str, Type]]) -> list[str]:
    """Return C for the words that hold these values one after the other, each laid out as it is in memory."""
    terms: dict[int, list[str]] = {}
    end = 0
    for text, ctype in values:
        for leaf, offset, scalar in _leaves(f"({text})", end, ctype):
            unsigned = _UNSIGNED[scalar.size]
            bits = f"(ulong)({unsigned}){leaf}" if scalar.is_integer else f"(ulong)as_{unsigned}(({scalar.name}){leaf})"
            word, shift = divmod(offset, 8)
            terms.setdefault(word, []).append(f"{bits} << {8 * shift}")
            if shift + scalar.size > 8:  # A field of a packed struct may straddle two words.
                terms.setdefault(word + 1, []).append(f"{bits} >> {64 - 8 * shift}")
        end += ctype.size
    return [" | ".join(terms.get(word, ["0"])) for word in range(word_count(end))]


def unpack(ctype: Type, data: bytes | bytearray, known: int = -1, start: int = 0) -> Any:
    """Return a number, a tuple for a vector, a list for an array, or a dict for a struct.

    `known` has a bit for each byte of `data` that holds a value. A number without one is None.
    """
    if ctype.kind == "scalar":
        is_known = start + ctype.size <= len(data) and known >> start & 1
        return struct.unpack_from("<" + _FORMATS[ctype.name], data, start)[0] if is_known else None
    parts = [(name, unpack(inner, data, known, start + offset)) for name, offset, inner in parts_of(ctype)]
    if ctype.kind in ("vector", "array"):
        return (tuple if ctype.kind == "vector" else list)([value for _, value in parts])
    fields: dict[str, Any] = {}
    for name, value in parts:
        fields |= {name[1:]: value} if name else value
    return fields if ctype.fields else None


def dtype_of(ctype: Type) -> np.dtype:
    """Return the dtype that has this type's layout. A vector of three has a fourth lane, as padding."""
    if ctype.kind in ("vector", "array"):
        return np.dtype((dtype_of(pointee(ctype)), (ctype.size // pointee(ctype).size,)))
    if ctype.kind == "scalar":
        return np.dtype("<" + _FORMATS[ctype.name])
    fields = [(name or f"_{at}", dtype_of(inner), offset) for at, (name, offset, inner) in enumerate(ctype.fields)]
    names, formats, offsets = zip(*fields, strict=True) if fields else ((), (), ())
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": ctype.size})


def path(ctype: Type, offset: int, nbytes: int) -> str:
    """Return the selectors that lead to some bytes of a value, such as `[2].x`."""
    if (offset == 0 and nbytes >= ctype.size) or not ctype.size:
        return ""
    if ctype.kind == "array":
        index, rest = divmod(offset, pointee(ctype).size)
        return f"[{index}]{path(pointee(ctype), rest, nbytes)}"
    if ctype.kind == "vector":
        size = pointee(ctype).size
        lanes = range(offset // size, min(-(-(offset + nbytes) // size), ctype.length))
        names = ["xyzw"[lane] for lane in lanes] if ctype.length <= 4 else ["s", *[f"{lane:x}" for lane in lanes]]
        return "" if len(lanes) == ctype.length else "." + "".join(names)
    for name, start, inner in parts_of(ctype):
        if start <= offset and offset + nbytes <= start + inner.size:
            return name + path(inner, offset - start, nbytes)
    return ""


def shown(value: Any) -> str:
    """Write a value as a reader wants it, with six digits for a float that is not a whole number."""
    if isinstance(value, float):
        if not math.isfinite(value):
            return "NaN" if math.isnan(value) else f"{value}"
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e10 else f"{value:.6g}"
    if isinstance(value, dict):
        return "{" + ", ".join([f".{name} = {shown(each)}" for name, each in value.items()]) + "}"
    if isinstance(value, tuple | list):
        items = ", ".join([*map(shown, value[:_SHOWN]), *["…"] * (len(value) > _SHOWN)])
        return f"({items})" if isinstance(value, tuple) else f"{{{items}}}"
    return "?" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
