"""DeviceArray beside CuPy on a GPU, or beside NumPy on a CPU: one expression, and conjugate gradients."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from harness import arguments, choose, race, show, verdict

import clmagic

ELEMENTS, SIDE, ITERATIONS = 1 << 26, 2048, 200
POISSON = """KERNEL void poisson(GLOBAL const float *u, GLOBAL float *out, int n) {
    int x = X, y = Y, i = y * n + x;
    out[i] = 4 * u[i] - (x > 0 ? u[i - 1] : 0) - (x < n - 1 ? u[i + 1] : 0)
                      - (y > 0 ? u[i - n] : 0) - (y < n - 1 ? u[i + n] : 0);
}"""
OPENCL = {"KERNEL": "__kernel", "GLOBAL": "__global", "X": "get_global_id(0)", "Y": "get_global_id(1)"}
CUDA = {
    "KERNEL": 'extern "C" __global__',
    "GLOBAL": "",
    "X": "blockIdx.x * blockDim.x + threadIdx.x",
    "Y": "blockIdx.y * blockDim.y + threadIdx.y",
}
GROUP = (128, 2)


def source(macros: dict[str, str]) -> str:
    return "".join(f"#define {name} {body}\n" for name, body in macros.items()) + POISSON


def numpy_poisson(u: np.ndarray, out: np.ndarray) -> None:
    u, out = u.reshape(SIDE, SIDE), out.reshape(SIDE, SIDE)
    np.multiply(u, 4, out=out)
    out[:, 1:] -= u[:, :-1]
    out[:, :-1] -= u[:, 1:]
    out[1:] -= u[:-1]
    out[:-1] -= u[1:]


def solve(operator: Callable[[Any, Any], object], b: Any) -> tuple[Any, ...]:
    """The same lines for every library. CuPy's scalars stay on its device, so it never waits inside the loop."""
    x, ap, r, p = np.zeros_like(b), np.zeros_like(b), b.copy(), b.copy()
    rr = r.dot(r)
    for _ in range(ITERATIONS):
        operator(p, ap)
        alpha = rr / p.dot(ap)
        x += alpha * p
        r -= alpha * ap
        rr, before = r.dot(r), rr
        p = r + rr / before * p
    float(rr)  # waits
    return x, r, p, ap


def expression(peer: ModuleType, limit: float) -> bool:
    a, b = np.random.default_rng(0).random((2, ELEMENTS), np.float32)
    right = ((a - b / 2) * a).sum(dtype=np.float64)

    def contender(x: Any, y: Any) -> Callable[[], None]:
        def compute() -> None:
            total = float(np.sum((x - y / 2) * x))
            assert abs(total / right - 1) < 1e-5, (total, right)

        return compute

    print(f"sum((x - y / 2) * x) of {ELEMENTS:,} floats")
    ours, theirs = ([convert(each) for each in (a, b)] for convert in (clmagic.to_device, peer.asarray))
    times = race({"DeviceArray": contender(*ours), peer.__name__: contender(*theirs)})
    show(times)
    return verdict(f"DeviceArray over {peer.__name__}", times["DeviceArray"] / times[peer.__name__], at_most=limit)


def conjugate_gradients(peer: ModuleType, limit: float) -> bool:
    b = np.random.default_rng(0).standard_normal(SIDE * SIDE, np.float32)
    launch = clmagic.build(source(OPENCL)).kernels["poisson"].over((SIDE, SIDE), local=GROUP)
    their_operator: Any = numpy_poisson
    if peer is not np:
        raw, grid = peer.RawKernel(source(CUDA), "poisson"), (SIDE // GROUP[0], SIDE // GROUP[1])
        their_operator = lambda u, out: raw(grid, GROUP, (u, out, np.int32(SIDE)))  # noqa: E731
    our_b, their_b, found = clmagic.to_device(b), peer.asarray(b), {}
    print(f"{ITERATIONS} iterations of conjugate gradients on {SIDE} x {SIDE} floats")
    times = race(
        {
            "DeviceArray": lambda: found.update(ours=solve(lambda u, out: launch(u, out, SIDE), our_b)),
            peer.__name__: lambda: found.update(theirs=solve(their_operator, their_b)),
        },
        least=2,
    )
    assert all(repr(each).endswith(": on the device>") for each in (our_b, *found["ours"]))
    x, r = (each.get() for each in found["ours"][:2])
    theirs = found["theirs"][0] if peer is np else found["theirs"][0].get()
    numpy_poisson(x, product := np.empty_like(x))
    assert np.linalg.norm(b - product - r) < 1e-2 * np.linalg.norm(b)
    assert np.linalg.norm(x - theirs) < 1e-2 * np.linalg.norm(theirs)
    show(times)
    return verdict(f"DeviceArray over {peer.__name__}", times["DeviceArray"] / times[peer.__name__], at_most=limit)


def main() -> int:
    peer, limit = np, 1.25
    if choose(arguments(__doc__).parse_args().device).kind == "gpu":
        import cupy

        peer, limit = cupy, 1.0
    return not all([expression(peer, limit), conjugate_gradients(peer, limit)])


if __name__ == "__main__":
    sys.exit(main())
