"""The matrix product of lesson 11, from naive to tuned, and the ceilings that it is held against."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import numpy as np
from harness import arguments, choose, verdict

import clmagic

LESSON = Path(__file__).parents[1] / "notebooks" / "11_matrix_product.ipynb"
ADD4 = """__kernel void add(__global const float4 *a, __global const float4 *b, __global float4 *c) {
    size_t i = get_global_id(0);
    c[i] = a[i] + b[i];
}"""


def lesson_source(kernel: str) -> str:
    cells = (cell["source"] for cell in json.loads(LESSON.read_text(encoding="utf-8"))["cells"])
    return "".join(next(lines for lines in cells if f"__kernel void {kernel}(" in "".join(lines))[1:])


def matrices(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    a, b = np.random.default_rng(0).random((2, n, n), dtype=np.float32)
    return a, b, np.zeros_like(a)


def main() -> int:
    on_gpu = choose(arguments(__doc__).parse_args().device).kind == "gpu"
    n = 4096 if on_gpu else 512
    a, b, c = matrices(n)
    product = a @ b
    tuning = clmagic.tune(
        lesson_source("blocked"),
        {"T": [8, 16] if on_gpu else [8], "W": [2, 4, 8], "H": [2, 4, 8], "ADJACENT": [0, 1]},
        args=(a, b, c, n),
        global_size=lambda W, H: (n // W, n // H),
        local=lambda T: (T, T),
        expect={"C": product},
    )
    print(tuning)
    launches = {
        name: clmagic.build(lesson_source(name), defines={"T": 16}).kernels[name].over((n, n), local=(16, 16))
        for name in ("naive", "tiled")
    }
    results = {}
    for name, launch in (launches | {"tuned": tuning.launch}).items():
        results[name] = launch.bench(a, b, c, n, flops=2 * n**3)
        c[:] = 0
        launch(a, b, c, n)
        clmagic.expect(c, product)
        print(results[name])

    x, y, z = (np.ones(1 << (26 if on_gpu else 24), np.float32) for _ in range(3))
    add = clmagic.build(ADD4).kernels["add"].over(x.size // 4, local=256).bench(x, y, z, bytes=3 * x.nbytes)
    print(add, add.ceilings, sep="\n")
    speedup, headroom = results["naive"].median / results["tuned"].median, add.ceilings.bandwidth / add.bytes_per_second
    met = [verdict("tuned against naive", speedup, at_least=5)]
    if on_gpu:  # a CPU reads what it is about to write, so an add moves more than it counts
        met.append(verdict("the bandwidth ceiling's distance from a float4 add", abs(headroom - 1), at_most=0.1))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
