"""Runs a launch again from copies of its arrays: finds who wrote an element, and records that work-item's group."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from clmagic.binding.geometry import require_even_groups
from clmagic.binding.request import Binding
from clmagic.errors import LaunchError
from clmagic.instruments import runner
from clmagic.instruments.equipping import CannotEquip, Equipped, equip
from clmagic.instruments.instrument import Instrument
from clmagic.instruments.trace.groups import Groups
from clmagic.instruments.trace.log import fitted
from clmagic.instruments.values.arguments import Argument, Index
from clmagic.instruments.values.flow import last_writes
from clmagic.instruments.values.instrument import Logger, Survey, Surveyor
from clmagic.instruments.values.layout import RecordedKernel, Writers
from clmagic.instruments.values.record import Record
from clmagic.language.analysis.builtins import named
from clmagic.memory.operand import HostOperand
from clmagic.plan.plan import Arg, Plan, Step
from clmagic.worker import builds

MOST_EVENTS = 1 << 23  # A group's log has room for this many events, of 16 bytes each,
MOST_OF_ONE = 1 << 17  # and one work-item's for this many.
MOST_ITEMS = 1 << 32
_FIRST_TRY = 1 << 18  # A group that has more events than this is run once more, with the room that it needs.
NOBODY = Writers(0, 0, 0, 0)

Data = Sequence[np.ndarray]  # This has the bytes of each slot.


class Recorded(NamedTuple):
    """A group's record, and the bytes that its run left in each slot."""

    record: Record
    results: Data


