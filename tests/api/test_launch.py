"""Ranges, repeats, timings and the quick path for repeated launches."""

import concurrent.futures
import gc
import weakref

import numpy as np
import pyopencl as cl
import pytest
from support import ADD, kernel

import clmagic
from clmagic import ClArray, LaunchError
from clmagic.api.launch import bind_arguments
from clmagic.measure.stopwatch import is_read
from clmagic.runtime.output import PRINTF_LIMIT
from clmagic.runtime.selection import resolve
from clmagic.runtime.session import is_done


def test_entry_d_of_the_range_is_get_global_id_d(device, guard):
    k = kernel(
        "__global int *o",
        "int y = get_global_id(1), z = get_global_id(2); o[i + 4 * (y + 3 * z)] = i + 10 * y + 100 * z;",
    )
    out = np.full((2, 3, 4), -1, np.int32)
    k.over((3, 2, 2), offset=(1, 1, 0), local=(3, 1, 2))(out)
    z, y, x = np.indices(out.shape)
    assert np.array_equal(out, np.where((x > 0) & (y > 0), x + 10 * y + 100 * z, -1))


@pytest.mark.parametrize(
    ("size", "options", "words"),
    [
        (1000, {"local": 64}, "global size 1000 is not a multiple of local size 64.\nUse local size 50.*\n.*1024"),
        ((8, 8), {"local": 4}, "2 dimensions, but the local size 4 has 1"),
        (8.0, {}, "whole number, not 8.0. Use //"),
        (-1, {}, "is -1"),
        (2**63, {}, "below 2\\*\\*63"),
        ((1, 1, 1, 1), {}, "4 dimensions"),
        (np.zeros((5, 5)), {}, "shape \\(5, 5\\)"),
        (8, {"local": 0}, "at least 1"),
        (8, {"round_up": True}, "needs a local size"),
        ((512, 512), {"local": (512, 512)}, "groups of 262144.*\nLocal size \\(\\d+, \\d+\\) would work"),
        (8, {"repeat": -1}, "repeat count is -1"),
        (8, {"swap": "x,y"}, "names `y`"),
        (8, {"swap": ("x", "x")}, "two different"),
        (8, {"counter": "x"}, "scalar parameters"),
        (8, {"guard": "on"}, "`auto`, `always`, `never`"),
        (8, {"timeout": 0}, "positive"),
        (8, {"timeout": 1, "guard": "never"}, "Only the guard"),
        (8, {"pipeline": 10**6}, "at most 1024"),
    ],
)
def test_a_launch_that_cannot_work_is_explained(size, options, words):
    with pytest.raises(LaunchError, match=words):
        kernel("__global float *x", "").over(size, **options)(np.zeros(1, np.float32))


def test_ids_past_two_to_the_31_are_right_or_refused(device):
    k, out = kernel("__global ulong *o", "*o = get_global_id(0);"), np.zeros(1, np.uint64)
    if "NVIDIA" in device.platform:
        with pytest.raises(LaunchError, match="2\\*\\*31 - 1"):
            k.over(1, offset=2**31 + 5)(out)
    else:
        k.over(1, offset=2**31 + 5)(out)
        assert out[0] == 2**31 + 5


def test_a_required_group_size_is_used_and_enforced(device):
    source = (
        "__kernel __attribute__((reqd_work_group_size(4, 1, 1))) void k(__global int *x) { *x = get_local_size(0); }"
    )
    k, x = clmagic.build(source).kernels["k"], np.zeros(1, np.int32)
    k.over(8)(x)
    assert x[0] == 4
    with pytest.raises(LaunchError, match="reqd_work_group_size\\(4, 1, 1\\)"):
        k.over(8, local=8)


def test_the_largest_group_of_the_device_runs(device):
    x = np.zeros(device.max_group_size, np.int32)
    kernel("__global int *x", "x[i] = get_local_id(0);").over(x.size, local=x.size)(x)
    assert np.array_equal(x, np.arange(x.size))


def test_rounding_up_warns_a_kernel_that_asks_for_the_global_size():
    x = np.zeros(10, np.int32)
    run = kernel("__global int *x", "if (i < 10) x[i] = get_global_size(0);").over(10, local=4, round_up=True)(x)
    assert (x == 12).all()
    assert "rounded up to 12" in run.notes[0]
    given = kernel("__global int *x, int n", "if (i < n) x[i] = get_global_size(0);").over(10, local=4, round_up=True)
    assert not given(x, 10).notes


def test_a_kernel_with_a_tile_is_not_told_to_change_its_groups():
    k = kernel("__global int *x", "__local int t[4]; t[i % 4] = i; barrier(CLK_LOCAL_MEM_FENCE); x[0] = t[x[1]];")
    with pytest.raises(clmagic.LaunchError, match="local size 4.\nUse global size 12"):
        k.over(10, local=4)


