"""OpenCL C types as the device lays them out, and their NumPy twins."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

import numpy as np
from pyopencl import cltypes

SCALARS = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4",
    "long": "i8", "ulong": "u8", "half": "f2", "float": "f4", "double": "f8", "bool": "?",
}  # fmt: skip
WIDTHS = (2, 3, 4, 8, 16)


@dataclass(frozen=True)
class CType:
    """`kind` is scalar, vector, array, struct, union, void, or opaque for what NumPy cannot hold."""

    name: str
    kind: str
    size: int = 0
    align: int = 1
    element: CType | None = None  # of a vector or an array
    length: int = 1
    fields: tuple[tuple[str, int, CType], ...] = ()  # name, offset, type

    @functools.cached_property
    def leaf(self) -> CType:
        """The scalar or struct at the bottom of vectors and arrays."""
        return self.element.leaf if self.element else self

    @functools.cached_property
    def dtype(self) -> np.dtype | None:
        """The dtype of one element; a vector's comes from pyopencl.cltypes."""
        if self.kind == "vector" and hasattr(cltypes, self.name):
            return np.dtype(getattr(cltypes, self.name))
        return self.field_dtype

    @functools.cached_property
    def field_dtype(self) -> np.dtype | None:
        """The dtype inside a struct, where a vector is a small array."""
        if self.kind == "scalar":
            return np.dtype(SCALARS[self.name])
        if self.element:
            inner = self.element.field_dtype
            if inner is None:
                return None
            if self.kind == "array" and inner.itemsize != self.element.size:  # 3-vectors, with their padding
                return np.dtype((inner.base, (self.length, 4)))
            return np.dtype((inner.base, (self.length, *inner.shape)))
        formats = [ctype.field_dtype for _, _, ctype in self.fields]
        if not formats or any(dtype is None for dtype in formats):
            return None
        names, offsets, _ = zip(*self.fields, strict=True)
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": self.size})


@functools.lru_cache(maxsize=256)
def builtin(name: str) -> CType | None:
    """The type of that name, if the language itself fixes it."""
    name = name.replace("unsigned ", "u").removeprefix("signed ")
    if name == "void":
        return CType(name, "void", 1)
    match = re.fullmatch(r"([a-z]+)(2|3|4|8|16)?", name)
    if not match or match[1] not in SCALARS:
        return None
    size = np.dtype(SCALARS[match[1]]).itemsize
    scalar = CType(match[1], "scalar", size, size)
    if not match[2]:
        return scalar
    size *= 4 if match[2] == "3" else int(match[2])
    return CType(name, "vector", size, size, scalar, int(match[2]))
