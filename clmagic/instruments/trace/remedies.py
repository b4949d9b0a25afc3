"""Says what to do about a traced access. A remedy is named only if the logged addresses show that it would help."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from clmagic.instruments.trace import requests
from clmagic.instruments.trace.findings import WASTEFUL, Access, mean
from clmagic.instruments.trace.groups import WARP, Groups
from clmagic.instruments.trace.layout import TracedArray, TracedKernel
from clmagic.instruments.trace.log import Log
from clmagic.instruments.trace.requests import Requests

_REUSE = 4  # A tile is suggested if a group reads each element this many times, by different work-items.
_PADDINGS = (1, 2, 4, 8)  # These numbers of spare elements are tried after each row.


class Arrangement(NamedTuple):
    """Another way to lay out a local array whose rows have `row` elements of `unit` bytes.

    Either each row gets `spare` more elements, or with `rows` given, the two indices are swapped.
    """

    unit: int
    row: int
    spare: int = 0
    rows: int = 0

    def applied(self, made: Requests) -> Requests:
        """Return the same requests, with the addresses that they would have."""
        element, within = np.divmod(made.value, self.unit)
        y, x = np.divmod(element, self.row)
        moved = x * self.rows + y if self.rows else y * (self.row + self.spare) + x
        return made._replace(value=moved * self.unit + within)

    @property
    def name(self) -> str:
        return "with its indices swapped" if self.rows else f"with rows of {self.row + self.spare}"


class Logged(NamedTuple):
    """One access of the source, with its array, and the positions of its events in a log."""

    access: Access
    array: TracedArray
    span: int
    where: np.ndarray

    def requests(self, log: Log) -> Requests:
        events, (warp, member) = log.events[self.where], requests.warps(log.items()[self.where], log.group_size)
        return requests.gather(warp, member, log.phases()[self.where] << 32 | events["moment"], events["value"])

    def turns(self, made: Requests) -> float:
        return requests.conflicts(made, self.span, atomic=self.access.atomic)


def logged(traced: TracedKernel, accesses: Mapping[tuple[int, int], Access], log: Log) -> Iterator[Logged]:
    """Yield each access that the log has. `accesses` are keyed by the numbers of their probe and their array."""
    for key, where in requests.by_key(log.events["probe"].astype("u4") << 16 | log.events["array"]):
        if (numbers := divmod(key, 1 << 16)) in accesses:
            yield Logged(accesses[numbers], traced.arrays[numbers[1]], traced.probes[numbers[0]].span, where)


def with_remedies(
    traced: TracedKernel, accesses: Mapping[tuple[int, int], Access], log: Log, groups: Groups, group: int
) -> tuple[dict[tuple[int, int], Access], dict[str, Arrangement]]:
    """Give the accesses their remedies, and return also the better arrangement of each local array that has one.

    What concerns one group is worked out for `group`.
    """
    one = log.of_group(group)
    assert one is not None
    in_group, found, arrangements = list(logged(traced, accesses, one)), _for_reuse(traced, accesses, one), {}
    if any(each.space == "global" and each.verdict for each in accesses.values()):
        found |= _for_sectors(
            [each for each in logged(traced, accesses, log) if each.array.space == "global"], log, groups
        )
    for array in dict.fromkeys(each.array for each in in_group if each.array.space == "local" and each.access.verdict):
        its = [(each, each.requests(one)) for each in in_group if each.array == array]
        if better := _best_arrangement(array, its):
            arrangements[array.name] = better
            after = [each.turns(better.applied(made)) for each, made in its]
            for (each, made), turns in zip(its, after, strict=True):
                if each.access.verdict and turns < each.turns(made):
                    found[each.access] = _about_arrangement(array, better, turns, max(after))
    return {key: dataclasses.replace(each, remedy=found.get(each, "")) for key, each in accesses.items()}, arrangements


def _for_sectors(everything: Sequence[Logged], log: Log, groups: Groups) -> dict[Access, str]:
    """Find remedies for the global accesses whose neighbours along dimension 0 lie far apart."""
    items, found = log.items(), {}
    ids, moments = groups.members(log.groups)[items], log.phases() << 32 | log.events["moment"]
    width = groups.global_size[0]
    down = {
        each.access: _step(ids[each.where], width, moments[each.where], log.events["value"][each.where])
        for each in everything
    }
    suffer = [access for access, step in down.items() if step is None or step > access.nbytes]
    for access, array, _, where in [each for each in everything if each.access.verdict]:
        if not suffer:
            found[access] = (
                "Swap `get_global_id(0)` and `get_global_id(1)`, and the range with them: "
                "along dimension 1, no access skips an element."
            )
        elif down[access] == access.nbytes and any(down[each] and not each.verdict for each in suffer):
            found[access] = (
                "Use a `__local` tile: fill it along rows, and after a barrier take it out along columns. "
                "Swapping the ids would only spoil another access."
            )
        elif access.stride == array.element_bytes > access.nbytes:
            found[access] = f"Keep each part of the elements of `{array.name}` in an array of its own."
        elif access.stride and _own_step(items[where], log.events["value"][where]) == access.nbytes:
            found[access] = (
                f"Each work-item walks along its own stretch of `{array.name}`. Interleave them, so that work-item "
                "`i` of `n` takes `i`, `i + n` and so on. A table must be stored transposed for that."
            )
    return found


def _step(ids: np.ndarray, width: int, moments: np.ndarray, offsets: np.ndarray) -> int | None:
    """Give the bytes between the addresses of most neighbours along dimension 1, if there is such a rule."""
    order = np.lexsort((ids, ids % width, moments))
    are_neighbours = (np.diff(ids[order]) == width) & (np.diff(moments[order]) == 0)
    return requests.usual(np.abs(np.diff(offsets[order]))[are_neighbours])


def _own_step(items: np.ndarray, offsets: np.ndarray) -> int | None:
    """Give the bytes by which a work-item mostly moves on from one time to the next, if there is such a rule."""
    return requests.usual(np.abs(np.diff(offsets))[np.diff(items) == 0])


def _for_reuse(traced: TracedKernel, accesses: Mapping[tuple[int, int], Access], log: Log) -> dict[Access, str]:
    """Suggest a tile for each input whose elements several work-items of the group read."""
    written = {each.array for each in accesses.values() if each.access == "write"}
    reads = [each for each in logged(traced, accesses, log) if each.array.space == "global"]
    found = {}
    for name in {each.array.name for each in reads} - written:
        its = [each for each in reads if each.array.name == name]
        where = np.concatenate([each.where for each in its])
        offsets = log.events["value"][where]
        distinct, readers = len(np.unique(offsets)), len(np.unique(offsets * log.group_size + log.items()[where]))
        if distinct >= WARP and readers >= _REUSE * distinct:
            found[its[0].access] = (
                f"In a group, {mean(readers / distinct)} work-items read each element of `{name}`. "
                "With a `__local` tile, one would."
            )
    return found


def _best_arrangement(array: TracedArray, its: Sequence[tuple[Logged, Requests]]) -> Arrangement | None:
    """Try other layouts on a group's accesses to the array. Return the best, if it saves a third of the turns."""
    unit = array.element_bytes
    if any(each.span > unit for each, _ in its):
        return None  # A vector load could come to lie across the padding.
    if len(array.shape) > 1:
        rows = [array.shape[-1]]
    else:
        strides = [each.access.stride // unit for each, _ in its if each.access.verdict and each.access.stride]
        rows = [
            *[stride for stride in strides if stride >= _PADDINGS[-1]],
            max(requests.BANKS * requests.BANK // unit, 1),
        ]
    tried = (
        [Arrangement(unit, rows[0], rows=array.shape[0])] if len(array.shape) == 2 and not array.is_parameter else []
    )
    tried += [Arrangement(unit, row, spare) for spare in _PADDINGS for row in dict.fromkeys(rows) if spare < row]

    def cost(arrangement: Arrangement | None) -> float:
        return sum(made.total * each.turns(arrangement.applied(made) if arrangement else made) for each, made in its)

    best = min(tried, key=cost, default=None)
    return best if best and WASTEFUL * cost(best) <= cost(None) else None


def _about_arrangement(array: TracedArray, better: Arrangement, turns: float, most: float) -> str:
    name, row, spare = array.name, better.row, better.spare
    if better.rows:
        change = f"Swap the two indices of `{name}`, wherever it is declared or used"
    elif len(array.shape) > 1:
        change = f"Pad each row of `{name}` from {row} elements to {row + spare}"
    else:
        index = f"i + i / {row}" + f" * {spare}" * (spare > 1)
        change = f"Pad `{name}`: make it longer, and wherever it is used, keep element `i` at `{index}`"
    elsewhere = f", and up to {mean(most)} elsewhere" * (mean(most) != mean(turns))
    return f"{change}. That gives {mean(turns)} turn{'s' * (mean(turns) != '1')} here{elsewhere}."
