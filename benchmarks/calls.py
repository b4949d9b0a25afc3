"""What calling a kernel as a function costs beside its Launch, on 1,024 elements."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import ADD, arguments, choose, race, verdict

import clmagic
from clmagic import DeviceArray, text

N, CALLS = 1024, 200
AXPY = """//cl: -g y.size -l 64 --round-up -a n=y.size
__kernel void axpy(float alpha, __global const float *x, __global float *y, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] += alpha * x[i];
}"""


def loaded(source: str) -> clmagic.Kernel:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cl")).write_text(source)
        (kernel,) = clmagic.load(path).kernels.values()
    return kernel


def extra(what: str, launch: Callable[[], Any], call: Callable[[], Any], *, has_target: bool = True) -> bool:
    """Both return the array that they wrote, and it is read after the last of each batch."""

    def batch(once: Callable[[], Any]) -> Callable[[], np.ndarray]:
        def run() -> np.ndarray:
            for _ in range(CALLS):
                result = once()
            return np.asarray(result)

        return run

    launched, called = (each / CALLS for each in race({"Launch": batch(launch), "call": batch(call)}).values())
    assert np.array_equal(batch(launch)(), batch(call)())
    times = f"{what}: Launch {text.seconds(launched)}, call {text.seconds(called)}"
    if not has_target:
        print(f"     {times}")
        return True
    return verdict(f"{times}; µs more", (called - launched) * 1e6, at_most=20)


def compare(kind: str, place: Callable[[np.ndarray], Any], zeros: Callable[..., Any]) -> list[bool]:
    add, axpy = loaded(f"//cl: -g a.size -o c\n{ADD}"), loaded(AXPY)
    add_over, axpy_over = add.over(N), axpy.over(N, local=64)
    a, b, c, theirs, ours = (place(np.arange(N, dtype=np.float32) % 4) for _ in range(5))

    def into(output: Any) -> Any:
        add_over(a, b, output)
        return output

    met = [
        extra(f"{kind}, in place", lambda: axpy_over(0.5, a, theirs, N) and theirs, lambda: axpy(0.5, a, ours) or ours),
        extra(f"{kind}, a new output for both", lambda: into(zeros(N, np.float32)), lambda: add(a, b)),
    ]
    extra(f"{kind}, a new output against an old one", lambda: into(c), lambda: add(a, b), has_target=False)
    return met


def main() -> int:
    choose(arguments(__doc__).parse_args().device)
    return not all(compare("NumPy", np.array, np.zeros) + compare("DeviceArray", clmagic.to_device, DeviceArray.zeros))


if __name__ == "__main__":
    sys.exit(main())
