"""Describes one step of a work-item: its line, what it did, the variables after it, and the group's local memory."""

from __future__ import annotations

from collections.abc import Sequence

from clmagic import text
from clmagic.display import blocks, page, stepping
from clmagic.display.blocks import Block
from clmagic.instruments.values import packing, steps
from clmagic.instruments.values.packing import shown
from clmagic.instruments.values.record import PHASE_SHIFT, Event, Item
from clmagic.language.analysis.syntax import innermost, pointee

_LINES = 14  # This many lines of source are shown around the step.
_COLUMNS, _ROWS = 16, 16  # Of a larger local array, the part that the step touches is shown.


def origins(item: Item, start: int, stop: int) -> list[tuple[str, Event]]:
    """Return each value that a step read from memory that its group had written, by name, with that write."""
    record, found = item.record, {}
    for event in steps.events_in(item, start, stop):
        is_shared_read = record.probe(event).kind == "read" and record.space(record.place(event)[0]) != "private"
        if is_shared_read and (write := record.writer(event)[0]):
            found[record.label(event)] = write
    return list(found.items())


def view(item: Item, bounds: Sequence[int], number: int) -> Block:
    """Draw the step of this number, counted from 0. `bounds` are those of `steps.boundaries`."""
    record, (start, stop) = item.record, bounds[number : number + 2]
    step = steps.step_at(item, start, stop)
    where = f"Work-item {record.name(item.member)}, step {number + 1:,} of {len(bounds) - 1:,}"
    where += f", after {text.count(step.phase, 'barrier')}" if record.barriers else ""
    where += f". {item.left_out:,} events before it are left out" if item.left_out and start >= item.gap else ""
    did = [
        f"{verb} " + ", ".join([f"`{name}` = {shown(value)}" for name, value in values.items()])
        for verb, values in (("read", step.reads), ("set", step.sets))
        if values
    ]
    did += (
        [] if step.branch is None else [f"found {f'`{step.test}`' if step.test else 'its test'} {shown(step.branch)}"]
    )
    _, first, codes = next(
        (
            each
            for each in record.kernel.listings
            if each.file == step.file and 0 <= step.line - each.start < len(each.lines)
        ),
        (step.file, step.line, (step.code,)),
    )
    top = max(min(step.line - first - _LINES // 2, len(codes) - _LINES), 0)
    source = stepping.source(list(enumerate(codes, first))[top : top + _LINES], step.line)
    changed = {record.kernel.variables[array].name for array in _touched(item, start, stop, "write")}
    rows = [(name, shown(value), name in changed) for name, value in steps.variables(item, start, stop).items()]
    grids = [_grid(item, array, start, stop) for array in record.local_arrays()]
    said = page.message(f"It {'; '.join(did)}." if did else "It set nothing.")
    return blocks.stack(
        [blocks.heading(where), said, stepping.beside([source, stepping.variables(rows)]), stepping.beside(grids)]
    )


def _touched(item: Item, start: int, stop: int, kind: str) -> dict[int, list[tuple[int, int]]]:
    """Return the offset and the size of each "read" or "write" of a step, by array."""
    found: dict[int, list[tuple[int, int]]] = {}
    for event in steps.events_in(item, start, stop):
        array, offset, nbytes = item.record.place(event)
        if item.record.probe(event).kind == kind and array in item.record.kernel.variables:
            found.setdefault(array, []).append((offset, nbytes))
    return found


def _grid(item: Item, array: int, start: int, stop: int) -> Block:
    """Draw a local array as the work-item sees it after a step. Others' writes appear at the next barrier."""
    record, ctype = item.record, item.record.type_of(array)
    element = innermost(ctype)
    size, is_table = element.size or 1, ctype.kind == "array" and pointee(ctype).kind == "array"
    count = ctype.size // size
    width = max(pointee(ctype).size // size if is_table else min(count, _COLUMNS), 1)
    marks = {
        at: kind
        for kind in ("read", "write")
        for offset, nbytes in _touched(item, start, stop, kind).get(array, ())
        for at in range(offset // size, -(-(offset + nbytes) // size))
    }
    focus_row, focus_column = divmod(min(marks, default=0), width)
    rows = range(-(-count // width))[focus_row // _ROWS * _ROWS :][:_ROWS]
    columns = range(width)[focus_column // _COLUMNS * _COLUMNS :][:_COLUMNS]
    time = item.time(stop - 1) + 1
    if record.probe(steps.events_in(item, start, stop)[-1]).kind == "barrier":
        time = item.phases.item(start) + 1 << PHASE_SHIFT
    data, known = steps.contents(record, array, item.member, time, rows.stop * width * size)
    mask, raw = steps.mask_of(known), data.tobytes()
    cells = [
        [
            (_brief(packing.unpack(element, raw, mask, at * size)), marks.get(at, ""))
            for at in [row * width + column for column in columns]
            if at < count
        ]
        for row in rows
    ]
    name = record.kernel.variables[array].name
    return stepping.grid(name, [row if is_table else row * width for row in rows], columns, cells)


def _brief(value: object) -> str:
    return (
        "" if value is None else f"{value:.3g}" if isinstance(value, float) and not value.is_integer() else shown(value)
    )
