"""`%cl_timings`: one entry for each version."""

import dataclasses

import numpy as np
import pandas as pd
import pyopencl as cl
import pytest
from support import kernel

import clmagic
from clmagic import LaunchError, MismatchError

SPIN = """__kernel void {name}(__global float *x) {{
    float v = x[get_global_id(0)];
    for (int j = 0; j < {rounds}; j++) v = v * 0.5f + 1;
    x[get_global_id(0)] = v;
}}"""


@pytest.fixture
def run(shell):
    clmagic.history.clear()
    shell.set(x=np.ones(64, "f4"), long=np.ones(128, "f4"))
    return lambda flags="", rounds=1, name="spin": shell.run(
        f"%%cl -g 64 {flags}\n" + SPIN.format(name=name, rounds=rounds)
    )


def test_an_edit_is_an_entry_with_its_speedup_and_diff(shell, run):
    run("--bench --budget 0.02", rounds=100_000)
    run(), run(), run()
    shown = shell.run("%cl_timings")
    slow, quick = clmagic.timings().versions
    assert slow.samples == clmagic.history[0].benchmark.samples
    assert quick.samples == tuple(each.kernel for each in clmagic.history[1:])
    assert quick.first is slow and quick.speedup == slow.median / quick.median
    assert "-    for (int j = 0; j < 100000; j++)" in shown.text and "+    for (int j = 0; j < 1; j++)" in shown.text
    assert "j &lt; 100000" in shown.html and len(shown.pictures) == 1
    table = pd.DataFrame(clmagic.timings().records())
    assert table.baseline.tolist() == [1, 1] and table["median"].tolist() == [slow.median, quick.median]


@pytest.mark.parametrize(("factor", "verdict"), [(1.02, "within noise"), (0.5, "2.00× faster"), (3, "3.00× slower")])
def test_verdicts(run, factor, verdict):
    run("--bench --budget 0.01")
    first = clmagic.history[-1].benchmark
    second = dataclasses.replace(first, samples=tuple(factor * first.median for _ in range(9)), label="second")
    steady = dataclasses.replace(first, samples=(first.median,) * 9)
    assert verdict in repr(clmagic.Timings([steady, second]))


def test_labels_devices_and_local_sizes_are_entries(shell, run, cpus):
    run(), run("--label second try"), run("-l 8"), run("-d {clmagic.devices('cpu', 'pocl')[1]}")
    assert [each.label for each in clmagic.timings().versions] == [None, "second try", None, None]
    shown = shell.run("%cl_timings spin")
    assert all(device.label in shown.text for device in cpus) and "-l 8" in shown.text
    assert "add `--bench`" in shown.text
    assert "baseline" in shell.run('%cl_timings "second try"').text
    assert len(clmagic.timings("second try").versions) == 1


def test_other_amounts_of_data_are_not_compared(run):
    run(), run("-a x=long"), run("-r 3"), run(name="other")
    assert [each.first and each.first.number for each in clmagic.timings().versions] == [None, None, None, 1]
    assert [each.name for each in clmagic.timings("other").versions] == ["other"]


def test_checked_wrong_and_empty_runs_are_left_out(shell, run):
    run("--check")
    shell["spin"].over(0)(shell["x"])
    with pytest.raises(MismatchError):
        run("--expect x=-1")
    assert len(clmagic.history) == 3
    with pytest.raises(LaunchError, match="No kernel has been timed"):
        shell.run("%cl_timings")
    with pytest.raises(LaunchError, match="no times to compare"):
        clmagic.plot(clmagic.history)


def test_a_launch_that_waits_for_an_event_is_not_waited_for(shell, run):
    run()
    x, gate = clmagic.ClArray(shell["x"], fast=True), cl.UserEvent(clmagic.current().context)
    x.upload(blocking=False, wait_for=[gate])
    waiting = shell["spin"].over(64, label="late")(x)
    assert len(clmagic.timings().versions) == 1
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert waiting.kernel > 0 and clmagic.timings().versions[-1].label == "late"


def test_unknown_kernel(shell, run):
    run()
    with pytest.raises(LaunchError, match="Did you mean `spin`"):
        shell.run("%cl_timings spn")


def test_labels_stay_text(shell, run):
    run(r"--label <img src=x> $$\bad^$$ ›")
    shown = shell.run("%cl_timings")
    assert "&lt;img src=x&gt;" in shown.html and "<img" not in shown.html and shown.pictures
    assert shown.html.count("‹") == shown.html.count("›") == 1


def test_many_versions_keep_the_first(shell, run):
    run()
    for number in range(40):
        shell["spin"].over(64, label=f"v{number}")(shell["x"])
    words = repr(clmagic.timings())
    assert "baseline" in words and "v39" in words and "v3 " not in words and "16 older versions left out" in words


def test_plot_of_runs_is_a_comparison_unless_they_were_split(shell, run, cpus):
    run()
    assert clmagic.plot(clmagic.history).get_label() == "kernel times by version"
    split = shell["spin"].over(64, local=8, device=cpus)
    assert clmagic.plot([split(clmagic.ClArray(shell["x"], per_item=1))]).get_label() == "shares of spin"


def test_other_work_is_not_compared(shell):
    clmagic.history.clear()
    shell.set(x=np.zeros(64, "f4"))
    work = """__kernel void work(__global float *x, int iters, float by) {
        for (int j = 0; j < iters; j++) x[get_global_id(0)] += by; }"""
    shell.run("%%cl -g 64\n__kernel void fill(__global float *x) { x[get_global_id(0)] = 1; }")
    for values, edit in (("iters=500, by=1", ""), ("iters=5, by=1", " // edited"), ("iters=5, by=2", " // again")):
        shell.run(f"%%cl -g 64 -a {values}\n{work}{edit}")
    assert [record["baseline"] for record in clmagic.timings().records()] == [1, 2, 3, 3]
    assert "iters=500" in repr(clmagic.timings())


def test_checked_times_are_never_compared_with_plain_ones():
    clmagic.history.clear()
    k, x = kernel("__global float *x", "x[i] += 2;"), np.zeros(64, "f4")
    for mode in ("always", "never"):
        k.over(64, guard=mode, label=mode)(x)
    found = clmagic.timings()
    assert [version.first for version in found.versions] == [None, None]
    assert repr(found).count(", checked") == 1


def test_a_diff_has_the_users_headers_and_not_the_shipped_ones(shell):
    clmagic.history.clear()
    shell.run("%%cl -q --header mine\n#define MINE 1")
    for lines in ("", '#include "mine"\n#include <clmagic/random.h>\n'):
        shell.run(f"%%cl -q -g 1 -o y\n{lines}__kernel void k(__global int *y) {{ *y = 1; }}")
    assert "From #1 to #2: 3 lines added, 0 removed" in repr(clmagic.timings())


def test_a_version_that_failed_the_checker_is_not_called_quicker(shell):
    clmagic.history.clear()
    cell = "%%cl -g 64 -o total[1] {}\n__kernel void count(__global int *total) {{ {}; }}"
    shell.run(cell.format("", "atomic_inc(total)"))
    shell.run(cell.format("", "++*total"))
    assert "failed" not in str(clmagic.timings("count"))
    with pytest.raises(clmagic.KernelFault):
        shell.run(cell.format("--check", "++*total"))
    assert [each.verdict() for each in clmagic.timings("count").versions] == ["baseline", "failed --check"]
