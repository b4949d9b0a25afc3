"""Wraps each kind of array that a launch can take, and finds the arguments that are the same array or overlap."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from clmagic.binding import exchange, foreign, layouts
from clmagic.binding.layouts import Layout
from clmagic.errors import BindingError
from clmagic.language.facts import Param
from clmagic.memory import host
from clmagic.memory.operand import BufferOperand, HostOperand, Operand
from clmagic.memory.storage import Holder, storage_of
from clmagic.memory.views import Excerpt
from clmagic.plan.plan import Slot
from clmagic.runtime import opencl
from clmagic.runtime.session import Session


@dataclass
class NewArray:
    """This is a new zeroed output, which need not be sent to a device."""

    array: np.ndarray
    per_item: int | None = None
    normalized: bool = False


class ArrayArgument:
    """An array is `written` if the device may change it, and `private` if the user must not see that change."""

    per_item: int | None = None
    blank = is_pyopencl_image = False
    itemsize = align = 1

    def __init__(self, name: str, value: Any, written: bool, private: bool = False) -> None:
        self.name, self.value, self.written, self.private = name, value, written, private

    @property
    def returns(self) -> bool:
        return self.written and not self.private

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

    def slot(self, across: int | None) -> Slot:
        """Describe it for the Plan. In a divided launch, `across` work-items make one step of the last dimension."""
        return Slot(self.name, self.nbytes, self.itemsize, self.align, self.written)

    def operand(self) -> Operand:
        raise NotImplementedError


class PyopenclArgument(ArrayArgument):
    """This is a pyopencl Array, Buffer or Image, which is passed as it is."""

    def __init__(self, value: Any, param: Param, taker: str, written: bool, session: Session) -> None:
        super().__init__(param.name, value, written)
        self._memory, self._session = foreign.memory_of(value, param, taker, session), session
        self.is_pyopencl_image = param.kind == "image"
        self.itemsize = max(param.ctype.size, 1)

    @property
    def nbytes(self) -> int:
        _, start, stop = foreign.extent(self.value)
        return stop - start

    def slot(self, across: int | None) -> Slot:
        slot = super().slot(across)
        if not self.is_pyopencl_image:
            return slot
        form = self.value.format
        return slot._replace(image=(*opencl.region_of(self.value), form.channel_order, form.channel_data_type))

    def operand(self) -> Operand:
        return BufferOperand(self._memory, self.nbytes, self._session)


class NumpyArgument(ArrayArgument):
    """This is host memory, seen as `array`. The device gets it in `layout`, which the binder sets."""

    layout: Layout

    def __init__(self, name: str, value: Any, written: bool, private: bool, array: np.ndarray) -> None:
        super().__init__(name, value, written, private)
        self.array = array

    @property
    def nbytes(self) -> int:
        view, padding = self.layout.view, len(self.layout.padding)
        count = view.size + (view.size // view.shape[-1] * padding if padding else 0)
        return int(count * self.layout.dtype.itemsize)

    def slot(self, across: int | None) -> Slot:
        nbytes, stride = self.nbytes, None
        if across and self.per_item:
            elements = self.layout.view.size // max(self.array.size, 1) * self.per_item * across
            stride = elements * nbytes // max(self.layout.view.size, 1)
        return Slot(self.name, nbytes, self.itemsize, self.align, self.written, stride, self.array.shape, self.blank)

    def values(self) -> np.ndarray:
        """Return the values that a kernel would see."""
        return self.array

    def operand(self) -> Operand:
        return self._packed(self.layout)

    def _packed(self, layout: Layout) -> Operand:
        packed = layout.pack()
        is_copy = not (layout.as_is and layout.view.flags.c_contiguous)
        operand = HostOperand(packed, self.returns, self.blank and not is_copy, self.private and not is_copy)
        if is_copy and self.returns:
            operand.after = [functools.partial(layout.unpack, packed)]
        return operand


class ClArrayArgument(NumpyArgument):
    def __init__(self, name: str, value: Holder, written: bool, private: bool) -> None:
        self.storage = storage_of(value)
        super().__init__(name, value, written, private, self.storage.array)
        self.per_item = self.storage.per_item

    def values(self) -> np.ndarray:
        return self.storage.peek()

    def operand(self) -> Operand:
        if self.layout.as_is and not self.private:
            return self.storage.operand(self.written)
        # The device needs other bytes than the ClArray holds, so they pass through the host.
        outer = self.storage.operand(self.returns)
        values = outer.peek().copy().view(self.array.dtype).reshape(self.array.shape)
        inner = self._packed(self.layout.of(values))
        commit = functools.partial(outer.commit, host.as_bytes(values) if self.returns else None)
        inner.after = [*inner.after, commit, outer.finish]
        return inner


def argument_for(value: Any, param: Param, taker: str, written: bool, private: bool) -> NumpyArgument:
    """Wrap a value, or refuse it if it cannot receive the results. The caller then sets its layout."""
    name, stays = param.name, False
    if isinstance(value, Holder):
        found: NumpyArgument = ClArrayArgument(name, value, written, private)
        stays = not storage_of(value).copy_out
    elif isinstance(value, NewArray):
        found = NumpyArgument(name, value, written, private, value.array)
        found.per_item, found.blank = value.per_item, True
    else:
        array = value if type(value) is np.ndarray else _as_numpy(value, param, taker, written and not private)
        found = NumpyArgument(name, value, written, private, array)
    if found.returns and not found.array.flags.writeable and not stays:
        if isinstance(value, Excerpt):
            raise BindingError(
                f"`{name}` is a slice of a fast ClArray, so it is a copy that cannot receive results, but {taker}.\n"
                "Pass the whole ClArray, with an `offset` or an index for the kernel to start from."
            )
        copying = f"To receive results, pass a copy:  {name} = {name}.copy()"
        raise BindingError(f"`{name}` is read-only, but {taker}.\n{layouts.if_only_read(name)}. {copying}")
    if found.returns and not found.array.flags.c_contiguous and _overlaps_itself(found.array):
        raise BindingError(f"Elements of `{name}` share memory with each other, but {taker}. Pass `{name}.copy()`.")
    return found


def _as_numpy(value: Any, param: Param, taker: str, returns: bool) -> np.ndarray:
    name, kind = param.name, type(value).__name__
    if isinstance(value, np.ndarray):
        if type(value).__module__.startswith("numpy.ma"):
            raise BindingError(
                f"`{name}` is a masked array, and a kernel would not see the mask. Pass `{name}.filled(0)`."
            )
        return np.asarray(value)
    is_buffer = isinstance(value, bytes | bytearray | memoryview) or hasattr(value, "buffer_info")
    if not (is_buffer or isinstance(value, list | tuple | range) or exchange.is_array(value)):
        fix = "Give a NumPy array."
        if np.isscalar(value) and kind != "str":
            fix = "Give an array, or declare it without the `*`."
            fix = f"A result needs an array, even of one element, such as `-o {name}[1]` makes." if returns else fix
        raise BindingError(f"`{name}` is {'None' if value is None else f'of type {kind}'}, but {taker}.\n{fix}")
    try:
        array = np.asarray(memoryview(value)) if is_buffer else exchange.as_numpy(value)
    except exchange.REFUSALS as error:
        raise BindingError(
            f"`{name}` is a {kind} that NumPy cannot make an array of ({error}). Give a NumPy array."
        ) from None
    leaf = param.ctype.leaf
    if (
        is_buffer
        and array.itemsize == 1
        and not hasattr(value, "buffer_info")
        and leaf.size > 1
        and leaf.dtype is not None
    ):
        raise BindingError(
            f"`{name}` is {kind}, whose bytes could mean any numbers, but {taker}.\n"
            f"Say what they hold:  {name} = np.frombuffer({name}, {layouts.dtype_code(leaf.dtype)})"
        )
    # Another library's array can receive results if it lends NumPy its own memory.
    if returns and (
        not exchange.is_array(value)
        or not array.flags.writeable
        or (array.size and not np.may_share_memory(array, exchange.as_numpy(value)))
    ):
        raise BindingError(
            f"`{name}` is a {kind}, which cannot receive results, but {taker}.\n"
            f"Make it an array:  {name} = np.array({name})\n{layouts.if_only_read(name)}."
        )
    return array


def _overlaps_itself(array: np.ndarray) -> bool:
    reach = array.itemsize
    for stride, length in sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1):
        if stride < reach:
            offsets = sum(np.ix_(*(np.arange(n) * s for s, n in zip(array.strides, array.shape, strict=True))))
            return bool((np.diff(np.sort(offsets, axis=None)) < array.itemsize).any())
        reach += stride * (length - 1)
    return False


def merge(arrays: list[ArrayArgument], new: ArrayArgument) -> int:
    """Add `new`, or fold it into the argument that is the same array. Returns its index."""
    for index, old in enumerate(arrays):
        if old.private or new.private:
            is_same = old.private and new.private and old.name == new.name and old.value is new.value
            relation = "same" if is_same else None
        else:
            relation = _relation(old, new)
        if not relation:
            continue
        recipes = [each.layout.recipe for each in (old, new) if isinstance(each, NumpyArgument)]
        if relation == "same" and recipes[:1] == recipes[1:]:
            # A ClArray, or else the written argument, stands for both.
            kept = max(old, new, key=lambda each: (isinstance(each, ClArrayArgument), each.written))
            kept.name, kept.blank, kept.per_item = old.name, old.blank, old.per_item or new.per_item
            kept.written, kept.align = old.written or new.written, max(old.align, new.align)
            arrays[index] = kept
            return index
        if old.written or new.written:
            raise _overlap(old, new)
    arrays.append(new)
    return len(arrays) - 1


def check_overlaps(arrays: list[ArrayArgument]) -> None:
    """An array that overlaps another harmlessly may since have become written, under a second name."""
    for index, one in enumerate(arrays):
        for other in arrays[:index]:
            if (one.written or other.written) and not (one.private or other.private) and _relation(one, other):
                raise _overlap(other, one)


def _overlap(one: ArrayArgument, other: ArrayArgument) -> BindingError:
    return BindingError(
        f"`{one.name}` and `{other.name}` overlap in memory without being the same array, and "
        f"`{(one if one.written else other).name}` is written.\nPass a copy of the one that is only read, or "
        "one array and an index."
    )


def _relation(one: ArrayArgument, other: ArrayArgument) -> str | None:
    """Return "same" or "overlap", or None for arrays that share no memory."""
    if not (isinstance(one, NumpyArgument) and isinstance(other, NumpyArgument)):
        if isinstance(one, NumpyArgument) or isinstance(other, NumpyArgument):
            return None
        (buffer, start, stop), second = foreign.extent(one.value), foreign.extent(other.value)
        if (buffer, start, stop) == second:
            return "same"
        return "overlap" if buffer == second[0] and start < second[2] and second[1] < stop else None
    a, b = one.array, other.array
    held = [each.storage for each in (one, other) if isinstance(each, ClArrayArgument)]
    if len(held) == 2 and held[0] is held[1]:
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
            except RuntimeError:  # This is TooHardError, whose module differs between versions of NumPy.
                return "overlap"
    # A ClArray that moves on every launch is as good as the array that it wraps.
    return "same" if len(held) < 2 and all(not s.fast and s.copy_in and s.copy_out for s in held) else "overlap"
