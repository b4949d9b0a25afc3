"""Describes OpenCL C types as the device lays them out, and gives their NumPy dtypes."""

from __future__ import annotations

import functools
from collections.abc import Collection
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
    """A CType's `kind` is scalar, vector, array, struct, union, void, or opaque for what NumPy cannot hold.

    The members of an anonymous struct or union are among the `fields` of what encloses it. `alternatives` has, for
    each union that is this type or anonymous in it, the fields of each of its members. pyopencl's cfloat_t has one
    union: `(({"x", "y"}, {"real", "imag"}),)`.
    """

    name: str
    kind: str
    size: int = 0
    align: int = 1
    element: CType | None = None  # Only a vector or an array has one.
    length: int = 1
    fields: tuple[tuple[str, int, CType], ...] = ()  # Each is a name, an offset and a type.
    alternatives: tuple[tuple[frozenset[str], ...], ...] = ()

    def rivals(self, field: str) -> frozenset[str]:
        """Return the fields that cannot be set together with `field`, since they are in another member of a union."""
        unions = [members for members in self.alternatives if any(field in member for member in members)]
        return frozenset(name for members in unions for member in members if field not in member for name in member)

    def missing(self, given: Collection[str]) -> list[str]:
        """Return the fields that a whole value still needs: those that are neither given nor a rival of one that is."""
        settled = {*given, *(rival for field in given for rival in self.rivals(field))}
        return [name for name, _, _ in self.fields if name not in settled]

    @functools.cached_property
    def leaf(self) -> CType:
        """Return the scalar or struct at the bottom of vectors and arrays."""
        return self.element.leaf if self.element else self

    @functools.cached_property
    def dtype(self) -> np.dtype | None:
        """Return the dtype of one element; a vector's comes from pyopencl.cltypes."""
        if self.kind == "vector" and hasattr(cltypes, self.name):
            return np.dtype(getattr(cltypes, self.name))
        return self.field_dtype

    @functools.cached_property
    def field_dtype(self) -> np.dtype | None:
        """Return the dtype inside a struct, where a vector is a small array."""
        if self.kind == "scalar":
            return np.dtype(SCALARS[self.name])
        if self.element:
            inner = self.element.field_dtype
            if inner is None:
                return None
            # A vector of three has a fourth component as padding.
            if self.kind == "array" and inner.itemsize != self.element.size:
                return np.dtype((inner.base, (self.length, 4)))
            return np.dtype((inner.base, (self.length, *inner.shape)))
        formats = [ctype.field_dtype for _, _, ctype in self.fields]
        if not formats or any(dtype is None for dtype in formats):
            return None
        names, offsets, _ = zip(*self.fields, strict=True)
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": self.size})


@functools.lru_cache(maxsize=256)
def builtin(name: str) -> CType | None:
    """Return the type of that name, if the language itself fixes it."""
    name = name.replace("unsigned ", "u").removeprefix("signed ")
    if name == "void":
        return CType(name, "void", 1)
    base = name.rstrip("0123456789")
    width = name.removeprefix(base)
    if base not in SCALARS or width not in ("", *map(str, WIDTHS)):
        return None
    size = np.dtype(SCALARS[base]).itemsize
    scalar = CType(base, "scalar", size, size)
    if not width:
        return scalar
    size *= 4 if width == "3" else int(width)
    return CType(name, "vector", size, size, scalar, int(width))
