"""How near a search gets to the best time after a quarter of the candidates, by replaying times from `spaces.py`.

The peers are random search and each of Kernel Tuner's strategies, which need `pip install kernel_tuner`.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import io
import json
import random
import statistics
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from harness import verdict

from clmagic import text
from clmagic.measure.times import Times
from clmagic.tuning.choosing import Chooser
from clmagic.tuning.outcome import NO_LAUNCH, OK, Candidate

STRATEGIES = (
    "bayes_opt", "diff_evo", "dual_annealing", "firefly_algorithm", "genetic_algorithm", "greedy_ils", "greedy_mls",
    "pso", "simulated_annealing",
)  # fmt: skip


class Space:
    """`times` has each combination's microseconds, or None if it failed. A search may try `quarter` of them."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self.axes: dict[str, list[int]] = stored["axes"]
        self.times = dict(
            sorted((tuple(map(int, key.split(","))), time) for key, time in stored["microseconds"].items())
        )
        self.quarter = len(self.times) // 4

    def ratio(self, tried: list[tuple[int, ...]]) -> float:
        """The best time among the first quarter that were tried, over the best of all."""
        counted = list(dict.fromkeys(key for key in tried if key in self.times))[: self.quarter]
        return min(filter(None, map(self.times.get, counted))) / min(filter(None, self.times.values()))


def ours(space: Space, seed: int, workers: int) -> list[tuple[int, ...]]:
    """Go in rounds, as a search with this many workers does."""
    chooser = Chooser([dict(zip(space.axes, key, strict=True)) for key in space.times], predicts=True, seed=seed)
    results: list[Candidate] = []
    while len(results) < space.quarter:
        chooser.learn(results)
        for values in filter(None, [chooser.take() for _ in range(chooser.most_at_once(workers))]):
            time = space.times[tuple(values.values())]
            results.append(Candidate(values, "", OK if time else NO_LAUNCH, time and Times((time,))))
    return [tuple(each.values.values()) for each in results]


def at_random(space: Space, seed: int) -> list[tuple[int, ...]]:
    return random.Random(seed).sample(list(space.times), space.quarter)


def theirs(space: Space, seed: int, strategy: str) -> list[tuple[int, ...]]:
    """Kernel Tuner's own simulation mode, with its default settings for the strategy."""
    import kernel_tuner

    costs = dict.fromkeys(("compile_time", "verification_time", "benchmark_time", "strategy_time", "framework_time"), 0)
    cache = {
        ",".join(map(str, key)): dict(zip(space.axes, key, strict=True), time=time or "RuntimeFailedConfig", **costs)
        for key, time in space.times.items()
    }
    head = {"device_name": "replay", "kernel_name": "k", "problem_size": 1, "objective": "time"}

    def is_in_space(*values: int, **named: int) -> bool:  # Kernel Tuner calls it in both ways.
        return (values or tuple(named.values())) in space.times

    random.seed(seed)
    np.random.seed(seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(folder, "cache.json")
        whole = head | {"tune_params_keys": list(space.axes), "tune_params": space.axes, "cache": cache}
        path.write_text(json.dumps(whole, indent=""), encoding="utf-8")
        results, _ = kernel_tuner.tune_kernel(
            *("k", "__kernel void k() {}", 1, [], space.axes),
            restrictions=is_in_space,
            lang="OpenCL",
            cache=str(path),
            simulation_mode=True,
            strategy=strategy,
            strategy_options={"max_fevals": space.quarter},
            quiet=True,
        )
    return [tuple(each[name] for name in space.axes) for each in results]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=Path(__file__).with_name("spaces_h100.json"))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--strategies", nargs="*", default=STRATEGIES, help="of Kernel Tuner's")
    options = parser.parse_args()
    stored = json.loads(options.file.read_text(encoding="utf-8"))
    spaces = {name: Space(each) for name, each in stored["spaces"].items()}
    searches = {f"clmagic, {n} workers": functools.partial(ours, workers=n) for n in (2, 16)} | {"random": at_random}
    searches |= {f"Kernel Tuner, {name}": functools.partial(theirs, strategy=name) for name in options.strategies}
    print(f"{stored['device']}: the median of {options.seeds} seeds, and how many came within 5%")
    rows, met = [["", *[f"{name} ({len(space.times)})" for name, space in spaces.items()]]], []
    for label, search in searches.items():
        rows.append([label])
        for name, space in spaces.items():
            ratios = [space.ratio(search(space, seed)) for seed in range(options.seeds)]
            rows[-1].append(f"{statistics.median(ratios):.3f} ({sum(ratio <= 1.05 for ratio in ratios)})")
            if label.startswith("clmagic"):
                met.append(verdict(f"{name}, {label}", statistics.median(ratios), at_most=1.05))
    print(text.table(rows))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
