"""From a source that no cache knows to its result, beside pyopencl's build and launch of the same source.

Each row's result is compared with pyopencl's. Name some rows to run only those.
"""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array
from harness import arguments, choose, verdict
from IPython.core.interactiveshell import InteractiveShell

import clmagic
from clmagic import text

SIZE, GROUP = 1024, 64
HEAD = """#define MAX(a, b) ((a) > (b) ? (a) : (b))
__kernel void NAME(__global const float *x, __global const int *to, __global float *y) {
    int i = get_global_id(0), l = get_local_id(0);
"""
HALVING = f"""__local float sums[{GROUP}];
    sums[l] = x[i];
    for (int stride = {GROUP} / 2; stride > 0; stride /= 2) {{
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l < stride) sums[l] += sums[l + stride];
    }}
    if (l == 0) y[get_group_id(0)] = sums[0];"""
FIRST_CELL = """
import time, IPython, numpy as np
shell = IPython.InteractiveShell.instance()
shell.user_ns.update(x=np.ones({size}, "f4"), to=np.zeros({size}, "i4"), y=np.zeros({size}, "f4"))
start = time.perf_counter()
for cell in {cells!r}:
    shell.run_cell(cell).raise_error()
seconds = time.perf_counter() - start
assert (shell.user_ns["y"] == 3).all()
print(seconds)
"""
THEIR_SETUP = """import pyopencl as cl, pyopencl.array
ctx = cl.Context([cl.get_platforms()[{}].get_devices()[{}]])
queue = cl.CommandQueue(ctx)"""
THEIR_LAUNCH = """there = [pyopencl.array.to_device(queue, each) for each in (x, to, y)]
NAME(queue, x.shape, None, *[each.data for each in there])
y = there[2].get()"""
serials = itertools.count(time.time_ns())


class Row(NamedTuple):
    """`aim` is the most times pyopencl's time that it should take. Under guard="always", nothing is proved."""

    body: str
    aim: float | None
    guard: str = "auto"


def added(terms: list[str]) -> str:
    return "float sum = 0;\n" + "".join(f"    sum += {term};\n" for term in terms) + "    y[i] = sum;"


def nested_max(element: str) -> str:
    return f"y[i] = {functools.reduce(lambda a, b: f'MAX({a}, {b})', [element.format(n) for n in range(9)])};"


ROWS = {
    "map": Row("y[i] = 2 * x[i] + 1;", 1.25),
    "halving": Row(HALVING, 1.5),
    "halving-checked": Row(HALVING, 2.5, "always"),
    "gathers": Row(added([f"x[to[i + {n}]]" for n in range(200)]), 3),
    "max": Row(nested_max("x[i + {}]"), 4),
    "max-checked": Row(nested_max("x[i + {}]"), 4, "always"),
    "100-checked": Row(added([f"x[i + {n}]" for n in range(100)]), None, "always"),
    "1000-checked": Row(added([f"x[i + {n}]" for n in range(1000)]), None, "always"),
}


def unseen(body: str) -> tuple[str, str]:
    """A kernel's name that no driver's cache has met, and its source."""
    name = f"k{next(serials)}"
    return name, f"{HEAD.replace('NAME', name)}    {body}\n}}"


def edits(row: Row, turns: int, shell: InteractiveShell) -> dict[str, float]:
    rng, queue = np.random.default_rng(0), cl.CommandQueue(clmagic.current().context)
    x, to = rng.random(2 * SIZE, dtype=np.float32), rng.integers(0, SIZE, 2 * SIZE, np.int32)

    def by_hand(name: str, source: str, y: np.ndarray) -> None:
        there = [pyopencl.array.to_device(queue, each) for each in (x, to, y)]
        kernel = cl.Kernel(cl.Program(queue.context, source).build(cache_dir=False), name)
        kernel.set_args(*[each.data for each in there])
        cl.enqueue_nd_range_kernel(queue, kernel, (SIZE,), (GROUP,))
        there[2].get(ary=y)

    def from_python(name: str, source: str, y: np.ndarray) -> None:
        clmagic.build(source).kernels[name].over(SIZE, local=GROUP, guard=row.guard)(x, to, y)

    def in_a_cell(_: str, source: str, y: np.ndarray) -> None:
        shell.user_ns.update(x=x, to=to, y=y)
        with contextlib.redirect_stdout(io.StringIO()):
            shell.run_cell_magic("cl", f"-g {SIZE} -l {GROUP} --guard {row.guard}", source)

    ways = {"pyopencl": by_hand, "from Python": from_python, "in a cell": in_a_cell}
    samples: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(turns):
        results = np.zeros((len(ways), SIZE), np.float32)
        for (way, run), y in zip(ways.items(), results, strict=True):
            start = time.perf_counter()
            run(*unseen(row.body), y)
            samples[way].append(time.perf_counter() - start)
            clmagic.expect(y, results[0])
    return {way: statistics.median(times) for way, times in samples.items()}


def first_cell(turns: int, selector: str | None) -> dict[str, float]:
    """From `%load_ext` to a first result, each time in a new process."""
    device = clmagic.current().device.cl
    setup = THEIR_SETUP.format(cl.get_platforms().index(device.platform), device.platform.get_devices().index(device))
    ways = {
        "pyopencl": ["%load_ext pyopencl.ipython_ext", setup, "%%cl_kernel\nSOURCE", THEIR_LAUNCH],
        "in a cell": ["%load_ext clmagic", f"%%cl -g {SIZE}{f' -d {selector}' if selector else ''}\nSOURCE"],
    }
    samples: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(turns):
        for way, cells in ways.items():
            name, source = unseen(ROWS["map"].body)
            script = FIRST_CELL.format(
                size=SIZE, cells=[c.replace("NAME", name).replace("SOURCE", source) for c in cells]
            )
            samples[way].append(float(subprocess.check_output([sys.executable, "-c", script]).split()[-1]))
    return {way: statistics.median(times) for way, times in samples.items()}


def main() -> int:
    parser = arguments(__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of: first-cell, {', '.join(ROWS)}")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    choose(options.device)
    shell = InteractiveShell.instance()
    shell.run_cell("%load_ext clmagic").raise_error()
    edits(Row("y[i] = x[to[i]];", None), 1, shell)  # This starts the workers and their compilers.
    met = []
    for name in options.rows or ["first-cell", *ROWS]:
        if name == "first-cell":
            times, aim = first_cell(options.turns, options.device), 1.5
        else:
            times, aim = edits(ROWS[name], options.turns, shell), ROWS[name].aim
        print(f"{name}:", ", ".join(f"{way} {text.seconds(seconds)}" for way, seconds in times.items()), flush=True)
        theirs = times.pop("pyopencl")
        met += [
            verdict(f"{name} {way}, over pyopencl", each / theirs, at_most=aim) for way, each in times.items() if aim
        ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
