"""A launch that is waited for changes no array on a fault. Every stray access here goes through a checked build."""

import numpy as np
import pyopencl as cl
import pytest
from support import kernel

import clmagic
from clmagic import KernelFault


def test_a_repeat_on_other_data_changes_no_large_array(device):
    launch = kernel("__global const int *at, __global int *x", "x[at[i]] += 1;").over(4)
    at, x = np.arange(4, dtype="i4"), np.zeros(1 << 20, "i4")
    for _ in range(3):
        launch(at, x)
    at[3] = -1
    with pytest.raises(KernelFault, match="No array was changed"):
        launch(at, x)
    assert x[:4].tolist() == [3] * 4


def test_a_repeat_in_a_notebook_changes_no_large_array(notebook):
    notebook.run("at, x = np.arange(4, dtype='i4'), np.zeros(1 << 20, 'i4')")
    notebook.run("%%cl -g 4\n__kernel void k(__global const int *at, __global int *x) { x[at[get_global_id(0)]]++; }")
    assert "No array was changed" in notebook.run("for at[3] in (3, 3, -1): k(at, x)").error
    assert notebook.value("x[:4]") == "[3 3 3 3]"


def new_image(width, height, order=cl.channel_order.R, kind=cl.channel_type.FLOAT):
    context, pixels = clmagic.current().context, np.zeros(4 * width * height, "f4")
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    return cl.create_image(context, flags, cl.ImageFormat(order, kind), (width, height), hostbuf=pixels)


def test_a_pyopencl_image_is_put_back(device):
    launch = kernel("__write_only image2d_t im, __global int *x", "write_imagef(im, (int2)(i, 1), 5); x[i] = 1;").over(
        3
    )
    image, pixels = new_image(4, 2), np.ones((2, 4), "f4")

    def total():
        cl.enqueue_copy(clmagic.current().queue, pixels, image, origin=(0, 0), region=(4, 2))
        return pixels.sum()

    with pytest.raises(KernelFault, match="No array was changed"):
        launch(image, np.zeros(2, "i4"))
    assert total() == 0
    launch(image, np.zeros(3, "i4"))
    assert total() == 15


def test_an_image_of_another_shape_is_checked_again(device):
    launch, o = (
        kernel("__read_only image2d_t im, __global int *o", "o[get_image_width(im) - 1] = 1;").over(1),
        np.zeros(4, "i4"),
    )
    for _ in range(3):
        launch(new_image(4, 8), o)
    with pytest.raises(KernelFault, match=r"wrote `o\[7\]`"):
        launch(new_image(8, 4), o)


def test_an_image_of_another_format_is_checked_again(device):
    body = "o[get_image_channel_order(im) == CLK_R ? 0 : 9] = 1;"
    launch, o = kernel("__read_only image2d_t im, __global int *o", body).over(1), np.zeros(4, "i4")
    launch(new_image(4, 4), o)
    with pytest.raises(KernelFault, match=r"wrote `o\[9\]`"):
        launch(new_image(4, 4, cl.channel_order.RGBA, cl.channel_type.UNORM_INT8), o)
