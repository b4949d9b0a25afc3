"""Groups that are one work-item wide, in which PoCL would run a work-item twice."""

from itertools import product

import numpy as np
import pytest

import clmagic
from clmagic import ClArray, KernelFault

FLAT = "get_global_id(0) + get_global_size(0) * (get_global_id(1) + get_global_size(1) * get_global_id(2))"
ASKED = ["global_id", "local_id", "group_id", "global_size", "local_size", "num_groups"]
BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"


def counting(meeting, attribute=""):
    """Each work-item adds 1 to its element, before `meeting`."""
    source = f"__kernel {attribute} void k(__global int *x, int n) {{\nx[{FLAT}] += 1;\n{meeting} }}"
    return clmagic.build(source, options="-Werror").kernels["k"]


@pytest.mark.parametrize("meeting", [f"if (n) {BARRIER}", f"for (int j = 0; j < n; j++) {BARRIER}"], ids=["if", "for"])
@pytest.mark.parametrize(
    ("size", "local"),
    [
        ((2, 8), (1, 4)),
        ((2, 2, 4), (1, 1, 4)),
        ((3, 4, 2), (1, 2, 2)),
        ((4,), (1,)),
        ((1, 64), None),
        ((4099, 2), None),
    ],
    ids=str,
)
def test_each_work_item_runs_once(size, local, meeting):
    k = counting(meeting)
    for options in ({}, {}, {"check": True}):  # checked, plain, and the checker's
        k.over(size, local=local, **options)(x := np.zeros(np.prod(size), np.int32), 2)
        assert (x == 1).all(), options


@pytest.mark.parametrize("local", [(1, 3, 2), (1, 1, 2), (1, 1, 1)], ids=str)
@pytest.mark.parametrize("pipeline", [1, 2])
def test_the_kernel_sees_the_range_that_was_asked_for(local, pipeline, guard):
    size = (2, 6, 4)
    answers = "".join(f"row[{at}] = get_{name}({axis});" for at, (name, axis) in enumerate(product(ASKED, range(3))))
    source = f"""__kernel void k(__global int *x, int n) {{
        __global int *row = x + 19 * ({FLAT});
        {answers}
        row[18] += __LINE__;
        if (n) {BARRIER}
    }}"""
    x = ClArray(np.zeros((48, 19), np.int32), per_item=19)
    launch = clmagic.build(source, options="-Werror").kernels["k"].over(size, local=local, pipeline=pipeline)
    ids = np.indices(size[::-1]).reshape(3, -1)[::-1].T
    for turn in (1, 2):
        launch(x, 1)
        same = np.tile([*size, *local, *np.floor_divide(size, local), 4 * turn], (48, 1))
        assert np.array_equal(x, np.hstack([ids, ids % local, ids // local, same]))


@pytest.mark.parametrize("local", [(1, 2, 1), (2, 1, 1)], ids=str)
@pytest.mark.parametrize("meeting", ["", f"if (n) {BARRIER}"], ids=["no barrier", "a barrier"])
def test_an_axis_may_be_a_variable(local, meeting):
    source = f"""__kernel void k(__global int *x, int n) {{
        int at = 0;
        for (int axis = get_work_dim(); axis--;) at = at * get_global_size(axis) + get_global_id(axis);
        for (int axis = 0; axis < 3; axis++) x[at] += get_global_id(axis);
        {meeting}
    }}"""
    launch = clmagic.build(source).kernels["k"].over((2, 6, 4), local=local)
    launch(x := np.zeros(48, np.int32), 1)
    assert np.array_equal(x, np.indices((4, 6, 2)).sum(0).ravel())
    with pytest.raises(KernelFault) as caught:
        launch(x[:45], 1)
    assert caught.value.work_item == (1, 4, 3)


@pytest.mark.parametrize("meeting", ["", BARRIER], ids=["no barrier", "a barrier"])
def test_a_group_of_one_goes_through_a_loop_once(meeting):
    k = counting(f"{meeting} for (int j = 0; j < n; j++) atomic_add(x + 4 + j, 3);")
    for _ in range(2):
        k.over(4, local=1)(x := np.zeros(7, np.int32), 2)
        assert x.tolist() == [1, 1, 1, 1, 12, 12, 0]


def test_an_offset_a_required_size_and_many_rounds(guard):
    k = counting(f"if (n) {BARRIER}", "__attribute__((reqd_work_group_size(1, 4, 1)))")
    x = ClArray.zeros((12, 2), np.int32)
    k.over((2, 8), offset=(0, 4), repeat=40)(x, 1)
    assert x.get()[:, 1].tolist() == x.get()[:, 0].tolist() == [0] * 4 + [40] * 8


def test_a_fault_and_a_trace_name_the_users_work_items():
    launch = counting(f"if (n) {BARRIER}").over((2, 8), local=(1, 4))
    with pytest.raises(KernelFault) as caught:
        launch(np.zeros(13, np.int32), 1)
    assert (caught.value.line, caught.value.work_item) == (2, (1, 6))
    assert launch.trace(np.zeros(16, np.int32), 1).global_writes.tolist() == [[1, 1]] * 8
