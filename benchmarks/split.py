"""A launch split over two equal parts of the CPU, where the first half of the range costs three times the second."""

from __future__ import annotations

import statistics
import sys
import time

import numpy as np
import pyopencl as cl
from harness import arguments, choose, verdict

import clmagic
from clmagic import ClArray, text

N, CALLS, TRIALS = 1 << 16, 8, 5
SOURCE = """__kernel void uneven(__global float *x, int half_way) {
    int i = get_global_id(0);
    float v = i;
    for (int j = 0; j < (i < half_way ? 3 : 1) * ROUNDS; j++) v = v * 0.999f + 1;
    x[i] = v;
}"""


def fixed_split(parts: list[cl.Device], source: str, share: float) -> float:
    """Plain pyopencl, with the cut given."""
    context = cl.Context(parts)
    queues = [cl.CommandQueue(context, part) for part in parts]
    # A program each, because PoCL can abort when two devices run one at the same time.
    kernels = [cl.Program(context, source).build(f"-DPART={index}").uneven for index in range(2)]
    buffers = [cl.Buffer(context, cl.mem_flags.READ_WRITE, 4 * N) for _ in parts]
    cut, times = round(N * share / 256) * 256, []
    for _ in range(6):
        start = time.perf_counter()
        for uneven, queue, buffer, first, last in zip(kernels, queues, buffers, (0, cut), (cut, N), strict=True):
            uneven(queue, (last - first,), (256,), buffer, np.int32(N // 2), global_offset=(first,))
            queue.flush()
        for queue in queues:
            queue.finish()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def beside_a_gpu() -> bool:
    """A GPU and the CPU, on arrays that stay where they are computed. The CPU has little to add."""
    uneven = clmagic.build(f"#define ROUNDS 20000\n{SOURCE}").kernels["uneven"]
    last = {}
    for selector in ("gpu", "gpu,cpu"):
        x, launch = ClArray.zeros(N << 5, per_item=1), uneven.over(N << 5, local=256, device=selector)
        last[selector] = statistics.median([launch(x, 0).wall for _ in range(30)][-10:])
    runs = clmagic.history[-30:]
    print("the GPU's share:", ", ".join(f"{next(iter(run.shares.values())):.3f}" for run in runs[:CALLS]))
    return verdict("GPU and CPU, settled, over the GPU alone", last["gpu,cpu"] / last["gpu"], at_most=1.25)


def main() -> int:
    parser = arguments(__doc__)
    parser.set_defaults(device="cpu")
    device = choose(parser.parse_args().device)
    units = min(device.compute_units // 2, 4)
    parts = device.cl.create_sub_devices([cl.device_partition_property.EQUALLY, units])[:2]
    walls = []
    for trial in range(TRIALS):  # each new source starts again from equal shares
        source = f"// {trial}\n#define ROUNDS {1000 * units}\n{SOURCE}"
        uneven, x, expected = clmagic.build(source).kernels["uneven"], np.zeros(N, "f4"), np.zeros(N, "f4")
        runs = [uneven.over(N, local=256, device=parts)(ClArray(x, per_item=1), N // 2) for _ in range(CALLS)]
        uneven.over(N, local=256)(expected, N // 2)
        assert np.array_equal(x, expected)
        walls.append([run.wall for run in runs])
    fixed = {share: fixed_split(parts, source, share) for share in (0.28, 0.30, 0.32, 1 / 3, 0.35, 0.37, 0.5)}
    medians = np.median(walls, axis=0)
    print("fixed:", ", ".join(f"{share:.2f} {text.seconds(took)}" for share, took in fixed.items()))
    print("calls:", ", ".join(map(text.seconds, medians)))
    print("shares:", ", ".join(f"{next(iter(run.shares.values())):.2f}" for run in runs))
    met = [verdict("fifth call over the best fixed split", medians[4] / min(fixed.values()), at_most=1.1)]
    met += [beside_a_gpu()] if clmagic.devices("gpu") else []
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
