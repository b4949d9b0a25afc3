"""Keeps the variables that the checks add to one function, and lists what they could not cover in it."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from clmagic.language.analysis import samplers
from clmagic.language.analysis.survey import Survey
from clmagic.language.analysis.syntax import innermost, pointee
from clmagic.language.read.parsing import Parsed
from clmagic.language.read.tree import Node, Type
from clmagic.language.rewrite.catalogue import Catalogue
from clmagic.language.rewrite.report import Aligned


class Held(NamedTuple):
    """A value that is evaluated once, by the expressions of `setup`, and can then be mentioned freely as `text`."""

    setup: list[str]
    text: str


def address_of(pointer: str, space: str) -> str:
    """Return C for a pointer as a number."""
    return f"CLMAGIC_{'CONSTANT_' * (space == 'constant')}ADDRESS({pointer})"


def can_name(ctype: Type) -> bool:
    """Return whether a cast can name the type."""
    while ctype.kind in ("pointer", "array"):
        ctype = pointee(ctype)
    return bool(ctype.name)


def unqualified(ctype: Type, space: str = "private") -> Type:
    return dataclasses.replace(ctype, space=space, const=False, volatile=False)


def pointer_to(element: Type) -> str:
    """Return C for the type of a pointer.

    NVIDIA's compiler takes one with no address space to be generic, even in 1.2.
    """
    is_private = element.space == "private" and innermost(element).kind != "pointer"
    return "__private " * is_private + Type("pointer", element=element).declare()


class Frame:
    """One function as it is rewritten. `declarations` go at its top, where only built-in types are sure to exist."""

    def __init__(
        self, parsed: Parsed, catalogue: Catalogue, survey: Survey, hooks: Any, *, as_kernel: bool = False
    ) -> None:
        self.hooks = hooks  # This is an AllHooks, whose module imports this one.
        self.parsed, self.catalogue, self.survey, self.as_kernel = parsed, catalogue, survey, as_kernel
        self.addressed = survey.addressed
        self.declarations: list[str] = []
        self.gaps: list[str] = []
        self.uses_state = False
        self.has_unknown_pointers = False
        self.divides = False
        self._shadows: dict[Node, str] = {}

    def state(self, piece: str = "state") -> str:
        """Return C for the work-item's state, to be passed to this piece of the runtime."""
        self.uses_state = True
        self.catalogue.pieces.add(piece)
        return "clmagic"

    def condition(self, node: Node, text: str) -> str:
        """Return the rewritten condition of an if, a loop, a switch or a `?:`, as the instruments want it."""
        is_choice = node.value is None and node.kind != "empty" and node.type.kind != "vector"
        return self.hooks.wrapped("condition", self, node, text) if is_choice else text

    def gap(self, what: str, node: Node) -> None:
        place = self.parsed.place(node.start)
        file = "" if place.file == self.parsed.source.files[0].name else f" of {place.file}"
        self.gaps.append(f"{what} on line {place.line}{file}")

    def follows(self, variable: Node) -> bool:
        """Return whether this is a pointer variable whose every change can be seen, so that it has a shadow."""
        ctype = variable.type
        return ctype.kind == "pointer" and ctype.space == "private" and variable not in self.addressed

    def shadow(self, variable: Node) -> str:
        """Return the variable that holds the bounds of a pointer variable.

        A parameter's is declared with the function.
        """
        if variable.kind == "parameter":
            return f"clmagic_of_{self.survey.function.parameters.index(variable)}"
        if variable not in self._shadows:
            self._shadows[variable] = self.bounds()
        return self._shadows[variable]

    def sampler_range(self, sampler: Node) -> str:
        """Return C for the SamplerRange of an expression that is a sampler."""
        origin = samplers.origin(sampler)
        return self.shadow(origin) if isinstance(origin, Node) else str(origin.value)

    def alignment_check(self, node: Node, kind: str, space: str, where: str, aligned: Aligned) -> list[str]:
        """Return the condition that an address is aligned, if that is in doubt.

        `where` is C for its bounds and itself.
        """
        if not self.catalogue.alignment.is_doubtful(space, aligned.nbytes):
            return []
        site = self.catalogue.site(node, kind, space=space, aligned=aligned)
        return [f"clmagic_aligned({self.state('bounds')}, {where}, {aligned.nbytes}, {site})"]

    def bounds(self) -> str:
        self.catalogue.pieces.add("bounds")
        return self.declare("clmagic_array {} = CLMAGIC_NULL;")

    def declare(self, declaration: str) -> str:
        """Declare a new variable, whose name takes the place of `{}`, and return that name."""
        name = f"clmagic_{len(self.declarations)}"
        self.declarations.append(declaration.format(name))
        return name

    def variable(self, ctype: Type) -> str:
        """Return C for a new variable of any type that has a name."""
        plain = unqualified(ctype)
        if ctype.kind in ("scalar", "vector", "opaque"):
            return self.declare(plain.declare("{}") + ";")
        storage = self.declare(f"uchar {{}}[{ctype.size}] __attribute__((aligned({ctype.align})));")
        return f"(*({Type('pointer', element=plain).declare()}){storage})"

    def hold(self, text: str, ctype: Type) -> Held:
        """Evaluate `text` once, as a value of this type."""
        if ctype.kind not in ("pointer", "array"):
            variable = self.variable(ctype)
            return Held([f"{variable} = {text}"], variable)
        element = pointee(ctype)
        setup, variable = self.hold_untyped(text, element.space)
        inner = innermost(element)
        is_loosely_aligned = self.catalogue.alignment.has_loose_typedef(inner)
        if can_name(element) and not is_loosely_aligned:
            return Held(setup, f"(({pointer_to(element)}){variable})")
        return Held(setup, f"((__typeof__(&*({text}))){variable})")

    def hold_untyped(self, pointer: str, space: str) -> Held:
        """Evaluate a pointer once, as a pointer to void, which C converts back without a cast."""
        untyped = pointer_to(Type("void", "void", space=space))
        variable = self.declare(untyped + "{};")
        return Held([f"{variable} = ({untyped})({pointer})"], variable)

    def zero(self, ctype: Type) -> str:
        """Return C for what a stray read gives."""
        if ctype.kind == "void":
            return "(void)0"
        if ctype.kind in ("struct", "union"):
            self.catalogue.largest_struct = max(self.catalogue.largest_struct, ctype.size)
            return f"*({unqualified(ctype, 'constant').declare('*')})clmagic_zeros"
        return f"({ctype.name})(0)" if ctype.kind == "vector" else "0"

    def either(self, condition: str, expression: str, ctype: Type) -> str:
        """Return C that evaluates `expression` only under `condition`, and otherwise gives zero."""
        choice = f"({condition} ? {expression} : {self.zero(ctype)})"
        return f"(({ctype.name}){choice})" if ctype.kind == "scalar" and ctype.size < 4 else choice
