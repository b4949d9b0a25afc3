"""Says what a wrong result looks like: transposed, shifted, scaled, an input unchanged, or wrong only in one place.

Each sentence is a fact about the two arrays. The values alone cannot show a cause, so none is named.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from clmagic.binding.arrays import NumpyArgument
from clmagic.binding.request import Binding

Inputs = Sequence[tuple[str, np.ndarray]]
Differences = Callable[[np.ndarray, np.ndarray], np.ndarray]

_EVIDENCE = 3  # A likeness must account for this many wrong elements, or it may be chance.
_SAMPLE = 1024  # This many elements are compared first, since most likenesses fail at once.
_WIDEST_BORDER = 4
_LARGEST_INPUT = 4 << 20  # bytes


def inputs_of(binding: Binding) -> Inputs:
    """Copy a launch's NumPy arrays before it runs, each with its parameter's name. Large ones are left out."""
    arrays = [each for each in binding.arrays if type(each) is NumpyArgument and each.nbytes <= _LARGEST_INPUT]
    return [(each.name, each.array.copy()) for each in arrays if not each.blank]


def describe(
    got: np.ndarray,
    want: np.ndarray,
    mask: np.ndarray,
    differences: Differences,
    inputs: Inputs,
) -> str:
    """`mask` is where `got` is wrong, and `inputs` are the arrays that the launches were given, if known."""

    def same(one: np.ndarray, other: np.ndarray) -> bool:
        sample = slice(None, None, one.size // _SAMPLE | 1)
        return not (differences(one.flat[sample], other.flat[sample]).any() or differences(one, other).any())

    wrong, look, place = mask.sum(), "", ""
    if not got.dtype.names:
        with np.errstate(all="ignore"):
            if wrong >= _EVIDENCE:
                # A ramp that is shifted is also off by a constant, and nothing tells which was the cause.
                looks = filter(None, (_moved(got, want, mask, same), _scaled(got[mask], want[mask], same)))
                look = _unchanged(got, inputs) or " This fits too: ".join(looks)
            look = look or _values(got[mask])
    if 1 < wrong < mask.size:
        place = _border(mask) or _box(mask) or _corner(mask)
    return f"{place} {look}".strip()


def _unchanged(got: np.ndarray, inputs: Inputs) -> str:
    if got.any():  # Zeros are like any blank output.
        for name, array in inputs:
            if array.shape == got.shape and array.dtype == got.dtype and np.array_equal(array, got):
                return f"It is the input unchanged: what `{name}` held before the launch."
    return ""


def _moved(got: np.ndarray, want: np.ndarray, mask: np.ndarray, same: Callable[..., bool]) -> str:
    if got.ndim >= 2 and min(got.shape[:2]) > 1:
        if same(got.ravel(), want.swapaxes(0, 1).ravel()):
            return "It is the expected result, transposed: rows and columns have changed places."
        if same(want.ravel(), got.swapaxes(0, 1).ravel()):
            return "It is the expected result, transposed: width and height have changed places."
    if 2 * mask.sum() < np.count_nonzero(want):  # A flat stretch is like itself at any shift.
        return ""
    parts = {1: (slice(1, None), slice(None, -1)), 0: (slice(None), slice(None)), -1: (slice(None, -1), slice(1, None))}
    shifts = itertools.product((0, 1, -1), repeat=min(got.ndim, 3))
    for shift in sorted(shifts, key=np.count_nonzero)[1:]:
        here, there = zip(*[parts[step] for step in shift], strict=True)
        if mask[here].sum() >= _EVIDENCE and same(got[here], want[there]):
            names = "i" if got.ndim == 1 else "yx" if got.ndim == 2 else "ijk"
            source = ", ".join(name + ("", " - 1", " + 1")[step] for name, step in zip(names, shift, strict=True))
            return f"It is shifted by one: [{', '.join(names)}] holds what was expected at [{source}]."
    return ""


def _scaled(got: np.ndarray, want: np.ndarray, same: Callable[..., bool]) -> str:
    """Say whether the wrong elements are one value, or are off by a constant or a constant factor."""
    if want.dtype.kind == "b" or not got.any() or not np.isfinite(got).all() or not np.isfinite(want).all():
        return ""
    exact, wanted = (side.astype(np.result_type(side, np.float64)) for side in (got, want))
    at = int(np.abs(wanted).argmax())
    factor, offset = exact[at] / wanted[at], (exact - wanted)[np.abs(wanted).argmin()]
    is_varied = not same(wanted, np.full_like(wanted, wanted[0]))
    if is_varied and same(got, np.full_like(got, got[0])):
        return f"They are all {got[0]:.6g}."
    if np.isfinite(factor) and same(got, wanted * factor):
        return f"They are off by a constant factor: {factor:.4g} times what was expected."
    if is_varied and not offset.imag and np.allclose(exact - wanted, offset, rtol=0.01, atol=0):
        return f"They are off by a constant: {abs(offset):.3g} too {'low' if offset.real < 0 else 'high'}."
    return ""


def _values(wrong: np.ndarray) -> str:
    if not wrong.any():
        return "They are all 0." if wrong.size > 1 else ""
    if wrong.dtype.kind in "fc" and (nans := int(np.isnan(wrong).sum())):
        return f"{nans:,} of them {'is' if nans == 1 else 'are'} NaN."
    return ""


def _box(mask: np.ndarray) -> str:
    axes = range(mask.ndim)
    hit = [np.flatnonzero(mask.any(axis=tuple(other for other in axes if other != axis))) for axis in axes]
    if any(each[0] > 0 or each[-1] < size - 1 for each, size in zip(hit, mask.shape, strict=True)):
        return f"All of them lie in [{', '.join(f'{each[0]}:{each[-1] + 1}' for each in hit)}]."
    return ""


def _border(mask: np.ndarray) -> str:
    """Say so if only the border is wrong. A wide border, or that of a 1-D array, must be wrong on every side."""
    sides = mask.shape[:2]
    if mask.ndim >= 2 and min(sides) > 2 and not mask[1:-1, 1:-1].any():
        return "All of them lie on the border."
    if all(mask.take(end, axis).any() for axis in range(len(sides)) for end in (0, -1)):
        for width in range(1, _WIDEST_BORDER + 1):
            if min(sides) > 4 * width and not mask[(slice(width, -width),) * len(sides)].any():
                return f"All of them lie on the border, within {width} of {'an end' if mask.ndim == 1 else 'an edge'}."
    return ""


def _corner(mask: np.ndarray) -> str:
    """Say so if the wrong elements are exactly the last rows and the last columns."""
    cells = np.asarray(mask.any(axis=tuple(range(2, mask.ndim))))
    if cells.ndim == 2:
        rows, columns = np.count_nonzero(~cells[:, 0]), np.count_nonzero(~cells[0])
        if rows * columns == np.count_nonzero(~cells) > 0 and not cells[:rows, :columns].any():
            return f"All of them lie outside [0:{rows}, 0:{columns}]."
    return ""
