"""What differs between operating systems: processes, paths, encodings and open files. CI runs it under Wine too."""

import contextlib
import os
import subprocess
import sys
import time
import venv

import numpy as np
import psutil
import pytest
from support import Notebook, kernel

import clmagic

ODD = "Zoë's 名 files"
RISK = "if (x[0] < 0) __builtin_trap();"  # Checks do not cover this, so its kernel runs in a worker.


def python(*arguments, executable=sys.executable, **variables):
    done = subprocess.run([executable, *arguments], env=os.environ | variables, capture_output=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.decode("ascii").splitlines()


@pytest.mark.parametrize("risk", ["", RISK], ids=["here", "in a worker"])
def test_printf_and_results_come_back_as_arrays_grow(risk):
    k = kernel("__global int *x", f'{risk} x[i] += 10; if (!i) printf("first %d\\n", x[0]);')
    for size in (1, 100_000, 7):
        run = k.over(size)(x := np.arange(size, dtype="i4"))
        assert (run.printed, run.isolated) == ("first 10\n", bool(risk))
        assert np.array_equal(x, np.arange(size) + 10)


def test_a_crash_is_named_and_the_next_launch_runs():
    launch, x = kernel("__global int *x", "x[1] = 5; if (x[0]) __builtin_trap();").over(1), np.ones(2, "i4")
    with pytest.raises(clmagic.KernelFault, match="`k` crashed: .*(SIGILL|SIGTRAP|an illegal instruction)"):
        launch(x)
    assert x.tolist() == [1, 1]
    x[0] = 0
    assert launch(x).isolated and x[1] == 5


WITH_HEADERS = """
import pathlib, sys, clmagic, numpy as np
k = clmagic.build(pathlib.Path(sys.argv[1], "k.cl")).kernels["k"]
k.over(1)(x := np.zeros(1, "i4"))
print(x[0], (clmagic.DeviceArray(x) + 1).get()[0])
"""


def test_headers_and_temporary_files_in_folders_with_spaces_and_accents(tmp_path):
    folder, temporary = tmp_path / "Zoë Smith", tmp_path / ("Zoë Temp" if sys.platform == "win32" else "Zoë")
    for each in (folder / "sub", temporary):
        each.mkdir(parents=True)
    (folder / "sub" / "a.h").write_text("#define A 3")
    (folder / "b.h").write_text("#define B 4")
    (folder / "k.cl").write_text(
        '#include "sub\\a.h"\n#define NAME "b.h"\n#include NAME\n__kernel void k(__global int *x) { *x = A + B; }'
    )
    assert python("-c", WITH_HEADERS, folder, **dict.fromkeys(("TMPDIR", "TEMP"), str(temporary))) == ["7 8"]
    assert not list(temporary.glob("clmagic-*"))


def test_the_commands_print_in_any_encoding(tmp_path):
    said = python("-m", "clmagic", "lessons", tmp_path / ODD, PYTHONIOENCODING="ascii")
    assert "Zo\\xeb's \\u540d files" in said[0] and (tmp_path / ODD / "01_first_kernel.ipynb").exists()
    said = python("-m", "clmagic", "doctor", PYTHONIOENCODING="ascii", CLMAGIC_NOTE=ODD)
    assert any("built and ran a kernel" in line for line in said)


def test_a_worker_in_a_virtual_environment_is_the_process_that_does_the_work(tmp_path):
    """Its processor time is what limits a build."""
    venv.create(tmp_path / "env")
    code = (
        "import os, sysconfig; from clmagic.worker.process import Worker; worker = Worker()\n"
        "print(worker.call(os.getpid) == worker.process.pid, worker.cpu_seconds() > 0.05)\n"
        "print(worker.call(sysconfig.get_path, 'purelib') == sysconfig.get_path('purelib'))"
    )
    executable = tmp_path / "env" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    paths = os.pathsep.join([*map(os.path.abspath, sys.path), os.path.dirname(clmagic.__path__[0])])
    assert python("-c", code, executable=executable, PYTHONPATH=paths) == ["True True", "True"]


def start_spinning(notebook, risk):
    """Start an endless kernel, and return once the cell says that it runs."""
    source = f"__kernel void spin(volatile __global int *x) {{ {risk} x[1] = 9; while (x[0] == 0); }}"
    assert not notebook.run(f"%%cl -g 1 -a x=x+1\n{source}").error
    request = notebook.start(f"%%cl -g 1\n{source}")
    while "spin is still running" not in str(notebook.client.get_iopub_msg(timeout=120)["content"].get("data")):
        pass
    return request


def test_stop_ends_a_kernel_here_and_in_a_worker_and_no_worker_outlives_the_notebook():
    with Notebook() as notebook:
        notebook.run("import os; x = np.zeros(2, 'i4')")
        python_itself = psutil.Process(int(notebook.value("os.getpid()")))
        for risk, words in (("", "`spin` was stopped in the loop on line 2"), (RISK, "`spin` was stopped.")):
            request = start_spinning(notebook, risk)
            notebook.manager.interrupt_kernel()
            assert notebook.collect(request).error.startswith(f"KeyboardInterrupt: {words}")
            assert notebook.value("x.tolist()") == "[0, 0]"
        start_spinning(notebook, RISK)
        workers = python_itself.children()
        python_itself.kill()
        deadline = time.monotonic() + 30
        while any(map(is_alive, workers)):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert workers


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
