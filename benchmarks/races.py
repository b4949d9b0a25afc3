"""What `--check` costs, against the plain kernel, Oclgrind, and compute-sanitizer's racecheck on a CUDA twin."""

from __future__ import annotations

import json
import shutil
import statistics
import subprocess
import sys
import time

import numpy as np
import pyopencl as cl
from checks import AS_CUDA, BODIES, HEAD, Case
from harness import arguments, choose, verdict

import clmagic
from clmagic import text

KERNELS = BODIES | {
    # The others but the reduction write only their own elements, which therefore need no shadow.
    "reversal": """{
    int i = get_global_id(0);
    c[n * n - 1 - i] = a[i] + b[i];
}""",
    "reduction": """{
    __local float sums[256];
    int own = get_local_id(0);
    sums[own] = a[get_global_id(0)];
    for (int step = 128; step > 0; step >>= 1) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own < step) sums[own] += sums[own + step];
    }
    if (own == 0) c[get_global_id(0) / 256] = sums[0];
}""",
}
# The sides of the arrays, for products and for the others. The peers get less, since they are so slow.
SIDES = {"gpu": (2048, 8192), "cpu": (512, 4096), "racecheck": (512, 2048), "oclgrind": (96, 512)}
USE_LOCAL_MEMORY = ("tiled product", "reduction")  # racecheck watches nothing else


def case(name: str, runner: str) -> Case:
    n = SIDES[runner]["product" not in name]
    is_flat = name in ("add", "reversal", "reduction")
    return Case(HEAD + KERNELS[name], n, *(((n * n,), (256,)) if is_flat else ((n, n), (16, 16))))


def times(work: Case) -> tuple[float, float, float]:
    """Median seconds: the plain kernel, the checker's time on the device with its clearing, and its whole call."""
    kernel = clmagic.build(work.code).kernels["run"]
    arrays = [clmagic.ClArray(each, fast=True) for each in work.inputs()]
    rounds, results = [], []
    for _ in range(7):
        runs = []
        for options in ({"guard": "never"}, {"check": True}):
            runs.append(kernel.over(work.size, local=work.local, **options)(*arrays, work.n))
            results.append(np.array(arrays[2]) if len(results) < 2 else runs[-1].kernel)
        rounds.append((runs[0].kernel, runs[1].kernel + runs[1].copy_in, runs[1].wall))
    assert np.allclose(results[0], results[1])
    plain, checked, whole = map(statistics.median, zip(*rounds[2:], strict=True))
    return plain, checked, whole


def as_twin(work: Case) -> float:
    import cupy

    kernel, arrays = cupy.RawKernel(AS_CUDA + work.code, "run"), cupy.asarray(work.inputs())
    grid = tuple(size // local for size, local in zip(work.size, work.local, strict=True))
    kernel((1,), work.local, (*arrays, np.int32(work.n)))
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    kernel(grid, work.local, (*arrays, np.int32(work.n)))
    cupy.cuda.Device().synchronize()
    return time.perf_counter() - start


def simulated(work: Case) -> float:
    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    kernel = cl.Program(queue.context, work.code).build(cache_dir=False).run
    buffers = [cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=each) for each in work.inputs()]
    start = time.perf_counter()
    kernel(queue, work.size, work.local, *buffers, np.int32(work.n)).wait()
    return time.perf_counter() - start


def peer_times(peer: str) -> dict[str, float]:
    tool = {"racecheck": ["compute-sanitizer", "--tool", "racecheck"], "oclgrind": ["oclgrind", "--data-races"]}[peer]
    if not shutil.which(tool[0]):
        print(f"\n{tool[0]} is not installed, and is left out.")
        return {}
    done = subprocess.run(
        [*tool, sys.executable, __file__, "--under", peer], capture_output=True, text=True, check=True
    )
    return json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{")))


def main() -> int:
    parser = arguments(__doc__)
    parser.add_argument("--under", choices=["racecheck", "oclgrind"], help="only print times, from inside this tool")
    options = parser.parse_args()
    if options.under:
        timer, names = (as_twin, USE_LOCAL_MEMORY) if options.under == "racecheck" else (simulated, KERNELS)
        print(json.dumps({name: timer(case(name, options.under)) for name in names}))
        return 0
    device, met = choose(options.device), []
    on_gpu = device.kind == "gpu"
    for name in KERNELS:
        work = case(name, "gpu" if on_gpu else "cpu")
        plain, checked, whole = times(work)
        print(f"\n{name}, n = {work.n}: {text.seconds(plain)} plain, {text.seconds(checked)} checked", end="")
        print(f", {text.seconds(whole)} for the whole call")
        met.append(verdict("checked against plain", checked / plain, at_most=100 if on_gpu else 20))
    for peer in ["racecheck"] * ("NVIDIA" in device.platform) + ["oclgrind"]:
        for name, theirs in peer_times(peer).items():
            work = case(name, peer)
            _, checked, whole = times(work)
            print(
                f"\n{name}, n = {work.n}: {text.seconds(theirs)} under {peer}, {text.seconds(checked)} checked", end=""
            )
            print(f", {text.seconds(whole)} for the whole call")
            met.append(verdict(f"{peer} against checked", theirs / checked, at_least=100))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
