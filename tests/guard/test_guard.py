"""Wrong kernels in a real notebook kernel, on PoCL. Each fails its cell, and costs nothing else."""

import os
import signal
import time
import uuid

import numpy as np
import psutil
import pytest
from support import ADD, Notebook, kernel

import clmagic
from clmagic import KernelFault

STATE = (
    "x = np.arange(1000, dtype=np.float32); fast = clmagic.ClArray(x, fast=True); y = 'kept'; globals().pop('scale', 0)"
)
ENDLESS = "__kernel void spin(volatile __global float *x) { x[1] = 9; while (x[0] == 0); }"
RECURSIVE = (
    "int deep(__global volatile float *x, int n) { return x[0] < 0 ? 0 : deep(x, n + 1) / (1 + deep(x, n + 2)); }"
)

# flags, code before the kernel, its body, and what the error says
WRONG = {
    "one past the end": ("-g 1000", "", "x[i + 1] = 1;", "`scale` wrote `x[1000]`, but `x` has 1000 elements."),
    "one before the start": ("-g 1000", "", "x[i - 1] = 1;", "`scale` wrote `x[-1]`"),
    "read past the end": ("-g 1000", "", "x[i] = x[i + 1];", "`scale` read `x[1000]`"),
    "far past the end": ("-g 1", "", "x[0] = 5; x[1 << 24] = 1;", "`scale` wrote `x[16777216]`"),
    "rounded up": (
        "-g 1000 -l 64 --round-up",
        "",
        "x[i] *= 2;",
        "`scale` wrote `x[1000]`, but `x` has 1000 elements. The global size is 1024: add `if (i < n)`.",
    ),
    "a fast array": ("-g 1024 -a x=fast", "", "x[i] *= 2;", "`scale` wrote `x[1000]`"),
    "null pointer": ("-g 1", "", "x[1] = 5; *(__global float *)(size_t)x[0] = 1;", "null pointer"),
    "wild pointer": ("-g 1", "", "*(__global float *)(0x123456789000 + (size_t)x[0]) = 1;", "none of its arrays"),
    "divergent barrier": (
        "-g 1000 -l 100 --timeout 5",
        "",
        "if (get_local_id(0) == 0) barrier(CLK_LOCAL_MEM_FENCE); x[i] = 1;",
        "barrier",
    ),
    "recursion": ("-g 1", RECURSIVE, "x[1] = deep(x, 0);", "`deep` calls itself"),
    "huge private array": (
        "-g 1000 -l 100",
        "",
        "volatile float p[4000000]; for (int j = 0; j < 4000000; j += 999) p[j] = j; x[i] = p[i];",
        "private array `p`",
    ),
    "abort": ("-g 1", "", "x[1] = 5; __builtin_trap();", "`scale` crashed"),
    "endless loop": (
        "-g 1 --timeout 0.3",
        "",
        "x[1] = 5; while (((volatile __global float *)x)[0] == 0);",
        "timeout of 0.3 s",
    ),
}


def assert_nothing_was_lost(notebook):
    assert (
        notebook.value("np.array_equal(x, np.arange(1000)), np.array_equal(fast, x), y, 'scale' in dir()")
        == "True True kept False"
    )
    assert not notebook.run(f"%%cl -g 1000 -a a=x -a b=fast -o c --expect c=2*x --guard always\n{ADD}").error


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_kernel_fails_its_cell_and_nothing_else(notebook, case):
    flags, before, body, words = WRONG[case]
    notebook.run(STATE)
    source = (
        f"{before}\n__kernel void scale(__global float *x, __global float *y) {{ int i = get_global_id(0); {body} }}"
    )
    error = notebook.run(f"%%cl {flags} -o y\n{source}").error
    assert error.startswith("KernelFault") and words in error
    assert_nothing_was_lost(notebook)


def test_too_much_local_memory_is_refused_before_the_launch(notebook):
    notebook.run(STATE)
    source = (
        "__kernel void scale(__global float *x) { volatile __local float t[1 << 24]; t[(int)x[1]] = 1; x[0] = t[1]; }"
    )
    assert "LaunchError: `scale` needs 67,108,864 bytes" in notebook.run(f"%%cl -g 1\n{source}").error
    assert_nothing_was_lost(notebook)


def workers_of(notebook):
    return psutil.Process(int(notebook.value("__import__('os').getpid()"))).children()


def start_spinning(notebook, flags="", process=None):
    """Start an endless kernel, and return once it has been running for a while."""
    notebook.run(f"{STATE}\nget_ipython().run_cell_magic('cl', '-g 1 -a x=x+1 {flags}', {ENDLESS!r})")
    process = process or workers_of(notebook)[-1]
    used = process.cpu_times().user
    request = notebook.start(f"%%cl -g 1 {flags}\n{ENDLESS}")
    while process.cpu_times().user < used + 0.5:
        time.sleep(0.02)
    return request, process


def test_an_interrupt_ends_an_endless_loop(notebook):
    request, worker = start_spinning(notebook, "--guard always")
    notebook.manager.interrupt_kernel()
    assert notebook.collect(request).traceback == "KeyboardInterrupt: The cell was stopped."
    assert not psutil.wait_procs([worker], timeout=30)[1]
    assert_nothing_was_lost(notebook)


