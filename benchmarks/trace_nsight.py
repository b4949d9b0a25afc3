"""A trace's sectors and bank conflicts, against Nsight Compute's counters for a CUDA twin of each kernel.

The trace can be taken on any device. The twins need an NVIDIA GPU, `nvcc` and `ncu`.
"""

from __future__ import annotations

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import arguments, choose, verdict

import clmagic
from clmagic import text

N = 1024
IDS = "int x = get_global_id(0), y = get_global_id(1), u = get_local_id(0), v = get_local_id(1), i = y * N + x;"
TILED = """__local float tile[{0}][{1}];
    tile[v][u] = a[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    b[(x - u + v) * N + y - v + u] = tile[u][v];"""
SPREAD = """__local {0} near[1024];
    near[(v * 32 + u) * {1}] = ((__global const {0} *)a)[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    ((__global {0} *)b)[i] = near[((v ^ 1) * 32 + u) * {1}];"""
KERNELS = {  # each with its local size
    "copy": ("b[i] = a[i];", (32, 8)),
    "shifted_copy": ("b[i] = a[i + 1];", (32, 8)),
    "stride_2": ("b[i] = a[2 * i];", (32, 8)),
    "stride_8": ("b[i] = a[8 * i];", (32, 8)),
    "scattered": ("b[i] = a[(i & ~255) + ((unsigned)i * i * 2654435761u >> 24)];", (32, 8)),
    "every_third": ("if (x % 3 == 0) b[i] = a[2 * i];", (32, 8)),
    "transpose_naive": ("b[x * N + y] = a[i];", (32, 8)),
    "transpose_naive_16": ("b[x * N + y] = a[i];", (16, 16)),
    "transpose_tiled": (TILED.format(32, 32), (32, 32)),
    "transpose_padded": (TILED.format(32, 33), (32, 32)),
    "transpose_tiled_16": (TILED.format(16, 16), (16, 16)),
    "transpose_padded_16": (TILED.format(16, 17), (16, 16)),
    "float2_stride_2": (SPREAD.format("float2", 2), (32, 8)),
    "float4_stride_1": (SPREAD.format("float4", 1), (32, 8)),
    "float4_stride_4": (SPREAD.format("float4", 4), (32, 8)),
}
TURNS_AT_BEST = {"float2": 2, "float4": 4}  # a wide access takes several, even with no conflict
AS_CUDA = """
#define __kernel extern "C" __global__
#define __global
#define __local __shared__
#define barrier(flags) __syncthreads()
#define get_local_id(d) (d ? threadIdx.y : threadIdx.x)
#define get_global_id(d) (d ? blockIdx.y * blockDim.y + threadIdx.y : blockIdx.x * blockDim.x + threadIdx.x)
"""
COUNTERS = {  # each figure is the ratio of two
    (space, access): tuple(name.format(op) for name in names)
    for access, op in (("read", "ld"), ("write", "st"))
    for space, names in {
        "global": ("l1tex__t_sectors_pipe_lsu_mem_global_op_{}.sum", "l1tex__t_requests_pipe_lsu_mem_global_op_{}.sum"),
        "local": ("l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{}.sum", "smsp__inst_executed_op_shared_{}.sum"),
    }.items()
}
SOURCE = f"#define N {N}\n" + "\n".join(
    f"__kernel void {name}(__global const float *a, __global float *b) {{\n    {IDS}\n    {body}\n}}"
    for name, (body, _) in KERNELS.items()
)


def counted_by_nsight() -> dict[tuple[str, str], float]:
    """By kernel and counter."""
    launches = [f"{name}<<<dim3(N / {w}, N / {h}), dim3({w}, {h})>>>(a, b);" for name, (_, (w, h)) in KERNELS.items()]
    host = "float *a, *b; cudaMalloc(&a, 32 * N * N); cudaMalloc(&b, 32 * N * N);"
    metrics = ",".join(name for pair in COUNTERS.values() for name in pair)
    with tempfile.TemporaryDirectory() as folder:
        twins = Path(folder, "twins.cu")
        twins.write_text(f"{AS_CUDA}{SOURCE}\nint main() {{ {host} {' '.join(launches)} cudaDeviceSynchronize(); }}")
        subprocess.run(["nvcc", "-arch=native", "-w", "-o", twins.with_suffix(""), twins], check=True)
        command = ["ncu", "--clock-control", "none", "--csv", "--metrics", metrics, twins.with_suffix("")]
        lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    rows = csv.DictReader(line for line in lines if line.startswith('"'))
    return {(row["Kernel Name"], row["Metric Name"]): float(row["Metric Value"].replace(",", "")) for row in rows}


def main() -> bool:
    choose(arguments(__doc__).parse_args().device)
    kernels, (a, b) = clmagic.build(SOURCE).kernels, np.zeros((2, 8 * N * N), np.float32)
    traces = {name: kernels[name].over((N, N), local=local).trace(a, b) for name, (_, local) in KERNELS.items()}
    counters, rows, worst = counted_by_nsight(), [["", "", "trace", "Nsight", "difference"]], 0.0
    for name, trace in traces.items():
        for access in trace.accesses:
            work, requests = (counters[name, counter] for counter in COUNTERS[access.space, access.access])
            ours, theirs = access.sectors or access.conflicts, work / requests
            theirs /= TURNS_AT_BEST.get(name.partition("_")[0], 1) if access.space == "local" else 1
            worst = max(worst, difference := abs(ours / theirs - 1))
            rows.append([name, f"{access.space} {access.access}", f"{ours:.2f}", f"{theirs:.2f}", f"{difference:.1%}"])
    print(text.table(rows))
    return verdict("the largest difference, in percent", 100 * worst, at_most=5)


if __name__ == "__main__":
    sys.exit(not main())
