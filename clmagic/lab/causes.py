"""Looks for the cause of a mismatch: it explains the first wrong element, surveys the launch, and runs the checker.

Every sentence tells of something that was observed. Those that a right kernel seldom has come first.
"""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from clmagic import text
from clmagic.api.build import Build
from clmagic.binding import layouts
from clmagic.binding.arrays import NewArray
from clmagic.binding.request import Binding
from clmagic.display import blocks, markers, page
from clmagic.display.blocks import Block
from clmagic.errors import ClError, KernelFault, MismatchError, amend
from clmagic.guard.launch import GuardedLaunch
from clmagic.instruments.numerics.notes import ArithmeticNote
from clmagic.instruments.values import wording
from clmagic.instruments.values.arguments import slices
from clmagic.measure import copies
from clmagic.measure.explanation import Explanation
from clmagic.measure.replay import Replay
from clmagic.memory import host
from clmagic.runtime import stops, waiting
from clmagic.runtime.progress import kind_of, still_running

SECONDS = 10.0  # The search ends after this long, compiling included.
MOST_BYTES = 256 << 20  # A launch whose arrays are larger is not copied, and so not searched.
_LEADING = 2  # This many causes are put before the element's explanation. The rest fold away.


class _OutOfTime(KeyboardInterrupt):
    """Ends a build or a kernel as Stop does."""


class KeptLaunch:
    """A launch that is about to run, with copies of the arrays that it may change. `notes` are for its Run's.

    If the caller may change the other arrays before the search, it `keeps_all`.
    """

    def __init__(self, binding: Binding, *, keeps_all: bool = False) -> None:
        self.binding, self.nbytes = binding, sum([slot.nbytes for slot in binding.plan.slots])
        self.notes: Sequence[str] = ()
        self.before: Binding | None = None
        if binding.plan.running and self.nbytes <= MOST_BYTES:
            # The launch itself needs no copy, and must not fail for one.
            with contextlib.suppress(ClError, MemoryError):
                self.before = copies.on_copies(binding, inputs=keeps_all)


