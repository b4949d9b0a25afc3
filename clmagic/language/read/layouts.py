"""Converts the tree's types and parameters into the CTypes and Params that binding works with."""

from __future__ import annotations

import dataclasses

from clmagic.compiler.ctype import CType, builtin
from clmagic.compiler.tokens import code_tokens
from clmagic.language.facts import Param
from clmagic.language.read.tree import Node, Type

_QUALIFIERS = frozenset({
    "const", "volatile", "restrict", "__restrict", "__private", "__global", "__local", "__constant", "__generic",
    "__read_only", "__write_only", "__read_write",
})  # fmt: skip
_MAX_NESTING = 32  # Structs and arrays may be nested this deep, since NumPy and pickle recurse.


class Layouts:
    """Converts the types of one program, each struct once."""

    def __init__(self, program: Node) -> None:
        # The key is the id of the list of fields, which qualified copies of a type share.
        self._records: dict[int, tuple[CType, int]] = {}
        self.types: dict[str, CType] = {}
        for node in program.children:
            if node.kind in ("typedef", "record", "enum") and node.name:
                name = f"enum {node.name}" if node.kind == "enum" else node.name
                self.types[name] = self._named(node.type, name)

    def param(self, node: Node) -> Param:
        ctype, declared = node.type, _declared(node)
        if ctype.kind == "image":
            return Param(
                node.name, "image", ctype.space, declared, ctype.space == "read_only", CType(declared, "opaque")
            )
        if ctype.kind == "sampler":
            return Param(node.name, "sampler", "private", declared, True, CType(declared, "opaque"))
        if ctype.kind != "pointer" or not ctype.element:
            return Param(node.name, "value", "private", declared, True, self._named(ctype, declared))
        space, const = ctype.element.space, ctype.element.const or ctype.element.space == "constant"
        element = self.types.get(declared) or self._named(ctype.element, declared)
        return Param(node.name, "local" if space == "local" else "array", space, declared, const, element)

    def _named(self, ctype: Type, name: str) -> CType:
        found, _ = self._convert(ctype, name, _MAX_NESTING)
        if found.kind in ("scalar", "vector", "void"):
            return found
        return dataclasses.replace(found, name=name, align=ctype.align)

    def _convert(self, ctype: Type, name: str, room: int) -> tuple[CType, int]:
        """Return the CType, and how many levels it has."""
        if ctype.kind in ("scalar", "vector", "void") and (simple := builtin(ctype.name)):
            return (simple if ctype.align <= simple.align else dataclasses.replace(simple, align=ctype.align)), 0
        if room and ctype.kind == "array" and ctype.element and ctype.size:
            element, levels = self._convert(ctype.element, name, room - 1)
            return CType(name, "array", ctype.size, ctype.align, element, ctype.length), levels + 1
        if room and ctype.fields:
            if id(ctype.fields) not in self._records:
                self._records[id(ctype.fields)] = self._record(ctype, ctype.name or name, room)
            if self._records[id(ctype.fields)][1] <= room:
                return self._records[id(ctype.fields)]
        return CType(name, "opaque", ctype.size, ctype.align), 0

    def _record(self, record: Type, name: str, room: int) -> tuple[CType, int]:
        fields: list[tuple[str, int, CType]] = []
        unions: list[tuple[frozenset[str], ...]] = []
        members, deepest = [], 0
        for field in record.fields:
            if field.type.kind == "array" and not field.type.size:  # A flexible array takes no room.
                continue
            inner, levels = self._convert(field.type, f"{name}.{field.name}".rstrip("."), room - 1)
            if field.name:
                reached = [(field.name, field.offset, inner)]
            else:
                reached = [(label, field.offset + offset, each) for label, offset, each in inner.fields]
                unions += inner.alternatives
            fields += reached
            members.append(frozenset(label for label, _, _ in reached))
            deepest = max(deepest, levels)
        if record.kind == "union" and len(members) > 1:
            unions.insert(0, tuple(members))
        fields.sort(key=lambda field: field[1])
        return CType(name, record.kind, record.size, record.align, None, 1, tuple(fields), tuple(unions)), deepest + 1


def _declared(parameter: Node) -> str:
    """Return the name of a parameter's type, or of what it points to, as drivers give it: "uint" or "float[4]"."""
    words = [token.text for token in code_tokens(parameter.written) if token.text not in _QUALIFIERS]
    element = parameter.type.element if parameter.type.kind == "pointer" else None
    if element and "*" in words and ("[" not in words or "(" in words):
        star = len(words) - 1 - words[::-1].index("*")
        in_parentheses = words[star - 1] == "(" and words[star + 1 : star + 2] == [")"]
        del words[star - in_parentheses : star + 1 + in_parentheses]
    elif element and "[" in words:
        del words[words.index("[") : words.index("]") + 1]
    elif element:  # The type is a typedef of the pointer itself.
        words = [token.text for token in code_tokens(element.declare()) if token.text not in _QUALIFIERS]
    spelled = "".join(f" {word}" if word.isidentifier() else word for word in words).lstrip()
    return "u" + spelled.removeprefix("unsigned ") if words[:1] == ["unsigned"] else spelled.removeprefix("signed ")
