"""Times kernels and Python functions over a range of problem sizes."""

from __future__ import annotations

import copy
import functools
import numbers
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clmagic import text
from clmagic.api.launch import Launch, bind_arguments
from clmagic.api.program import Kernel
from clmagic.binding.options import positive
from clmagic.display.blocks import Block, line, results_table
from clmagic.display.document import Result
from clmagic.errors import ClError, LaunchError, amend
from clmagic.measure import benchmark
from clmagic.measure.stopwatch import repeat
from clmagic.measure.times import FEW, Times, time_fields, within_noise
from clmagic.runtime import stops
from clmagic.runtime.progress import Progress
from clmagic.runtime.selection import resolve
from clmagic.runtime.session import Session

Launcher = Kernel | Callable[[Any], Launch]
_Timer = Callable[[Any, Sequence[Any], Mapping[str, Any]], "Point"]


@dataclass(frozen=True, eq=False, repr=False)
class Point(Times):
    """The times at one size: of a kernel alone, or of a baseline, whose `device` is None."""

    size: float
    device: str | None
    with_transfers: Times | None
    clock: str


class Sweep(Result):
    """`curves` has each kernel's and baseline's Points by name, in the order of `sizes`."""

    def __init__(self, curves: dict[str, list[Point]], notes: Sequence[str]) -> None:
        self.curves = {name: points for name, points in curves.items() if points}
        self.sizes = sorted({point.size for points in curves.values() for point in points})
        self._notes = notes

    def crossover(self, kernel: str, baseline: str, *, transfers: bool = True) -> float | None:
        """Give the size from which `kernel` beats `baseline` by more than noise at every size that both ran."""
        for name in (kernel, baseline):
            if name not in self.curves:
                raise LaunchError(f"The sweep has no curve {text.brief(name)}; it has {text.names(self.curves)}.")
        start = None
        for mine, theirs in zip(self.curves[kernel], self.curves[baseline], strict=False):
            times = mine.with_transfers if transfers else mine
            if times is None:
                raise LaunchError(f"`{kernel}` was not timed with transfers. Ask with `transfers=False`.")
            wins = times.median < theirs.median and not within_noise(times, theirs)
            start = (start or mine.size) if wins else None
        return start

    def records(self) -> list[dict[str, Any]]:
        """Give one record for each curve and size."""
        return [
            {
                "name": name,
                "device": point.device,
                "size": point.size,
                **time_fields(point),
                **time_fields(point.with_transfers, "with_transfers_"),
                "clock": point.clock,
            }
            for name, points in self.curves.items()
            for point in points
        ]

    def contests(self) -> list[tuple[str, str, bool]]:
        """Pair each kernel with each baseline, and say whether the kernel was timed with transfers."""
        baselines = [name for name, points in self.curves.items() if points[0].device is None]
        return [
            (name, baseline, all(point.with_transfers for point in points))
            for name, points in self.curves.items()
            if name not in baselines
            for baseline in baselines
        ]

    def _report(self) -> tuple[str, list[Block]]:
        columns: dict[str, Sequence[Times | None]] = {}
        for name, points in self.curves.items():
            columns[name] = points
            if any(point.with_transfers for point in points):
                columns[f"{name} with transfers"] = [point.with_transfers for point in points]
        rows = [["size", *columns]]
        for index, size in enumerate(self.sizes):
            cells = [times[index] if index < len(times) else None for times in columns.values()]
            rows.append([f"{size:,}", *(text.seconds(times.median) if times else "" for times in cells)])
        notes = []
        for name, baseline, has_transfers in self.contests():
            ways = {"alone": False} | ({"with transfers": True} if has_transfers else {})
            starts = {way: self.crossover(name, baseline, transfers=value) for way, value in ways.items()}
            fates = [
                f"{way}, it {f'wins from size {n:,}' if n else 'has no lasting lead'}" for way, n in starts.items()
            ]
            notes.append(f"`{name}` against `{baseline}`: {'; '.join(fates)}.")
        if any(point.device and point.clock == "wall" for points in self.curves.values() for point in points):
            notes.append("Some kernel times are by the wall clock, since the device's events proved wrong.")
        return "Median times by size", [results_table(rows), *map(line, [*notes, *self._notes])]


def sweep(
    kernels: Kernel | Iterable[Kernel] | Mapping[str, Launcher],
    sizes: Iterable[float],
    *,
    args: Callable[[Any], Sequence[Any] | Mapping[str, Any]],
    baselines: Mapping[str, Callable[..., object]] | None = None,
    devices: object = None,
    budget: float = 0.2,
    limit: float = 2.0,
) -> Sweep:
    """Benchmark kernels and Python functions at each of `sizes`. `clmagic.plot` draws the result.

    kernels: Kernels, or by name functions from a size to a Launch. A Kernel that is given the arguments of a call
        runs its cell's flags, and one that is given all its parameters runs over `size` work-items.
    args: from a size to the arguments, as a tuple or a dict. Every kernel and baseline gets the same ones.
    devices: a selector. Each kernel is timed on each of its devices, one at a time.
    budget: seconds for each point. A curve ends once one call takes longer than `limit` seconds.
    """
    wanted = benchmark.aims(None, None, budget)
    positive(limit, "limit", "seconds")
    ordered = _sizes(sizes)
    timers = _timers(kernels, baselines, devices, wanted)
    if not callable(args):
        raise LaunchError(f"`args` is {text.brief(args)}. Give a function of the size:  args=lambda n: (a[:n], c[:n])")
    curves: dict[str, list[Point]] = {name: [] for name in timers}
    notes = []
    try:
        with Progress("Sweeping", len(ordered), unit="it") as progress:
            for done, size in enumerate(ordered):
                positional, named = _arguments(args(size), size) if timers else ((), {})
                for name, timer in list(timers.items()):
                    progress.show(done, f"{name} at {size:,}")
                    try:
                        point = timer(size, positional, named)
                    except ClError as error:
                        amend(error, before=f"`{name}` at size {size:,}: ")
                        raise
                    curves[name].append(point)
                    if (point.with_transfers or point).median > limit and size != ordered[-1]:
                        del timers[name]
                        notes.append(f"`{name}` ends at size {size:,}, where it passed the `limit` of {limit:g} s.")
    except KeyboardInterrupt:
        if not any(curves.values()):
            raise
        stops.absorbed.set()
        notes.append("Interrupted: these are the results so far.")
    return Sweep(curves, notes)


