"""The story of an optimisation: the history's runs, gathered into one version for each edit."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from clmagic import text
from clmagic.display.blocks import Block, fold, line, results_table
from clmagic.display.code import scrolling
from clmagic.display.document import Result
from clmagic.errors import LaunchError
from clmagic.execute.run import Deferred, Run, Subject, history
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
    """The kernel times of one source, range, device and label. `benchmark` is the latest, if there was one.

    `first` is the earliest version that worked on as much data, and None for that version itself.
    """

    number: int
    label: str | None
    benchmark: Benchmark | None
    first: Version | None
    _subject: Subject

    @property
    def name(self) -> str:
        return ", ".join(self._subject.kernels)

    @property
    def speedup(self) -> float:
        return ratio((self.first or self).median, self.median)

    @property
    def within_noise(self) -> bool:
        return self.first is not None and within_noise(self, self.first)

    @property
    def _where(self) -> str:
        return " + ".join(device.label for device in self._subject.devices)

    def _verdict(self) -> str:
        if self.first is None:
            return "baseline"
        if self.within_noise:
            return "within noise"
        rough = "roughly " if min(len(self.samples), len(self.first.samples)) < FEW else ""
        factor, way = (self.speedup, "faster") if self.speedup > 1 else (ratio(1, self.speedup), "slower")
        return f"{rough}{text.figure(factor)}× {way}"

    def _lines(self) -> list[str]:
        """What a diff compares: how it was built and launched, then the source and its headers."""
        subject, source = self._subject, self._subject.source
        launch = f"-k {','.join(subject.kernels)} -g {text.extent(subject.global_size)}"
        launch += f" -l {text.extent(subject.local_size)}" if subject.local_size else ""
        launch += f" -r {subject.repeat}" if subject.repeat > 1 else ""
        code = [line for file in source.files for line in file.text.strip("\n").split("\n")]
        return [" ".join(["//", launch, *source.options]), *source.preamble, *code]

    def __repr__(self) -> str:
        return f"<Version {self.number}, {self.label or self.name}: {median_and_spread(self)}>"


class Timings(Result):
    """`versions` are in the order in which they first ran."""

    def __init__(self, measured: Iterable[Run | Benchmark]) -> None:
        groups: dict[object, list[Run | Benchmark]] = {}
        for each in measured:
            subject = each._subject
            what = subject.kernels, subject.source.digest, subject.global_size, subject.local_size, _workload(subject)
            groups.setdefault((what, subject.devices, each.label), []).append(each)
        self.versions: list[Version] = []
        firsts: dict[object, Version] = {}
        for number, group in enumerate(groups.values(), 1):
            subject, benchmarks = group[0]._subject, [each for each in group if isinstance(each, Benchmark)]
            latest = benchmarks[-1] if benchmarks else None
            samples = latest.samples if latest else _kernel_times([each for each in group if isinstance(each, Run)])
            version = Version(samples, number, group[0].label, latest, firsts.get(_workload(subject)), subject)
            firsts.setdefault(_workload(subject), version)
            self.versions.append(version)

    def records(self) -> list[dict[str, Any]]:
        """One for each version."""
        return [
            {
                "version": version.number,
                "kernel": version.name,
                "label": version.label,
                "device": version._where,
                **time_fields(version),
                "baseline": (version.first or version).number,
                "speedup": version.speedup,
                "within_noise": version.within_noise,
            }
            for version in self.versions
        ]

    def _shown(self) -> list[Version]:
        """The latest versions, and those that they are compared with."""
        latest = self.versions[-SHOWN:]
        return [v for v in self.versions if v in latest or any(v is other.first for other in latest)]

    def _report(self) -> tuple[str, list[Block]]:
        shown = self._shown()
        workloads = len({_workload(version._subject) for version in shown})
        columns = {
            "#": [str(version.number) for version in shown],
            "version": [version.label or version.name for version in shown],
            "device": [version._where for version in shown],
            "largest array": [text.size(version._subject.largest) if workloads > 1 else "" for version in shown],
            "kernel time": [median_and_spread(version) for version in shown],
            "samples": [f"{len(version.samples):,}" for version in shown],
            "rate": [_rate(version.benchmark) for version in shown],
            "against the first": [
                version._verdict() + (f" (#{version.first.number})" if workloads > 1 and version.first else "")
                for version in shown
            ],
        }
        notes = [f"On {columns.pop('device')[0]}."] if len(set(columns["device"])) == 1 else []
        if workloads > 1:
            notes.append("Only versions with the same largest array and number of steps are compared.")
        if any(len(version.samples) < FEW for version in shown):
            notes.append("A run or two give a rough time and no spread: add `--bench` for both.")
        if any(version.benchmark and version.benchmark.clock == "wall" for version in shown):
            notes.append("Some times are by the wall clock, since the device's events proved wrong.")
        if hidden := len(self.versions) - len(shown):
            notes.append(f"{text.count(hidden, 'older version')} left out. Name kernels to see fewer at once.")
        rows = list(zip(*([head, *cells] for head, cells in columns.items() if any(cells)), strict=True))
        names = dict.fromkeys(name for version in shown for name in version._subject.kernels)
        return f"Timings of {text.names(names)}", [results_table(rows), *map(line, notes), *_diffs(shown)]


def _workload(subject: Subject) -> tuple[int, int]:
    """The range says nothing of it, since a tiled kernel does the same work with fewer work-items."""
    return subject.largest, subject.repeat


def _kernel_times(runs: Sequence[Run]) -> tuple[float, ...]:
    """A search has timed its winner well. A guarded run meets cold memory, so it is the last resort."""
    if tuning := getattr(runs[-1], "tuning", None):
        return tuple(tuning.best.times.samples)
    direct = [run for run in runs if not run.guarded]
    return tuple(run.kernel for run in (direct if len(direct) >= FEW else runs))


def _rate(benchmark: Benchmark | None) -> str:
    if benchmark and benchmark.flops_per_second:
        return text.rate(benchmark.flops_per_second, "FLOP")
    return text.rate(benchmark.bytes_per_second, "B") if benchmark and benchmark.bytes_per_second else ""


def _diffs(versions: Sequence[Version]) -> list[Block]:
    """Each version against the one before it: of the same kernel if there is one, else on as much data."""
    folds = []
    for index, new in enumerate(versions):
        earlier = [old for old in versions[:index] if old.name == new.name] or [
            old for old in versions[:index] if _workload(old._subject) == _workload(new._subject)
        ]
        lines = list(difflib.unified_diff(earlier[-1]._lines(), new._lines(), n=2, lineterm=""))[2:] if earlier else []
        if lines:
            added, removed = (sum(line[0] == sign for line in lines) for sign in "+-")
            body = ["…" if line.startswith("@@") else line for line in lines[1 : _DIFF_LINES + 1]]
            body += [f"… and {len(lines) - len(body) - 1} more lines"] if len(lines) > len(body) + 1 else []
            title = f"From #{earlier[-1].number} to #{new.number}: {text.count(added, 'line')} added, {removed} removed"
            folds.append(fold(title, scrolling("\n".join(body), is_diff=True), in_text=True))
    return folds


def timed(runs: Iterable[Run | Benchmark]) -> list[Run | Benchmark]:
    """The runs that were on a device and not found wrong, with each benchmark in place of its run."""
    ended = [
        run for run in runs if not isinstance(run, Deferred) or (run._future.done() and not run._future.exception())
    ]
    found = [getattr(run, "benchmark", None) or run for run in ended if not getattr(run, "mismatched", False)]
    return [each for each in found if not each._subject.checked and 0 not in each._subject.global_size]


def timings(*kernels: str) -> Timings:
    """The history's runs of these kernels, or of all, compared across edits and devices. A label also selects."""
    found = timed(list(history))
    known = dict.fromkeys(name for each in found for name in (*each._subject.kernels, each.label) if name)
    if not found:
        raise LaunchError("No kernel has been timed yet. Run a cell with `-g`, and add `--bench` for a spread.")
    for name in kernels:
        if name not in known:
            raise LaunchError(
                f"The history has no run of {text.brief(name)}; it has {text.names(known)}."
                f"{text.near(str(name), known)}"
            )
    return Timings(each for each in found if not kernels or {*each._subject.kernels, each.label} & {*kernels})
