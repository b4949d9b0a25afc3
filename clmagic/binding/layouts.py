"""Converts a NumPy array to the bytes that a pointer parameter expects, and converts the results back."""

from __future__ import annotations

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np
from pyopencl import cltypes

from clmagic import text
from clmagic.compiler.ctype import CType, builtin
from clmagic.errors import BindingError


@dataclass
class Layout:
    """`view` is the user's array, seen as plain numbers. The device gets it as `dtype`, and with its last
    axis filled up by `padding`. `note` tells of a conversion.
    """

    view: np.ndarray
    dtype: np.dtype
    padding: tuple[float, ...] = ()
    note: str = ""
    struct: CType | None = None

    @property
    def as_is(self) -> bool:
        """Whether the array's own values, in order, are the right bytes."""
        return self.view.dtype == self.dtype and not self.padding

    @property
    def recipe(self) -> object:
        """This is equal for two layouts that make the same bytes of one array."""
        return None if self.as_is else (self.dtype, self.padding)

    def of(self, values: np.ndarray) -> Layout:
        """Return the same layout, for a copy of the user's array."""
        view = components(values) if self.view.ndim > values.ndim else values
        return dataclasses.replace(self, view=view.view(self.view.dtype).reshape(self.view.shape))

    def pack(self) -> np.ndarray:
        """Return a C-contiguous array for the device, which is the user's own memory if that will do."""
        if self.as_is:
            return np.ascontiguousarray(self.view)
        if self.struct:
            packed = np.zeros(self.view.shape, self.dtype)
            for mine, theirs in _leaves(packed, self.view, self.struct):
                mine[...] = theirs
            return packed
        if not self.padding:
            return self.view.astype(self.dtype, order="C")
        *outer, width = self.view.shape
        packed = np.empty((*outer, width + len(self.padding)), self.dtype)
        packed[..., :width] = self.view
        packed[..., width:] = self.padding
        return packed

    def unpack(self, packed: np.ndarray) -> None:
        if self.struct:
            for mine, theirs in _leaves(packed, self.view, self.struct):
                theirs[...] = mine
        else:
            self.view[...] = packed[..., : -len(self.padding)] if self.padding else packed.reshape(self.view.shape)


def vector_of(dtype: np.dtype) -> tuple[np.dtype, int] | None:
    """Return the scalar dtype and length of one of pyopencl's vector dtypes."""
    known = cltypes.vec_type_to_scalar_and_count.get(dtype) if dtype.names else None
    return known and (np.dtype(known[0]), known[1])


def components(array: np.ndarray) -> np.ndarray:
    """Return a view with a last axis in place of a vector or complex dtype."""
    if known := vector_of(array.dtype):
        return array[..., None].view(known[0])[..., : known[1]]
    if array.dtype.kind == "c":
        return array[..., None].view(array.real.dtype)
    return array


def as_pair(ctype: CType) -> CType:
    """If a struct is a complex number, as pyopencl's `cfloat_t` is, return the vector type with its layout."""
    parts = {name: (offset, inner.name) for name, offset, inner in ctype.fields}
    for scalar, size in (("float", 4), ("double", 8)):
        if (parts.get("real"), parts.get("imag"), ctype.size) == ((0, scalar), (size, scalar), 2 * size):
            return builtin(f"{scalar}2") or ctype
    return ctype


def if_only_read(name: str) -> str:
    return f"If the kernel only reads it, declare it `const`, or give `-i {name}` (`inputs=` in Python)"


def dtype_code(dtype: np.dtype) -> str:
    """Return the Python expression for a dtype."""
    return f"np.{dtype!r}" if dtype.names else f"np.{dtype.name}"


