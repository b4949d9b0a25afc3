"""The one table of what OpenCL C's built-in functions do, and the questions that it answers about a call."""

from __future__ import annotations

import enum
import functools
import re
from typing import NamedTuple

from clmagic.language.analysis.syntax import callee, is_pointer, pointee
from clmagic.language.read.tree import Node


class Kind(enum.Enum):
    NONE = "no call of a built-in"
    WORK_ITEM = "an id or a size, in the dimension that it is given"
    LINEAR_ID = "an id that counts over all dimensions"
    INDEXING = "arithmetic that is common in indices, and safe for any arguments"
    BARRIER = "a barrier"
    FENCE = "a memory fence"
    COPY = "an asynchronous copy"
    WAIT = "a wait for such copies"
    COLLECTIVE = "a value that a whole group works out together"
    SUB_GROUP = "a value that a sub-group works out together"
    SUB_GROUP_QUERY = "the size of a sub-group"
    TRANSFER = "vload or vstore"
    SECOND_RESULT = "arithmetic that stores a second result through a pointer"
    ATOMIC = "an atomic access"
    POINTER_CAST = "a cast between address spaces"
    NO_ACCESS = "takes a pointer, but touches none of the kernel's arrays"
    PIXEL = "read_image or write_image"
    IMAGE_SIZE = "an image's extent"
    IMAGE_FORMAT = "another property of an image"
    ASSERT = "an assert, which only a checked build tests"
    VENDOR = "one of a compiler's own, about which nothing is known"
    OTHER = "any other. It has no effects, unless it is given a pointer or an image."


class Behaviour(NamedTuple):
    kind: Kind
    reads: bool = False  # through its pointer, or from its image
    writes: bool = False
    by_item: bool = False  # Its result differs between the work-items of a group, even for equal arguments.
    by_group: bool = False  # Its result differs between groups.
    local: bool = False  # Its result depends on the local size.
    overwrites: bool = False  # It is an atomic that stores a value which does not depend on the old one.
    ordered: bool = False  # It is one of C11's atomics, which are also fences unless they are relaxed.
    flops: tuple[int, int] = (1, 0)  # For floating-point arguments of n lanes, (a, b) means a * n + b operations.

    @property
    def needs_group(self) -> bool:
        """Whether every work-item of a group must make the call."""
        return self.kind in (Kind.BARRIER, Kind.COPY, Kind.WAIT, Kind.COLLECTIVE)

    @property
    def tells_group(self) -> bool:
        """Whether a kernel that calls it can give other results when the local size changes."""
        return self.needs_group or self.local or self.kind in (Kind.SUB_GROUP, Kind.SUB_GROUP_QUERY)


BARRIERS = ("barrier", "work_group_barrier")
_MOVE = (0, 0)
_TABLE = {  # The first pattern that matches the whole name counts.
    "get_global_id": Behaviour(Kind.WORK_ITEM, by_item=True, by_group=True),
    "get_local_id": Behaviour(Kind.WORK_ITEM, by_item=True, local=True),
    "get_group_id": Behaviour(Kind.WORK_ITEM, by_group=True, local=True),
    "get_(local_size|enqueued_local_size|num_groups)": Behaviour(Kind.WORK_ITEM, local=True),
    "get_global_(size|offset)": Behaviour(Kind.WORK_ITEM),
    "get_global_linear_id": Behaviour(Kind.LINEAR_ID, by_item=True, by_group=True),
    "get_(local_linear|sub_group_local)_id": Behaviour(Kind.LINEAR_ID, by_item=True, local=True),
    "get_sub_group_id": Behaviour(Kind.LINEAR_ID, local=True),
    "get_work_dim|min|max|clamp|abs|mad24|mul24": Behaviour(Kind.INDEXING),
    "|".join(BARRIERS): Behaviour(Kind.BARRIER),
    "(read_|write_)?mem_fence|atomic_work_item_fence": Behaviour(Kind.FENCE),
    "async_work_group_(strided_)?copy": Behaviour(Kind.COPY, reads=True, writes=True),
    "wait_group_events": Behaviour(Kind.WAIT),
    "work_group_scan_.*": Behaviour(Kind.COLLECTIVE, by_item=True, by_group=True),
    "work_group_broadcast": Behaviour(Kind.COLLECTIVE, by_group=True, flops=_MOVE),
    "work_group_.*": Behaviour(Kind.COLLECTIVE, by_group=True),
    "sub_group_broadcast.*": Behaviour(Kind.SUB_GROUP, flops=_MOVE),
    "(intel_)?sub_group_.*": Behaviour(Kind.SUB_GROUP),
    "get_.*sub_group.*": Behaviour(Kind.SUB_GROUP_QUERY),
    r"vload(a?_half)?\d*": Behaviour(Kind.TRANSFER, reads=True, flops=_MOVE),
    r"vstore(a?_half)?\d*(_rt[ezpn])?": Behaviour(Kind.TRANSFER, writes=True),
    "fract|frexp|lgamma_r|modf|remquo|sincos": Behaviour(Kind.SECOND_RESULT, writes=True),
    "atomic_init": Behaviour(Kind.ATOMIC, writes=True),
    "atomic_load.*": Behaviour(Kind.ATOMIC, reads=True, ordered=True, flops=_MOVE),
    "atomic_(store|flag_clear).*": Behaviour(Kind.ATOMIC, writes=True, overwrites=True, ordered=True),
    "atomic_exchange.*": Behaviour(Kind.ATOMIC, reads=True, writes=True, overwrites=True, ordered=True, flops=_MOVE),
    "atomic_(compare|fetch|flag)_.*": Behaviour(Kind.ATOMIC, reads=True, writes=True, ordered=True),
    "atom(ic)?_xchg": Behaviour(Kind.ATOMIC, reads=True, writes=True, overwrites=True, flops=_MOVE),
    "atom(ic)?_.*": Behaviour(Kind.ATOMIC, reads=True, writes=True),
    "to_(global|local|private)": Behaviour(Kind.POINTER_CAST),
    "printf|prefetch|get_fence": Behaviour(Kind.NO_ACCESS),
    "read_image.*": Behaviour(Kind.PIXEL, reads=True, flops=_MOVE),
    "write_image.*": Behaviour(Kind.PIXEL, writes=True),
    "get_image_(width|height|depth|dim|array_size)": Behaviour(Kind.IMAGE_SIZE),
    "get_image_.*": Behaviour(Kind.IMAGE_FORMAT),
    "assert": Behaviour(Kind.ASSERT, flops=_MOVE),
    "__.*|intel_.*": Behaviour(Kind.VENDOR, flops=_MOVE),
    "convert_.*|as_.*|shuffle2?|(bit)?select|nan": Behaviour(Kind.OTHER, flops=_MOVE),
    "fma|mad": Behaviour(Kind.OTHER, flops=(2, 0)),
    "(fast_)?length": Behaviour(Kind.OTHER, flops=(2, 0)),
    "mix|(fast_)?(distance|normalize)": Behaviour(Kind.OTHER, flops=(3, 0)),
    "dot": Behaviour(Kind.OTHER, flops=(2, -1)),
    "cross": Behaviour(Kind.OTHER, flops=(0, 9)),
    ".*": Behaviour(Kind.OTHER),
}


