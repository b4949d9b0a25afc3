"""The only calls to pyopencl's private interface. Each replaces a public one that is slow or does too much."""

from __future__ import annotations

import os

import numpy as np
import pyopencl as cl
from pyopencl import _cl

# `enqueue_copy` takes several microseconds to choose among these.
write_buffer = _cl._enqueue_write_buffer  # queue, buffer, array, offset, wait_for, blocking
read_buffer = _cl._enqueue_read_buffer  # the same
copy_buffer = _cl._enqueue_copy_buffer  # queue, source, target, nbytes, source offset, target offset
copy_buffer_to_image = _cl._enqueue_copy_buffer_to_image  # queue, buffer, image, offset, origin, region
copy_image_to_buffer = _cl._enqueue_copy_image_to_buffer  # queue, image, buffer, origin, region, offset

# Each takes a kernel and a flat tuple: index, argument, index, argument, and so on.
set_objects = cl.Kernel._set_arg_multi
set_bytes = cl.Kernel._set_arg_buf_multi

_ZEROS = np.uint8(0), np.uint32(0)


def clear_buffer(queue: cl.CommandQueue, buffer: cl.Buffer, offset: int, nbytes: int) -> cl.Event:
    return _cl._enqueue_fill_buffer(queue, buffer, _ZEROS[not (offset | nbytes) % 4], offset, nbytes, None)


def region_of(image: cl.Image) -> tuple[int, ...]:
    """The three sizes that a copy of the whole image takes. `Image.shape` refuses 1-D images and image arrays."""
    sizes = [size for size in (image.width, image.height, image.depth, image.array_size) if size]
    return *sizes, *[1] * (3 - len(sizes))


def build(context: cl.Context, device: cl.Device, code: str, options: str) -> tuple[cl.Program | None, str, str]:
    """The program, or None; the driver's log; and the error, if there was one.

    The public build adds an -I that breaks on spaces, keeps a second cache that loses argument info, and turns
    the log into a Python warning.
    """
    program, failure = _cl._Program(context, code.encode(errors="replace").decode()), ""
    try:
        program._build(options=os.fsencode(options), devices=[device])
    except cl.Error as error:
        failure = str(error).partition("\n")[0]
    except UnicodeDecodeError:  # pyopencl puts the log in its exception
        failure = "clBuildProgram failed"
    try:
        log = program.get_build_info(device, cl.program_build_info.LOG)
    except UnicodeDecodeError as error:
        log = error.object.decode(errors="replace")
    return None if failure else cl.Program(program), log, failure
