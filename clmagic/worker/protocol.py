"""Messages from a worker. They share its stdout with kernel printf, which keeps the two in order."""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Callable
from typing import Any

from clmagic.runtime import system

MARKER_VARIABLE = "CLMAGIC_WORKER_MARKER"
PARENT_VARIABLE = "CLMAGIC_WORKER_PARENT"
_sending = threading.Lock()


def frame(marker: bytes, message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return marker + len(body).to_bytes(8, "little") + body


def send(kind: str, value: object = None) -> None:
    """In the worker: tell the parent."""
    data = memoryview(frame(os.environ[MARKER_VARIABLE].encode(), (kind, value)))
    with _sending:
        while data:
            data = data[os.write(1, data) :]


def report_start() -> None:
    """In the worker: the work that a timeout counts begins now."""
    send("started")


def report_compiling() -> None:
    """In the worker: the driver is compiling, which a timeout does not count. `report_start` follows."""
    send("compiling")


def send_last(kind: str, value: object = None) -> None:
    """Send what the kernel printed, then the message that ends a request."""
    system.flush_c_streams()
    send(kind, value)


def receive(
    read: Callable[[], bytes],
    marker: bytes,
    on_text: Callable[[bytearray], None],
    on_message: Callable[[Any], None],
) -> None:
    """Sort a worker's output into printed text and messages, until `read` returns nothing."""
    pending = bytearray()
    while data := read():
        pending += data
        while (start := pending.find(marker)) >= 0:
            on_text(pending[:start])
            del pending[:start]
            body = len(marker) + 8
            end = body + int.from_bytes(pending[len(marker) : body], "little")
            if len(pending) < end:
                break
            on_message(pickle.loads(pending[body:end]))
            del pending[:end]
        else:  # all is text, but for what may be the start of a marker
            keep = next((n for n in range(len(marker), 0, -1) if pending.endswith(marker[:n])), 0)
            on_text(pending[: len(pending) - keep])
            del pending[: len(pending) - keep]
    if marker not in pending:
        on_text(pending)
