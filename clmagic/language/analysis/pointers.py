"""Which of a kernel's arrays each pointer or image may lead into. Where that is unknown, it is any of them."""

from __future__ import annotations

from clmagic.language.analysis.calls import shared_variables, summary_of
from clmagic.language.analysis.flow.statements import run_kernel
from clmagic.language.analysis.syntax import innermost, pointee, variable_named
from clmagic.language.read.tree import Node


class Targets:
    """An array is known by its declaration, which is a kernel's parameter or a variable.

    `spaces` has each array that can be written, if only under another name, as "global", "local" or "image".
    """

    def __init__(self, kernel: Node) -> None:
        self._machine = run_kernel(kernel)
        self._unchanged = set(kernel.parameters) - summary_of(kernel).changed
        self.spaces: dict[Node, str] = {}
        for parameter in kernel.parameters:
            if parameter.type.kind == "image":
                self.spaces[parameter] = "image"
            elif parameter.type.kind == "pointer":
                self.spaces[parameter] = "local" if innermost(pointee(parameter.type)).space == "local" else "global"
        for variable in shared_variables(kernel):
            if (space := innermost(variable.type).space) != "constant":
                self.spaces[variable] = space

    def of(self, pointer: Node, space: str) -> list[Node]:
        """The arrays that an expression in the kernel, or in a function that it calls, may point into."""
        spaces = {"constant": ("global",), "generic": ("global", "local")}.get(space, (space,))
        arrays = [array for array, own in self.spaces.items() if own in spaces]
        if self._machine and (regions := self._machine.regions_behind(pointer)):
            found = {region.node.declaration if region.is_argument else region.node for region in regions}
            return [array for array in arrays if array in found]
        given = variable_named(pointer)
        return [given] if given and given in arrays and given in self._unchanged else arrays
