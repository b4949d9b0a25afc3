"""A traced launch is as safe as a checked one, and refuses what it cannot count."""

import time
from pathlib import Path

import numpy as np
import pytest
from support import Notebook, intel_environment, kernel

import clmagic
from clmagic.instruments.trace import recorder


def test_a_stray_access_is_the_usual_fault(device):
    launch, x = kernel("__global int *x, int shift", "x[i + shift] = 1;").over(64, local=32), np.zeros(64, np.int32)
    errors = []
    for call in (launch, launch.trace):
        with pytest.raises(clmagic.KernelFault, match=r"wrote `x\[64\]`") as caught:
            call(x, 3)
        errors.append((str(caught.value), caught.value.line, caught.value.work_item))
    assert errors[0] == errors[1]
    assert not x.any()
    assert launch.trace(x, 0).global_writes.sum() == 64


def test_a_timeout_stops_an_endless_kernel():
    spin, x = kernel("volatile __global int *x", "while (x[0] > 0) x[1]++;"), np.ones(2, np.int32)
    with pytest.raises(clmagic.KernelFault, match="0.2 s"):
        spin.over(1, timeout=0.2).trace(x)
    assert x.tolist() == [1, 1]
    assert spin.over(1).trace(0 * x).global_reads.tolist() == [1]


def test_stop_ends_a_trace_and_the_notebook_goes_on(notebook):
    cell = "%%cl -g 1 --trace -q\n__kernel void spin(volatile __global int *x) { while (x[0] > 0) x[1]++; }"
    notebook.run("x = np.zeros(2, np.int32)")
    assert not notebook.run(cell).error
    notebook.run("x[0] = 1")
    request = notebook.start(cell)
    time.sleep(1.5)
    notebook.manager.interrupt_kernel()
    assert notebook.collect(request).error.startswith("KeyboardInterrupt")
    assert notebook.run("x[0] = 0; x.tolist(), spin.over(1).trace(x).bytes").text == "([0, 0], 4)\n"


def test_a_kernel_that_needs_a_worker_is_traced_there():
    body = "__global float *both[2] = {a, b}; both[i % 2][i] = 1;"
    a, b = np.zeros((2, 8), np.float32)
    trace = kernel("__global float *a, __global float *b", body).over(8).trace(a, b)
    assert [(each.array, each.count) for each in trace.accesses] == [("a", 4), ("b", 4)]
    assert (trace.touched("a", 3), trace.touched("b", 3)) == ([], [3])
    assert not a.any()


def test_a_trace_prints_nothing(capfd):
    kernel("__global int *x", 'printf("hello\\n"); x[i] = 1;').over(2).trace(np.zeros(2, np.int32))
    assert capfd.readouterr().out == ""


def test_what_cannot_be_traced_is_refused():
    x = np.zeros(4, np.int32)
    with pytest.raises(clmagic.LaunchError, match="`k` cannot be traced: .*only the driver"):
        kernel("__global int *x", '__asm__ volatile(""); x[i] = 1;').over(4).trace(x)
    plain = kernel("__global int *x", "if (i < 4) x[i] = 1;")
    with pytest.raises(clmagic.LaunchError, match="takes at most .*, but the launch has 1,073,741,824"):
        plain.over(1 << 30).trace(x)
    with pytest.raises(clmagic.LaunchError, match="nothing to trace"):
        plain.over(0).trace(x)


def test_the_stated_limits_are_the_real_ones():
    page = (Path(__file__).parents[3] / "docs" / "tracing.md").read_text("utf-8")
    assert f"a log of {recorder.MOST_EVENTS:,} events" in page
    assert f"up to {recorder.MOST_ITEMS:,} work-items" in page


def test_another_driver_counts_the_same_and_follows_generic_pointers():
    cell = """%%cl -g 64 -l 32 --options=-cl-std=CL2.0 --trace -q
        float get(const float *p, int i) { return p[i]; }
        __kernel void k(__global float *x) {
            __local float near[32];
            float own[2] = {1, 2};
            near[get_local_id(0)] = get(x, get_global_id(0));
            barrier(CLK_LOCAL_MEM_FENCE);
            x[get_global_id(0)] = get(near, 2 * get_local_id(0) % 32) + get(own, 1);
        }"""
    with Notebook(**intel_environment()) as notebook:
        notebook.run("x = np.zeros(64, np.float32)")
        assert not notebook.run(cell).error
        asked = "t = clmagic.history[-1].trace; print([(a.array, a.count) for a in t.accesses], t.touched('near', 19))"
        assert notebook.run(asked).text == "[('x', 64), ('near', 64), ('near', 64), ('x', 64)] [19, 6]\n"


def test_a_trace_takes_the_drivers_side_of_an_if_line():
    launch = kernel("__global int *x", "\n#if __clang_major__ > 2 && defined __VERSION__\nx[i] = 1;\n#endif\n").over(4)
    launch(x := np.zeros(4, np.int32))
    assert launch.trace(x).global_writes.tolist() == x.tolist() == [1] * 4
