"""Captures what kernels print, which drivers write straight to the process's standard output."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator

from clmagic import text
from clmagic.runtime import stops, system, waiting

PRINTF_LIMIT = 1 << 20

_stdout_lock = waiting.Lock()


class Printed:
    """The first PRINTF_LIMIT bytes of some output, and the size of all of it."""

    def __init__(self) -> None:
        self.kept = bytearray()
        self.total = 0

    def add(self, data: bytes | bytearray) -> None:
        self.kept += data[: PRINTF_LIMIT - len(self.kept)]
        self.total += len(data)

    def __str__(self) -> str:
        if self.total <= PRINTF_LIMIT:
            return self.kept.decode(errors="replace")
        whole_lines = self.kept[: self.kept.rfind(b"\n") + 1] or self.kept + b"\n"
        return (
            f"{whole_lines.decode(errors='replace')}[printf output is cut at {text.size(PRINTF_LIMIT)}, of "
            f"{text.size(self.total)}. Print from fewer work-items: if (get_global_id(0) < 10) ...]\n"
        )


@contextlib.contextmanager
def capture_stdout(into: Printed) -> Iterator[None]:
    """Redirect file descriptor 1 for the block, and collect what is written to it."""

    def drain(source: int) -> None:
        while data := os.read(source, 1 << 16):
            into.add(data)
        os.close(source)

    def restore(saved: int, reader: threading.Thread) -> None:
        with stops.uninterrupted():
            system.flush_c_streams()
            os.dup2(saved, 1)
            os.close(saved)
            reader.join(2)  # a child that started meanwhile may hold the pipe open

    with _stdout_lock, contextlib.ExitStack() as stack:
        if sys.__stdout__ is not None and not sys.__stdout__.closed:
            sys.__stdout__.flush()
        system.flush_c_streams()
        with stops.uninterrupted():
            source, sink = os.pipe()
            reader = threading.Thread(target=drain, args=(source,), name="clmagic-printf", daemon=True)
            reader.start()
            stack.callback(restore, os.dup(1), reader)
            os.dup2(sink, 1)
            os.close(sink)
        yield