class Search:
    """What was found about one mismatch. `causes` are grave, `hints` less so, and `ending` says why it ended early."""

    def __init__(self, error: MismatchError, actual: Any, launches: Sequence[KeptLaunch]) -> None:
        self._error, self._launches = error, launches
        self._place: tuple[int, int] | None  # This is the slot and the flat index of the first wrong element.
        self.launch, self._place = next(
            ((each, place) for each in reversed(launches) if (place := _locate(error, actual, each.binding))),
            (launches[-1], None),
        )
        self.explanation: Explanation | None = None
        self.causes: list[str] = []
        self.hints: list[str] = []
        self.ending = self._fault = ""

    def run(self, seconds: float, *, is_fresh: bool) -> None:
        """Search, and add what was found to the error. If it `is_fresh`, no array has changed since the launch."""
        deadline = time.perf_counter() + seconds

        def look_at_clock() -> None:
            if time.perf_counter() > deadline:
                raise _OutOfTime

        try:
            with waiting.ticking(look_at_clock), still_running("The search for a cause"):
                self._search(is_fresh)
        except _OutOfTime:
            self.ending = f"The search for a cause ended at its limit of {seconds:.0f} s. Try smaller arrays."
        except KeyboardInterrupt:
            stops.absorbed.set()
            self.ending = "The search for a cause was stopped."
        except (ClError, MemoryError) as error:
            self.ending = f"The search for a cause could not go on: {_first_line(error)}"
        self.causes, self.hints = list(dict.fromkeys(self.causes)), list(dict.fromkeys(self.hints))
        self._error.explanation = self.explanation
        amend(self._error, markers.varying("\n".join(self._leading() or ["The search for a cause found nothing."])))

    def _search(self, is_fresh: bool) -> None:
        launch = self.launch
        self.causes += [note for each in self._launches for note in _arithmetic(each.notes)]
        self._warn(None)
        if launch.before is None:
            limit = f"arrays of up to {text.size(MOST_BYTES)}, and no pyopencl Image"
            self.ending = f"The search for a cause takes {limit}." if launch.binding.plan.running else ""
            return
        self._replay(Replay(launch.before), is_fresh)
        if launch.binding.plan.touched("writes") and not launch.binding.options.check:
            self._check(launch.before)

    def _replay(self, replay: Replay, is_fresh: bool) -> None:
        plan = replay.launches.plan
        if not (written := [slot for slot in sorted(plan.touched("writes")) if replay.launches.arguments[slot].size]):
            written = [self._place[0]] if self._place else []
        if not written:
            return
        # A result that the host has worked on, such as a sum of partial sums, is judged by its first part.
        slot, flat = self._place or (written[-1], 0)
        found = _explained(replay, slot, flat)
        result = replay.result(found, self.launch.binding)
        if is_fresh:
            found.observe(result)
        is_the_one = bool(self._place) and (result is None or found.agrees_with(result))
        self._examine(found, is_wanted=is_the_one)
        self.explanation = found if is_the_one else None
        self.hints += _untouched(replay, slot if is_the_one and not found.record else None)
        if found.record and not self.causes:
            self._look_upstream(replay, found)

    def _examine(self, found: Explanation, *, is_wanted: bool) -> None:
        """Add what is odd about an element. That nobody wrote it counts only if it `is_wanted`."""
        self._warn(found)
        self.causes += [f"{found.headline()} {found.sources()}".rstrip()] * (found.is_suspect and is_wanted)
        self.causes += found.findings()
        self.hints += _unused(found)

    def _look_upstream(self, replay: Replay, found: Explanation) -> None:
        """Examine the first and the last input from each array that another kernel made."""
        record, binding = found.item.record, self.launch.binding
        earlier = self._launches[: self._launches.index(self.launch)]
        for array, flat in found.flow.inputs.items():
            slot, plan = record.slots[array], binding.plan
            others = plan._replace(steps=tuple([step for step in plan.steps if step.kernel != record.step.kernel]))
            makers = [(replay, slot)] * (slot in others.touched("writes") and not plan.swap)
            makers += [
                (Replay(launch.before), own)
                for launch in earlier[::-1]
                for own in launch.binding.plan.modified
                if launch.before and _given(launch.binding, own) is _given(binding, slot)
            ]
            for maker, own in makers[:1]:
                for at in dict.fromkeys(flat[[0, -1]].tolist()):
                    self._examine(_explained(maker, own, at), is_wanted=not self.causes)
                self.hints += _untouched(maker, None) if maker is not replay else []

    def _warn(self, found: Explanation | None) -> None:
        """Add the warnings that bear on the launches. If some kernel is idle, they must be on `found`'s lines."""
        listings = found.record.kernel.listings if found and found.record else ()
        shown = {(file, first + at) for file, first, lines in listings for at in range(len(lines))}
        ran = {step.kernel for each in self._launches for step in each.binding.plan.steps}
        for binding in [each.binding for each in self._launches]:
            warnings = list(binding.warnings)
            for call in binding.calls:
                built = Build(call.source, describe=None).description(binding.sessions[0])
                warnings += [
                    each for each in built.diagnostics if ran >= set(built.kernels) or (each.file, each.line) in shown
                ]
            self.causes += [
                f"The warning on {each.place}: {each.message.rstrip('.')}."
                for each in warnings
                if each.severity == "warning" and each.line
            ]

    def _check(self, before: Binding) -> None:
        checked = copies.on_copies(before)
        checked.options = dataclasses.replace(checked.options, check=True)
        try:
            notes = GuardedLaunch(checked).first(checked, time.perf_counter()).notes
        except KernelFault as fault:
            self._fault = fault.args[0]
            self.causes.insert(0, _summary(fault))
        else:
            self.causes[:0] = _arithmetic(notes)

    def _leading(self) -> list[str]:
        """Return the few lines that go into the error's message."""
        lines, found = self.causes[:_LEADING] or self.hints[:_LEADING], self.explanation
        if found and not found.is_suspect:
            lines = [*lines, f"{found.headline()} {found.sources()}".rstrip(), *found.last_statement()]
        return [*lines, *filter(None, [self.ending])]

    def details(self) -> Block:
        """Fold away all that the message leaves out."""
        said, found = self._leading(), self.explanation
        parts = [blocks.line(each) for each in (*self.causes, *self.hints) if each not in said]
        parts += [page.message(self._fault)] if self._fault else []
        parts += [found.listing()] if found and found.record else []
        title = f"The values behind {found.element}" if found and found.record else "What else the search found"
        return blocks.varying(blocks.fold(title, blocks.stack(parts)) if parts else Block())


