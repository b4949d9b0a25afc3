"""Tells whether a launch has put NaNs into its arrays, by looking at them on the host before and after it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from clmagic import text
from clmagic.binding.arrays import ClArrayArgument, NumpyArgument
from clmagic.binding.request import Binding
from clmagic.runtime.progress import WARNING
from clmagic.runtime.settings import settings


class NanWatch:
    """Make it before the launch, and ask for its `note` afterwards.

    An array with no NaN costs one pass, or two if it is not new. So that nothing is copied for this, an array that
    stays on the device is left out. So is one above `guard_limit`, and every array of a kernel that writes out NAN.
    """

    def __init__(self, binding: Binding) -> None:
        self._is_checked = binding.options.check
        is_off = (binding.options.guard or settings.guard) == "never"
        is_off |= any([step.known.names_nan for step in binding.plan.steps])
        pairs = [] if is_off else enumerate(binding.arrays)
        arrays = {slot: each for slot, each in pairs if isinstance(each, NumpyArgument) and _is_at_hand(each)}
        modified, read = binding.plan.modified, binding.plan.touched("reads_input")
        self._outputs = [each for slot, each in arrays.items() if slot in modified and each.returns]
        self._inputs = [each for slot, each in arrays.items() if slot in read]
        self._before = {each: 0 if each.blank else _count(each.array) for each in self._outputs}

    def note(self) -> str | None:
        """Return a warning about the arrays that hold more NaNs than they did."""
        counts = {each: _count(each.array) for each in self._outputs}
        if not (gained := [each for each in self._outputs if counts[each] > self._before[each]]):
            return None
        said = " ".join([_gain(each, counts[each], self._before[each]) for each in gained])
        had = [each.name for each in self._inputs if self._before.get(each, each not in counts and _count(each.array))]
        if had:
            advice = "" if self._is_checked else " `--check` says whether any line makes new ones."
            return f"{said} There were NaNs in {text.names(had)} before the launch.{advice}"
        advice = "" if self._is_checked else " Add `--check` for the line that made the first, and its operands."
        if advice and any([not each.blank and each in self._inputs for each in gained]):
            advice += " Set the arrays again first, since this launch has changed them."
        return f"{WARNING}{said}{advice}"


def _is_at_hand(argument: NumpyArgument) -> bool:
    stays = isinstance(argument, ClArrayArgument) and (argument.storage.fast or not argument.storage.copy_out)
    return not stays and argument.array.nbytes <= settings.guard_limit


def _floats(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the array if it holds floats, or else each of its fields that does. A vector's padding is no number."""
    if array.dtype.kind in "fc" and array.size:
        yield array
    for name in array.dtype.names or ():
        yield from () if name.startswith("padding") else _floats(array[name])


def _count(array: np.ndarray) -> int:
    # The least of some numbers is NaN if any is, and finding it needs no second array.
    with np.errstate(invalid="ignore"):
        return sum([int(np.count_nonzero(np.isnan(part))) for part in _floats(array) if np.isnan(part.min())])


def _gain(argument: NumpyArgument, count: int, before: int) -> str:
    array, name = argument.array, argument.name
    if before:
        return f"`{name}` now holds {count:,} NaNs, where it held {before:,}."
    masks = [np.isnan(part).reshape(array.size, -1).any(axis=1) for part in _floats(array)]
    first = np.unravel_index(min([int(mask.argmax()) for mask in masks if mask.any()]), array.shape)
    where = f"`{name}[{', '.join(map(str, first))}]`"
    return f"`{name}` now holds " + (f"a NaN, at {where}." if count == 1 else f"{count:,} NaNs, the first at {where}.")
