"""Builds and launches the kernels that compute, reduce and scan a Formula, with pyopencl's generators.

They are clmagic's own, and stay within their arrays, so they run without bounds checks. A caller must hold
the session's lock.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import struct
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import cachetools
import numpy as np
import pyopencl as cl

from clmagic.arithmetic import formulas
from clmagic.arithmetic.formulas import Formula
from clmagic.compiler.source import NO_WARNINGS, PYOPENCL_HEADERS, File, Source
from clmagic.errors import BuildError, DeviceError
from clmagic.memory import host
from clmagic.runtime import opencl, quirks, waiting
from clmagic.runtime.fixes import fix_for_output
from clmagic.runtime.session import Arguments, Session, is_done
from clmagic.runtime.settings import settings

T = TypeVar("T")
REDUCTION_START = 2
long_bytes = struct.Struct("q").pack

_PARTS = 1024  # A reduction leaves at most this many partial results, which the host combines.
_BRIEF = 1 << 24  # A reduction of this many elements ends so soon that its wait need not heed Stop.
_KEPT = 512  # This many built kernels are kept.


class _Tiling(NamedTuple):
    """A work-item takes `rounds` times `lanes` elements that lie `stride` apart, so that neighbours share a tile."""

    stride: int
    lanes: int
    rounds: int

    def items(self, count: int) -> int:
        return -(-count // (self.stride * self.lanes * self.rounds)) * self.stride


_CPU, _GPU = _Tiling(1, 16, 512), _Tiling(256, 4, 1)

# A round is read before any of it is written, so compilers can use vectors though the result may be an input.
_TILE = """
#pragma OPENCL FP_CONTRACT OFF
{functions}
static inline {type} value({parameters}, long j) {{ return {code}; }}
static inline {type} tile({declared}, long count, long item) {{
    {type} lane[{lanes}];
    long at = item / {stride} * ({stride} * {lanes} * {rounds}) + item % {stride};
    int turn = 0;
    for (int k = 0; k < {lanes}; k++) lane[k] = {neutral};
    for (; turn < {rounds} && at + ({lanes} - 1) * {stride} < count; turn++, at += {lanes} * {stride}) {{
        for (int k = 0; k < {lanes}; k++) lane[k] = TAKE(lane[k], value({names}, at + k * {stride}));
        for (int k = 0; k < {lanes}; k++) PUT(at + k * {stride}, lane[k]);
    }}
    for (; turn < {rounds} && at < count; at += {stride}) {{
        lane[0] = TAKE(lane[0], value({names}, at));
        PUT(at, lane[0]);
    }}
    for (int k = 1; k < {lanes}; k++) lane[0] = TAKE(lane[0], lane[k]);
    return lane[0];
}}
"""


def check_double(session: Session) -> None:
    if not session.device.has_double:
        raise DeviceError(
            f"This needs float64, but {session.device.label} has no `double`.\n"
            "Convert NumPy's arrays and scalars first, with `.astype(np.float32)`. Integers also give float64 when "
            "they are divided, or meet a float: convert them too."
        )


class _Launch(NamedTuple):
    """This kernel is set up for one number of elements. `objects` and `values` are its arguments that never change."""

    kernel: cl.Kernel
    range: tuple[tuple[int], tuple[int], None]  # These are the global and local size, and no offset.
    objects: Arguments
    values: Arguments
    parts: Any = None  # A reduction's partial results are read into this.


class Kernels:
    """This holds one session's built kernels. Each takes an array as a buffer and an offset in bytes."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._built: cachetools.FIFOCache[object, Any] = cachetools.FIFOCache(_KEPT)
        self._launches: cachetools.FIFOCache[object, _Launch] = cachetools.FIFOCache(_KEPT)
        self._weight_shift = 19 if session.device.kind == "cpu" else 24

    def compute(self, formula: Formula, objects: Arguments, values: Arguments, count: int) -> None:
        """Write `count` elements to the array that follows the formula's own arguments."""
        launch = self._launches.get((formula, count, None, settings.zero_copy)) or self._prepare(formula, count, None)
        self._session.launch([(launch.kernel, objects, values + launch.values, launch.range)])
        self._pace(count * formula.dtype.itemsize)

    def reduce(self, ufunc: np.ufunc, formula: Formula, objects: Arguments, values: Arguments, count: int) -> Any:
        """Wait for the result of `count` elements. The formula's arguments are numbered from REDUCTION_START."""
        session, earlier = self._session, self._session.last
        launch = self._launches.get((formula, count, ufunc, settings.zero_copy)) or self._prepare(formula, count, ufunc)
        session.launch([(launch.kernel, objects + launch.objects, values + launch.values, launch.range)])
        session.enqueue(opencl.read_buffer, launch.objects[1], launch.parts, 0, None, False)
        is_alone = not (session.unverified or session.queue_is_shared)
        is_brief = count <= _BRIEF and is_alone and (earlier is None or is_done(earlier))
        session.wait(session.last, brief=is_brief)
        session.drain()
        return ufunc.reduce(launch.parts, None, formula.dtype)

    def scan(self, buffer: cl.Buffer, dtype: np.dtype, count: int) -> None:
        """Replace the elements with their running sums."""
        from pyopencl.array import Array
        from pyopencl.scan import InclusiveScanKernel

        session, dtype = self._session, np.dtype(f"u{dtype.itemsize}") if dtype.kind == "i" else dtype
        kernel = self._build(
            dtype,
            lambda: InclusiveScanKernel(
                session.context, dtype, "a + b", "0", options=self._options, devices=[session.device.cl]
            ),
        )
        queue = session.work
        with warnings.catch_warnings():  # The scan compiles at its first call.
            warnings.simplefilter("ignore", cl.CompilerWarning)
            kernel(Array(queue, (count,), dtype, data=buffer), queue=queue)
        session.last = cl.enqueue_marker(queue)
        self._pace(count * dtype.itemsize)

    def copy(self, source: cl.Buffer, start: int, target: cl.Buffer, offset: int, nbytes: int) -> None:
        self._session.enqueue(opencl.copy_buffer, source, target, nbytes, start, offset)
        self._pace(nbytes)

    def fill(self, pattern: bytes, target: cl.Buffer, offset: int, nbytes: int) -> None:
        self._session.enqueue(cl.enqueue_fill_buffer, target, pattern, offset, nbytes)
        self._pace(nbytes)

    def _pace(self, nbytes: int) -> None:
        """Keep a loop from running far ahead of the device."""
        self._session.pace(1 + (nbytes >> self._weight_shift))

    def _prepare(self, formula: Formula, count: int, ufunc: np.ufunc | None) -> _Launch:
        if formula.needs_double:
            check_double(self._session)
        tiling = _CPU if self._session.device.kind == "cpu" and settings.zero_copy else _GPU
        make = functools.partial(self._reduction, ufunc) if ufunc else self._elementwise
        kernel, group = self._build((formula.code, formula.parameters, tiling, ufunc), lambda: make(formula, tiling))
        items = tiling.items(count)
        # pyopencl puts its own arguments after the formula's, or in an elementwise kernel after the output.
        first = 2 + sum([1 + parameter.is_array for parameter in formula.parameters])
        if ufunc:
            turns = -(-items // (group * _PARTS))
            groups = -(-items // (group * turns))
            last = [*map(long_bytes, (count, 0, 1, items)), struct.pack("I", turns), long_bytes(items)]
            buffer, landing = self._parts
            parts = landing.view(formula.dtype)[:groups]
            values: Arguments = (1, long_bytes(0), *itertools.chain(*enumerate(last, first)))
            launch = _Launch(kernel, ((groups * group,), (group,), None), (0, buffer), values, parts)
        else:
            values = first, long_bytes(count), first + 1, long_bytes(items)
            launch = _Launch(kernel, ((items,), (group,), None), (), values)
        self._launches[formula, count, ufunc, settings.zero_copy] = launch
        return launch

    @functools.cached_property
    def _parts(self) -> tuple[cl.Buffer, np.ndarray]:
        session = self._session
        return cl.Buffer(session.context, cl.mem_flags.READ_WRITE, 8 * _PARTS), host.pin(session, 8 * _PARTS)

    @functools.cached_property
    def _options(self) -> list[str]:
        device = self._session.device
        options = [] if quirks.remembers_warning_options(device) else ["-w"]
        if device.cl.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with contextlib.suppress(BuildError):  # PoCL splits pyopencl's own -I at spaces.
            options += Source((File("", ""),), search=(str(PYOPENCL_HEADERS),)).for_driver()[1]
        return options

    def _elementwise(self, formula: Formula, tiling: _Tiling) -> tuple[cl.Kernel, int]:
        from pyopencl.elementwise import get_elwise_kernel

        macros = "#define TAKE(old, new) (new)\n#define PUT(j, x) out[j] = (x)"
        declared, call, preamble = _code(formula, tiling, macros, "0", writes=True)
        kernel = get_elwise_kernel(self._session.context, declared, call, options=self._options, preamble=preamble)
        return kernel, self._group(kernel, tiling.stride)

    def _reduction(self, ufunc: np.ufunc, formula: Formula, tiling: _Tiling) -> tuple[cl.Kernel, int]:
        from pyopencl.reduction import get_reduction_kernel

        session, dtype, group = self._session, formula.dtype, tiling.stride
        name, definition = formulas.function(ufunc, dtype, dtype)
        macros = f"#define TAKE {name}\n#define PUT(j, x)\n{definition * (definition not in formula.functions)}"
        neutral = _neutral(ufunc, dtype)
        declared, call, preamble = _code(formula, tiling, macros, neutral, writes=False)
        while True:
            built = get_reduction_kernel(
                1, session.context, _stored(dtype), neutral, f"{name}(a, b)", call, declared,
                preamble=preamble, device=session.device.cl, options=self._options, max_group_size=group,
            )  # fmt: skip
            if (group := self._group(built.kernel, built.group_size)) == built.group_size:
                return built.kernel, group

    def _group(self, kernel: cl.Kernel, wanted: int) -> int:
        """Return the largest power of two, up to `wanted`, that the kernel's groups can have."""
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._session.device.cl)
        return min(wanted, 1 << (int(limit).bit_length() - 1))

    def _build(self, key: object, make: Callable[[], T]) -> T:
        if key in self._built:
            return self._built[key]
        self._session.check_compiler()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", cl.CompilerWarning)
                (built,) = waiting.beside(make)
            self._built[key] = built
            return built
        except cl.RuntimeError as error:
            fix = fix_for_output(str(error)) or "Run %cl_doctor, or compute this on the host, from `x.get()`."
            label = self._session.device.label
            raise BuildError(f"{label} cannot build a kernel for this arithmetic.\n{error}\n{fix}") from None


def _stored(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def _neutral(ufunc: np.ufunc, dtype: np.dtype) -> str:
    if ufunc is np.add:
        return "0"
    if dtype.kind == "f":
        return "INFINITY" if ufunc is np.minimum else "-INFINITY"
    if dtype.kind == "b":
        return "1" if ufunc is np.minimum else "0"
    limits = np.iinfo(dtype)
    return f"({formulas.c_type(dtype)}){(limits.max if ufunc is np.minimum else limits.min) % 2**64}UL"


def _code(formula: Formula, tiling: _Tiling, macros: str, neutral: str, writes: bool) -> tuple[list[Any], str, str]:
    """Return a kernel's parameters, the call that work-item `i` makes, and the functions that the call needs."""
    from pyopencl.tools import ScalarArg, VectorArg

    names = [f"p{index}" for index in range(len(formula.parameters))]
    named = [*zip(names, formula.parameters, strict=True), *[("out", (formula.dtype, True))] * writes]
    declared = [f"{'__global ' * array}{formulas.c_type(dtype)} {'*' * array}{name}" for name, (dtype, array) in named]
    preamble = f"{NO_WARNINGS}\n{macros}" + _TILE.format(
        functions="\n".join(sorted(formula.functions)),
        type=formulas.c_type(formula.dtype),
        parameters=", ".join(declared[: len(names)]),
        declared=", ".join(declared),
        names=", ".join(names),
        code=formula.code.format(*names),
        neutral=neutral,
        **tiling._asdict(),
    )
    parameters = [
        VectorArg(_stored(dtype), name, with_offset=True) if array else ScalarArg(_stored(dtype), name)
        for name, (dtype, array) in named
    ]
    call = f"tile({', '.join(name for name, _ in named)}, count, i)"
    return [*parameters, ScalarArg(np.int64, "count")], call, preamble
