"""Which launches are checked, which are waited for, and which go to a worker."""

import os
import uuid

import numpy as np
import pytest
from support import ADD, kernel

import clmagic
from clmagic import ClArray, KernelFault
from clmagic.guard import policy
from clmagic.guard.launch import LOOP
from clmagic.plan.plan import Part
from clmagic.worker import builds
from clmagic.worker.process import lease

SLOW = 40_000_000


def new_kernel(params, body, before=""):
    """One that no other test has launched. The driver's cache knows it all the same."""
    return kernel(params, body, f"{before} // {uuid.uuid4()}")


def test_a_launch_is_checked_unless_it_must_touch_what_one_that_passed_did(device):
    k = new_kernel("__global float *x, int n, int add, float scale", "if (i < n) x[(int)(i * scale)] += add;")
    x = np.zeros(8, np.float32)

    def checked(size, *args):
        return k.over(size)(*args).instrumented

    assert [checked(4, x, 4, 1, 1) for _ in range(3)] == [True, False, False]
    assert not checked(4, x.copy(), 4, 100, 1)
    assert checked(4, x, 3, 1, 1) and checked(8, x, 4, 1, 1) and checked(4, x[:4], 4, 1, 1)
    assert k.over(4, timeout=60)(x, 4, 1, 1).instrumented and not k.over(5, guard="never")(x, 4, 1, 1).instrumented
    assert x[0] == 8
    with pytest.raises(KernelFault):
        checked(4, x, 4, 1, 3.0)


def test_there_is_no_budget(device):
    k, x = new_kernel("__global float *x, int n", "x[n] += 1;"), np.zeros(50, np.float32)
    with pytest.raises(KernelFault, match="No array was changed"):
        for n in range(100):
            k.over(1)(x, n)
    assert n == 50 and (x == 1).all()


def test_a_launch_that_faulted_stays_guarded():
    launch = kernel("__global float *x", "x[i] = 2;").over(9)
    for _ in range(5):
        with pytest.raises(KernelFault):
            launch(np.zeros(8, np.float32))


def test_past_the_limit_on_copies_a_launch_is_still_checked(shell):
    clmagic.settings.guard_limit = 1024
    shell.set(x=(x := np.zeros(512, np.float32)))
    with pytest.raises(KernelFault, match="No array was changed"):
        shell.run("%%cl -g 513\n__kernel void k(__global float *x) { x[get_global_id(0)] = 3; }")
    assert not x.any()
    for mode in ("auto", "always"):
        with pytest.raises(KernelFault, match="`x` holds partial results"):
            kernel("__global float *x", "x[i] = 3;").over(513, guard=mode)(x)


@pytest.mark.parametrize("look", ["read", "time", "launch"])
def test_a_fault_in_a_loop_is_raised_at_the_next_look_and_stops_what_follows(device, look):
    program = clmagic.build(f"""// {uuid.uuid4()}
        __kernel void count(__global int *at, __global int *bins) {{ bins[(*at)++] = 1; }}
        __kernel void tick(__global int *ticks) {{ *ticks += 1; }}""")
    count, tick = (each.over(1) for each in program.kernels.values())
    at, bins, ticks = (ClArray.zeros(n, np.int32) for n in (1, 20, 1))
    for _ in range(30):
        count(at, bins)
        run = tick(ticks)
    looks = {"read": bins.get, "time": lambda: run.kernel, "launch": lambda: tick(np.zeros(1, np.int32))}
    with pytest.raises(KernelFault, match=r"(?s)`count` wrote `bins\[20\]`.*earlier launch of `count`") as caught:
        looks[look]()
    assert "The 19 after it did not run.\n`at`, `bins` hold partial results." in str(caught.value)
    assert (at[0], ticks[0], bins.sum()) == (21, 20, 20)
    tick(ticks)
    assert ticks[0] == 21


