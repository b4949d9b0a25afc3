"""Makes launches from several threads take turns at host memory that they all write.

A launch may copy a whole array in and out. Two at once would each undo the other's part.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np

from clmagic.runtime import waiting

_claims: dict[int, Sequence[np.ndarray]] = {}  # by thread
_lock = threading.Lock()


def claim(arrays: Sequence[np.ndarray]) -> None:
    """Wait until no other thread has claimed any of this memory. Call `release` afterwards."""
    if not _try(arrays):
        waiting.until(lambda _: _try(arrays) or threading.Event().wait(0.001))


def release() -> None:
    _claims.pop(threading.get_ident(), None)


def _try(arrays: Sequence[np.ndarray]) -> bool:
    with _lock:
        for theirs in list(_claims.values()):
            if any([np.may_share_memory(one, other) for one in arrays for other in theirs]):
                return False
        _claims[threading.get_ident()] = arrays
    return True
