"""Describes a kernel's build for the checker, and reads the table of findings that it fills.

This is plain data that crosses between processes, so it imports no parser. shadow.h has the other side.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clmagic.language.rewrite.report import Array, CheckedSource, Site, offered

WORD = 8  # A word of shadow memory has this many bytes.
MOST_ITEMS = 2**29  # The 30 bits of a piece's owner need room for a group of one work-item, and for two phases.
LAYOUT_FIELDS = ("table", "marks", "apart", "spill", "local_words", "items", "poison")  # `bases` follows these.
_ROW = ("between", "within", "unnamed", "unset", "equal", "trusted", "spanning", "uneven", "unawaited")
_ENTRY_WORDS = 32
_IS_SET = 0b110000  # This is CLMAGIC_IS_SET.


class Shadowed(NamedTuple):
    """An array that has one word for each piece of 2**`shift` bytes, or for each pixel."""

    array: Array
    shift: int
    for_lanes: bool

    def coverage(self, words: np.ndarray) -> tuple[int, int]:
        """Count the elements that these shadow words show a write to, and all the elements that they stand for."""
        pieces, size = np.flatnonzero(words & _IS_SET), self.array.element_bytes
        written = len(np.unique((pieces << self.shift) // size)) * max((1 << self.shift) // size, 1)
        return written, (len(words) << self.shift) // size


class Watched(NamedTuple):
    """An access in the source. `kind` is "read", "write" or "atomic".

    It `updates` if it is either half of `x += 1` or `x = x + 1`. `is_copy` marks an asynchronous copy, and
    `for_lanes` the whole of a vector of which some lanes are set. The accesses of one statement have the same
    `statement`.
    """

    site: Site
    kind: str
    updates: bool
    in_loop: bool
    is_copy: bool
    for_lanes: bool
    statement: int


class Side(NamedTuple):
    access: Watched
    work_item: tuple[int, ...]


class RaceProblem(NamedTuple):
    """`what` is a race "between" groups or "within" one, or one whose other side is "unnamed"; a read of "unset"
    memory; writes of an "equal" value; or accesses that were "trusted" to a fence and an atomic. A race on a
    piece that several groups use is also listed as "spanning", with one side. A copy is "uneven" if a group's
    work-items give it different arguments, and "unawaited" if the group ends without waiting. Those name no array.

    `sides` are in the order of the source. `offset` is in bytes, or pixels. The kernel wrote `written` of the
    `elements` of a global array. Those are 0 where they are not known.
    """

    what: str
    array: Array
    offset: int
    sides: tuple[Side, ...]
    written: int = 0
    elements: int = 0


class Divergence(NamedTuple):
    """A barrier that `waiting` of a group's `size` work-items reached.

    One was at `site`, and others perhaps at `other`.
    """

    site: Site
    other: Site | None
    work_item: tuple[int, ...]
    waiting: int
    size: int


class Findings(NamedTuple):
    """All that the checker found in one step.

    It is `incomplete` if a work-item passed more barriers than could be counted.
    """

    problems: list[RaceProblem]
    divergence: Divergence | None
    incomplete: bool


@dataclass(frozen=True)
class RaceBuild:
    """One kernel, which takes three more arguments than a checked one: shadow memory, its layout, and local memory.

    `watched` and `points` are numbered from 1. Each word of shadow has a witness and `spares` more. `barriers` has the
    spaces that the kernel's barriers order, if it has any.
    """

    checks: CheckedSource
    shadowed: tuple[Shadowed, ...]
    watched: tuple[Watched, ...]
    points: tuple[Site, ...]
    spares: int
    has_fences: bool
    local_bytes: int  # The kernel declares this much local memory.
    barriers: frozenset[str] | None

    @property
    def table_words(self) -> int:
        return (len(self.watched) + 1) * len(_ROW) * _ENTRY_WORDS

    def findings(self, table: np.ndarray, size: Sequence[int], offset: Sequence[int] | None) -> Findings:
        """Read the `table`, of `table_words` words, that a launch over this range has filled."""
        head, *rows = table.reshape(-1, len(_ROW), _ENTRY_WORDS)
        group = [max(int(head[0][0]) >> 16 * axis & 0xFFFF, 1) for axis in range(len(size))]

        def work_item(number: int) -> tuple[int, ...]:
            which, own = divmod(number, math.prod(group))
            ids = []
            for whole, part, start in zip(size, group, offset or [0] * len(size), strict=True):
                (which, outer), (own, inner) = divmod(which, whole // part), divmod(own, part)
                ids.append(start + outer * part + inner)
            return tuple(ids)

        def problems() -> Iterator[RaceProblem]:
            for access, row in zip(self.watched, rows, strict=True):
                for what, entry in zip(_ROW, row, strict=True):
                    if entry[0]:
                        item, other, detail, place = _unpacked(entry)
                        sides = [Side(access, work_item(item))]
                        if what in ("between", "within", "equal", "trusted"):
                            sides.append(Side(self.watched[(detail >> 16) - 1], work_item(other)))
                        yield RaceProblem(
                            what, self.checks.arrays[detail & 0xFFFF], place, tuple(sorted(sides, key=_order))
                        )

        divergence = None
        if head[1][0]:
            item, _, points, waiting = _unpacked(head[1])
            highest, lowest = divmod(points, 1 << 16)
            other = self.points[lowest - 1] if lowest else None
            divergence = Divergence(self.points[highest - 1], other, work_item(item), waiting, math.prod(group))
        return Findings(list(problems()), divergence, bool(head[2][0]))


def _unpacked(entry: np.ndarray) -> tuple[int, ...]:
    """Return the arguments of the clmagic_find that wrote this entry."""
    item, news = offered(entry.view(np.uint32))
    return item, *struct.unpack("<2IQ", news)


def _order(side: Side) -> tuple[object, ...]:
    site = side.access.site
    return site.file, site.line, site.column, side.work_item
