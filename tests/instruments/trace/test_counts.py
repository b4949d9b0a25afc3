"""A trace's counts, held against counts worked out on paper."""

import functools

import numpy as np
import pytest

import clmagic

SOURCE = """#define T 4
typedef struct { float mass; float velocity[3]; } Body;
__constant float WEIGHTS[3] = {0.25f, 0.5f, 0.25f};

float load(__global const float *p, int i) { return p[i]; }

__kernel void add(__global const float *a, __global const float *b, __global float *c) {
    size_t i = get_global_id(0);
    c[i] = load(a, i) + load(b, i) * load(b, 0);
}
__kernel void reduce(__global const float *x, __global float *sums, __local float *scratch) {
    int l = get_local_id(0);
    scratch[l] = x[get_global_id(0)];
    for (int stride = get_local_size(0) / 2; stride > 0; stride /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l < stride) scratch[l] += scratch[l + stride];
    }
    if (l == 0) sums[get_group_id(0)] = scratch[0];
}
__kernel void tiled(__global const float *A, __global const float *B, __global float *C, int n) {
    __local float a[T][T], b[T][T];
    int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int start = 0; start < n; start += T) {
        a[y][x] = A[row * n + start + x];
        b[y][x] = B[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < T; k++) sum += a[y][k] * b[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    C[row * n + column] = sum;
}
__kernel void cube(__global int *v) {
    int x = get_global_id(0) - 5, y = get_global_id(1), z = get_global_id(2);
    for (int k = 0; k < x + 2 * y + 3 * z; k++) v[(z * 3 + y) * 4 + x]++;
}
__kernel void shapes(__global float4 *v, __global Body *bodies, __global float *flat, __global int *total) {
    int i = get_global_id(0);
    float own[2] = {1, 2};
    v[i] = fma(v[i], (float4)(own[i & 1]), vload4(i, flat));
    bodies[i].velocity[1] = -v[i].z * WEIGHTS[i % 3] + dot(v[i].xy, (float2)(1, 2));
    atomic_add(total, i * 2 + 1);
    if (i < 0) flat[i] = 0;
}
__kernel void derived(__global const float *a, __global const float *b, __global float *c) {
    int i = get_global_id(0);
    __global const float *p = i % 2 ? a : b;
    p += 2;
    c[i] = *(p + i) + ((__global const uchar *)a)[4 * i + 1];
}
__kernel void staged(__global const float *x, __global float *y) {
    __local float near[10];
    __local float first;
    event_t copied = async_work_group_copy(near, x + 4 * get_group_id(0), 10, 0);
    wait_group_events(1, &copied);
    if (get_local_id(0) == 0) first = near[9];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[get_global_id(0)] = first;
}
__kernel void smooth(__global const float *u, __global float *next) {
    int i = get_global_id(0), n = get_global_size(0);
    next[i] = 0.5f * (u[(i + n - 1) % n] + u[(i + 1) % n]);
}
__kernel void chase(__global int *steps, __global const int *links) {
    int i = get_global_id(0);
    while (steps[i] > 0) steps[i] -= 1 + links[steps[i]];
}"""


@functools.cache
def kernels():
    return clmagic.build(SOURCE).kernels


def zeros(*shape):
    return np.zeros(shape, np.float32)


def by_array(trace):
    found = {}
    for each in trace.accesses:
        found[each.array, each.access] = found.get((each.array, each.access), 0) + each.count
    return found


def test_a_helper_is_counted_under_the_kernels_own_arrays(device):
    a, b, c = np.ones((3, 100), np.float32)
    trace = kernels()["add"].over(100).trace(a, b, c)
    assert isinstance(trace, clmagic.Trace)
    assert trace.global_reads.tolist() == [3] * 100
    assert trace.global_writes.tolist() == [1] * 100
    assert trace.local_reads.shape == (100,)
    assert not trace.local_reads.any()
    assert trace.global_reads.dtype.kind == "i"
    assert [(each.line, each.array, each.access, each.count) for each in trace.accesses] == [
        (5, "a", "read", 100),
        (5, "b", "read", 200),
        (9, "c", "write", 100),
    ]
    assert (trace.flops, trace.bytes) == (200, 1600)
    assert trace.touched("b", 42) == [42, 0]
    assert (c == 1).all()


def test_a_reduction(device):
    trace = kernels()["reduce"].over(32, local=16).trace(zeros(32), zeros(2), 16)
    rounds = np.array([4, 3, 2, 2, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0] * 2)
    first = np.arange(32) % 16 == 0
    assert np.array_equal(trace.local_reads, 2 * rounds + first)
    assert np.array_equal(trace.local_writes, 1 + rounds)
    assert np.array_equal(trace.global_writes, first)
    assert trace.flops == 30
    assert trace.touched("scratch", 18) == [2, 2, 10, 2, 2, 6, 2]
    assert trace.touched("sums", 17) == []


