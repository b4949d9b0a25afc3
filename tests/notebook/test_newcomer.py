"""Five programs that are in no lesson, written as the README suggests and held against NumPy."""

import numpy as np
import pytest


@pytest.fixture
def shell(shell, device):
    shell.run("rng = np.random.default_rng(7)")
    return shell


def test_n_body(shell):
    shell.run("n, dt = 200, 0.01\npos = rng.normal(size=(n, 3)).astype(np.float32)\nvel = np.zeros_like(pos)")
    shell.run("mass = rng.random(n) / n")
    pos, vel, mass = shell["pos"].astype(float), np.zeros((200, 3)), shell["mass"]
    output = shell.run("""%%cl -g n -l 64 --round-up -k kick,drift -r 20
__kernel void kick(__global const float3 *pos, __global float3 *vel, __global const float *mass, int n, float dt) {
    int i = get_global_id(0);
    if (i >= n) return;
    float3 force = 0;
    for (int j = 0; j < n; j++) {
        float3 d = pos[j] - pos[i];
        force += mass[j] * d * pown(rsqrt(dot(d, d) + 0.01f), 3);
    }
    vel[i] += dt * force;
}
__kernel void drift(__global float3 *pos, __global const float3 *vel, int n, float dt) {
    int i = get_global_id(0);
    if (i < n) pos[i] += dt * vel[i];
}""")
    for _ in range(20):
        d = pos[None] - pos[:, None]
        vel += 0.01 * (mass[:, None] * d / ((d * d).sum(-1, keepdims=True) + 0.01) ** 1.5).sum(1)
        pos += 0.01 * vel
    np.testing.assert_allclose(shell["pos"], pos, atol=1e-4)
    np.testing.assert_allclose(shell["vel"], vel, atol=1e-4)
    assert "`mass` was converted" in output.text


def test_prefix_scan(shell):
    shell.run("x = rng.integers(0, 100, 5000)\nn = x.size")
    shell.run("""%%cl -k scan_groups,scan_totals,add_totals -g n -l 128 --round-up -g scan_totals=1 -l scan_totals=1
//cl: -o y[n],totals[num_groups] -a tile=local_size -a groups=totals.size --expect y=np.cumsum(x)
__kernel void scan_groups(__global const int *x, __global int *y, __global int *totals, __local int *tile, int n) {
    int i = get_global_id(0), l = get_local_id(0), size = get_local_size(0);
    tile[l] = i < n ? x[i] : 0;
    for (int gap = 1; gap < size; gap *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        int left = l >= gap ? tile[l - gap] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        tile[l] += left;
    }
    if (i < n) y[i] = tile[l];
    if (l == size - 1) totals[get_group_id(0)] = tile[l];
}
__kernel void scan_totals(__global int *totals, int groups) {
    for (int g = 1; g < groups; g++) totals[g] += totals[g - 1];
}
__kernel void add_totals(__global int *y, __global const int *totals, int n) {
    int i = get_global_id(0), g = get_group_id(0);
    if (i < n && g > 0) y[i] += totals[g - 1];
}""")
    np.testing.assert_array_equal(shell["y"], np.cumsum(shell["x"]))


def test_breadth_first_search(shell):
    shell.run("""n = 500
linked = rng.random((n, n)) < 2 / n
starts = np.r_[0, linked.sum(1).cumsum()]
targets = linked.nonzero()[1]
source = int(linked.sum(1).argmax())""")
    shell.run("""%%cl
__kernel void expand(__global const int *starts, __global const int *targets, __global int *depth,
                     __global int *found, int level) {
    int v = get_global_id(0);
    if (depth[v] != level) return;
    for (int e = starts[v]; e < starts[v + 1]; e++)
        if (atomic_cmpxchg(&depth[targets[e]], -1, level + 1) == -1) atomic_inc(found);
}""")
    output = shell.run("""depth = clmagic.ClArray(np.full(n, -1, np.int32), fast=True)
found = clmagic.ClArray.zeros(1, np.int32)
depth[source] = 0
for level in range(n):
    found[0] = 0
    expand.over(n)(starts, targets, depth, found, level)
    if not found[0]:
        break""")
    want = np.full(500, -1)
    frontier = np.arange(500) == shell["source"]
    while frontier.any():
        want[frontier] = want.max() + 1
        frontier = shell["linked"][frontier].any(0) & (want < 0)
    assert want.max() > 5
    np.testing.assert_array_equal(shell["depth"], want)
    assert output.text.count("`starts` was converted") == 1


def test_sparse_matrix_times_vector(shell):
    shell.run("""dense = rng.normal(size=(300, 400)) * (rng.random((300, 400)) < 0.01)
rows, columns = dense.nonzero()
x = rng.normal(size=400)""")
    shell.run("""%%cl -g len(dense) -o y --expect y=dense @ x
//cl: -a starts=np.searchsorted(rows, np.arange(len(dense) + 1)) -a values=dense[rows, columns]
__kernel void spmv(__global const uint *starts, __global const uint *columns, __global const float *values,
                   __global const float *x, __global float *y) {
    size_t row = get_global_id(0);
    float sum = 0;
    for (uint k = starts[row]; k < starts[row + 1]; k++) sum += values[k] * x[columns[k]];
    y[row] = sum;
}""")
    np.testing.assert_allclose(shell["y"], shell["dense"] @ shell["x"], atol=1e-5)


def test_sobel(shell):
    shell.run("img = rng.integers(0, 256, (90, 130, 3), dtype=np.uint8)[..., 1]\nh, w = img.shape")
    shell.run("""%%cl -g (w - 2, h - 2) --offset 1,1 -o edges[h,w]
#define AT(dx, dy) (float)img[(y + dy) * w + x + dx]
__kernel void sobel(__global const uchar *img, __global float *edges, int w) {
    int x = get_global_id(0), y = get_global_id(1);
    float gx = AT(1, -1) + 2 * AT(1, 0) + AT(1, 1) - AT(-1, -1) - 2 * AT(-1, 0) - AT(-1, 1);
    float gy = AT(-1, 1) + 2 * AT(0, 1) + AT(1, 1) - AT(-1, -1) - 2 * AT(0, -1) - AT(1, -1);
    edges[y * w + x] = hypot(gx, gy);
}""")
    windows = np.lib.stride_tricks.sliding_window_view(shell["img"].astype(float), (3, 3))
    weights = np.outer([1, 2, 1], [-1, 0, 1])
    want = np.hypot(*((windows * each).sum((2, 3)) for each in (weights, weights.T)))
    np.testing.assert_allclose(shell["edges"], np.pad(want, 1), rtol=1e-5)
