"""Sources that were sent to be built and gave no Program, so that their kernels' names still hold earlier versions."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable

from clmagic.compiler.tokens import code_tokens

_MOST = 256
_replaced: dict[str, set[str]] = {}  # for each such source, the kernels that have been built since
_lock = threading.Lock()


def add(source: str) -> None:
    """It counts as failed, until `settle` is given it."""
    with _lock:
        _replaced.pop(source, None)
        _replaced[source] = set()
        if len(_replaced) > _MOST:
            del _replaced[next(iter(_replaced))]


def settle(source: str, kernels: Iterable[str]) -> None:
    """The source gave these kernels, which are now the latest of their names."""
    with _lock:
        _replaced.pop(source, None)
        for since in _replaced.values():
            since.update(kernels)


def has(kernel: str) -> bool:
    """The latest source for a kernel of this name failed."""
    with _lock:
        failed = [source for source, since in _replaced.items() if kernel not in since and kernel in source]
    return any(kernel in _functions(source) for source in failed)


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
