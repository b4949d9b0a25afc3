"""Time and host memory of x += 1 on one NumPy array, from 256 MiB to 4 GiB."""

from __future__ import annotations

import sys

import numpy as np
import psutil
from harness import arguments, choose, race, verdict

import clmagic
from clmagic import text

SOURCE = "__kernel void bump(__global uint *x) { x[get_global_id(0)] += 1; }"


def main() -> int:
    device = choose(arguments(__doc__).parse_args().device)
    bump = clmagic.build(SOURCE).kernels["bump"]
    whole = np.arange(min(1 << 30, device.max_allocation // 4), dtype=np.uint32)
    bump.over(1024, guard="never")(whole[:1024].copy())
    before, rates = psutil.Process().memory_info().rss, []
    for n in (whole.size // 16, whole.size // 4, whole.size):
        x, first = whole[-n:], int(whole[-n])
        took = race({"": lambda x=x: bump.over(x.size, guard="never")(x)}, seconds=0, least=3)[""]
        assert x[0] == first + 6
        rates.append(took / n)
        print(f"  {text.size(x.nbytes)}: {text.seconds(took)}")
    extra = psutil.Process().memory_info().rss - before
    steps = whole[::4099] - np.arange(0, whole.size, 4099)
    assert np.array_equal(
        steps, 6 * np.searchsorted(whole.size * np.array([0, 3 / 4, 15 / 16]), np.arange(0, whole.size, 4099), "right")
    )
    met = [
        verdict("time for each byte at the largest size, over the smallest", rates[-1] / rates[0], at_most=1.25),
        verdict("MiB of host memory beside the array", extra / 2**20, at_most=256),
    ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
