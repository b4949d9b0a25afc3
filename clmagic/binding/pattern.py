"""What a bound launch's arguments looked like, so that others like them need no binding."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clmagic.binding import values
from clmagic.binding.arrays import ClArrayArgument, NewArray, NumpyArgument
from clmagic.binding.request import Binding
from clmagic.memory.operand import HostOperand, IdleOperand, Operand
from clmagic.memory.storage import Holder, storage_of
from clmagic.runtime.session import Session

_NUMBERS = frozenset({int, float, bool, *(np.dtype(code).type for code in "bBhHiIlLqQefd")})


class _Array(NamedTuple):
    position: int
    dtype: np.dtype
    shape: tuple[int, ...]
    written: bool


def _host_array(value: object) -> np.ndarray | None:
    """The host array of a new output, or of a ClArray that no transfer is using. None for anything else."""
    if type(value) is NewArray:
        return value.array
    if not isinstance(value, Holder) or (storage := storage_of(value)).released or storage.transfers.tasks:
        return None
    return storage.array


class Pattern:
    """The kinds, dtypes and shapes of one kernel's arguments, in the order of its parameters."""

    def __init__(self, binding: Binding) -> None:
        step, given = binding.plan.steps[0], binding.calls[0].values
        self._arity = len(step.args)
        self._numbers: list[tuple[int, Any]] = []
        self._fixed: list[tuple[int, Any]] = []  # The sizes of local memory and the null pointers, which must recur.
        self._arrays: list[_Array] = []
        for index, (param, arg) in enumerate(zip(step.known.params, step.args, strict=True)):
            if arg.kind == "value":
                self._numbers.append((index, struct.Struct(values.FORMATS[param.ctype.name]).pack))
            elif arg.kind == "array":
                bound: Any = binding.arrays[arg.value]
                self._arrays.append(_Array(index, bound.array.dtype, bound.array.shape, bound.written))
            else:
                self._fixed.append((index, given[arg.name]))

    @classmethod
    def of(cls, binding: Binding) -> Pattern | None:
        """None unless it is one kernel, run once, on numbers and on distinct arrays that need no conversion."""
        plan, given = binding.plan, binding.calls[0].values
        if len(plan.running) != 1 or plan.repeat > 1 or plan.swap or plan.parts or plan.prints or binding.options.check:
            return None
        args = plan.steps[0].args
        are_numbers_or_arrays = [
            arg.kind in ("array", "null") or (arg.kind in ("value", "local") and type(given[arg.name]) in _NUMBERS)
            for arg in args
        ]
        are_used_as_given = [
            isinstance(each, NumpyArgument)
            and (isinstance(each, ClArrayArgument) or type(each.value) in (np.ndarray, NewArray))
            and (each.layout.as_is and not each.private and each.array.flags.c_contiguous)
            for each in binding.arrays
        ]
        distinct = sum(arg.kind == "array" for arg in args) == len(binding.arrays)
        return cls(binding) if distinct and all(are_numbers_or_arrays) and all(are_used_as_given) else None

    def scalars(self, args: Sequence[Any]) -> tuple[Any, ...] | None:
        """Return the flat tuple (index, bytes, index, bytes, ...) of the scalars.

        It is None unless all are numbers that fit, and the local sizes and null pointers are as they were.
        """
        if len(args) != self._arity:
            return None
        found: tuple[Any, ...] = ()
        try:
            for index, pack in self._numbers:
                if type(args[index]) not in _NUMBERS:
                    return None
                found += index, pack(args[index])
        except (struct.error, OverflowError):
            return None
        for index, value in self._fixed:
            if type(args[index]) is not type(value) or args[index] != value:
                return None
        return found

    def idle_operands(self, args: Sequence[Any], session: Session) -> list[Operand] | None:
        """Return the operands if all are distinct ClArrays like the bound launch's, and already on the device.

        Unlike `match`, it does not look at their host memory, which a DeviceArray would first have to reserve.
        """
        operands: dict[object, Operand] = {}
        for index, dtype, shape, written in self._arrays:
            if not isinstance(array := args[index], Holder):
                return None
            storage = storage_of(array)
            buffer = storage.idle_buffer(session, written)
            if buffer is None or storage.mirror in operands or array.shape != shape or array.dtype != dtype:
                return None
            operands[storage.mirror] = IdleOperand(storage.mirror, buffer)
        return list(operands.values())

    def match(self, args: Sequence[Any]) -> list[np.ndarray] | None:
        """Return None if the arrays overlap or are unlike the bound launch's.

        Otherwise return the host memory that the launch writes, which may be an empty list.
        """
        read: list[np.ndarray] = []
        changed: list[np.ndarray] = []
        for index, dtype, shape, written in self._arrays:
            array = args[index]
            if type(array) is not np.ndarray and (array := _host_array(array)) is None:
                return None
            flags = array.flags
            if (
                array.dtype != dtype
                or array.shape != shape
                or not flags.c_contiguous
                or (written and not flags.writeable)
            ):
                return None
            for other in changed + read if written else changed:
                if np.may_share_memory(array, other):
                    return None
            (changed if written else read).append(array)
        return changed

    def operands(self, args: Sequence[Any]) -> list[Operand]:
        """The operands of arguments that `match`."""
        return [
            HostOperand(args[index], written)
            if type(args[index]) is np.ndarray
            else HostOperand(args[index].array, written, blank=True)
            if type(args[index]) is NewArray
            else storage_of(args[index]).operand(written)
            for index, _, _, written in self._arrays
        ]
