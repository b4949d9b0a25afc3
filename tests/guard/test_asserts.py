"""`assert` in a kernel is tested at every launch, and a failure names its line, its work-item and its values."""

import numpy as np
import pytest
from support import kernel

import clmagic
from clmagic import BuildError, KernelFault

SOURCE = """float root(float v) { assert(v >= 0); return sqrt(v); }
__kernel void k(__global const float *x, __global float *y, __global const int *to, long n) {
    size_t i = get_global_id(0);
    assert(to[i] >= 0 && to[i] + 1 <= n);
    __local float tile[4];
    tile[i % 4] = root(x[i]);
    barrier(CLK_LOCAL_MEM_FENCE);
    y[i] = tile[i % 4];
}"""


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def chip(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else clmagic.current().device


def fault_of(launch, *arguments):
    with pytest.raises(KernelFault) as caught:
        launch(*arguments)
    return caught.value


@pytest.mark.parametrize("check", [False, True])
def test_each_launch_is_tested_on_its_own_data(chip, check):
    launch = clmagic.build(SOURCE).kernels["k"].over(8, local=4, check=check)
    x, y, to = np.full(8, 4, "f4"), np.zeros(8, "f4"), np.arange(8, dtype="i4")
    for _ in range(3):
        launch(x, y, to, 8)
    assert (y == 2).all()
    fault = fault_of(launch, 4 * x, y, to, 6)
    assert "failed an assert, with `to[i]` = 6, `to[i] + 1` = 7, `n` = 6, `i` = 6" in str(fault)
    assert (fault.line, fault.work_item) == (4, (6,)) and (y == 2).all()
    assert "with `to[i]` = -5, `i` = 0" in str(fault_of(launch, x, y, to - 5, 8))  # The rest was never evaluated.
    x[3], x[5] = -0.25, np.nan
    fault = fault_of(launch, x, y, to, 8)
    assert "with `v` = -0.25" in str(fault) and (fault.line, fault.work_item) == (1, (3,))


def test_wide_values_keep_every_bit(chip):
    k = kernel("ulong a, long b", "assert(a == 1 || b == 1 || get_global_id(0) < 700);")
    fault = fault_of(k.over(1000), 2**64 - 1, -(2**63))
    assert f"`a` = {2**64 - 1}, `b` = {-(2**63)}, `get_global_id(0)` = 700." in str(fault)
    assert "300 of 1,000 did so" in str(fault)


def test_a_stray_in_a_condition_is_the_fault():
    fault = fault_of(kernel("__global int *x", "assert(x[i + 1]);").over(2), np.ones(2, "i4"))
    assert (fault.argument, fault.index) == ("x", 2)


def test_plain_builds_keep_the_side_effects_and_drop_the_test():
    k, x = kernel("__global int *x", "assert(x[i]++ < 1);"), np.zeros(2, "i4")
    k.over(2)(x)
    assert x.tolist() == [1, 1]
    k.over(2, guard="never")(x)
    assert x.tolist() == [2, 2]
    assert "`x[i]++` = 2" in str(fault_of(k.over(2), x))
    assert k.over(2).bench(np.zeros(2, "i4")).median > 0


@pytest.mark.parametrize(
    ("head", "result"),
    [
        ("#include <assert.h>", None),
        ("#define NDEBUG\n#include <assert.h>", 0),
        ("#define assert(c) x[0] = 7", 7),
        ("#ifndef assert\n#define assert(c) x[0] = 8\n#endif", 8),
        ("void assert(bool c) {}", 0),
    ],
)
def test_the_header_changes_nothing_and_a_sources_own_assert_wins(head, result):
    k, x = kernel("__global int *x", "assert(x[0] > 0);", head), np.zeros(1, "i4")
    assert not k.program.diagnostics
    if result is None:
        assert "failed an assert" in str(fault_of(k.over(1), x))
    else:
        k.over(1)(x)
        assert x[0] == result


def test_another_error_is_the_only_one():
    with pytest.raises(BuildError) as caught:
        kernel("__global int *x", "assert(x[0]);\nx[0] = missing;")
    assert [(each.line, "missing" in each.message) for each in caught.value.diagnostics] == [(3, True)]


def test_in_a_cell_with_the_other_tools(notebook):
    body = (
        "\n__kernel void k(__global float *x) {\n    assert(x[get_global_id(0)] < 9);\n    x[get_global_id(0)] += 1;\n}"
    )
    notebook.run("x = np.zeros(4, 'f4')")
    for flags in ("", "--trace", "--explain x[1]", "--tune N=1,2 -l N", "--show-host"):
        assert not notebook.run(f"%%cl -g 4 {flags}{body}").error
    notebook.run("x[2] = 9.5")
    shown = notebook.run(f"%%cl -g 4{body}")
    assert "`x[get_global_id(0)]` = 9.5" in shown.error and "    3 |     assert(" in shown.error
