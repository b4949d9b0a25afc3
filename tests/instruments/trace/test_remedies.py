"""Each remedy of a trace: a kernel that it helps, the same kernel once it is followed, and near misses."""

import numpy as np
import pytest

import clmagic

SOURCE = """
__kernel void copy(__global const float *a, __global float *b, int ax, int ay, int bx, int by) {
    int x = get_global_id(0), y = get_global_id(1);
    b[x * bx + y * by] = a[x * ax + y * ay];
}
__kernel void walk(__global const float *a, __global const float4 *points, __global float *b, int start, int step) {
    int i = get_global_id(0);
    float sum = points[i].x;
    for (int k = 0; k < 32; k++) sum += a[i * start + k * step];
    b[i] = sum;
}
__kernel void tiles(__global float *b) {
    __local float turned[32][32], padded[32][33], wrong[32][32], right[32][32], flat[1024], longer[1056];
    __local int tally[32][32];
    int u = get_local_id(0), v = get_local_id(1), across = v * 32 + u, down = u * 32 + v;
    turned[v][u] = padded[v][u] = 1;
    wrong[u][v] = right[v][u] = 1;
    flat[across] = longer[across + across / 32] = 1;
    atomic_inc(&tally[0][0]);
    barrier(CLK_LOCAL_MEM_FENCE);
    b[across] = turned[u][v] + padded[u][v] + wrong[u][v] + right[v][u] + flat[down] + longer[down + down / 32];
}"""
A = np.zeros(64 * 64 * 4, np.float32)


@pytest.fixture(scope="module")
def kernels():
    return clmagic.build(SOURCE).kernels


def remedies(trace):
    return {each.array: each.remedy for each in trace.accesses if each.remedy}


@pytest.mark.parametrize("local", [(32, 8), (64, 1), None])
@pytest.mark.parametrize(
    ("steps", "wanted"),
    [
        ((64, 1, 64, 1), {"a": "Swap `get_global_id(0)`", "b": "Swap `get_global_id(0)`"}),
        ((1, 64, 1, 64), {}),  # This is the same copy with the ids swapped.
        ((1, 64, 64, 1), {"b": "Use a `__local` tile"}),
        ((64, 1, 1, 64), {"a": "Use a `__local` tile"}),
        ((2, 128, 1, 64), {}),  # Every other element is read, which neither remedy changes.
    ],
)
def test_ids_are_swapped_if_all_accesses_gain_and_a_transpose_takes_a_tile(kernels, local, steps, wanted):
    found = remedies(kernels["copy"].over((64, 64), local=local).trace(A, A.copy(), *steps))
    assert found.keys() == wanted.keys()
    assert all(found[name].startswith(words) for name, words in wanted.items())


@pytest.mark.parametrize(
    ("start", "step", "words"),
    [
        (32, 1, "Each work-item walks along its own stretch of `a`"),
        (1, 64, ""),
        (64, 2, ""),
        (0, 1, "In a group, 64 work-items read each element of `a`"),
        (0, 0, ""),  # All read one number, which needs no tile.
    ],
)
def test_stretches_are_interleaved_fields_are_parted_and_shared_reads_take_a_tile(kernels, start, step, words):
    found = remedies(kernels["walk"].over(64, local=64).trace(A, A.reshape(-1, 4), A.copy(), start, step))
    assert found.pop("points") == "Keep each part of the elements of `points` in an array of its own."
    assert [remedy[: len(words)] for remedy in found.values()] == [words] * bool(words)


def test_a_conflict_gets_the_layout_that_ends_it_and_its_banks_are_drawn(kernels):
    trace = kernels["tiles"].over((32, 8), local=(32, 8)).trace(A.copy())
    assert remedies(trace) == {
        "turned": "Pad each row of `turned` from 32 elements to 33. That gives 1 turn here.",
        "wrong": "Swap the two indices of `wrong`, wherever it is declared or used. That gives 1 turn here.",
        "flat": "Pad `flat`: make it longer, and wherever it is used, keep element `i` at `i + i / 32`. "
        "That gives 1 turn here.",
    }
    assert {each.conflicts for each in trace.accesses if each.array in ("padded", "right", "longer")} == {1}
    assert repr(trace).count("hint: Swap the two") == 1
    first, second = (repr(clmagic.plot(trace, phase=phase)) for phase in (1, 2))
    assert "banks of tally, line 19: 32 turns for one request>" in first
    assert "banks of turned, line 21: 32 turns for one request, and 1 with rows of 33" in second
    assert "banks" not in repr(clmagic.plot(kernels["copy"].over((64, 64)).trace(A, A.copy(), 64, 1, 64, 1)))
