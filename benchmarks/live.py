"""The rate of a live picture in a notebook's kernel, under a loop that updates it as fast as it can."""

from __future__ import annotations

import os
import sys

import numpy as np
from harness import arguments, choose, verdict
from jupyter_client.manager import start_new_kernel

SETUP = """import time, numpy as np, clmagic
y, x = np.mgrid[:512, :512].astype(np.float32)
r = clmagic.to_device(np.hypot(x - 256, y - 256) / 20)
picture = clmagic.show(np.sin(r))"""
LOOP = """began = time.perf_counter()
while (t := time.perf_counter() - began) < 4:
    picture.update(np.sin(r - t))"""


def main() -> int:
    selector = arguments(__doc__).parse_args().device
    choose(selector)
    manager, client = start_new_kernel(env=os.environ | ({"CLMAGIC_DEVICE": selector} if selector else {}))
    try:
        for cell in (SETUP, LOOP, LOOP):  # the first loop builds its kernels
            messages: list[dict] = []
            assert client.execute_interactive(cell, output_hook=messages.append)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    frames = [each for each in messages if each["msg_type"] == "update_display_data"][:-1]  # less the cell's last
    gaps = np.diff([each["header"]["date"].timestamp() for each in frames])
    megabytes = sum(len(each["content"]["data"]["image/png"]) * 0.75e-6 for each in frames[1:])
    met = [
        verdict("frames a second, of 512 x 512", 1 / gaps.mean(), at_most=10.1),
        verdict("MB a second", megabytes / gaps.sum(), at_most=2.02),
        verdict("90th percentile of the gaps over their median", np.quantile(gaps, 0.9) / np.median(gaps), at_most=1.5),
    ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
