"""1,000 launches of 1,024 work-items on data that stays on the device, beside raw pyopencl."""

from __future__ import annotations

import sys

import numpy as np
import pyopencl as cl
import pyopencl.array
from harness import arguments, choose, race, show, verdict

import clmagic
from clmagic import ClArray

N, STEPS = 1024, 1000
SOURCE = """__kernel void advance(__global const float *old, __global float *next) {
    size_t i = get_global_id(0);
    next[i] = old[i] + 1;
}"""


def main() -> int:
    choose(arguments(__doc__).parse_args().device)
    start = np.random.default_rng(0).integers(0, 100, N).astype(np.float32)
    queue = cl.CommandQueue(clmagic.current().context)  # with no profiling, which clmagic pays for
    raw = cl.Program(queue.context, SOURCE).build().advance
    theirs = [pyopencl.array.to_device(queue, start) for _ in range(2)]
    looped, repeated = ([ClArray(start, fast=True) for _ in range(2)] for _ in range(2))
    advance = clmagic.build(SOURCE).kernels["advance"]

    def with_pyopencl() -> None:
        old, new = (array.data for array in theirs)
        for _ in range(STEPS):
            raw(queue, (N,), None, old, new)
            old, new = new, old
        queue.finish()

    def loop() -> float:
        step, (old, new) = advance.over(N), looped
        for _ in range(STEPS):
            run = step(old, new)
            old, new = new, old
        return run.wall

    def repeat() -> float:
        return advance.over(N, repeat=STEPS, swap=("old", "next"))(*repeated).wall

    times = race({"pyopencl": with_pyopencl, "a Python loop": loop, "repeat and swap": repeat}, seconds=10)
    assert np.array_equal(theirs[0].get(), looped[0]) and np.array_equal(looped[0], repeated[0])
    show(times)
    met = [
        verdict("a Python loop over pyopencl", times["a Python loop"] / times["pyopencl"], at_most=2),
        verdict("repeat and swap over pyopencl", times["repeat and swap"] / times["pyopencl"], at_most=1.1),
    ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
