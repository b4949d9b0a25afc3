"""Follows a value backwards through a record, to the elements of the launch's arrays that it was made from."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator

import numpy as np

from clmagic.instruments.values.layout import (
    Chosen,
    Computed,
    Copied,
    Logged,
    Named,
    Passed,
    Previous,
    Recipe,
    Returned,
)
from clmagic.instruments.values.record import END, Event, Item, Record
from clmagic.runtime import waiting

MOST_FOLLOWED = 1 << 18  # The search ends after this many events.


def _cells(offset: int, mask: int, size: int) -> Iterator[tuple[int, int]]:
    """Split the bytes of a mask, from `offset` on, by cell. Yield the offset of each piece, and its own mask."""
    while mask:
        skipped = (mask & -mask).bit_length() - 1
        offset, mask = offset + skipped, mask >> skipped
        length = size - offset % size
        yield offset, mask & (1 << length) - 1
        offset, mask = offset + length, mask >> length


def last_writes(record: Record, array: int, offset: int, nbytes: int) -> dict[Event, int]:
    """Return the group's last writes to some bytes of an array, each with the mask of its own bytes among them."""
    writes = record.writes(array, 0)
    found: dict[Event, int] = {}
    for start, mask in _cells(offset, (1 << nbytes) - 1, writes.cell):
        if event := writes.seen(start // writes.cell, END):
            found[event] = found.get(event, 0) | mask << start - record.place(event)[1]
    return found


class Flow:
    """All that flowed into some writes, each given with a mask of its bytes.

    `events` are those on the way, with the bytes of each that matter. `unset` has the first use of each variable or
    local array that had no value, with its name, and `raced` a read that raced with another member's write. Unless
    it `is_complete`, more may have flowed in.
    """

    def __init__(self, record: Record, writes: Iterable[tuple[Event, int]]) -> None:
        self.record, self.is_complete = record, not record.is_cut
        self.events: dict[Event, int] = {}
        self.unset: dict[int, tuple[Event, str]] = {}
        self.raced: Event | None = None
        self._offsets: dict[int, list[int]] = {}
        self._pending: list[tuple[Event, int]] = []
        for event, mask in writes:
            self._need(event, mask)
        for count in range(1, MOST_FOLLOWED):
            if not self._pending:
                break
            self._follow(*self._pending.pop())
            if not count % 4096:
                waiting.tick()
        self.is_complete &= not self._pending
        arrays = sorted(self._offsets, key=record.slots.__getitem__)
        found = {array: record.arguments[array].elements(np.array(self._offsets[array])) for array in arrays}
        self.inputs = {array: flat for array, flat in found.items() if flat.size}

    def _need(self, event: Event, mask: int) -> None:
        if new := mask & ~self.events.get(event, 0):
            self.events[event] = self.events.get(event, 0) | new
            self._pending.append((event, new))

    def _follow(self, event: Event, mask: int) -> None:
        record = self.record
        item = record.item(event.member)
        probe = item.probe(event.position)
        if probe.kind == "copy_to":
            self._need(record.source_of(event), mask)
        elif probe.kind in ("read", "copy"):
            array, offset, nbytes = record.place(event)
            self._memory(event, array, offset, (-1 if probe.converts else mask) & (1 << nbytes) - 1)
        elif probe.kind == "collective":
            number = item.probes.item(event.position)
            turn = bisect.bisect_left(item.positions(number), event.position)
            for other in map(record.item, range(len(record.members))):
                for position in other.positions(number)[turn : turn + 1]:
                    self._recipe(probe.recipe, mask, other, position, other.latest(number, position))
        elif probe.recipe:
            since = item.latest(item.probes.item(event.position), event.position)
            mask = (1 << probe.type.size) - 1 if probe.converts and probe.type else mask
            self._recipe(probe.recipe, mask, item, event.position, since)

    def _recipe(self, recipe: Recipe, mask: int, item: Item, position: int, since: int) -> None:
        """Follow some bytes of an expression that was evaluated after the position `since`, and up to `position`."""
        if not mask or recipe is None:
            return
        match recipe:
            case Computed(parts):
                for inner, pairs in parts:
                    needed = 0
                    for here, there in pairs:
                        needed |= there if here & mask else 0
                    self._recipe(inner, needed, item, position, since)
            case Logged(probe):
                if (latest := item.latest(probe, position)) > since:
                    self._need(Event(item.member, latest), mask)
            case Named(array):
                self._memory(Event(item.member, position - item.probe(position).lag), array, 0, mask, is_own=False)
            case Previous():
                array, offset, nbytes = item.place(position)
                is_lane = mask >> nbytes  # A lane of a swizzle has an event of its own.
                self._memory(Event(item.member, position), array, offset, (1 << nbytes) - 1 if is_lane else mask)
            case Copied(parts):
                for here, nbytes, there, inner in parts:
                    self._recipe(inner, (mask >> here & (1 << nbytes) - 1) << there, item, position, since)
            case Chosen(probe, if_true, if_false):
                if (test := item.latest(probe, position)) > since:
                    self._recipe(if_true if item.offset(test) else if_false, mask, item, position, since)
            case Returned(probes):
                if (start := max([item.latest(probe, position) for probe in probes], default=-1)) > since:
                    self._recipe(item.probe(start).recipe, mask, item, position, start)
            case Passed(calls):
                self._argument(calls, mask, item, position)

    def _argument(self, calls: Iterable[tuple[int, Recipe]], mask: int, item: Item, position: int) -> None:
        """No function calls itself, so the call that is under way is the next to end."""
        ends = []
        for probe, argument in calls:
            positions = item.positions(probe) if probe else ()
            at = bisect.bisect_left(positions, position)
            ends += [(positions[at], positions[at - 1] if at else -1, argument)] if at < len(positions) else []
            if not probe:  # A function that returns a pointer logs no end, so any of its calls may be the one.
                self._recipe(argument, mask, item, position, -1)
        if ends:
            _, since, argument = min(ends, key=lambda end: end[0])
            self._recipe(argument, mask, item, position, since)

    def _memory(self, user: Event, array: int, offset: int, mask: int, *, is_own: bool = True) -> None:
        """Follow the bytes that an event took from an array. Unless that `is_own` place, it is a private variable."""
        record, item = self.record, self.record.item(user.member)
        if not (variable := record.kernel.variables.get(array)):
            self.is_complete = False
            return
        writes = record.writes(array, user.member)
        is_past_gap = item.left_out and user.position >= item.gap and variable.space in ("private", "local")
        cell = writes.cell if writes.columns.size else END
        for start, piece in _cells(offset, mask, min(cell, offset + mask.bit_length())):
            if cell == END:
                write = None
            elif is_own:
                write, raced = record.writer(user, start)
                self.raced = self.raced or (user if raced else None)
            else:
                write = writes.seen(start // cell, item.time(user.position))
            if is_past_gap and (write is None or write.position < record.item(write.member).gap):
                continue  # The write that counts may be among the events that were left out.
            if write and record.probe(write).kind != "declare":
                self._need(write, piece << start - record.place(write)[1])
            elif array in record.arguments:
                size = record.arguments[array].dtype.itemsize
                self._offsets.setdefault(array, []).extend([at for at, _ in _cells(start, piece, size)])
            elif variable.space in ("private", "local") and not record.is_cut:
                self.unset.setdefault(array, (user, record.label(user) if is_own else variable.name))
