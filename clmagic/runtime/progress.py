"""Progress and notices for work that turns out to be slow. The notebook layer swaps in its own display."""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections.abc import Callable, Generator, Hashable

from clmagic.runtime import stops, waiting
from clmagic.runtime.settings import changes

DELAY = 1.0  # seconds of work before a progress bar appears
PATIENCE = 2  # seconds before a cell says that its kernel is still running
WARNING = "Warning: "  # A note that starts with this is shown as a warning.


class Console:
    """Where progress lines and notices go."""

    def open(self) -> object:
        """Start a line that `draw` will keep replacing."""
        return None

    def draw(self, line: object, text: str) -> None:
        """Replace the line's text; no text removes it."""
        print(f"\r{text:<79}", end="" if text else "\r", file=sys.stderr, flush=True)

    def notice(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


console = Console()


def notice(text: str) -> None:
    console.notice(text)


def kind_of(note: str) -> tuple[str, str]:
    """Whether it is a "note" or a "warning", and its words."""
    return "warning" if note.startswith(WARNING) else "note", note.removeprefix(WARNING)


def notice_once(note: str, about: Hashable = None) -> None:
    """Give the note, unless this cell has already given it about the same thing, as a loop would."""
    _notice_once(note, about, changes.cells)


@functools.lru_cache(maxsize=1024)
def _notice_once(note: str, _about: Hashable, _cell: int) -> None:
    notice(": ".join(kind_of(note)))


class Progress:
    """A bar that appears once the work has taken `delay` seconds, and goes when it ends."""

    def __init__(self, label: str, total: int, *, unit: str = "B", delay: float | None = None) -> None:
        self._label, self._total, self._unit = label, total, unit
        self._start = time.perf_counter()
        self._next = self._start + (DELAY if delay is None else delay)
        self._lines: list[object] = []

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        for line in self._lines:
            console.draw(line, "")

    def show(self, done: int, remark: str = "") -> None:
        now = time.perf_counter()
        if now < self._next:
            return
        from tqdm import tqdm  # slow to import, and seldom needed

        self._next = now + 0.2
        self._lines = self._lines or [console.open()]
        bar = tqdm.format_meter(
            done,
            self._total,
            now - self._start,
            prefix=self._label,
            unit=self._unit,
            unit_scale=self._unit == "B",
            postfix=remark,
        )
        console.draw(self._lines[0], bar)


class _Thread(threading.local):
    is_compiling: Callable[[], bool] = bool


_here = _Thread()


@stops.block
def compiling(is_so: Callable[[], bool] = lambda: True) -> Generator[None]:
    """This thread's waits in the block are for a compiler, whenever `is_so` says that they are."""
    before, _here.is_compiling = _here.is_compiling, is_so
    try:
        yield
    finally:
        _here.is_compiling = before


@stops.block
def still_running(name: str) -> Generator[None]:
    """Say that `name` is still running, or still compiling, once this thread has waited for it for a while."""
    start, lines = time.perf_counter(), []  # type: ignore[var-annotated]
    said = -1

    def say() -> None:
        nonlocal said
        if (seconds := int(time.perf_counter() - start)) >= max(PATIENCE, said + 1):
            lines[:] = lines or [console.open()]
            doing = "compiling" if _here.is_compiling() else "running"
            console.draw(lines[0], f"{name} is still {doing}, after {seconds} s. Interrupt to stop it.")
            said = seconds

    try:
        with waiting.ticking(say):
            yield
    finally:
        for line in lines:
            console.draw(line, "")
