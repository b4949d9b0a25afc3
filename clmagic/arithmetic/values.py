"""Holds a DeviceArray's values, which are either stored on the device or still a formula of stored ones.

A result stays a formula until it is needed, or until one of its inputs may change. So a whole expression is one
kernel, and its intermediate results never take memory.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pyopencl as cl

from clmagic.arithmetic import formulas
from clmagic.arithmetic.formulas import Formula
from clmagic.arithmetic.kernels import REDUCTION_START, Arguments, Kernels, check_double, long_bytes
from clmagic.memory import host
from clmagic.memory.resident import ResidentStorage
from clmagic.memory.storage import Storage
from clmagic.runtime import stops
from clmagic.runtime.selection import resolve
from clmagic.runtime.session import Session

T = TypeVar("T")
Inputs = tuple[Any, ...]  # For each of a formula's parameters, this has a stored Value or a number's bytes.

_ZERO = long_bytes(0)
_LONGEST = 400  # A formula of more characters than this is computed at once.


class Value:
    """The elements are in C order. `storage` holds them from byte `start` on, or `formula` gives them from `inputs`."""

    __slots__ = (
        "__weakref__",
        "dtype",
        "formula",
        "inputs",
        "is_inlined",
        "is_view",
        "shape",
        "size",
        "start",
        "storage",
    )

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, storage: Any = None, start: int = 0) -> None:
        self.shape, self.dtype, self.size, self.start = shape, dtype, math.prod(shape), start
        self.storage: ResidentStorage = storage
        self.formula: Formula | None = None
        self.inputs: Inputs = ()
        self.is_inlined = False  # Its formula is already a part of another.
        self.is_view = False  # It shares its storage with the Value that it was cut from.

    @property
    def stop(self) -> int:
        return self.start + self.size * self.dtype.itemsize

    def terms(self) -> tuple[Formula, Inputs]:
        """Take it as a part of a larger formula. The second time, this launches a kernel to compute and store it."""
        inputs, formula = self.inputs, self.formula  # In this order, since another thread may clear `formula` first.
        if formula and not self.is_inlined:
            self.is_inlined = True
            return formula, inputs
        return formulas.element(self.dtype), (self.compute() if formula else self,)

    def compute(self) -> Value:
        if self.formula:
            _on_device(self.inputs, self._compute)
        return self

    def _compute(self, session: Session) -> None:
        if self.formula:
            self.storage = _new(session, self.shape, self.formula, self.inputs)
            self.formula, self.inputs = None, ()

    def view(self, shape: tuple[int, ...], first: int = 0) -> Value:
        """Return a view of the same memory, from element `first` on."""
        self.compute()
        view = Value(shape, self.dtype, self.storage, self.start + first * self.dtype.itemsize)
        view.is_view = True
        return view


def deferred(shape: tuple[int, ...], formula: Formula, inputs: Inputs) -> Value:
    """Return a result that is computed when it is needed, or at once if an input could change unnoticed."""
    if formula.needs_double and formula is not formulas.element(formula.dtype):
        check_double(resolve(None)[0])
    value = Value(shape, formula.dtype)
    value.formula, value.inputs = formula, inputs
    can_wait = len(formula.code) < _LONGEST
    for each in inputs:
        if type(each) is Value:
            storage = each.storage
            storage.readers.add(weakref.ref(value, storage.readers.discard))
            can_wait &= storage.can_be_read_later
    return value if can_wait else value.compute()


def zeros(shape: tuple[int, ...], dtype: np.dtype) -> Value:
    shape, dtype = shape + dtype.shape, dtype.base

    def make(session: Session) -> ResidentStorage:
        storage = ResidentStorage(session, shape, dtype)
        if nbytes := storage.mirror.size:
            session.own(Kernels).fill(bytes(math.gcd(nbytes, 16)), _buffer(storage, session), 0, nbytes)
        return storage

    return Value(shape, dtype, _on_device(None, make))


def uploaded(array: np.ndarray) -> Value:
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    session = resolve(None)[0]
    storage = ResidentStorage(session, array.shape, array.dtype)
    with storage.mirror.moving() as transfers:
        storage.mirror.store(session, 0, host.as_bytes(array), transfers)
    return Value(array.shape, array.dtype, storage)


def copied(storage: Storage) -> Value:
    """Copy the values of a fast ClArray on the device."""
    shape, dtype = storage.array.shape, storage.array.dtype
    inputs = (Value(shape, dtype, storage),)
    return Value(shape, dtype, _on_device(inputs, _new, shape, formulas.element(dtype), inputs))


def assign(target: Value, formula: Formula, inputs: Inputs) -> None:
    """Do `target[...] = formula`. As in NumPy, every input is read before the stored `target` is written."""
    storage = target.storage
    if storage.readers:
        storage.serve_readers()  # The formulas that read the old values are computed first.
    for each in inputs:
        if each is not target and type(each) is Value and each.storage is storage and _shifted(each, target):
            return assign(target, *deferred(target.shape, formula, inputs).compute().terms())
    # `x[a:b] += y` ends by assigning the slice to itself.
    is_itself = len(inputs) == 1 and formula is formulas.element(target.dtype) and inputs[0].storage is storage
    if target.size and not (is_itself and inputs[0].start == target.start):
        _on_device((target, *inputs), _assign, target, formula, inputs)
    return None


def _shifted(one: Value, other: Value) -> bool:
    """Whether they overlap without being the same elements."""
    return one.start < other.stop and other.start < one.stop and (one.start, one.stop) != (other.start, other.stop)


def reduced(ufunc: np.ufunc, formula: Formula, inputs: Inputs, count: int) -> Any:
    return _on_device(inputs, _reduce, ufunc, formula, inputs, count)


def running_sums(value: Value, dtype: np.dtype) -> Value:
    formula, inputs = value.terms()
    formula = formulas.cast(formula, dtype)
    if dtype == formulas.FLOAT64:
        check_double(resolve(None)[0])

    def make(session: Session) -> ResidentStorage:
        storage = _new(session, (value.size,), formula, inputs)
        if value.size:
            session.own(Kernels).scan(_buffer(storage, session), dtype, value.size)
        return storage

    return Value((value.size,), dtype, _on_device(inputs, make))


def _on_device(touched: Inputs | None, work: Callable[..., T], *arguments: Any) -> T:
    """Call `work` with the session locked. `touched` has the Values that it uses, or is None if it uses none."""
    for each in touched or ():
        if type(each) is Value and each.storage.transfers.tasks:  # Background transfers may need the lock.
            each.storage.transfers.settle()
    session = resolve(None)[0]
    try:
        with session.lock:
            session.check()
            if touched is not None and session.unverified:  # If a queued launch faults, this must not run.
                session.catch_up()
            return work(session, *arguments)
    except cl.Error as error:
        raise session.explain(error) from None


def _new(session: Session, shape: tuple[int, ...], formula: Formula, inputs: Inputs) -> ResidentStorage:
    storage = ResidentStorage(session, shape, formula.dtype)
    if storage.mirror.size:
        _write(session, formula, _arguments(session, inputs, 0), _buffer(storage, session), 0, math.prod(shape))
    return storage


def _assign(session: Session, target: Value, formula: Formula, inputs: Inputs) -> None:
    storage, arguments = target.storage, _arguments(session, inputs, 0)
    if buffer := storage.idle_buffer(session, written=True):
        _write(session, formula, arguments, buffer, target.start, target.size)
        return
    with stops.only_at_waits():
        operand = storage.operand(written=True)
        operand.wait_for_kernels(but=session)
        try:
            _write(session, formula, arguments, operand.buffer(session, align=1), target.start, target.size)
        except KeyboardInterrupt:  # It came in the wait that follows the command.
            operand.mark_written(session, target.start, target.stop)
            raise
        operand.mark_written(session, target.start, target.stop)
        operand.finish()


def _reduce(session: Session, ufunc: np.ufunc, formula: Formula, inputs: Inputs, count: int) -> Any:
    if not count:
        return ufunc.reduce((), dtype=formula.dtype)
    objects, values, _ = _arguments(session, inputs, REDUCTION_START)
    return session.own(Kernels).reduce(ufunc, formula, objects, values, count)


def _write(session: Session, formula: Formula, arguments: Any, buffer: cl.Buffer, start: int, count: int) -> None:
    """Store the formula's values. A formula that is just one array is a copy, and just one number is a fill."""
    kernels, dtype, (buffers, numbers, index) = session.own(Kernels), formula.dtype, arguments
    has_one_input = index <= 2
    if has_one_input and formula is formulas.element(dtype):
        (_, source), (_, offset) = buffers, numbers
        kernels.copy(source, memoryview(offset).cast("q")[0], buffer, start, count * dtype.itemsize)
    elif has_one_input and formula is formulas.number(dtype):
        _, number, *_ = numbers
        kernels.fill(number, buffer, start, count * dtype.itemsize)
    else:
        kernels.compute(formula, (*buffers, index, buffer), (*numbers, index + 1, long_bytes(start)), count)


def _arguments(session: Session, inputs: Inputs, index: int) -> tuple[Arguments, Arguments, int]:
    """Return the buffers and the numbers for the parameters from `index` on, and the index after them.

    Both are flat tuples, (index, argument, index, argument, ...). An array takes a buffer and then its byte offset.
    """
    objects: Arguments = ()
    values: Arguments = ()
    for each in inputs:
        if type(each) is Value:
            objects += index, each.storage.idle_buffer(session, written=False) or _bring(session, each)
            index, each = index + 1, long_bytes(each.start) if each.start else _ZERO
        values += index, each
        index += 1
    return objects, values, index


def _bring(session: Session, value: Value) -> cl.Buffer:
    """Make a stored value current on a device, and return its buffer."""
    operand = value.storage.operand(written=False)
    operand.wait_for_kernels(but=session)
    with value.storage.mirror.moving() as transfers:
        operand.copy_in(session, value.start, value.stop, transfers)
    operand.finish()
    return operand.buffer(session, align=1)


def _buffer(storage: Storage, session: Session) -> cl.Buffer:
    return storage.mirror.replicas[session].buffer
