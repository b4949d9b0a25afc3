"""`clmagic.tune` beside Kernel Tuner's exhaustive search, on the matrix product of lesson 11.

Needs `pip install kernel_tuner`. Both check every candidate against NumPy, and start with cold caches.
"""

from __future__ import annotations

import statistics
import sys
import time
import uuid

import kernel_tuner
import numpy as np
import pyopencl as cl
from harness import arguments, choose, verdict
from matmul import lesson_source, matrices

import clmagic
from clmagic import text

TURNS = 7


def fits(T: int, W: int, H: int) -> bool:
    """Its tiles take at most the 32 KiB of local memory that every device has."""
    return 4 * T * T * (W + H) <= 32768


def unseen() -> tuple[str, str]:
    """The kernel under a name that no driver's cache has met, and its source."""
    name = f"blocked_{uuid.uuid4().hex}"
    return name, lesson_source("blocked").replace("blocked", name)


def ours(space: dict[str, list[int]], args: tuple, product: np.ndarray) -> tuple[dict[str, int], int]:
    n = len(product)
    tuning = clmagic.tune(
        unseen()[1],
        space,
        args=args,
        global_size=lambda W, H: (n // W, n // H),
        local=lambda T: (T, T),
        restrict=fits,
        expect={"C": product},
    )
    print(tuning)
    return tuning.best.values, len(tuning.candidates)


def theirs(space: dict[str, list[int]], args: tuple, product: np.ndarray) -> tuple[dict[str, int], int]:
    device = clmagic.current().device.cl
    results, _ = kernel_tuner.tune_kernel(
        *unseen(),
        product.shape,
        list(args),
        {**space, "block_size_x": space["T"], "block_size_y": space["T"]},
        restrictions=["block_size_x == T", "block_size_y == T", "4 * T * T * (W + H) <= 32768"],
        grid_div_x=["T", "W"],
        grid_div_y=["T", "H"],
        answer=[None, None, product, None],
        atol=1e-4 * float(product.mean()),
        lang="OpenCL",
        platform=cl.get_platforms().index(device.platform),
        device=device.platform.get_devices().index(device),
        quiet=True,
    )
    best = min((each for each in results if isinstance(each.get("time"), float)), key=lambda each: each["time"])
    return {name: best[name] for name in space}, len(results)


def main() -> int:
    parser = arguments(__doc__)
    parser.add_argument("--size", type=int, help="of the matrices; by default 2048 on a GPU, and otherwise 256")
    options = parser.parse_args()
    on_gpu = choose(options.device).kind == "gpu"
    n = options.size or (2048 if on_gpu else 256)
    space = {"T": [4, 8, 16, 32] if on_gpu else [1, 2, 4, 8], "W": [1, 2, 4, 8], "H": [1, 2, 4, 8], "ADJACENT": [0, 1]}
    args = (*matrices(n), np.int32(n))
    product = args[0] @ args[1]
    seconds, launches = {}, {}
    for name, search in (("clmagic", ours), ("Kernel Tuner", theirs)):
        began = time.perf_counter()
        best, tried = search(space, args, product)
        seconds[name] = time.perf_counter() - began
        print(f"{name}: {tried} candidates in {text.seconds(seconds[name])}, best {best}", flush=True)
        kernel = clmagic.build(lesson_source("blocked"), defines=best).kernels["blocked"]
        launches[name] = kernel.over((n // best["W"], n // best["H"]), local=(best["T"], best["T"]))
    turns = [[launch.bench(*args, budget=0.1).median for launch in launches.values()] for _ in range(TURNS)]
    mine, other = (statistics.median(times) for times in zip(*turns, strict=True))
    print(f"The winners, timed in turns: {text.seconds(mine)} and {text.seconds(other)}")
    met = [
        verdict("our winner's time over theirs", mine / other, at_most=1.05),
        verdict("our search's time over theirs", seconds["clmagic"] / seconds["Kernel Tuner"], at_most=1),
    ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
