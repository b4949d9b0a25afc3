"""Sectors, bank conflicts and branches: against figures worked out on paper, and against a model in plain Python."""

import functools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clmagic

SOURCE = """
__kernel void gather(__global const int *where, __global const float *x, __global float *out) {
    __local float words[1024];
    __local float4 wide[1024];
    __local int tally[1024];
    int i = get_global_id(0), k = where[i];
    if (k >= 0) {
        out[i] = x[k] + words[k] + length(wide[k]);
        atomic_inc(&tally[k]);
    }
}
__kernel void transpose(__global const float *a, __global float *b, int pitch) {
    __local float tile[32 * 33];
    int u = get_local_id(0), v = get_local_id(1), n = get_global_size(0);
    tile[v * pitch + u] = a[get_global_id(1) * n + get_global_id(0)];
    b[get_global_id(0) * n + get_global_id(1)] = tile[u * pitch + v];
}
float row_of(__global const float *x, int row) { return x[row * 32 + get_global_id(0)]; }

__kernel void in_step(__global const float *x, __global float *out) {
    int i = get_global_id(0);
    float sum = 0;
    for (int row = 0; row < 4; row++)
        if (i / 8 == row || row == 3)
            sum += x[row * 32 + i];
    if (i < 16) sum += row_of(x, 0);
    sum += row_of(x, 1);
    switch (i % 2) { case 0: sum++; break; default: sum--; }
    if (get_global_size(0) > 1)
        out[i] = i % 2 ? sum : -sum;
}"""


@functools.cache
def kernels():
    return clmagic.build(SOURCE).kernels


def gather(where):
    where = np.asarray(where, np.int32)
    trace = kernels()["gather"].over(96, local=48).trace(where, np.zeros(1024, np.float32), np.zeros(96, np.float32))
    return {each.array: each for each in trace.accesses}


def test_strides_on_paper(device):
    lanes = np.where(np.arange(96) % 48 < 32, np.arange(96) % 48, -1)
    for stride, sectors, ways in ((0, 1, 1), (1, 4, 1), (2, 8, 2), (3, 12, 1), (8, 32, 8), (32, 32, 32), (33, 32, 1)):
        found = gather(np.where(lanes < 0, -1, lanes * stride))
        assert (found["x"].sectors, found["words"].conflicts) == (sectors, ways)
        assert (found["x"].conflicts, found["words"].sectors) == (None, None)
        assert bool(found["x"].verdict) == (stride > 1)
        assert bool(found["words"].verdict) == (ways > 1)
    assert gather(np.where(lanes < 0, -1, lanes + 1))["x"].sectors == 5
    assert gather(np.where(lanes < 0, -1, lanes + 1))["x"].verdict == ""
    assert gather(lanes)["wide"].conflicts == 1
    assert gather(np.minimum(lanes, 0))["tally"].verdict == (
        "neighbouring work-items update the same element, one after another: 32 turns a request"
    )


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([4, 40, 1024]), st.sampled_from([0.0, 0.5, 0.9]))
def test_any_pattern_agrees_with_a_plain_model(seed, spread, idle):
    rng = np.random.default_rng(seed)
    where = np.where(rng.random(96) < idle, -1, rng.integers(0, spread, 96))
    where[0] = 0

    def parts(lanes):
        warps = [where[start:stop] for start, stop in ((0, 32), (32, 48), (48, 80), (80, 96))]
        pieces = [warp[at : at + lanes] for warp in warps for at in range(0, len(warp), lanes)]
        return [piece[piece >= 0].tolist() for piece in pieces if (piece >= 0).any()]

    def deepest(words, banks):
        return max(Counter(word % banks for word in words).values())

    found = gather(where)
    assert found["x"].sectors == pytest.approx(np.mean([len({k // 8 for k in part}) for part in parts(32)]))
    assert found["words"].conflicts == pytest.approx(np.mean([deepest(set(part), 32) for part in parts(32)]))
    assert found["tally"].conflicts == pytest.approx(np.mean([deepest(part, 32) for part in parts(32)]))
    assert found["wide"].conflicts == pytest.approx(np.mean([deepest(set(part), 8) for part in parts(8)]))


@pytest.mark.parametrize(("pitch", "ways"), [(32, 32), (33, 1)])
def test_a_transpose_and_its_verdicts(device, pitch, ways):
    a = np.zeros((64, 64), np.float32)
    trace = kernels()["transpose"].over((64, 64), local=(32, 8)).trace(a, a.copy(), pitch)
    found = {(each.array, each.access): each for each in trace.accesses}
    assert [found[key].sectors for key in (("a", "read"), ("b", "write"))] == [4, 32]
    assert [found["tile", kind].conflicts for kind in ("write", "read")] == [1, ways]
    assert "! neighbouring work-items write 256 bytes apart: 32 sectors a request, where 4 would do" in repr(trace)
    assert ("128 bytes apart, in the same banks: 32 turns a request" in repr(trace)) == (ways > 1)
    assert "NVIDIA-like" in repr(trace)


def test_a_request_is_of_one_iteration_and_one_call(device):
    trace = kernels()["in_step"].over(32).trace(np.zeros(128, np.float32), np.zeros(32, np.float32))
    helper, loop, _ = trace.accesses
    assert (loop.count, loop.sectors) == (56, (1 + 1 + 1 + 4) / 4)
    assert (helper.count, helper.sectors) == (48, (2 + 4) / 2)
    assert [(each.line, each.keyword, each.requests, each.divergent, each.is_costly) for each in trace.branches] == [
        (23, "for", 5, 0, False),
        (24, "if", 4, 3, False),
        (26, "if", 1, 1, False),
        (28, "switch", 1, 1, True),
        (29, "if", 1, 0, False),
    ]
    assert "`switch` neighbouring work-items disagree in 100% of requests" in repr(trace)
