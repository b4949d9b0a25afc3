"""The worker's main loop: `python -m clmagic.worker.main MODULE...`. It calls the functions that it is sent."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import sys
import threading
import traceback

import psutil

from clmagic.errors import ClError
from clmagic.runtime import system
from clmagic.worker import protocol


def _die_with(parent: int) -> None:
    """An endless kernel must not outlive the notebook."""
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(parent).wait()
    os._exit(0)


def main() -> None:
    system.prepare_worker()
    for module in sys.argv[1:]:  # slow, so done while the parent is still busy
        importlib.import_module(module)
    threading.Thread(target=_die_with, args=(int(os.environ[protocol.PARENT_VARIABLE]),), daemon=True).start()
    # Read here, between calls: on Windows, a thread that waits for piped stdin can hang the loading of a DLL.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            protocol.send_last("result", function(*arguments))
        except ClError as error:
            protocol.send_last("error", error)


if __name__ == "__main__":
    try:
        main()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # a normal exit would wait for the driver
