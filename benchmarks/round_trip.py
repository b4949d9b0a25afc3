"""c = a + b from host arrays to a host array, beside pyopencl and CuPy, from 1 KiB to 1 GiB an array."""

from __future__ import annotations

import contextlib
import io
import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array
from harness import ADD, arguments, choose, race, verdict
from IPython.core.interactiveshell import InteractiveShell

import clmagic
from clmagic import ClArray, text

CUDA_ADD = """extern "C" __global__ void add(const float *a, const float *b, float *c) {
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    c[i] = a[i] + b[i];
}"""
PEERS = ("pyopencl", "CuPy")
Contenders = dict[str, Callable[[], object]]


def peers(a: np.ndarray, b: np.ndarray, c: np.ndarray, device: clmagic.Device) -> Contenders:
    """Each keeps its output buffer on the device, and downloads into `c`."""
    queue = clmagic.current().queue
    add = cl.Program(queue.context, ADD).build().add
    out = pyopencl.array.empty(queue, c.shape, c.dtype)

    def with_pyopencl() -> np.ndarray:
        x, y = pyopencl.array.to_device(queue, a), pyopencl.array.to_device(queue, b)
        add(queue, a.shape, None, x.data, y.data, out.data)
        return out.get(ary=c)

    found: Contenders = {"pyopencl": with_pyopencl}
    if "NVIDIA" in device.platform:
        with contextlib.suppress(ImportError):
            import cupy

            raw, result = cupy.RawKernel(CUDA_ADD, "add"), cupy.empty(c.shape, c.dtype)

            def with_cupy() -> np.ndarray:
                raw((a.size // 256,), (256,), (cupy.asarray(a), cupy.asarray(b), result))
                return result.get(out=c)

            found["CuPy"] = with_cupy
    return found


def ours(a: np.ndarray, b: np.ndarray, c: np.ndarray, device: clmagic.Device, shell: InteractiveShell) -> Contenders:
    launch = clmagic.build(ADD).kernels["add"].over(a.size)
    kept = ClArray(c, copy_in=False)
    shell.user_ns.update(a=a, b=b)

    def call(out: object) -> np.ndarray:
        launch(a, b, out)
        return c

    def cell() -> np.ndarray:
        shell.run_cell_magic("cl", "-g a.size -o c -q", ADD)
        return shell.user_ns.pop("c")

    if device.kind == "cpu":  # a plain array is used in place, so it is not uploaded either
        return {"clmagic": lambda: call(c), "clmagic, -o": cell}
    return {"clmagic": lambda: call(kept), "clmagic, c uploaded too": lambda: call(c), "clmagic, -o": cell}


def measure(n: int, device: clmagic.Device, shell: InteractiveShell) -> dict[str, float]:
    a, b = np.random.default_rng(n).random((2, n), dtype=np.float32)
    c, kernel_times = np.ones(n, np.float32), []
    contenders = peers(a, b, c, device) | ours(a, b, c, device, shell)
    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):

        def prepare(name: str) -> None:
            if name == list(contenders)[list(contenders).index("clmagic") + 1]:
                kernel_times.append(clmagic.history[-1].kernel)
            if n < 1 << 24:  # or whoever follows CuPy pays for the GPU's change of context
                contenders[name]()

        times = race(contenders, seconds=0.6, before=prepare)
        for name, call in contenders.items():
            c[:] = 0
            assert np.array_equal(call(), a + b), name
    return times | {"kernel alone": float(np.median(kernel_times[3:]))}


def main() -> int:
    parser = arguments(__doc__)
    parser.add_argument("--powers", type=int, nargs="+", help="the sizes, as powers of two of elements")
    parser.add_argument("--save", type=Path, help="a JSON file for plot.py")
    options = parser.parse_args()
    device, shell = choose(options.device), InteractiveShell.instance()
    shell.run_line_magic("load_ext", "clmagic")
    headline = 25 if device.kind == "cpu" else 26
    results = {p: measure(1 << p, device, shell) for p in options.powers or sorted({*range(8, 29, 2), headline})}
    speed_ups = {p: min(t[peer] for peer in PEERS if peer in t) / t["clmagic"] for p, t in results.items()}
    rows = [
        [text.size(4 << p), *map(text.seconds, times.values()), f"{times['pyopencl'] / times['clmagic']:.2f}"]
        for p, times in results.items()
    ]
    print(text.table([["array", *next(iter(results.values())), "pyopencl / clmagic"], *rows]))
    met = [
        verdict("least speed-up over pyopencl", min(t["pyopencl"] / t["clmagic"] for t in results.values()), at_least=1)
    ]
    if times := results.get(headline):
        target = 5 if device.kind == "cpu" else 2.5
        met.append(verdict(f"speed-up over the faster peer at 2^{headline}", speed_ups[headline], at_least=target))
        if device.kind == "cpu":
            met.append(verdict("time over the kernel's own", times["clmagic"] / times["kernel alone"], at_most=1.2))
    if options.save:
        options.save.write_text(json.dumps({"device": device.name, "times": {4 << p: t for p, t in results.items()}}))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
