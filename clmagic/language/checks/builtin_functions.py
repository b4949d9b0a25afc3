"""What OpenCL C's built-in functions do with their pointers, and which of them need a whole group."""

from __future__ import annotations

from typing import NamedTuple

from clmagic.language.calls import BARRIERS
from clmagic.language.checks.syntax import is_pointer, pointee
from clmagic.language.tree import Node

FENCES = ("mem_fence", "read_mem_fence", "write_mem_fence", "atomic_work_item_fence")
COPIES = ("async_work_group_copy", "async_work_group_strided_copy")
POINTER_CASTS = ("to_global", "to_local", "to_private")
GEOMETRY = (
    "get_global_id", "get_local_id", "get_group_id", "get_global_size", "get_local_size", "get_num_groups",
    "get_global_offset", "get_work_dim",
)  # fmt: skip
SECOND_RESULTS = ("fract", "frexp", "lgamma_r", "modf", "remquo", "sincos")
_HARMLESS = ("printf", "prefetch", "get_fence", *POINTER_CASTS)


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


def _vector_transfers() -> dict[str, tuple[int, int]]:
    """How many elements each vload and vstore moves, and how many its offset counts."""
    transfers = {}
    for width in (1, 2, 3, 4, 8, 16):
        digits = str(width) if width > 1 else ""
        for kind, stride in (("", width), ("_half", width), ("a_half", 4 if width == 3 else width)):
            transfers[f"vload{kind}{digits}"] = width, stride
            for rounding in ("", "_rte", "_rtz", "_rtp", "_rtn"):
                transfers[f"vstore{kind}{digits}{rounding}"] = width, stride
    return transfers


_TRANSFERS = _vector_transfers()


def touches(call: Node) -> list[Touch] | None:
    """The memory that a call of a built-in touches, or None if that is unknown. Copies are not covered."""
    name, arguments = call.name, call.children
    pointers = [position for position, argument in enumerate(arguments) if is_pointer(argument.converted)]
    if not pointers or name in _HARMLESS:
        return []
    sizes = {position: pointee(arguments[position].converted).size for position in pointers}
    if name in _TRANSFERS:
        (width, stride), last = _TRANSFERS[name], pointers[-1]
        element = 2 if "half" in name else sizes[last]
        align = stride * element if "a_half" in name else element
        return [Touch(last, width * element, name.startswith("vstore"), align, last - 1, stride)]
    if name in SECOND_RESULTS or name.startswith(("atomic_", "atom_")):
        return [Touch(at, sizes[at], not name.startswith("atomic_load"), sizes[at] or 1) for at in pointers]
    return None


def is_atomic(call: Node) -> bool:
    """Whether a built-in touches what its first argument points to atomically."""
    return call.name.startswith(("atomic_", "atom_")) and call.name != "atomic_init"


def needs_group(call: Node) -> bool:
    """Whether every work-item of a group must make this call of a built-in."""
    return call.name in (*BARRIERS, *COPIES, "wait_group_events") or call.name.startswith("work_group_")


def needs_sub_group(call: Node) -> bool:
    return call.name.startswith(("sub_group_", "intel_sub_group_"))


def image_lengths(call: Node) -> list[str]:
    """The functions that give the limit of each coordinate, for a use of an image that no sampler clamps."""
    is_raw_read = call.name.startswith("read_image") and len(call.children) == 2
    if not is_raw_read and not (call.name.startswith("write_image") and len(call.children) == 3):
        return []
    return image_extent(call.children[0].type.name)


def image_extent(kind: str) -> list[str]:
    """The functions that give the limit of each coordinate in an image of this type."""
    dimensions = 3 if "3d" in kind else 2 if "2d" in kind else 1
    lengths = ["get_image_width", "get_image_height", "get_image_depth"][:dimensions]
    return [*lengths, "get_image_array_size"] if "array" in kind else lengths
