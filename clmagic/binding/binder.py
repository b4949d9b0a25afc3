"""Gives each parameter of a launch its argument, by the rules of docs/binding.md."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from clmagic import text
from clmagic.binding import arrays, foreign, layouts, pixels, values
from clmagic.binding.arrays import ArrayArgument, NewArray, NumpyArgument, PyopenclArgument
from clmagic.binding.geometry import Geometry
from clmagic.binding.layouts import Layout
from clmagic.binding.options import Options
from clmagic.compiler.source import Source
from clmagic.errors import BindingError
from clmagic.language.description import Signature
from clmagic.language.facts import KernelFacts, Param
from clmagic.memory.storage import normalized_of
from clmagic.plan.plan import Arg, ImageArg, Step
from clmagic.runtime.session import Session


class Call(NamedTuple):
    """This is one kernel of a launch, with a value for each parameter but the counter."""

    source: Source
    signatures: tuple[Signature, ...]  # There is one for each device.
    geometry: Geometry
    values: Mapping[str, Any]

    @property
    def signature(self) -> Signature:
        return self.signatures[0]

    @property
    def facts(self) -> KernelFacts:
        """These are the facts that hold on all devices. Macros can make a source differ between them."""
        first, *others = [signature.facts for signature in self.signatures]
        return first if all([first == other for other in others]) else KernelFacts.unknown(first.name, first.params)


class Binder:
    """Collects the arrays and notes of the calls that it binds."""

    def __init__(self, options: Options, sessions: Sequence[Session]) -> None:
        self.options, self.sessions = options, sessions
        self.arrays: list[ArrayArgument] = []
        self.notes: list[str] = []
        self._merged = False

    def step(self, call: Call) -> Step:
        facts, signatures = call.facts, call.signatures
        args = tuple([self._bind(call, facts, param) for param in facts.params])
        if self._merged:
            arrays.check_overlaps(self.arrays)
        for arg in [arg for arg in args if arg.kind == "image" and arg.value.written]:
            for other, param in zip(args, facts.params, strict=True):
                if other is not arg and not param.const and arg.slot == other.slot:
                    raise BindingError(
                        f"`{facts.name}` writes one array both as `{arg.name}` and as `{other.name}`, and "
                        "an image shares nothing with other arguments. Pass two arrays."
                    )
        checks = tuple([each.checks for each in signatures if each.checks])
        obstacle = max([each.obstacle for each in signatures])
        given = sum([arg.value for arg in args if arg.kind == "local"])
        for each, session in zip(signatures, self.sessions, strict=True):
            if (
                each.checks
                and given + each.local_bytes + each.checks.local_bytes[facts.name] > session.device.local_memory
            ):
                obstacle = "it leaves the checks no local memory"
        sources = tuple([each.source for each in signatures])
        return Step(sources, facts.name, *call.geometry[:3], args, facts, () if obstacle else checks, obstacle)

    def _bind(self, call: Call, facts: KernelFacts, param: Param) -> Arg:
        name, kernel = param.name, facts.name
        if name == self.options.counter:
            return self._counter(param, kernel)
        value = call.values[name]
        taker: Any
        if param.kind == "value":
            taker = _Taker(kernel, "takes", param)
            return Arg(name, "value", values.pack(value, param.ctype, name, taker))
        if param.kind == "local":
            return Arg(name, "local", _local_bytes(value, param, kernel))
        if param.kind == "sampler":
            if not isinstance(value, cl.Sampler):
                raise BindingError(
                    f"`{name}` is {values.describe(value)}, but `{kernel}` takes a sampler. Pass a pyopencl Sampler, "
                    "or declare it in the source:  __constant sampler_t s = CLK_FILTER_NEAREST;"
                )
            return Arg(name, "sampler", (bool(value.normalized_coords), value.addressing_mode, value.filter_mode))
        if value is None and param.kind == "array":
            return Arg(name, "null", None)
        is_swapped = name in self.options.swapped
        written = not param.const or is_swapped
        private = written and name in self.options.inputs
        if private or not written:
            verb = "reads"
        else:
            verb = "writes" if name in facts.writes and not param.const else "swaps" if is_swapped else "takes"
        taker = _Taker(kernel, verb, param)
        if type(value) is not np.ndarray and foreign.is_foreign(value):
            if private:
                raise BindingError(
                    f"`{name}` is a pyopencl object, which is never copied, so it cannot be input only. "
                    "Declare it `const`."
                )
            return Arg(name, "array", self._add(PyopenclArgument(value, param, taker, written, self.sessions[0])))
        found = arrays.argument_for(value, param, taker, written, private)
        if param.kind == "image":
            return self._image(facts, param, found, taker)
        ctype = param.ctype
        if ctype.kind == "scalar" and found.array.dtype is ctype.dtype:
            found.layout = Layout(found.array, found.array.dtype)
        else:
            # Where a conversion is needed, the values decide whether it can be done.
            wanted = ctype.leaf.dtype
            converts = wanted is not None and not wanted.names and layouts.components(found.array).dtype != wanted
            found.layout = layouts.fit(found.values() if converts else found.array, ctype, name, taker, found.returns)
        found.itemsize = max(ctype.size, 1)
        found.align = max(ctype.align, facts.alignment.get(name, 1))
        return Arg(name, "array", self._add(found))

    def _add(self, found: ArrayArgument) -> int:
        if isinstance(found, NumpyArgument) and found.layout.note and found.layout.note not in self.notes:
            self.notes.append(found.layout.note)
        before = len(self.arrays)
        index = arrays.merge(self.arrays, found)
        self._merged |= len(self.arrays) == before
        return index

    def _image(self, facts: KernelFacts, param: Param, found: NumpyArgument, taker: str) -> Arg:
        normalized = found.value.normalized if isinstance(found.value, NewArray) else normalized_of(found.value)
        array = found.values() if found.array.dtype.itemsize == 8 else found.array
        found.layout, image = pixels.fit(array, param, taker, found.returns, bool(normalized))
        pixels.check_access(image, facts, param.name)
        for session in self.sessions:
            pixels.check_size(image, param.name, session.device)
        found.itemsize = found.align = found.layout.dtype.itemsize * len(image.order)
        return Arg(param.name, "image", ImageArg(self._add(found), image, not param.const))

    def _counter(self, param: Param, kernel: str) -> Arg:
        if param.kind != "value" or param.ctype.kind != "scalar":
            raise BindingError(
                f"The counter must be a number, but `{kernel}` declares `{param}`. Name an `int` parameter."
            )
        start = self.options.start
        for number in (start, start + max(self.options.repeat - 1, 0)):
            values.pack(number, param.ctype, param.name, f"`{kernel}` counts steps in `{param}`")
        return Arg(param.name, "counter", (values.FORMATS[param.ctype.name], start))


class _Taker:
    """This is a phrase such as "`add` writes it as `__global float *c`". It is formatted only for an error."""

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
    return int(value) * max(param.ctype.size, 1)


def by_name(
    kernel: str, params: Sequence[Param], args: Sequence[object], named: Mapping[str, object], counter: str | None
) -> dict[str, Any]:
    """Return a Python call's arguments by name, in the order of the parameters."""
    names = [param.name for param in params if param.name != counter]
    if len(args) == len(names) and not named:
        return dict(zip(names, args, strict=True))
    usage = f"`{kernel}` takes {text.count(len(names), 'argument')} ({', '.join(names)})"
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
    return {name: given[name] for name in names}
