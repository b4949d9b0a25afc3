"""What OpenCL's built-in functions do to values and memory."""

from __future__ import annotations

from collections.abc import Sequence

from clmagic.language.calls import BARRIERS
from clmagic.language.facts import ALL_DIMENSIONS
from clmagic.language.flow.machine import Machine
from clmagic.language.flow.memory import Location, used_bytes
from clmagic.language.flow.values import (
    BOUNDED,
    DATA,
    GROUP,
    GROUP_SIZE,
    ITEM,
    MAYBE_ITEM,
    PER_ITEM,
    POSITION,
    ROUNDED,
    Value,
    blurred,
    doubted,
)
from clmagic.language.tree import VOID, Node

_BY_DIMENSION = {
    "get_global_id": ITEM | GROUP | POSITION, "get_local_id": ITEM, "get_group_id": GROUP | POSITION,
    "get_global_size": ROUNDED, "get_local_size": GROUP_SIZE, "get_num_groups": 0, "get_global_offset": 0,
    "get_enqueued_local_size": GROUP_SIZE,
}  # fmt: skip
_OVER_ALL_DIMENSIONS = {
    "get_global_linear_id": ITEM | GROUP | POSITION, "get_local_linear_id": ITEM, "get_sub_group_local_id": ITEM,
    "get_sub_group_id": MAYBE_ITEM,
}  # fmt: skip
_WITH_SECOND_RESULT = ("fract", "frexp", "lgamma_r", "modf", "remquo", "sincos")
_LEAVE_MEMORY_ALONE = ("printf", "prefetch", "wait_group_events", "get_fence")
_IMAGE_SIZES = ("get_image_width", "get_image_height", "get_image_depth", "get_image_dim", "get_image_array_size")
_REPEATABLE = ("min", "max", "clamp", "abs", "mad24", "mul24")  # common in indices, so worth a symbol


def call_builtin(machine: Machine, call: Node, arguments: Sequence[Value]) -> Value:
    """The result of a call to a function that the program does not define."""
    name, sources, targets = call.name, 0, 0
    for argument in arguments:
        sources, targets = sources | blurred(argument.sources), targets | argument.targets
    if call.declaration:  # only declared, and so perhaps a vendor's
        return _unknown(machine, Value(sources, targets))
    if name in _BY_DIMENSION:
        dimension = arguments[0].offset if arguments[0].symbol == 0 else None
        machine.dimensions |= ALL_DIMENSIONS if dimension is None else ALL_DIMENSIONS & {dimension}
        return Value(sources | _BY_DIMENSION[name], 0, machine.symbols.of(name, dimension))
    if name in _OVER_ALL_DIMENSIONS:
        machine.dimensions |= ALL_DIMENSIONS
        return Value(_OVER_ALL_DIMENSIONS[name], 0, machine.symbols.of(name))
    if name in BARRIERS:
        machine.effects += 1
        if cause := machine.divergence():
            machine.barriers.setdefault(call, cause)
            machine.has_diverged = True
        return Value()
    if name.startswith("work_group_"):
        machine.effects += 1
        return Value(sources | ITEM | GROUP if "_scan_" in name else sources & ~(PER_ITEM | BOUNDED | POSITION) | GROUP)
    if "sub_group_" in name and not targets:  # it may take a value from a work-item that does not exist
        machine.effects += 1
        return Value(doubted(sources) | MAYBE_ITEM | DATA)
    if name in _LEAVE_MEMORY_ALONE or name in _IMAGE_SIZES:
        return Value(sources | (0 if name in _IMAGE_SIZES else DATA))
    if any([child.type.kind == "image" for child in call.children]):
        return _on_image(machine, name, arguments[0], sources)
    if any([child.converted.kind == "pointer" for child in call.children]):
        return _on_memory(machine, call, arguments, Value(sources, targets))
    if name.startswith("__") and not arguments:  # one of clang's, such as a clock
        return Value(DATA | MAYBE_ITEM)
    identities = [part for argument in arguments for part in argument[2:]]
    return Value(sources, 0, machine.symbols.of(name, call.type.name, *identities) if name in _REPEATABLE else None)


def _unknown(machine: Machine, everything: Value) -> Value:
    machine.steer(everything)
    machine.memory.escape(everything)
    return Value(everything.sources | DATA | MAYBE_ITEM, everything.targets)


def _on_image(machine: Machine, name: str, image: Value, sources: int) -> Value:
    reads, writes = name.startswith("read_image"), name.startswith("write_image")
    for region in machine.memory.targets(image):
        if reads or writes:
            region.image_calls.add(name)
        if not name.startswith("get_image"):
            region.read = region.input_read = region.read or not writes
            region.written |= not reads and region.type.space != "read_only"
    return Value(sources & ~POSITION | DATA)


def _on_memory(machine: Machine, call: Node, arguments: Sequence[Value], everything: Value) -> Value:
    name, memory = call.name, machine.memory
    types = [child.converted.element or VOID for child in call.children]

    def location(index: int, *, sized: bool = True) -> Location:
        return Location(machine.follow(arguments[index], types[index], call), used_bytes(types[index]) * sized)

    if name.startswith(("vload", "vstore")):
        lanes = int("".join(filter(str.isdigit, name)) or 1)
        is_aligned = name.startswith(("vloada", "vstorea"))
        stride = types[-1].size * (4 if is_aligned and lanes == 3 else lanes)
        address = machine.follow(machine.moved(arguments[-1], arguments[-2], stride), types[-1], call)
        memory.align(address, stride if is_aligned else 1)
        if name.startswith("vload"):
            return machine.load(Location(address, types[-1].size * lanes), call.type)
        machine.store(Location(address, types[-1].size * lanes), arguments[0], call)
        return Value()
    if name in _WITH_SECOND_RESULT:
        machine.store(location(-1), Value(everything.sources), call)
        return Value(everything.sources)
    if name.startswith("async_work_group"):
        for size in arguments[2:-1]:
            machine.steer(size)
        memory.store(location(0, sized=False), memory.load(location(1, sized=False), machine.state), machine.state)
        return Value()
    if name.startswith(("atomic_", "atom_")) and name != "atomic_work_item_fence":
        result = Value(everything.sources | DATA | (0 if name.startswith("atomic_load") else ITEM | GROUP))
        for index, child in enumerate(call.children):
            if child.converted.kind == "pointer":  # a second one is what atomic_compare_exchange expects
                if not name.startswith(("atomic_store", "atomic_init", "atomic_flag_clear")):
                    memory.load(location(index), machine.state)
                if not name.startswith("atomic_load"):
                    memory.store(location(index)._replace(whole=False), result, machine.state)
        for region in memory.targets(arguments[0]):
            region.updated_atomically = True
        return Value(result.sources & ~POSITION)
    if name in ("to_global", "to_local", "to_private"):
        return everything
    return _unknown(machine, everything)
