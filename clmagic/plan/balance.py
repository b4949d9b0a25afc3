"""Shares of a range for several devices, learnt from the times of earlier calls."""

from __future__ import annotations

import math
import threading
from collections.abc import Hashable, Sequence

from cachetools import LRUCache, cached

from clmagic.plan.plan import Plan
from clmagic.runtime.devices import Device

SMALLEST_SHARE = 0.01
_SETTLED = 0.03  # Times this close differ by noise, and new shares would move data for nothing.
_RETRY_AFTER = 200  # After this many calls a device that was left out is tried again.


class Balancer:
    """Shares follow each device's measured speed. When it looks as if the slowest device gains nothing,
    two calls go without it, and it stays out if they were no slower.
    """

    def __init__(self, devices: int) -> None:
        self.shares = [1 / devices] * devices
        self._calls = 0
        self._walls: list[float] = []  # since the set of devices last changed
        self._trial: tuple[list[float], float] | None = None  # the shares and time to beat
        self._tried: set[int] = set()

    def learn(self, shares: Sequence[float], times: Sequence[float], wall: float) -> None:
        """`shares` and `times` are what each device was given and how long it was busy."""
        self._calls += 1
        self._walls = [*self._walls[-2:], wall]
        if self._calls % _RETRY_AFTER == 0 and not self._trial:
            self._tried.clear()
            self._set([share or 0.05 for share in self.shares], changed=not all(self.shares))
            return
        if self._trial and len(self._walls) >= 2:
            (earlier, to_beat), self._trial = self._trial, None
            if min(self._walls) > to_beat:
                self._set(earlier, changed=True)
                return
        active = [index for index, share in enumerate(shares) if share]
        if len(active) < 2 or not all(times[index] > 0 for index in active):
            return
        speeds = [share / time if share else 0.0 for share, time in zip(shares, times, strict=True)]
        longest, shortest = max(times), min(times[index] for index in active)
        if longest > shortest * (1 + _SETTLED):
            self._set(speeds, changed=False)
        slowest = min(active, key=speeds.__getitem__)
        if self.shares[slowest] < SMALLEST_SHARE and len(self._walls) >= 2:
            self._set([0.0 if index == slowest else speed for index, speed in enumerate(speeds)], changed=True)
        elif len(self._walls) >= 3 and not self._trial and slowest not in self._tried:
            without = 1 / (sum(speeds) - speeds[slowest])
            if without < 1.1 * min(self._walls):
                self._tried.add(slowest)
                self._trial = self.shares, min(self._walls)
                self._set([0.0 if index == slowest else speed for index, speed in enumerate(speeds)], changed=True)

    def _set(self, weights: Sequence[float], changed: bool) -> None:
        self.shares = [weight / sum(weights) for weight in weights]
        if changed:
            self._walls = []


def _kind_of_launch(plan: Plan, devices: Sequence[Device]) -> Hashable:
    size = math.prod(plan.steps[0].global_size).bit_length()
    return *[(step.sources[0].digest, step.kernel) for step in plan.steps], size, *devices


@cached(LRUCache(256), key=_kind_of_launch, lock=threading.Lock())
def balancer_for(plan: Plan, devices: Sequence[Device]) -> Balancer:
    """Launches of the same kernels, over ranges of about one size, share what they learn."""
    return Balancer(len(devices))
