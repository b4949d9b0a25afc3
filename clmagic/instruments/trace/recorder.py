"""Runs a launch's traced builds, on copies of its arrays: once to count, and once to log some of its groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clmagic.binding.request import Binding
from clmagic.errors import LaunchError
from clmagic.instruments import runner
from clmagic.instruments.equipping import CannotEquip, Equipped, equip
from clmagic.instruments.trace.groups import Groups
from clmagic.instruments.trace.instrument import AccessCounter, AccessLogger, Sample
from clmagic.instruments.trace.log import Log
from clmagic.memory import host
from clmagic.memory.operand import HostOperand

MOST_ITEMS = 1 << 26  # This many work-items may be traced, in all steps together.
MOST_EVENTS = 1 << 20  # This many events may be logged, in all steps together.


class Recorder:
    """The traced builds of one launch. It holds no array. `plan`, `kernels` and `groups` have the steps that run.

    If `is_steady`, no array's contents decide what is touched, so any group can be logged by itself, on zeros.
    """

    def __init__(self, binding: Binding) -> None:
        plan, self._session, self._timeout = binding.plan, binding.sessions[0], binding.options.timeout
        calls = [call for call, step in zip(binding.calls, plan.steps, strict=True) if 0 not in step.global_size]
        if not plan.running:
            raise LaunchError(
                "The launch has no work-items or no steps, so there is nothing to trace. Give at least one."
            )
        self.chose_groups = [call.geometry.local_size is None for call in calls]
        self.groups = [
            Groups.of(step._replace(local_size=call.geometry.local_size), call.signature.max_group_size)
            for call, step in zip(calls, plan.running, strict=True)
        ]
        most = min(MOST_ITEMS, self._session.device.max_allocation // 32)
        if (items := sum([groups.items for groups in self.groups])) > most:
            raise LaunchError(
                f"A trace keeps counts for each work-item, and takes at most {most:,}, but the launch has {items:,}.\n"
                "Trace a smaller one: its pattern is the same."
            )
        pairs = zip(plan.running, self.groups, strict=True)
        self.plan = plan._replace(steps=tuple([step._replace(local_size=groups.local_size) for step, groups in pairs]))
        try:
            self._counting = equip(self.plan, self._session.device, [AccessCounter()])
        except CannotEquip as refusal:
            raise LaunchError(
                f"`{refusal.kernel}` cannot be traced: {refusal.reason}.\n"
                "A trace counts every access or none. Trace a version without that, or run this one with no trace."
            ) from None
        self.kernels = [build.table for build in self._counting.fitted[0].builds]
        self.is_steady = not (plan.images or any([step.known.depends_on_data for step in self.plan.steps]))

    def count(self, arrays: Sequence[np.ndarray]) -> list[tuple[list[int], np.ndarray]]:
        """Count every access. Gives `layout.counts_in` for each step."""
        return self._run(self._counting, arrays)

    def log(
        self, arrays: Sequence[np.ndarray] | None, chosen: Sequence[list[int]], rooms: Sequence[np.ndarray]
    ) -> list[Log]:
        """For each step, log its `chosen` groups, whose members have `rooms` for at least one event each."""
        samples = list(map(Sample, map(Groups.members, self.groups, chosen), rooms))
        launch = equip(self.plan, self._session.device, [AccessLogger(samples, skips_others=self.is_steady)])
        steps = zip(self.groups, chosen, rooms, self._run(launch, arrays), strict=True)
        return [Log.of(its_groups, groups.size, events, room, had) for groups, its_groups, room, (events, had) in steps]

    def _run(self, launch: Equipped, arrays: Sequence[np.ndarray] | None) -> Any:
        """Run it on copies of the arrays, or else on zeros, and give the instrument's reading."""
        given = [host.aligned(slot.nbytes) for slot in self.plan.slots] if arrays is None else arrays
        operands = [HostOperand(array, False) for array in given]
        outcome = runner.run(launch, operands, [self._session], timeout=self._timeout, on_copies=arrays is not None)
        return outcome.readings[0]