@functools.cache
def named(name: str) -> Behaviour:
    return next(row for pattern, row in _TABLE.items() if re.fullmatch(pattern, name))


def builtin(node: Node) -> Behaviour:
    """The row for any node. Its kind is NONE unless the node calls a function that the source does not define."""
    return named(node.name) if node.kind == "call" and not callee(node) else Behaviour(Kind.NONE, flops=_MOVE)


def is_barrier(node: Node) -> bool:
    return builtin(node).kind is Kind.BARRIER and not node.declaration


def is_atomic(call: Node) -> bool:
    """Whether it touches what its first argument points to atomically."""
    return builtin(call).kind is Kind.ATOMIC and call.name != "atomic_init"


class Touch(NamedTuple):
    """A call touches `nbytes` at its argument number `pointer`, plus `stride` elements times its argument `offset`.

    The address must be a multiple of `align`.
    """

    pointer: int
    nbytes: int
    writes: bool
    align: int
    offset: int | None = None
    stride: int = 0


def touches(call: Node) -> list[Touch] | None:
    """The memory that a call of a built-in touches, or None if that is unknown. Copies are not covered."""
    row, types = builtin(call), [argument.converted for argument in call.children]
    targets = {position: pointee(ctype) for position, ctype in enumerate(types) if is_pointer(ctype)}
    if not targets or row.kind in (Kind.NO_ACCESS, Kind.POINTER_CAST):
        return []
    if row.kind is Kind.TRANSFER:
        last, lanes = max(targets), int("".join(filter(str.isdigit, call.name)) or 1)
        size, is_aligned = 2 if "half" in call.name else targets[last].size, "a_half" in call.name
        stride = 4 if is_aligned and lanes == 3 else lanes
        return [Touch(last, lanes * size, row.writes, stride * size if is_aligned else size, last - 1, stride)]
    if row.kind in (Kind.SECOND_RESULT, Kind.ATOMIC):
        return [Touch(position, target.size, row.writes, target.align) for position, target in targets.items()]
    return None


def is_sampled(call: Node) -> bool:
    """Whether it reads an image through a sampler."""
    return builtin(call).kind is Kind.PIXEL and call.children[1].converted.kind == "sampler"


def image_lengths(call: Node) -> list[str]:
    """The functions that give the limit of each coordinate, for a use of an image that takes no sampler."""
    row = builtin(call)
    is_direct = row.kind is Kind.PIXEL and len(call.children) == (2 if row.reads else 3)
    return image_extent(call.children[0].type.name) if is_direct else []


def image_extent(kind: str) -> list[str]:
    """The functions that give the limit of each coordinate in an image of this type."""
    dimensions = 3 if "3d" in kind else 2 if "2d" in kind else 1
    lengths = ["get_image_width", "get_image_height", "get_image_depth"][:dimensions]
    return [*lengths, "get_image_array_size"] if "array" in kind else lengths