def test_a_tiled_product(device):
    trace = kernels()["tiled"].over((12, 8), local=(4, 4)).trace(zeros(12, 12), zeros(12, 12), zeros(12, 12), 12)
    assert trace.global_reads.shape == (8, 12)
    for counts, want in ((trace.global_reads, 6), (trace.local_writes, 6), (trace.local_reads, 24)):
        assert (counts == want).all()
    assert (trace.flops, trace.bytes) == (96 * 24, 96 * 7 * 4)
    assert trace.touched("A", (5, 2)) == [25, 29, 33]
    assert trace.touched("B", (5, 2)) == [29, 77, 125]
    assert trace.touched("b", [5, 2]) == [9, 1, 5, 9, 13] * 3


@pytest.mark.parametrize("local", [None, (2, 3, 1)])
def test_three_dimensions_and_an_offset(local):
    trace = kernels()["cube"].over((4, 3, 2), local=local, offset=(5, 0, 0)).trace(np.zeros((2, 3, 4), np.int32))
    z, y, x = np.indices((2, 3, 4))
    assert np.array_equal(trace.global_reads, x + 2 * y + 3 * z)
    assert np.array_equal(trace.global_writes, x + 2 * y + 3 * z)
    assert trace.touched("v", (6, 0, 1)) == [13] * 8
    assert trace.flops == 0
    with pytest.raises(clmagic.LaunchError, match=r"no work-item \(0, 0, 0\).* from \(5, 0, 0\) to \(8, 2, 1\)"):
        trace.touched("v", (0, 0, 0))


def test_vectors_structs_tables_and_atomics(device):
    bodies = np.zeros(64, kernels()["shapes"].params[1].dtype)
    trace = kernels()["shapes"].over(64).trace(zeros(64, 4), bodies, zeros(256), np.zeros(1, np.int32))
    assert sorted([(each.array, each.access, each.nbytes, each.count) for each in trace.accesses]) == [
        ("WEIGHTS", "read", 4, 64),
        ("bodies", "write", 4, 64),
        ("flat", "read", 16, 64),
        ("flat", "write", 4, 0),
        ("total", "read", 4, 64),
        ("total", "write", 4, 64),
        ("v", "read", 4, 64),
        ("v", "read", 8, 64),
        ("v", "read", 16, 64),
        ("v", "write", 16, 64),
    ]
    assert (trace.global_reads == 5).all()
    assert (trace.global_writes == 3).all()
    assert trace.bytes == 64 * (4 + 16 + 8 + 4 + 8 + 16 + 16)
    assert trace.flops == 64 * (8 + 2 + 3)
    assert (trace.touched("flat", 3), trace.touched("bodies", 3), trace.touched("v", 3)) == (
        [12, 13, 14, 15],
        [3],
        [3] * 4,
    )
    assert trace.touched("WEIGHTS", 5) == [2]


def test_derived_pointers_lead_back_to_their_arrays():
    trace = kernels()["derived"].over(8).trace(zeros(10), zeros(10), zeros(8))
    assert by_array(trace) == {("a", "read"): 12, ("b", "read"): 4, ("c", "write"): 8}
    assert (trace.touched("a", 3), trace.touched("a", 4), trace.touched("b", 4)) == ([5, 3], [4], [6])
    assert trace.bytes == 8 * (4 + 1 + 4)


def test_an_asynchronous_copy_is_shared_among_its_group(device):
    trace = kernels()["staged"].over(8, local=4).trace(zeros(14), zeros(8))
    assert trace.global_reads.tolist() == [3, 3, 2, 2] * 2
    assert trace.local_writes.tolist() == [4, 3, 2, 2] * 2
    assert trace.local_reads.tolist() == [2, 1, 1, 1] * 2
    assert trace.touched("x", 5) == [5, 9, 13]


def test_repeats_are_counted_together_and_swap_nothing():
    u, following = np.arange(64, dtype=np.float32), zeros(64)
    trace = kernels()["smooth"].over(64, repeat=21, swap=("u", "next")).trace(u, following)
    assert (trace.global_reads == 42).all()
    assert trace.flops == 64 * 21 * 2
    assert trace.touched("u", 0) == [63, 1] * 21
    assert "all 21 repeats" in repr(trace)
    assert np.array_equal(u, np.arange(64))
    assert not following.any()


def test_counts_follow_the_data_each_time(device):
    launch, links = kernels()["chase"].over(6), np.zeros(10, np.int32)
    for steps in ([0, 1, 2, 3, 4, 5], [9, 0, 0, 1, 0, 2]):
        given = np.array(steps, np.int32)
        trace = launch.trace(given, links)
        assert trace.global_writes.tolist() == given.tolist() == steps
        assert trace.touched("links", 5) == list(range(steps[5], 0, -1))


