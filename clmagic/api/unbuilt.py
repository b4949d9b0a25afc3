"""Sources that were sent to be built and gave no Program, so that their kernels' names still hold earlier versions."""

from __future__ import annotations

import functools
import threading
from collections.abc import Collection
from typing import NamedTuple

from clmagic.compiler.tokens import code_tokens

_MOST = 256


class _Attempt(NamedTuple):
    digest: str | None
    replaced: set[str]  # the kernels that have been built since


_attempts: dict[str, _Attempt] = {}  # by text, the latest last
_lock = threading.Lock()


def add(text: str, digest: str | None = None) -> None:
    """It counts as failed, until `settle` is given it. `digest` is its Source's, if it got so far."""
    with _lock:
        _attempts.pop(text, None)
        _attempts[text] = _Attempt(digest, set())
        if len(_attempts) > _MOST:
            del _attempts[next(iter(_attempts))]


def settle(text: str, kernels: Collection[str]) -> None:
    """The source gave these kernels, which are now the latest of their names."""
    with _lock:
        _attempts.pop(text, None)
        for attempt in _attempts.values():
            attempt.replaced.update(kernels)


def has(kernel: str, digest: str = "") -> bool:
    """The latest source for a kernel of this name failed, and is another than that of `digest`."""
    with _lock:
        attempts = list(_attempts.items())
    for text, attempt in reversed(attempts):
        if kernel not in attempt.replaced and kernel in text and kernel in _functions(text):
            return attempt.digest != digest
    return False


@functools.lru_cache(maxsize=_MOST)
def _functions(source: str) -> frozenset[str]:
    """A broken source has no tree, so these are read from its tokens: outside all braces, or after `void`."""
    names, depth = set(), 0
    words = ["", *[token.text for token in code_tokens(source)], ""]
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        depth = max(depth + (word == "{") - (word == "}"), 0)
        if before == "void" or (after == "(" and not depth):
            names.add(word)
    return frozenset(names)
