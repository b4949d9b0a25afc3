"""`--check` on a device, through every kind of launch."""

import threading
import time
from _thread import interrupt_main

import numpy as np
import pyopencl.array as cla
import pytest
from support import kernel

import clmagic
from clmagic import KernelFault, LaunchError

SMOOTH = """__kernel void smooth(__global const float *u, __global float *v, int n) {
    int i = get_global_id(0);
    v[i] = u[max(i - 1, 0)] + u[min(i + 1, n - 1)];
}
__kernel void scatter(__global const int *where, __global float *v) {
    int i = get_global_id(1) * get_global_size(0) + get_global_id(0);
    v[where[i]] = i;
}"""


def fault_of(launch, *arguments):
    with pytest.raises(KernelFault) as caught:
        launch(*arguments)
    return caught.value


def smoothed(u):
    return np.r_[u[0], u[:-1]] + np.r_[u[1:], u[-1]]


def test_one_race_among_millions_of_work_items(device):
    launch = clmagic.build(SMOOTH).kernels["scatter"].over((2048, 2048), local=(16, 16), check=True)
    where, v = np.arange(1 << 22, dtype=np.int32)[::-1].copy(), np.zeros(1 << 22, np.float32)
    run = launch(where, v)
    assert run.checked and not run.notes and np.array_equal(v, where)
    where[2048 * 2000 + 17], v[:] = where[5], -1
    fault = fault_of(launch, where, v)
    assert f"write-write data race on `v[{where[5]}]` between work-items (5, 0) and (17, 2000)" in str(fault)
    assert (fault.line, fault.work_item, fault.argument, fault.index) == (7, (17, 2000), "v", where[5])
    assert (v == -1).all()


GRID = """__kernel void mark(__global int *cells, WIDTH width) {
    uint x = get_global_id(0), y = get_global_id(1);
    cells[y * (uint)width + x] += 1;
}"""


@pytest.mark.parametrize(
    ("width_type", "size", "offset", "widths", "racy"),
    [
        ("int", (8, 4), None, [8, 7, 9, 0, 8], [7, 0]),
        ("uchar", (8, 4), (3, 2), [8, 7], [7]),
        ("float", (8, 4), None, [8.5, 7.5], [7.5]),
        ("int", (8, 4, 2), None, [8], [8]),
        ("long", (8, 4), None, [8, 1 << 32, (1 << 32) + 7], [1 << 32, (1 << 32) + 7]),  # these wrap round
        ("uint", (8, 1), None, [0], []),
    ],
)
def test_rows_that_overlap_race_and_no_others(device, width_type, size, offset, widths, racy):
    mark = clmagic.build(GRID, defines={"WIDTH": width_type}).kernels["mark"]
    launch = mark.over(size, offset=offset, check=True)
    for width in widths:
        cells = np.zeros(64, np.int32)
        if width in racy:
            assert "data race on `cells[" in str(fault_of(launch, cells, width))
        else:
            assert not launch(cells, width).notes and (cells.sum(), cells.max()) == (np.prod(size), 1)


def test_a_grid_takes_no_shadow_memory(monkeypatch):
    monkeypatch.setattr("clmagic.instruments.races.instrument.memory_limit", lambda device: 1 << 16)
    launch = clmagic.build(GRID, defines={"WIDTH": "int"}).kernels["mark"].over((256, 256), check=True)
    cells = np.zeros((256, 256), np.int32)
    assert launch(cells, 256).checked and (cells == 1).all()
    with pytest.raises(LaunchError, match="shadow memory"):
        launch(cells, 255)


@pytest.mark.parametrize("kind", ["numpy", "fast", "pyopencl"])
def test_one_array_under_two_names(device, kind):
    wrap, unwrap = {
        "numpy": (np.copy, np.copy),
        "fast": (lambda x: clmagic.ClArray(x.copy(), fast=True), np.array),
        "pyopencl": (lambda x: cla.to_device(clmagic.current().queue, x), cla.Array.get),
    }[kind]
    start = np.arange(256, dtype=np.float32)
    launch, u, v = clmagic.build(SMOOTH).kernels["smooth"].over(256, check=True), wrap(start), wrap(start)
    fault = fault_of(launch, u, u, 256)
    assert "read-write data race" in str(fault) and "second kernel" in str(fault) and "No array was" in str(fault)
    assert np.array_equal(unwrap(u), start)
    launch(u, v, 256)
    assert np.array_equal(unwrap(v), smoothed(start))


