"""Reads a record forwards: the statements that a work-item ran, and what variables and local arrays held."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import Any

import numpy as np

from clmagic.instruments.values import packing
from clmagic.instruments.values.record import PHASE_SHIFT, Event, Item, Record, Writes
from clmagic.language.analysis.syntax import innermost, pointee


@dataclasses.dataclass
class Step:
    """One statement that ran, after `phase` barriers. Each test of a loop is one, with the increment before it.

    `reads` has the memory that it read and `sets` what it set, each by name. `branch` is whether the condition of an
    if or a loop held, or a switch's number. `test` shows a comparison with its values, such as "2 < 2".
    """

    line: int
    code: str
    function: str
    file: str
    phase: int
    reads: dict[str, Any] = dataclasses.field(default_factory=dict)
    sets: dict[str, Any] = dataclasses.field(default_factory=dict)
    branch: bool | int | None = None
    test: str = ""


def boundaries(item: Item) -> list[int]:
    """Return the position at which each step begins, and then the end. A statement resumes after a call, as a step."""
    starts: list[int] = []
    seen: set[int] = set()
    probes, current = item.record.kernel.probes, None
    for position, number in enumerate(item.probes.tolist()):
        if number:
            probe = probes[number]
            if probe.statement != current or number in seen or probe.kind == "statement" or position == item.gap:
                starts.append(position)
                seen, current = set(), probe.statement
            seen.add(number)
            current = None if probe.kind == "test" else current
    return [*starts, len(item)]


def events_in(item: Item, start: int, stop: int) -> list[Event]:
    return [Event(item.member, position) for position in range(start, stop) if item.probes.item(position)]


def step_at(item: Item, start: int, stop: int) -> Step:
    record, (file, line, code, function, _) = item.record, item.probe(start).statement
    step = Step(line, code.strip(), function, file, item.phases.item(start))
    for event in events_in(item, start, stop):
        kind = record.probe(event).kind
        if kind in ("read", "write"):
            (step.reads if kind == "read" else step.sets)[record.label(event)] = record.value(event)
        elif kind == "test":
            step.branch, step.test = outcome(record, event)
    return step


def outcome(record: Record, test: Event) -> tuple[bool | int, str]:
    """Return which way a test went, and its comparison with the values of both sides."""
    item, probe = record.item(test.member), record.probe(test)
    if probe.type is None or not probe.operator:
        return record.value(test) if probe.type else bool(item.offset(test.position)), ""
    data = item.data(test.position, 2 * probe.type.size)
    left, right = [packing.shown(packing.unpack(probe.type, data, start=at)) for at in (0, probe.type.size)]
    return bool(item.offset(test.position)), f"{left} {probe.operator} {right}"


def history(item: Item, arrays: list[int]) -> list[Any]:
    """Return each value that these private variables took. One that is set in parts is given whole, after each part."""
    record, values = item.record, []
    held = {array: bytearray(record.type_of(array).size) for array in arrays}
    known = dict.fromkeys(arrays, 0)
    for position in np.flatnonzero(np.isin(item.arrays, arrays) & record.are("write", "declare")[item.probes]).tolist():
        event, (array, offset, nbytes) = Event(item.member, position), item.place(position)
        data = record.bytes_of(event)
        held[array][offset : offset + len(data)] = data
        known[array] = known[array] & ~((1 << nbytes) - 1 << offset) | (1 << len(data)) - 1 << offset
        if record.probe(event).kind == "write":
            ctype = record.type_of(array)
            is_pointer = ctype.kind == "pointer"
            values.append(record.value(event) if is_pointer else packing.unpack(ctype, held[array], known[array]))
    return values


def variables(item: Item, start: int, stop: int) -> dict[str, Any]:
    """Return the private variables that a step can name, as they are after it."""
    record, statement, found = item.record, item.probe(start).statement, {}
    time = item.time(stop - 1) + 1
    for array, variable in sorted(record.kernel.variables.items(), key=lambda pair: pair[1].scope.start):
        if variable.space == "private" and statement.number in variable.scope:
            write = record.writes(array, item.member).seen(0, time)
            if write and variable.type.kind == "pointer":
                found[variable.name] = record.value(write)
            elif write:
                data, known = contents(record, array, item.member, time, packing.MOST_BYTES)
                found[variable.name] = packing.unpack(variable.type, data.tobytes(), mask_of(known))
    return found


def mask_of(known: np.ndarray) -> int:
    return int.from_bytes(np.packbits(known, bitorder="little").tobytes(), "little")


def local_array(record: Record, array: int, time: int, member: int = 0) -> np.ma.MaskedArray:
    """Return a `__local` array as a member sees it at this time. What has no known value is masked."""
    ctype = record.type_of(array)
    data, known = contents(record, array, member, time, ctype.size)
    dtype = packing.dtype_of(ctype)
    shape, size = dtype.shape, dtype.base.itemsize
    while dtype.base.shape:
        dtype = dtype.base
        shape, size = shape + dtype.shape, dtype.base.itemsize
    count = int(np.prod(shape))
    values = data[: count * size].view(dtype.base).reshape(shape)
    masked = np.ma.array(values, mask=~known[: count * size].reshape(*shape, size).any(axis=-1))
    element = innermost(ctype)
    return (
        masked[..., :3]
        if element.kind == "vector" and element.size > element.length * pointee(element).size
        else masked
    )


def contents(record: Record, array: int, member: int, time: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first `most` bytes of a variable at this time, and whether each is known."""
    size, writes = min(record.type_of(array).size, most), record.writes(array, member)
    data, known = np.zeros(size + writes.cell, np.uint8), np.zeros(size + writes.cell, bool)
    is_past_gap = record.space(array) == "local" and time >> PHASE_SHIFT > record.whole_phases
    for start in range(0, size, writes.cell) if writes.columns.size else ():
        write = _standing(record, writes, start // writes.cell, time)
        if write and not (is_past_gap and write.position < record.item(write.member).gap):
            piece = record.bytes_of(write)[start - record.place(write)[1] :][: writes.cell]
            data[start : start + len(piece)], known[start : start + len(piece)] = list(piece), True
    return data[:size], known[:size]


def _standing(record: Record, writes: Writes, cell: int, time: int) -> Event | None:
    """Return the write whose value a cell holds. Of one phase's atomics, it is the one that no other followed."""
    write = writes.seen(cell, time)
    if write is None or not record.probe(write).is_atomic or record.phase(write) == time >> PHASE_SHIFT:
        return write
    atomics = [each for each in writes.during(cell, record.phase(write)) if record.probe(each).is_atomic]
    nbytes = record.probe(write).nbytes
    left = Counter(map(record.bytes_of, atomics))
    found = Counter([record.item(each.member).data(each.position - 1, nbytes) for each in atomics])
    if last := left - found:
        return next(each for each in atomics if record.bytes_of(each) in last)
    return writes.seen(cell, record.phase(write) << PHASE_SHIFT)  # They have brought it back to where it was.
