"""Validates pyopencl's own arrays, buffers and images as arguments. They are passed to the kernel with no copy."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import pyopencl as cl

from clmagic.binding import layouts
from clmagic.errors import BindingError
from clmagic.language.facts import Param
from clmagic.runtime.session import Session


def is_array(value: object) -> bool:
    module = sys.modules.get("pyopencl.array")  # It is slow to import, and is loaded if such a value exists.
    return module is not None and isinstance(value, module.Array)


def is_foreign(value: object) -> bool:
    return isinstance(value, cl.MemoryObjectHolder) or is_array(value)


def memory_of(value: Any, param: Param, taker: str, session: Session) -> cl.MemoryObject | None:
    """Return the buffer or image to pass, or None for an empty Array."""
    name = param.name
    if isinstance(value, cl.Image) != (param.kind == "image"):
        kind = "Image" if param.kind == "image" else "Array or Buffer"
        raise BindingError(
            f"`{name}` is a pyopencl {type(value).__name__}, but {taker}. Pass an {kind}, or a NumPy array."
        )
    if value.context != session.context:
        raise BindingError(
            f"`{name}` belongs to another OpenCL context than the one in use.\nCreate it on "
            "`clmagic.current().queue`, or move clmagic to yours:  clmagic.use(queue)"
        )
    if (
        isinstance(value, cl.Image)
        and param.type in ("image2d_t", "image3d_t")
        and bool(value.depth) != (param.type == "image3d_t")
    ):
        raise BindingError(
            f"`{name}` is an image of size {value.shape}, but {taker}. Pass one with that many dimensions."
        )
    if not is_array(value):
        if not param.const and value.flags & cl.mem_flags.READ_ONLY:
            raise BindingError(
                f"`{name}` was created READ_ONLY, but {taker}. Declare it `const`, or create it READ_WRITE."
            )
        return value
    model = np.broadcast_to(np.zeros((), value.dtype), value.shape)
    layout = layouts.fit(model, param.ctype, name, taker, written=False)
    padded_already = bool(layouts.vector_of(value.dtype)) and layout.view.dtype == layout.dtype
    if not layout.as_is and not padded_already:
        raise BindingError(
            f"`{name}` is a pyopencl Array of {value.dtype} and shape {value.shape}, but {taker}, and such "
            f"arrays are passed as they are.\nConvert it with `{name}.astype(...)`, or pass `{name}.get()`."
        )
    if not value.flags.c_contiguous:
        raise BindingError(
            f"`{name}` is a pyopencl Array that is not C-contiguous. Pass `{name}.get()`, or a contiguous one."
        )
    for event in value.events:
        session.wait(event)
    if value.queue is not None and value.queue != session.work:
        session.wait_for_queue(value.queue)
    if not value.offset or not value.size:
        return value.base_data
    boundary = session.device.cl.mem_base_addr_align // 8
    if value.offset % boundary or not isinstance(value.base_data, cl.Buffer):
        raise BindingError(
            f"`{name}` starts {value.offset} bytes into its buffer; the device needs a multiple of {boundary}, in "
            f"a buffer that is not from a pool.\nPass the whole array and an index, or `{name}.copy()`."
        )
    return value.base_data.get_sub_region(value.offset, value.nbytes)


def extent(value: Any) -> tuple[int, int, int]:
    """Return the handle of the buffer that a value lies in, and the start and end of its bytes there."""
    if is_array(value):
        return (
            (value.base_data.int_ptr if value.size else id(value)),
            value.offset,
            value.offset + value.nbytes,
        )
    return value.int_ptr, 0, value.size