def test_kernels_of_a_chain_and_its_rounds_do_not_race_with_each_other(shell):
    shell.run("where = np.arange(64, dtype='i4')[::-1].copy(); u, v = np.ones((2, 64), 'f4'); n = 64")
    flags = "%%cl -g 64 -k scatter,smooth -r 3 --swap u,v --check\n"
    assert "The checker found no problem" in shell.run(flags + SMOOTH).text
    shell.run("where[9] = where[8]; before = np.array([u, v])")
    with pytest.raises(KernelFault, match=r"in `scatter`.*\n.*between work-items 8 and 9"):
        shell.run(flags + SMOOTH)
    shell.run("assert (before == [u, v]).all()")


def test_a_race_in_a_late_round_undoes_them_all(device):
    u, v = np.arange(64, dtype=np.int32), np.zeros(64, np.int32)
    k = kernel("__global const int *u, __global int *v", "v[u[0] == 30 ? 0 : 63 - i] = u[63 - i] + 1;")
    k.over(64, repeat=25, swap=("u", "v"), check=True)(u, v)
    assert u.tolist() == list(range(25, 89))
    before = np.array([u, v])
    assert "write-write" in str(fault_of(k.over(64, repeat=25, swap=("u", "v"), check=True), u, v))
    assert (before == [u, v]).all()


def test_equal_values_get_a_warning(device):
    body = "__local int n; n = 0; barrier(CLK_LOCAL_MEM_FENCE); for (int k = 0; k < 2; k++) if (x[i] > k) *flag = 1.5f;"
    x, flag = np.arange(64, dtype=np.int32), np.zeros(1, np.float32)
    run = kernel("__global const int *x, __global float *flag", body).over(64, local=16, check=True)(x, flag)
    local, wide = sorted([note for note in run.notes if "the same value" in note], key=lambda note: "`flag`" in note)
    assert "`n`, on line 2" in local and "if (get_local_id(0) == 0)" in local and "get_global_id" in wide
    assert flag[0] == 1.5


def test_a_cell_shows_a_warning_as_one(shell):
    shown = shell.run("%%cl -g 8 -o x --check\n__kernel void k(__global int *x) { x[get_global_id(0) / 2] = 1; }").text
    assert "warning: In `k`, several work-items write the same value" in shown and "no other problem" in shown


def test_lanes_of_one_vector_get_a_warning(device):
    """An H100 loses half of these stores."""
    k = kernel("__global int2 *v", "if (i & 1) v[i / 2].y = i; else v[i / 2].x = i;")
    (note,) = k.over(8, check=True)(np.zeros((4, 2), np.int32)).notes
    assert "parts of one vector of `v`, on line 2" in note


def test_a_barrier_under_an_operator_never_runs_on_the_device():
    k = kernel("__global int *y", "y[i] = i & 1 ? wait() : 0;", "int wait() { barrier(0); return 1; }")
    with pytest.raises(LaunchError, match="a barrier inside an expression.*Nothing was run"):
        k.over(8, local=8, check=True)(np.zeros(8, np.int32))


def test_the_fault_of_a_queued_launch_is_not_taken_for_a_finding():
    k = kernel("__global int *y, int at", "y[at + y[0] / 2] = 1;")  # An index from data cannot be proved.
    y = clmagic.ClArray(np.zeros(40, np.int32), fast=True)
    k.over(1, check=True)(y, 0)
    queued = k.over(1)
    for at in range(41):
        queued(y, at)
    assert "an earlier launch" in str(fault_of(k.over(1, check=True), y, 0))


def test_a_kernel_that_calls_a_kernel():
    k = kernel("__global int *y", "inner(y, i / 2);", "__kernel void inner(__global int *z, int at) { z[at]++; }")
    assert fault_of(k.over(8, check=True), np.zeros(8, np.int32)).argument == "y"


def test_more_barriers_than_can_be_counted():
    """There is room for 2**15 phases of 2**15 groups."""
    order = "barrier(CLK_GLOBAL_MEM_FENCE);"
    body = f"""for (int k = 0; k < (get_group_id(0) ? 0 : n); k++) {{ y[i ^ (k & 1)] += 1; {order} }}
        y[i] = 2; {order} int other = y[i ^ 1]; {order} y[i] += other;"""
    launch, y = kernel("__global int *y, int n", body).over(1 << 16, local=2, check=True), np.zeros(1 << 16, np.int32)
    assert not launch(y, (1 << 15) - 8).notes
    assert "more barriers than the checker can count" in launch(y, (1 << 15) + 8).notes[0]
    assert (y == 4).all()


