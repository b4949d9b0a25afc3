"""Gives the statistics of a set of times, and says when two sets cannot be told apart."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from clmagic import text

FEW = 3  # With fewer samples than this, the spread is unknown.
_DRIFT = 0.015  # Two measurements of one thing differ by this share, however steady each is.
_GUESS = 0.2  # This share is assumed where the spread is unknown.


@dataclass(frozen=True, eq=False)
class Times:
    """Repeated timings of one thing, in seconds."""

    samples: tuple[float, ...]

    @cached_property
    def quartiles(self) -> tuple[float, float]:
        low, high = np.percentile(self.samples, (25, 75))
        return float(low), float(high)

    @cached_property
    def median(self) -> float:
        return float(np.median(self.samples))

    @property
    def spread(self) -> float:
        """The width of the middle half of the samples."""
        return self.quartiles[1] - self.quartiles[0]

    def __repr__(self) -> str:
        return f"<Times {median_and_spread(self)}>"


def median_and_spread(times: Times) -> str:
    spread = f" ± {text.percent(times.spread / times.median / 2)}" if len(times.samples) >= FEW and times.median else ""
    return text.seconds(times.median) + spread


def within_noise(one: Times, other: Times) -> bool:
    """Whether the middle halves overlap, once each is widened by how far a second measurement might move it."""
    lows, highs = [], []
    for times in (one, other):
        slack = _DRIFT if len(times.samples) >= FEW else _GUESS
        lows.append(times.quartiles[0] * (1 - slack))
        highs.append(times.quartiles[1] * (1 + slack))
    return max(lows) <= min(highs)


def time_fields(times: Times | None, prefix: str = "") -> dict[str, Any]:
    """Give the columns of a record that describe `times`."""
    values = (times.median, times.spread, len(times.samples)) if times else (None, None, 0)
    return {prefix + name: value for name, value in zip(("median", "spread", "samples"), values, strict=True)}


def ratio(slower: float, faster: float) -> float:
    return slower / faster if faster else math.inf
