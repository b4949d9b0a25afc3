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

    def pyopencl_with_temporaries() -> None:
        for _ in range(STEPS // 2):
            temporary = pyopencl.array.zeros(queue, N, np.float32)
            raw(queue, (N,), None, their_state.data, temporary.data)
            raw(queue, (N,), None, temporary.data, their_state.data)
        queue.finish()

    def loop_with_temporaries() -> float:
        step = advance.over(N)
        for _ in range(STEPS // 2):
            temporary = ClArray.zeros(N)
            step(state, temporary)
            run = step(temporary, state)
        return run.wall

    their_state, state = pyopencl.array.to_device(queue, start), ClArray(start, fast=True)
    contenders = {
        "pyopencl": with_pyopencl,
        "a Python loop": loop,
        "repeat and swap": repeat,
        "pyopencl, with temporaries": pyopencl_with_temporaries,
        "a Python loop, with temporaries": loop_with_temporaries,
    }
    times = race(contenders, seconds=8)
    assert all(np.array_equal(theirs[0].get(), each.get()) for each in (looped[0], repeated[0], state, their_state))
    show(times)
    raw_time, looped_time, repeated_time, raw_temporaries, temporaries = times.values()
    print(f"over pyopencl: {looped_time / raw_time:.2f}, and with temporaries {temporaries / raw_temporaries:.2f}")
    met = [
        verdict("microseconds that a Python loop adds to a launch", 1e6 * (looped_time - raw_time) / STEPS, at_most=23),
        verdict("repeat and swap over pyopencl", repeated_time / raw_time, at_most=1.1),
    ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
