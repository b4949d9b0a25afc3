"""What the benchmarks share: interleaved timing, and a table of ratios against their targets."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Mapping

import clmagic
from clmagic import text

ADD = """__kernel void add(__global const float *a, __global const float *b, __global float *c) {
    size_t i = get_global_id(0);
    c[i] = a[i] + b[i];
}"""


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", help="a clmagic selector; by default, clmagic's own choice")
    return parser


def choose(selector: str | None) -> clmagic.Device:
    device = clmagic.use(selector).device
    print(f"{device.name}, {text.count(device.compute_units, 'compute unit')}, {device.platform} {device.driver}")
    return device


def race(
    contenders: Mapping[str, Callable[[], object]],
    *,
    seconds: float = 2.0,
    least: int = 5,
    before: Callable[[str], object] = lambda name: None,
) -> dict[str, float]:
    """Median seconds. The contenders take turns, so that a busy moment slows them all. `before` is untimed."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    end = None
    for turn in range(100_000):
        for name, call in contenders.items():
            before(name)
            start = time.perf_counter()
            call()
            samples[name].append(time.perf_counter() - start)
        if turn == 2:  # three rounds of warm-up: the guard's, the build's, and one to fill the pools
            samples = {name: [] for name in contenders}
            end = time.perf_counter() + seconds
        if end and turn >= least + 2 and time.perf_counter() > end:
            break
    return {name: statistics.median(times) for name, times in samples.items()}


def show(times: Mapping[str, float]) -> None:
    print(text.table([[f"  {name}", text.seconds(time)] for name, time in times.items()]))


def verdict(what: str, value: float, *, at_least: float | None = None, at_most: float | None = None) -> bool:
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    target = f"at least {at_least:g}" if at_most is None else f"at most {at_most:g}"
    print(f"{'met ' if met else 'MISS'} {what}: {value:.2f} ({target})")
    return met
