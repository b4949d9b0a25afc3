"""Decides whether a branch sends the work-items of some group different ways, given a launch's range and scalars.

This works on the plain data in a kernel's facts, so it needs neither the syntax tree nor clang.
"""

from __future__ import annotations

from collections.abc import Mapping

from clmagic.language.analysis import intervals
from clmagic.language.analysis.intervals import Interval, Range, exactly
from clmagic.language.facts import IdFormula

_MOST_BOXES = 500  # After this many evaluations, the answer is that it may split a group.


def splits_a_group(formula: IdFormula, launched: Range, scalars: Mapping[str, int]) -> bool:
    """Whether the formula may have two values within one group.

    It is evaluated over a box of groups, which is halved until the formula has one value all over it.
    """
    ids = _ids_in(formula)
    axes = [
        axis for axis in range(len(launched.global_size)) if {("get_global_id", axis), ("get_group_id", axis)} & ids
    ]
    if any(launched.answer("get_global_id", axis).high >> 31 for axis in range(3)):  # Formulas omit casts of ids.
        return True
    boxes = [launched._replace(groups=tuple(launched.answer("get_group_id", axis) for axis in range(3)))]
    for _ in range(_MOST_BOXES):
        box = boxes.pop()
        value = _evaluate(formula, box, scalars)
        if value is None or value.low != value.high:
            if not (halves := _halves(box, axes)):
                return True
            boxes += halves
        if not boxes:
            return False
    return True


def _halves(box: Range, axes: list[int]) -> list[Range]:
    """The box cut across the longest of these axes. One group cannot be cut, nor can groups of an unknown size."""
    groups = box.groups
    axis = max(axes, key=lambda axis: groups[axis].high - groups[axis].low, default=None)
    if axis is None or not box.local_size or groups[axis].low == groups[axis].high:
        return []
    low, high = groups[axis]
    parts = Interval(low, (low + high) // 2), Interval((low + high) // 2 + 1, high)
    return [box._replace(groups=(*groups[:axis], part, *groups[axis + 1 :])) for part in parts]


def _ids_in(formula: IdFormula) -> set[tuple[str, int | str]]:
    return {(formula.operation, formula.detail)}.union(*map(_ids_in, formula.operands))


def _evaluate(formula: IdFormula, box: Range, scalars: Mapping[str, int]) -> Interval | None:
    operation, detail = formula.operation, formula.detail
    if isinstance(detail, int):
        return exactly(detail) if operation == "constant" else box.answer(operation, detail)
    if operation == "parameter":
        return exactly(scalars[detail]) if detail in scalars else None
    operands = [value for operand in formula.operands if (value := _evaluate(operand, box, scalars))]
    whole = intervals.INTEGERS[detail]
    if len(operands) != len(formula.operands):
        return None
    if operation in intervals.OPPOSITE:
        return intervals.truth(operands[0], operation, operands[1])
    if operation.startswith("trips"):
        first, end, step = operands
        counting = intervals.counting(first, operation.removeprefix("trips"), end, step, Interval(0, whole.high))
        return counting.trips if counting else None
    result = operands[0] if operation == "to" else None
    if len(operands) == 2:
        result = intervals.calculate(operation, operands[0], operands[1], (whole.high - whole.low).bit_length())
    return result if result and result.within(whole) else whole