def _locate(error: MismatchError, actual: Any, binding: Binding) -> tuple[int, int] | None:
    """Return the slot and the flat index of the first wrong element, if `actual` is one of the results, or a view."""
    first, found = int(np.argmax(error.mask)), None
    for slot, entry in enumerate(binding.arrays):
        if not entry.returns or entry.is_pyopencl_image or entry.nbytes > MOST_BYTES:
            continue
        values = copies.values_of(entry)
        is_view = isinstance(actual, np.ndarray) and actual.shape == error.mask.shape and actual.dtype == values.dtype
        if is_view and values.flags.c_contiguous and np.may_share_memory(actual, values):
            offset = int(np.dot(np.unravel_index(first, actual.shape), actual.strides)) if actual.ndim else 0
            flat = (host.address(actual) + offset - host.address(values)) // values.itemsize
            if 0 <= flat < values.size:
                return slot, flat
        numbers = layouts.components(values)
        if values.size and error.actual.nbytes == numbers.nbytes and error.actual.tobytes() == numbers.tobytes():
            place = slot, first * values.size // error.mask.size
            found = place if found is None or actual is _given(binding, slot) else found
    return found


def _given(binding: Binding, slot: int) -> Any:
    value = binding.arrays[slot].value
    return value.array if isinstance(value, NewArray) else value


def _explained(replay: Replay, slot: int, flat: int) -> Explanation:
    index = np.unravel_index(flat, replay.launches.arguments[slot].shape)
    return replay.element(replay.name_of(slot), tuple(map(int, index)))


def _arithmetic(notes: Sequence[str]) -> list[str]:
    return [kind_of(note)[1] for note in notes if isinstance(note, ArithmeticNote)]


def _summary(fault: KernelFault) -> str:
    """Return the checker's first finding, in one line."""
    first = next((each for each in fault.diagnostics if each.severity == "error" and each.line), None)
    if first is None:
        return _first_line(fault)
    return f"On {first.place}: {first.message.splitlines()[0].rstrip('.')}. {first.hint.partition(chr(10))[0]}".rstrip()


def _first_line(error: BaseException) -> str:
    return markers.plain(str(error.args[0] if error.args else type(error).__name__)).partition("\n")[0]


def _unused(found: Explanation) -> list[str]:
    """Name the float parameters that the kernel never mentions. An integer may be a size that it has no need of."""
    if found.record is None:
        return []
    step, unused = found.record.step, found.record.kernel.unused
    floats = [
        each
        for each in step.known.params
        if each.kind == "value" and (dtype := each.ctype.leaf.dtype) and dtype.kind == "f"
    ]
    return [f"`{step.kernel}` never uses `{each.name}`." for each in floats if each.name in unused]


def _untouched(replay: Replay, told: int | None) -> list[str]:
    """Name the inputs that no work-item read, and the outputs that none wrote but for the slot already `told` of."""
    plan = replay.launches.plan
    unread: list[str] = []
    unwritten: list[str] = []
    outputs = plan.modified | {slot for slot, own in enumerate(plan.slots) if own.new}
    for slot in range(len(plan.slots)) if plan.touched("writes") else ():
        mask = replay.touched(slot, "written" if slot in outputs else "read")
        if mask is not None and not mask.all() and slot != told:
            name = replay.name_of(slot)
            (unwritten if slot in outputs else unread).extend(
                slices(name, ~mask) if mask.any() else [f"`{name}` at all"]
            )
    return [
        f"No work-item {verb} {wording.joined(named)}."
        for verb, named in (("read", unread), ("wrote", unwritten))
        if named
    ]
