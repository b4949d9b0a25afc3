"""Reads Oclgrind's output, and turns its reports into defects on the user's own lines."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from clmagic import text
from clmagic.compiler.diagnostics import Diagnostic, Places
from clmagic.compiler.tokens import code_tokens
from clmagic.instruments.races import reports
from clmagic.plan.plan import Plan

_ADDRESS = r"(global|local|private|constant) memory address 0x([0-9a-f]{1,16})"
_INVALID = re.compile(rf"Invalid (read|write) of size (\d{{1,9}}) at {_ADDRESS}")
_RACE = re.compile(rf"(Read-write|Write-write) data race at {_ADDRESS}")
_ANY_ADDRESS = re.compile(_ADDRESS)
_AT = re.compile(r"At line (\d{1,9})(?: \(column (\d{1,9})\))? of (.{1,1000}):")
_ENTITY = re.compile(r"(?:\w{1,9} )?[Ee]ntity: {1,9}Global\((\d{1,20}),(\d{1,20}),(\d{1,20})\)")
_REACHED = re.compile(r"Only (\d{1,9}) out of (\d{1,9}) work-items executed barrier")
_OFFSET_BITS = 48  # the rest of an address numbers the buffer


@dataclass
class OclgrindReport:
    """One block of Oclgrind's output."""

    headline: str
    kernel: str | None = None
    places: list[tuple[str, int, int | None]] = field(default_factory=list)
    items: list[tuple[int, ...]] = field(default_factory=list)
    reached: tuple[str, str] | None = None


@dataclass
class FoldedDefect(reports.Defect):
    """A defect that stands for `times` reports of one kind on one line."""

    times: int = 1


def _buffer_of(address: int) -> int:
    """Give the number of the nearest buffer. A negative index borrows from the number, so this rounds."""
    return (address + (1 << _OFFSET_BITS - 1)) >> _OFFSET_BITS


def gave_up(output: str) -> str | None:
    """Return Oclgrind's reason for not finishing a kernel, if it gives one."""
    start = output.find("OCLGRIND FATAL ERROR")
    if start < 0:
        return None
    return " ".join(output[start : start + 1000].split("\n")[1:2]).strip() or "no reason given"


def read(output: str) -> list[OclgrindReport]:
    """Parse the reports that name a kernel. Each is a headline, followed by indented lines."""
    reports: list[OclgrindReport] = []
    for line in output.split("\n"):
        detail = line.strip()
        if not line.startswith("\t"):
            if detail:
                reports.append(OclgrindReport(detail[:1000]))
        elif not reports:
            continue
        elif detail.startswith("Kernel:"):
            reports[-1].kernel = detail[7:].strip()
        elif match := _AT.fullmatch(detail):
            reports[-1].places.append((match[3], int(match[1]), int(match[2]) if match[2] else None))
        elif match := _ENTITY.match(detail):
            reports[-1].items.append(tuple(map(int, match.groups())))
        elif match := _REACHED.match(detail):
            reports[-1].reached = match[1], match[2]
    return [report for report in reports if report.kernel is not None]


def findings(output: str, plan: Plan, addresses: Mapping[int, int]) -> list[FoldedDefect]:
    """Give one defect for each kind of fault on each line. `addresses` gives each slot's place in the simulator."""
    slots = {address >> _OFFSET_BITS: slot for slot, address in addresses.items()}
    places = {step.kernel: Places(step.sources[0]) for step in plan.steps}
    folded: dict[object, FoldedDefect] = {}
    for report in read(output):
        where = _ANY_ADDRESS.search(report.headline)
        buffer = _buffer_of(int(where[2], 16)) if where else None
        key = (
            report.kernel,
            report.headline.partition(" at ")[0].partition("0x")[0],
            buffer,
            frozenset(report.places),
        )
        found = _finding(report, plan, slots, places)
        if key not in folded:
            folded[key] = found
        else:
            best = folded[key]
            if found.index is not None and best.index is not None and abs(found.index) < abs(best.index):
                folded[key] = found
            folded[key].times = best.times + 1
    for found in folded.values():
        if found.times > 1:
            first = found.diagnostics[0]
            more = f"(and {found.times - 1} more like it)"
            found.diagnostics[0] = dataclasses.replace(first, message=f"{first.message} {more}")
    # An uninitialised value is often only the consequence of another fault, and after a bad read always may be.
    causes = [found for found in folded.values() if "uninitialised" not in found.diagnostics[0].message]
    if any(found.access == "read" for found in causes):
        return causes
    return causes + [found for found in folded.values() if "uninitialised" in found.diagnostics[0].message]


