"""Times every candidate of three tuning spaces, and writes the times to a file for `search.py` to replay."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import arguments, choose

import clmagic

PRODUCT = """
#define COLUMN(w) (ADJACENT ? x * W + w : w * X + x)
__kernel void product(__global const float *A, __global const float *B, __global float *C, int n) {
    __local float a[Y * H][K], b[K][X * W];
    int x = get_local_id(0), y = get_local_id(1), left = get_group_id(0) * X * W, top = get_group_id(1) * Y * H;
    float sum[H][W] = {0};
    for (int start = 0; start < n; start += K) {
        for (int at = y * X + x; at < Y * H * K; at += X * Y)
            a[at / K][at % K] = A[(top + at / K) * n + start + at % K];
        for (int at = y * X + x; at < K * X * W; at += X * Y)
            b[at / (X * W)][at % (X * W)] = B[(start + at / (X * W)) * n + left + at % (X * W)];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < K; k++)
            for (int h = 0; h < H; h++)
                for (int w = 0; w < W; w++) sum[h][w] += a[h * Y + y][k] * b[k][COLUMN(w)];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int h = 0; h < H; h++)
        for (int w = 0; w < W; w++) C[(top + h * Y + y) * n + left + COLUMN(w)] = sum[h][w];
}"""
STENCIL = """
#define WIDE (X * W + 6)
__kernel void stencil(__global const float *padded, __global float *out, int n) {
    int x = get_local_id(0), y = get_local_id(1), left = get_group_id(0) * X * W, top = get_group_id(1) * Y * H;
#if TILED
    __local float tile[Y * H + 6][WIDE];
    for (int v = y; v < Y * H + 6; v += Y)
        for (int u = x; u < WIDE; u += X) tile[v][u] = padded[(top + v) * (n + 6) + left + u];
    barrier(CLK_LOCAL_MEM_FENCE);
#define AT(v, u) tile[v][u]
#else
#define AT(v, u) padded[(top + v) * (n + 6) + left + u]
#endif
    float sum[H][W] = {0};
    for (int du = 0; du < 7; du++)
        for (int dv = 0; dv < 7; dv++)
            for (int h = 0; h < H; h++)
                for (int w = 0; w < W; w++) sum[h][w] += (1 + du + 2 * dv) * AT(y * H + h + dv, w * X + x + du);
    for (int h = 0; h < H; h++)
        for (int w = 0; w < W; w++) out[(top + y * H + h) * n + left + w * X + x] = sum[h][w];
}"""
REDUCTION = """
__kernel void reduction(__global const uint *x, __global uint *total, int n) {
    __local uint sums[L];
    int l = get_local_id(0), size = get_global_size(0);
    uint sum = 0;
    for (int i = get_global_id(0); i < n / V; i += size * UNROLL)
        for (int u = 0; u < UNROLL; u++) {
            int at = i + u * size;
            if (at >= n / V) break;
#if V == 1
            sum += x[at];
#elif V == 2
            uint2 two = ((__global const uint2 *)x)[at];
            sum += two.x + two.y;
#else
            uint4 four = ((__global const uint4 *)x)[at];
            sum += four.x + four.y + four.z + four.w;
#endif
        }
    sums[l] = sum;
    for (int stride = L / 2; stride > 0; stride /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l < stride) sums[l] += sums[l + stride];
    }
    if (l == 0) atomic_add(total, sums[0]);
}"""
Problem = tuple[str, dict[str, list[int]], dict[str, Any]]  # the source, the space, and the rest of `tune`'s arguments


def blocks(n: int) -> dict[str, Callable[..., object]]:
    return {"global_size": lambda W, H: (n // W, n // H), "local": lambda X, Y: (X, Y)}


def product(n: int) -> Problem:
    a, b = np.random.default_rng(0).random((2, n, n), dtype=np.float32)
    space = {"X": [8, 16, 32], "Y": [4, 8, 16], "K": [8, 16], "W": [1, 2, 4, 8], "H": [2, 4, 8], "ADJACENT": [0, 1]}
    return PRODUCT, space, {"args": (a, b, np.zeros_like(a), n), "expect": {"C": a @ b}, **blocks(n)}


def stencil(n: int) -> Problem:
    padded = np.random.default_rng(0).random((n + 6, n + 6), dtype=np.float32)
    want = sum((1 + u + 2 * v) * padded[v : v + n, u : u + n] for u in range(7) for v in range(7))
    space = {"X": [8, 16, 32, 64], "Y": [1, 2, 4, 8], "W": [1, 2, 4], "H": [1, 2, 4, 8], "TILED": [0, 1]}
    fits = lambda X, Y, W, H, TILED: TILED * 4 * (X * W + 6) * (Y * H + 6) <= 32768  # noqa: E731
    given = {"args": (padded, np.zeros_like(want), n), "expect": {"out": want}, "restrict": fits}
    return STENCIL, space, given | blocks(n)


def reduction(n: int) -> Problem:
    x = np.random.default_rng(0).integers(0, 100, 4 * n * n, np.uint32)
    space = {"L": [32 << n for n in range(6)], "GROUPS": [64 << n for n in range(7)]}
    given = {"args": (x, np.zeros(1, np.uint32), x.size), "expect": {"total": x.sum(dtype=np.uint32)}}
    sizes = {"global_size": lambda L, GROUPS: L * GROUPS, "local": lambda L: L}
    return REDUCTION, space | {"V": [1, 2, 4], "UNROLL": [1, 2, 4]}, given | sizes


PROBLEMS = {"product": product, "stencil": stencil, "reduction": reduction}


def main() -> int:
    parser = arguments(__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--size", type=int, default=2048, help="of a matrix's side; a multiple of 256")
    parser.add_argument("--budget", type=float, help="seconds for each space, to try this script out")
    options = parser.parse_args()
    device = choose(options.device)
    found: dict[str, Any] = {"device": f"{device.name}, driver {device.driver}", "size": options.size, "spaces": {}}
    for name, problem in PROBLEMS.items():
        source, space, given = problem(options.size)
        tuning = clmagic.tune(source, space, budget=options.budget, **given)
        print(tuning, flush=True)
        times = {",".join(map(str, each.values.values())): each.median for each in tuning.candidates}
        rounded = {key: time and float(f"{time * 1e6:.4g}") for key, time in times.items()}
        found["spaces"][name] = {"axes": space, "microseconds": rounded}
        options.file.write_text(json.dumps(found, separators=(",", ":")) + "\n", encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
