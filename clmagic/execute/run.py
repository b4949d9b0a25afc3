"""Run, the record of a launch with its times, and the history of the latest Runs."""

from __future__ import annotations

import functools
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from clmagic import text
from clmagic.compiler.source import Source
from clmagic.language.facts import Param
from clmagic.memory.transfers import Commands
from clmagic.runtime import waiting
from clmagic.runtime.devices import Device, tick_of
from clmagic.runtime.session import Session

HISTORY_LIMIT = 1000
_UNREAD_EVENTS = 256  # A Run with more events reads their times at once, so that it can let go of them.
_START, _END, _QUEUED = cl.profiling_info.START, cl.profiling_info.END, cl.profiling_info.QUEUED


class Span(NamedTuple):
    """A stretch of work, in seconds from the call. `kind` is "copy_in", "kernel" or "copy_out", `name` the
    array's or the kernel's, and `device` an index into the Run's `devices`.
    """

    kind: str
    name: str
    device: int
    start: float
    end: float
    nbytes: int


class LaunchInfo(NamedTuple):
    """What was launched. Repeated launches share one, and `Run.info` copies it to add that launch's `values`."""

    kernels: tuple[str, ...]
    sources: tuple[Source, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    repeat: int
    devices: tuple[Device, ...]
    shares: tuple[float, ...]
    session: Callable[[], Session | None]  # weak, so that the history keeps no queue alive
    notes: tuple[str, ...]
    label: str | None
    checked: bool  # It ran under the race checker of `--check`.
    workload: tuple[int, int, int]  # The largest array's bytes; the arrays of that size read; those written.
    control_scalars: tuple[tuple[int, Param], ...]  # The scalars that reach an index or a test, by position.
    instrumented: bool = False  # The times are those of a build with bounds checks.
    values: tuple[Any, ...] = ()

    @property
    def version(self) -> Hashable:
        """What is equal for two launches of one program over one range."""
        return self.kernels, self.sources[0].digest, self.global_size, self.local_size

    @property
    def scalars(self) -> dict[str, str]:
        """The values of the `control_scalars`, by name. They decide how much work the launch is."""
        return {param.name: value_text(self.values[at], param) for at, param in self.control_scalars}


def value_text(data: bytes, param: Param) -> str:
    dtype = param.ctype.field_dtype
    assert dtype is not None
    value = np.frombuffer(data, dtype, 1)[0]
    words = f"({', '.join(map(str, value.flat))})" if isinstance(value, np.ndarray) else str(value)
    return words if len(words) <= 60 else words[:59] + "…"


def spans_of(finished: Iterable[Commands], devices: Sequence[Device], began: float) -> list[Span]:
    """The commands' times, counted from `began`. A device's first command ties its clock to the host's."""
    spans = []
    origins: dict[Device, int] = {}
    for kind, name, device, enqueued, events, nbytes in finished:
        tick = tick_of(device)
        if device not in origins:
            origins[device] = events[0].get_profiling_info(_QUEUED) - round((enqueued - began) / tick)
        start = min([event.get_profiling_info(_START) for event in events])
        end = max([event.get_profiling_info(_END) for event in events])
        since, index = (start - origins[device]) * tick, devices.index(device) if device in devices else 0
        spans.append(Span(kind, name, index, since, since + max(end - start, 0) * tick, nbytes))
    return spans


def seconds_of(finished: Iterable[Commands]) -> float:
    """The time during which any of the commands was under way."""
    return busy(spans_of(finished, (), 0.0))


def busy(spans: Iterable[Span]) -> float:
    """The time during which any of the spans was under way."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted((span.start, span.end) for span in spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


class Run:
    """One launch: times in seconds, from the device's events, and the bytes that really moved.

    `copy_in`, `kernel` and `copy_out` may overlap. `wall` is the whole call, or until the kernel ended if
    that was later. Reading a time waits for the launch, and raises its fault if it had one.

    A `guarded` launch waited for its bounds checks, and `guard` is the part of `wall` that this cost. An `isolated`
    one ran in a worker process, and a `mismatched` one failed its `--expect`.
    After a `%%cl` cell, `benchmark`, `tuning`, `trace` and `explanation` have what it measured.
    """

    guarded = isolated = mismatched = False
    guard = 0.0
    printed = ""
    benchmark: Any = None
    tuning: Any = None
    trace: Any = None
    explanation: Any = None
    _unread: Sequence[Commands] = ()  # whose times are read when someone asks: kernels may still be running
    _spans: Sequence[Span] = ()
    _wall = 0.0

    def __init__(
        self, info: LaunchInfo, began: float, values: tuple[Any, ...], later: Future[Run] | None = None
    ) -> None:
        """A launch that is put off until a background copy ends gives the future of its real Run as `later`."""
        self._info, self._began, self._values, self._later = info, began, values, later

    def conclude(
        self,
        commands: Sequence[Commands] = (),
        *,
        spans: Sequence[Span] = (),
        notes: Sequence[str] = (),
        guarded: bool = False,
        instrumented: bool = False,
        isolated: bool = False,
    ) -> Run:
        """Fill in the record. Its work is given as `commands`, or as `spans` if it ran elsewhere."""
        self._unread, self._spans, self._wall = commands, spans, time.perf_counter() - self._began
        if notes or instrumented:
            self._info = self._info._replace(notes=(*self._info.notes, *notes), instrumented=instrumented)
        if guarded:
            self.guarded, self.isolated, self.guard = True, isolated, max(self._wall - busy(self.spans), 0.0)
        elif len(self._info.devices) > 1 or sum([len(each.events) for each in commands]) > _UNREAD_EVENTS:
            self._read_times()
        return self

    @property
    def info(self) -> LaunchInfo:
        return self._info._replace(values=self._values)

    @functools.cached_property
    def label(self) -> str | None:
        return self._info.label

    @property
    def instrumented(self) -> bool:
        """Its times are those of a build with bounds checks, which is slower than the plain one."""
        return self._info.instrumented

    @property
    def has_run(self) -> bool:
        """False while the launch waits its turn behind a transfer, and if it failed once its turn came."""
        return self._later is None or (self._later.done() and not self._later.exception())

    def _await_turn(self) -> None:
        if self._later is not None:
            vars(self).update(vars(waiting.result(self._later)))

    def _read_times(self) -> None:
        self._await_turn()
        if not (commands := self._unread):
            return
        session, last = self._info.session(), commands[-1].events[-1]
        try:
            if session:
                session.wait(last)
                if session.unverified:
                    session.drain()
            last.wait()
            spans = spans_of(commands, self._info.devices, self._began)
        except cl.Error as error:
            raise (session or Session(self.device)).explain(error) from None
        self._spans, self._unread = spans, ()
        if spans[-1].kind == "kernel":  # it may have ended after the call returned
            self._wall = max(self._wall, spans[-1].end, busy(spans))

    @property
    def spans(self) -> list[Span]:
        self._read_times()
        return list(self._spans)

    def _of(self, kind: str) -> list[Span]:
        return [span for span in self.spans if span.kind == kind]

    @property
    def copy_in(self) -> float:
        return busy(self._of("copy_in"))

    @property
    def kernel(self) -> float:
        return busy(self._of("kernel"))

    @property
    def copy_out(self) -> float:
        return busy(self._of("copy_out"))

    @property
    def wall(self) -> float:
        self._read_times()
        return self._wall

    @property
    def bytes_in(self) -> int:
        return self._moved("copy_in")

    @property
    def bytes_out(self) -> int:
        return self._moved("copy_out")

    def _moved(self, kind: str) -> int:
        self._await_turn()
        work: tuple[Span | Commands, ...] = (*self._spans, *self._unread)
        return sum(each.nbytes for each in work if each.kind == kind)

    @property
    def name(self) -> str:
        """The kernel, or the kernels of a chain with commas between."""
        return ", ".join(self._info.kernels)

    @property
    def global_size(self) -> tuple[int, ...]:
        return self._info.global_size

    @property
    def local_size(self) -> tuple[int, ...] | None:
        return self._info.local_size

    @property
    def repeat(self) -> int:
        return self._info.repeat

    @property
    def notes(self) -> tuple[str, ...]:
        return self._info.notes

    @property
    def checked(self) -> bool:
        """It ran under the race checker of `--check`, so its times say nothing about the kernel."""
        return self._info.checked

    @property
    def device(self) -> Device:
        """The device; of several, the first."""
        return self._info.devices[0]

    @property
    def devices(self) -> list[Device]:
        return list(self._info.devices)

    @property
    def shares(self) -> dict[Device, float]:
        """The fraction of the range that each device ran."""
        return dict(zip(self._info.devices, self._info.shares, strict=True))

    def __repr__(self) -> str:
        times = ", ".join(
            f"{kind} {text.seconds(getattr(self, kind))}" for kind in ("copy_in", "kernel", "copy_out", "wall")
        )
        where = " + ".join(device.label for device in self.devices)
        return f"<Run {self.name} on {where}: {times}>"


class History(deque[Run]):
    """The latest Runs, oldest first. Slices give lists."""

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index] if isinstance(index, slice) else super().__getitem__(index)

    def __repr__(self) -> str:
        return f"<History of {text.count(len(self), 'run')}>"


history = History(maxlen=HISTORY_LIMIT)
failed_checker: set[Hashable] = set()  # This has the `version` of each launch in which `--check` found an error.
