"""What the front end knows about a program, as plain data. Importing this does not load clang."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clmagic.compiler.ctype import CType
from clmagic.compiler.diagnostics import Diagnostic

Position = tuple[str, int, int]  # This is a file, a line and a column.

MAX_ALIGNMENT = 128  # This is that of the widest type, long16.
ALL_DIMENSIONS = frozenset({0, 1, 2})
_WATCHED_BUILTINS = frozenset({
    "printf", "barrier", "get_global_id", "get_global_size", "get_global_offset", "get_local_id", "get_local_size",
    "get_group_id", "get_num_groups",
})  # fmt: skip


@dataclass(frozen=True)
class Param:
    """A kernel's parameter.

    `kind` is "array", "local", "value", "image" or "sampler". `space` is the address space of a pointer and
    the access of an image. `type` is the type's name as declared, without the star. `const` says that the
    kernel cannot write through it.
    """

    name: str
    kind: str
    space: str
    type: str
    const: bool
    ctype: CType = dataclasses.field(repr=False)

    @property
    def dtype(self) -> np.dtype | None:
        """The dtype of the value, or of one element; None for images, samplers and `void *`."""
        return self.ctype.dtype

    def integer_in(self, data: bytes) -> int | None:
        """The number that an argument's bytes stand for, if its type is one integer."""
        dtype = self.dtype
        return int(np.frombuffer(data, dtype)[0]) if dtype is not None and dtype.kind in "iu" else None

    def __str__(self) -> str:
        if self.kind in ("array", "local"):
            const = "const " if self.const and self.space != "constant" else ""
            return f"__{self.space} {const}{self.type} *{self.name}"
        return f"{self.space + ' ' if self.kind == 'image' else ''}{self.type} {self.name}"


@dataclass(frozen=True)
class Width:
    """The length of an array's rows: a constant, a by-value parameter, or else get_global_size(0)."""

    constant: int | None = None
    parameter: str | None = None


class IdFormula(NamedTuple):
    """An integer that depends only on a launch's range and scalars, and on the work-item's ids.

    `operation` is "constant", "parameter" or a work-item function, and then `detail` is the number, the name or the
    dimension. Otherwise `detail` is the type that it works in, and `operation` is an operator, a built-in such as
    "min", or "to" for a conversion. "trips<" counts the iterations of a loop from its first value, end and step.
    """

    operation: str
    detail: int | str
    operands: tuple[IdFormula, ...] = ()


@dataclass(frozen=True)
class KernelFacts:
    """What a kernel may do, with the functions that it calls. Where that is unknown, a fact takes the safe side.

    An address depends on a value that reaches an index, a pointer, a branch, a loop's bound or an integer divisor.
    Two launches of the same sizes touch the same addresses if the by-value parameters in `control_scalars` are equal,
    and `depends_on_data` is false. That is true if addresses depend on memory's contents, or on an atomic's result.
    """

    name: str
    params: tuple[Param, ...]
    reads: frozenset[str]  # It may read through these pointers and images.
    writes: frozenset[str]
    reads_input: frozenset[str]  # It may read what these held before the launch.
    control_scalars: frozenset[str]
    depends_on_data: bool
    elementwise: frozenset[str]  # These pointers are touched, and only at get_global_id(0), while that fits an int.
    grids: Mapping[str, Width]  # These are touched only at get_global_id(1) * width + get_global_id(0).
    data_accesses: frozenset[Position]  # The indices of these accesses depend on an array's contents.
    builtins: frozenset[str]
    dimensions: frozenset[int]  # A work-item function is asked about these.
    uses_local: bool
    local_arrays: frozenset[str]  # These are its __local parameters and variables.
    image_calls: Mapping[str, frozenset[str]]  # These read_image and write_image functions are called on each image.
    alignment: Mapping[str, int]  # This is the widest alignment that an access through each pointer needs.
    recursive: tuple[str, ...]  # These functions call themselves, perhaps through others.
    private_bytes: int  # A work-item needs at most this much private memory, where a compiler inlines every call.
    largest_private: str | None  # This names the largest private array.
    divergent_barriers: tuple[Diagnostic, ...]  # These diverge in some launch. plan/groups.py says in which.
    shared_writes: tuple[Diagnostic, ...]  # All work-items write one global element here, which is fine for just one.
    bounds_tests: bool  # Some branch compares a global id with something, by <, <=, > or >=.
    # All work-items of a group reach such a barrier in a launch where each of its formulas has one value in the group.
    barrier_tests: Mapping[Diagnostic, tuple[IdFormula, ...]] = dataclasses.field(default_factory=dict)
    divergent_accesses: frozenset[Position] = frozenset()  # Only some of a group make these, or they follow divergence.
    repeated_writes: tuple[Diagnostic, ...] = ()  # These `shared_writes` are in a loop that all work-items run alike.
    place: Diagnostic | None = None  # This is where its name is, and has no message.
    names_nan: bool = False  # It writes out NAN, or calls nan, so a NaN in its results may be meant.
    # For each dimension that it names in get_global_id or get_group_id, this has the place of the first such call.
    id_places: Mapping[int, Diagnostic] = dataclasses.field(default_factory=dict)

    @property
    def asserts(self) -> bool:
        """Whether it has an `assert`, which only a checked build tests."""
        return "assert" in self.builtins

    @staticmethod
    def unknown(name: str, params: Iterable[Param]) -> KernelFacts:
        """The facts of a kernel that might do anything that its parameters allow, casts that drop `const` included."""
        params = tuple(params)
        memory = [param for param in params if param.kind in ("array", "local", "image")]
        reads = frozenset(param.name for param in memory if param.space != "write_only")
        return KernelFacts(
            name=name,
            params=params,
            reads=reads,
            writes=frozenset(param.name for param in memory if param.space not in ("constant", "read_only")),
            reads_input=reads,
            control_scalars=frozenset(param.name for param in params if param.kind == "value"),
            depends_on_data=True,
            elementwise=frozenset(),
            grids={},
            data_accesses=frozenset(),
            builtins=_WATCHED_BUILTINS,
            dimensions=ALL_DIMENSIONS,
            uses_local=True,
            local_arrays=frozenset(param.name for param in params if param.kind == "local"),
            image_calls={param.name: frozenset() for param in memory if param.kind == "image"},
            alignment={param.name: MAX_ALIGNMENT for param in memory if param.kind != "image"},
            recursive=(),
            private_bytes=0,
            largest_private=None,
            divergent_barriers=(),
            shared_writes=(),
            bounds_tests=True,
        )


@dataclass(frozen=True)
class ProgramFacts:
    """`kernels` are in the order of the source. `types` has each typedef, "struct X", "union X" and "enum X"."""

    kernels: dict[str, KernelFacts]
    types: Mapping[str, CType]
    warnings: tuple[Diagnostic, ...]
