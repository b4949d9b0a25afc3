"""The analysis's model of the memory that a kernel can reach: what may be in it, and how the kernel uses it.

Nothing here touches a device. values.py defines a value's `symbol`, which says what it equals, and the bits of its
`sources`, which say what it depends on.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from clmagic.language.analysis.flow.values import (
    BOUNDED,
    COMPARED,
    DATA,
    NOTHING,
    PER_ITEM,
    POSITION,
    VARYING,
    FlowValue,
    State,
    Symbols,
    maybe_uniform,
    widened,
)
from clmagic.language.facts import MAX_ALIGNMENT
from clmagic.language.read.tree import Node, Type

_TRACKED_BYTES, _TRACKED_ADDRESSES = 4096, 64  # This bounds the record of what is written on every path.


class Location(NamedTuple):
    """`size` bytes at an address; 0 if the size is unknown. A store to only some vector lanes is not `whole`."""

    address: FlowValue
    size: int = 0
    whole: bool = True


@dataclass(eq=False)
class Region:
    """What a kernel's pointer or image parameter refers to, or a variable that has an address."""

    node: Node
    type: Type  # This is the variable's type, or that of one element of the parameter.
    start: FlowValue  # This is its base address.
    is_argument: bool = False
    is_set: bool = False  # It has an initialiser.
    contents: FlowValue = NOTHING
    own_element: int | None = None  # For an argument `a`, this is the symbol of `&a[get_global_id(0)]`.
    read: bool = False
    written: bool = False
    input_read: bool = False  # It may be read before it is written, so the kernel needs its earlier contents.
    updated_atomically: bool = False
    addresses: set[int | None] = field(default_factory=set)  # The elements touched have these symbols. None is any.
    alignment: int = 1
    image_calls: set[str] = field(default_factory=set)

    @property
    def is_private(self) -> bool:
        return self.type.space in ("private", "generic")


class Memory:
    """All the regions. Contents are not followed through time: a region holds whatever is stored in it anywhere.

    `stale` says that something was stored in a region after it had been read, so the analysis needs another pass.
    Sets of regions are bit masks, with one bit for each region.
    """

    def __init__(self, symbols: Symbols) -> None:
        self.regions: dict[Node, Region] = {}
        self.stale = False
        self.escaped = 0  # The regions whose address was lost track of, so that any stored pointer may lead there.
        self._symbols = symbols
        self._by_bit: list[Region] = []
        self._loaded = 0

    def start_again(self) -> None:
        self.stale, self._loaded = False, 0

    def region(self, node: Node, ctype: Type) -> Region:
        if node not in self.regions:
            start = FlowValue(0, 1 << len(self._by_bit), self._symbols.fresh())
            self.regions[node] = Region(node, ctype, start, alignment=ctype.align)
            self._by_bit.append(self.regions[node])
        return self.regions[node]

    def declare(self, node: Node, initial: FlowValue | None) -> Region:
        """Start a variable's lifetime. What an earlier iteration or call stored in it no longer counts."""
        region = self.region(node, node.type)
        region.start = region.start._replace(symbol=self._symbols.fresh())
        if initial is not None:
            region.is_set = True
            self._put(region, initial)
        return region

    def anywhere(self, space: str = "generic") -> int:
        """The targets of a pointer of which only the address space is known."""
        return sum(each.start.targets for each in self._by_bit if space in ("generic", each.type.space))

    def targets(self, pointer: FlowValue) -> Iterator[Region]:
        bits = pointer.targets
        while bits:
            yield self._by_bit[(bits & -bits).bit_length() - 1]
            bits &= bits - 1

    def align(self, pointer: FlowValue, alignment: int) -> None:
        for region in self.targets(pointer):
            region.alignment = max(region.alignment, alignment)

    def load(self, location: Location, state: State) -> FlowValue:
        address = location.address
        sources, targets = widened(address.sources), 0
        self._loaded |= address.targets
        was_stored = _covers(state, address, location.size)
        for region in self.targets(address):
            self._touch(region, location)
            region.read = True
            region.input_read |= not was_stored
            targets |= region.contents.targets
            if region.is_private:
                is_set = region.is_set or was_stored or _covers(state, region.start, used_bytes(region.type))
                sources |= region.contents.sources | (0 if is_set else DATA)
            else:
                # Work-items that read one address very likely get one value, so the bits behind warnings are dropped.
                # A race could make their values differ, so the value is not uniform for certain.
                sources |= 0 if region.type.space == "constant" else VARYING
                is_fixed = region.type.space == "constant" and not region.is_argument
                sources |= region.contents.sources & ~(PER_ITEM | BOUNDED) | (0 if is_fixed else DATA)
        return FlowValue(sources & ~(POSITION | COMPARED) | (0 if address.targets else DATA | VARYING), targets)

    def store(self, location: Location, value: FlowValue, state: State) -> None:
        address = location.address
        for region in self.targets(address):
            self._touch(region, location)
            region.written = True
            self._put(region, value.depending_on(address.sources & (PER_ITEM | VARYING)))
            if not region.is_private:
                self.escape(value)
        if location.whole and address.symbol and 0 <= address.offset <= _TRACKED_BYTES - location.size:
            mask = ((1 << location.size) - 1) << address.offset
            state.stored[address.symbol] = state.stored.pop(address.symbol, 0) | mask
            if len(state.stored) > _TRACKED_ADDRESSES:
                del state.stored[next(iter(state.stored))]

    def escape(self, pointer: FlowValue) -> None:
        """The pointer goes where it cannot be followed, so anything may be done through it."""
        self.stale |= bool(pointer.targets & ~self.escaped)
        self.escaped |= pointer.targets
        for region in self.targets(pointer):
            region.read = region.input_read = True
            region.addresses.add(None)
            region.written |= region.type.space != "constant"
            region.alignment = MAX_ALIGNMENT
            self._put(region, FlowValue(DATA | VARYING))

    def _put(self, region: Region, value: FlowValue) -> None:
        contents = region.contents.join(FlowValue(maybe_uniform(value.sources), value.targets))
        if contents != region.contents:
            region.contents = contents
            self.stale |= bool(self._loaded & region.start.targets)

    @staticmethod
    def _touch(region: Region, location: Location) -> None:
        address = location.address
        within = location.size and 0 <= address.offset <= region.type.size - location.size
        region.addresses.add(address.symbol if within else None)


def used_bytes(ctype: Type) -> int:
    """The size of a type, less the padding of a 3-vector."""
    return ctype.element.size * ctype.length if ctype.kind == "vector" and ctype.element else ctype.size


def _covers(state: State, address: FlowValue, size: int) -> bool:
    if not address.symbol or address.offset < 0 or not 0 < size <= _TRACKED_BYTES:
        return False
    mask = (1 << size) - 1
    return state.stored.get(address.symbol, 0) >> address.offset & mask == mask
