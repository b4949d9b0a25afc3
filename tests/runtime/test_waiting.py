"""Every wait ends at `_thread.interrupt_main()`, which is all that Windows has."""

import _thread
import contextlib
import os
import threading

import numpy as np
import psutil
import pyopencl as cl
import pyopencl.array
import pytest
from support import kernel

import clmagic
from clmagic import ClArray
from clmagic.memory import host
from clmagic.runtime import waiting

SPIN = "x[1] = 9; while (x[0] == 0);"


@contextlib.contextmanager
def interrupted(ticks=3):
    """Interrupts from another thread, once this one has been waiting for a while. A deaf wait never gets there."""
    seen = []

    def count():
        seen.append(threading.Thread(target=_thread.interrupt_main))
        if len(seen) == ticks:
            seen[-1].start()

    with pytest.raises(KeyboardInterrupt) as caught, waiting.ticking(count):
        yield caught


def spinner(before=""):
    """An endless kernel that is built already, so that the next wait is for its loop."""
    launch = kernel("__global volatile int *x", f"{before} {SPIN}").over(1)
    launch(np.ones(2, np.int32))
    return launch


def test_a_kernel():
    launch, x = spinner(), np.zeros(2, np.int32)
    with interrupted() as caught:
        launch(x)
    assert "`k` was stopped in the loop on line 2" in str(caught.value)
    assert not x.any()


def test_a_kernel_in_a_worker():
    launch, x = spinner("if (x[1] == 5) __builtin_trap();"), np.zeros(2, np.int32)
    with interrupted() as caught:
        launch(x)
    assert "`k` was stopped" in str(caught.value)
    assert not x.any()


@pytest.mark.parametrize("look", [lambda x, run: x.get(), lambda x, run: run.kernel, lambda x, run: x.release()])
def test_a_look_at_a_queued_kernel(look):
    launch, x = spinner(), ClArray(np.ones(2, np.int32), fast=True)
    launch(x)
    kernel("__global int *x", "x[0] = 0;").over(1)(x)  # on the device, so that the next launch is only queued
    run = launch(x)
    with interrupted() as caught:
        look(x, run)
    assert "`x` holds partial results" in str(caught.value)
    x[0] = 1
    assert launch(x).kernel > 0


def test_a_transfer_that_waits_for_a_user_event():
    x, gate = ClArray.zeros(4), cl.UserEvent(clmagic.current().context)
    x.upload(blocking=False, wait_for=[gate])
    run = kernel("__global float *x", "x[i] = 1;").over(4)(x)
    with interrupted():
        x.download()
    with interrupted():
        run.kernel  # noqa: B018
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert x.get().tolist() == [1] * 4


def test_a_users_own_queue():
    queue = cl.CommandQueue(clmagic.current().context)
    array, gate = pyopencl.array.empty(queue, 4, "f4"), cl.UserEvent(queue.context)
    launch = kernel("__global float *x", "x[i] = 1;").over(4)
    cl.enqueue_barrier(queue, wait_for=[gate])
    with interrupted():
        launch(array)
    gate.set_status(cl.command_execution_status.COMPLETE)


def test_a_build():
    lines = "".join(f"x[{n}] = sin(x[{n + 1}]) + {os.getpid()};" for n in range(600))
    with interrupted(1):
        kernel("__global float *x", lines)
    assert kernel("__global float *x", "x[i] = 1;").over(1)(np.zeros(1, "f4")).kernel > 0


def test_a_search():
    source = f"__kernel void k(__global volatile int *x) {{ x[2] = T; {SPIN} }}"
    with interrupted(40):
        clmagic.tune(source, {"T": [1, 2]}, args=(np.zeros(3, np.int32),), global_size=1, timeout=1000)


@pytest.mark.parametrize("body", ["", "if (n == 5) __builtin_trap();"], ids=["here", "in a worker"])
def test_results_come_back_all_or_none(monkeypatch, body):
    clmagic.settings.zero_copy = False
    a, b = np.zeros((2, 4), np.int32)
    launch = kernel("__global int *a, __global int *b, int n", f"{body} a[i] = b[i] = 1;").over(4, guard="always")
    as_bytes = host.as_bytes

    def interrupt_between_the_two(array):
        if a.any() != b.any():
            _thread.interrupt_main()
        return as_bytes(array)

    monkeypatch.setattr(host, "as_bytes", interrupt_between_the_two)
    with pytest.raises(KeyboardInterrupt):
        launch(a, b, 0)
    assert a.tolist() == b.tolist() == [1] * 4


def test_interrupted_printf_launches_leave_no_descriptor(capfd):
    launch = spinner('printf("-");')
    before = psutil.Process().num_fds()
    for _ in range(15):
        with interrupted(1):
            launch(np.zeros(2, np.int32))
    assert psutil.Process().num_fds() <= before


def test_a_build_silences_nobody(capfd):
    future = clmagic.build_async(f"#warning {os.getpid()}\n__kernel void k(__global int *x) {{ *x = 2.5; }}")
    written = 0
    while not waiting.for_all([future], 0.002):
        written += os.write(2, b".")
    for _ in range(2):
        future.result().kernels["k"].over(1)(np.zeros(1, np.int32))
    assert capfd.readouterr().err == "." * written
