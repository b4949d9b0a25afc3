"""What the front end knows about a program, as plain data. Importing this does not load clang."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clmagic.compiler.ctype import CType
from clmagic.compiler.diagnostics import Diagnostic

Position = tuple[str, int, int]  # a file, a line and a column

MAX_ALIGNMENT = 128  # of the widest type, long16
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


class Formula(NamedTuple):
    """An integer that depends only on a launch's range and scalars, and on the work-item's ids.

    `operation` is "constant", "parameter" or a work-item function, and then `detail` is the number, the name or the
    dimension. Otherwise `detail` is the type that it works in, and `operation` is an operator, a built-in such as
    "min", or "to" for a conversion. "trips<" counts the iterations of a loop from its first value, end and step.
    """

    operation: str
    detail: int | str
    operands: tuple[Formula, ...] = ()


@dataclass(frozen=True)
class KernelFacts:
    """What a kernel may do, with the functions that it calls. Where that is in doubt, a fact takes the safe side.

    A value *steers* if it reaches an index, a pointer, a branch, a loop's bound or an integer divisor. Two launches
    of the same sizes touch the same addresses if their `steering` parameters are equal and `data_steers` is false.
    """

    name: str
    params: tuple[Param, ...]
    reads: frozenset[str]  # pointers and images
    writes: frozenset[str]
    reads_input: frozenset[str]  # those of `reads` whose contents from before the launch may be read
    steering: frozenset[str]  # by-value parameters
    data_steers: bool  # an array's or image's contents, an atomic's result, or memory that may be unset
    elementwise: frozenset[str]  # pointers that are touched, and only at get_global_id(0), while that fits an int
    grids: Mapping[str, Width]  # the same, at get_global_id(1) * width + get_global_id(0)
    data_accesses: frozenset[Position]  # the accesses whose index depends on an array's contents
    builtins: frozenset[str]
    dimensions: frozenset[int]  # that a work-item function is asked about
    uses_local: bool
    local_arrays: frozenset[str]  # __local parameters and variables
    image_calls: Mapping[str, frozenset[str]]  # the read_image and write_image functions called on each image
    alignment: Mapping[str, int]  # the widest that each pointer is accessed with
    recursive: tuple[str, ...]  # functions that call themselves, perhaps through others
    private_bytes: int  # the most that a work-item needs, where a compiler inlines every call
    largest_private: str | None  # the name of the largest private array
    divergent_barriers: tuple[Diagnostic, ...]  # for some launch. `plan/groups.py` says which apply to a given one.
    shared_writes: tuple[Diagnostic, ...]  # of all work-items to one global element: harmless if there is only one
    bounds_tests: bool  # some branch compares a global id with something, by <, <=, > or >=
    # All work-items of a group reach such a barrier in a launch where each of its formulas has one value in the group.
    barrier_tests: Mapping[Diagnostic, tuple[Formula, ...]] = dataclasses.field(default_factory=dict)
    divergent_accesses: frozenset[Position] = frozenset()  # made by only some of a group, or after such a barrier
    repeated_writes: tuple[Diagnostic, ...] = ()  # those of `shared_writes` in a loop that all work-items run alike
    changes_struct: bool = False  # one that it was given by value
    array_at_barrier: bool = False  # a private array may live across one
    word_array_at_barrier: bool = False  # and has at most 8 bytes
    place: Diagnostic | None = None  # of its name, with no message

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
            steering=frozenset(param.name for param in params if param.kind == "value"),
            data_steers=True,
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