def fit(array: np.ndarray, ctype: CType, name: str, taker: str, written: bool) -> Layout:
    """Return the layout, or refuse the array. `taker` is a phrase such as "`add` writes it as `__global float *c`"."""
    if ctype.kind == "void" and not array.dtype.hasobject:
        return Layout(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="))
    if array.dtype.kind == "c":
        ctype = as_pair(ctype)
    leaf = ctype.leaf
    if leaf.dtype is None:
        raise BindingError(
            f"{taker}, and NumPy has no dtype for that type. Pass a pyopencl Buffer, or change the type."
        )
    view = array
    padding: tuple[int, ...] = ()
    if ctype.element:
        view, padding = _shaped(array, ctype, name, taker)
    if leaf.kind != "scalar":
        _refuse_raw(view, leaf, name, taker)
        _check_fields(view.dtype, leaf, name, taker)
        return Layout(view, leaf.dtype, struct=leaf)
    if view.dtype.kind == "b" and leaf.size == 1 and not written and not padding:
        view = view.view(leaf.dtype)
    is_flag = view.dtype.kind == "b" and leaf.size == 1
    note = "" if is_flag else convert(view, leaf.dtype, name, taker, written, array.dtype)
    return Layout(view, leaf.dtype, padding, note)


def _shaped(array: np.ndarray, ctype: CType, name: str, taker: str) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return the view and padding for vectors, and for pointers to arrays."""
    assert ctype.field_dtype is not None
    shape, view = ctype.field_dtype.shape, components(array)
    if ctype.kind == "vector" and ctype.length == 3:
        if view.shape[-1:] in ((3,), (4,)):
            return view, (0,) * (4 - view.shape[-1])
        fix = f"Give it a last axis of 3:  {name}.reshape(-1, 3)"
    elif view.shape[-len(shape) :] == shape or (
        view is array and array.ndim == 1 and not array.size % math.prod(shape)
    ):
        return view, ()
    else:
        fix = f"Give it a last axis of {text.extent(shape)}, or make it flat, of a multiple of {math.prod(shape)}."
    raise BindingError(f"`{name}` is {dtype_name(array.dtype)} of shape {array.shape}, but {taker}.\n{fix}")


@functools.lru_cache(maxsize=64)
def dtype_name(dtype: np.dtype) -> str:
    if known := vector_of(dtype):
        return f"{known[0].name}x{known[1]}"
    return f"struct of {len(dtype.names)} fields" if dtype.names else dtype.name


def convert(view: np.ndarray, target: np.dtype, name: str, taker: str, written: bool, shown: np.dtype) -> str:
    """Refuse `view` if its values cannot become `target`. Returns a note if they will be converted."""
    have = view.dtype
    if (have.kind, have.itemsize) == (target.kind, target.itemsize):
        return ""
    wanted = f"complex{target.itemsize * 16}" if shown.kind == "c" and have.kind == target.kind == "f" else target.name
    problem = f"`{name}` is {dtype_name(shown)}, but {taker} ({wanted})."
    astype = f"{name} = {name}.astype(np.{wanted})"
    if have.kind not in "biuf":
        pairs = f"Declare it `{'double2' if have.itemsize == 16 else 'float2'} *`, or pass `{name}.real`."
        raise BindingError(
            f"{problem}\n{pairs if have.kind == 'c' else f'Give an array of numbers of dtype {target}.'}"
        )
    allowed = target.kind == "f" or have.kind != "f" or not view.size
    if have.itemsize == 1 and have.kind in "iu" and _holds_other_bytes(view, target, written):
        raise BindingError(f"{problem}\nTo use the same bytes:  {name} = {name}.view(np.{wanted})")
    if written:
        hint = f"\n{if_only_read(name)}, and it is converted for you." if allowed else ""
        raise BindingError(f"{problem}\nConvert it first:  {astype}{hint}")
    if not allowed:
        raise BindingError(f"{problem}\nFloats are not turned into integers unasked. To drop the fractions:  {astype}")
    if view.size and have.kind != "b" and not np.can_cast(have, target):
        _check_range(view, target, problem)
    return f"`{name}` was converted from {shown.name} to {wanted}."


def _holds_other_bytes(view: np.ndarray, target: np.dtype, written: bool) -> bool:
    """Whether an array of bytes seems to be the raw memory of `target` values, rather than small numbers."""
    owner = view.base if isinstance(view.base, np.ndarray) else view
    is_raw = owner.base is not None and not isinstance(owner.base, np.ndarray) and not view.size % target.itemsize
    return (owner.dtype == target and target.itemsize > 1) or (written and (target.itemsize == 1 or is_raw))


def _refuse_raw(view: np.ndarray, ctype: CType, name: str, taker: str) -> None:
    """Refuse flat numbers, bytes or unnamed fields that have the struct's layout, and suggest the view they need."""
    assert ctype.dtype is not None
    have, want = view.dtype, ctype.dtype
    if have.names:
        unnamed = have.names == tuple(f"f{number}" for number in range(len(have.names))) != want.names
        fields = [[each[:2] for each in (dtype.fields or {}).values()] for dtype in (have, want)]
        fits = unnamed and have.itemsize == want.itemsize and fields[0] == fields[1]
    else:
        leaves = {mine.dtype for mine, _ in _leaves(np.empty(0, want), np.empty(0, want), ctype)}
        fits = (have.itemsize == 1 or have.kind == "V" or leaves == {have}) and not view.nbytes % want.itemsize
    if fits:
        flat = ".ravel()" if view.ndim > 1 and not have.names else ""
        raise BindingError(
            f"`{name}` is {dtype_name(have)}, but {taker}, a struct of {text.names(want.names or ())}.\n"
            f"To use the same bytes:  {name} = {name}{flat}.view({dtype_code(want)})"
        )


def check_copy(values: np.ndarray, target: np.dtype, what: str) -> None:
    """Refuse a host-side copy that would change the values, by the rule for inputs."""
    if values.dtype == target or not values.size:
        return
    problem = f"`{what}` would copy {dtype_name(values.dtype)} into {dtype_name(target)}."
    if not np.can_cast(values.dtype, target, "same_kind") and not (values.dtype.kind in "iu" and target.kind in "iu"):
        raise BindingError(f"{problem}\nConvert the values first, with `.astype`.")
    if values.dtype.kind in "iuf" and target.kind in "iuf":
        _check_range(values, target, problem)


def _check_range(view: np.ndarray, target: np.dtype, problem: str) -> None:
    if target.kind == "f":
        limit = float(np.finfo(target).max)
        low, high = -limit, limit
    else:
        low, high = (0, 1) if target.kind == "b" else (int(np.iinfo(target).min), int(np.iinfo(target).max))
    least, most = view.min().item(), view.max().item()
    if view.dtype.kind == "f" and not (math.isfinite(least) and math.isfinite(most)):
        finite = view[np.isfinite(view)]
        least, most = finite.min(initial=0).item(), finite.max(initial=0).item()
    if least < low or most > high:
        lacks_only_the_sign = (view.dtype.kind, target.kind) == ("u", "i") and view.itemsize == target.itemsize
        fix = "Declare it unsigned." if lacks_only_the_sign else "Declare a wider type, or clip the values."
        raise BindingError(
            f"{problem}\nIt holds {most if most > high else least}, and {target} takes {low:.10g} to {high:.10g}. {fix}"
        )


def _field(array: np.ndarray, name: str, ctype: CType) -> np.ndarray:
    """Return a struct's field as plain numbers, without the padding of a 3-vector."""
    values = components(array[name]) if ctype.element else array[name]
    inner = ctype
    while inner.kind == "array" and inner.element:
        inner = inner.element
    return values[..., :3] if inner.kind == "vector" and inner.length == 3 and values.shape[-1:] == (4,) else values


def _leaves(mine: np.ndarray, theirs: np.ndarray, ctype: CType) -> list[tuple[np.ndarray, np.ndarray]]:
    pairs = []
    for name, _, inner in ctype.fields:
        pair = _field(mine, name, inner), _field(theirs, name, inner)
        pairs += _leaves(*pair, inner.leaf) if inner.leaf.fields else [pair]
    return pairs


def _check_fields(dtype: np.dtype, ctype: CType, name: str, taker: str, path: str = "") -> None:
    if dtype == ctype.dtype:
        return
    fix = "`prog.dtype(name)` gives the struct's dtype, where `prog` is the Program (`-n prog` keeps a cell's)."
    wanted = [field for field, _, _ in ctype.fields]
    given = [
        field
        for field in dtype.names or ()
        if dtype[field].kind != "V" or dtype[field].base.names or dtype[field].shape
    ]
    if sorted(given) != sorted(wanted):
        has = f"has the fields {text.names(given)}" if given else f"is {dtype.name}"
        raise BindingError(f"`{name}{path}` {has}, but {taker}, where it has the fields {text.names(wanted)}.\n{fix}")
    if ctype.kind == "union":
        raise BindingError(f"`{name}{path}` is not laid out as the union that the kernel declares.\n{fix}")
    mine, theirs = np.empty(0, ctype.dtype), np.empty(0, dtype)
    for field, _, inner in ctype.fields:
        want, have = _field(mine, field, inner), _field(theirs, field, inner)
        same_type = (have.dtype.kind, have.dtype.itemsize) == (want.dtype.kind, want.dtype.itemsize)
        same_type |= have.dtype.kind == "b" and want.dtype.itemsize == 1
        if have.shape != want.shape or not (same_type or inner.leaf.fields):
            shown = [f"{dtype_name(a.dtype)}{list(a.shape[1:]) or ''}" for a in (have, want)]
            raise BindingError(
                f"The field `{field}` of `{name}{path}` is {shown[0]}, but {taker}, where it is {shown[1]}.\n{fix}"
            )
        if inner.leaf.fields:
            _check_fields(have.dtype, inner.leaf, name, taker, f"{path}[{field!r}]")
