"""`launch.bench` and `--bench`: what is timed, what is left alone, and what is said."""

import re

import numpy as np
import pandas as pd
import pyopencl as cl
import pyopencl.array
import pytest
from support import ADD, kernel

import clmagic
from clmagic import BindingError, ClArray, KernelFault, LaunchError, MismatchError
from clmagic.api.launch import bind_arguments
from clmagic.measure.stopwatch import Lap, Stopwatch, read_clocks
from clmagic.measure.times import Times, within_noise

QUICK = {"budget": 0.02}
DOUBLE = "__kernel void twice(__global float *x) { x[get_global_id(0)] *= 2; }"


@pytest.fixture
def twice():
    return clmagic.build(DOUBLE).kernels["twice"]


def test_statistics_are_those_of_the_raw_samples(device, twice):
    result = twice.over(64).bench(np.ones(64, "f4"), **QUICK)
    low, median, high = np.percentile(result.samples, (25, 50, 75))
    assert len(result.samples) >= 3 and min(result.samples) > 0
    assert (result.median, result.spread) == pytest.approx((median, high - low))
    assert (result.device, result.clock, result.ceilings) == (device, "events", None)
    assert len(result.with_transfers.samples) >= 3
    assert list(pd.DataFrame(result.records()).seconds) == list(result.samples)


HOLDERS = {
    "plain": lambda x: x,
    "strided": lambda x: np.repeat(x, 2)[::2],
    "swapped bytes": lambda x: x.astype(">f4"),
    "wrapped": ClArray,
    "fast": lambda x: ClArray(x, fast=True),
    "by hand": lambda x: ClArray(x, copy_in=False),
    "pyopencl": lambda x: cl.array.to_device(clmagic.current().queue, x),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_arguments_do_not_change(device, twice, holder):
    x = HOLDERS[holder](np.arange(64, dtype="f4"))
    values = getattr(x, "get", lambda: x)
    result = twice.over(64).bench(x, **QUICK)
    assert np.array_equal(values(), np.arange(64))
    assert (result.with_transfers is not None) == isinstance(x, np.ndarray)
    twice.over(64)(x)
    assert np.array_equal(values(), 2 * np.arange(64))


def test_every_sample_starts_from_the_same_state(device):
    # Unless `seen` is put back, the second launch writes to `again`, which is only assigned, and so not put back.
    k = kernel("__global int *seen, __global int *again", "if (seen[i]++ != 5) again[i] = 1;")
    job = bind_arguments(k.over(4), (np.full(4, 5, "i4"), np.zeros(4, "i4")))
    watch = Stopwatch(job.plan, [entry.array.view("u1") for entry in job.arrays], job.sessions)
    with watch.timing(job.plan) as lap:
        for _ in range(3):
            lap()
    seen, again = np.empty((2, 4), "i4")
    for array, buffer in zip((seen, again), watch._buffers[job.sessions[0]], strict=True):
        cl.enqueue_copy(job.sessions[0].work, array, buffer)
    assert (seen.tolist(), again.tolist()) == ([6] * 4, [0] * 4)


def test_a_wrong_kernel_meets_the_guard_first(twice):
    with pytest.raises(KernelFault, match=r"x\[1000\]"):
        twice.over(1024).bench(np.ones(1000, "f4"), **QUICK)


def test_printf_is_shown_once(capfd):
    kernel("int n", 'printf("hello %d\\n", n);').over(1).bench(7, **QUICK)
    assert capfd.readouterr().out == "hello 7\n"


def test_a_parameter_may_share_an_options_name():
    k = kernel("__global int *x, int bytes", "x[i] = bytes;")
    assert k.over(4).bench(np.zeros(4, "i4"), bytes_=3, **QUICK).bytes is None


def test_split_and_pipelined_launches(cpus, twice):
    x = ClArray(np.ones(4096, "f4"), per_item=1)
    split = twice.over(4096, local=64, device=cpus).bench(x, flops=4096, **QUICK)
    assert all(device.label in repr(split) for device in cpus)
    assert split.ceilings is None and split.flops_per_second > 0
    assert twice.over(4096, local=64, pipeline=4).bench(x, **QUICK).median > 0
    assert (x.get() == 1).all()


def test_rates_stand_beside_the_ceilings(device, twice):
    result = twice.over(64).bench(np.ones(64, "f4"), flops=64, bytes=512, **QUICK)
    assert (result.flops_per_second, result.bytes_per_second) == (64 / result.median, 512 / result.median)
    assert result.ceilings.precision == "float"
    assert repr(result).count("of the measured ceiling") == 2
    assert "0.125 FLOP a byte" in repr(result)
    axes = clmagic.plot(result).axes[0]
    assert axes.lines[0].get_ydata()[-1] == result.ceilings.flops / 1e9
    assert axes.lines[-1].get_xydata().tolist() == [[0.125, result.flops_per_second / 1e9]]


def test_an_impossible_count_is_called_out():
    k = kernel("__global double *x", "x[i] = 1;")
    words = repr(k.over(64).bench(np.ones(64), flops=1e18, bytes=1e18, **QUICK))
    assert "above the measured `double` ceiling" in words and "above the measured rate of main memory" in words


@pytest.mark.parametrize("option", ["flops", "bytes", "budget"])
@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf"), 10**400, "3", True, np.ones(2)], ids=type)
def test_bad_amounts(twice, option, value):
    with pytest.raises(LaunchError, match=f"`{option}` must be a positive number"):
        twice.over(64).bench(np.ones(64, "f4"), **{option: value})


def test_nothing_to_time(twice):
    with pytest.raises(LaunchError, match="nothing to time"):
        twice.over(0).bench(np.ones(0, "f4"))


def test_images_are_timed_unless_they_are_pyopencls():
    k = kernel("write_only image2d_t out", "write_imagef(out, (int2)(i, 0), 1.0f);")
    pixels = np.zeros((1, 8), "f4")
    assert k.over(8).bench(pixels, **QUICK).clock == "events" and not pixels.any()
    layout = cl.ImageFormat(cl.channel_order.R, cl.channel_type.FLOAT)
    with pytest.raises(BindingError, match="pyopencl Image"):
        k.over(8).bench(cl.create_image(clmagic.current().context, cl.mem_flags.READ_WRITE, layout, (8, 1)))


@pytest.mark.parametrize(
    ("kernel_time", "rate", "duration", "trusted"),
    [
        (1e-2, 1, 1, True),
        (2e-6, 1, 1, True),  # far below the cost of launching, and right
        (1e-2, 1, 0, False),
        (1e-2, 1, 1e-3, False),
        (1e-2, 40, 40, False),
        (2e-6, 1 / 40, 1 / 40, False),  # only the clock's rate gives this one away
    ],
)
def test_events_are_held_against_the_wall_clock(twice, kernel_time, rate, duration, trusted):
    plan, wall = bind_arguments(twice.over(64), [np.ones(64, "f4")]).plan, kernel_time + 5e-5
    laps = [Lap(kernel_time * duration, wall, 77 + rate * (n * wall + 2e-5), n * wall) for n in range(20)]
    samples, doubt = read_clocks(laps, plan)
    assert set(samples) == {kernel_time if trusted else wall}
    assert ("These are wall-clock times" in doubt) != trusted


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ((100, 100, 100), (102, 102, 102), True),
        ((100, 100, 100), (110, 110, 110), False),
        ((80, 100, 130), (90, 120, 140), True),
        ((100,), (125,), True),
        ((100,), (200,), False),
    ],
)
def test_within_noise(one, other, alike):
    assert within_noise(Times(one), Times(other)) == within_noise(Times(other), Times(one)) == alike