def test_an_unguarded_endless_loop_can_be_left_and_says_what_remains():
    with Notebook() as notebook:
        itself = psutil.Process(int(notebook.value("__import__('os').getpid()")))
        request, _ = start_spinning(notebook, "--guard never", itself)
        notebook.manager.interrupt_kernel()
        assert notebook.collect(request).error.startswith("KeyboardInterrupt")
        assert "still running" in notebook.run(f"%%cl -g 8 -a a=x -a b=x -o c --guard never\n{ADD}").error
        assert not notebook.run(f"%%cl -g 8 -a a=x -a b=x -o c --guard always\n{ADD}").error


def test_the_worker_dies_with_the_notebook_and_leaves_no_shared_memory():
    before = set(os.listdir("/dev/shm"))
    with Notebook() as notebook:
        _, worker = start_spinning(notebook, "--guard always")
        worker.parent().send_signal(signal.SIGKILL)
        deadline = time.monotonic() + 30
        while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.02)
    assert not [name for name in set(os.listdir("/dev/shm")) - before if "clmagic" in name or "psm" in name]


@pytest.mark.parametrize(("body", "index"), [("x[i + 1] = 1;", 1000), ("x[i - 1] += 1;", -1)])
def test_nearby_writes_are_caught_on_every_device(device, body, index):
    x = np.zeros(1000, np.float32)
    with pytest.raises(KernelFault) as caught:
        kernel("__global float *x", f'if (!i) printf("started\\n"); {body}').over(1000)(x)
    fault = caught.value
    assert (fault.kernel, fault.argument, fault.index, fault.access) == ("k", "x", index, "write")
    assert not x.any()


def test_a_write_just_past_a_vector_aligned_array_is_caught():
    k = kernel("__global float *x", "((__global float4 *)x)[i] = 1;")
    with pytest.raises(KernelFault, match="wrote `x\\[10\\]`"):
        k.over(3)(np.zeros(10, np.float32))


def test_correct_kernels_at_the_edge_of_their_arrays_raise_no_alarm(device):
    k = kernel(
        "__global const float *a, __global float *b, __global const uchar *c, __global int *n, __global half *h",
        """__local float t[3];
           event_t copied = async_work_group_copy(t, a + 12, 3, 0);
           wait_group_events(1, &copied);
           vstore3(vload3(i, a) + convert_float3(vload3(i, c)) + vload_half3(i, h) + t[2], i, b);
           atomic_inc(n);""",
    )
    a, b, n = np.arange(15, dtype="f4"), np.zeros(15, "f4"), np.zeros(1, "i4")
    k.over(5, local=5, guard="always")(a, b, np.ones(15, "u1"), n, np.ones(15, "f2"))
    assert np.array_equal(b, a + 16) and n[0] == 5


def test_a_write_through_a_cast_to_a_const_array_is_caught():
    with pytest.raises(KernelFault, match="`x` is `const`"):
        kernel("__global const float *x", "((__global float *)x)[3] = 1;").over(1)(np.zeros(8, np.float32))


def test_a_fault_in_a_chain_names_its_kernel(device):
    clmagic.build("""__kernel void good(__global int *x) { x[get_global_id(0)] = 1; }
                     __kernel void bad(__global int *y) { y[get_global_id(0) + 1] = 2; }""")
    x = clmagic.ClArray.zeros(8, np.int32)
    with pytest.raises(KernelFault, match="`bad` wrote `y\\[8\\]`"):
        x.compute("good bad good", 8)
    assert not x.any()


def test_auto_guards_what_is_new():
    k = kernel("__global float *x, int n, float f", f"x[i] += 1; // {uuid.uuid4()}\n")
    x = np.zeros(8, np.float32)
    assert k.over(4)(x, 1, 0.5).guarded
    assert not k.over(4)(x, 1, 0.7).guarded
    assert k.over(4)(x, 2, 0.5).guarded
    assert k.over(8)(x, 2, 0.5).guarded
    assert k.over(4)(x[:4], 2, 0.5).guarded
    assert sum(k.over(4)(x, n, 0.5).guarded for n in range(10, 110)) == 3
    assert k.over(4, timeout=60)(x, 1, 0.5).guarded
    assert x[0] == 106


def test_a_launch_that_faulted_stays_guarded():
    launch = kernel("__global float *x", "x[i] = 2;").over(9)
    for _ in range(5):
        with pytest.raises(KernelFault):
            launch(np.zeros(8, np.float32))


def test_past_the_size_limit_auto_says_so_and_always_refuses():
    clmagic.settings.guard_limit = 1024
    k, x = kernel("__global float *x", "x[i] = 3;"), np.zeros(512, np.float32)
    with pytest.raises(clmagic.LaunchError, match="2 KiB, and the guard's limit is 1 KiB"):
        k.over(512, guard="always")(x)
    run = k.over(512)(x)
    assert not run.guarded and "Not guarded" in run.notes[0] and (x == 3).all()


def test_a_timeout_works_on_a_device_that_runs_kernels_as_they_are_enqueued():
    with Notebook(POCL_DEVICES="basic") as notebook:
        notebook.run(STATE)
        assert "timeout of 1 s" in notebook.run(f"%%cl -g 1 --timeout 1\n{ENDLESS}").error
