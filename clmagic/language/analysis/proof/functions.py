"""What the proof makes of a built-in function: the coordinates that it needs, its result, and its cost."""

from __future__ import annotations

from collections.abc import Sequence

from clmagic.language.analysis import builtins, intervals, samplers
from clmagic.language.analysis.builtins import Kind
from clmagic.language.analysis.intervals import Interval, Range, exactly
from clmagic.language.analysis.proof.numbers import Number, Tests, Unproved
from clmagic.language.analysis.proof.operators import anything, calculated, converted, lanes_of
from clmagic.language.analysis.proof.values import Picture, SafeSampler, Value
from clmagic.language.read.tree import Node

# A call costs about this many plain operations, for each lane of its result. A kind that is missing is never proved.
_COSTS = {
    Kind.WORK_ITEM: 0, Kind.LINEAR_ID: 4, Kind.INDEXING: 1, Kind.BARRIER: 20, Kind.FENCE: 20, Kind.COLLECTIVE: 100,
    Kind.SUB_GROUP_QUERY: 1, Kind.TRANSFER: 1, Kind.SECOND_RESULT: 40, Kind.ATOMIC: 200, Kind.NO_ACCESS: 5000,
    Kind.PIXEL: 30, Kind.IMAGE_SIZE: 1, Kind.IMAGE_FORMAT: 1, Kind.OTHER: 40,
}  # fmt: skip
_QUICK = ("fabs", "fmin", "fmax", "fma", "mad", "dot", "mix", "floor", "select", "convert_", "as_")
_EXTENTS = ("get_image_width", "get_image_height", "get_image_depth")
_24_BITS = Interval(0, (1 << 23) - 1)


def cost(call: Node) -> int:
    """What the call costs. Only a checked build tests an `assert`, so one that can be reached ends the proof."""
    if (each := _COSTS.get(builtins.named(call.name).kind)) is None:
        raise Unproved
    return (2 if call.name.startswith(_QUICK) else each) * (call.type.length or 1)


class WorkItem:
    """The ids and sizes of one work-item, which may be any of a launch's."""

    def __init__(self, launched: Range) -> None:
        self._range = launched
        self._answers: dict[tuple[str, int], Number] = {}
        for axis, size in enumerate(launched.local_size or ()):
            whole, group, local = [self.answer(f"get_{name}_id", axis) for name in ("global", "group", "local")]
            offset = launched.answer("get_global_offset", axis)
            whole.plus(group, -size).plus(local, -1).record(offset, whole, group, local)

    def answer(self, function: str, axis: int) -> Number:
        if (function, axis) not in self._answers:
            self._answers[function, axis] = Number.among(self._range.answer(function, axis))
        return self._answers[function, axis]


def result(call: Node, arguments: Sequence[Value], item: WorkItem, tests: Tests) -> Value:
    """The value of a call. The memory that it touches through pointers is the caller's to prove."""
    name, ctype, kind = call.name, call.type, builtins.named(call.name).kind
    first = arguments[0] if arguments else None
    if kind is Kind.WORK_ITEM and isinstance(first, Number) and not first.terms:
        return item.answer(name, first.constant)
    if kind is Kind.PIXEL:
        _require_pixel(call, arguments, tests)
    elif name in _EXTENTS and isinstance(first, Picture) and _EXTENTS.index(name) < len(first.size):
        return Number.of(first.size[_EXTENTS.index(name)])
    elif name in ("min", "max"):
        return calculated(name, first, arguments[1], ctype, tests)
    elif name == "clamp" and _in_order(arguments[1], arguments[2], ctype.length or 1, tests):
        return calculated("min", calculated("max", first, arguments[1], ctype, tests), arguments[2], ctype, tests)
    elif name in ("mul24", "mad24") and all([_lies_in(each, _24_BITS, tests) for each in arguments[:2]]):
        product = calculated("*", first, arguments[1], ctype, tests)
        return calculated("+", product, arguments[2], ctype, tests) if name == "mad24" else product
    elif name == "abs" and isinstance(first, Number):
        low, high = tests.interval(first)
        return Number.among(Interval(max(low, -high, 0), max(-low, high)))
    elif name == f"convert_{ctype.name}":
        return converted(first, ctype, tests)
    elif name.startswith(f"convert_{ctype.name}_sat") and not call.children[0].converted.is_integer:
        return anything(ctype)
    return None


def _lies_in(value: Value, allowed: Interval, tests: Tests) -> bool:
    return isinstance(value, Number) and tests.shows(value, allowed, 2)


def _in_order(least: Value, most: Value, length: int, tests: Tests) -> bool:
    """`clamp` is undefined unless its limits are in order."""
    pairs = zip(lanes_of(least, length), lanes_of(most, length), strict=True)
    return all([a and b and not intervals.satisfying(tests.interval(a.plus(b, -1)), ">", exactly(0)) for a, b in pairs])


def _require_pixel(call: Node, arguments: Sequence[Value], tests: Tests) -> None:
    if builtins.is_sampled(call):
        if not (isinstance(arguments[1], SafeSampler) or samplers.clamps(call.children[1])):
            raise Unproved
        return
    image, axes = arguments[0], tuple(builtins.image_lengths(call))
    if not isinstance(image, Picture) or axes != _EXTENTS[: len(image.size)]:
        raise Unproved
    coordinates = lanes_of(arguments[1], call.children[1].converted.length or 1)
    if not all([_lies_in(at, Interval(0, size - 1), tests) for at, size in zip(coordinates, image.size, strict=False)]):
        raise Unproved
