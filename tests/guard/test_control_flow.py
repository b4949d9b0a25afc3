"""Barriers among loops, branches and helpers, which drivers' compilers find hard: the results are known beforehand."""

import numpy as np
import pytest
from control_flow import GROUP, GROUPS, Program
from support import kernel

import clmagic

LENDS = """typedef struct { uint gain; } Settings;
%s uint mix_in(__local uint t[], uint v, Settings s) {
    int l = get_local_id(0);
    for (int k = 0; k < 20; k++) {
        t[l] = v; barrier(CLK_LOCAL_MEM_FENCE); v += t[(l + 3) %% 64] * s.gain; barrier(CLK_LOCAL_MEM_FENCE);
    }
    return v;
}
__kernel void k(__global uint *x) {
    __local uint t[64];
    Settings s = {3};
    x[get_global_id(0)] = mix_in(t, mix_in(t, x[get_global_id(0)], s), s);
}
#define Settings 0"""
SUMS = """typedef struct { int v[2]; } pair;
__kernel void inside(__global const int *x, __global int *y, int n, pair given) {
    int first = 2 * get_global_id(0);
    %(start)s {
        for (int round = 0; round < n; round++) {
            for (int j = 0; j < %(count)s; j++) %(sums)s[j] += x[first + j];
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        for (int j = 0; j < %(count)s; j++) y[first + j] = %(sums)s[j];
    }
}
__kernel void outside(__global const int *x, __global int *y, int n, pair given) { inside(x, y, n, given); }"""


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def chip(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else clmagic.current().device


@pytest.mark.parametrize("linkage", ["", "static inline", "static __attribute__((noinline))"])
def test_each_group_lends_a_helper_its_own_local_array(chip, guard, linkage):
    x = np.arange(1 << 16, dtype=np.uint32)
    expected = x.reshape(-1, 64).copy()
    for _ in range(40):
        expected += np.roll(expected, -3, axis=1) * np.uint32(3)
    run = clmagic.build(LENDS % linkage).kernels["k"].over(x.size, local=64)(x)
    assert np.array_equal(x, expected.ravel()) and not run.notes


@pytest.mark.parametrize(
    ("start", "sums"),
    [
        ("short s[2] = {0};", "s"),
        ("pair p = given;", "p.v"),
        ("", "given.v"),
        ("for (int s[2] = {0}, once = 1; once--;)", "s"),
    ],
)
@pytest.mark.parametrize("count", ["2", "n"])
def test_each_work_item_keeps_its_own_small_array_across_barriers(chip, start, sums, count):
    source = SUMS % {"start": start, "sums": sums, "count": count}
    x, zeros = np.arange(32, dtype=np.int32), np.zeros(1, [("v", "i4", 2)])[0]
    for name, built in clmagic.build(source).kernels.items():
        for check in (False, False, True):  # a first launch, a repeat, and the checker's
            built.over(16, local=8, check=check)(x, y := np.zeros_like(x), 2, zeros)
            assert np.array_equal(y, 2 * x), (name, check)


@pytest.mark.parametrize(
    ("start", "kept"),
    [
        ("struct { int other, v[2]; } s = {i, {i, 3}};", "s.v"),
        ("int rows[2][2] = {{i, 1}, {i, 3}};", "rows[1]"),
        ("uchar bytes[3] = {i, 3};", "bytes"),
    ],
)
def test_each_work_item_keeps_any_array_across_a_loop_of_barriers(chip, start, kept):
    source = f"""__kernel void k(__global int *y, int n) {{
        int i = get_global_id(0), sum = 0;
        {start}
        for (int round = 0; round < n; round++) {{ barrier(CLK_LOCAL_MEM_FENCE); if (n == 3) break; }}
        for (int j = 0; j < 2; j++) sum = 10 * sum + {kept}[j];
        y[i] = sum;
    }}"""
    kernel = clmagic.build(source).kernels["k"]
    for check in (False, False, True):
        kernel.over(16, local=8, check=check)(y := np.zeros(16, np.int32), 2)
        assert np.array_equal(y, 10 * np.arange(16) + 3), check


@pytest.mark.parametrize(
    ("use", "changes"),
    [
        ("s.seed += i; y[i] = s.seed;", True),
        ("for (int j = 0; j < i; j++) (s).table[s.seed & 1]++; y[i] = s.table[1];", True),
        ("advance(&s, i); y[i] = s.seed;", True),
        ("int *p = s.table; p[s.seed & 1] += i; y[i] = s.table[1];", True),
        ("state t = s; t.seed += i; s = t; y[i] = s.seed;", True),
        ("s.lanes.y += i; y[i] = s.lanes.y;", True),
        ("y[i + s.table[0]] = s.table[s.seed & 1] + i; y[s.seed - 7 + i] += sizeof s.seed - 4;", False),
    ],
)
def test_each_work_item_changes_its_own_copy_of_a_struct_argument(chip, use, changes):
    program = clmagic.build(f"""typedef struct {{ int seed, unused, table[2]; int2 lanes; }} state;
        void advance(state *s, int by) {{ s->seed += by; }}
        __kernel void k(__global int *y, state s) {{ int i = get_global_id(0); {use} }}""")
    given = np.array([(7, 0, (0, 7), (0, 7))], program.dtype("state"))[0]
    for options in ({}, {"check": True}, {}):
        run = program.kernels["k"].over(64, local=16, **options)(y := np.zeros(64, np.int32), given)
        assert np.array_equal(y, 7 + np.arange(64)), options
    assert not run.instrumented


def test_a_cell_keeps_the_right_sums_of_a_small_array(shell):
    shell.set(x=(x := np.arange(32, dtype=np.int32)), n=2, given=np.zeros(1, [("v", "i4", 2)])[0])
    source = SUMS % {"start": "int s[2] = {0};", "sums": "s", "count": "n"}
    for _ in range(2):
        shell.set(y=(y := np.zeros_like(x)))
        shell.run(f"%%cl -k inside -g 16 -l 8\n{source}")
        assert np.array_equal(y, 2 * x)


@pytest.mark.parametrize("seed", [8, 19, 34, 35, 40, 44, 1006])
@pytest.mark.parametrize("check", [False, True])
def test_a_checked_build_gives_the_right_result(chip, seed, check):
    program = Program(seed)
    arguments = program.arguments()
    clmagic.build(program.source).kernels["k"].over(GROUP * GROUPS, local=GROUP, check=check)(*arguments)
    assert arguments[1].tolist() == program.expected()


@pytest.mark.parametrize("seed", [9, 21, 22, 48])
def test_the_checker_finds_a_group_that_parts(seed):
    program = Program(seed, may_diverge=True)
    assert program.expected() is None
    with pytest.raises(clmagic.KernelFault, match="divergent barrier"):
        clmagic.build(program.source).kernels["k"].over(GROUP * GROUPS, local=GROUP, check=True)(*program.arguments())


@pytest.mark.parametrize("pipeline", [None, 2])
def test_a_barrier_that_nobody_reaches_in_an_uneven_loop(pipeline):
    body = "int turns = 0; for (int j = 0; j < i % 8; j++) { if (n < 0) barrier(CLK_LOCAL_MEM_FENCE); turns++; }"
    launch = kernel("__global int *y, int n", f"{body} y[i] = turns;").over(16, local=8, pipeline=pipeline)
    y = clmagic.ClArray(np.zeros(16, "i4"), per_item=1)
    launch(y, 3)
    assert y.get().tolist() == [*range(8)] * 2
    with pytest.raises(clmagic.KernelFault, match="divergent barrier"):
        launch(y, -1)
