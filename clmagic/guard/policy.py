"""Remembers which launches have passed their checks or been proved, so that they may run their plain build."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache

from clmagic.guard import proving
from clmagic.instruments import risks
from clmagic.plan import groups
from clmagic.plan.plan import Part, Plan
from clmagic.runtime.devices import Device
from clmagic.runtime.session import BACKLOG

LONG = 1.0  # seconds. A kernel that took longer stays checked, since only a checked one can be stopped.
_QUEUED = 0.25  # seconds of unchecked kernels that a loop may enqueue between two waits
_MOST_VERDICTS = 4096  # for one Record
# A loop with ever new scalars gets this many proofs. After that, a checked build costs it less than more of them.
_MOST_PROOFS = 64

_records: LRUCache[Hashable, Record] = LRUCache(1024)
_lock = threading.Lock()


@dataclass(slots=True)
class Verdict:
    """A launch is `seen` once it has run to its end, and `passed` if that found nothing to report.

    One that is `proved` counts as both, and whatever its arrays hold.
    """

    seen: bool = False
    passed: bool = False
    proved: bool = False
    was_long: bool = False
    cannot_crash: bool = False  # `may_crash` has said so
    brief_as: tuple[Part, ...] | None = None  # how it was divided when it was last timed, unless it was long then

    def time(self, parts: tuple[Part, ...], seconds: float) -> None:
        self.was_long |= seconds >= LONG
        self.brief_as = parts if seconds < LONG else None

    def is_brief(self, parts: tuple[Part, ...]) -> bool:
        """Once it has been long, only a division that has since been seen to be brief is trusted."""
        return not self.was_long or parts == self.brief_as


class Record:
    """What is known of the launches that differ only in their scalars, and in what their arrays hold.

    `key` picks, from a launch's `Plan.values`, the scalars that decide which addresses it touches.
    """

    def __init__(self, plan: Plan, devices: Sequence[Device]) -> None:
        self.depends_on_data = any(step.known.depends_on_data for step in plan.running)
        strains_a_stack = risks.has_cpu(devices) and any(map(groups.strains_the_stack, plan.running))
        asserts = any(step.known.asserts for step in plan.running)
        self.is_repeatable = not (self.depends_on_data or strains_a_stack or asserts)  # in the plain build
        self.verdicts: dict[Hashable, Verdict] = {}
        self.weight = 1  # what one of its kernels adds to a session's backlog, by the longest so far
        self.has_survived = False
        self.proofs_left = _MOST_PROOFS
        positions = [at for at, step, param in plan.scalars if proving.is_steering(step, param, self.depends_on_data)]
        self.key: Callable[[Sequence[Any]], Hashable] = operator.itemgetter(*positions) if positions else len

    def verdict(self, key: Hashable) -> Verdict:
        if verdict := self.verdicts.get(key):
            return verdict
        if len(self.verdicts) >= _MOST_VERDICTS:
            self.verdicts.clear()
        return self.verdicts.setdefault(key, Verdict())

    def prove(self, plan: Plan, devices: Sequence[Device]) -> float | None:
        """Return the most seconds of a launch that is proved safe, and so brief that it needs no stopping."""
        seconds = proving.seconds_if_proved(plan, devices)
        if seconds is None or seconds >= LONG:
            self.proofs_left = 0  # The checked build will be made, so further proofs would save little.
            return None
        self.proofs_left -= 1
        return seconds

    def learn(self, verdict: Verdict, plan: Plan, seconds: float, passed: bool) -> None:
        """A launch has run to its end in this many `seconds`, or is proved to need no more."""
        a_round = seconds / plan.repeat
        self.weight = max(self.weight, min(int(a_round / _QUEUED * BACKLOG), BACKLOG))
        self.has_survived = verdict.seen = True
        # Stop can come between two rounds, but not between two parts, which would be left at different steps.
        verdict.time(plan.parts, seconds if plan.parts else a_round)
        verdict.passed = passed


def record_of(plan: Plan, devices: Sequence[Device]) -> Record:
    steps = [
        (
            *[source.digest for source in step.sources],
            *step[1:5],  # the kernel and its range
            *[arg.value for arg in step.args if arg.kind != "value"],
        )
        for step in plan.steps
    ]
    sizes = [(slot.nbytes, slot.stride, slot.image) for slot in plan.slots]
    parts = plan.parts if plan.slices_need_proof else bool(plan.parts)
    fingerprint = *steps, *sizes, plan.repeat, plan.swap, parts, *devices
    with _lock:
        return _records.get(fingerprint) or _records.setdefault(fingerprint, Record(plan, devices))
