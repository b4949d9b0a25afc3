"""Decides whether a candidate's results are right."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from clmagic import text
from clmagic.binding.request import Binding
from clmagic.errors import MismatchError, amend
from clmagic.lab.expect import expect
from clmagic.measure import copies
from clmagic.measure.stopwatch import is_read
from clmagic.memory import host
from clmagic.tuning.space import Values

Outputs = dict[str, np.ndarray]
_SAMPLE = 1000


class Evidence(NamedTuple):
    """The arrays of `trial` hold a candidate's results, and those of `first` its results before any were `zeroed`."""

    first: Binding
    trial: Binding
    zeroed: list[str]
    doubt: str


class Judge:
    """Judges each candidate's results.

    `verify` raises a MismatchError if the results in a Binding's arrays are wrong, and `varies` says whether it depends
    on the tuned values too. Without it, results are compared with `reference`, the first right candidate's.
    """

    def __init__(
        self, verify: Callable[[Values, Binding], None] | None, tolerances: dict[str, Any], varies: bool = False
    ) -> None:
        self.verify, self._tolerances, self._varies = verify, tolerances, varies
        self.reference: Outputs | None = None
        self._one_at_a_time = threading.Lock()  # `verify` runs the user's code

    def try_out(self, binding: Binding, run: Callable[[Binding], None]) -> Evidence:
        """Call `run` on copies of `binding`, and return what they then hold."""
        first = trial = copies.on_copies(binding)
        run(trial)
        # An output that holds the answer already, from an earlier run, would let through a kernel that skips work.
        unchanged = self._unchanged(binding, trial)
        stale = [slot for slot in unchanged if not is_read(binding.plan, slot)]
        if stale:
            trial = copies.on_copies(binding)
            for slot in stale:
                copies.arrays_of(trial)[slot].array[...] = 0
            run(trial)
        doubtful = [binding.arrays[slot].name for slot in unchanged if slot not in stale]
        doubt = f"It left {text.names(doubtful)} unchanged, as one that skips its work would." if doubtful else ""
        return Evidence(first, trial, [binding.arrays[slot].name for slot in stale], doubt)

    def accept(self, values: Values, evidence: Evidence) -> None:
        """Raise a MismatchError if the results are wrong."""
        try:
            self._compare(values, evidence.trial)
        except MismatchError as error:
            if evidence.zeroed:
                # This raises instead if the result was wrong before the zeroing too.
                self._compare(values, evidence.first)
                amend(error, before=f"With {text.names(evidence.zeroed)} zeroed, as it held the result already: ")
            raise

    def _unchanged(self, binding: Binding, trial: Binding) -> list[int]:
        """Return the outputs that held more than zeros, and that running left much as they were."""
        return [
            slot
            for slot in _output_slots(binding)
            if not binding.arrays[slot].blank
            and host.as_bytes(before := copies.values_of(binding.arrays[slot]).ravel()).any()
            and self._alike(copies.arrays_of(trial)[slot].array.ravel(), before)
        ]

    def _alike(self, one: np.ndarray, other: np.ndarray) -> bool:
        try:
            for stride in (one.size // _SAMPLE | 1, 1):  # A sample usually finds a difference quickly.
                expect(one[::stride], other[::stride], **self._tolerances)
        except MismatchError:
            return False
        return True

    def _compare(self, values: Values, trial: Binding) -> None:
        outputs, reference = outputs_of(trial), self.reference
        if reference is not None and not self._varies and _identical(outputs, reference):
            return
        if self.verify:
            with self._one_at_a_time:
                self.verify(values, trial)
        elif reference is not None:
            if outputs.keys() != reference.keys():
                raise MismatchError(f"It writes {text.names(outputs)}, not {text.names(reference)}.")
            for name, array in outputs.items():
                expect(array, reference[name], name=f"`{name}`", **self._tolerances)
        if reference is None:
            self.reference = outputs


def _output_slots(binding: Binding) -> list[int]:
    """Return the slots of the results.

    The last of the arrays that are swapped holds only an older state, and is left out.
    """
    spare = [rotation.slots[-1] for rotation in binding.plan.rotations]
    return [slot for slot, entry in enumerate(binding.arrays) if entry.returns and slot not in spare]


def outputs_of(trial: Binding) -> Outputs:
    return {trial.arrays[slot].name: copies.arrays_of(trial)[slot].array for slot in _output_slots(trial)}


def _identical(one: Outputs, other: Outputs) -> bool:
    return one.keys() == other.keys() and all(
        (array.shape, array.dtype) == (other[name].shape, other[name].dtype)
        and np.array_equal(host.as_bytes(array), host.as_bytes(other[name]))
        for name, array in one.items()
    )
