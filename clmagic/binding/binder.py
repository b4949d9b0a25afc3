"""Gives each parameter of a launch its argument, by the rules of docs/binding.md."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from clmagic import text
from clmagic.binding import arrays, foreign, layouts, pixels, values
from clmagic.binding.arrays import Entry, Fresh
from clmagic.binding.geometry import Geometry
from clmagic.binding.layouts import Layout
from clmagic.binding.options import Options
from clmagic.compiler.signature import Param, Signature
from clmagic.compiler.source import Source
from clmagic.errors import BindingError
from clmagic.memory.storage import Holder
from clmagic.plan.plan import Arg
from clmagic.runtime.session import Session


class Call(NamedTuple):
    """One kernel of a launch, with a value for each parameter but the counter."""

    source: Source
    signatures: tuple[Signature, ...]  # by device
    geometry: Geometry
    values: Mapping[str, Any]

    @property
    def signature(self) -> Signature:
        return self.signatures[0]


class Binder:
    """Collects the arrays and notes of the calls that it binds."""

    def __init__(self, options: Options, sessions: Sequence[Session]) -> None:
        self.options, self.sessions = options, sessions
        self.entries: list[Entry] = []
        self.notes: list[str] = []
        self._merged = False

    def bind(self, call: Call) -> tuple[Arg, ...]:
        args = tuple([self._bind(call, param) for param in call.signature.params])
        if self._merged:
            arrays.check_overlaps(self.entries)
        written = [(arg, arg.value[0]) for arg in args if arg.kind == "image" and arg.value[2]]
        for arg, slot in written:
            for other, param in zip(args, call.signature.params, strict=True):
                if other is not arg and not param.const and slot == slot_of(other):
                    raise BindingError(
                        f"`{call.signature.name}` writes one array both as `{arg.name}` and as `{other.name}`, and "
                        "an image shares nothing with other arguments. Pass two arrays."
                    )
        return args

    def _bind(self, call: Call, param: Param) -> Arg:
        name, kernel = param.name, call.signature.name
        if name == self.options.counter:
            return self._counter(param, kernel)
        value = call.values[name]
        taker: Any
        if param.kind == "value":
            taker = _Taker(kernel, "takes", param)
            return Arg(name, "value", values.pack(value, param._ctype, name, taker))
        if param.kind == "local":
            return Arg(name, "local", _local_bytes(value, param, kernel))
        if param.kind == "sampler":
            if not isinstance(value, cl.Sampler):
                raise BindingError(
                    f"`{name}` is {values.describe(value)}, but `{kernel}` takes a sampler. Pass a pyopencl Sampler, "
                    "or declare it in the source:  __constant sampler_t s = CLK_FILTER_NEAREST;"
                )
            return Arg(name, "sampler", (bool(value.normalized_coords), value.addressing_mode, value.filter_mode))
        written = not param.const or name in (self.options.swap or ())
        private = written and name in self.options.inputs
        taker = _Taker(kernel, "reads" if private or not written else "swaps" if param.const else "writes", param)
        if type(value) is not np.ndarray and foreign.is_foreign(value):
            if private:
                raise BindingError(
                    f"`{name}` is a pyopencl object, which is never copied, so it cannot be input only. "
                    "Declare it `const`."
                )
            entry = Entry(name, value, written, False)
            entry.memory = foreign.memory_of(value, param, taker, self.sessions[0])
            entry.itemsize = max(param._ctype.size, 1)
            return Arg(name, "array", self._add(entry))
        entry = arrays.entry_for(value, param, taker, written, private)
        if param.kind == "image":
            return self._image(call, param, entry, taker)
        ctype = param._ctype
        if ctype.kind == "scalar" and entry.array.dtype is ctype.dtype:
            array: np.ndarray = entry.array
            entry.layout = Layout(array, array.dtype)
        else:
            entry.layout = layouts.fit(self._values_of(entry, ctype.leaf.dtype), ctype, name, taker, entry.returns)
        entry.itemsize = max(ctype.size, 1)
        entry.align = max(ctype.align, call.source.scan.cast_alignment)
        return Arg(name, "array", self._add(entry))

    @staticmethod
    def _values_of(entry: Entry, wanted: np.dtype | None) -> np.ndarray:
        """The array, with the values that the kernel would see if those decide whether it can be converted."""
        array: np.ndarray = entry.array
        if entry.storage is None or wanted is None or layouts.components(array).dtype == wanted or wanted.names:
            return array
        return entry.storage.peek()

    def _add(self, entry: Entry) -> int:
        if entry.layout is not None and entry.layout.note and entry.layout.note not in self.notes:
            self.notes.append(entry.layout.note)
        index = arrays.merge(self.entries, entry)
        self._merged |= self.entries[index] is not entry
        return index

    def _image(self, call: Call, param: Param, entry: Entry, taker: str) -> Arg:
        value = entry.value
        normalized = value.normalized if isinstance(value, Fresh) else isinstance(value, Holder) and value._normalized
        array = self._values_of(entry, np.dtype(np.int32)) if entry.array.dtype.itemsize == 8 else entry.array
        entry.layout, image = pixels.fit(array, param, taker, entry.returns, bool(normalized))
        pixels.check_access(image, call.source.scan, call.signature.name, param.name)
        for session in self.sessions:
            pixels.check_size(image, param.name, session.device)
        entry.itemsize = entry.align = entry.layout.dtype.itemsize * len(image.order)
        return Arg(param.name, "image", (self._add(entry), image, not param.const))

    def _counter(self, param: Param, kernel: str) -> Arg:
        if param.kind != "value" or param._ctype.kind != "scalar":
            raise BindingError(
                f"The counter must be a number, but `{kernel}` declares `{param}`. Name an `int` parameter."
            )
        values.pack(self.options.repeat - 1, param._ctype, param.name, f"`{kernel}` counts steps in `{param}`")
        return Arg(param.name, "counter", values.FORMATS[param._ctype.name])


def slot_of(arg: Arg) -> int | None:
    return arg.value if arg.kind == "array" else arg.value[0] if arg.kind == "image" else None


class _Taker:
    """Such as "`add` writes it as `__global float *c`", put into words only if an error needs it."""

    __slots__ = ("_parts",)

    def __init__(self, *parts: object) -> None:
        self._parts = parts

    def __str__(self) -> str:
        return "`{}` {} it as `{}`".format(*self._parts)


def _local_bytes(value: object, param: Param, kernel: str) -> int:
    if isinstance(value, cl.LocalMemory):
        return int(value.size)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise BindingError(
            f"`{param.name}` is {values.describe(value)}, but `{kernel}` takes it as `{param}`.\n"
            f"Give the number of elements that a group needs, at least 1, as in `-a {param.name}=local_size`."
        )
    return int(value) * max(param._ctype.size, 1)


def by_name(
    signature: Signature, args: Sequence[object], named: Mapping[str, object], counter: str | None
) -> dict[str, Any]:
    """A Python call's arguments, by parameter name."""
    names = [param.name for param in signature.params if param.name != counter]
    if len(args) == len(names) and not named:
        return dict(zip(names, args, strict=True))
    usage = f"`{signature.name}` takes {text.count(len(names), 'argument')} ({', '.join(names)})"
    if len(args) > len(names):
        raise BindingError(f"{usage}, but was given {len(args)}. Sizes and options go to `.over(...)`.")
    given = dict(zip(names, args, strict=False))
    for key, value in named.items():
        name = key if key in names or not key.endswith("_") else key[:-1]
        if name not in names:
            raise BindingError(f"{usage}, and none is called `{key}`.{text.near(key, names)}")
        if name in given:
            raise BindingError(f"{usage}, and was given `{name}` twice.")
        given[name] = value
    if missing := [name for name in names if name not in given]:
        raise BindingError(f"{usage}, but was not given {text.names(missing)}.")
    return given