def test_a_loop_over_new_indices_waits_only_at_its_start(device):
    launch, x = new_kernel("__global int *x, int t", "x[(int)(float)t] = t;").over(1), ClArray.zeros(2000, np.int32)
    runs = [launch(x, t) for t in range(2000)]
    assert [run.guarded for run in runs] == [True] * LOOP + [False] * (2000 - LOOP)
    assert np.array_equal(x, np.arange(2000))
    with pytest.raises(KernelFault, match="No array was changed"):  # after that look, it is a launch by itself
        launch(x, 2000)
    assert not launch(x, 1500).instrumented


def test_a_long_kernel_stays_checked_so_that_it_can_be_stopped(monkeypatch):
    monkeypatch.setattr(policy, "LONG", 0.0)
    launch, x = new_kernel("__global int *x", "x[i] += 1;").over(1), ClArray.zeros(1, np.int32)
    assert all(launch(x).instrumented for _ in range(4))


@pytest.fixture
def churn(monkeypatch):
    """A kernel whose SLOW steps, each waiting for the last, count as long on any device."""
    monkeypatch.setattr(policy, "LONG", 0.02)
    return new_kernel("__global uint *x, int n", "uint v = x[i]; while (n--) v = v * v + 1; x[i] = v;")


def test_a_long_launch_that_passed_while_queued_stays_checked(device, churn):
    launch, x = churn.over(1), ClArray.zeros(1, np.uint32)
    runs = [launch(x, n) for n in (*range(LOOP), SLOW)]
    assert not runs[-1].guarded
    x.get()
    assert launch(x, SLOW).instrumented


def test_a_long_launch_stays_checked_in_another_launch_of_its_kernel(device, churn):
    quick, x = churn.over(1), ClArray.zeros(1, np.uint32)
    assert not all(quick(x, 1).instrumented for _ in range(50))
    churn.over(1, label="another")(x, SLOW)
    assert quick(x, SLOW).instrumented


def test_a_long_launch_keeps_no_brief_one_checked(device, churn):
    launch, x = churn.over(1), ClArray.zeros(1, np.uint32)
    launch(x, SLOW)
    assert not all(launch(x, 1).instrumented for _ in range(50))
    assert launch(x, SLOW).instrumented


def test_a_split_that_was_long_runs_plain_only_as_divided_when_it_was_brief():
    halves, first_alone = (Part(0, 0, 4), Part(1, 4, 8)), (Part(0, 0, 8),)
    verdict = policy.Verdict()
    verdict.time(halves, 3 * policy.LONG)
    assert not verdict.is_brief(halves) and not verdict.is_brief(first_alone)
    verdict.time(first_alone, policy.LONG / 100)
    assert verdict.is_brief(first_alone) and not verdict.is_brief(halves)


def test_a_short_cell_shows_the_plain_time_and_has_each_effect_once(shell, device):
    shell.set(x=(x := np.zeros(8, "i4")), bins=(bins := ClArray.zeros(2, "i4")))
    source = "__kernel void k(__global int *x, __global int *bins) { atomic_inc(bins + x[get_global_id(0)]++); SAY }"
    assert "with checks" not in shell.run(f"%%cl -g 8 -D SAY=;\n{source}").text
    assert clmagic.history[-1].guarded and not clmagic.history[-1].instrumented
    shown = shell.run(f'%%cl -g 8 -D SAY=printf("!");\n{source}').text
    assert "with checks" in shown and shown.count("!") == 8
    assert (x.tolist(), bins.get().tolist()) == ([2] * 8, [8, 8])


def test_the_largest_group_runs_with_checks_on_a_kernel_of_many_registers(device):
    sums = " ".join(f"s[{n}] += x[i + {n} + j] * s[{(n + 1) % 40}];" for n in range(40))
    k = kernel(
        "__global const float *x, __global float *y, int n",
        f"float s[40] = {{1}}; for (int j = 0; j < n; j++) {{ {sums} }} y[i] = s[0] + s[39];",
    )
    size = min(device.max_group_size, 1024)
    x, y = np.zeros(size + 50, "f4"), np.zeros(size, "f4")
    assert k.over(size, local=size, guard="always")(x, y, 3).instrumented and (y == 1).all()