@pytest.mark.parametrize("steps", [1, 2, 3, 600, 1201])
@pytest.mark.parametrize("order", [("old", "new"), ("new", "old")])
def test_a_swap_leaves_the_newest_state_in_its_first_array(device, guard, steps, order):
    k = kernel("__global const long *old, __global long *new, int t", "new[i] = old[(i + 1) % 5] + t;")
    start = np.arange(5)
    for wrap in (np.array, lambda x: ClArray(x, fast=True)):
        arrays = {"old": wrap(start), "new": wrap(0 * start)}
        run = k.over(5, repeat=steps, swap=order, counter="t")(**arrays)
        assert np.array_equal(arrays[order[0]], np.roll(start, -steps) + sum(range(steps)))
        assert np.array_equal(arrays[order[1]], np.roll(start, 1 - steps) + sum(range(steps - 1)))
        assert run.bytes_in <= 80 and run.bytes_out <= 80


def test_unlike_arrays_cannot_be_swapped():
    launch, x = kernel("__global float *a, __global float *b", "").over(1, swap="a,b"), np.zeros(4, np.float32)
    with pytest.raises(clmagic.BindingError, match="np.zeros_like"):
        launch(x, x[:3].copy())
    with pytest.raises(clmagic.BindingError, match="one array"):
        launch(x, x)


def test_repeating_without_feedback_gets_a_note():
    add, (a, b, c) = clmagic.build(ADD).kernels["add"], np.ones((3, 4), np.float32)
    assert "same result" in add.over(4, repeat=5)(a, b, c).notes[0]
    assert not add.over(4, repeat=5)(a, b, a).notes
    assert (a == 6).all()


def test_printf_is_printed_once_and_kept(device, guard, capfd):
    run = kernel("int n", 'printf("<%d>\\n", n);').over(2)(7)
    assert run.printed == capfd.readouterr().out == "<7>\n<7>\n"


def test_printf_is_capped(guard):
    printed = kernel("", 'printf("%s\\n", "' + "x" * 99 + '");').over(20_000)().printed
    assert PRINTF_LIMIT - 200 < len(printed) < PRINTF_LIMIT + 200
    assert "cut at 1 MiB" in printed[-200:]


def test_history_is_bounded_and_holds_no_arrays(device):
    launch, x = kernel("__global float *x", "x[i] += 1;").over(4, guard="never"), np.zeros(4, np.float32)
    runs = [launch(x) for _ in range(1100)]
    assert len(clmagic.history) == 1000
    assert clmagic.history[-2:] == runs[-2:]
    gone = weakref.ref(x)
    del x
    gc.collect()
    assert gone() is None


def test_a_loop_on_fast_arrays_moves_nothing_and_sees_every_change(device):
    k = kernel("__global const float *a, __global float *b, float f, int n", "b[i] = a[i] * f + n;")
    a, b = ClArray(np.ones(8, np.float32), fast=True), ClArray.zeros(8)
    expected, runs = np.ones(8, np.float32), []
    for turn in range(1500):
        if turn == 700:
            a[3] = expected[3] = 0
        factor = (0.5, 2)[turn % 2]
        runs.append(k.over(8)(a, b, n=turn % 3, f=factor))
        expected = expected * factor + turn % 3
        a, b = b, a
        if turn == 900:
            assert np.array_equal(a, expected)
    assert np.array_equal(a, expected)
    assert sum(run.guarded for run in runs) <= 3
    assert sum(run.bytes_in + run.bytes_out for run in runs[10:690]) == 0
    assert 0 < runs[-1].kernel <= runs[-1].wall


def test_the_quick_path_still_refuses_bad_values(cpus):
    launch, x = kernel("__global int *x, char n", "x[i] += n;").over(1, guard="never"), ClArray.zeros(1, "i4")

    def call(value):
        return launch(x, value)

    for _ in range(3):
        call(1)
    with pytest.raises(clmagic.BindingError, match="-128 to 127"):
        call(128)
    clmagic.use(cpus[1])
    assert call(1).device == cpus[1]
    assert x[0] == 4
    x.release()
    with pytest.raises(clmagic.BindingError, match="released"):
        call(1)


def test_a_loop_on_numpy_arrays_still_sees_what_differs(device):
    launch = kernel("__global const float4 *a, __global float4 *b", "b[i] = a[1 - i] + 1;").over(2, guard="never")
    base = np.arange(40, dtype=np.float32)
    for a in (base[:8], base[8:16], base[1:9], base[::5], base[:8].astype("f8"), base[:8].astype(">f4"), base[:12]):
        for _ in range(3):
            b = np.zeros(8, np.float32)
            launch(a, b)
            assert np.array_equal(b, np.r_[a[4:8], a[:4]] + 1)

    def call(b):
        return launch(base[:8], b)

    frozen = np.zeros(8, np.float32)
    frozen.flags.writeable = False
    for bad in (base[4:12], frozen, np.zeros(8, np.int32)):
        assert [call(b).kernel > 0 for _ in range(2)] == [True, True]
        with pytest.raises(clmagic.BindingError):
            call(bad)


