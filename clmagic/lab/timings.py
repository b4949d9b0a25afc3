"""Gathers the history's runs into one version for each edit, and compares their times."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clmagic import text
from clmagic.compiler.source import is_shipped
from clmagic.display.blocks import Block, fold, line, results_table
from clmagic.display.code import scrolling
from clmagic.display.document import Result
from clmagic.errors import LaunchError
from clmagic.execute.run import LaunchInfo, Run, failed_checker, history
from clmagic.measure.benchmark import Benchmark
from clmagic.measure.times import (
    FEW,
    Times,
    median_and_spread,
    ratio,
    time_fields,
    within_noise,
)

SHOWN = 24
_DIFF_LINES = 120


@dataclass(frozen=True, eq=False, repr=False)
class Version(Times):
    """The kernel times of one source, range, device, label and set of scalars that reach an index or a test.

    `benchmark` is the latest, if there was one.
    `first` is the earliest version that did the same work, and None for that version itself.
    """

    number: int
    label: str | None
    benchmark: Benchmark | None
    first: Version | None
    info: LaunchInfo

    @property
    def name(self) -> str:
        return ", ".join(self.info.kernels)

    @property
    def speedup(self) -> float:
        return ratio((self.first or self).median, self.median)

    @property
    def within_noise(self) -> bool:
        return self.first is not None and within_noise(self, self.first)

    @property
    def where(self) -> str:
        return " + ".join(device.label for device in self.info.devices)

    def verdict(self) -> str:
        if self.info.version in failed_checker:
            return "failed --check"
        if self.first is None:
            return "baseline"
        if self.within_noise:
            return "within noise"
        rough = "roughly " if min(len(self.samples), len(self.first.samples)) < FEW else ""
        factor, way = (self.speedup, "faster") if self.speedup > 1 else (ratio(1, self.speedup), "slower")
        return f"{rough}{text.figure(factor)}× {way}"

    def lines(self) -> list[str]:
        """List the lines that a diff compares: how it was built and launched, then the source and its own headers."""
        info, source = self.info, self.info.sources[0]
        launch = f"-k {','.join(info.kernels)} -g {text.extent(info.global_size)}"
        launch += f" -l {text.extent(info.local_size)}" if info.local_size else ""
        launch += f" -r {info.repeat}" if info.repeat > 1 else ""
        launch += "".join(f" -a {name}={value}" for name, value in info.scalars.items())
        own = [file for file in source.files if not is_shipped(Path(file.name))]
        code = [line for file in own for line in file.text.strip("\n").split("\n")]
        return [" ".join(["//", launch, *source.options]), *source.preamble, *code]

    def __repr__(self) -> str:
        return f"<Version {self.number}, {self.label or self.name}: {median_and_spread(self)}>"


class Timings(Result):
    """A comparison of kernel times. `versions` are in the order in which they first ran."""

    def __init__(self, measured: Iterable[Run | Benchmark], *, related: bool = False) -> None:
        """Kernels are `related` if the user has said so, by naming them."""
        groups: dict[object, list[Run | Benchmark]] = {}
        for each in measured:
            info = each.info
            what = info.version, info.workload, info.repeat
            groups.setdefault((what, info.devices, each.label, *info.scalars.items()), []).append(each)
        self.versions: list[Version] = []
        baselines: list[Version] = []
        for number, group in enumerate(groups.values(), 1):
            group = [each for each in group if not each.info.instrumented] or group
            info, benchmarks = group[0].info, [each for each in group if isinstance(each, Benchmark)]
            latest = benchmarks[-1] if benchmarks else None
            samples = latest.samples if latest else _kernel_times([each for each in group if isinstance(each, Run)])
            info = info._replace(instrumented=False) if getattr(group[-1], "tuning", None) else info
            first = next((old for old in baselines if _same_work(old.info, info, related)), None)
            self.versions.append(Version(samples, number, group[0].label, latest, first, info))
            baselines += [] if first else self.versions[-1:]

    def records(self) -> list[dict[str, Any]]:
        """Give one record for each version."""
        return [
            {
                "version": version.number,
                "kernel": version.name,
                "label": version.label,
                "device": version.where,
                **time_fields(version),
                "baseline": (version.first or version).number,
                "speedup": version.speedup,
                "within_noise": version.within_noise,
            }
            for version in self.versions
        ]

    def shown_versions(self) -> list[Version]:
        """List the latest versions, and those that they are compared with."""
        latest = self.versions[-SHOWN:]
        return [v for v in self.versions if v in latest or any(v is other.first for other in latest)]

    def _report(self) -> tuple[str, list[Block]]:
        shown = self.shown_versions()
        baselines = sum(version.first is None for version in shown)
        sizes, scalars = (
            {repr(what(version.info)) for version in shown} for what in (lambda i: i.workload[0], lambda i: i.scalars)
        )
        columns = {
            "#": [str(version.number) for version in shown],
            "version": [version.label or version.name for version in shown],
            "device": [version.where for version in shown],
            "largest array": [text.size(version.info.workload[0]) if len(sizes) > 1 else "" for version in shown],
            "scalars": [_scalars(version.info) if len(scalars) > 1 else "" for version in shown],
            "kernel time": [median_and_spread(version) + ", checked" * version.info.instrumented for version in shown],
            "samples": [f"{len(version.samples):,}" for version in shown],
            "rate": [_rate(version.benchmark) for version in shown],
            "against the first": [
                version.verdict() + (f" (#{version.first.number})" if baselines > 1 and version.first else "")
                for version in shown
            ],
        }
        notes = [f"On {columns.pop('device')[0]}."] if len(set(columns["device"])) == 1 else []
        if baselines > 1:
            notes.append("Only versions that do the same work are compared: the same largest array, steps and scalars.")
        if any(version.info.instrumented for version in shown):
            notes.append("A checked build is slower, so its time is never compared with a plain one. Add `--bench`.")
        if any(len(version.samples) < FEW for version in shown):
            notes.append("A run or two give a rough time and no spread: add `--bench` for both.")
        if any(version.benchmark and version.benchmark.clock == "wall" for version in shown):
            notes.append("Some times are by the wall clock, since the device's events proved wrong.")
        if hidden := len(self.versions) - len(shown):
            notes.append(f"{text.count(hidden, 'older version')} left out. Name kernels to see fewer at once.")
        rows = list(zip(*([head, *cells] for head, cells in columns.items() if any(cells)), strict=True))
        names = dict.fromkeys(name for version in shown for name in version.info.kernels)
        return f"Timings of {text.names(names)}", [results_table(rows), *map(line, notes), *_diffs(shown)]


def _same_work(one: LaunchInfo, other: LaunchInfo, related: bool) -> bool:
    """Whether two times can be compared. The range is ignored, as a tiled kernel needs fewer work-items."""
    mine, theirs = one.scalars, other.scalars
    return (
        (one.workload[0], one.repeat, one.instrumented) == (other.workload[0], other.repeat, other.instrumented)
        and (related or one.kernels == other.kernels or one.workload == other.workload)
        and all(mine[name] == theirs[name] for name in mine.keys() & theirs.keys())
    )


def _scalars(info: LaunchInfo) -> str:
    return ", ".join(f"{name}={value}" for name, value in info.scalars.items())


def _kernel_times(runs: Sequence[Run]) -> tuple[float, ...]:
    """Take a search's samples if there are any. Guarded runs meet cold memory, so they are the last resort."""
    if tuning := runs[-1].tuning:
        return tuple(tuning.best.times.samples)
    direct = [run for run in runs if not run.guarded]
    return tuple(run.kernel for run in (direct if len(direct) >= FEW else runs))


