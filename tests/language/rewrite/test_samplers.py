"""Reads of an image through a sampler that has no address mode, wherever the sampler comes from."""

import numpy as np
import pyopencl as cl
import pytest

import clmagic
from clmagic.errors import KernelFault

SOURCE = """
__constant sampler_t none = CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
__constant sampler_t unit = CLK_NORMALIZED_COORDS_TRUE | CLK_FILTER_LINEAR;
float at(read_only image2d_t from, sampler_t s, float x) { return read_imagef(from, s, (float2)(x, 0.5f)).x; }
float relay(read_only image2d_t from, sampler_t s, float x) { const sampler_t same = s; return at(from, same, x); }
__kernel void look(read_only image2d_t flat, read_only image3d_t cube, sampler_t given, __global float *out,
                   int way, float x) {
    const sampler_t edge = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
    if (way == 0) *out = read_imagef(flat, none, (int2)(0, x)).x;
    if (way == 1) *out = read_imagef(flat, none, (float2)(x, 0)).x;
    if (way == 2) *out = read_imagef(flat, unit, (float2)(x, 0.5f)).x;
    if (way == 3) *out = read_imagef(flat, CLK_FILTER_NEAREST, (int2)(x, 0)).x;
    if (way == 4) *out = read_imagef(cube, none, (int4)(0, 0, x, 99)).x;
    if (way == 5) *out = read_imagef(flat, (int2)(x, 0)).x;
    if (way == 6) *out = relay(flat, none, x);
    if (way == 7) *out = relay(flat, edge, x);
    if (way == 8) *out = relay(flat, given, x);
}"""


@pytest.fixture
def look(chip):
    context = clmagic.use(chip).context
    clmagic.settings.guard = "always"
    # NVIDIA's compiler crashes on a sampler that is copied into a variable, with or without clmagic.
    source = SOURCE.replace("const sampler_t same = s;", "").replace("same", "s") if chip.kind == "gpu" else SOURCE
    kernel = clmagic.build(source).kernels["look"]
    flat = np.tile(np.arange(1, 9, dtype=np.float32), (4, 1))
    cube = np.ones((2, 3, 4), np.float32)

    def look(way, x, mode=cl.addressing_mode.CLAMP_TO_EDGE, normalized=False):
        out, sampler = np.zeros(1, np.float32), cl.Sampler(context, normalized, mode, cl.filter_mode.NEAREST)
        kernel.over(1)(flat, cube, sampler, out, way, x)
        return out[0]

    return look


@pytest.mark.parametrize(
    ("way", "good", "value", "bad", "words"),
    [
        (0, 3, 1, 4, "`flat` at pixel y = 4, but that image is 4 high"),
        (1, 7.9, 8, 8, "`flat` at pixel x = 8, but that image is 8 wide"),
        (1, 0, 1, -0.25, "x = -0.25"),
        (1, 0, 1, np.nan, "x = nan"),
        (2, 0.5, 4.5, 1.25, "x = 10, but that image is 8 wide"),
        (3, 7, 8, -1, "x = -1"),
        (4, 1, 1, 2, "`cube` at pixel z = 2, but that image is 2 deep"),
        (5, 7, 8, 8, "x = 8, but that image is 8 wide"),
        (6, 7.5, 8, 8.5, "`from` at pixel x = 8.5"),
    ],
)
def test_a_read_off_the_image_is_a_fault(look, chip, way, good, value, bad, words):
    checked = look(way, good)
    clmagic.settings.guard = "never"
    assert checked == look(way, good)
    assert checked == value or (way == 3 and chip.kind == "gpu")  # OpenCL 1.2 does not promise that a number will do.
    clmagic.settings.guard = "always"
    with pytest.raises(KernelFault, match=words):
        look(way, bad)


def test_a_sampler_that_clamps_allows_any_coordinates(look):
    assert (look(7, 100), look(8, 100), look(8, -3)) == (8, 8, 1)


@pytest.mark.parametrize(("normalized", "good", "bad"), [(False, 7.5, 8.5), (True, 0.95, 1.5)])
def test_a_sampler_argument_is_held_to_its_own_settings(look, normalized, good, bad):
    assert look(8, good, cl.addressing_mode.NONE, normalized) == 8
    with pytest.raises(KernelFault, match="CLK_ADDRESS_NONE"):
        look(8, bad, cl.addressing_mode.NONE, normalized)
