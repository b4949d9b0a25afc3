"""Puts a trace into words: its totals, and the source with counts and verdicts beside its lines."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from clmagic import text
from clmagic.display import annotated, blocks
from clmagic.display.annotated import Line, Remark
from clmagic.display.blocks import Block
from clmagic.instruments.trace.findings import Access, mean
from clmagic.instruments.trace.kernel import KernelTrace
from clmagic.instruments.trace.layout import Listing

_WHOLE = 40  # Of a source with more lines than this, only the lines with a remark are shown.


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def totals(accesses: Sequence[Access], flops: int, nbytes: int) -> Block:
    parts = []
    for space in ("global", "image", "constant", "local"):
        reads, writes = (
            sum([each.count for each in accesses if (each.space, each.access) == (space, kind)])
            for kind in ("read", "write")
        )
        said = [counted(count, kind) for count, kind in ((reads, "read"), (writes, "write")) if count]
        parts += [f"{space.capitalize()} memory: {' and '.join(said)}."] if said else []
    intensity = f", {flops / nbytes:.3g} FLOP a byte" if flops and nbytes else ""
    return blocks.line(f"{' '.join(parts)}\n{flops:,} FLOP on {text.size(nbytes)} of global memory{intensity}.".strip())


def listing(kernel: KernelTrace) -> Block:
    remarks: dict[tuple[str, int], list[Remark]] = {}
    for branch in kernel.branches:
        if branch.verdict:
            remark = Remark("warning" if branch.is_costly else "", f"`{branch.keyword}` {branch.verdict}")
            remarks.setdefault((branch.file, branch.line), []).append(remark)
    alike: dict[tuple[object, ...], list[Access]] = {}
    for each in sorted(kernel.accesses, key=lambda each: each.access):
        if not (each.atomic and each.access == "read" and _has_write(each, kernel.accesses)):
            alike.setdefault((each.file, each.line, each.array, each.access, each.atomic, each.verdict), []).append(
                each
            )
    advised: set[str] = set()
    for accesses in alike.values():
        beside = remarks.setdefault((accesses[0].file, accesses[0].line), [])
        beside += _about(accesses, kernel.groups.items)
        for remedy in dict.fromkeys(each.remedy for each in accesses if each.remedy not in advised):
            beside += [Remark("hint", remedy)] * bool(remedy)
            advised.add(remedy)
    return blocks.stack(_annotated(kernel.traced.listings, remarks))


def _annotated(listings: Sequence[Listing], remarks: Mapping[tuple[str, int], list[Remark]]) -> list[Block]:
    """Show the functions that have any remark."""
    functions = [{(each.file, number): line for number, line in enumerate(each.lines, each.start)} for each in listings]
    functions = [lines for lines in functions if lines.keys() & remarks.keys()]
    code = {place: line for lines in functions for place, line in lines.items()}
    wanted = {*remarks, *[min(lines) for lines in functions]}
    places = [place for place in {**code, **remarks} if len(code) <= _WHOLE or place in wanted]
    has_headers, shown = len({file for file, _ in places}) > 1, []
    for file, its in itertools.groupby(places, lambda place: place[0]):
        shown += [blocks.line(PurePath(file).name)] * has_headers
        shown.append(annotated.source([Line(place[1], code.get(place, ""), remarks.get(place, [])) for place in its]))
    return shown


def small_print(kernels: Sequence[KernelTrace]) -> list[str]:
    """Say how much of the traffic is distinct, which figures come from a sample, and what the model assumes."""
    notes = []
    for kernel in kernels:
        if 2 * kernel.distinct_bytes <= kernel.asked_bytes and kernel.asked_bytes and kernel.flops:
            notes.append(
                f"`{kernel.name}` asks for {text.size(kernel.asked_bytes)}, of which at most "
                f"{text.size(kernel.distinct_bytes)} are distinct. Caches can serve the rest."
            )
    for kernel in [kernel for kernel in kernels if kernel.is_sampled]:
        part = "the start of " * bool(kernel.log.is_cut.any())
        notes.append(
            f"Counts are exact. The other figures of `{kernel.name}` are from a sample: "
            f"{part}{len(kernel.log.groups):,} of its {counted(kernel.groups.count, 'group')}."
        )
    spaces = {each.space for kernel in kernels for each in kernel.accesses}
    banks = ", and a bank serves one word at a turn" * ("local" in spaces)
    return [*notes, f"As on an NVIDIA-like GPU, 32 neighbours make one request, a sector is 32 bytes{banks}."]


def _has_write(read: Access, accesses: Sequence[Access]) -> bool:
    place = read.file, read.line, read.column
    return any(
        each.atomic and each.access == "write" and (each.file, each.line, each.column) == place for each in accesses
    )


def _about(alike: Sequence[Access], items: int) -> list[Remark]:
    """Make the remarks for accesses of one array that share a line and a verdict."""
    first, count = alike[0], sum([each.count for each in alike])
    noun = "atomic update" if first.atomic and first.access == "write" else first.access
    if not count:
        return [Remark("", f"`{first.array}` no {noun}s")]
    said = f"`{first.array}` {counted(count, noun)}"
    said += f", {count // items:,} a work-item" if count % items == 0 and items > 1 else ""
    if first.verdict:
        return [Remark("", said), Remark("warning", first.verdict)]
    measured = [(each.count, each.sectors or each.conflicts or 0) for each in alike if each.sectors or each.conflicts]
    if not measured:
        return [Remark("", said)]
    figure = mean(sum([weight * value for weight, value in measured]) / sum([weight for weight, _ in measured]))
    if first.space == "global":
        return [Remark("ok", f"{said}; {figure} sector{'s' * (figure != '1')} a request")]
    return [Remark("ok", f"{said}; {'no bank conflict' if figure == '1' else f'{figure} turns a request'}")]
