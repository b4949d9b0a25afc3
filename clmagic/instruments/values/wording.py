"""Puts a record into words: the values beside each line of the source, and what flowed into an element."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from clmagic import text
from clmagic.display import annotated, blocks
from clmagic.display.blocks import Block
from clmagic.instruments.values import steps
from clmagic.instruments.values.arguments import slices
from clmagic.instruments.values.layout import Statement
from clmagic.instruments.values.packing import shown
from clmagic.instruments.values.record import Event, Item, Record

_LISTED = 5  # Of more values than this, the first three and the last are shown.


def joined(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def line_of(record: Record, statement: Statement) -> str:
    """Name a line, with its file if that is not the kernel's."""
    own = next(
        probe.statement.file
        for probe in record.kernel.probes.values()
        if probe.statement.function == record.step.kernel
    )
    return f"line {statement.line}" + ("" if statement.file == own else f" of {statement.file}")


def elements(record: Record, found: Mapping[int, np.ndarray]) -> str:
    """Name some elements of the user's arrays, as slices. A row or a column that is taken in part is counted."""
    named = []
    for array, flat in found.items():
        mask = record.arguments[array].mask(flat)
        pieces = slices(record.kernel.variables[array].name, mask)
        for axis, word in enumerate(("row", "column") if mask.ndim == 2 and len(pieces) == 1 else ()):
            length = mask.shape[1 - axis]
            if mask.any(axis=1 - axis).sum() == 1 and max(length // 2, 4) <= flat.size < length:
                pieces[0] += f" ({flat.size:,} of the {word}'s {length:,})"
        named += pieces
    return joined(named)


def remarks(item: Item) -> dict[tuple[str, int], list[str]]:
    """Return what a work-item set, tested and read on each line, by file and number."""
    record = item.record
    groups: dict[tuple[str, int, str, int], list[np.ndarray]] = {}
    for number, probe in record.kernel.probes.items():
        positions = np.asarray(item.positions(number))
        is_access = probe.kind in ("read", "write")
        for key in np.unique(item.arrays[positions]).tolist() if is_access else [number] * bool(positions.size):
            own = positions[item.arrays[positions] == key] if is_access else positions
            groups.setdefault((*probe.statement[:2], probe.kind, key), []).append(own)
    found: dict[tuple[str, int], dict[str, list[str]]] = {}
    merged = [(key, np.sort(np.concatenate(parts))) for key, parts in groups.items()]
    for (file, line, kind, _), positions in sorted(merged, key=lambda pair: pair[1][0]):
        if words := _about(item, kind, positions):
            found.setdefault((file, line), {}).setdefault(kind, []).append(words)
    return {
        place: [
            *filter(None, ["; ".join([", ".join(said[kind]) for kind in said if kind != "read"])]),
            *["read " + ", ".join(said["read"]) for _ in said.get("read", ())[:1]],
        ]
        for place, said in found.items()
    }


def listing(item: Item) -> Block:
    """Show each function that the work-item ran, with its values beside the lines."""
    said, parts = remarks(item), []
    ran = {
        item.probe(position).statement[:2]
        for position in np.unique(item.probes, return_index=True)[1]
        if item.probes[position]
    }
    for file, first, codes in item.record.kernel.listings:
        numbered = list(enumerate(codes, first))
        if any([(file, number) in ran for number, _ in numbered]):
            lines = [
                annotated.Line(number, code, [annotated.Remark("", each) for each in said.get((file, number), ())])
                for number, code in numbered
            ]
            parts.append((file, annotated.source(lines)))
    has_files = len({file for file, _ in parts}) > 1
    return blocks.stack([each for file, source in parts for each in (*[blocks.line(f"{file}:")] * has_files, source)])


def _about(item: Item, kind: str, positions: np.ndarray) -> str:
    record = item.record
    chosen = positions if positions.size <= _LISTED else positions[[0, 1, 2, -1]]
    events = [Event(item.member, position) for position in chosen.tolist()]
    probe, is_cut = record.probe(events[0]), bool(positions[0] < item.gap <= positions[-1])
    count = f"{'over ' * is_cut}{positions.size:,} times"
    if kind in ("test", "choice"):
        return _about_test(item, positions, events[-1], is_cut)
    if kind in ("result", "collective") and probe.type:
        return f"{probe.operator} gave {_values(record, events, positions.size, count)}"
    if kind == "statement" and probe.statement.function == record.step.kernel and positions[-1] == len(item) - 1:
        return "the work-item ended here" if probe.operator == "return" else ""
    if kind not in ("read", "write") or (kind == "read" and record.space(record.place(events[0])[0]) == "private"):
        return ""
    labels = [record.label(event) for event in events]
    if len(set(labels)) == 1:
        return f"{labels[0]} = {_values(record, events, positions.size, count)}" if probe.type else labels[0]
    pairs = [
        label + f" = {shown(record.value(event))}" * bool(probe.type)
        for label, event in zip(labels, events, strict=True)
    ]
    return ", ".join(pairs) if positions.size <= _LISTED else f"{pairs[0]} … {pairs[-1]} ({count})"


def _values(record: Record, events: Sequence[Event], total: int, count: str) -> str:
    values = [shown(record.value(event)) for event in events]
    return ", ".join(values) if total == len(events) else f"{', '.join(values[:-1])} … {values[-1]} ({count})"


def _about_test(item: Item, positions: np.ndarray, last: Event, is_cut: bool) -> str:
    record, probe = item.record, item.record.probe(last)
    way, test = steps.outcome(record, last)
    if probe.type and not probe.operator:
        return f"case {way}" + f", the last of {positions.size:,}" * (positions.size > 1)
    if positions.size == 1:
        return f"{test} is {shown(way)}" if test else shown(way)
    held = int(np.count_nonzero(item.places(positions)[0]))
    if probe.is_loop and not way:
        return f"ended at {test}" if test else f"ended after {'over ' * is_cut}{text.count(held, 'turn')}"
    counts = [f"{shown(each)} {times:,}×" for each, times in ((True, held), (False, positions.size - held)) if times]
    return ", ".join(counts) + f", last {test}" * bool(test)