def test_the_front_end_and_the_checker_warn_of_a_local_variable_that_all_set(shell):
    shown = shell.run("""%%cl -g 64 -l 16 -o y[4] --check
    __kernel void k(__global int *y) {
        __local int n;
        n = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 3; k++) atomic_inc(&n);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (!get_local_id(0)) y[get_group_id(0)] = n;
    }""")
    assert "the same value to one place in `n`, on line 4" in shown.text
    assert shown.text.count("if (get_local_id(0) == 0)") == 2


def test_unset_memory_is_an_error_only_if_the_results_depend_on_it(device):
    body = """__local float t[9]; t[i] = x[i]; barrier(CLK_LOCAL_MEM_FENCE);
        float next = t[i + 1]; x[i] = i < n ? fmin(next, 3) : 0;"""
    launch, x = kernel("__global float *x, int n", body).over(8, local=8, check=True), np.arange(8, dtype="f4")
    fault = fault_of(launch, x, 8)
    assert type(fault).__name__ == "KernelFault" and (fault.line, fault.index, fault.work_item) == (3, 8, (7,))
    assert x.tolist() == list(range(8))
    assert "nothing has set, on line 3" in launch(x, 7).notes[0]
    assert x.tolist() == [1, 2, 3, 3, 3, 3, 3, 0]


def test_local_memory_too_large_to_shadow_in_itself(device):
    length = device.local_memory // 8
    body = f"""__local int t[{length}]; int l = get_local_id(0); t[{length - 1} - l / per] = i;
        barrier(CLK_LOCAL_MEM_FENCE); y[i] = t[{length - 1} - (l ^ 1) - past];"""
    launch, y = kernel("__global int *y, int per, int past", body).over(64, local=16, check=True), np.zeros(64, "i4")
    launch(y, 1, 0)
    assert y.tolist() == [i ^ 1 for i in range(64)]
    assert "write-write data race on `t`" in str(fault_of(launch, y, 2, 0))
    assert f"work-item 14 reads `t[{length - 17}]`" in str(fault_of(launch, y, 1, 1))


def test_images_offsets_and_printing(device, capsys):
    body = 'write_imagef(m, (int2)((i - 8) / per, 1), (float4)i); if (i == 8) printf("once\\n");'
    launch, m = kernel("write_only image2d_t m, int per", body).over(4, offset=8, check=True), np.zeros((2, 4), "f4")
    fault = fault_of(launch, m, 2)
    assert "pixel 4 of `m` between work-items 8 and 9" in str(fault) and fault.printed == "once\n" and not m.any()
    launch(m, 1)
    assert m[1].tolist() == [8, 9, 10, 11] and capsys.readouterr().out == "once\n" * 2


def test_a_split_launch_is_checked_whole(cpus):
    y = clmagic.ClArray(np.zeros(64, np.int32), per_item=1)
    launch = kernel("__global int *y, int last", "y[i == last ? 0 : i] = i;").over(64, device=cpus, check=True)
    assert "work-items 0 and 63" in str(fault_of(launch, y, 63))
    launch(y, 0)
    assert list(y) == list(range(64))


@pytest.mark.parametrize("test", ["n", "y[i]"])
def test_a_timeout_and_stop_end_a_loop_with_a_barrier(test):
    body = f"y[i] = 1;\nwhile ({test}) {{ barrier(CLK_LOCAL_MEM_FENCE); y[i] = n; }}"
    k, y = kernel("__global int *y, int n", body), np.zeros(32, np.int32)
    fault = fault_of(k.over(32, local=16, check=True, timeout=0.1), y, 1)
    assert "timeout" in str(fault) and fault.line == 3
    threading.Timer(0.3, interrupt_main).start()
    began = time.perf_counter()
    with pytest.raises(KeyboardInterrupt, match="No array was changed"):
        k.over(32, local=16, check=True)(y, 1)
    assert not y.any() and time.perf_counter() - began < 20
    assert k.over(32, local=16, check=True)(y, 0).checked


def test_the_limits_are_refused_before_anything_runs(monkeypatch):
    launch = clmagic.build(SMOOTH).kernels["scatter"]
    monkeypatch.setattr(clmagic.current().device, "max_allocation", 1 << 20)
    with pytest.raises(LaunchError, match=r"needs 2\.30 MiB of shadow memory.*Nothing was run"):
        launch.over(64, check=True)(np.zeros(64, "i4"), np.zeros(100_000, "f4"))
    with pytest.raises(LaunchError, match="can tell 536,870,912 apart"):
        launch.over((1 << 16, 1 << 16), check=True)(np.zeros(64, "i4"), np.zeros(64, "f4"))