UNREADABLE = """typedef struct { int add; float scale; } S;
__kernel void k(__global float *x, S s) { __asm__ volatile(""); x[get_global_id(0)] = s.add * s.scale; }"""


def test_a_source_that_only_the_driver_can_read_binds_and_runs_in_a_worker(device):
    launch, x = clmagic.build(UNREADABLE).kernels["k"].over(2), np.zeros(2, "f4")
    for add in (1, 2):
        run = launch(x, {"add": add, "scale": 0.5})
        assert run.guarded and "worker process" in run.notes[0] and "line 2" in run.notes[0]
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize("otherwise", ["typedef int real;", "#error no such driver"])
def test_a_vendors_macro_is_read_as_the_driver_has_it(device, otherwise):
    before = f"#if __clang_major__ > 2 && defined __VERSION__\ntypedef float real;\n#else\n{otherwise}\n#endif"
    k, x = kernel("__global real *x, int at", "x[at] = 0.5f;", before), np.zeros(1, "f4")
    run = k.over(1, guard="always")(x, 0)
    assert (k.params[0].dtype, x[0], run.notes, run.instrumented) == (np.float32, 0.5, (), True)
    with pytest.raises(clmagic.KernelFault):
        k.over(1)(x, 1)


def test_a_source_that_is_too_deep_for_the_parser_still_binds_its_types():
    k, x = kernel("__global real *x", f"x[0] = i{' + 1' * 3000};", "typedef float real;"), np.zeros(1, "f4")
    assert "worker process" in k.over(1)(x).notes[0] and x[0] == 3000


def test_an_answer_that_cannot_be_read_is_an_error_and_no_hang():
    with lease() as worker, pytest.raises(clmagic.DeviceError, match="restart Python"):
        worker.call(eval, "type('Old', (), {'__reduce__': lambda _: (int, ('text',))})()")
    assert clmagic.build(ADD + "// after").kernels["add"].over(1)(*np.zeros((3, 1), "f4")).kernel > 0


@pytest.mark.parametrize(
    "body",
    ["x[0] = " + "(" * 100_000 + "1" + ")" * 100_000 + ";", "x[0] = " + "-!" * 100_000 + "1;"],
    ids=["brackets", "operators"],
)
def test_very_deep_nesting_costs_only_its_build(body):
    with pytest.raises(clmagic.BuildError):
        kernel("__global int *x", body)
    assert clmagic.build(ADD).kernels["add"].over(1)(*np.zeros((3, 1), "f4")).kernel > 0


def abort(*_):
    os.abort()


@pytest.mark.pocl
def test_checks_that_crash_the_driver_give_way_to_a_worker_and_an_undivided_launch(monkeypatch):
    monkeypatch.setattr(builds, "compile_for_ranges", abort)
    x, y = (clmagic.ClArray(np.arange(8, dtype="i4"), per_item=1) for _ in range(2))
    k = kernel("__global const int *x, __global int *mirrored", "mirrored[i] = x[7 - i];")
    for _ in range(2):
        assert "the driver crashed on its checks" in k.over(8, pipeline=2)(x, y).notes[-1]
        assert y.get().tolist() == [7, 6, 5, 4, 3, 2, 1, 0]


@pytest.mark.pocl
def test_a_compiler_that_crashes_at_a_proved_launch_costs_only_a_worker(monkeypatch):
    monkeypatch.setattr(builds, "_run_on_scratch", abort)
    k, x = new_kernel("__global int *x", "x[i] = 1;"), np.zeros(2, "i4")
    for _ in range(2):
        with pytest.raises(clmagic.BuildError, match="crashed"):
            k.over(2)(x)
    assert not x.any()
