"""Shrinks an array to the size of a picture, without losing a NaN, an infinity or a lone extreme value."""

from __future__ import annotations

import numpy as np

_RARE = 0.1  # Outliers are looked for among this percentage of the values, at each end.


def curve(values: np.ndarray, columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the x and the y of a curve's points, and the x of each place that has a NaN or an infinity.

    A long curve keeps the lowest and the highest finite value in each column of pixels.
    """
    is_finite = np.isfinite(values)
    if values.size <= 4 * columns:
        return np.arange(values.size), values.astype(np.float64), np.flatnonzero(~is_finite)
    starts = np.linspace(0, values.size, columns, endpoint=False).astype(np.intp)
    gaps = starts[~np.logical_and.reduceat(is_finite, starts)]
    values = np.where(is_finite, values, np.nan) if gaps.size else values
    ends = np.column_stack([pick.reduceat(values, starts) for pick in (np.fmin, np.fmax)])
    return starts.repeat(2), ends.ravel().astype(np.float64), gaps


def image(values: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Return a new float array of at most `rows` by `columns`, with one of the values from each block of `values`.

    That is the block's first value, unless it has a NaN, an infinity, an extreme of the whole array, or a value
    that stands out from the blocks around it.
    """
    if values.shape[0] <= rows and values.shape[1] <= columns:
        return values.astype(np.float64)
    down, across = (_edges(values.shape[axis], most) for axis, most in enumerate((rows, columns)))
    first = values[np.ix_(down[:-1], across[:-1])].astype(np.float64)
    low, high = (_reduce_blocks(pick, values, down, across) for pick in (np.minimum, np.maximum))
    is_finite = np.isfinite(low) & np.isfinite(high)
    with np.errstate(all="ignore"):
        around = _mean_of_neighbours(np.where(is_finite, low / 2 + high / 2, 0))
        above, below = np.abs(high - around), np.abs(low - around)
        # In noise or on a slope, a block's two ends are about equally far from its surroundings.
        keeps_high = (above > 2 * below) | (high == high.max(initial=-np.inf, where=is_finite))
        keeps_low = (below > 2 * above) | (low == low.min(initial=np.inf, where=is_finite))
        extreme = np.where(keeps_high & ~(keeps_low & (below > above)), high, low)
    return np.where(is_finite, np.where(keeps_high | keeps_low, extreme, first), np.nan)


def with_spots(values: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Spread each NaN, infinity and outlier over about `rows` by `columns` elements, so that the eye finds it."""
    is_finite = np.isfinite(values)
    spots = [~is_finite]
    if values.ndim == 2 and is_finite.any():
        low, high = np.percentile(values[is_finite], [_RARE, 100 - _RARE])
        spots.insert(0, (values < low - (high - low)) | (values > high + (high - low)))
    spread = values.copy()
    for spot in spots:
        (ys, xs, *channel), found = np.nonzero(spot), values[spot]
        if ys.size > values.size / 100:  # So many are plain to see, and spreading them would hide their shape.
            continue
        top, left = (ys - rows // 2).clip(0, len(values) - rows), (xs - columns // 2).clip(0, values.shape[1] - columns)
        for dy, dx in np.ndindex(rows, columns):
            spread[(top + dy, left + dx, *channel)] = found
    return np.where(np.logical_or.reduce(spots), values, spread)


def _edges(length: int, most: int) -> np.ndarray:
    """Return the bounds of at most `most` blocks of nearly equal size."""
    return np.arange(min(length, most) + 1) * length // min(length, most)


def _reduce_blocks(pick: np.ufunc, values: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Reduce each block with `pick`. Going a row of each block at a time is quicker than `reduceat`."""
    for axis, edges in enumerate((down, across)):
        reduced = values.take(edges[:-1], axis)
        for offset in range(1, np.diff(edges).max()):
            pick(reduced, values.take(np.minimum(edges[:-1] + offset, edges[1:] - 1), axis), out=reduced)
        values = reduced
    return values.astype(np.float64)


def _mean_of_neighbours(values: np.ndarray) -> np.ndarray:
    padded = np.pad(values, [(1, 1), (1, 1), (0, 0)][: values.ndim], "reflect")
    return (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]) / 4
