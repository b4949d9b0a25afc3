"""Wrong kernels in a real notebook kernel. Each fails its cell, on its line, and costs nothing else."""

import os
import signal
import time

import psutil
import pytest
from support import ADD, Notebook, intel_environment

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
    "rounded up": ("-g 1000 -l 64 --round-up", "", "x[i] *= 2;", "The global size is 1024: add `if (i < n)`."),
    "a fast array": ("-g 1024 -a x=fast", "", "x[i] *= 2;", "`scale` wrote `x[1000]`"),
    "null pointer": ("-g 1", "", "x[1] = 5; *(__global float *)(size_t)x[0] = 1;", "null pointer"),
    "wild pointer": ("-g 1", "", "*(__global float *)(0x123456789000 + (size_t)x[0]) = 1;", "none of its arrays"),
    "divergent barrier": (
        "-g 1000 -l 100 --timeout 5",
        "",
        "if (get_local_id(0) == 0) barrier(CLK_LOCAL_MEM_FENCE); x[i + 1] = 1;",
        "Only some work-items of a group reach the `barrier` on line 3",
    ),
    "recursion": ("-g 1", RECURSIVE, "x[1] = deep(x, 0);", "`deep` calls itself"),
    "huge private array": (
        "-g 1000 -l 100",
        "",
        "volatile float p[4000000]; for (int j = 0; j < 4000000; j += 999) p[j] = j; x[i] = p[i];",
        "private array is `p`",
    ),
    "abort": ("-g 1", "", "x[1] = 5; __builtin_trap();", "`scale` crashed"),
    "endless loop": (
        "-g 1 --timeout 0.3",
        "",
        "x[1] = 5; while (((volatile __global float *)x)[0] == 0);",
        "timeout of 0.3 s",
    ),
}


def assert_nothing_was_lost(notebook, is_bound=False):
    """The kernel `scale` is bound if it built, though its launch failed."""
    assert (
        notebook.value("np.array_equal(x, np.arange(1000)), np.array_equal(fast, x), y, 'scale' in dir()")
        == f"True True kept {is_bound}"
    )
    assert not notebook.run(f"%%cl -g 1000 -a a=x -a b=fast -o c --expect c=2*x --guard always\n{ADD}").error


@pytest.mark.parametrize("case", WRONG)
@pytest.mark.pocl
def test_a_wrong_kernel_fails_its_cell_and_nothing_else(notebook, case):
    flags, before, body, words = WRONG[case]
    notebook.run(STATE)
    source = (
        f"{before}\n__kernel void scale(__global float *x, __global float *y) {{ int i = get_global_id(0); {body} }}"
    )
    error = notebook.run(f"%%cl {flags} -o y\n{source}").error
    assert error.startswith("KernelFault") and words in error
    assert_nothing_was_lost(notebook, is_bound=True)


def test_too_much_local_memory_is_refused_before_the_launch(notebook):
    notebook.run(STATE)
    source = (
        "__kernel void scale(__global float *x) { volatile __local float t[1 << 24]; t[(int)x[1]] = 1; x[0] = t[1]; }"
    )
    assert "LaunchError: `scale` needs 67,108,864 bytes" in notebook.run(f"%%cl -g 1\n{source}").error
    assert_nothing_was_lost(notebook, is_bound=True)


# Each line goes wrong if its own element of `at` is 99.
SLIPS = """__kernel void slips(__global const int *at, __global const int *x, __global volatile int *y) {
    __local int shared[4];
    int own[4] = {0}, i = get_global_id(0);
    y[i] = x[at[0]];
    y[i + at[1]] += 1;
    shared[i + at[2]] = 1;
    own[at[3]] = shared[i];
    while (at[4] == 99) y[i] += own[0];
}"""
FOUND = ["read `x[99]`", "wrote `y[99]`", "wrote `shared[99]`", "wrote `own[99]`", "was stopped"]
CALLERS = {
    "a cell": f"%%cl -g 4 -l 4 -a at=bad\n{SLIPS}",
    "a loop": "at = clmagic.ClArray.zeros(5, 'i4')\n"
    "for turn in range(40):\n"
    "    if turn == 30:\n"
    "        at[:] = bad\n"
    "    slips.over(4, local=4)(at, fast_x, fast_y)\n"
    "fast_y.get()",
    "a callback": "slider.value += 1",
}


@pytest.fixture(scope="module", params=["PoCL", "Intel"])
def on_each_driver(request):
    with Notebook(**(intel_environment() if request.param == "Intel" else {})) as notebook:
        assert request.param.replace("PoCL", "Portable") in notebook.value("clmagic.current().device.platform")
        yield notebook


def until_it_runs(notebook, cell):
    """Start a cell, and return once its process has been busy for a while."""
    process = notebook.process()
    used, request = process.cpu_times().user, notebook.start(cell)
    while process.cpu_times().user < used + 0.5:
        time.sleep(0.02)
    return request


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.pocl
def test_each_slip_shows_its_line_also_after_a_good_run(on_each_driver, caller):
    notebook = on_each_driver
    notebook.run(f"%%cl\n{SLIPS}")
    notebook.run(
        "import ipywidgets; bad, x, y = np.zeros(5, 'i4'), np.zeros(4, 'i4'), np.zeros(4, 'i4')\n"
        "fast_x, fast_y = clmagic.ClArray(x, fast=True), clmagic.ClArray(y, fast=True)\n"
        "slider = ipywidgets.IntSlider(); slider.observe(lambda _: slips.over(4, local=4)(bad, x, y), 'value')"
    )
    for slip in (0, None, 0, 1, 2, 3, None, 4, None):
        notebook.run(f"bad = np.int32(np.arange(5) == {slip}) * 99; y[:] = 7")
        if slip == 4:
            request = until_it_runs(notebook, CALLERS[caller])
            notebook.manager.interrupt_kernel()
            output = notebook.collect(request)
        else:
            output = notebook.run(CALLERS[caller])
        if slip is None:
            assert not output.error
        else:
            assert f"`slips` {FOUND[slip]}" in output.error and f"\n{slip + 5:>5} | " in output.error
            assert notebook.value("y.tolist()") == "[7, 7, 7, 7]"


