"""The arrays of one launch: which arguments are the same array, and the slot and operand of each."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from clmagic.binding import foreign
from clmagic.binding.layouts import Layout
from clmagic.compiler.signature import Param
from clmagic.errors import BindingError
from clmagic.memory import host
from clmagic.memory.operand import Foreign, Operand
from clmagic.memory.storage import Holder, Storage
from clmagic.plan.plan import Slot


@dataclass
class Fresh:
    """A new zeroed output, which need not be sent to a device."""

    array: np.ndarray
    per_item: int | None = None
    normalized: bool = False


class Entry:
    """One array. It is `written` if the device may change it, and `private` if the user must not see that."""

    __slots__ = (
        "align",
        "array",
        "blank",
        "itemsize",
        "layout",
        "memory",
        "name",
        "per_item",
        "private",
        "storage",
        "value",
        "written",
    )

    def __init__(self, name: str, value: Any, written: bool, private: bool) -> None:
        self.name, self.value, self.written, self.private = name, value, written, private
        self.array: Any = None
        self.layout: Any = None
        self.storage: Storage | None = None
        self.memory: Any = None  # of a pyopencl object
        self.per_item: int | None = None
        self.blank = False
        self.itemsize = self.align = 1

    @property
    def returns(self) -> bool:
        return self.written and not self.private

    @property
    def nbytes(self) -> int:
        if self.layout is None:
            _, start, stop = foreign.extent(self.value)
            return stop - start
        view, padding = self.layout.view, len(self.layout.padding)
        count = view.size + (view.size // view.shape[-1] * padding if padding else 0)
        return int(count * self.layout.dtype.itemsize)

    def slot(self, across: int | None) -> Slot:
        """`across` is the work-items for one step of the last dimension, if the launch is divided."""
        stride = None
        if across and self.per_item:
            elements = self.layout.view.size // max(self.array.size, 1) * self.per_item * across
            stride = elements * self.nbytes // max(self.layout.view.size, 1)
        return Slot(self.name, self.nbytes, self.itemsize, self.align, self.written, stride)

    def operand(self) -> Operand:
        if self.layout is None:
            return Foreign(self.memory)
        layout, storage = self.layout, self.storage
        if storage is None:
            return self._packed(layout)
        if layout.as_is and not self.private:
            return storage.operand(self.written)
        # The device needs other bytes than the ClArray holds, so they pass through the host.
        outer = storage.operand(self.returns)
        values = outer.peek().copy().view(self.array.dtype).reshape(self.array.shape)
        inner = self._packed(layout.of(values))
        inner.after += [
            functools.partial(outer.commit, host.as_bytes(values) if self.returns else None),
            outer.finish,
        ]
        return inner

    def _packed(self, layout: Layout) -> Operand:
        packed = layout.pack()
        data = host.as_bytes(packed)
        is_copy = not (layout.as_is and layout.view.flags.c_contiguous)
        if self.private and not is_copy:
            return Operand.copy_of(data)
        operand = Operand.on(data, self.returns, self.blank and not is_copy)
        if is_copy and self.returns:
            operand.after.append(functools.partial(layout.unpack, packed))
        return operand


def entry_for(value: Any, param: Param, taker: str, written: bool, private: bool) -> Entry:
    """An entry with its NumPy array, and as yet no layout."""
    name = param.name
    entry = Entry(name, value, written, private)
    if type(value) is np.ndarray:
        entry.array = value
    elif isinstance(value, Holder):
        entry.storage = value._storage
        entry.array, entry.per_item = value._storage.array, value._storage.per_item
    elif isinstance(value, Fresh):
        entry.array, entry.per_item, entry.blank = value.array, value.per_item, True
    elif isinstance(value, np.ndarray):
        if type(value).__module__.startswith("numpy.ma"):
            raise BindingError(
                f"`{name}` is a masked array, and a kernel would not see the mask. Pass `{name}.filled(0)`."
            )
        entry.array = np.asarray(value)
    else:
        entry.array = _as_input(value, name, taker, entry.returns)
    if entry.returns:
        array, stays = entry.array, entry.storage is not None and not entry.storage.copy_out
        if not array.flags.writeable and not stays:
            raise BindingError(
                f"`{name}` is read-only, but {taker}.\nDeclare it `const`, or pass a copy:  {name} = {name}.copy()"
            )
        if not array.flags.c_contiguous and _overlaps_itself(array):
            raise BindingError(f"Elements of `{name}` share memory with each other, but {taker}. Pass `{name}.copy()`.")
    return entry


def _as_input(value: Any, name: str, taker: str, returns: bool) -> np.ndarray:
    kind = type(value).__name__
    is_buffer = isinstance(value, bytes | bytearray | memoryview) or hasattr(value, "buffer_info")
    if isinstance(value, np.generic) or not (
        is_buffer or isinstance(value, list | tuple | range) or hasattr(value, "__array__")
    ):
        fix = "Give a NumPy array."
        if np.isscalar(value) and kind != "str":
            fix = "Give an array, or declare it without the `*`."
            fix = f"A result needs an array, even of one element, such as `-o {name}[1]` makes." if returns else fix
        raise BindingError(f"`{name}` is {'None' if value is None else f'of type {kind}'}, but {taker}.\n{fix}")
    if returns:
        raise BindingError(
            f"`{name}` is a {kind}, which cannot receive results, but {taker}.\n"
            f"Make it an array:  {name} = np.array({name})\nIf the kernel only reads it, declare it `const`."
        )
    try:
        return np.asarray(memoryview(value) if is_buffer else value)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise BindingError(
            f"`{name}` is a {kind} that NumPy cannot make an array of ({error}). Give a NumPy array."
        ) from None


def _overlaps_itself(array: np.ndarray) -> bool:
    reach = array.itemsize
    for stride, length in sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1):
        if stride < reach:
            offsets = sum(np.ix_(*(np.arange(n) * s for s, n in zip(array.strides, array.shape, strict=True))))
            return bool((np.diff(np.sort(offsets, axis=None)) < array.itemsize).any())
        reach += stride * (length - 1)
    return False


def merge(entries: list[Entry], new: Entry) -> int:
    """Add `new`, or fold it into an entry for the same array. Returns its index."""
    for index, old in enumerate(entries):
        if old.private or new.private:
            relation = (
                "same" if old.private and new.private and old.name == new.name and old.value is new.value else None
            )
        else:
            relation = _relation(old, new)
        if relation == "same" and (old.layout is None or old.layout.recipe == new.layout.recipe):
            if new.written and not old.written:
                old.array, old.layout = new.array, new.layout
            old.written |= new.written
            old.align = max(old.align, new.align)
            old.storage = old.storage or new.storage
            old.per_item = old.per_item or new.per_item
            return index
        if relation and (old.written or new.written):
            raise _overlap(old, new)
    entries.append(new)
    return len(entries) - 1


def check_overlaps(entries: list[Entry]) -> None:
    """An array that overlaps another harmlessly may since have become written, under a second name."""
    for index, one in enumerate(entries):
        for other in entries[:index]:
            if (one.written or other.written) and not (one.private or other.private) and _relation(one, other):
                raise _overlap(other, one)


def _overlap(one: Entry, other: Entry) -> BindingError:
    return BindingError(
        f"`{one.name}` and `{other.name}` overlap in memory without being the same array, and "
        f"`{(one if one.written else other).name}` is written.\nPass a copy of the one that is only read, or "
        "one array and an index."
    )


def _relation(one: Entry, other: Entry) -> str | None:
    """ "same", "overlap", or None for arrays that have nothing in common."""
    if one.layout is None or other.layout is None:
        if one.layout is not None or other.layout is not None:
            return None
        (buffer, start, stop), second = foreign.extent(one.value), foreign.extent(other.value)
        if (buffer, start, stop) == second:
            return "same"
        return "overlap" if buffer == second[0] and start < second[2] and second[1] < stop else None
    a, b = one.array, other.array
    if one.storage is not None and one.storage is other.storage:
        return "same"
    if a is not b:
        if not np.may_share_memory(a, b):
            return None
        in_order = a.flags.c_contiguous and b.flags.c_contiguous and a.size == b.size
        if not (
            host.address(a) == host.address(b)
            and a.dtype == b.dtype
            and (in_order or (a.shape, a.strides) == (b.shape, b.strides))
        ):
            try:
                return "overlap" if np.shares_memory(a, b, max_work=100_000) else None  # type: ignore[arg-type]
            except RuntimeError:  # TooHardError, whose module differs between versions of NumPy
                return "overlap"
    # A ClArray that moves on every launch is as good as the array that it wraps.
    plain = all(s is None or (not s.fast and s.copy_in and s.copy_out) for s in (one.storage, other.storage))
    return "same" if plain and (one.storage is None or other.storage is None) else "overlap"
