"""Misaligned vectors and reads off an image, in a real notebook kernel: at the first launch, and at a later one."""

import numpy as np
import pytest
from support import kernel

from clmagic import ClArray, KernelFault

ROWS = """%%cl -g 4 -o out
__kernel void rows(__global const float *a, __global float *out, int w) {
    int y = get_global_id(0);
    float4 v = *(__global const float4 *)(a + y * w);
    out[y] = dot(v, v);
}"""
SHIFT = """%%cl -g 8 -o out
__constant sampler_t s = CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
__kernel void shift(read_only image2d_t photo, __global float *out, float by) {
    out[get_global_id(0)] = read_imagef(photo, s, (float2)(get_global_id(0) + by, 0)).x;
}"""


def test_a_misaligned_vector_names_the_alignment_and_vload4(notebook):
    notebook.run("a, w = np.ones(48, np.float32), 10")
    first = notebook.run(ROWS).error
    assert first.startswith("KernelFault: `rows` read a `float4` 40 bytes into `a`, at `a[10]`")
    assert "aligned to 16 bytes" in first and "`vload4(0, p)`" in first and "work-item 1" in first
    notebook.run("w = 12")
    assert not notebook.run(ROWS).error
    assert notebook.value("[rows(a, 12).tolist() for _ in range(3)][-1]") == "[4.0, 4.0, 4.0, 4.0]"
    assert "aligned to 16 bytes" in notebook.run("rows(a, 10)").error


def test_a_read_off_an_image_is_a_fault_after_good_launches_too(notebook):
    notebook.run("photo, by = np.ones((2, 8), np.float32), 0.5")
    assert not notebook.run(SHIFT).error
    assert notebook.value("[shift(photo, 0.5).sum() for _ in range(3)][-1]") == "8.0"
    error = notebook.run("shift(photo, 1.5)").error
    assert error.startswith("KernelFault: `shift` read `photo` at pixel x = 8.5, but that image is 8 wide")
    assert "CLK_ADDRESS_CLAMP_TO_EDGE" in error


def test_a_part_of_a_pipelined_launch_is_held_to_the_alignment(device):
    k = kernel(
        "__global const float *a, __global float *out, int w", "out[i] = length(*(__global float4 *)(a + i * w));"
    )
    a, out = np.ones(4096 * 8, np.float32), ClArray(np.zeros(4096, np.float32), per_item=1)
    k.over(4096, pipeline=2)(a, out, 8)
    assert (out.get() == 2).all()
    with pytest.raises(KernelFault, match="24 bytes into `a`"):
        k.over(4096, pipeline=2)(a, out, 6)
