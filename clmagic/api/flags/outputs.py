"""The new arrays that `-o` asks for."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from clmagic import text
from clmagic.api.flags import grammar
from clmagic.binding import layouts, pixels
from clmagic.binding.arrays import NewArray
from clmagic.binding.binder import Call
from clmagic.binding.geometry import whole_number
from clmagic.binding.limits import too_large
from clmagic.errors import BindingError
from clmagic.language.facts import Param
from clmagic.memory import host
from clmagic.memory.storage import normalized_of
from clmagic.runtime.selection import Sessions

_ITEM = re.compile(r"(\w+)\s*(?:\[(.+)\])?", re.DOTALL)


def variable_for(parameter: str) -> str:
    return f"{parameter}_" if keyword.iskeyword(parameter) else parameter


def parameter_for(name: str) -> str:
    return name[:-1] if name.endswith("_") and keyword.iskeyword(name[:-1]) else name


def requested(values: Sequence[str]) -> dict[str, str | None]:
    """Each parameter that `-o` names, with the expression in its brackets."""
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


def create(call: Call, param: Param, given: Any, sessions: Sessions) -> NewArray:
    """`given` is the value in the brackets, if there were any."""
    default = call.geometry.asked[::-1]
    lender: Any = given if hasattr(given, "shape") and given.shape else None
    if lender is not None:
        shape = tuple(lender.shape)
    elif given is None:
        shape = default
    else:
        sizes = given if isinstance(given, tuple | list) else [given]
        shape = tuple(whole_number(size, f"size in `-o {param.name}[...]`", 0) for size in sizes)
    if param.kind == "image":
        dtype = np.dtype(lender.dtype) if hasattr(lender, "dtype") else pixels.default_dtype(call.facts, param)
        return NewArray(_zeros(param.name, shape, dtype, sessions), normalized=bool(normalized_of(lender)))
    element = param.ctype.field_dtype
    if element is not None and element.names and np.iscomplexobj(lender):
        pair = layouts.as_pair(param.ctype)
        element = np.dtype(f"c{pair.size}") if pair.element else element
    if element is None:
        raise BindingError(
            f"`-o {param.name}` cannot tell a dtype from `{param}`. Make the array yourself, and drop the `-o`."
        )
    has_axis = (
        lender is not None
        and len(shape) > len(element.shape)
        and shape[len(shape) - len(element.shape) :] == element.shape
    )
    shape += () if has_axis else element.shape
    per_item = math.prod(element.shape) if shape == default + element.shape else None
    return NewArray(_zeros(param.name, shape, element.base, sessions), per_item)


def _zeros(name: str, shape: tuple[int, ...], dtype: np.dtype, sessions: Sessions) -> np.ndarray:
    nbytes = math.prod(shape) * dtype.itemsize
    if any(nbytes > session.device.max_allocation for session in sessions):
        raise too_large(name, nbytes, sessions)
    return host.zeros(shape, dtype)