def test_threads_can_share_a_kernel(device):
    k = kernel("__global int *x, int n", "x[i] += n;")

    def work(n):
        x = np.zeros(64, np.int32)
        for _ in range(100):
            k.over(64)(x, n)
        return x.tolist()

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [[100 * n] * 64 for n in range(4)]


def test_calling_a_kernel_without_a_range_says_how():
    with pytest.raises(LaunchError, match="k.over\\(n\\)\\(x\\)"):
        kernel("__global float *x", "")(1)


def test_no_steps_run_nothing(device):
    a, b = np.float32([[1], [2]])
    run = kernel("__global const float *a, __global float *b, uint t", "b[i] = a[i] + t;").over(
        1, repeat=0, swap="a,b", counter="t"
    )(a, b)
    assert (a[0], b[0], run.kernel) == (1, 2, 0) and "did not run" in run.notes[0]


SPELLINGS = """
#define AT(j) x[j]
void put(__global float *to, int j, float v) { to[j] = v; }
#define K(name, body) __kernel void name(__global float *out, __global float *in) { int i = get_global_id(0); body; }
K(pointer, *(out + i) = in[i] + 1)
K(helper, put(out, i, in[i] + 1))
K(stored, if (!i) vstore4(vload4(0, in) + 1, 0, out))
K(added, out[i] = 1; out[i] += in[i])
__kernel void macro(__global float *x) { int i = get_global_id(0); x[i] = AT(i) + 1; }
"""


@pytest.mark.parametrize("name", ["pointer", "helper", "stored", "added"])
@pytest.mark.parametrize("order", [("out", "in"), ("in", "out")])
def test_a_swap_finds_the_output_however_it_is_written(name, order):
    arrays = {"out": np.zeros(4, "f4"), "in": np.zeros(4, "f4")}
    clmagic.build(SPELLINGS).kernels[name].over(4, repeat=10, swap=order)(**arrays)
    assert (arrays[order[0]].tolist(), arrays[order[1]].tolist()) == ([10] * 4, [9] * 4)


def test_a_read_inside_a_macro_counts():
    launch, x = clmagic.build(SPELLINGS).kernels["macro"].over(4, repeat=3), np.zeros(4, "f4")
    assert not launch(x).notes and x[0] == 3
    assert is_read(bind_arguments(launch, [x]).plan, 0)  # so a benchmark puts it back


@pytest.mark.parametrize("mode", ["auto", "always", "never"])
def test_threads_can_each_fill_a_part_of_one_array(device, mode):
    k = kernel("__global volatile int *x, int n", "for (int j = 0; j < n; j++) x[i] += 1;")
    for n in range(20, 25):
        x = np.zeros(1 << 16, np.int32)
        launches = [k.over(1 << 14, offset=part << 14, guard=mode) for part in range(4)]
        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda launch, x=x, n=n: launch(x, n), launches))
        assert (x == n).all()


def test_a_temporary_array_costs_a_loop_no_binding(device, monkeypatch):
    add, (a, b) = clmagic.build(ADD).kernels["add"].over(8), (ClArray(np.ones(8, "f4"), fast=True) for _ in range(2))
    add(a, b, ClArray.zeros(8))
    monkeypatch.setattr("clmagic.api.launch.bind", None)
    for _ in range(50):
        add(a, b, temporary := ClArray.zeros(8))
        add(temporary, b, a)
        del temporary
    assert a.get().tolist() == [101] * 8


def test_each_launch_of_a_long_loop_has_its_own_times(cpus):
    fresh = cl.Context([cpus[0].cl])  # on which no queue has been handed out
    step, x = kernel("__global int *x", "x[i] += 1;").over(1, device=fresh), ClArray.zeros(1, np.int32)
    runs = [step(x) for _ in range(3000)]
    assert x[0] == 3000
    assert len({id(run.spans[0]) for run in runs}) == 3000
    assert len({run.spans[0] for run in runs}) > 300  # Some times are equal by chance.
    assert all(0 < run.kernel <= run.wall for run in runs)


def test_launches_keep_their_order_with_the_users_own_commands(device):
    step, x, queue = (
        kernel("__global int *x", "x[i] += 1;").over(1),
        ClArray.zeros(1, np.int32),
        clmagic.current().queue,
    )
    for _ in range(600):
        step(x)
    queue.finish()
    assert is_done(resolve(None)[0].last)


def test_a_loop_that_makes_and_drops_arrays_gets_zeros_each_time(device):
    launch = kernel("__global float *total, __global float *fresh", "total[i] += ++fresh[i];").over(5)
    total = ClArray.zeros(5)
    for _ in range(1200):
        launch(total, fresh := ClArray.zeros(5))
    assert (total.get().tolist(), fresh.get().tolist()) == ([1200] * 5, [1] * 5)
    launch(total, ClArray(np.full(5, 9, "f4"), fast=True))
    assert total[0] == 1210
    with pytest.raises(clmagic.KernelFault):
        launch(total, ClArray.zeros(4))
    with pytest.raises(clmagic.BindingError):
        launch(total, ClArray.zeros(5, "i4"))
