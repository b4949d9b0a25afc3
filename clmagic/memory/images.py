"""Describes image formats. Pixels live in buffers like any array's, and are copied to an image around a kernel."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pyopencl as cl

from clmagic import text
from clmagic.errors import BindingError
from clmagic.runtime import opencl
from clmagic.runtime.session import Session

CHANNEL_TYPES = {
    "float32": "FLOAT", "float16": "HALF_FLOAT",
    "uint8": "UNSIGNED_INT8", "uint16": "UNSIGNED_INT16", "uint32": "UNSIGNED_INT32",
    "int8": "SIGNED_INT8", "int16": "SIGNED_INT16", "int32": "SIGNED_INT32",
}  # fmt: skip
NORMALIZED_TYPES = {
    "uint8": "UNORM_INT8",
    "uint16": "UNORM_INT16",
    "int8": "SNORM_INT8",
    "int16": "SNORM_INT16",
}


@dataclass(frozen=True)
class ImageFormat:
    """These are an image's channel order and type, by OpenCL's names, and its `size` as (w, h) or (w, h, d)."""

    order: str
    channel_type: str
    size: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.order} {self.channel_type}"

    def create(self, session: Session) -> cl.Image:
        layout = cl.ImageFormat(getattr(cl.channel_order, self.order), getattr(cl.channel_type, self.channel_type))
        try:
            return cl.create_image(session.context, cl.mem_flags.READ_WRITE, layout, self.size)
        except cl.MemoryError:
            raise
        except cl.Error as error:
            raise BindingError(
                f"{session.device.label} cannot make a {self} image of size {self.size} ({error}).\n"
                "Four channels of uint8 or float32 work on every device that has images."
            ) from None

    def fill(self, queue: cl.CommandQueue, image: cl.Image, buffer: cl.Buffer) -> cl.Event:
        return opencl.copy_buffer_to_image(queue, buffer, image, 0, (0,) * len(self.size), self.size)

    def empty(self, queue: cl.CommandQueue, image: cl.Image, buffer: cl.Buffer) -> cl.Event:
        return opencl.copy_image_to_buffer(queue, image, buffer, (0,) * len(self.size), self.size, 0)


def check_normalized(dtype: np.dtype) -> None:
    if dtype.kind != "f" and dtype.name not in NORMALIZED_TYPES:
        raise BindingError(f"A normalized image holds {', '.join(NORMALIZED_TYPES)} or floats, not {dtype}.")


def rows_of(shape: tuple[int, ...], itemsize: int, origin: Any, region: Any) -> list[tuple[int, int]]:
    """Return the byte ranges of a box of pixels. `origin` and `region` count (x, y[, z]), and either may be None."""
    given = [each for each in (origin, region) if each is not None]
    if not all(
        isinstance(each, tuple | list)
        and len(each) == len(given[0])
        and all(isinstance(n, Integral) and int(n) >= 0 for n in each)
        for each in given
    ) or not 2 <= len(given[0]) <= min(len(shape), 3):
        raise BindingError(
            f"`origin` and `region` are (x, y) and (w, h), with a third entry for a 3-D image, and never negative. "
            f"They are {text.brief(origin)} and {text.brief(region)}, for an array of shape {shape}."
        )
    size = shape[: len(given[0])][::-1]
    origin = tuple(origin or (0,) * len(size))
    region = tuple(region or (max(whole - at, 0) for whole, at in zip(size, origin, strict=True)))
    if any(at + length > whole for at, length, whole in zip(origin, region, size, strict=True)):
        raise BindingError(
            f"The region {region} from origin {origin} does not fit in an image of size {size}. Use a smaller box."
        )
    pixel = math.prod(shape[len(size) :]) * itemsize
    rows = itertools.product(*(range(at, at + length) for at, length in zip(origin[:0:-1], region[:0:-1], strict=True)))
    starts = [int(np.ravel_multi_index((*row, origin[0]), size[::-1])) * pixel for row in rows] if region[0] else []
    return [(start, start + region[0] * pixel) for start in starts]
