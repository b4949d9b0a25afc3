"""What explaining one element of a tiled product costs: seconds, against a build and a launch, and memory."""

from __future__ import annotations

import secrets
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import arguments, choose, race, verdict

import clmagic
from clmagic import text

N, RECORD_BYTES = 1024, 128 << 20  # The record's bound is that of docs/values.md.
SOURCE = """__kernel void product(__global const float *A, __global const float *B, __global float *C) {
    __local float left[16][16], right[16][16];
    int x = get_local_id(0), y = get_local_id(1), column = COLUMN, row = get_global_id(1);
    float sum = 0 * FRESH;
    for (int start = 0; start < N; start += 16) {
        left[y][x] = A[row * N + start + x];
        right[y][x] = B[(start + y) * N + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    C[row * N + column] = sum;
}"""
COLUMNS = {"the source shows the writer": "get_global_id(0)", "a survey finds the writer": "N - 1 - get_global_id(0)"}


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def measure(name: str, column: str, aim: float) -> list[bool]:
    a, b = np.random.default_rng(0).random((2, N, N), np.float32)
    c = np.zeros_like(a)
    defines = {"N": N, "COLUMN": f"({column})", "FRESH": secrets.randbits(30)}  # No cache has this build.

    def first_launch() -> clmagic.Launch:
        launch = clmagic.build(SOURCE, defines=defines).kernels["product"].over((N, N), local=(16, 16))
        launch(a, b, c)
        return launch

    launch, peer = timed(first_launch)
    plain = race({"launch": lambda: launch(a, b, c)}, seconds=0, least=1)["launch"]
    replay = launch.replay(a, b, c)
    _, first = timed(lambda: str(replay.element("C", (3, 5))))
    _, same = timed(lambda: str(replay.element("C", (4, 6))))
    tracemalloc.start()
    found = launch.replay(a, b, c).element("C", (500, 700))
    assert np.isclose(found.value, c[500, 700], rtol=1e-5)
    assert found.inputs == {"A": list(range(500 * N, 501 * N)), "B": list(range(700, N * N, N))}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"\nWhere {name}:")
    rows = [
        ("a first build and launch", peer),
        ("a launch", plain),
        ("an element", first),
        ("another of its group", same),
    ]
    print(text.table([[f"  {what}", text.seconds(took), f"{took / peer:.2f}x"] for what, took in rows]))
    print(f"  {text.size(peak)} at most, beside arrays of {text.size(3 * a.nbytes)}")
    return [
        verdict("seconds for an element, with its build", first, at_most=aim),
        verdict("memory against the bound", peak / (RECORD_BYTES + 7 * a.nbytes), at_most=1),
    ]


def main() -> int:
    device = choose(arguments(__doc__).parse_args().device)
    aim = 1.0 if device.kind == "gpu" else 3.0
    return not all([met for name, column in COLUMNS.items() for met in measure(name, column, aim)])


if __name__ == "__main__":
    sys.exit(main())
