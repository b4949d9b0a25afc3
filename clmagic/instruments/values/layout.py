"""Describes a recording build to the host, as plain data: its probes, its variables, and the layout of its buffer.

A probe is a place where a work-item logs an event. An event has two 64-bit words: the probe, an array and an offset
in the first, and a value in the second. A longer value goes on in further events, whose probe is 0.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from clmagic.instruments.trace.layout import Listing
from clmagic.language.read.tree import Type
from clmagic.language.rewrite.report import REPORT_BYTES

OFFSET_BITS, ARRAY_BITS, PROBE_BITS = 36, 14, 14

# The buffer is of 64-bit words. It starts with a report that says to stop, which the groups that are skipped heed.
MARKS = REPORT_BYTES // 8 + 1  # This word is 0, MARKS_WRITES or MARKS_ALL.
SKIPS, MEMBERS, GROUP = MARKS + 1, MARKS + 2, MARKS + 3  # MEMBERS locates the members' rows. GROUP has three words.
WRITERS = GROUP + 3  # These two words hold the four 32-bit numbers of a `Writers`.
ARRAYS = WRITERS + 2  # Here starts a row for each array: its three bitmaps, the bytes of a bit, and the watched bytes.
ARRAY_ROW = 6
MEMBER_ROW = 4  # A member's row has the start of its log, its room, its count of events and its count of barriers.
MARKS_WRITES, MARKS_ALL = 1, 2


class Writers(NamedTuple):
    """How many work-items wrote the watched bytes, how many did so without an atomic, and the lowest and highest."""

    total: int
    plain: int
    lowest: int
    highest: int


# A recipe says which values an expression is made from. It is asked about some of the expression's bytes, which a
# mask gives as one bit for each. Indices and conditions only steer, so they are in no recipe. None stands for none.
@dataclass(frozen=True)
class Logged:
    """The value of this probe's latest event."""

    probe: int


@dataclass(frozen=True)
class Named:
    """The value of a private variable."""

    array: int


@dataclass(frozen=True)
class Previous:
    """What the place that is being written held before, as in `+=`."""


@dataclass(frozen=True)
class Copied:
    """Each part is (offset here, bytes, offset there, recipe), for bytes that are taken over as they are."""

    parts: tuple[tuple[int, int, int, Recipe], ...]


@dataclass(frozen=True)
class Computed:
    """Each part is a recipe with pairs of masks: any byte of the first, here, needs all bytes of the second, there."""

    parts: tuple[tuple[Recipe, tuple[tuple[int, int], ...]], ...]


@dataclass(frozen=True)
class Chosen:
    """A `?:`, whose condition is this probe's."""

    probe: int
    if_true: Recipe
    if_false: Recipe


@dataclass(frozen=True)
class Returned:
    """A function's result. `probes` are those of its `return` statements."""

    probes: tuple[int, ...]


@dataclass(frozen=True)
class Passed:
    """A parameter's first value. Each call has the probe that logs its end, or 0 if none does, and its argument."""

    calls: tuple[tuple[int, Recipe], ...]


Recipe = Logged | Named | Previous | Copied | Computed | Chosen | Returned | Passed | None


class Statement(NamedTuple):
    """Where a statement begins. `number` tells two on one line apart."""

    file: str
    line: int
    code: str
    function: str
    number: int


class Probe(NamedTuple):
    """`kind` says what its events are:

    statement: one that logs nothing else begins. test: a condition of an if, a loop or a switch; choice: that of a
    `?:`. Their offset is whether they held, and their value is a switch's number, or both sides of an `operator`.
    read, write: `nbytes` of memory or of a variable. declare: a variable that has no value yet. barrier. result: a
    call has returned. collective: a value that a group works out together. copy: the source of an asynchronous copy,
    with its count and stride, followed by copy_to, the same for its target.

    The value has the `type`, if there is one. Its bytes are those in memory, unless the access `converts`. A write's
    `recipe` holds as of `lag` events earlier. A statement's `operator` is its kind, and a call's is its function.
    """

    kind: str
    statement: Statement
    type: Type | None = None
    nbytes: int = 0
    recipe: Recipe = None
    operator: str = ""
    is_atomic: bool = False
    converts: bool = False
    lag: int = 0
    is_loop: bool = False


class Variable(NamedTuple):
    """A variable, or the array of a kernel's parameter, which `is_argument` and has the `type` of its elements.

    The statements whose numbers are in `scope` can name it.
    """

    name: str
    type: Type
    space: str
    function: str
    is_argument: bool = False
    scope: range = range(0)


class RecordedKernel(NamedTuple):
    """`probes` and `variables` are by number. `unused` has the parameters that the kernel never mentions."""

    probes: Mapping[int, Probe]
    variables: Mapping[int, Variable]
    listings: tuple[Listing, ...]
    unused: tuple[str, ...]
    sampled: frozenset[str]  # These images are read at float coordinates, which the record takes as pixels.
    has_atomics: bool
    array_count: int  # No event names an array of this number or above.
