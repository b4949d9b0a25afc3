"""Each thing that a trace says about a cause: a kernel of which it is true, and near misses of which it is not."""

import numpy as np
import pytest

import clmagic

TILE = """__kernel void k(__global float *out, int across, int down) {
    __local float tile[2048];
    __local int tally[2048];
    int u = get_local_id(0), v = get_local_id(1);
    out[u * across + v * down] = tile[u * across + v * down] + tile[u * u * 2];
    atomic_inc(&tally[u * across + v * down]);
}"""
REASONS = {
    "stride": "bytes apart, in the same banks",
    "rows": "spans several rows of the group",
    "unknown": "of one bank",
    "same element": "update the same element",
    "sectors": "sectors a request",
}


@pytest.fixture(scope="module")
def tile():
    return clmagic.build(TILE).kernels["k"]


@pytest.mark.parametrize(
    ("local", "across", "down", "position", "reason"),
    [
        ((16, 16), 16, 1, 1, "stride"),  # This reads a column of a 16 x 16 tile.
        ((16, 16), 17, 1, 1, "rows"),  # This reads a column of a 16 x 17 tile.
        ((16, 16), 1, 17, 1, "rows"),
        ((16, 16), 1, 16, 1, None),
        ((16, 16), 0, 32, 1, "rows"),  # Each row reads one word.
        ((32, 8), 33, 1, 1, None),
        ((32, 8), 2, 0, 1, "stride"),
        ((32, 8), 1, 0, 2, "unknown"),
        ((32, 8), 0, 1, 1, None),
        ((32, 8), 0, 1, 3, "same element"),
        ((32, 8), 1, 0, 3, None),
        ((32, 8), 8, 0, 0, "sectors"),
        ((2, 16), 1, 64, 0, None),  # Short rows are no fault of the index.
    ],
)
def test_a_verdict_gives_only_a_reason_that_was_measured(tile, local, across, down, position, reason):
    access = tile.over(local, local=local).trace(np.zeros(2048, "f4"), across, down).accesses[position]
    assert [name for name, words in REASONS.items() if words in access.verdict] == [reason] * bool(reason)
    assert bool(access.verdict) == bool(reason)


BRANCHES = """__kernel void k(__global const int *x, __global int *y) {
    int i = get_global_id(0);
    if (x[i]) y[i] = 1;
    for (int k = 0; k < x[i]; k++) y[i]++;
}"""


@pytest.mark.parametrize(
    ("taken", "verdict"),
    [
        (np.arange(64) % 2, "neighbouring work-items disagree in 100% of requests: each way waits for the other"),
        (np.arange(64) == 9, "neighbours disagree in 50% of requests"),
        (np.arange(64) < 32, ""),
    ],
)
def test_a_branch_is_called_costly_only_where_neighbours_keep_disagreeing(taken, verdict):
    trace = clmagic.build(BRANCHES).kernels["k"].over(64, local=32).trace(taken.astype("i4"), np.zeros(64, "i4"))
    branch, loop = trace.branches
    assert branch.verdict == verdict
    assert ("all wait for the longest" in loop.verdict) == ("waits" in verdict)


BLOCKS = """__kernel void k(__global const float *a, __global float *b, int n) {
    __local float tile[6][6][6];
    int u = get_local_id(0), v = get_local_id(1), w = get_local_id(2);
    int x = get_group_id(0) * 4 + u - 1, y = get_group_id(1) * 4 + v - 1, z = get_group_id(2) * 4 + w - 1;
    if (min(min(x, y), z) >= 0 && max(max(x, y), z) < n) tile[w][v][u] = a[(z * n + y) * n + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (min(min(u, v), w) > 0 && max(max(u, v), w) < 5) b[(z * n + y) * n + x] = tile[w][v][u];
}"""


def halos(trace, work_item=None):
    texts = clmagic.plot(trace, work_item=work_item).axes[0].texts
    return [int(text.get_text().split()[0]) for text in texts if "halo" in text.get_text()]


def test_a_halo_lies_round_the_outputs_and_not_round_the_ids():
    a = np.zeros((12, 12, 12), "f4")
    trace = clmagic.build(BLOCKS).kernels["k"].over((18, 18, 18), local=(6, 6, 6)).trace(a, a.copy(), 12)
    assert [halos(trace, item) for item in ((8, 8, 8), (8, 8, 2), (2, 2, 2))] == [[6**3 - 64], [116], [5**3 - 64]]


@pytest.mark.parametrize(
    "body",
    [
        "b[y * 32 + x] = a[x * 32 + y];",
        "b[y * 32 + x] = a[(y + 1) % 32 * 32 + (x + 1) % 32];",
        "for (int k = 0; k < 32; k++) b[y * 32 + x] += a[y * 32 + k] * a[k * 32 + x];",
    ],
)
def test_other_patterns_have_no_halo(body):
    source = f"""__kernel void k(__global const float *a, __global float *b) {{
        int x = get_global_id(0), y = get_global_id(1); {body} }}"""
    a = np.zeros((32, 32), "f4")
    assert not halos(clmagic.build(source).kernels["k"].over((32, 32), local=(8, 8)).trace(a, a.copy()), (9, 9))


BODIES = """__kernel void pull(__global const float4 *p, __global float4 *force, int n) {
    float4 own = p[get_global_id(0)], sum = 0;
    for (int j = 0; j < n; j++) { float4 d = p[j] - own; sum += d * rsqrt(dot(d, d) + 1); }
    force[get_global_id(0)] = sum;
}"""


@pytest.mark.parametrize(("n", "size", "repeat"), [(64, 64, 1), (64, 512, 3), (1024, 1024, 1)])
def test_distinct_bytes(n, size, repeat):
    p = np.zeros((size, 4), "f4")
    trace = clmagic.build(BODIES).kernels["pull"].over(n, repeat=repeat).trace(p, p.copy(), n)
    assert trace.kernels[0].distinct_bytes == 2 * 16 * n * repeat and trace.bytes == 16 * n * (n + 2) * repeat


def test_in_a_notebook(notebook):
    notebook.run("p = np.zeros((1024, 4), 'f4'); a = np.zeros((12, 12, 12), 'f4')")
    flags = "%%cl -g 1024 -l 64 -o force -a n={} --trace --bench --budget 0.02\n"
    shown = notebook.run(flags.format(1024) + BODIES).text
    assert "the roof is arithmetic" in shown and "of which at most 32 KiB are distinct" in shown
    shown = notebook.run(flags.format(0) + BODIES.replace("= sum", "= 2 * own")).text
    assert "At 0.125 FLOP a byte the roof is memory" in shown and "distinct" not in shown
    shown = notebook.run(f"%%cl -g 16,16 -l 16,16 -o out[2048] -a across=17 -a down=1 --trace -q\n{TILE}").text
    assert "spans several rows of the group" in shown and "68 bytes apart, in the same" not in shown
    notebook.run(f"%%cl -g 18,18,18 -l 6,6,6 -o b[a] -a n=12 --trace -q\n{BLOCKS}")
    picture = "clmagic.plot(clmagic.history[-1].trace, work_item=(8, 8, 2))"
    assert "116 of them in the halo" in notebook.value(f"[each.get_text() for each in {picture}.axes[0].texts]")
