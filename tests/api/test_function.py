"""A kernel whose cell had `-g` is a function."""

import gc
import weakref

import numpy as np
import pytest
from support import ADD

import clmagic
from clmagic import BindingError, DeviceArray, LaunchError

SCALE = """__kernel void scale(__global const float *x, __global float *y, __global float *z, float gain, int n) {
    int i = get_global_id(0);
    if (i < n) { y[i] = gain * x[i]; z[i] += n; }
}"""
TOTAL = """__kernel void part(__global const float *x, __global float *sums, __local float *tile) {
    tile[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) for (int i = 0; i < get_local_size(0); i++) sums[get_group_id(0)] += tile[i];
}
__kernel void finish(__global const float *sums, __global float *total, int n, float bias) {
    *total = bias;
    for (int i = 0; i < n; i++) *total += sums[i];
}"""


def ramp(n):
    return np.arange(n, dtype=np.float32)


@pytest.fixture
def cell(shell):
    def run(flags, source=ADD, name="add", **variables):
        shell.set(**{"a": ramp(8), "b": ramp(8), "x": ramp(8), "gain": 2} | variables)
        shell.run(f"%%cl {flags}\n{source}")
        return shell[name]

    return run


def test_the_flags_are_evaluated_afresh_and_each_result_is_new(cell, device):
    add = cell("-g a.size -o c")
    results = [add(ramp(n), b=ramp(n) * k) for k, n in enumerate([8, 8, 8, 16, 0, 8])]
    for k, result in enumerate(results):
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, ramp([8, 8, 8, 16, 0, 8][k]) * (k + 1))


def test_the_flags_see_a_list_as_an_array(cell):
    assert cell("-g a.size -o c")([1, 2], [3, 4]).tolist() == [4, 6]


def test_it_returns_one_array_a_tuple_or_none(cell):
    flags, z = "-g x.size -l 8 --round-up -a n=x.size", np.ones(5, "f4")
    later, earlier = cell(f"{flags} -o z[x],y", SCALE, "scale")(ramp(5), 3)
    assert (later.tolist(), earlier.tolist()) == ([5] * 5, [0, 3, 6, 9, 12])
    y = np.zeros(5, "f4")
    assert cell(flags, SCALE, "scale", y=ramp(8), z=ramp(8))(ramp(5), y, z, gain=1) is None
    assert (y.tolist(), z.tolist()) == ([0, 1, 2, 3, 4], [6] * 5)


def test_other_names_keep_the_cells_values_and_are_keywords(cell, shell):
    scale = cell("-g 8 -o y,z -r times -a gain=np.sqrt(power),n=8", SCALE, "scale", power=4, times=1)
    shell.run("power = 9; del times, np")
    assert scale(ramp(8))[0][1] == 2
    assert [each[1] for each in scale(ramp(8), power=25, times=3)] == [5, 24]
    assert scale(ramp(8))[0][1] == 2


def test_a_name_from_a_startup_file_is_kept_too(cell, shell):
    shell.ipython.push({"twice": 2}, interactive=False)
    assert cell("-g a.size -o c[twice*a.size]")(ramp(8), ramp(8)).size == 16


def test_a_range_that_ignores_the_arguments_refuses_other_shapes(cell):
    add = cell("-g n -o c", n=8)
    assert add(ramp(8), ramp(8))[7] == 14
    for other in (ramp(16), ramp(4), ramp(8).reshape(2, 4), [1.0] * 9):
        with pytest.raises(LaunchError, match=r"`b` has shape .*had \(8,\)(?s:.*)`-g b.size`, or give `n=`"):
            add(ramp(8), other)
    assert add(ramp(16), ramp(16), n=16)[15] == 30
    add = cell("-g 8 -o c -a a=x")
    with pytest.raises(LaunchError, match="`x` has shape"):
        add(ramp(8), x=ramp(16))


def test_a_value_that_was_compiled_in_cannot_change(cell):
    add = cell("-g a.size -o c -D N={a.size} -D K=$k", k=1)
    assert add(ramp(8), ramp(8), k=1)[1] == 2
    with pytest.raises(LaunchError, match=r"compiled with `a\.size` as 8, but in this call it is 16"):
        add(ramp(16), ramp(16))
    with pytest.raises(LaunchError, match="compiled with `k` as 1"):
        add(ramp(8), ramp(8), k=2)