def test_cell_binds_new_outputs_and_leaves_the_rest(shell):
    shell.set(x=np.ones(8, "f4"))
    shown = shell.run(
        "%%cl -g 8 -o y --bench --budget 0.02 --expect x=2*x --expect y=3 --plot\n"
        "__kernel void k(__global float *x, __global float *y) { int i = get_global_id(0); x[i] *= 2; y[i] += 3; }"
    )
    assert (shell["x"] == 1).all() and (shell["y"] == 3).all()
    assert "`x` did not change" in shown.text and "`x` matches `2*x`" in shown.text
    assert f"median of {len(clmagic.history[-1].benchmark.samples):,}" in shown.html
    assert "<Figure: samples of k>" in shown.text


def test_a_new_output_gets_its_result_under_two_names(shell):
    shown = shell.run(
        "%%cl -g 8 -o y -a x=y --bench --budget 0.01\n"
        "__kernel void k(__global float *x, __global float *y) { int i = get_global_id(0); x[i] *= 2; y[i] += 3; }"
    )
    assert (shell["y"] == 3).all() and "did not change" not in shown.text


@pytest.mark.parametrize("order", "CF")
def test_expect_sees_a_result_through_a_view(shell, order):
    shell.set(grid=np.ones((3, 4), "f4", order=order))
    cell = "%%cl -g 4 -a x=grid[1,::-1] --bench --budget 0.01 --expect grid.sum(axis=1)={}\n" + DOUBLE
    shell.run(cell.replace("{}", "[4,8,4]"))
    with pytest.raises(MismatchError):
        shell.run(cell.replace("{}", "[4,4,4]"))
    assert "Benchmark" not in shell.last.text and (shell["grid"] == 1).all()


def test_cell_with_counts_draws_the_roofline_and_masks_what_varies(shell):
    shell.run("a = b = np.ones(64, 'f4')")
    cell = f"%%cl -g 64 -o c --flops a.size --bytes 3 * a.nbytes --budget 0.01\n{ADD}"
    first, second = (re.sub("‹[^›]*›", "", out.text + out.html) for out in (shell.run(cell), shell.run(cell)))
    assert first == second and "<Figure: roofline>" in first
    assert clmagic.history[-1].benchmark.bytes == 768


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--bench", "only a cell with `-g` runs"),
        ("-g 8 --budget 1", "without `--bench`"),
        ("-g 8 --restrict T>1", "without `--tune`"),
        ("-g 8 --flops -8", "`--flops` must be a positive number"),
    ],
)
def test_flags_that_cannot_work(shell, flags, message):
    shell.set(x=np.ones(8, "f4"))
    with pytest.raises(LaunchError, match=message):
        shell.run(f"%%cl {flags}\n{DOUBLE}")
    assert (shell["x"] == 1).all()
