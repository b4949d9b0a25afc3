"""What the guard costs: on first launches, on repeats, in a loop, and to stop."""

from __future__ import annotations

import functools
import os
import signal
import statistics
import sys
import threading
import time

import numpy as np
import pyopencl as cl
import pyopencl.array
from harness import ADD, arguments, choose, race, show, verdict

import clmagic
from clmagic import ClArray

ENDLESS = "__kernel void spin(volatile __global float *x) { while (*x == 0); }"
BITONIC = """__kernel void exchange(__global float *x, int j, int k) {
    int i = get_global_id(0), other = i ^ j;
    if (other > i) {
        float a = x[i], b = x[other];
        if ((a > b) == !(i & k)) {
            x[i] = b;
            x[other] = a;
        }
    }
}"""


def added_time(n: int) -> tuple[float, float]:
    """The guard's extra seconds, and those of copying each array in and the result out, once."""
    a, b, c = np.random.default_rng(0).random((3, n), dtype=np.float32)
    add, spare = clmagic.build(ADD).kernels["add"], np.ones((3, n), np.float32)

    def copies() -> None:
        spare[0], spare[1], spare[2] = a, b, c
        c[:] = spare[2]

    launches = {mode: lambda mode=mode: add.over(n, guard=mode)(a, b, c) for mode in ("never", "always")}
    times = race({"one copy each way": copies, **{f"guard {mode}": call for mode, call in launches.items()}})
    assert np.array_equal(c, a + b)
    print(f"{n:,} elements")
    show(times)
    return times["guard always"] - times["guard never"], times["one copy each way"]


def repeats() -> float:
    """A launch that has passed, over the same with no guard."""
    a, b, c = (ClArray(row, fast=True) for row in np.random.default_rng(0).random((3, 1024), dtype=np.float32))
    add = clmagic.build(ADD).kernels["add"]

    def loop(mode: str) -> float:
        launch = add.over(1024, guard=mode)
        for _ in range(1000):
            run = launch(a, b, c)
        return run.wall

    times = race({f"1,000 repeats, guard {mode}": functools.partial(loop, mode) for mode in ("never", "auto")})
    assert np.array_equal(c, a + b)
    show(times)
    never, auto = times.values()
    return auto / never


def sorting() -> float:
    """A bitonic sort as a Python loop, whose data steers it, so that every launch is checked. Over pyopencl's."""
    start = np.random.default_rng(0).random(1 << 16, dtype=np.float32)
    stages = [(1 << j, 1 << k) for k in range(1, 17) for j in reversed(range(k))]
    queue = cl.CommandQueue(clmagic.current().context)
    raw, theirs = cl.Program(queue.context, BITONIC).build().exchange, pyopencl.array.to_device(queue, start)
    exchange, ours = clmagic.build(BITONIC).kernels["exchange"], ClArray(start, fast=True)
    results = {}

    def with_pyopencl() -> None:
        theirs.set(start)
        for j, k in stages:
            raw(queue, start.shape, None, theirs.data, np.int32(j), np.int32(k))
        results["pyopencl"] = theirs.get()

    def with_clmagic() -> None:
        ours[:] = start
        for j, k in stages:
            exchange.over(start.size)(ours, j, k)
        results["clmagic"] = ours.get()

    times = race({f"{len(stages)} launches, pyopencl": with_pyopencl, "clmagic": with_clmagic}, seconds=4)
    assert all(np.array_equal(result, np.sort(start)) for result in results.values())
    show(times)
    peer, mine = times.values()
    return mine / peer


def interrupt_delay() -> float:
    spin = clmagic.build(ENDLESS).kernels["spin"].over(1, guard="always")
    spin(np.ones(1, np.float32))
    start = time.perf_counter()
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        spin(np.zeros(1, np.float32))
    except KeyboardInterrupt:
        return time.perf_counter() - start - 1
    raise AssertionError("the endless kernel ended")


def main() -> int:
    device = choose(arguments(__doc__).parse_args().device)
    met = [verdict("milliseconds added to a small launch", added_time(1024)[0] * 1e3, at_most=5)]
    added, copies = added_time(1 << 25)
    met.append(verdict("time added to a large launch, over one copy each way", added / copies, at_most=1))
    on_cpu = device.kind == "cpu"
    met.append(verdict("a repeat of a launch that passed, over no guard", repeats(), at_most=1.05))
    met.append(verdict("a bitonic sort, over pyopencl", sorting(), at_most=2.5 if on_cpu else 1.5))
    if on_cpu:  # a GPU may be shared, or drive a screen
        delay = statistics.median(interrupt_delay() for _ in range(3))
        met.append(verdict("milliseconds from an interrupt to the prompt", delay * 1e3, at_most=1000))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