def test_fast_arrays_are_traced_as_the_device_has_them(device):
    steps = clmagic.ClArray(np.full(6, 3, np.int32), fast=True)
    launch, links = kernels()["chase"].over(6), clmagic.ClArray(np.zeros(10, np.int32), fast=True)
    assert launch.trace(steps, links).global_writes.sum() == 18
    assert np.asarray(steps).tolist() == [3] * 6
    launch(steps, links)
    assert launch.trace(steps, links).global_writes.sum() == 0


def test_a_split_launch_is_traced_whole(cpus):
    c = clmagic.ClArray(zeros(100), per_item=1)
    trace = kernels()["add"].over(100, device=cpus).trace(zeros(100), zeros(100), c)
    assert trace.global_reads.tolist() == [3] * 100
    assert trace.touched("c", 99) == [99]


def test_a_large_launch_is_counted_exactly_and_any_work_item_can_be_asked_about(device):
    n = 1 << 19
    trace = kernels()["reduce"].over(n, local=16).trace(zeros(n), zeros(n // 16), 16)
    assert trace.flops == n // 16 * 15
    assert trace.local_reads.sum() == n // 16 * 31
    assert "from a sample" in repr(trace)
    logged = trace.kernels[0].log.groups
    for group in [group for group in range(5000, 5009) if group not in logged][:2]:
        assert trace.touched("x", group * 16 + 3) == [group * 16 + 3]
        assert trace.touched("sums", group * 16) == [group]


def test_where_depends_on_data_only_logged_work_items_can_be_asked_about():
    n = 1 << 18
    trace = kernels()["chase"].over(n).trace(np.full(n, 2, np.int32), np.zeros(3, np.int32))
    assert trace.global_writes.sum() == 2 * n
    assert trace.touched("links", 0) == trace.touched("links", n - 1) == [2, 1]
    missing = min(set(range(n // 256)) - set(trace.kernels[0].log.groups))
    with pytest.raises(clmagic.LaunchError, match=r"not among the .* logged(?s:.*)work-item 0 or"):
        trace.touched("links", missing * 256)


def test_a_work_item_that_outruns_the_log_is_still_counted():
    n = 400_000
    trace = kernels()["chase"].over(6).trace(np.array([n, 1, 0, 0, 0, 0], np.int32), np.zeros(n + 1, np.int32))
    assert trace.global_writes.tolist() == [n, 1, 0, 0, 0, 0]
    assert "the start of 1 of its 1 group" in repr(trace)
    assert trace.touched("links", 1) == [1]
    with pytest.raises(clmagic.LaunchError, match="more than the log has room for"):
        trace.touched("links", 0)


def test_images(device):
    program = clmagic.build("""
        __constant sampler_t edge = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
        float4 left_of(read_only image2d_t picture, int2 at) { return read_imagef(picture, edge, at - (int2)(1, 0)); }
        __kernel void shift(read_only image2d_t source, read_only image2d_t other, write_only image2d_t target) {
            int2 at = (int2)(get_global_id(0), get_global_id(1));
            write_imagef(target, at, left_of(source, at) + read_imagef(other, edge, (float2)(0.5f, 0.5f)));
        }""")
    trace = program.kernels["shift"].over((8, 4)).trace(zeros(4, 8, 4), zeros(4, 8), zeros(4, 8, 4))
    assert by_array(trace) == {("source", "read"): 32, ("other", "read"): 32, ("target", "write"): 32}
    assert (trace.global_reads == 2).all()
    assert (trace.flops, trace.bytes) == (32 * 4, 32 * (16 + 4 + 16))
    assert (trace.touched("source", (3, 2)), trace.touched("source", (0, 1))) == ([18], [8])
    with pytest.raises(clmagic.LaunchError, match="floating-point coordinates"):
        trace.touched("other", (0, 0))
    assert "reads source: 32 reads of 28 elements" in repr(clmagic.plot(trace))


def test_records_and_wrong_questions():
    trace = kernels()["add"].over(100).trace(zeros(100), zeros(100), zeros(100))
    record = trace.records()[-1]
    assert (record["kernel"], record["line"], record["array"], record["count"]) == ("add", 9, "c", 100)
    with pytest.raises(clmagic.LaunchError, match="no array `A`. Its arrays are `a`, `b`, `c`. Did you mean `a`"):
        trace.touched("A", 0)
    for wrong in (100, -1, (1, 1), 1.5, "0", None):
        with pytest.raises(clmagic.LaunchError, match="There is no work-item .* from 0 to 99"):
            trace.touched("a", wrong)
