"""c = a + b on fast ClArrays that change on the host before each pipelined launch, on a discrete GPU."""

from __future__ import annotations

import sys

import numpy as np
import pyopencl as cl
from harness import ADD, arguments, choose, race, show, verdict
from round_trip import PEERS, peers

import clmagic
from clmagic import ClArray
from clmagic.memory import host
from clmagic.runtime.selection import resolve

N = 1 << 26
CHUNKS = (1, 8, 16)


def main() -> int:
    device = choose(arguments(__doc__).parse_args().device)
    a, b = np.random.default_rng(0).random((2, N), dtype=np.float32)
    x, y, z = (ClArray(values, fast=True, per_item=1) for values in (a, b, np.zeros_like(a)))
    add, queue = clmagic.build(ADD).kernels["add"], clmagic.current().queue
    buffer, other_buffer = (cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, a.nbytes) for _ in range(2))
    other_queue, pinned = cl.CommandQueue(queue.context), host.pin(resolve(None)[0], a.nbytes)

    def change(_: str) -> None:
        for array in (x, y):
            with array.host() as values:  # marks the whole array as changed
                values[::4096] += 1

    def duplex() -> None:
        """What the link does in both directions at once, with nothing to wait for."""
        events = [cl.enqueue_copy(other_queue, pinned, other_buffer, is_blocking=False)]
        other_queue.flush()
        events += [cl.enqueue_copy(queue, buffer, np.asarray(each, copy=False), is_blocking=False) for each in (x, y)]
        cl.wait_for_events(events)

    def launch(chunks: int) -> np.ndarray:
        add.over(N, pipeline=chunks)(x, y, z)
        return np.asarray(z, copy=False)

    contenders = peers(a, b, np.ones_like(a), device)
    contenders["floor: both uploads"] = lambda: [
        cl.enqueue_copy(queue, buffer, np.asarray(each, copy=False)) for each in (x, y)
    ]
    contenders["both uploads beside a download"] = duplex
    contenders |= {f"pipeline={chunks}": lambda chunks=chunks: launch(chunks) for chunks in CHUNKS}
    times = race(contenders, before=change)
    for chunks in CHUNKS:
        change("")
        assert np.array_equal(launch(chunks), x + y)
    show(times)
    change("")
    launch(16)
    run = clmagic.history[-1]
    first, uploaded = run.spans[0].start, max(span.end for span in run.spans if span.kind == "copy_in")
    print("one call with pipeline=16")
    show(
        {"before the first upload": first, "uploading": uploaded - first, "after the last upload": run.wall - uploaded}
    )
    peer = min(times[name] for name in PEERS if name in times)
    met = [
        verdict("pipeline=16, speed-up over the faster peer", peer / times["pipeline=16"], at_least=6),
        verdict("pipeline=16, time over the floor", times["pipeline=16"] / times["floor: both uploads"], at_most=1.4),
    ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
