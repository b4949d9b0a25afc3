"""One group's log on the host: each work-item's events, their values and names, and who last wrote a place.

Time within a work-item is the position of an event. Between work-items it is only the phase, which is the number of
barriers passed. So a read sees its own work-item's writes, and everyone's from earlier phases.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clmagic.instruments.trace.groups import Groups
from clmagic.instruments.values import packing
from clmagic.instruments.values.arguments import Argument
from clmagic.instruments.values.instrument import MemberLog, slots_of
from clmagic.instruments.values.layout import ARRAY_BITS, OFFSET_BITS, PROBE_BITS, Probe, RecordedKernel, Variable
from clmagic.language.read.tree import Type
from clmagic.plan.plan import Size, Step

POSITION_BITS, PHASE_SHIFT = 18, 32  # A time is a phase, above a member's number plus 1, above a position.
END = 1 << 62  # This time is after all others.


class Event(NamedTuple):
    """An event of a member's log. In an asynchronous copy, it is about one `element`."""

    member: int
    position: int
    element: int = 0


class Item:
    """One work-item's events in order, as columns. If some are left out, `gap` is the position after them."""

    def __init__(self, record: Record, member: int, log: MemberLog) -> None:
        events, self.member, self.gap = log.events, member, 0
        self.left_out = log.total - len(events)
        if self.left_out:
            kept = len(events) // 2
            ring = np.roll(events[kept:], -((log.total - kept) % (len(events) - kept)), axis=0)
            # The last event before the gap may have lost the rest of its value, and the first after it its start.
            self.gap = int(np.flatnonzero(events[:kept, 0])[-1:].sum())
            events = np.concatenate([events[: self.gap], ring[np.argmax(ring[:, 0] != 0) :]])
        heads, self.words = events[:, 0], events[:, 1]
        self.probes = (heads >> np.uint64(64 - PROBE_BITS)).astype(np.uint16)
        self.arrays = record.same_as[(heads >> np.uint64(OFFSET_BITS)).astype(np.uint16) & (1 << ARRAY_BITS) - 1]
        self._heads, self.record, self._barriers = heads, record, log.barriers
        self._positions: dict[int, Sequence[int]] = {}

    def __len__(self) -> int:
        return len(self.probes)

    @functools.cached_property
    def phases(self) -> np.ndarray:
        """Return how many barriers had been passed before each event. After a gap, they are counted from the end."""
        is_barrier = self.record.are("barrier")[self.probes]
        phases = np.cumsum(is_barrier, dtype=np.int32) - is_barrier
        phases[self.gap :] += self._barriers - int(is_barrier.sum())
        return phases

    def probe(self, position: int) -> Probe:
        return self.record.kernel.probes[self.probes.item(position)]

    def positions(self, probe: int) -> Sequence[int]:
        if probe not in self._positions:
            self._positions[probe] = np.flatnonzero(self.probes == probe).data
        return self._positions[probe]

    def latest(self, probe: int, before: int) -> int:
        """Return the position of a probe's last event before this position, or -1."""
        positions = self.positions(probe)
        count = bisect.bisect_left(positions, before)
        return positions[count - 1] if count else -1

    def offset(self, position: int) -> int:
        return self._heads.item(position) & (1 << OFFSET_BITS) - 1

    def place(self, position: int) -> tuple[int, int, int]:
        """Return the array, the offset and the size of an access."""
        array = self.arrays.item(position)
        scale = self.record.scales.item(array)
        return array, self.offset(position) * scale, self.probe(position).nbytes * scale

    def places(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the offsets and the sizes of many accesses."""
        scales = self.record.scales[self.arrays[positions]]
        offsets = (self._heads[positions] & np.uint64((1 << OFFSET_BITS) - 1)).astype(np.int64)
        return offsets * scales, self.record.sizes[self.probes[positions]] * scales

    def data(self, position: int, nbytes: int) -> bytes:
        return self.words[position : position + packing.word_count(nbytes)].tobytes()[:nbytes]

    def time(self, position: int) -> int:
        return self.phases.item(position) << PHASE_SHIFT | self.member + 1 << POSITION_BITS | position


class Writes:
    """The writes to one array, sorted by cell and then by time. A cell has as many bytes as divide every write.

    Each column has a row of its offset, its size, its time and its Event. An asynchronous copy's time is the start of
    its phase, since every member sees it without a barrier.
    """

    def __init__(self, columns: np.ndarray) -> None:
        self.columns = columns
        starts, sizes, times = columns[:3]
        self.cell = int(np.gcd.reduce(np.append(starts, sizes))) or 1
        counts = sizes // self.cell
        rows = np.repeat(np.arange(starts.size), counts)
        cells = starts[rows] // self.cell + np.arange(rows.size) - np.repeat(np.cumsum(counts) - counts, counts)
        order = np.lexsort((times[rows], cells))
        self._cells, self._rows, self._times = cells[order].data, rows[order], times[rows[order]].data

    def _of(self, cell: int) -> tuple[int, int]:
        return bisect.bisect_left(self._cells, cell), bisect.bisect_right(self._cells, cell)

    def _event(self, at: int) -> Event:
        return Event(*self.columns[3:, self._rows.item(at)].tolist())

    def seen(self, cell: int, time: int, *, is_atomic: bool = False) -> Event | None:
        """Return the write that a read at this time sees. Atomics are taken in the order of their members."""
        low, high = self._of(cell)
        at = bisect.bisect_left(self._times, time, low, high)
        if at > low and not is_atomic and self._times[at - 1] >> POSITION_BITS != time >> POSITION_BITS:
            at = bisect.bisect_left(self._times, time >> PHASE_SHIFT << PHASE_SHIFT | 1 << POSITION_BITS, low, high)
        return self._event(at - 1) if at > low else None

    def during(self, cell: int, phase: int) -> Iterator[Event]:
        """Yield the members' own writes in one phase."""
        low, high = self._of(cell)
        first = bisect.bisect_left(self._times, phase << PHASE_SHIFT | 1 << POSITION_BITS, low, high)
        return map(self._event, range(first, bisect.bisect_left(self._times, phase + 1 << PHASE_SHIFT, low, high)))


class Record:
    """The log of one group of one launch. `data` has the bytes of each slot, as they were before that launch."""

    def __init__(
        self,
        kernel: RecordedKernel,
        step: Step,
        groups: Groups,
        group: int,
        logs: Sequence[MemberLog],
        arguments: Mapping[int, Argument],
        data: Sequence[np.ndarray],
    ) -> None:
        self.kernel, self.step, self.groups, self.group, self._logs = kernel, step, groups, group, logs
        self.slots = slots_of(step, kernel)
        self.arguments = {number: arguments[slot] for number, slot in self.slots.items()}
        self.data = {number: data[slot] for number, slot in self.slots.items()}
        self.members = groups.members(group)
        self.is_cut = any([log.total > len(log.events) for log in logs])
        self.barriers = max([log.barriers for log in logs])
        self.same_as = np.arange(kernel.array_count, dtype=np.uint16)  # Two parameters may be given one array.
        self.scales = np.ones(kernel.array_count, np.int64)
        for number, slot in self.slots.items():
            self.same_as[number] = self.number_of(slot) or 0
            self.scales[number] = self.arguments[number].pixel
        self.sizes = np.array([0, *[probe.nbytes for probe in kernel.probes.values()]], np.int64)
        self.item = functools.cache(self._item)
        self.are = functools.cache(self._are)
        self._writes: dict[tuple[int, int | None], Writes] = {}

    @functools.cached_property
    def whole_phases(self) -> int:
        """Return the last phase up to whose start no member's events were left out."""
        cut = [self.item(member) for member, log in enumerate(self._logs) if log.total > len(log.events)]
        return min([item.phases.item(max(item.gap - 1, 0)) for item in cut], default=self.barriers + 1)

    def touches(self, members: Sequence[int], kind: str) -> dict[int, np.ndarray]:
        """Return the flat indices of the user's arrays that some members "read" or "write"."""
        kinds, found = self.are(kind, "copy" if kind == "read" else "copy_to"), {}
        for array in sorted({self.same_as.item(number) for number in self.arguments}, key=self.slots.__getitem__):
            pieces, unit = [np.zeros(0, np.int64)], self.arguments[array].dtype.itemsize
            for item in map(self.item, members):
                at = np.flatnonzero((item.arrays == array) & kinds[item.probes])
                is_copy = self.are("copy", "copy_to")[item.probes[at]]
                starts, sizes = item.places(at[~is_copy])
                for size in np.unique(sizes).tolist():
                    pieces.append((starts[sizes == size, None] + np.arange(0, size, unit)).ravel())
                for position in at[is_copy].tolist() if item.member == 0 else ():
                    (_, start, size), (count, stride) = item.place(position), item.words[position:][:2].tolist()
                    pieces.append((start + stride * np.arange(count)[:, None] + np.arange(0, size, unit)).ravel())
            found[array] = self.arguments[array].elements(np.concatenate(pieces))
        return {array: flat for array, flat in found.items() if flat.size}

    def _item(self, member: int) -> Item:
        return Item(self, member, self._logs[member])

    def _are(self, *kinds: str) -> np.ndarray:
        """Return whether each probe, by its number, is of one of these kinds."""
        return np.array([False, *[probe.kind in kinds for probe in self.kernel.probes.values()]])

    def number_of(self, slot: int) -> int | None:
        return min([number for number, own in self.slots.items() if own == slot], default=None)

    def global_id(self, member: int) -> Size:
        return self.groups.global_id(self.members[member])

    def name(self, member: int) -> str:
        return self.groups.name(self.members[member])

    def space(self, array: int) -> str:
        return variable.space if (variable := self.kernel.variables.get(array)) else ""

    def type_of(self, array: int) -> Type:
        """Return the type of a variable, or of the whole of a `__local` argument."""
        variable = self.kernel.variables[array]
        if not variable.is_argument:
            return variable.type
        nbytes = next(arg.value for arg in self.step.args if arg.name == variable.name)
        return Type("array", "", nbytes, element=variable.type, length=nbytes // (variable.type.size or 1))

    def local_arrays(self) -> dict[int, Variable]:
        return {number: each for number, each in self.kernel.variables.items() if each.space == "local"}

    def writes(self, array: int, member: int) -> Writes:
        """Return the writes to an array that this member can see."""
        key = array, member if self.space(array) == "private" else None
        if key not in self._writes:
            members = range(len(self._logs)) if key[1] is None else [member]
            columns = [each for one in members for each in self._columns(self.item(one), array)]
            self._writes[key] = Writes(np.concatenate(columns, axis=1))
        return self._writes[key]

    def _columns(self, item: Item, array: int) -> Iterator[np.ndarray]:
        positions = np.flatnonzero(item.arrays == array)
        at = positions[self.are("write", "declare")[item.probes[positions]]]
        times = item.phases[at].astype(np.int64) << PHASE_SHIFT | item.member + 1 << POSITION_BITS | at
        yield np.stack([*item.places(at), times, np.full_like(at, item.member), at, np.zeros_like(at)])
        copies = positions[self.are("copy_to")[item.probes[positions]]] if item.member == 0 else positions[:0]
        for position in copies.tolist():
            (_, start, nbytes), (count, stride) = item.place(position), item.words[position : position + 2].tolist()
            time, elements = item.phases.item(position) << PHASE_SHIFT | position, np.arange(count)
            yield np.stack(np.broadcast_arrays(start + stride * elements, nbytes, time, 0, position, elements))

    def probe(self, event: Event) -> Probe:
        return self.item(event.member).probe(event.position)

    def phase(self, event: Event) -> int:
        return self.item(event.member).phases.item(event.position)

    def place(self, event: Event) -> tuple[int, int, int]:
        item = self.item(event.member)
        array, offset, nbytes = item.place(event.position)
        return array, offset + (event.element and event.element * item.words.item(event.position + 1)), nbytes

    def source_of(self, copy: Event) -> Event:
        """Return the reading half of an asynchronous copy, which is logged two words earlier."""
        return copy._replace(position=max(copy.position - 2, 0))

    def writer(self, read: Event, offset: int | None = None) -> tuple[Event | None, bool]:
        """Return the write that a read saw at one byte of its array, and whether another member raced with it.

        After a race, that is the write whose value was read, if one of them has it.
        """
        item, probe = self.item(read.member), self.probe(read)
        array, start, nbytes = self.place(read)
        writes = self.writes(array, read.member)
        cell = (start if offset is None else offset) // writes.cell
        found = writes.seen(cell, item.time(read.position), is_atomic=probe.is_atomic)
        if probe.kind != "read" or probe.is_atomic or self.space(array) == "private":
            return found, False
        rivals = [each for each in writes.during(cell, self.phase(read)) if each.member != read.member]
        if not rivals or self.probe(rivals[0]).is_atomic:
            return found, False
        got = item.data(read.position, nbytes)
        return next((each for each in [found, *rivals] if each and self.bytes_of(each) == got), found), True

    def bytes_of(self, write: Event) -> bytes:
        """Return what a write left in memory, as far as that is known."""
        probe = self.probe(write)
        if probe.kind != "copy_to":
            is_known = probe.type and not probe.converts
            return self.item(write.member).data(write.position, probe.nbytes) if is_known else b""
        array, start, nbytes = self.place(source := self.source_of(write))
        if earlier := self.writer(source)[0]:
            return self.bytes_of(earlier)[start - self.place(earlier)[1] :][:nbytes]
        return self.data[array][start : start + nbytes].tobytes() if array in self.data else b""

    def value(self, event: Event) -> Any:
        """Return the value that an event read, wrote or returned, or None if it was not logged."""
        ctype = self.probe(event).type
        if ctype is None:
            return None
        item = self.item(event.member)
        if ctype.kind == "pointer":
            return self.pointer(item.words.item(event.position), ctype)
        return packing.unpack(ctype, item.data(event.position, ctype.size))

    def pointer(self, word: int, ctype: Type) -> str:
        half = 1 << packing.POINTER_BITS - 1
        array, offset = word >> packing.POINTER_BITS, (word + half) % (2 * half) - half
        variable, size = self.kernel.variables.get(array), ctype.element.size if ctype.element else 1
        if variable is None:
            return "a pointer" if array else "NULL"
        if variable.is_argument:
            return f"&{variable.name}[{offset // (variable.type.size or 1)}]"
        return f"&{variable.name}{packing.path(variable.type, offset, size)}"

    def label(self, event: Event) -> str:
        """Name the variable or the element that an event touches."""
        array, offset, nbytes = self.place(event)
        if not (variable := self.kernel.variables.get(array)):
            return "a place behind a pointer"
        if array in self.arguments:
            return self.arguments[array].place(variable.name, offset, nbytes)
        return variable.name + packing.path(self.type_of(array), offset, nbytes)
