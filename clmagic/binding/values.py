"""Packs a Python value into the bytes of a parameter that is passed by value."""

from __future__ import annotations

import contextlib
import math
import numbers
import struct
from collections.abc import Mapping

import numpy as np

from clmagic import text
from clmagic.binding import exchange, layouts
from clmagic.compiler.ctype import CType
from clmagic.errors import BindingError

FORMATS = {
    "char": "=b", "uchar": "=B", "short": "=h", "ushort": "=H", "int": "=i", "uint": "=I",
    "long": "=q", "ulong": "=Q", "half": "=e", "float": "=f", "double": "=d", "bool": "=?",
}  # fmt: skip


def is_integer(ctype: CType) -> bool:
    return ctype.kind == "scalar" and ctype.name not in ("half", "float", "double")


def pack(value: object, ctype: CType, name: str, taker: str) -> bytes:
    """Return the bytes, or refuse the value. `taker` is a phrase for errors, such as "`add` takes it as `int n`"."""
    if getattr(value, "shape", None) == () and exchange.is_array(value):
        with contextlib.suppress(*exchange.REFUSALS):  # The value is then refused below, for its type.
            value = value[()] if isinstance(value, np.ndarray) else exchange.as_numpy(value)[()]
    if ctype.kind == "scalar":
        return _scalar(value, ctype, name, taker)
    if isinstance(value, complex | np.complexfloating):
        ctype = layouts.as_pair(ctype)
    if ctype.element:
        return _sequence(value, ctype, name, taker)
    if ctype.kind not in ("struct", "union") or ctype.dtype is None:
        raise BindingError(f"{taker}, a type that cannot be made from Python. Pass its parts one by one.")
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.reshape(())[()]
    if isinstance(value, np.void) and value.dtype.names:
        array = np.asarray(value).reshape(1)
        return layouts.fit(array, ctype, name, taker, written=False).pack().tobytes()
    fields = [field for field, _, _ in ctype.fields]
    if not isinstance(value, Mapping):
        raise BindingError(
            f"`{name}` is {describe(value)}, but {taker}.\n"
            f"Give a dict with the keys {text.names(fields)}, or one element of a structured array."
        )
    unknown = [str(key) for key in value if key not in fields]
    if unknown:
        fault = f"has no field {text.names(unknown)}"
    elif clash := [(field, rival) for field in value for rival in sorted(ctype.rivals(field)) if rival in value]:
        fault = f"has `{clash[0][0]}` and `{clash[0][1]}` in one union, and so needs one field of the two"
    elif missing := ctype.missing(value):
        fault = f"needs {'one field' if ctype.kind == 'union' and not value else text.names(missing)}"
    else:
        fault = ""
    if fault:
        raise BindingError(f"{taker}, which {fault}. Give `{name}` keys from {text.names(fields)}.")
    data = bytearray(ctype.size)
    for field, offset, inner in ctype.fields:
        if field in value:
            data[offset : offset + inner.size] = pack(value[field], inner, f"{name}[{field!r}]", taker)
    return bytes(data)


def describe(value: object) -> str:
    if isinstance(value, np.ndarray) and value.shape:
        return f"an array of shape {value.shape}"
    if isinstance(value, np.generic) and not isinstance(value, np.void):
        value = value.item()
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    return text.brief(value) if isinstance(value, numbers.Number | tuple | None) else f"a {type(value).__name__}"


def _scalar(value: object, ctype: CType, name: str, taker: str) -> bytes:
    if isinstance(value, np.bool_):
        value = int(value)
    if not isinstance(value, numbers.Real) or isinstance(value, np.timedelta64):
        is_array = hasattr(value, "__len__") and not isinstance(value, str)
        fix = f"To pass an array, declare it `__global {ctype.name} *`." if is_array else "Give a real number."
        raise BindingError(f"`{name}` is {describe(value)}, but {taker}.\n{fix}")
    number: float = value  # type: ignore[assignment]
    if is_integer(ctype):
        if not isinstance(value, numbers.Integral) and not (math.isfinite(number) and number == int(number)):
            raise BindingError(
                f"`{name}` is {describe(value)}, but {taker}, and `{ctype.name}` holds whole numbers.\n"
                "Round it first, or declare it `float`."
            )
        number = int(number)
    try:
        if not is_integer(ctype) and math.isinf(float(number)) and number != float(number):
            raise OverflowError
        return struct.pack(FORMATS[ctype.name], number if is_integer(ctype) else float(number))
    except (struct.error, OverflowError):
        info = np.iinfo(ctype.dtype) if is_integer(ctype) else np.finfo(ctype.dtype)
        low, high = (f"{limit}" if is_integer(ctype) else f"{float(limit):.4g}" for limit in (info.min, info.max))
        raise BindingError(
            f"`{name}` is {describe(value)}, but {taker}, and `{ctype.name}` holds {low} to {high}.\n"
            "Declare it with a wider type, or pass a value in that range."
        ) from None


def _sequence(value: object, ctype: CType, name: str, taker: str) -> bytes:
    assert ctype.element is not None
    if isinstance(value, np.void) and (known := layouts.vector_of(value.dtype)):
        value = value.item()[: known[1]]
    elif isinstance(value, complex | np.complexfloating) and ctype.length == 2 and not is_integer(ctype.element):
        value = (value.real, value.imag)
    if not isinstance(value, tuple | list | range | np.ndarray) or len(value) != ctype.length:
        raise BindingError(f"`{name}` is {describe(value)}, but {taker}.\nGive a tuple of {ctype.length} values.")
    parts = [pack(item, ctype.element, f"{name}[{index}]", taker) for index, item in enumerate(value)]
    return b"".join(parts).ljust(ctype.size, b"\0")
