"""Loading the extension, and running an unchanged cell again, beside pyopencl's own extension."""

from __future__ import annotations

import contextlib
import io
import statistics
import subprocess
import sys

import numpy as np
from harness import ADD, arguments, choose, race, show, verdict
from IPython.core.interactiveshell import InteractiveShell

LOAD = """
import time, IPython
shell = IPython.InteractiveShell.instance()
start = time.perf_counter()
shell.run_line_magic("load_ext", "{}")
print(time.perf_counter() - start)
"""
SETUP = """
%load_ext clmagic
%load_ext pyopencl.ipython_ext
import numpy as np, clmagic
from pyopencl.array import empty_like, to_device
a, b = np.random.default_rng(0).random((2, 1024), dtype=np.float32)
ctx, queue = clmagic.current().context, clmagic.current().queue
"""
LAUNCH = """
x, y = to_device(queue, a), to_device(queue, b)
z = empty_like(x)
theirs(queue, a.shape, None, x.data, y.data, z.data)
d = z.get()
"""


def loading() -> dict[str, float]:
    samples: dict[str, list[float]] = {"pyopencl.ipython_ext": [], "clmagic": []}
    for _ in range(7):
        for name, times in samples.items():
            times.append(float(subprocess.check_output([sys.executable, "-c", LOAD.format(name)])))
    return {f"%load_ext {name}": statistics.median(times) for name, times in samples.items()}


def rerunning() -> dict[str, float]:
    shell = InteractiveShell.instance()
    shell.run_cell(SETUP).raise_error()
    launch = compile(LAUNCH, "<launch>", "exec")

    def theirs() -> None:
        shell.run_cell_magic("cl_kernel", "", ADD.replace("add", "theirs"))
        exec(launch, shell.user_ns)

    with contextlib.redirect_stdout(io.StringIO()):
        times = race(
            {"%%cl_kernel and a launch": theirs, "%%cl": lambda: shell.run_cell_magic("cl", "-g a.size -o c", ADD)}
        )
    names = shell.user_ns
    assert np.array_equal(names["c"], names["a"] + names["b"]) and np.array_equal(names["c"], names["d"])
    return times


def main() -> int:
    device = choose(arguments(__doc__).parse_args().device)
    met = []
    for what, times, target in (("loading", loading(), 1), ("running again", rerunning(), 5)):
        show(times)
        theirs, ours = times.values()
        met.append(verdict(f"speed-up of {what}", theirs / ours, at_least=target) or device.kind != "cpu")
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