def _sizes(sizes: Iterable[float]) -> list[Any]:
    listed = list(sizes) if isinstance(sizes, Iterable) else []
    if not listed:
        raise LaunchError(f"`sizes` is {text.brief(sizes)}. Give a list such as [2**k for k in range(10, 25, 2)].")
    for size in listed:
        positive(0 if size is None else size, "sizes", "elements each")
    return sorted({int(size) if isinstance(size, numbers.Integral) else float(size) for size in listed})


def _arguments(given: object, size: float) -> tuple[Sequence[Any], Mapping[str, Any]]:
    if isinstance(given, Mapping):
        return (), given
    if isinstance(given, tuple | list):
        return given, {}
    raise LaunchError(
        f"`args({size})` gave a {type(given).__name__}. Return a tuple or a dict of arguments, such as `(x,)`."
    )


def _timers(kernels: Any, baselines: Any, devices: object, wanted: benchmark.Aims) -> dict[str, _Timer]:
    if isinstance(kernels, Mapping):
        pairs = list(kernels.items())
    else:
        pairs = [(getattr(k, "name", None), k) for k in (kernels if isinstance(kernels, Iterable) else [kernels])]
    if not pairs or not all(name is not None and callable(k) and not isinstance(k, Launch) for name, k in pairs):
        raise LaunchError(
            f"`kernels` is {text.brief(kernels)}. Give Kernels, or functions from a size to a Launch:  "
            '{"tiled": lambda n: tiled.over((n, n), local=(8, 8))}'
        )
    if not isinstance(baselines, Mapping | None) or not all(map(callable, (baselines or {}).values())):
        raise LaunchError(f'`baselines` is {text.brief(baselines)}. Give functions by name:  {{"NumPy": np.add}}')
    sessions: Sequence[Session | None] = [None] if devices is None else resolve(devices)
    found: list[tuple[str, _Timer]] = [
        (
            f"{name} on {session.device.label}" if session and len(sessions) > 1 else str(name),
            functools.partial(_time_kernel, launcher, session, wanted),
        )
        for name, launcher in pairs
        for session in sessions
    ]
    found += [(str(name), functools.partial(_time_python, f, wanted.budget)) for name, f in (baselines or {}).items()]
    if len(dict(found)) < len(found):
        raise LaunchError(f"The curves {text.names(name for name, _ in found)} need different names. Give a dict.")
    return dict(found)


def _time_kernel(
    launcher: Launcher,
    session: Session | None,
    wanted: benchmark.Aims,
    size: Any,
    positional: Sequence[Any],
    named: Mapping[str, Any],
) -> Point:
    sessions = (session,) if session else None
    function = launcher.program.function if isinstance(launcher, Kernel) else None
    if function and function.name == launcher.name and len(positional) + len(named) < len(launcher.params):  # type: ignore[union-attr]
        binding = function.bind(positional, named, sessions)
    else:
        launch = launcher.over(size) if isinstance(launcher, Kernel) else launcher(size)
        if not isinstance(launch, Launch):
            raise LaunchError(f"Its function gave {text.brief(launch)}. Return a Launch, such as `kernel.over(n)`.")
        binding = bind_arguments(launch, positional, named, sessions)
    run = benchmark.measure(binding, wanted)
    result = run.benchmark
    where = " + ".join(device.label for device in run.devices)
    return Point(result.samples, size, where, result.with_transfers, result.clock)


def _time_python(
    function: Callable[..., object], budget: float, size: Any, positional: Sequence[Any], named: Mapping[str, Any]
) -> Point:
    """Time a function on copies of the arrays. Those that its first call changes are put back before each later one."""
    originals = {id(v): v for v in (*positional, *named.values()) if hasattr(v, "__array__") and not np.isscalar(v)}
    copied = {key: copy.copy(v) if isinstance(v, np.ndarray) else np.array(v) for key, v in originals.items()}
    call = functools.partial(
        function,
        *(copied.get(id(value), value) for value in positional),
        **{name: copied.get(id(value), value) for name, value in named.items()},
    )
    changed: list[int] = []

    def once() -> float:
        for key in changed:
            copied[key][...] = originals[key]
        began = time.perf_counter()
        call()
        return time.perf_counter() - began

    first = once()
    changed += [key for key, array in copied.items() if not np.array_equal(array, originals[key])]
    repeat(once, 0.2 * budget, 0)
    return Point(tuple(repeat(once, 0.8 * budget, 1 if first > 5 * budget else FEW)), size, None, None, "wall")
