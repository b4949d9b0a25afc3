"""What C's operators and conversions make of abstract values."""

from __future__ import annotations

from clmagic.language.analysis.flow.machine import Machine
from clmagic.language.analysis.flow.values import (
    ABOVE,
    BELOW,
    COMPARED,
    DATA,
    GROUP,
    GROUP_SIZE,
    ITEM,
    MAYBE_ITEM,
    PER_ITEM,
    POSITION,
    ROUNDED,
    FlowValue,
    maybe_uniform,
    widened,
)
from clmagic.language.read.tree import Type

_ORDERINGS = ("<", "<=", ">", ">=")


def unary(machine: Machine, operator: str, operand: FlowValue, result: Type) -> FlowValue:
    sources = operand.sources
    if operator == "!":
        return FlowValue(
            sources & ~(BELOW | ABOVE) | (ABOVE if sources & BELOW else 0) | (BELOW if sources & ABOVE else 0)
        )
    return FlowValue(widened(sources), 0, machine.symbols.of(operator, result.name, operand.symbol, operand.offset))


def binary(
    machine: Machine, operator: str, left: FlowValue, right: FlowValue, left_type: Type, right_type: Type
) -> FlowValue:
    if left.targets and right.targets and (left.targets | right.targets).bit_count() > 1:
        left = left.depending_on(DATA)  # How two arrays lie in memory differs from launch to launch.
    if operator in _ORDERINGS:
        return FlowValue(_ordering(left, right) if operator[0] == "<" else _ordering(right, left))
    if operator in ("+", "-") and (left_type.kind == "pointer") != (right_type.kind == "pointer"):
        pointer, index, ctype = (left, right, left_type) if left_type.kind == "pointer" else (right, left, right_type)
        stride = max(ctype.element.size if ctype.element else 1, 1)
        return machine.moved(pointer, index, stride if operator == "+" else -stride)
    sources = widened(left.sources | right.sources)
    if left_type.kind == "pointer":
        return FlowValue(sources)
    if not left_type.is_integer and not right_type.is_integer:
        return FlowValue(sources)
    if operator in ("/", "%") and right_type.is_integer and (right.sources or right.symbol != 0 or right.offset <= 0):
        machine.depend_on(right)
    if operator in ("&", "*") and sources & GROUP_SIZE:
        sources |= ROUNDED
    drops_low_bits = operator in ("/", ">>") or (operator == "&" and not (right.symbol == 0 and right.offset & 1))
    if (drops_low_bits and not right.sources & ITEM) or (operator == "-" and left.sources & right.sources & ITEM):
        sources = maybe_uniform(sources)
    return FlowValue(sources, 0, machine.symbols.of(operator, left_type.name, *left[2:], *right[2:]))


def _ordering(low: FlowValue, high: FlowValue) -> int:
    """The sources of `low < high`."""
    sources = widened(low.sources | high.sources) & ~ROUNDED
    for position, bound, side in ((low, high, BELOW), (high, low, ABOVE)):
        if not bound.sources & PER_ITEM:
            sources |= bound.sources & ROUNDED
        if position.sources & POSITION and position.sources & (ITEM | MAYBE_ITEM):
            sources |= COMPARED
            admits_many = not bound.sources & PER_ITEM and (bound.symbol != 0 or bound.offset > 1)
            if position.sources & PER_ITEM == ITEM and admits_many:
                sources = sources & ~(ITEM | GROUP) | side | bound.sources & GROUP
    return sources & ~POSITION


def convert(machine: Machine, value: FlowValue, old: Type, new: Type) -> FlowValue:
    if new.kind == "pointer":
        if old.kind not in ("pointer", "array"):
            is_null = value.symbol == 0 and not value.offset
            return FlowValue() if is_null else FlowValue(value.sources | DATA, machine.memory.anywhere())
        if old.element and new.element and _shape(old.element) != _shape(new.element):
            symbol = machine.symbols.of("as", value.symbol, _shape(new.element))
            return FlowValue(value.sources, value.targets, symbol, value.offset)
        return value
    if old.kind in ("pointer", "array"):
        if new.kind != "scalar" or new.name == "bool":
            return value if new.kind == "array" else FlowValue(value.sources)
        machine.memory.escape(value)
        return FlowValue(value.sources | DATA)  # An address differs from launch to launch.
    if old.name == new.name:
        return value
    if new.kind == "scalar" and new.is_integer and old.is_integer and new.size >= 4:
        is_small = value.symbol == 0 and (0 if new.name[0] == "u" else -(2**31)) <= value.offset < 2**31
        if is_small or value.symbol == machine.symbols.of("get_global_id", 0):
            return value
    return FlowValue(value.sources, value.targets, machine.symbols.of("to", new.name, value.symbol, value.offset))


def _shape(ctype: Type) -> tuple[str, str, int]:
    return ctype.kind, ctype.name, ctype.size
