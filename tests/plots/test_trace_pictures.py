"""Pictures of traces: what they say, and that nothing falls off the sheet."""

import functools
import pickle

import numpy as np
import pytest

import clmagic

SOURCE = """
__kernel void stencil(__global const float *a, __global float *b, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), i = (get_global_id(2) * h + y) * w + x;
    if (x > 0 && y > 0 && x < w - 1 && y < h - 1) b[i] = a[i - 1] + a[i + 1] + a[i - w] + a[i + w];
}
__kernel void fold(__global const float *x, __global float *sums, __local float *scratch, int spread) {
    int l = get_local_id(0);
    scratch[l] = x[get_global_id(0) * spread];
    for (int stride = get_local_size(0) / 2; stride > 0; stride /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l < stride) scratch[l] += scratch[l + stride];
    }
    if (l == 0) sums[get_group_id(0)] = scratch[0];
}"""


@functools.cache
def kernels():
    return clmagic.build(SOURCE).kernels


def stencil(shape, local, **options):
    a = np.zeros(shape, np.float32)
    return kernels()["stencil"].over(shape[::-1], local=local, **options).trace(a, a.copy(), shape[-1], shape[-2])


def fold(spread=1, **options):
    x, sums = np.zeros(48 * spread + 1, np.float32), np.zeros(3, np.float32)
    return kernels()["fold"].over(48, local=16, **options).trace(x, sums, 16, spread)


def words_in(figure):
    """Each of which must lie on the sheet."""
    figure.canvas.draw()
    for text in figure.axes[0].texts:
        box = text.get_window_extent()
        assert figure.bbox.padded(2).contains(box.x0, box.y0), text
        assert figure.bbox.padded(2).contains(box.x1, box.y1), text
    return [text.get_text() for text in figure.axes[0].texts]


def test_a_stencil_shows_its_halo():
    words = words_in(clmagic.plot(stencil((24, 24), (8, 8))))
    assert {"stencil: group (1, 1), one of 9", "256 reads of 96 elements", "32 of them in the halo"} <= set(words)
    assert (words.count("1"), words.count("4")) == (32, 36)


def test_a_reduction_shows_its_tree():
    words = words_in(clmagic.plot(fold()))
    assert [each for each in words if each.startswith("phase")] == [
        f"phase {number}: {busy} busy" for number, busy in enumerate([16, 8, 4, 2, 1], 1)
    ]
    assert words.count("barrier") == 4


def test_a_work_item_and_a_phase_can_be_chosen():
    trace = pickle.loads(pickle.dumps(fold()))
    assert repr(clmagic.plot(trace, work_item=33, phase=3)) == (
        "<Figure: fold: group 2, one of 3; in brackets, work-item 33\n"
        "phase 3 of 5, line 11: 4 work-items\n"
        "  reads scratch: 8 elements, once each [1, 5]\n"
        "  writes scratch: 4 elements, once each [1]>"
    )
    for phase in (0, 6, 1.0, "1"):
        with pytest.raises(clmagic.LaunchError, match="There is no phase .* has 5 phases"):
            clmagic.plot(trace, phase=phase)
    with pytest.raises(clmagic.LaunchError, match="are for a Trace"):
        clmagic.plot(clmagic.history, phase=1)


@pytest.mark.parametrize(
    ("trace", "said"),
    [
        (lambda: fold(0), "work-item 16"),
        (lambda: fold(4), "moved for one request, which does not use it"),
        (lambda: fold(5000), "x (global)"),
        (lambda: fold(repeat=4), "It goes on, to phase 20."),
        (lambda: stencil((2, 2), None), "It touches no element that a trace can place."),
        (lambda: stencil((50, 1001), None), "128 reads of 98 elements"),
        (lambda: stencil((4, 8, 8), (8, 8, 2)), "global, 4 × 8 × 8"),
        (lambda: stencil((24, 24), (8, 8), repeat=9), "It goes on, to phase 9."),
    ],
)
def test_awkward_launches_are_drawn(trace, said):
    assert said in words_in(clmagic.plot(trace()))
