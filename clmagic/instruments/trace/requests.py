"""What an NVIDIA-like GPU would make of a log: its requests, their sectors and bank conflicts, and its branches.

A *request* is one access or branch of the source, made by up to 32 neighbouring work-items at the same moment: in the
same phase, the same iteration of each loop around it, and the same call of its function.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clmagic.instruments.trace.groups import WARP

SECTOR = 32  # bytes
BANKS, BANK = 32, 4
_WIDEST = 16  # bytes that one work-item moves at a time


class Requests(NamedTuple):
    """The events of one access or branch, by request and then by `member`, a work-item's place in its group."""

    number: np.ndarray
    member: np.ndarray
    value: np.ndarray

    @property
    def total(self) -> int:
        return int(self.number[-1]) + 1


def gather(warp: np.ndarray, member: np.ndarray, moment: np.ndarray, value: np.ndarray) -> Requests:
    """Group events into requests. They must come work-item after work-item, each in its own order."""
    order = np.lexsort((moment, warp))
    warp, member, moment, value = warp[order], member[order], moment[order], value[order]
    is_new = _starts(warp, moment)
    number, is_first = np.cumsum(is_new) - 1, is_new | _starts(member)
    if is_first.all():
        return Requests(number, member, value)
    # A loop made with `goto` has no moments of its own, so there the n-th times go together.
    position = np.arange(len(member))
    turn = position - np.maximum.accumulate(position * is_first)
    order = np.lexsort((turn, number))
    return Requests(np.cumsum(_starts(number[order], turn[order])) - 1, member[order], value[order])


def sectors(requests: Requests, nbytes: int) -> tuple[float, float]:
    """Give the mean number of sectors that a request touches, and the fewest that could hold its bytes."""
    order = np.lexsort((requests.value, requests.number))
    first, is_new = requests.value[order], _starts(requests.number)

    def covered(unit: int) -> np.ndarray:
        low, high = first // unit, (first + nbytes - 1) // unit
        fresh = high + 1 - np.where(is_new, low, np.maximum(low, np.roll(high, 1) + 1))
        return np.bincount(requests.number, fresh)

    return float(covered(SECTOR).mean()), float(np.ceil(covered(1) / SECTOR).mean())


class Queues(NamedTuple):
    """The words of one request: for each, a work-item that asks for it, its bank, and the turn at which it is served.

    A wide word takes several banks, which count as one here, so there may be fewer `banks` than 32.
    """

    banks: int
    member: np.ndarray
    bank: np.ndarray
    turn: np.ndarray

    @property
    def depth(self) -> int:
        return int(self.turn.max()) + 1


def conflicts(requests: Requests, nbytes: int, *, atomic: bool) -> float:
    """Give the mean of the most words that a request needs from one bank."""
    part, served = _served(requests, nbytes, atomic)
    return float(np.maximum.reduceat(served.turn + 1, np.flatnonzero(_starts(part))).mean())


def worst_queues(requests: Requests, nbytes: int, *, atomic: bool, moved: Requests | None = None) -> Queues:
    """Give the first request that takes the most turns. With `moved`, give that request at those other addresses."""
    part, served = _served(requests, nbytes, atomic)
    worst = part[served.turn.argmax()]
    if moved:
        part, served = _served(moved, nbytes, atomic)
    return Queues(served.banks, *[column[part == worst] for column in served[1:]])


def _served(requests: Requests, nbytes: int, atomic: bool) -> tuple[np.ndarray, Queues]:
    """Give the words of all requests, each with the number of its part. Work-items share a word, unless `atomic`.

    A part is what is served together: a whole request, or for accesses of 8 and 16 bytes a half and a quarter of one.
    """
    word = _word(nbytes)
    banks = BANKS * BANK // word
    part = np.cumsum(_starts(requests.number, requests.member // banks)) - 1
    words = requests.value // word
    queue = part * banks + words % banks
    order = np.lexsort((words, queue))
    order = order if atomic else order[_starts(queue[order], words[order])]
    position = np.arange(len(order))
    turn = position - np.maximum.accumulate(position * _starts(queue[order]))
    return part[order], Queues(banks, requests.member[order], queue[order] % banks, turn)


def conflicts_of_stride(apart: int, nbytes: int) -> int:
    """Give the ways of conflict of a whole request whose addresses all lie this many bytes `apart`."""
    word = _word(nbytes)
    return math.gcd(apart // word, BANKS * BANK // word) if apart % word == 0 else 1


def _word(nbytes: int) -> int:
    """Give the bytes that one work-item is served at a time."""
    return max(min(nbytes & -nbytes, _WIDEST), BANK)


def by_row(requests: Requests, width: int) -> Requests:
    """Split each request at the ends of its group's rows, which are `width` work-items long."""
    return requests._replace(number=np.cumsum(_starts(requests.number, requests.member // width)) - 1)


def stride(requests: Requests) -> int | None:
    """Give the bytes between the addresses of most pairs of neighbours, or None if there is no such rule."""
    gaps = np.abs(np.diff(requests.value))[~_starts(requests.number)[1:]]
    return usual(gaps) if gaps.size else 0


def usual(gaps: np.ndarray) -> int | None:
    """Give the value that at least half of them have, if there is one."""
    values, counts = np.unique(gaps, return_counts=True)
    return int(values[counts.argmax()]) if gaps.size and 2 * counts.max() >= gaps.size else None


def disagreements(requests: Requests, width: int) -> tuple[int, int]:
    """Count the requests whose work-items go different ways, and those that change way over twice in a row."""
    changes = np.bincount(requests.number, _starts(requests.value) & ~_starts(requests.number))
    return int((changes > 0).sum()), int((changes > 2 * min(-(-WARP // width), 4)).sum())


def by_key(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct key, with the positions that have it, in order."""
    order = np.argsort(keys, kind="stable")
    for positions in np.split(order, np.flatnonzero(_starts(keys[order]))[1:]) if keys.size else ():
        yield int(keys[positions[0]]), positions


def warps(item: np.ndarray, group_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the warp and the place in its group of each work-item. They are numbered group after group."""
    group, member = np.divmod(item, group_size)
    return group * -(-group_size // WARP) + member // WARP, member


def _starts(*keys: np.ndarray) -> np.ndarray:
    """Mark where each run of equal keys begins."""
    is_new = np.zeros(len(keys[0]), bool)
    is_new[:1] = True
    for key in keys:
        is_new[1:] |= key[1:] != key[:-1]
    return is_new
