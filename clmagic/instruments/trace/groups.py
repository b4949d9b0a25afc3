"""How a traced range falls into groups, and which of those are recorded in detail."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from clmagic import text
from clmagic.errors import LaunchError
from clmagic.language.analysis.builtins import named
from clmagic.plan.divide import largest_divisor
from clmagic.plan.plan import Size, Step

WARP = 32  # This many neighbouring work-items make one request.
_GROUP = 256
_MOST_SAMPLED = 1024
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Groups:
    """A work-item's flat number counts along dimension 0 first, as does its number as a *member* of its group.

    With no `local_size`, the kernel cannot tell its groups, and each 32 work-items in a row stand for one.
    """

    global_size: Size
    local_size: Size | None
    offset: Size

    @staticmethod
    def of(step: Step, limit: int) -> Groups:
        """Where the step has no local size, choose one. It is the same on all devices with this `limit` on groups."""
        whole, local = step.global_size, step.local_size
        if local is None:
            local = _chosen(whole, min(limit, _GROUP))
            facts = step.known
            can_tell = facts.uses_local or any(named(name).tells_group for name in facts.builtins)
            fills_warps = local[0] % WARP == 0 or local == whole
            local = local if can_tell or fills_warps else None
        return Groups(whole, local, step.offset or (0,) * len(whole))

    @property
    def items(self) -> int:
        return math.prod(self.global_size)

    @property
    def size(self) -> int:
        return math.prod(self.local_size) if self.local_size else WARP

    @property
    def box(self) -> Size:
        """The size of a group along each dimension."""
        return self.local_size or (WARP,)

    @property
    def count(self) -> int:
        return -(-self.items // self.size)

    @property
    def shape(self) -> Size:
        """How many groups lie along each dimension."""
        return tuple(map(operator.floordiv, self.global_size, self.local_size)) if self.local_size else (self.count,)

    def members(self, groups: Any) -> np.ndarray:
        """List the flat numbers of these groups' work-items, group after group."""
        groups = np.asarray(groups, np.int64).reshape(-1, 1)
        if not self.local_size:
            flat = (groups * WARP + np.arange(WARP)).ravel()
            return flat[flat < self.items]
        local = self.local_size[::-1]
        axes = zip(np.unravel_index(groups, self.shape[::-1]), np.unravel_index(np.arange(self.size), local), local)  # noqa: B905
        ids = tuple(group * size + member for group, member, size in axes)
        return np.ravel_multi_index(ids, self.global_size[::-1]).ravel()

    def locate(self, flat: int) -> tuple[int, int]:
        """Give a work-item's group, and its number as a member."""
        if not self.local_size:
            return divmod(flat, WARP)
        group, member = np.divmod(np.unravel_index(flat, self.global_size[::-1]), self.local_size[::-1])
        return _flat(group[::-1], self.shape), _flat(member[::-1], self.local_size)

    def flat(self, work_item: object) -> int:
        """Give the flat number of the work-item with this global id."""
        try:
            ids = [operator.index(each) for each in np.ravel(np.array(work_item, object))]
            return _flat([each - start for each, start in zip(ids, self.offset, strict=True)], self.global_size)
        except (TypeError, ValueError):
            raise LaunchError(
                f"There is no work-item {text.brief(work_item)}. Give a global id, dimension 0 first, "
                f"from {self.name(0)} to {self.name(self.items - 1)}."
            ) from None

    def global_id(self, flat: int) -> Size:
        return tuple(map(operator.add, _ids(flat, self.global_size), self.offset))

    def name(self, flat: int) -> str:
        return text.extent(self.global_id(flat))

    def group_name(self, group: int) -> str:
        return text.extent(_ids(group, self.shape))

    @property
    def middle(self) -> int:
        return _flat([(size - 1) // 2 for size in self.shape], self.shape)

    def sample(self, events: np.ndarray, room: int) -> list[int]:
        """Choose the groups to log: all if their `events` fit in `room`, or else an even spread of one or more."""
        if events.sum(dtype=np.int64) <= room:
            return list(range(self.count))
        # Steps of the golden ratio keep in time with no pattern that a kernel is likely to have.
        spread = [int(number * _GOLDEN % 1 * self.count) for number in range(_MOST_SAMPLED)]
        chosen: list[int] = []
        for group in dict.fromkeys([self.middle, 0, self.count - 1, *spread]):
            room -= int(events[self.members(group)].sum(dtype=np.int64))
            if room < 0 and chosen:
                break
            chosen.append(group)
        return sorted(chosen)


def _chosen(whole: Size, room: int) -> Size:
    widths = range(room // WARP * WARP if math.prod(whole[1:]) == 1 else min(WARP, room) // WARP * WARP, 0, -WARP)
    local = [next((width for width in widths if whole[0] % width == 0), largest_divisor(whole[0], room))]
    for size, most in zip(whole[1:], (room, 64), strict=False):
        local.append(largest_divisor(size, min(room // math.prod(local), most)))
    return tuple(local)


def _flat(ids: Any, sizes: Size) -> int:
    return int(np.ravel_multi_index(tuple(ids[::-1]), sizes[::-1]))


def _ids(flat: int, sizes: Size) -> Size:
    return tuple(map(int, np.unravel_index(flat, sizes[::-1])[::-1]))
