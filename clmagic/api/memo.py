"""Remembers what a function made of sizes and options, so that a loop gets the same object each time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def by_value(make: Callable[..., T]) -> Callable[..., T]:
    """`make`, called only once for equal arguments, unless one is a list or an array, which cannot be a key."""
    known = functools.lru_cache(64, typed=True)(make)

    def call(*values: Any) -> T:
        try:
            return known(*values)
        except TypeError:
            pass
        return make(*values)

    return call
