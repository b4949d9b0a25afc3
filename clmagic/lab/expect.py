"""Compares a result with what it should be, and raises an error that describes the difference."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from clmagic import text
from clmagic.api import supervision
from clmagic.binding import exchange, foreign, layouts
from clmagic.display.markers import varying
from clmagic.errors import LaunchError, MismatchError
from clmagic.lab import likeness

# The default tolerances, by the bytes of a float, allow for a long sum that is added up in another order.
RTOL = {2: 1e-2, 4: 1e-4, 8: 1e-9}


def snapshot(value: Any) -> np.ndarray:
    """Copy a value into a NumPy array that a launch cannot change."""
    return value.get() if foreign.is_array(value) else np.array(exchange.as_numpy(value))


def check_tolerance(value: object, name: str) -> None:
    if value is not None and (not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf):
        raise LaunchError(f"`{name}` must be a number of at least 0, not {text.brief(value)}.")


def expect(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    name: str = "The result",
) -> None:
    """Raise a MismatchError unless `actual` is `expected`, which may be one number for all elements.

    Integers must be equal. Floats may differ by `atol + rtol * abs(expected)`: `rtol` suits the less precise
    dtype, and `atol` is `rtol` times a typical expected value. NaN matches NaN, and nothing else.
    """
    try:
        compare(actual, expected, supervision.current.inputs if supervision.current else (), rtol, atol, name)
    except MismatchError as error:
        error.compared = actual if supervision.current else None
        raise


def compare(
    actual: Any, expected: Any, inputs: likeness.Inputs, rtol: float | None, atol: float | None, name: str
) -> None:
    """Do what `expect` does, for the result of launches that were given these `inputs`."""
    check_tolerance(rtol, "rtol")
    check_tolerance(atol, "atol")
    got, want = snapshot(actual), snapshot(expected)
    if layouts.vector_of(got.dtype) and not want.dtype.names:
        got = layouts.components(got)
    if want.dtype.kind == "c":
        got = _as_complex(got, want)
    if got.shape != want.shape and want.ndim and (got.size != 1 or want.size != 1):
        hint = " Their axes are reversed: `-g w,h` gives the shape (h, w)." if got.shape == want.shape[::-1] else ""
        if hint and min(got.shape) > 1 and not _differences(got.T, want, rtol, atol, name)[0].any():
            hint = f" It is the expected result, transposed.{hint}"
        raise MismatchError(
            f"{name} has shape {got.shape}, but shape {want.shape} was expected.{hint}",
            actual=got,
            expected=want,
        )
    filled = np.broadcast_to(want.reshape(()) if want.size == 1 else want, got.shape)
    mask, rule = _differences(got, filled, rtol, atol, name)
    if not mask.any():
        return
    first = tuple(int(n) for n in np.unravel_index(np.argmax(mask), mask.shape))
    values = f"{varying(str(got[first]))}, but {filled[first]!s} was expected"
    if not got.ndim:
        raise MismatchError(f"{name} is {values}{rule}.", actual=got, expected=want, mask=mask)
    wrong = int(mask.sum())
    look = likeness.describe(got, filled, mask, lambda a, b: _differences(a, b, rtol, atol, name)[0], inputs)
    lines = [
        f"{name} differs in {wrong:,} of {mask.size:,} elements{rule}.",
        f"The first, at {list(first)}, is {values}.",
        *([look] if look else []),
    ]
    raise MismatchError("\n".join(lines), actual=got, expected=want, mask=mask)


def _as_complex(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """View the pairs of floats of a `float2` or a `cfloat_t` as complex numbers."""
    if {"real", "imag"} <= set(got.dtype.names or ()):
        got = np.stack([got["real"], got["imag"]], axis=-1)
    if got.dtype in (np.float32, np.float64) and got.shape == (*want.shape, 2):
        return np.ascontiguousarray(got).view(f"c{2 * got.itemsize}")[..., 0]
    return got


def _differences(
    got: np.ndarray, want: np.ndarray, rtol: float | None, atol: float | None, name: str
) -> tuple[np.ndarray, str]:
    """Give a mask of the elements that differ, and words for the tolerance that applied."""
    if got.dtype.names and got.dtype.names == want.dtype.names:
        masks = [_differences(got[field], want[field], rtol, atol, name)[0] for field in got.dtype.names]
        return np.any([mask.any(axis=tuple(range(got.ndim, mask.ndim))) for mask in masks], axis=0), ""
    if got.dtype.kind not in "biufc" or want.dtype.kind not in "biufc":
        raise MismatchError(
            f"{name} is {got.dtype}, which cannot be compared with {want.dtype}. Give numbers.",
            actual=got,
            expected=want,
        )
    if got.dtype.kind in "biu" and rtol is None and atol is None:
        return np.asarray(got != want), ""
    if rtol is None:
        sizes = [side.real.dtype.itemsize for side in (got, want) if side.dtype.kind in "fc"]
        rtol = RTOL[min(*sizes, 8)] if got.dtype.kind in "fc" else 0.0
    if got.dtype.kind in "biu" or want.dtype.kind in "biu" or min(got.itemsize, want.itemsize) == 2:
        got, want = (side.astype(np.result_type(side, np.float64)) for side in (got, want))
    if atol is None:
        sample = np.abs(want.ravel()[:: want.size // 100_000 | 1])
        sample = sample[np.isfinite(sample) & (sample > 0)]
        atol = rtol * float(np.median(sample)) if sample.size else 0.0
    with np.errstate(all="ignore"):
        mask = ~np.isclose(got, want, rtol=rtol, atol=atol, equal_nan=True)
    return np.asarray(mask), f" (rtol {rtol:g}, atol {atol:.1g})"
