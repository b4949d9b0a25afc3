"""Says where an element's value came from, or what a work-item did, from the record of one group."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clmagic import text
from clmagic.display import blocks, page
from clmagic.display.blocks import Block
from clmagic.display.document import Result
from clmagic.errors import LaunchError
from clmagic.instruments.values import steps, wording
from clmagic.instruments.values.arguments import Argument, Index, slices
from clmagic.instruments.values.flow import MOST_FOLLOWED, Flow, last_writes
from clmagic.instruments.values.layout import Writers
from clmagic.instruments.values.packing import shown
from clmagic.instruments.values.record import PHASE_SHIFT, Event, Item, Record
from clmagic.instruments.values.steps import Step

_QUOTED = 8  # A quoted line shows this many values.
_ROUNDING = 1e-4  # Two runs whose floats differ by less than this share may only have rounded differently.


@dataclasses.dataclass(frozen=True)
class Element:
    """An element of the user's array `name`, which the launch had in `slot`."""

    name: str
    index: Index
    argument: Argument
    slot: int

    def __str__(self) -> str:
        return f"{self.name}[{', '.join(map(str, self.index))}]"


class Origin(NamedTuple):
    """The launch that is explained: words such as " of `blur`, in step 3", and what is special about its rerun.

    If it `chose_groups`, the kernel can tell its groups, and had no local size. If it `was_divided`, it ran in parts.
    """

    launch: str = ""
    chose_groups: bool = False
    was_divided: bool = False