def _finding(
    report: OclgrindReport, plan: Plan, slots: Mapping[int, int], places: Mapping[str, Places]
) -> FoldedDefect:
    steps = [step for step in plan.steps if step.kernel == report.kernel] or list(plan.steps)
    mapping = places[steps[0].kernel]
    marks = [mapping.diagnostic("error", file, line, column, "") for file, line, column in report.places[:2]]
    marks = marks or [Diagnostic("error", None, None, None, "")]
    items = [text.extent(item[: len(steps[0].global_size)]) for item in report.items]
    who = f"work-item {items[0]}" if items else "a work-item"
    found = FoldedDefect([], report.kernel)
    what, bound = "memory", ""
    if where := _ANY_ADDRESS.search(report.headline):
        address = int(where[2], 16)
        buffer = _buffer_of(address)
        what = f"{where[1]} memory"
        if where[1] in ("global", "constant") and buffer in slots:
            slot = plan.slots[slots[buffer]]
            found.argument = next((a.name for step in steps for a in step.args if a.slot == slots[buffer]), slot.name)
            found.index = (address - (buffer << _OFFSET_BITS)) // slot.itemsize
            what = f"`{found.argument}[{found.index}]`"
            bound = f", but `{found.argument}` has {text.count(slot.nbytes // slot.itemsize, 'element')}"
        elif where[1] == "local":
            named = [
                name
                for name in steps[0].known.local_arrays
                if all(name in [token.text for token in code_tokens(m.code)] for m in marks)
            ]
            if len(named) == 1:
                found.argument, what = named[0], f"`{named[0]}`"
    hint, other = "", "the other access"
    if match := _INVALID.match(report.headline):
        found.access = match[1]
        message = f"invalid {match[1]}: {who} {match[1]}s {what}{bound or ' out of bounds'}"
    elif match := _RACE.match(report.headline):
        copies = ("two asynchronous copies", f"an asynchronous copy and {who}")  # A copy is a whole group's.
        parties = f"work-items {' and '.join(items)}" if len(items) >= 2 else copies[len(items)]
        message = f"{match[1].lower()} data race on {what} between {parties}"
        hint = (
            "Put barrier(CLK_LOCAL_MEM_FENCE) between the two accesses."
            if match[2] == "local" and len(items) == 2
            else ""  # Oclgrind does not say what the two accesses are for.
        )
    elif "divergence detected (async copy)" in report.headline:
        message = "divergent copy: the work-items of a group do not all make this copy with the same arguments"
    elif "divergence detected (barrier)" in report.headline:
        reached = f"only {report.reached[0]} of {report.reached[1]}" if report.reached else "not all"
        message, other = f"divergent barrier: {reached} work-items of a group reach it", "the other barrier"
        hint = "Every work-item of a group must reach the same barriers, the same number of times."
    elif "ninitialized" in report.headline:
        use = f"stores it in {what}" if "written" in report.headline else "depends on it"
        message = f"uninitialised value: {who} {use}"
        hint = "Private and __local variables start with arbitrary contents: set them before reading them."
    else:
        message = f"{report.headline} ({who})"
    found.diagnostics = [dataclasses.replace(marks[0], message=message, hint=hint)]
    for mark in marks[1:]:
        if (mark.line, mark.column) != (marks[0].line, marks[0].column):
            found.diagnostics.append(dataclasses.replace(mark, severity="note", message=other))
    return found
