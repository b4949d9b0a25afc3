"""Set operations on byte positions, which are held as sorted tuples of disjoint (start, stop) pairs."""

from __future__ import annotations

Ranges = tuple[tuple[int, int], ...]


def within(ranges: Ranges, start: int, stop: int) -> Ranges:
    return tuple((max(a, start), min(b, stop)) for a, b in ranges if max(a, start) < min(b, stop))


def missing(ranges: Ranges, start: int, stop: int) -> Ranges:
    """Return the parts of [start, stop) that `ranges` lacks."""
    gaps = []
    for a, b in ranges:
        if a >= stop:
            break
        if a > start:
            gaps.append((start, a))
        start = max(start, b)
    return (*gaps, (start, stop)) if start < stop else tuple(gaps)


def add(ranges: Ranges, start: int, stop: int) -> Ranges:
    if start >= stop:
        return ranges
    apart = []
    for a, b in ranges:
        if b < start or a > stop:
            apart.append((a, b))
        else:
            start, stop = min(a, start), max(b, stop)
    return tuple(sorted([*apart, (start, stop)])) if apart else ((start, stop),)


def remove(ranges: Ranges, start: int, stop: int) -> Ranges:
    if start >= stop:
        return ranges
    kept = []
    for a, b in ranges:
        if a < start:
            kept.append((a, min(b, start)))
        if b > stop:
            kept.append((max(a, stop), b))
    return tuple(kept)
