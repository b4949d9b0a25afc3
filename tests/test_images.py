import pickle

import numpy as np
import pyopencl as cl
import pytest
from support import kernel

import clmagic
from clmagic import BindingError, Image

AT = "int2 p = (int2)(i, get_global_id(1));"


def flipper(suffix="f"):
    body = f"{AT} write_image{suffix}(b, (int2)(get_image_width(a) - 1 - i, p.y), read_image{suffix}(a, p));"
    return kernel("read_only image2d_t a, write_only image2d_t b", body)


@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,)])
@pytest.mark.parametrize(("dtype", "suffix"), [("f4", "f"), ("u1", "ui"), ("i2", "i")])
def test_arrays_become_images(device, guard, channels, dtype, suffix):
    a = np.random.default_rng(0).integers(0, 120, (5, 7, *channels)).astype(dtype)
    b = np.zeros_like(a)
    flipper(suffix).over((7, 5))(a, b)
    assert np.array_equal(b, a[:, ::-1])


def test_a_normalized_image_reads_as_floats_with_an_opaque_alpha(device, guard):
    a, b = np.full((2, 3, 3), 51, np.uint8), np.zeros((2, 3, 4), np.float32)
    flipper().over((3, 2))(Image(a, normalized=True), b)
    assert np.allclose(b, [0.2, 0.2, 0.2, 1])
    out = Image.zeros((2, 3), np.uint8)
    out.normalized = True
    flipper().over((3, 2))(b, out)
    assert (pickle.loads(pickle.dumps(out)).normalized, out[0, 0]) == (True, 51)


def test_pixels_that_are_not_written_keep_their_values(device, guard):
    a, b = np.zeros((2, 4), np.float32), Image(np.ones((2, 4), np.float32), fast=True)
    flipper().over((1, 2))(a, b)
    assert b.get().tolist() == [[1, 1, 1, 0]] * 2


def test_three_dimensions_and_a_sampler(device, guard):
    k = kernel(
        "read_only image3d_t v, sampler_t s, __global float *o",
        "o[i] = read_imagef(v, s, (float4)(2.5f, 1.5f, i + 0.5f, 0)).x;",
    )
    volume, out = np.arange(24.0).reshape(2, 3, 4), np.zeros(3, np.float32)
    sampler = cl.Sampler(clmagic.current().context, False, cl.addressing_mode.CLAMP_TO_EDGE, cl.filter_mode.NEAREST)
    assert "converted from float64" in k.over(3)(volume, sampler, out).notes[0]
    assert out.tolist() == [6, 18, 18]
    with pytest.raises(BindingError, match="pyopencl Sampler"):
        k.over(3)(volume, 0, out)


@pytest.mark.parametrize("steps", [2, 3])
def test_images_can_be_swapped(device, guard, steps):
    k = kernel("read_only image2d_t a, write_only image2d_t b", f"{AT} write_imagef(b, p, read_imagef(a, p) + 1);")
    a, b = np.zeros((2, 3, 2), np.float32), np.zeros((2, 3, 2), np.float32)
    k.over((3, 2), repeat=steps, swap=("a", "b"))(a, b)
    assert (a == steps).all() and (b == steps - 1).all()


def test_a_pyopencl_image_passes_through(device):
    a, b = np.arange(24, dtype=np.float32).reshape(2, 3, 4), np.zeros((2, 3, 4), np.float32)
    flipper().over((3, 2))(cl.image_from_array(clmagic.current().context, a, 4), b)
    assert np.array_equal(b, a[:, ::-1])


@pytest.mark.parametrize(
    ("a", "words"),
    [
        (np.zeros((2, 2), "u1"), "read_imageui.*normalized=True"),
        (np.zeros((2, 2, 5), "f4"), "1 to 4 channels"),
        (np.zeros(4, "f4"), "shape \\(h, w\\)"),
        (np.zeros((0, 4), "f4"), "no empty axis"),
        (np.zeros((1, 1 << 20), "f4"), "the limit of"),
    ],
)
def test_what_would_give_garbage_is_refused(a, words):
    with pytest.raises(BindingError, match=words):
        flipper().over((1, 1))(a, np.zeros((2, 2), np.float32))


def test_regions_move_by_hand(device):
    a = Image(np.zeros((4, 6, 4), np.float32), copy_in=False)
    b = Image(np.zeros((4, 6, 4), np.float32), copy_out=False)
    a.upload()
    a[...] = 1
    a.upload(origin=(1, 2), region=(3, 2))
    flipper().over((6, 4))(a, b)
    assert not b.get().any()
    b.download(origin=(3, 0), region=(3, 3), blocking=False).wait()
    expected = np.zeros((4, 6, 4))
    expected[2, 3:5] = 1
    assert np.array_equal(b, expected)
    with pytest.raises(BindingError, match="\\(3, 5\\) from origin \\(0, 0\\).*\\(6, 4\\)"):
        a.upload(region=(3, 5))
