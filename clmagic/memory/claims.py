"""Makes launches from several threads take turns at host memory that they all write.

A launch may copy a whole array in and out. Two at once would each undo the other's part.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from clmagic.runtime import waiting

T = TypeVar("T")
_claims: dict[int, Sequence[np.ndarray]] = {}  # These are the arrays that each thread is writing, by its id.


def having(arrays: Sequence[np.ndarray], call: Callable[..., T], *arguments: object) -> T:
    """Make the call once no other thread has claimed any of this memory."""
    thread = threading.get_ident()
    try:
        if arrays and not _try(thread, arrays):
            waiting.until(lambda _: _try(thread, arrays) or time.sleep(0.001))  # type: ignore[func-returns-value]
        return call(*arguments)
    finally:
        _claims.pop(thread, None)  # If this were in a function of its own, an interrupt could come before it.


def _try(thread: int, arrays: Sequence[np.ndarray]) -> bool:
    """Claim first, and look then: of two threads that try at once, at least one sees the other."""
    _claims[thread] = arrays
    if len(_claims) > 1:
        theirs = [array for owner, claimed in _claims.copy().items() if owner != thread for array in claimed]
        if any([np.may_share_memory(one, other) for one in arrays for other in theirs]):
            del _claims[thread]
            return False
    return True
