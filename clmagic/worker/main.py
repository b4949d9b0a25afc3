"""The worker's main loop: `python -m clmagic.worker.main MODULE...`. It calls the functions that it is sent."""

from __future__ import annotations

import importlib
import os
import pickle
import sys
import threading
import traceback
from queue import SimpleQueue
from typing import Any

from clmagic.errors import ClError
from clmagic.runtime import system
from clmagic.worker import protocol


def _listen(requests: SimpleQueue[Any]) -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    except EOFError:  # the parent is gone, and an endless kernel must not outlive it
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def main() -> None:
    system.prepare_worker()
    for module in sys.argv[1:]:  # slow, so done while the parent is still busy
        importlib.import_module(module)
    requests: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        function, arguments = requests.get()
        try:
            protocol.send_last("result", function(*arguments))
        except ClError as error:
            protocol.send_last("error", error)


if __name__ == "__main__":
    try:
        main()
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # a normal exit would wait for the driver
