"""A dictionary that forgets what has not been used lately."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._items: dict[Hashable, T] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """The value kept for `key`, else the result of `make`, which runs outside the lock."""
        with self._lock:
            if key in self._items:
                self._items[key] = self._items.pop(key)
                return self._items[key]
        value = make()
        with self._lock:
            if len(self._items) >= self._limit:
                del self._items[next(iter(self._items))]
            return self._items.setdefault(key, value)
