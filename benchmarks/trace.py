"""What tracing a million work-items costs: seconds, against the launch itself, and memory, against its bound."""

from __future__ import annotations

import sys
import time
import tracemalloc

import numpy as np
from harness import ADD, arguments, choose, race, verdict

import clmagic
from clmagic import text

N = 1024
BYTES_EACH, BYTES_BESIDES = 28, 160 << 20  # the bound of docs/tracing.md, besides copies of the written arrays
SOURCE = f"""{ADD}
__kernel void stencil(__global const float *a, __global const float *b, __global float *c) {{
    int x = get_global_id(0), y = get_global_id(1), i = y * N + x;
    if (x > 0 && y > 0 && x < N - 1 && y < N - 1)
        c[i] = a[i] + 0.2f * (a[i - 1] + a[i + 1] + a[i - N] + a[i + N] - 4 * a[i]);
}}
__kernel void reduction(__global const float *a, __global const float *b, __global float *c) {{
    __local float scratch[256];
    int l = get_local_id(0);
    scratch[l] = a[get_global_id(0)];
    for (int stride = 128; stride > 0; stride /= 2) {{
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l < stride) scratch[l] += scratch[l + stride];
    }}
    if (l == 0) c[get_group_id(0)] = scratch[0];
}}
__kernel void gather(__global const float *a, __global const float *b, __global float *c) {{
    c[get_global_id(0)] = b[(int)(a[get_global_id(0)] * N * N)];
}}
__kernel void tiled_product(__global const float *a, __global const float *b, __global float *c) {{
    __local float left[16][16], right[16][16];
    int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int start = 0; start < N; start += 16) {{
        left[y][x] = a[row * N + start + x];
        right[y][x] = b[(start + y) * N + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }}
    c[row * N + column] = sum;
}}"""
SQUARE = ("stencil", "tiled_product")


def main() -> bool:
    choose(arguments(__doc__).parse_args().device)
    arrays = np.random.default_rng(0).random((3, N, N), dtype=np.float32)
    rows, met = [["", "accesses", "first trace", "later", "launch", "ratio", "picture", "memory"]], []
    for name, kernel in clmagic.build(f"#define N {N}\n{SOURCE}").kernels.items():
        launch = kernel.over((N, N), local=(16, 16)) if name in SQUARE else kernel.over(N * N, local=256)
        began = time.perf_counter()
        trace = launch.trace(*arrays)
        first = time.perf_counter() - began
        contenders = {
            "trace": lambda launch=launch: launch.trace(*arrays),
            "launch": lambda launch=launch: launch(*arrays),
            "picture": lambda trace=trace: clmagic.plot(trace).canvas.draw(),
        }
        times = race(contenders, seconds=0.1, least=3)
        tracemalloc.start()
        launch.trace(*arrays)
        peak = tracemalloc.get_traced_memory()[1] - arrays[2].nbytes
        tracemalloc.stop()
        seconds = map(text.seconds, (first, times["trace"], times["launch"]))
        count, ratio = sum(access.count for access in trace.accesses), times["trace"] / times["launch"]
        rows.append([name, f"{count:,}", *seconds, f"{ratio:.0f}", text.seconds(times["picture"]), text.size(peak)])
        met.append(verdict(f"{name}, seconds", times["trace"], at_most=10))
        met.append(verdict(f"{name}, memory over the bound", peak / (BYTES_EACH * N * N + BYTES_BESIDES), at_most=1))
    print(text.table(rows))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
