"""Holds every access, branch and barrier of some groups of one kernel, in each work-item's own order."""

from __future__ import annotations

import bisect
from dataclasses import dataclass

import numpy as np

from clmagic.instruments.trace.layout import BARRIER


@dataclass(frozen=True, eq=False)
class Log:
    """The events of some groups.

    Work-items are numbered group after group, and number `n` has those from `starts[n]` on.

    Those that `is_cut` had more events than room.
    """

    groups: list[int]
    group_size: int
    events: np.ndarray
    starts: np.ndarray
    is_cut: np.ndarray

    @staticmethod
    def of(groups: list[int], group_size: int, events: np.ndarray, room: np.ndarray, had: np.ndarray) -> Log:
        """Make a log from the `room` that each work-item was given in `events`, and how many events it `had`."""
        kept = np.minimum(had, room)
        is_used = np.arange(len(events)) < np.repeat(np.cumsum(room) - room + kept, room)
        return Log(groups, group_size, events[is_used], np.append(0, np.cumsum(kept)), had > room)

    def items(self) -> np.ndarray:
        """Return the work-item of each event."""
        return np.repeat(np.arange(len(self.is_cut), dtype=np.int32), np.diff(self.starts))

    def phases(self) -> np.ndarray:
        """Return, for each event, how many barriers its work-item had passed."""
        passed = np.append(0, np.cumsum(self.events["probe"] == BARRIER))
        return passed[:-1] - np.repeat(passed[self.starts[:-1]], np.diff(self.starts))

    def of_group(self, group: int) -> Log | None:
        position = bisect.bisect_left(self.groups, group)
        if self.groups[position : position + 1] != [group]:
            return None
        first, stop = position * self.group_size, (position + 1) * self.group_size
        starts = self.starts[first : stop + 1]
        events = self.events[starts[0] : starts[-1]]
        return Log([group], self.group_size, events, starts - starts[0], self.is_cut[first:stop])


def fitted(events: np.ndarray, room: int) -> np.ndarray:
    """Return each work-item's room in a log: for all its `events`, or else for as many as all can be given."""
    events = events.astype(np.int64)
    limits = range(1, int(events.max()) + 1)
    most = bisect.bisect_right(limits, room, key=lambda limit: int(np.minimum(events, limit).sum()))
    return np.minimum(events, max(most, 1))
