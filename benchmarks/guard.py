"""What the guard costs, with a warm worker: on a small launch, on a large one, and to get out of a loop."""

from __future__ import annotations

import os
import signal
import statistics
import sys
import threading
import time

import numpy as np
from harness import ADD, arguments, choose, race, show, verdict

import clmagic

ENDLESS = "__kernel void spin(volatile __global float *x) { while (*x == 0); }"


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
    if device.kind == "cpu":  # a GPU may be shared, or drive a screen
        delay = statistics.median(interrupt_delay() for _ in range(3))
        met.append(verdict("milliseconds from an interrupt to the prompt", delay * 1e3, at_most=1000))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
