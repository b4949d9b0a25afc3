"""Lists the arrays that a traced kernel can touch, and finds an access's array where the source shows it."""

from __future__ import annotations

from collections.abc import Sequence

from clmagic.instruments.trace.layout import TracedArray
from clmagic.language.analysis.calls import summary_of
from clmagic.language.analysis.pointers import Targets
from clmagic.language.analysis.syntax import innermost, is_pointer, pointee, variable_named
from clmagic.language.read.tree import Node, Type
from clmagic.language.rewrite.calls import pointer_parameters
from clmagic.language.rewrite.frame import Frame
from clmagic.language.rewrite.hooks import SHARED_SPACES, Use


def arrays_of(frame: Frame, functions: Sequence[Node]) -> dict[int, TracedArray]:
    """List by number a kernel's pointers, and the variables that it and its `functions` name, but not its images."""
    catalogue, found = frame.catalogue, {}
    for parameter in pointer_parameters(frame.survey.function):
        element = innermost(pointee(parameter.type))
        row = _shape(pointee(parameter.type))
        found[catalogue.parameter(parameter)] = TracedArray(parameter.name, element.space, element.size or 1, True, row)
    for variable in [variable_named(node) for function in functions for node in summary_of(function).nodes]:
        if variable and variable.type.space in SHARED_SPACES and variable.type.kind != "sampler":
            element, shape = innermost(variable.type), _shape(variable.type) or (1,)
            array = TracedArray(variable.name, element.space, element.size or 1, False, shape)
            found[catalogue.array(variable)] = array
    return found


def known_array(frame: Frame, use: Use) -> int | None:
    """Return the number of the array, if this use always has the same."""
    if use.array.isdigit():
        return int(use.array)
    root = variable_named(use.root)
    if frame.as_kernel and root and root.kind == "parameter" and root not in frame.survey.changed:
        return frame.catalogue.parameter(root)
    return None


def name_of(frame: Frame, use: Use) -> str:
    """Return what the source calls the array there."""
    for name in [node for node in use.root.walk() if node.kind == "name"]:
        if is_pointer(name.type) or name.type.kind == "image" or name.type.space in SHARED_SPACES:
            return name.name
    return frame.catalogue.name_of(use.root)


def images_behind(function: Node, name: str, functions: Sequence[Node]) -> set[str]:
    """Return the images that a function's parameter can stand for. The kernel is the last of the `functions`."""
    if function is functions[-1]:
        return {name}
    targets = Targets(functions[-1])
    position = [parameter.name for parameter in function.parameters].index(name)
    calls = [call for caller in functions for call in summary_of(caller).calls if call.declaration is function]
    return {image.name for call in calls for image in targets.of(call.children[position], "image")}


def _shape(ctype: Type) -> tuple[int, ...]:
    return (ctype.length, *_shape(pointee(ctype))) if ctype.kind == "array" else ()
