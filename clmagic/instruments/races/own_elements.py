"""Which arrays of a step no two work-items can meet in, so that they need no watching for races."""

from __future__ import annotations

from clmagic.language.facts import Width
from clmagic.plan.plan import Step

_INT = 2**31


def own_element_arrays(step: Step) -> frozenset[str]:
    """The parameters in which each work-item keeps to an element of its own."""
    (columns, rows, layers), (left, top, _) = (*step.global_size, 1, 1)[:3], (*(step.offset or ()), 0, 0, 0)[:3]
    if layers > 1 or left + columns > _INT:
        return frozenset()
    found = set(step.known.elementwise if rows == 1 else ())
    for name, width in step.known.grids.items():
        length = _length(width, step)
        if columns <= length < _INT and (top + rows - 1) * length + left + columns <= _INT:
            found.add(name)
    return frozenset(found)


def _length(width: Width, step: Step) -> int:
    """0 if it is not one whole number for the whole launch."""
    if width.parameter is None:
        return step.global_size[0] if width.constant is None else width.constant
    for param, arg in zip(step.known.params, step.args, strict=False):
        if param.name == width.parameter and arg.kind == "value":
            return param.integer_in(arg.value) or 0
    return 0
