"""A launch with its arguments as they were before it, which runs again to explain an element or a work-item."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Generator, Sequence
from typing import Any, Literal

import numpy as np

from clmagic import text
from clmagic.binding.arrays import ClArrayArgument, NumpyArgument
from clmagic.binding.request import Binding
from clmagic.errors import KernelFault, LaunchError, amend
from clmagic.instruments.values.arguments import Argument
from clmagic.instruments.values.recorder import NOBODY, Launches, Recorder
from clmagic.measure import copies
from clmagic.measure.explanation import Element, Explanation, Origin
from clmagic.memory import host


class Replay:
    """Made by `launch.replay(*args)`. It keeps copies of the arguments, and runs nothing until it is asked."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding = copies.on_copies(binding, inputs=True)
        self._slots: dict[str, int] = {}
        arguments: dict[int, Argument] = {}
        for call, step in zip(binding.calls, binding.plan.steps, strict=True):
            for param, arg in zip(call.signature.params, step.args, strict=True):
                if arg.slot is not None:
                    self._slots.setdefault(param.name, arg.slot)
                    self._slots[f"{step.kernel}.{param.name}"] = arg.slot
                    arguments.setdefault(arg.slot, Argument.of(copies.arrays_of(binding)[arg.slot], param))
        data = [entry.operand().peek() for entry in binding.arrays]
        self.launches = Launches(binding, arguments, data)

    def locate(self, name: str, index: int | Sequence[int]) -> Element:
        """Validate the name of an array parameter, and an index in the shape of its argument."""
        if not isinstance(name, str) or name not in self._slots:
            known = [each for each in self._slots if "." not in each]
            asked = f"`{name}`" if isinstance(name, str) else "given as a value: give its parameter's name"
            raise LaunchError(
                f"The launch has no array {asked}. Its arrays are {text.names(known)}.{text.near(str(name), known)}"
            )
        argument = self.launches.arguments[self._slots[name]]
        return Element(name, argument.index(name, index), argument, self._slots[name])

    def element(self, name: str, index: int | Sequence[int]) -> Explanation:
        """Explain an element of an array's results, by the last launch that wrote it."""
        element, launches = self.locate(name, index), self.launches
        with self._with_notes():
            found = launches.last_writer(element.slot, element.index)
            if found is None:
                return self._unwritten(element)
            recorder, slot = found
            writers = recorder.writers(slot, element.index)
            group, member = recorder.groups.locate(writers.highest)
            record, results = recorder.recorded(group)
        explanation = Explanation(
            record, member, self._origin(recorder), dataclasses.replace(element, slot=slot), writers
        )
        # Where other groups write it too, a run of this one alone is not expected to agree.
        is_alone = recorder.groups.locate(writers.lowest)[0] == group or record.kernel.has_atomics
        for data in filter(None, [results if is_alone else None, recorder.results]):
            explanation.observe(element.argument.value(data[slot], element.index))
        return explanation

    def work_item(self, id: int | Sequence[int]) -> Explanation:
        """Explain what the work-item with this global id did. In a chain, it is of the last kernel that has one."""
        refusals = []
        for position, groups in reversed(list(enumerate(self.launches.groups))):
            try:
                group, member = groups.locate(groups.flat(id))
            except LaunchError as refusal:
                refusals.append(refusal)
                continue
            with self._with_notes():
                recorder = self.launches.latest[len(self.launches.groups) - 1 - position]
                return Explanation(recorder.recorded(group).record, member, self._origin(recorder))
        raise refusals[0]

    def name_of(self, slot: int) -> str:
        return next(name for name, own in self._slots.items() if own == slot)

    def result(self, explanation: Explanation, ran: Binding) -> Any:
        """Return what the user's own array holds of an explained element, or None if a launch does not put it there."""
        if not (explanation.element and explanation.record):
            return None
        element = self.locate(explanation.element.name, explanation.element.index)
        entry = ran.arrays[element.slot]
        storage = entry.storage if isinstance(entry, ClArrayArgument) else None
        if not entry.returns or (storage and not (storage.fast or (storage.copy_in and storage.copy_out))):
            return None
        data = entry.layout.of(entry.values()).pack() if isinstance(entry, NumpyArgument) else entry.operand().peek()
        return element.argument.value(host.as_bytes(data), element.index)

    def touched(self, slot: int, how: Literal["read", "written"]) -> np.ndarray | None:
        """Return a mask of the elements that any launch touched, or None if that is not known for sure."""
        launches, argument = self.launches, self.launches.arguments[slot]
        if not (launches.is_steady or len(launches.latest) == launches.plan.repeat * len(launches.plan.steps)):
            return None
        holder, mask = launches.holders(at_end=True)[slot], np.zeros(argument.shape, bool)
        for recorder in launches.latest:
            if recorder.may_touch(own := recorder.holders.index(holder), "reads" if how == "read" else "writes"):
                mask |= argument.marked(getattr(recorder.surveyed(reads=how == "read"), how)[own])
                if own in recorder.sampled:
                    return None
        return mask

    def _unwritten(self, element: Element) -> Explanation:
        explanation = Explanation(None, 0, Origin(), element, NOBODY, self.touched(element.slot, "written"))
        before = self.launches.data[self.launches.holders(at_end=True)[element.slot]]
        explanation.observe(element.argument.value(before, element.index))
        return explanation

    def _origin(self, recorder: Recorder) -> Origin:
        plan = self.launches.plan
        words = f" of `{recorder.step.kernel}`" * (len(plan.steps) > 1)
        words += f" in step {recorder.round + 1:,} of {plan.repeat:,}" * (plan.repeat > 1)
        return Origin(words, recorder.chose_groups, bool(self._binding.plan.parts))

    @contextlib.contextmanager
    def _with_notes(self) -> Generator[None]:
        """Give a fault the hints that it would have had in the launch itself."""
        try:
            yield
        except KernelFault as fault:
            amend(fault, *self._binding.notes_on_fault(fault.argument))
            raise

    def __repr__(self) -> str:
        kernels = ", ".join([step.kernel for step in self.launches.plan.steps])
        return f"<Replay of {kernels}: ask for an element(name, index) or a work_item(id)>"
