"""The record of a launch."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import pyopencl as cl

from clmagic import text
from clmagic.compiler.source import Source
from clmagic.memory.transfers import Entry
from clmagic.runtime.devices import Device
from clmagic.runtime.session import Session

HISTORY_LIMIT = 1000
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


class Subject(NamedTuple):
    """What was launched. Repeated launches share one."""

    kernels: tuple[str, ...]
    source: Source
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    repeat: int
    devices: tuple[Device, ...]
    shares: tuple[float, ...]
    notes: tuple[str, ...] = ()
    checked: bool = False
    largest: int = 0  # bytes of the largest array


def measure(entries: Iterable[Entry], sessions: Sequence[Session], began: float) -> list[Span]:
    """Finished commands as spans. Each device has its own clock, which its first command ties to the host's."""
    spans = []
    origins: dict[Session, float] = {}
    for kind, name, session, enqueued, events, nbytes in entries:
        if session not in origins:
            origins[session] = events[0].get_profiling_info(_QUEUED) - (enqueued - began) * 1e9
        start = min([event.get_profiling_info(_START) for event in events])
        end = max([event.get_profiling_info(_END) for event in events])
        device = sessions.index(session) if session in sessions else 0
        since = (start - origins[session]) * 1e-9
        spans.append(Span(kind, name, device, since, since + max(end - start, 0) * 1e-9, nbytes))
    return spans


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
    that was later. `guard` is the part of `wall` that guarding cost. Reading a time waits for the launch.
    """

    __slots__ = (
        "_began",
        "_spans",
        "_subject",
        "_unfinished",
        "_wall",
        "guard",
        "guarded",
        "label",
        "printed",
    )

    def __init__(
        self, subject: Subject, began: float, unfinished: Sequence[Any] = (), label: str | None = None
    ) -> None:
        """`unfinished` are Entries whose times have not been read yet."""
        self._subject = subject
        self._began = began
        self._unfinished = unfinished
        self._spans: Sequence[Span] = ()
        self._wall = 0.0
        self.guarded = False
        self.guard = 0.0
        self.printed = ""
        self.label = label

    @property
    def spans(self) -> list[Span]:
        if entries := self._unfinished:
            session = entries[0][2]
            try:
                session.wait(entries[-1][4][-1])
                late = measure(entries, (session,), self._began)
            except cl.Error as error:
                raise session.explain(error) from None
            self._spans, self._unfinished = [*self._spans, *late], ()
            if late[-1].kind == "kernel":  # it may have ended after the call returned
                self._wall = max(self._wall, late[-1].end, busy(self._spans))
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
        self._of("kernel")
        return self._wall

    @property
    def bytes_in(self) -> int:
        return self._moved("copy_in")

    @property
    def bytes_out(self) -> int:
        return self._moved("copy_out")

    def _moved(self, kind: str) -> int:
        return sum(each[-1] for each in (*self._spans, *self._unfinished) if each[0] == kind)

    @property
    def name(self) -> str:
        """The kernel, or the kernels of a chain with commas between."""
        return ", ".join(self._subject.kernels)

    @property
    def global_size(self) -> tuple[int, ...]:
        return self._subject.global_size

    @property
    def local_size(self) -> tuple[int, ...] | None:
        return self._subject.local_size

    @property
    def repeat(self) -> int:
        return self._subject.repeat

    @property
    def notes(self) -> tuple[str, ...]:
        return self._subject.notes

    @property
    def checked(self) -> bool:
        """It ran under Oclgrind, so its times say nothing about the device."""
        return self._subject.checked

    @property
    def device(self) -> Device:
        """The device; of several, the first."""
        return self._subject.devices[0]

    @property
    def devices(self) -> list[Device]:
        return list(self._subject.devices)

    @property
    def shares(self) -> dict[Device, float]:
        """The fraction of the range that each device ran."""
        return dict(zip(self._subject.devices, self._subject.shares, strict=True))

    def __repr__(self) -> str:
        times = ", ".join(
            f"{kind} {text.seconds(getattr(self, kind))}" for kind in ("copy_in", "kernel", "copy_out", "wall")
        )
        where = " + ".join(device.label for device in self.devices)
        return f"<Run {self.name} on {where}: {times}>"


class Bare(Run):
    """The Run of one kernel in a tight loop. Most are never looked at, so it is filled in when one is."""

    __slots__ = ("_facts",)
    _facts: tuple[tuple[Subject, str | None, Session], float, cl.Event]

    def __getattr__(self, name: str) -> Any:
        if name not in Run.__slots__:
            raise AttributeError(name)
        (subject, label, session), began, event = self._facts
        whole = Run(subject, began, [("kernel", subject.kernels[0], session, began, (event,), 0)], label)
        setattr(self, name, value := getattr(whole, name))
        return value


class Deferred(Run):
    """The Run of a launch that waits its turn behind a transfer."""

    __slots__ = ("_future",)

    def __init__(self, future: Future[Run]) -> None:
        self._future = future

    def __getattr__(self, name: str) -> Any:
        if name not in Run.__slots__:
            raise AttributeError(name)
        return getattr(self._future.result(), name)


class History(deque[Run]):
    """The latest Runs, oldest first. Slices give lists."""

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index] if isinstance(index, slice) else super().__getitem__(index)

    def __repr__(self) -> str:
        return f"<History of {text.count(len(self), 'run')}>"


history = History(maxlen=HISTORY_LIMIT)
