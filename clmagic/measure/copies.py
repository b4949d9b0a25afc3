"""Makes bindings that work on copies, so that measuring changes none of the user's arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import cast

import numpy as np
import pyopencl as cl

from clmagic.binding import foreign
from clmagic.binding.arrays import ArrayArgument, ClArrayArgument, NewArray, NumpyArgument
from clmagic.binding.layouts import Layout
from clmagic.binding.request import Binding
from clmagic.errors import BindingError
from clmagic.memory import host


def on_copies(binding: Binding, *, outputs: bool = True, inputs: bool = False) -> Binding:
    """Bind the same launch to NumPy copies of its arrays.

    Each argument's `array` is the copy, which receives the result, and its `value` is still the user's. Without
    `outputs`, the new arrays of `-o` are not copied, so they receive results themselves. Arrays that the launch
    cannot change are copied only with `inputs`.
    """
    given = [] if outputs else [value for call in binding.calls for value in call.values.values()]
    new = [value.array for value in given if isinstance(value, NewArray)]
    arrays = [
        each
        if isinstance(each, NumpyArgument) and any(np.may_share_memory(each.array, array) for array in new)
        else _copy_of(each, inputs)
        for each in binding.arrays
    ]
    return dataclasses.replace(binding, arrays=list(arrays), balancer=None)


def arrays_of(copied: Binding) -> Sequence[NumpyArgument]:
    """Give the array arguments of a binding that `on_copies` made."""
    return cast(Sequence[NumpyArgument], copied.arrays)


def contents(copied: Binding) -> list[np.ndarray]:
    """Give the bytes in each slot of a binding that `on_copies` made. Running it does not change them."""
    return [each.operand().peek().copy() if each.returns else each.operand().peek() for each in copied.arrays]


def values_of(original: ArrayArgument) -> np.ndarray:
    """Give the values that a copy of the argument would start with. They may be the user's own array."""
    return original.values() if isinstance(original, NumpyArgument) else _download(original)


def _copy_of(original: ArrayArgument, always: bool) -> NumpyArgument:
    if not isinstance(original, NumpyArgument):
        values = _download(original)
        layout = Layout(values, values.dtype)
    elif not (original.returns or always) and not isinstance(original, ClArrayArgument):
        return original
    else:
        values = original.values()
        if original.returns or always:
            values, theirs = host.zeros(values.shape, values.dtype), values
            if not original.blank:
                values[...] = theirs
        layout = original.layout.of(values)
    copied = NumpyArgument(original.name, original.value, original.written, original.private, values)
    copied.layout, copied.blank, copied.per_item = layout, original.blank, original.per_item
    copied.itemsize, copied.align = original.itemsize, original.align
    return copied


def _download(original: ArrayArgument) -> np.ndarray:
    if original.is_pyopencl_image:
        raise BindingError(
            f"`{original.name}` is a pyopencl Image, which cannot be copied for measuring. "
            "Pass a NumPy array or a clmagic.Image."
        )
    try:
        data = original.operand().peek()
    except cl.Error as error:
        raise BindingError(
            f"`{original.name}` cannot be copied for measuring ({error}). Pass a buffer that the host may read."
        ) from None
    return data.view(original.value.dtype).reshape(original.value.shape) if foreign.is_array(original.value) else data
