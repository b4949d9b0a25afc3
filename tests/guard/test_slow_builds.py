"""A build that takes minutes holds up nothing else: Stop ends it, and checks that are too slow give way to a worker."""

import subprocess
import sys
import time
import uuid

import numpy as np
import pyopencl as cl
import pytest
from support import Notebook, kernel

import clmagic
from clmagic.instruments.bounds.monitor import Monitor
from clmagic.runtime import progress
from clmagic.runtime.selection import resolve
from clmagic.worker import builds


def spin(*_):
    while True:
        pass


def nested_max(count):
    values = "a[i]"
    for at in range(1, count):
        values = f"MAX({values}, a[i + {at}])"
    return f"""#define MAX(a, b) ((a) > (b) ? (a) : (b))
    __kernel void widest(__global const float *a, __global float *b) {{  // {uuid.uuid4()}
        int i = get_global_id(0);
        b[i] = {values};
    }}"""


def busy_workers(process):
    """The children of `process` that are computing."""
    children = process.children(recursive=True)
    before = [sum(child.cpu_times()[:2]) for child in children]
    time.sleep(0.5)
    return [
        c for c, used in zip(children, before, strict=True) if c.is_running() and sum(c.cpu_times()[:2]) > used + 0.05
    ]


def test_stop_ends_a_build_and_the_next_cell_runs():
    with Notebook() as notebook:
        notebook.run("a = np.arange(100, dtype='f4')")
        request = notebook.start(f"%%cl -g 64 -o b[a]\n{nested_max(19)}")
        time.sleep(3)
        notebook.manager.interrupt_kernel()
        assert notebook.collect(request).error.startswith("KeyboardInterrupt")
        assert not notebook.run("%%cl -g 1\n__kernel void one(__global float *a) { a[0] = 7; }").error
        assert notebook.value("a[0]") == "7.0"
        assert not all(busy_workers(notebook.process()) for _ in range(20))


def test_the_largest_of_13_values_by_a_macro_gives_its_result(notebook):
    notebook.run("a = np.arange(76, dtype='f4')")
    assert not notebook.run(f"%%cl -g 64 -o b[64] --expect b=a[12:]\n{nested_max(13)}").error


@pytest.mark.pocl
def test_stop_ends_the_compiling_of_checks_and_a_script_can_exit(tmp_path):
    (tmp_path / "slow.py").write_text("def spin(*_):\n    while True: pass")
    script = f"""
import _thread, sys, threading, numpy as np, clmagic
sys.path.insert(0, {str(tmp_path)!r})
import slow
from clmagic.worker import builds
source = "__kernel void k(__global int *x) {{ x[x[0] / 9] += 1; }}"
x, k = np.zeros(1, "i4"), clmagic.build(source, device="cpu").kernels["k"]
real, builds.compile_for_ranges, builds.LEAST_LIMIT = builds.compile_for_ranges, slow.spin, 1e9
threading.Timer(2, _thread.interrupt_main).start()
try:
    k.over(1)(x)
except KeyboardInterrupt:
    builds.compile_for_ranges = real
    print(x.copy(), k.over(1)(x).instrumented, x)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[0] True [1]\n"


@pytest.mark.pocl
def test_checks_that_take_too_long_to_compile_give_way_to_a_worker(monkeypatch):
    k, x = kernel("__global int *x", "x[i + x[i] / 9] += 1;", f"// {uuid.uuid4()}"), np.zeros(2, "i4")
    k.over(1)(x)
    monkeypatch.setattr(builds, "compile_for_ranges", spin)
    monkeypatch.setattr(builds, "LEAST_LIMIT", 1.0)
    monkeypatch.setattr(builds, "SLOWDOWN", 0)
    for _ in range(2):
        run = k.over(2)(x)
        assert "runs in a worker process: its checks take over 1 s to compile" in run.notes[0]
    assert x.tolist() == [3, 2]


class Lines(progress.Console):
    def __init__(self):
        self.drawn = []

    def draw(self, line, text):
        self.drawn.append(text.partition(",")[0])


@pytest.mark.parametrize("guard", ["auto", "never"])
def test_a_launch_says_that_it_is_compiling_and_then_that_it_is_running(monkeypatch, guard):
    unrolled = " ".join(f"if (x[i] > {n}) x[i] = sin(x[i]) + {uuid.uuid4().int % 1000};" for n in range(40))
    k = kernel("__global float *x, int n", f"{unrolled} float v = x[i]; while (n--) v = sin(v) + 1; x[i] = v;")
    monkeypatch.setattr(progress, "console", lines := Lines())
    monkeypatch.setattr(progress, "PATIENCE", 0)
    with progress.still_running("k"):
        k.over(1, guard=guard)(np.zeros(1, "f4"), 0)
    assert {*lines.drawn} - {""} == {"k is still compiling"}
    lines.drawn.clear()
    with progress.still_running("k"):
        k.over(1, guard=guard)(np.zeros(1, "f4"), 30_000_000)
    assert {*lines.drawn} - {""} == {"k is still running"}


@pytest.mark.pocl
def test_a_driver_that_holds_up_the_stop_flag_does_not_hold_up_stop(monkeypatch):
    """The flag's queue is held by a user event, as some drivers hold it until the running kernel has ended."""
    clmagic.use(cl.Context([clmagic.current().device.cl]))
    launch, x = (
        kernel("__global float *x, int n", "float v = 1; while (n--) v = sin(v) + 1; x[i] = v;"),
        np.zeros(1, "f4"),
    )
    launch.over(1)(x, 0)
    session = resolve(None)[0]
    monitor, gate = session.own(Monitor), cl.UserEvent(session.context)
    monitor._in_place = False
    cl.enqueue_barrier(monitor._beside, wait_for=[gate])
    with pytest.raises(clmagic.KernelFault, match="timeout"):
        launch.over(1, timeout=0.1)(x, 2_000_000_000)
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert not session.is_stuck(60)
    launch.over(1)(x, 1)
    assert x[0] == pytest.approx(np.sin(1) + 1)
