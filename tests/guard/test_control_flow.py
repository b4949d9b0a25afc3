"""Barriers among loops, branches and helpers, which drivers' compilers find hard: the results are known beforehand."""

import numpy as np
import pytest
from control_flow import GROUP, GROUPS, Program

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