def _rate(benchmark: Benchmark | None) -> str:
    if benchmark and benchmark.flops_per_second:
        return text.rate(benchmark.flops_per_second, "FLOP")
    return text.rate(benchmark.bytes_per_second, "B") if benchmark and benchmark.bytes_per_second else ""


def _diffs(versions: Sequence[Version]) -> list[Block]:
    """Compare each version with the one before it of the same kernel, or else with the same baseline."""
    folds = []
    for index, new in enumerate(versions):
        earlier = [old for old in versions[:index] if old.name == new.name] or [
            old for old in versions[:index] if new.first and new.first in (old, old.first)
        ]
        lines = list(difflib.unified_diff(earlier[-1].lines(), new.lines(), n=2, lineterm=""))[2:] if earlier else []
        if lines:
            added, removed = (sum(line[0] == sign for line in lines) for sign in "+-")
            body = ["…" if line.startswith("@@") else line for line in lines[1 : _DIFF_LINES + 1]]
            body += [f"… and {len(lines) - len(body) - 1} more lines"] if len(lines) > len(body) + 1 else []
            title = f"From #{earlier[-1].number} to #{new.number}: {text.count(added, 'line')} added, {removed} removed"
            folds.append(fold(title, scrolling("\n".join(body), is_diff=True), in_text=True))
    return folds


def timed(runs: Iterable[Run | Benchmark]) -> list[Run | Benchmark]:
    """Keep the runs that did work and were not found wrong, with each benchmark in place of its run."""
    found = [
        run if isinstance(run, Benchmark) else run.benchmark or run
        for run in runs
        if isinstance(run, Benchmark) or (run.has_run and not run.mismatched)
    ]
    return [each for each in found if not each.info.checked and each.info.repeat and 0 not in each.info.global_size]


def timings(*kernels: str) -> Timings:
    """Compare the history's runs of these kernels, or of all, across edits and devices. A label also selects."""
    found = timed(list(history))
    known = dict.fromkeys(name for each in found for name in (*each.info.kernels, each.label) if name)
    if not found:
        raise LaunchError("No kernel has been timed yet. Run a cell with `-g`, and add `--bench` for a spread.")
    for name in kernels:
        if name not in known:
            raise LaunchError(
                f"The history has no run of {text.brief(name)}; it has {text.names(known)}."
                f"{text.near(str(name), known)}"
            )
    chosen = [each for each in found if not kernels or {*each.info.kernels, each.label} & {*kernels}]
    return Timings(chosen, related=bool(kernels))
