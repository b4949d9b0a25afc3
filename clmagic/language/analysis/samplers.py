"""Says whether a sampler keeps coordinates within its image. One with CLK_ADDRESS_NONE, or no mode at all, does not.

OpenCL C cannot ask a sampler about itself. So a number goes beside each sampler parameter, as bounds go beside a
pointer: a `SamplerRange`.
"""

from __future__ import annotations

import enum

from clmagic.language.read.tree import Node

# These are bits of a sampler's value, as prelude.py defines the CLK_ constants.
_ADDRESS_MODE, _NORMALIZED = 0b1110, 0b1


class SamplerRange(enum.IntEnum):
    """The coordinates that a sampler allows: any, those of the image's pixels, or those from 0 up to 1."""

    ANY, PIXELS, NORMALIZED = range(3)

    @classmethod
    def of(cls, has_address_mode: bool, is_normalized: bool) -> SamplerRange:
        return cls.ANY if has_address_mode else cls.NORMALIZED if is_normalized else cls.PIXELS


def sampler_parameters(function: Node) -> list[Node]:
    return [parameter for parameter in function.parameters if parameter.type.kind == "sampler"]


def origin(sampler: Node) -> SamplerRange | Node:
    """Return the range that a sampler allows, or else the parameter that it comes from."""
    node = sampler.bare
    while node.value is None:
        if node.declaration and node.declaration.kind == "parameter":
            return node.declaration
        source = node.declaration if node.kind == "name" else node
        if not source or not source.children or source.start < node.start < source.end:
            return SamplerRange.PIXELS  # It was never set.
        node = source.children[0].bare
    return SamplerRange.of(bool(node.value & _ADDRESS_MODE), bool(node.value & _NORMALIZED))


def clamps(sampler: Node) -> bool:
    """Return whether the source shows that the sampler allows any coordinates."""
    return origin(sampler) is SamplerRange.ANY