class Recorder:
    """One kernel's launch, in one `round` of a plan. `data` has the bytes of each slot before it.

    Under `--swap`, a slot holds the array that first was in its `holders` slot.
    """

    def __init__(self, launches: Launches, position: int, turn: int, buffers: Data) -> None:
        self._launches, self.round = launches, turn
        self.groups, self.chose_groups = launches.groups[position], launches.chose_groups[position]
        self.holders = launches.holders(turn, at_end=False)
        self.data = [buffers[holder] for holder in self.holders]
        step = launches.plan.steps[position]
        self.step = step._replace(args=tuple([_in_round(arg, turn) for arg in step.args]))
        self._plan = launches.plan._replace(steps=(self.step,), repeat=1, swap=None, rotations=())
        self.survey: Survey | None = None
        self.results: Data | None = None  # These are the bytes of each slot after a whole run, once there has been one.
        self._has_reads = False
        self._table: RecordedKernel | None = None
        self._writers: dict[tuple[int, Index], Writers] = {}

    def buffers_after(self) -> Data:
        """Return the arrays after the launch, each in the slot where it first was."""
        self.results = self.results or self._launches.run(self._plan, self.data)[1]
        return [self.results[self.holders.index(holder)] for holder in range(len(self.holders))]

    def surveyed(self, watched: tuple[int, Index] | None = None, *, reads: bool = False) -> Survey:
        """Run all groups, unless an earlier survey has the answer. `watched` is a slot, and an index in its array."""
        if self.survey is None or reads > self._has_reads or (watched and watched not in self._writers):
            arguments = self._launches.arguments
            extents = {arg.slot: arguments[arg.slot].extent for arg in self.step.args if arg.slot is not None}
            span = None
            if watched:
                (start, nbytes), pixel = arguments[watched[0]].span(watched[1]), arguments[watched[0]].pixel
                span = watched[0], start // pixel, -(-(start + nbytes) // pixel)
            reads |= self._has_reads
            (self._table, survey), results = self._run(Surveyor(extents, span, reads))
            self.survey, self._has_reads, self.results = survey, reads, self.results or results
            self._writers |= {watched: survey.writers} if watched else {}
        assert self.survey
        return self.survey

    def may_touch(self, slot: int, how: str) -> bool:
        """Return whether the source shows that the kernel "reads" or "writes" an array."""
        return slot in self._plan.touched(how)

    @property
    def sampled(self) -> set[int | None]:
        """Return the slots of the images that are read at float coordinates, whose pixels are known only roughly."""
        return {self.step.slot_of(name) for name in self._table.sampled} if self._table else set()

    def writers(self, slot: int, index: Index) -> Writers:
        """Find who wrote an element. That takes a survey, unless the source or an earlier record shows it."""
        argument = self._launches.arguments[slot]
        if not self.may_touch(slot, "writes") or (
            self.survey and not argument.is_marked(self.survey.written[slot], index)
        ):
            return NOBODY
        if (slot, index) in self._writers:
            return self._writers[slot, index]
        if (owner := self._owner(slot, index)) is not None:
            return self._only_writer(self.recorded(self.groups.locate(owner)[0]).record, slot, index)
        if self.survey and not argument.is_marked(self.survey.twice[slot], index):
            for (recorder, _), (record, _) in list(self._launches.records.items()):
                if recorder is self and (found := self._only_writer(record, slot, index, whole=True)).total:
                    return found
        self.surveyed((slot, index))
        return self._writers[slot, index]

    def recorded(self, group: int) -> Recorded:
        records, size = self._launches.records, self.groups.size
        if (self, group) not in records:
            group_id = tuple(map(int, np.unravel_index(group, self.groups.shape[::-1])))[::-1]
            rooms = np.full(size, min(max(_FIRST_TRY // size, 64), MOST_OF_ONE))
            (kernel, logs), results = self._run(Logger(group_id, rooms))
            counts = np.array([log.total for log in logs])
            if (np.minimum(counts, MOST_OF_ONE) > rooms).any():
                # With atomics or a race, a work-item may log more the next time.
                rooms = fitted(np.minimum(counts + counts // 16 + 64, MOST_OF_ONE), MOST_EVENTS)
                (kernel, logs), results = self._run(Logger(group_id, rooms))
            record = Record(kernel, self.step, self.groups, group, logs, self._launches.arguments, self.data)
            records[self, group] = Recorded(record, results)
        return records[self, group]

    def _only_writer(self, record: Record, slot: int, index: Index, *, whole: bool = False) -> Writers:
        """Find the member that wrote an element, or its `whole`, where no other group can have."""
        array, (start, nbytes) = record.number_of(slot), self._launches.arguments[slot].span(index)
        writes = {} if array is None else last_writes(record, array, start, nbytes)
        members = {event.member for event in writes}
        if not members or (
            whole and (len(members) > 1 or sum([mask.bit_count() for mask in writes.values()]) < nbytes)
        ):
            return NOBODY
        flat = int(record.members[members.pop()])
        return Writers(1, int(not any([record.probe(event).is_atomic for event in writes])), flat, flat)

    def _owner(self, slot: int, index: Index) -> int | None:
        """Return the only work-item that can touch an element, if the source shows that there is one."""
        step, argument, groups = self.step, self._launches.arguments[slot], self.groups
        names, (start, nbytes) = [arg.name for arg in step.args if arg.slot == slot], argument.span(index)
        at, sizes = start // argument.vector, (*groups.global_size, 1, 1)
        if len(names) > 1 or any(groups.offset) or (start + nbytes - 1) // argument.vector != at or at >= groups.items:
            return None
        if names[0] in step.known.elementwise:
            return at if sizes[1:3] == (1, 1) else None
        if (width := step.known.grids.get(names[0])) is None or sizes[2] > 1:
            return None
        given = {
            p.name: p.integer_in(a.value)
            for p, a in zip(step.known.params, step.args, strict=True)
            if a.kind == "value"
        }
        length = given.get(width.parameter) if width.parameter else width.constant or sizes[0]
        return at if length == sizes[0] else None

    def _run(self, instrument: Instrument) -> tuple[tuple[Any, Any], Data]:
        """Return the kernel's table with the instrument's reading, and the results."""
        plan = self._plan._replace(steps=(self.step._replace(local_size=self.groups.local_size),))
        return self._launches.run(plan, self.data, instrument)


class Launches:
    """All launches of a plan: each of its kernels, in each round. `data` has the bytes of each slot before them."""

    def __init__(self, binding: Binding, arguments: Mapping[int, Argument], data: Data) -> None:
        plan, self.arguments, self.data = binding.plan, arguments, data
        self._session, self._timeout = binding.sessions[0], binding.options.timeout
        calls = [call for call, step in zip(binding.calls, plan.steps, strict=True) if 0 not in step.global_size]
        if not plan.running:
            raise LaunchError("The launch has no work-items or no steps, so it computes nothing. Give at least one.")
        for call, step in zip(calls, plan.running, strict=True):
            require_even_groups(call.geometry, call.signature, "A replay")
            if not step.checks:
                raise _refusal(step.kernel, step.obstacle)
            if (items := math.prod(step.global_size)) > MOST_ITEMS:
                raise LaunchError(
                    f"A replay takes at most {MOST_ITEMS:,} work-items, but `{step.kernel}` has {items:,}. "
                    "Replay a smaller launch."
                )
        steps = [step._replace(sources=step.sources[:1], checks=step.checks[:1]) for step in plan.running]
        slots = tuple([slot._replace(stride=None) for slot in plan.slots])
        self.plan = plan._replace(slots=slots, steps=tuple(steps), parts=())
        pairs = list(zip(calls, steps, strict=True))
        # Without its facts, a step counts as one that can tell its groups, so it is always given a local size.
        self.groups = [Groups.of(step._replace(facts=None), call.signature.max_group_size) for call, step in pairs]
        self.chose_groups = [step.local_size is None and _tells_groups(step) for step in steps]
        self.records: LRUCache[tuple[Recorder, int], Recorded] = LRUCache(2)
        self.is_steady = all(map(_is_steady, steps))
        self._period = math.lcm(*[len(rotation.slots) for rotation in plan.rotations])

    def holders(self, turn: int = 0, *, at_end: bool) -> list[int]:
        """For each slot, return the one whose array it holds in a round, or after all of them."""
        holders = list(range(len(self.plan.slots)))
        for rotation in self.plan.rotations:
            turns = rotation.turns if at_end else rotation.lead + turn
            for slot, holder in zip(rotation.slots, rotation.after(turns), strict=True):
                holders[slot] = holder
        return holders

    @functools.cached_property
    def latest(self) -> list[Recorder]:
        """Return the launches of the last round, or of as many as `--swap` takes to come round, the last first."""
        return list(self._between(max(self.plan.repeat - self._period, 0), self.plan.repeat))[::-1]

    def last_writer(self, slot: int, index: Index) -> tuple[Recorder, int] | None:
        """Return the last launch that wrote an element of the results, and the slot in which that launch had it."""
        holder = self.holders(at_end=True)[slot]

        def wrote(recorder: Recorder) -> bool:
            return recorder.writers(recorder.holders.index(holder), index).total > 0

        found = next(filter(wrote, self.latest), None)
        stop, window = self.plan.repeat - self._period, 8
        while found is None and stop > 0 and not self.is_steady:
            for recorder in self._between(max(stop - window, 0), stop):
                found = recorder if wrote(recorder) else found
            stop, window = stop - window, window * 8
        return (found, found.holders.index(holder)) if found else None

    def _between(self, start: int, stop: int) -> Iterator[Recorder]:
        """Yield the launches of these rounds, in order."""
        buffers, recorder = self.data, None
        if start:
            unmoved = tuple([rotation._replace(turns=0) for rotation in self.plan.rotations])
            buffers = self.run(self.plan._replace(repeat=start, rotations=unmoved), buffers)[1]
        for turn in range(start, stop):
            for position in range(len(self.plan.steps)):
                yield (recorder := Recorder(self, position, turn, recorder.buffers_after() if recorder else buffers))

    def run(self, plan: Plan, data: Data, instrument: Instrument | None = None) -> tuple[Any, Data]:
        """Run a plan on copies. Return the kernel's table with the instrument's reading, if any, and the results."""
        device, modified = self._session.device, plan.modified
        try:
            launch = equip(plan, device, [instrument]) if instrument else None
        except CannotEquip as refusal:
            raise _refusal(refusal.kernel, refusal.reason) from None
        launch = launch or Equipped(builds.with_working_checks(plan, [device]))
        changing = plan._replace(
            slots=tuple([own._replace(written=at in modified) for at, own in enumerate(plan.slots)])
        )
        copies = runner.copies_of(changing, [HostOperand(array, False) for array in data], keep_results=True)
        outcome = runner.run(launch, copies, [self._session], timeout=self._timeout)
        reading = (launch.fitted[0].builds[0].table, outcome.readings[0]) if instrument else None
        return reading, [copy.peek() for copy in copies]


def _in_round(arg: Arg, turn: int) -> Arg:
    return arg._replace(value=(arg.value[0], arg.value[1] + turn)) if arg.kind == "counter" else arg


def _is_steady(step: Step) -> bool:
    """Return whether it writes the same places in every round."""
    counters = {arg.name for arg in step.args if arg.kind == "counter"}
    return not (step.known.depends_on_data or counters & step.known.control_scalars)


def _tells_groups(step: Step) -> bool:
    return step.known.uses_local or any([named(name).tells_group for name in step.known.builtins])


def _refusal(kernel: str, reason: str) -> LaunchError:
    return LaunchError(
        f"`{kernel}` cannot be replayed: {reason}.\nNothing was run. Replay a version without that, or use `printf`."
    )