def test_a_long_cell_says_that_it_is_running_and_an_interrupt_names_the_loop(notebook):
    notebook.run(STATE)
    request = notebook.start(f"%%cl -g 1\n{ENDLESS}")
    while "spin is still running" not in str(notebook.client.get_iopub_msg(timeout=60)["content"].get("data")):
        pass
    until = time.monotonic() + 60
    while notebook.process().cpu_percent(0.2) < 20 and time.monotonic() < until:  # it may still be compiling
        pass
    notebook.manager.interrupt_kernel()
    shown = notebook.collect(request).traceback
    assert shown.startswith("KeyboardInterrupt: `spin` was stopped in the loop on line 2.")
    assert shown.endswith("No array was changed.")
    assert_nothing_was_lost(notebook)


def test_an_unguarded_endless_loop_can_be_left_and_says_what_remains():
    with Notebook() as notebook:
        notebook.run(f"{STATE}\nget_ipython().run_cell_magic('cl', '-g 1 -a x=x+1 --guard never', {ENDLESS!r})")
        request = until_it_runs(notebook, f"%%cl -g 1 --guard never\n{ENDLESS}")
        notebook.manager.interrupt_kernel()
        assert notebook.collect(request).error.startswith("KeyboardInterrupt")
        good = f"%%cl -g 8 -a a=x -a b=x -o c --expect c=2*x[:8] --guard MODE\n{ADD}"
        assert "still running" in notebook.run(good.replace("MODE", "never")).error
        assert "cannot be stopped" in notebook.run("%cl_device --reset").error
        assert [notebook.run(good.replace("MODE", mode)).error for mode in ("always", "auto", "auto")] == [""] * 3


@pytest.mark.pocl
def test_an_interrupt_while_the_driver_links_aborts_nothing(tmp_path):
    with Notebook(POCL_CACHE_DIR=str(tmp_path)) as notebook:
        notebook.run("%%cl\n__kernel void k(__global float *y) { y[get_global_id(0)] = 1; }")
        notebook.run("y, sizes = np.zeros(4096, 'f4'), iter(range(1, 4096))")
        for turn, mode in enumerate(("never", "never", "never", "auto")):
            begun = tmp_path / f"begun {turn}"  # before that, a linker is the last cell's, and an interrupt is ignored
            request = notebook.start(f"open({str(begun)!r}, 'w').close()\nfor n in sizes: k.over(n, guard={mode!r})(y)")
            while not (begun.exists() and any(map(is_linker, notebook.process().children(recursive=True)))):
                pass
            notebook.manager.interrupt_kernel()
            assert notebook.collect(request, 60).error.startswith("KeyboardInterrupt")
        assert not notebook.run("k.over(4096)(y)").error
        assert notebook.value("y.sum()") == "4096.0"


def is_linker(process):
    try:
        return process.name().startswith("ld")
    except psutil.Error:
        return False


ISOLATED = ENDLESS.replace("x[1] = 9;", "if (x[1] < 0) __builtin_trap();")


def spin_in_a_worker(notebook):
    """Start an endless kernel that checks do not cover, and return once it has been running for a while."""
    notebook.run(f"{STATE}\nget_ipython().run_cell_magic('cl', '-g 1 -a x=x+1', {ISOLATED!r})")
    used = {worker: worker.cpu_times().user for worker in notebook.process().children()}
    request = notebook.start(f"%%cl -g 1\n{ISOLATED}")
    while not (busy := [worker for worker in used if worker.cpu_times().user > used[worker] + 0.5]):
        time.sleep(0.02)
    return request, busy[0]


def test_an_interrupt_ends_a_worker(notebook):
    request, worker = spin_in_a_worker(notebook)
    notebook.manager.interrupt_kernel()
    assert notebook.collect(request).traceback == "KeyboardInterrupt: `spin` was stopped.\nNo array was changed."
    assert not psutil.wait_procs([worker], timeout=30)[1]
    assert_nothing_was_lost(notebook)


def test_a_killed_worker_is_named_as_such(notebook):
    request, worker = spin_in_a_worker(notebook)
    worker.kill()
    assert notebook.collect(request).error.startswith("DeviceError: The guard's worker was killed (SIGKILL)")
    assert_nothing_was_lost(notebook)


def test_the_worker_dies_with_the_notebook_and_leaves_no_shared_memory():
    before = set(os.listdir("/dev/shm"))
    with Notebook() as notebook:
        _, worker = spin_in_a_worker(notebook)
        worker.parent().send_signal(signal.SIGKILL)
        deadline = time.monotonic() + 30
        while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.02)
    assert not [name for name in set(os.listdir("/dev/shm")) - before if "clmagic" in name or "psm" in name]


def test_a_timeout_works_on_a_device_that_runs_kernels_as_they_are_enqueued():
    with Notebook(POCL_DEVICES="basic") as notebook:
        notebook.run(STATE)
        assert "timeout of 1 s" in notebook.run(f"%%cl -g 1 --timeout 1\n{ENDLESS}").error
