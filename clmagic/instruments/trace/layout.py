"""Describes a traced kernel, and the layout of the buffer that it fills. trace.h has the device's side.

This is plain data that crosses between processes, so it imports no parser.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clmagic.language.rewrite.report import REPORT_BYTES, STOP_OFFSET, blank_report

COUNTING, LOGGING, SKIPPING = 1, 2, 3  # SKIPPING logs too, and runs only the groups that have room in the log.
COLUMNS = ("global_reads", "global_writes", "local_reads", "local_writes", "events")
MOST = 2**31 - 1  # A work-item's counts stop rising at this.
STRIPES = 16  # Each total has this many copies, so that work-items seldom wait for each other.
MODE = REPORT_BYTES // 4  # This word holds the mode. Before it is a report that says to stop.
HEADER = MODE + 2  # The header has this many words.

# `array` is a number in `CheckedSource.arrays`. `value` is an offset into it, or the way that a branch went.
EVENT = np.dtype([("probe", "<u2"), ("array", "<u2"), ("moment", "<u4"), ("value", "<i8")])
BARRIER = 0xFFFF  # This is the probe of a barrier, and of a kernel's end.


class Probe(NamedTuple):
    """A read, a write or a branch in the source. `name` is its array as written there, or the branch's keyword.

    `nbytes` are asked for, out of the `span` from the first of them to the last. `is_placed` is false for a pixel at
    floating-point coordinates, which only the sampler can place.
    """

    kind: str
    file: str
    line: int
    column: int
    name: str
    space: str = ""
    nbytes: int = 0
    span: int = 0
    is_atomic: bool = False
    is_placed: bool = True


class TracedArray(NamedTuple):
    """A kernel's parameter, or else a variable of this `shape`. An image's elements are its pixels, of size 1."""

    name: str
    space: str
    element_bytes: int
    is_parameter: bool
    shape: tuple[int, ...] = ()


class Listing(NamedTuple):
    """A function's lines, of which the first has the number `start`."""

    file: str
    start: int
    lines: tuple[str, ...]


@dataclass(frozen=True)
class TracedKernel:
    """A traced build.

    `probes` and `arrays` are by number. Each of `counters` is a probe and an array; the flops follow.
    """

    probes: Mapping[int, Probe]
    arrays: Mapping[int, TracedArray]
    counters: tuple[tuple[int, int], ...]
    listings: tuple[Listing, ...]


def counting_words(kernel: TracedKernel, items: int) -> int:
    return HEADER + _total_words(kernel) + len(COLUMNS) * items


def logging_words(items: int, events: int) -> int:
    return HEADER + 2 * items + events * EVENT.itemsize // 4


def set_mode(words: np.ndarray, mode: int) -> None:
    words[:MODE] = np.frombuffer(blank_report(), np.uint32)
    words[STOP_OFFSET // 4], words[MODE] = 1, mode


def counts_in(words: np.ndarray, kernel: TracedKernel) -> tuple[list[int], np.ndarray]:
    """Return the total of each counter and then of the flops, and a row of each of COLUMNS."""
    totals, columns = np.split(words[HEADER:], [_total_words(kernel)])
    return totals.view("<u8").reshape(STRIPES, -1).sum(axis=0).tolist(), columns.view("<i4").reshape(len(COLUMNS), -1)


def log_in(words: np.ndarray, items: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split a log into where each work-item's next event goes, where its room ends, and the events."""
    following, ends, events = np.split(words[HEADER:], [items, 2 * items])
    return following, ends, events.view(EVENT)


def _total_words(kernel: TracedKernel) -> int:
    return STRIPES * 2 * (len(kernel.counters) + 1)