@pytest.mark.parametrize(
    ("args", "named", "words"),
    [
        (3, {}, r"takes 2 arguments \(a, b\), but was given 3(?s:.*)`-o c`.*add.over\(n\)\(a, b, c\)"),
        (1, {}, "was not given `b`"),
        (2, {"a": 0}, "`a` twice"),
        (2, {"c": 0}, "`c` is "),
        (1, {"B": 0}, "Did you mean `b`"),
    ],
)
def test_wrong_arguments_are_named(cell, args, named, words):
    with pytest.raises(BindingError, match=words):
        cell("-g a.size -o c")(*[ramp(8)] * args, **named)


def test_a_chain_is_its_program(cell, shell):
    flags = "-n prog -k part,finish -g x.size -l width -g finish=1 -l finish=1"
    prog = cell(f"{flags} -o sums[num_groups],total[1] -a tile=local_size,n=sums.size", TOTAL, "prog", width=8, bias=0)
    for place in (np.array, clmagic.to_device):
        sums, total = prog(place(ramp(16)), 0.5)
        assert (np.asarray(sums).tolist(), total[0], type(total)) == ([28, 92], 120.5, type(place([1.0])))
    with pytest.raises(LaunchError, match=r"`prog\(\.\.\.\)`"):
        shell["part"](ramp(16))


def test_without_a_range_nothing_is_a_function(cell, shell):
    with pytest.raises(LaunchError, match=r"add.over\(n\)\(a, b, c\)"):
        cell("-n prog")(ramp(8), ramp(8))
    with pytest.raises(LaunchError, match="`-g`"):
        shell["prog"](ramp(8), ramp(8))


def test_a_call_does_not_repeat_the_cells_expectations_or_benchmark(cell):
    add = cell("-g a.size -o c --expect c=2*x --bench --budget 0.01 --label 'of {a.size}'")
    assert add(ramp(8), np.ones(8, "f4"))[3] == 4
    assert (clmagic.history[-1].benchmark, clmagic.history[-1].label) == (None, "of 8")


def test_device_arrays_give_device_arrays_and_nothing_crosses(cell, device):
    add, total = cell("-g a.size -o c"), clmagic.to_device(ramp(8))
    one = clmagic.to_device(np.ones(8, "f4"))
    for _ in range(40):
        total = add(total, one)
    assert isinstance(total, DeviceArray)
    assert "on the device" in repr(total)
    assert {(run.bytes_in, run.bytes_out) for run in clmagic.history[-40:]} == {(0, 0)}
    np.testing.assert_array_equal(total, ramp(8) + 40)
    assert isinstance(add(ramp(8), one), DeviceArray)
    assert type(add(clmagic.ClArray(ramp(8), fast=True), ramp(8))) is np.ndarray


def test_outputs_start_at_zero_every_time(cell, device):
    scale = cell("-g x.size -o y,z -a n=3", SCALE, "scale")
    for x in (ramp(8), clmagic.to_device(ramp(8))):
        assert {tuple(np.asarray(scale(x, 1)[1])) for _ in range(30)} == {(3, 3, 3, 0, 0, 0, 0, 0)}


def test_a_fault_is_raised_and_the_next_call_works(cell):
    add = cell("-g a.size -o c")
    with pytest.raises(clmagic.KernelFault, match=r"`b\[4\]`"):
        add(ramp(8), ramp(4))
    assert add(ramp(8), ramp(8))[7] == 14


def test_a_call_follows_the_device_and_can_be_split(cell, cpus):
    add = cell("-g a.size -o c")
    clmagic.use(cpus)
    for x in (ramp(512), clmagic.to_device(ramp(512))):
        np.testing.assert_array_equal(add(x, ramp(512)), 2 * ramp(512))
        assert clmagic.history[-1].devices == cpus


def test_a_function_keeps_no_argument_or_result_alive(cell):
    add, x = cell("-g a.size -o c[a]"), ramp(8)
    references = [weakref.ref(each) for each in (x, add(x, x), add(x, x))]
    del x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_list_of_sizes_that_changes_in_place_is_read_afresh(cell):
    size = [8]
    add = cell("-g size -o c", size=size)
    for size[0] in (8, 4, 2):
        assert add(ramp(8), ramp(8)).shape == add.over(size).global_size == tuple(size)
        cell("-g size -o c")
        assert clmagic.history[-1].global_size == tuple(size)


def test_a_cell_that_runs_again_leaves_its_earlier_function_alone(cell):
    scales = [cell("-g x.size -o y,z -a n=x.size, gain=k", SCALE, "scale", k=k) for k in (2, 3)]
    assert [scale(ramp(4))[0][1] for scale in scales] == [2, 3]
