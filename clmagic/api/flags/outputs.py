"""The new arrays that `-o` asks for."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from clmagic import text
from clmagic.api.flags import grammar
from clmagic.binding import layouts, pixels
from clmagic.binding.arrays import NewArray
from clmagic.binding.geometry import Geometry, whole_number
from clmagic.binding.limits import too_large
from clmagic.errors import BindingError
from clmagic.language.facts import KernelFacts, Param
from clmagic.memory import host
from clmagic.memory.storage import normalized_of, storage_of
from clmagic.runtime.selection import Sessions

ALWAYS_FITS = 1 << 20  # The specification requires every device to allocate this many bytes at once.
_ITEM = re.compile(r"(\w+)\s*(?:\[(.+)\])?", re.DOTALL)


def variable_for(parameter: str) -> str:
    return f"{parameter}_" if keyword.iskeyword(parameter) else parameter


def parameter_for(name: str) -> str:
    return name[:-1] if name.endswith("_") and keyword.iskeyword(name[:-1]) else name


def requested(values: Sequence[str]) -> dict[str, str | None]:
    """Return each parameter that `-o` names, with the expression in its brackets."""
    found: dict[str, str | None] = {}
    for item in (item for value in values for item in grammar.split(value)):
        if not (match := _ITEM.fullmatch(item)):
            raise BindingError(
                f"`-o` takes names with commas between, such as `c,d[m,n]`, not {text.brief(item)}."
                f"{grammar.stray_hint(item)}"
            )
        if parameter_for(match[1]) in found:
            raise BindingError(f"`-o` names `{match[1]}` twice. Keep one.")
        found[parameter_for(match[1])] = match[2]
    return found


class Model(NamedTuple):
    """What the brackets of an `-o` hold: a shape, or an array whose shape and perhaps dtype the output takes."""

    shape: tuple[int, ...]
    is_array: bool = False
    dtype: Any = None
    normalized: bool = False


class Output(NamedTuple):
    """The description of a new array, which `make` allocates."""

    shape: tuple[int, ...]
    dtype: np.dtype
    per_item: int | None = None
    normalized: bool = False
    nbytes: int = 0
    zeros: Callable[..., np.ndarray] = host.zeros

    def check_size(self, name: str, sessions: Sessions) -> None:
        if any([self.nbytes > session.device.max_allocation for session in sessions]):
            raise too_large(name, self.nbytes, sessions)

    def check_given(self, name: str, array: Any) -> None:
        """Refuse an array that a call gives in place of this one, if it has another size. Binding checks its dtype."""
        if getattr(array, "dtype", None) == self.dtype and math.prod(array.shape) != math.prod(self.shape):
            raise BindingError(
                f"`{name}` has shape {tuple(array.shape)}, but in this call `-o {name}` has shape {self.shape}.\n"
                f"Pass an array of that size, or leave `{variable_for(name)}=` out to get a new one."
            )

    def make(self, resident: Any = None) -> Any:
        """Return the argument for a launch: a NewArray, or an array that the class `resident` makes on the device."""
        if resident is None or self.normalized or not self.shape:
            return NewArray(self.zeros(self.shape, self.dtype), self.per_item, self.normalized)
        array = resident.zeros(self.shape, self.dtype)
        storage_of(array).per_item = self.per_item
        return array


def model_of(given: Any, name: str) -> Model | None:
    """Read `given`, which is the value in the brackets of `-o name[...]`."""
    if shape := getattr(given, "shape", None):
        return Model(tuple(shape), True, getattr(given, "dtype", None), bool(normalized_of(given)))
    if given is None:
        return None
    sizes = given if isinstance(given, tuple | list) else [given]
    return Model(tuple([whole_number(size, f"size in `-o {name}[...]`", 0) for size in sizes]))


def describe(facts: KernelFacts, param: Param, extent: Geometry, model: Model | None) -> Output:
    default = extent.asked[::-1]
    model = model or Model(default)
    if param.kind == "image":
        dtype = pixels.default_dtype(facts, param) if model.dtype is None else np.dtype(model.dtype)
        output = Output(model.shape, dtype, normalized=model.normalized)
    else:
        output = _array(param, model, default)
    nbytes = math.prod(output.shape) * output.dtype.itemsize
    # NumPy's own alignment will do for a small array, and is several times quicker to come by.
    align = max(param.ctype.align, facts.alignment.get(param.name, 1))
    is_plain = nbytes < 1 << 16 and param.kind == "array" and align <= 16
    return output._replace(nbytes=nbytes, zeros=np.zeros if is_plain else host.zeros)


def _array(param: Param, model: Model, default: tuple[int, ...]) -> Output:
    shape, element = model.shape, param.ctype.field_dtype
    if element is not None and element.names and getattr(model.dtype, "kind", "") == "c":
        pair = layouts.as_pair(param.ctype)
        element = np.dtype(f"c{pair.size}") if pair.element else element
    if element is None:
        raise BindingError(
            f"`-o {param.name}` cannot tell a dtype from `{param}`. Make the array yourself, and drop the `-o`."
        )
    has_axis = (
        model.is_array and len(shape) > len(element.shape) and shape[len(shape) - len(element.shape) :] == element.shape
    )
    shape += () if has_axis else element.shape
    return Output(shape, element.base, math.prod(element.shape) if shape == default + element.shape else None)