class Explanation(Result):
    """Where an element's value came from, or what one work-item did. `Replay` makes it.

    `work_item` is the global id of the work-item that is shown, or None for an element that nobody wrote. `value` is
    the element's after the launch, and `writers` the number of work-items that wrote it.
    """

    def __init__(
        self,
        record: Record | None,
        member: int,
        origin: Origin,
        element: Element | None = None,
        writers: Writers | None = None,
        written: np.ndarray | None = None,
    ) -> None:
        """For an element, `member` counts only if the record has no write to it. `written` is a mask of its array."""
        self.record, self.element, self.written, self._origin, self._writers = record, element, written, origin, writers
        self.value: Any = None
        self.writers = writers.total if writers else None
        self._others: list[Any] = []  # These are the values that other runs gave the element.
        self._writes: dict[Event, int] = {}
        if record and element and (array := record.number_of(element.slot)) is not None:
            self._writes = last_writes(record, array, *element.argument.span(element.index))
        self.last_write = max(self._writes, key=self._time, default=None)
        self.member = self.last_write.member if self.last_write else member
        self.work_item = record.global_id(self.member) if record else None

    def observe(self, value: Any) -> None:
        """Take the value that another run gave the element. The latest to be given is the one that the user has."""
        if value is not None:
            self._others += [] if self.value is None else [self.value]
            self.value = value

    def agrees_with(self, value: Any) -> bool:
        """Return whether a value is the element's, but for rounding."""
        if repr(value) == repr(self.value):
            return True
        is_float = not isinstance(value, dict) and np.asarray(value).dtype.kind == "f"
        return is_float and np.allclose(value, self.value, rtol=_ROUNDING, atol=0, equal_nan=True)

    @property
    def item(self) -> Item:
        if self.record is None:
            raise LaunchError(f"No work-item wrote `{self.element}`, so there is no record. Explain a work-item.")
        return self.record.item(self.member)

    @functools.cached_property
    def steps(self) -> list[Step]:
        """Return each statement that the work-item ran, in order."""
        bounds = steps.boundaries(self.item) if self.record else []
        return [steps.step_at(self.item, *pair) for pair in itertools.pairwise(bounds)]

    def records(self) -> list[dict[str, Any]]:
        """Return a record for each step."""
        return [dataclasses.asdict(step) for step in self.steps]

    def values(self, name: str) -> list[Any]:
        """Return each value that a variable took, from its initialiser on. A helper's is "name" or "helper.name"."""
        record = self.item.record
        private = {number: each for number, each in record.kernel.variables.items() if each.space == "private"}
        for wanted in (f"{record.step.kernel}.{name}", name):
            if arrays := [number for number, each in private.items() if f"{each.function}.{each.name}" == wanted]:
                return steps.history(self.item, arrays)
        if arrays := [number for number, each in private.items() if each.name == name]:
            return steps.history(self.item, arrays)
        known = dict.fromkeys(each.name for each in private.values())
        is_local = any([each.name == name for each in record.local_arrays().values()])
        fix = f" For a __local array:  explanation.local({name!r}, phase)" if is_local else text.near(str(name), known)
        raise LaunchError(f"There is no private variable {text.brief(name)}. There are {text.names(known)}.{fix}")

    def local(self, name: str, phase: int) -> np.ma.MaskedArray:
        """Return a `__local` array after `phase` barriers, or with one more at the end. What is unset is masked."""
        record = self.item.record
        known = {each.name: number for number, each in record.local_arrays().items()}
        if not isinstance(name, str) or name not in known:
            raise LaunchError(
                f"There is no __local array {text.brief(name)}. `{record.step.kernel}` has {text.names(known)}."
                f"{text.near(str(name), known)}"
            )
        if isinstance(phase, bool) or not hasattr(phase, "__index__") or not 0 <= phase <= record.barriers + 1:
            raise LaunchError(
                f"The group passed {text.count(record.barriers, 'barrier')}, so there is no phase {text.brief(phase)}. "
                f"Give a number from 0 to {record.barriers}, or {record.barriers + 1} for the end."
            )
        return steps.local_array(record, known[name], operator.index(phase) << PHASE_SHIFT)

    @functools.cached_property
    def flow(self) -> Flow:
        """Follow the element backwards, or else all that the work-item wrote to the user's arrays."""
        item, record = self.item, self.item.record
        if self.element:
            return Flow(record, self._writes.items())
        is_output = record.are("write")[item.probes] & np.isin(item.arrays, list(record.arguments))
        positions = np.flatnonzero(is_output).tolist()
        return Flow(record, [(Event(item.member, at), (1 << item.place(at)[2]) - 1) for at in positions])

    @property
    def inputs(self) -> dict[str, list[int]]:
        """Return, for each array, the sorted flat indices of the elements whose values flowed in."""
        if self.record is None:
            return {}
        return {self.record.kernel.variables[array].name: flat.tolist() for array, flat in self.flow.inputs.items()}

    @property
    def is_complete(self) -> bool:
        """Return whether nothing was left out of the record, or of `inputs`."""
        return self.record is None or self.flow.is_complete

    @property
    def is_suspect(self) -> bool:
        """Return whether nobody wrote the element, or several did with nothing to put them in order."""
        record, writers, last = self.record, self._writers, self.last_write
        if not (record and writers and last and self.element):
            return record is None
        if writers.total < 2 or not writers.plain:
            return False
        array, offset, _ = record.place(last)
        writes = record.writes(array, 0)
        is_shared = len({each.member for each in writes.during(offset // writes.cell, record.phase(last))}) > 1
        return is_shared or record.groups.locate(writers.lowest)[0] != record.group

    @property
    def has_picture(self) -> bool:
        return bool(self.flow.inputs) if self.record else self.written is not None and bool(self.written.any())

    @functools.cached_property
    def dropped(self) -> dict[int, np.ndarray]:
        """Return the elements that were read for this one alone, and neither flowed into it nor steered anything."""
        record, members = self.record, self._makers
        if not (record and members) or record.step.known.depends_on_data or not self.is_complete:
            return {}
        reads = record.touches(members, "read")
        found = {array: np.setdiff1d(flat, self.flow.inputs.get(array, [])) for array, flat in reads.items()}
        return {array: flat for array, flat in found.items() if flat.size and array in self.flow.inputs}

    @functools.cached_property
    def _makers(self) -> Sequence[int]:
        """Return the members whose only result is this element: the whole group, the work-item, or none."""
        record, element = self.record, self.element
        if not (record and element and self.last_write):
            return ()
        shares = record.step.known.uses_local or record.barriers
        members = range(len(record.members)) if shares else [self.member]
        written = sum([flat.size for flat in record.touches(members, "write").values()])
        return members if written <= math.prod(element.argument.shape[len(element.index) :]) else ()

    def headline(self) -> str:
        """Say who wrote the element, or what the work-item wrote."""
        record, element, writers, launch = self.record, self.element, self._writers, self._origin.launch
        if element is None or writers is None:
            assert record
            written = wording.elements(record, record.touches([self.member], "write"))
            return f"Work-item {record.name(self.member)}{launch} wrote {written or 'to none of the arrays'}."
        if record is None:
            return f"No work-item wrote `{element}`: it still holds {shown(self.value)}, as it did before the launch."
        start, who = f"`{element}` = {shown(self.value)} was", f"work-item {record.name(self.member)}{launch}"
        line = f", on {wording.line_of(record, record.probe(self.last_write).statement)}" if self.last_write else ""
        if writers.total == 1:
            return f"{start} written by {who}{line}."
        ends = " to ".join([record.groups.name(flat) for flat in (writers.lowest, writers.highest)])
        verb = "written" if writers.plain else "updated with atomics"
        return f"{start} {verb} by {writers.total:,} work-items, from {ends}. This is {who}{line}."

    def sources(self) -> str:
        """Say which elements flowed in, or else which others nobody wrote."""
        if self.record is None:
            return self._unwritten()
        record, inputs, writers = self.record, dict(self.flow.inputs), self._writers
        subject = "It" if self.element else "That"
        if writers and len({record.groups.locate(flat)[0] for flat in writers[2:]}) > 1 and not writers.plain:
            assert self.element
            subject, own = "Its group's share", record.number_of(self.element.slot)
            if own in inputs and inputs[own].size == 1:  # This is the total that the share was added to.
                del inputs[own]
        if inputs:
            return f"{subject} came from {'at least ' * (not self.is_complete)}{wording.elements(record, inputs)}."
        if not (self.element or self.flow.events) or not self.is_complete:
            return ""
        read = [each for each in record.touches([self.member], "read") if each not in self.flow.inputs]
        names = text.names([record.kernel.variables[array].name for array in read])
        aside = f" The work-item read {names}, but an index or a test does not count as a source." * bool(read)
        return f"{subject} came from no element of any array.{aside}"

    def last_statement(self) -> list[str]:
        """Quote the line that wrote the element, with its values, unless those are of a run that gave another."""
        if self.last_write is None or self._disagreement():
            return []
        item, statement = self.item, self.item.probe(self.last_write.position).statement
        start = self.last_write.position
        while start and (not item.probes[start - 1] or item.probe(start - 1).statement[:2] == statement[:2]):
            start -= 1
        start += int(np.argmax(item.probes[start:] != 0))
        values = steps.step_at(item, start, self.last_write.position + 1).reads
        named = set(re.findall(r"\w+", statement.code))
        values |= {
            name: value
            for name, value in steps.variables(item, start, self.last_write.position + 1).items()
            if name in named
        }
        said = ", ".join([f"{name} = {shown(value)}" for name, value in list(values.items())[:_QUOTED]])
        return [f"{statement.line:>5} | {statement.code.strip()}", *[f"{'':>5} | with {said}"] * bool(said)]

    def findings(self) -> list[str]:
        """List what was observed that a right kernel seldom does, the gravest first."""
        record = self.record
        if record is None:
            return []
        found = [self._disagreement()]
        if read := self.flow.raced:
            where = wording.line_of(record, record.probe(read).statement)
            found.append(
                f"On {where}, work-item {record.name(read.member)} read `{record.label(read)}`, which another wrote "
                "with no barrier between them."
            )
        for user, name in self.flow.unset.values():
            where = wording.line_of(record, record.probe(user).statement)
            found.append(f"`{name}` had not been set when work-item {record.name(user.member)} used it, on {where}.")
        for array, flat in self.dropped.items():
            name, used = record.kernel.variables[array].name, self.flow.inputs[array].size
            reader = "Its group" if len(self._makers) > 1 else "The work-item"
            pieces = slices(name, record.arguments[array].mask(flat))
            missing = (
                wording.joined(pieces)
                if pieces[0].startswith("`")
                else f"{flat.size:,}, such as {record.arguments[array].element(name, flat[0])}"
            )
            found.append(
                f"{reader} read {used + flat.size:,} elements of `{name}`, but `{self.element}` came from only "
                f"{used:,} of them. It leaves out {missing}."
            )
        return list(filter(None, found))

    def _unwritten(self) -> str:
        if self.element is None or self.written is None or self.written.size - self.written.sum() < 2:
            return ""
        missed, name = ~self.written, self.element.name
        if missed.all():
            return f"Nothing was written to `{name}` at all."
        count = f"{int(missed.sum()):,} of the {missed.size:,} elements of `{name}`"
        return f"{count} were never written: {wording.joined(slices(name, missed))}."

    def _disagreement(self) -> str:
        """Say so if the runs did not agree on the element."""
        if self.element and not self.last_write:
            return (
                "When it ran again, that work-item did not write it. Suspect a race, or an order that atomics decide."
            )
        other = next((each for each in self._others if not self.agrees_with(each)), None)
        if other is None:
            return ""
        said = f"When the launch ran again, `{self.element}` became {shown(other)}"
        if self.flow.unset:  # `findings` goes on to name that memory.
            return f"{said}."
        if self._origin.chose_groups:
            return f"{said}. The driver may have chosen other groups for the first run: give a local size."
        if self._origin.was_divided:
            return f"{said}. That run was whole, and on one device."
        if self.record and self.record.kernel.has_atomics:
            return f"{said}. Suspect a race, or an order that atomics decide. `--check` looks for races."
        return f"{said}. Suspect a race: `--check` looks for one."

    def _small_print(self) -> list[str]:
        record, notes = self.item.record, []
        if left_out := self.item.left_out:
            notes.append(
                f"The record keeps the work-item's first and last turns, {len(self.item):,} events, and leaves out "
                f"{left_out:,} between them."
            )
        elif record.is_cut:
            notes.append("Of the longest loops in its group, the record keeps only the first and last turns.")
        elif not self.is_complete:
            notes.append(
                f"Values are followed through {MOST_FOLLOWED:,} events, and through no pointer that is kept in memory."
            )
        if record.kernel.sampled:
            images = text.names(sorted(record.kernel.sampled))
            notes.append(
                f"Reads of {images} at float coordinates are placed at one pixel, as if not normalized or filtered."
            )
        if self._origin.chose_groups:
            notes.append(f"It was given no local size, so the replay took groups of {text.extent(record.groups.box)}.")
        return notes

    def _time(self, event: Event) -> int:
        assert self.record
        return self.record.item(event.member).time(event.position)

    @property
    def title(self) -> str:
        return (
            f"Where `{self.element}` came from"
            if self.element
            else f"What work-item {self.item.record.name(self.member)} did"
        )

    def listing(self) -> Block:
        """Show the source with its values, and say what the record leaves out."""
        if self.record is None:
            return Block()
        return blocks.stack([wording.listing(self.item), *map(blocks.line, self._small_print())])

    def _report(self) -> tuple[str, list[Block]]:
        opening = page.message(f"{self.headline()} {self.sources()}".rstrip())
        return self.title, [opening, *[blocks.remark("warning", each) for each in self.findings()], self.listing()]
