"""What each kind of built-in function does to abstract values and memory."""

from __future__ import annotations

from collections.abc import Sequence

from clmagic.language.analysis.builtins import Behaviour, Kind, builtin, is_sampled, touches
from clmagic.language.analysis.flow.machine import Machine
from clmagic.language.analysis.flow.memory import Location, used_bytes
from clmagic.language.analysis.flow.values import (
    BOUNDED,
    DATA,
    GROUP,
    GROUP_SIZE,
    ITEM,
    MAYBE_ITEM,
    PER_ITEM,
    POSITION,
    ROUNDED,
    VARYING,
    FlowValue,
    maybe_uniform,
    widened,
)
from clmagic.language.facts import ALL_DIMENSIONS
from clmagic.language.read.tree import VOID, Node

_UNKNOWN = DATA | MAYBE_ITEM | VARYING
_MORE_SOURCES = {
    "get_global_size": ROUNDED,
    "get_local_size": GROUP_SIZE,
    "get_enqueued_local_size": GROUP_SIZE,
    "get_sub_group_id": MAYBE_ITEM | VARYING,
}


def call_builtin(machine: Machine, call: Node, arguments: Sequence[FlowValue]) -> FlowValue:
    """The result of a call to a function that the program does not define."""
    name, row, sources, targets = call.name, builtin(call), 0, 0
    kind, own = row.kind, (ITEM | VARYING) * row.by_item | GROUP * row.by_group
    for argument in arguments:
        sources, targets = sources | widened(argument.sources), targets | argument.targets
    if call.declaration:  # It is only declared, and so perhaps a vendor's.
        return _unknown(machine, FlowValue(sources, targets))
    if kind in (Kind.WORK_ITEM, Kind.LINEAR_ID):
        dimension = arguments[0].offset if arguments and arguments[0].symbol == 0 else None
        machine.dimensions |= ALL_DIMENSIONS if dimension is None else ALL_DIMENSIONS & {dimension}
        symbol = machine.symbols.of(name, dimension) if arguments else machine.symbols.of(name)
        return FlowValue(sources | own | POSITION * row.by_group | _MORE_SOURCES.get(name, 0), 0, symbol)
    if kind is Kind.BARRIER:
        machine.effects += 1
        if cause := machine.divergence():
            machine.barriers.setdefault(call, cause)
            machine.has_diverged = True
        return FlowValue()
    if kind is Kind.COLLECTIVE:
        machine.effects += 1
        return FlowValue(own | (sources if row.by_item else sources & ~(PER_ITEM | BOUNDED | POSITION)))
    if kind in (Kind.SUB_GROUP, Kind.SUB_GROUP_QUERY) and not targets:
        machine.effects += 1
        return FlowValue(maybe_uniform(sources) | _UNKNOWN)  # It may come from a work-item that does not exist.
    if kind in (Kind.NO_ACCESS, Kind.WAIT, Kind.IMAGE_SIZE):
        return FlowValue(sources | (0 if kind is Kind.IMAGE_SIZE else DATA | VARYING))
    if any([child.type.kind == "image" for child in call.children]):
        _use_image(machine, call, row, arguments)
        return FlowValue(sources & ~POSITION | DATA | VARYING * (kind is not Kind.IMAGE_FORMAT))
    if any([child.converted.kind == "pointer" for child in call.children]):
        return _on_memory(machine, call, row, arguments, FlowValue(sources, targets))
    if kind is Kind.VENDOR:  # One with no arguments may be a clock.
        return FlowValue(sources | VARYING if arguments else _UNKNOWN)
    identities = [part for argument in arguments for part in argument[2:]]
    is_repeatable = kind is Kind.INDEXING and arguments
    return FlowValue(sources, 0, machine.symbols.of(name, call.type.name, *identities) if is_repeatable else None)


def _unknown(machine: Machine, everything: FlowValue) -> FlowValue:
    machine.depend_on(everything)
    machine.memory.escape(everything)
    return FlowValue(everything.sources | _UNKNOWN, everything.targets)


def _use_image(machine: Machine, call: Node, row: Behaviour, arguments: Sequence[FlowValue]) -> None:
    if row.kind is Kind.PIXEL:
        for sampler_or_coordinates in arguments[1 : 2 + is_sampled(call)]:
            machine.depend_on(sampler_or_coordinates)
    for region in machine.memory.targets(arguments[0]):
        if row.kind is Kind.PIXEL:
            region.image_calls.add(call.name)
        if row.kind is not Kind.IMAGE_FORMAT:  # One that is not in the table may both read and write.
            region.read = region.input_read = region.read or not row.writes
            region.written |= not row.reads and region.type.space != "read_only"


def _on_memory(
    machine: Machine, call: Node, row: Behaviour, arguments: Sequence[FlowValue], everything: FlowValue
) -> FlowValue:
    memory, touched = machine.memory, touches(call) or []
    types = [child.converted.element or VOID for child in call.children]

    def location(index: int, *, sized: bool = True) -> Location:
        return Location(machine.follow(arguments[index], types[index], call), used_bytes(types[index]) * sized)

    if row.kind is Kind.TRANSFER:
        moved = machine.moved(arguments[-1], arguments[-2], touched[0].stride * types[-1].size)
        place = Location(machine.follow(moved, types[-1], call), touched[0].nbytes)
        memory.align(place.address, touched[0].align)
        if row.reads:
            return machine.load(place, call.type)
        machine.store(place, arguments[0], call)
        return FlowValue()
    if row.kind is Kind.SECOND_RESULT:
        machine.store(location(-1), FlowValue(everything.sources), call)
        return FlowValue(everything.sources)
    if row.kind is Kind.COPY:
        for size in arguments[2:-1]:
            machine.depend_on(size)
        if any([argument.sources & VARYING for argument in arguments[:-1]]):
            machine.varying_copies.add(call)
        memory.store(location(0, sized=False), memory.load(location(1, sized=False), machine.state), machine.state)
        return FlowValue()
    if row.kind is Kind.ATOMIC:
        result = FlowValue(everything.sources | DATA | VARYING | (ITEM | GROUP) * row.writes)
        for touch in touched:  # A second pointer is to the value that atomic_compare_exchange expects.
            if row.reads:
                memory.load(location(touch.pointer), machine.state)
            if row.writes:
                memory.store(location(touch.pointer)._replace(whole=False), result, machine.state)
        for region in memory.targets(arguments[0]):
            region.updated_atomically = True
        return FlowValue(result.sources & ~POSITION)
    return everything if row.kind is Kind.POINTER_CAST else _unknown(machine, everything)
