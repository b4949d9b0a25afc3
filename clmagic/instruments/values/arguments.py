"""Relates the bytes that a kernel touches to the elements of the user's arrays, and names sets of them as slices."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from clmagic import text
from clmagic.binding.arrays import NumpyArgument
from clmagic.errors import LaunchError
from clmagic.instruments.values.instrument import Extent
from clmagic.language.facts import Param

Index = tuple[int, ...]
_MOST_SLICES = 4  # More slices than this are cut short.


@dataclass(frozen=True)
class Argument:
    """One array of a launch, of the user's `shape`.

    On the device, each element is `parts` numbers of `dtype`, and after every `width` numbers come `padding` more.
    `vector` is the bytes of one of the kernel's own elements, and `pixel` those of an image's pixel, or else 1.
    """

    shape: Index
    dtype: np.dtype
    parts: int
    width: int
    padding: int
    vector: int
    pixel: int

    @staticmethod
    def of(entry: NumpyArgument, param: Param) -> Argument:
        layout, shape = entry.layout, entry.array.shape
        if not hasattr(entry.value, "shape") and entry.array.dtype == np.uint8 and param.ctype.leaf.dtype is not None:
            dtype = param.ctype.leaf.dtype  # A pyopencl Buffer has neither a shape nor a dtype of its own.
            if layout.dtype == np.uint8 and len(shape) == 1:
                return Argument((shape[0] // dtype.itemsize,), dtype, 1, 1, 0, param.ctype.size, 1)
        parts, padding = layout.view.size // max(entry.array.size, 1) or 1, len(layout.padding)
        width = layout.view.shape[-1] if padding or param.kind == "image" else 1
        pixel = (width + padding) * layout.dtype.itemsize if param.kind == "image" else 1
        return Argument(shape or (1,), layout.dtype, parts, width, padding, max(param.ctype.size, pixel), pixel)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> Extent:
        numbers = self.size * self.parts // self.width * (self.width + self.padding)
        if self.pixel > 1:
            return Extent(numbers * self.dtype.itemsize // self.pixel, 1)
        return Extent(numbers, self.dtype.itemsize)

    def index(self, name: str, index: object) -> Index:
        """Validate an index. It may leave out a last axis that is the lanes of a vector, or the channels of a pixel."""
        try:
            given = tuple(map(operator.index, index if isinstance(index, tuple | list | np.ndarray) else [index]))  # type: ignore[arg-type]
        except TypeError:
            given = ()
        is_vector = (self.shape[-1] * self.parts + self.padding) * self.dtype.itemsize == self.vector
        is_whole = len(given) == len(self.shape) or (is_vector and len(given) == len(self.shape) - 1 > 0)
        if is_whole and all([-size <= at < size for at, size in zip(given, self.shape, strict=False)]):
            return tuple(map(operator.mod, given, self.shape))
        first, last = [0] * len(self.shape), [size - 1 for size in self.shape]
        fix = f"Give one whole number for each axis, from {name}{first} to {name}{last}." if self.size else ""
        asked = list(given) if given else f"at {text.brief(index)}"
        raise LaunchError(f"`{name}` has the shape {self.shape}, so it has no element {asked}. {fix}".rstrip())

    def span(self, index: Index) -> tuple[int, int]:
        """Return the offset and the size of an element's bytes."""
        flat = int(np.ravel_multi_index(index + (0,) * (len(self.shape) - len(index)), self.shape))
        row, column = divmod(flat * self.parts, self.width)
        numbers = self.parts * math.prod(self.shape[len(index) :])
        return (row * (self.width + self.padding) + column) * self.dtype.itemsize, numbers * self.dtype.itemsize

    def value(self, data: np.ndarray, index: Index) -> Any:
        """Return an element of the device's bytes, as a number, a tuple or a dict."""
        start, nbytes = self.span(index)
        numbers = [_plain(each) for each in data[start : start + nbytes].view(self.dtype)]
        return numbers[0] if len(numbers) == 1 else tuple(numbers)

    def elements(self, offsets: np.ndarray) -> np.ndarray:
        """Return the sorted flat indices of the elements that hold the bytes at these offsets. Padding is in none."""
        row, column = np.divmod(offsets // self.dtype.itemsize, self.width + self.padding)
        return np.unique(((row * self.width + column) // self.parts)[column < self.width])

    def is_marked(self, bits: np.ndarray, index: Index) -> bool:
        """Return whether a survey's bitmap has any part of this element."""
        (start, nbytes), unit = self.span(index), self.extent.nbytes * self.pixel
        return any([bits[at // 8] >> at % 8 & 1 for at in range(start // unit, -(-(start + nbytes) // unit))])

    def marked(self, bits: np.ndarray) -> np.ndarray:
        """Turn a survey's bitmap into a mask of the array's shape."""
        units = np.unpackbits(bits, count=self.extent.units, bitorder="little").view(bool)
        numbers = units.repeat(self.width + self.padding) if self.pixel > 1 else units
        numbers = numbers.reshape(-1, self.width + self.padding)[:, : self.width]
        return np.asarray(numbers.reshape(*self.shape, self.parts).any(axis=-1))

    def mask(self, flat: Any) -> np.ndarray:
        mask = np.zeros(self.shape, bool)
        mask.flat[flat] = True
        return mask

    def element(self, name: str, flat: int) -> str:
        return f"`{name}[{', '.join(map(str, np.unravel_index(flat, self.shape)))}]`"

    def place(self, name: str, offset: int, nbytes: int) -> str:
        """Name what an access touches, such as `A[3, 5]`, `pos[7, :]` or `cells[2].mass`."""
        flat = self.elements(np.arange(offset, offset + nbytes, math.gcd(nbytes, self.dtype.itemsize)))
        if not flat.size:
            return f"the padding of {name}"
        first, last = [np.unravel_index(at, self.shape) for at in flat[[0, -1]]]
        axes = [_slice(low, high + 1, size) for low, high, size in zip(first, last, self.shape, strict=True)]
        fields = self.dtype.fields if nbytes < self.dtype.itemsize else None
        inside = offset % self.dtype.itemsize
        field = [f".{key}" for key, (own, at, *_) in (fields or {}).items() if at <= inside < at + own.itemsize]
        return f"{name}[{', '.join(axes)}]{''.join(field[:1])}"


def _plain(value: Any) -> Any:
    if isinstance(value, np.void) and value.dtype.names:
        return {name: _plain(value[name]) for name in value.dtype.names}
    return tuple(map(_plain, value)) if isinstance(value, np.ndarray) else value.item()


def _slice(start: Any, stop: Any, size: int, step: int = 1) -> str:
    if stop - start == 1:
        return str(start)
    return ":" if (start, stop, step) == (0, size, 1) else f"{start}:{stop}" + f":{step}" * (step > 1)


def _runs(at: np.ndarray, size: int) -> list[str]:
    """Describe sorted positions as one slice with a step, if they are one, or else as their runs."""
    steps = np.diff(at)
    if at.size > 2 and steps.min() == steps.max():
        return [_slice(at[0], at[-1] + 1, size, int(steps[0]))]
    runs = np.split(at, np.flatnonzero(steps > 1)[: _MOST_SLICES + 1] + 1)
    return [_slice(run[0], run[-1] + 1, size) for run in runs]


def _boxes(mask: np.ndarray) -> list[str]:
    """Cover a mask with slices. The list may end once it is longer than can be shown."""
    rows = mask.reshape(len(mask), -1)
    left = np.flatnonzero(rows.any(axis=1))
    if mask.ndim == 1:
        return _runs(left, len(mask))
    boxes: list[str] = []
    while left.size and len(boxes) <= _MOST_SLICES:
        is_alike = (rows[left] == rows[left[0]]).all(axis=1)
        boxes += [f"{own}, {rest}" for own in _runs(left[is_alike], len(mask)) for rest in _boxes(mask[left[0]])]
        left = left[~is_alike]
    return boxes


def slices(name: str, mask: np.ndarray) -> list[str]:
    """Name the elements of a mask, such as "`x[32:128]`". If that takes many slices, count them within one."""
    boxes = _boxes(mask)
    if len(boxes) <= _MOST_SLICES:
        return [f"`{name}[{box}]`" for box in boxes]
    axes = range(mask.ndim)
    used = [np.flatnonzero(mask.any(axis=tuple([other for other in axes if other != axis]))) for axis in axes]
    around = ", ".join([_slice(at[0], at[-1] + 1, size) for at, size in zip(used, mask.shape, strict=True)])
    return [f"{int(mask.sum()):,} elements of `{name}[{around}]`"]
