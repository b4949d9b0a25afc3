"""Writes the C that finds reads of private variables which nothing has set. private.h has its functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from clmagic.instruments.races import idioms
from clmagic.language.analysis.calls import summary_of
from clmagic.language.analysis.numbers import lane
from clmagic.language.analysis.syntax import changed_variable, innermost, variable_named
from clmagic.language.read.tree import Node, Type
from clmagic.language.rewrite.frame import Frame
from clmagic.language.rewrite.hooks import Use
from clmagic.language.rewrite.syntax import sequence

LARGEST = 64 << 10  # A larger variable has no marks, since they would strain a work-item's stack further.
_UNSIGNED = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


class _Marks(NamedTuple):
    """A variable's marks are the `words` that the state's field `name` points to. A `piece` has this many bytes."""

    name: str
    piece: int
    words: int

    @property
    def arguments(self) -> str:
        return f"clmagic->{self.name}, {self.words}"


class PrivateMemory:
    """Watches the private variables of these functions that have no first value.

    If the kernel `has_gaps`, a write through a pointer may go unseen, so only variables that no pointer reaches are
    watched. `watch` lists a read as a site of the checker's, and returns its number.
    """

    def __init__(self, functions: Sequence[Node], has_gaps: bool, watch: Callable[[Frame, Node], int]) -> None:
        self._watch = watch
        self._marks: dict[Node, _Marks] = {}
        self._in_memory: list[Node] = []  # Pointers may lead into these.
        for summary in map(summary_of, functions):
            for variable in filter(_may_be_unset, summary.variables):
                is_in_memory = variable in summary.in_memory or variable.type.kind == "array"
                if not (is_in_memory and has_gaps):
                    piece = _piece(variable.type)
                    self._marks[variable] = _Marks(
                        f"set{len(self._marks)}", piece, -(-variable.type.size // piece // 64)
                    )
                    self._in_memory += [variable] * is_in_memory

    def __bool__(self) -> bool:
        return bool(self._marks)

    @property
    def fields(self) -> list[str]:
        return [f"ulong *{marks.name};" for marks in self._marks.values()]

    def begin(self, frame: Frame) -> list[str]:
        """Declare the marks. They start set, for a variable whose declaration is jumped over."""
        first = []
        for name, _, words in self._marks.values():
            first.append(f"ulong clmagic_{name}[{words}]; clmagic_mark_all(clmagic_{name}, {words}, ~0ul);")
            first.append(f"clmagic->{name} = clmagic_{name};")
            first += [f"CLMAGIC_OWN(clmagic_{name});"] * (words > 1)
        return first

    def barrier(self, frame: Frame) -> list[str]:
        """Keep PoCL 7 from giving a group one array of marks between them."""
        arrays = [marks.name for marks in self._marks.values() if marks.words > 1]
        is_at_risk = frame.as_kernel and frame.parsed.target.fragile_barriers
        return [f"CLMAGIC_KEEP(clmagic_{name})" for name in arrays if is_at_risk]

    def declaration(self, frame: Frame, variable: Node) -> list[str]:
        if variable not in self._marks:
            return []
        state, name, scalar = frame.state(), variable.name, lane(variable.type)
        if scalar.kind != "scalar" or scalar.name == "half":
            # The filling keeps it in memory, where PoCL could give a group one copy between them.
            fill = f"CLMAGIC_OWN({name}), clmagic_fill({state}, (__private uchar *)&{name}, sizeof {name})"
        else:
            bits = f"({_UNSIGNED[scalar.size]})(clmagic_poison({state}) * 0x0101010101010101ul)"
            fill = f"{name} = {bits if scalar.name == 'bool' else f'as_{scalar.name}({bits})'}"
        return [fill, f"clmagic_mark_all({self._marks[variable].arguments}, 0)"]

    def access(self, frame: Frame, use: Use) -> list[str]:
        """Return C for the use of a part of a variable, or of whatever a pointer leads to."""
        is_named = use.array.isdigit()
        told = []
        for variable in [each for each in self._marks if each is use.root.declaration] if is_named else self._in_memory:
            happens = use.inside if is_named else f"({use.inside} & ({use.array} == {frame.catalogue.array(variable)}))"
            for skip, nbytes in use.parts or [(0, use.nbytes)]:
                offset = f"(uint)({use.offset} + {skip})"
                if use.writes:
                    told.append(f"clmagic_mark({self._span(frame, variable, happens, offset, nbytes)})")
                else:
                    told.append(self._need(frame, use.node, variable, happens, offset, nbytes))
        return told

    def whole_read(self, frame: Frame, node: Node) -> list[str]:
        """Return C for a read of a scalar or a vector by its name."""
        variable = variable_named(node)
        if variable is None or variable not in self._marks:
            return []
        return [self._need(frame, node, variable, "true", "0", variable.type.size)]

    def expression(self, frame: Frame, node: Node, text: str) -> str:
        if node.kind == "name" and (told := self.whole_read(frame, node)):
            return sequence(*told, text)
        if node.operator != "=" or (variable := changed_variable(node)) not in self._marks:
            return text
        assert variable
        marked = f"clmagic_mark_all({self._marks[variable].arguments}, ~0ul)"
        frame.state()
        return sequence(text, marked, variable.name)

    def _span(self, frame: Frame, variable: Node, happens: str, offset: str, nbytes: int) -> str:
        marks = self._marks[variable]
        frame.state()
        return f"{marks.arguments}, {happens}, {offset} / {marks.piece}, {-(-nbytes // marks.piece)}"

    def _need(self, frame: Frame, node: Node, variable: Node, happens: str, offset: str, nbytes: int) -> str:
        where = self._watch(frame, node) << 16 | frame.catalogue.array(variable)
        span = self._span(frame, variable, happens, offset, nbytes)
        return f"clmagic_need(clmagic, {span}, {idioms.has_padding(node.type):d}, {where}u, {offset})"


def _may_be_unset(variable: Node) -> bool:
    """Return whether this is a private number, or an array or struct, that some path may read before it is set."""
    element = innermost(variable.type)
    is_data = element.kind in ("scalar", "vector", "struct", "union") and not (element.const or element.atomic)
    if variable.kind != "variable" or variable.children or element.space != "private" or not is_data:
        return False
    return 0 < variable.type.size <= LARGEST and not _is_set_first(variable)


def _is_set_first(variable: Node) -> bool:
    """Return whether a variable's first mention assigns it, and is sure to run before all the others."""
    scope = variable.parent and variable.parent.parent
    mentions = [node for node in scope.walk() if node.kind == "name" and node.declaration is variable] if scope else []
    if not mentions:
        return True
    first = mentions[0].parent
    if not first or first.operator != "=" or changed_variable(first) is not variable or not first.parent:
        return False
    around = first.parent
    if around.kind == "for" and first is around.children[0] and around.parent:
        around = around.parent
    is_plain = around.kind == "block" and not (around.parent and around.parent.kind == "switch")
    return is_plain and all([first.end <= other.start < around.end for other in mentions[1:]])


def _piece(ctype: Type) -> int:
    """Return the largest size that divides the size and the offset of every scalar in this type."""
    ctype = lane(innermost(ctype))
    return math.gcd(ctype.size, *[size for field in ctype.fields for size in (field.offset, _piece(field.type))])
