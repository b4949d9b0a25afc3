"""Finds the pointers that may be misaligned, such as `(float4 *)(a + 10)`, so that only those are tested.

A compiler assumes that a pointer is aligned for the type that it points to, and may choose an instruction that
crashes if it is not. Every array starts aligned, so a pointer can lose its alignment only at a few kinds of place.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from clmagic.language.analysis.accesses import AccessPath, find_access, is_selection
from clmagic.language.analysis.builtins import Kind, builtin, touches
from clmagic.language.analysis.syntax import is_pointer, pointee
from clmagic.language.read.parsing import Parsed
from clmagic.language.read.tree import Node, Type


class Loosening(NamedTuple):
    """A pointer into `space` that is known to be a multiple of `known` bytes is taken for a multiple of `assumed`."""

    space: str
    known: int
    assumed: int


def _loosenings(node: Node) -> Iterator[Loosening]:
    """Yield the ways in which this one expression may make a misaligned pointer."""
    found = []
    if builtin(node).kind is Kind.TRANSFER:  # vloada_half4 and its kind need more than one element's alignment.
        target = pointee(node.children[-1].converted)
        found += [Loosening(target.space, target.align, touch.align) for touch in touches(node) or ()]
    if node.converted.kind == "pointer" and not _is_null(node):
        found.append(_conversion(node.type, node.converted))
    if node.type.kind == "pointer" and node.kind == "cast" and not _is_null(node.children[0]):
        found.append(_conversion(node.children[0].converted, node.type))
    elif is_packed(node) or (node.type.kind == "pointer" and is_selection(node)):  # A union may hold any pointer.
        found.append(Loosening(pointee(node.type).space, 1, pointee(node.type).align))
    return (each for each in found if each.known < each.assumed)


class Alignment:
    """What is known of the alignment of one program's pointers."""

    def __init__(self, parsed: Parsed) -> None:
        nodes = list(parsed.tree.walk())
        self._loosenings = {each for node in nodes for each in _loosenings(node)}
        self._lent = {variable for node in nodes if (variable := _lent_variable(node))} if self._loosenings else set()
        # The tree keeps a typedef's `aligned` attribute on values of that type, but not on pointers to them.
        typedefs = sorted([node.type for node in nodes if node.kind == "typedef"], key=lambda each: -each.align)
        self._least = {each.name: each.align for each in typedefs if each.name}

    def is_doubtful(self, space: str, alignment: int) -> bool:
        """Return whether a pointer into `space` may fail to be a multiple of `alignment` bytes."""
        return any([each.known < alignment for each in self._in(space)])

    def has_loose_typedef(self, ctype: Type) -> bool:
        """Return whether a typedef gives this type less than its own alignment."""
        return self._least.get(ctype.name, ctype.align) < ctype.align

    def may_be_under_aligned(self, access: AccessPath, ctype: Type) -> bool:
        """Return whether the object of this type that an access touches may rightly lack the type's own alignment."""
        return self.has_loose_typedef(ctype) or _in_packed_struct(access) or is_packed(access.root)

    def assumed(self, access: AccessPath) -> int:
        """Return the alignment that the compiler assumes of the pointer through which an access goes."""
        user = access.root.parent
        while user and user.kind == "paren":
            user = user.parent
        assert user
        is_arrow = user.operator == "->"
        target = pointee(access.root.type) if is_arrow else user.type
        alignment = self._least[target.name] if is_arrow and self.has_loose_typedef(target) else target.align
        return 1 if is_packed(access.root) else math.gcd(alignment, target.size)

    def widest(self, space: str) -> int:
        """Return the most that is assumed of any doubtful pointer into `space`."""
        return max([each.assumed for each in self._in(space)], default=1)

    def attribute(self, variable: Node) -> str:
        """Return C to put before a declaration, which aligns its arrays for any wider type that they are cast to.

        It applies to each variable of the declaration, so only the first gets it.
        """
        assert variable.parent
        declared = [each for each in variable.parent.children if each.kind == "variable"]
        together = [each for each in declared if each.start == variable.start]
        lent = [each.type for each in together if each in self._lent]
        wanted = [min(self.widest(each.space), 1 << each.size.bit_length() >> 1) for each in lent]
        if variable is not together[0] or max(wanted, default=1) <= min([each.type.align for each in together]):
            return ""
        return f"__attribute__((aligned({max([*wanted, *[each.type.align for each in together]])}))) "

    def edits(self, nodes: list[Node]) -> list[tuple[int, int, str]]:
        """Return the edits that put `attribute` before the variables among these nodes."""
        variables = [node for node in nodes if node.kind == "variable" and self._lent]
        return [(node.start, node.start, text) for node in variables if (text := self.attribute(node))]

    def _in(self, space: str) -> list[Loosening]:
        return [each for each in self._loosenings if space == each.space or "generic" in (space, each.space)]


def aligning_edits(parsed: Parsed) -> list[tuple[int, int, str]]:
    """Return the edits to `parsed.text` that align a plain build's variables as the checked build's are."""
    return Alignment(parsed).edits(list(parsed.tree.walk()))


def _is_null(node: Node) -> bool:
    return node.value == 0 or (node.bare.kind == "literal" and is_pointer(node.type))


def _conversion(source: Type, result: Type) -> Loosening:
    known = pointee(source).align if is_pointer(source) else 1
    return Loosening(pointee(result).space, known, pointee(result).align)


def _place_of(pointer: Node) -> Node | None:
    """Return the object whose address this is, if it is `&object` or an array."""
    if pointer.kind == "unary" and pointer.operator == "&":
        return pointer.children[0].bare
    return pointer if pointer.type.kind == "array" else None


def is_packed(pointer: Node) -> bool:
    """Return whether this is `&object`, or an array, where the compiler knows that the object may be under-aligned."""
    if (place := _place_of(pointer)) is None:
        return False
    return place.type.align < pointee(pointer.type).align or _in_packed_struct(find_access(place))


def _in_packed_struct(access: AccessPath) -> bool:
    owners = [step.operand.type for step in access.steps]
    return any([_has_packed_field(pointee(each) if each.kind == "pointer" else each) for each in owners])


def _has_packed_field(record: Type) -> bool:
    """Return whether a field of this struct, or of an anonymous one in it, may lack its type's alignment."""
    return any(
        math.gcd(record.align, field.offset) < field.type.align or (not field.name and _has_packed_field(field.type))
        for field in record.fields
    )


def _lent_variable(node: Node) -> Node | None:
    """Return the variable whose address, or the address of whose part, this expression takes."""
    user = node.parent
    if (place := _place_of(node)) is None or (place is node and user and user.kind == "subscript"):
        return None
    access = find_access(place)
    return None if access.through_pointer else access.root.declaration
