"""Copies clang's syntax tree into Nodes, in one pass."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Container

from clmagic.language.read import libclang
from clmagic.language.read.libclang import ENTER, SKIP, Cursor, clang, string
from clmagic.language.read.tree import MAX_DEPTH, Node
from clmagic.language.read.type_reader import TypeReader

# By the numbers of CXCursorKind.
_DECLARATIONS = {2: "record", 3: "record", 5: "enum", 8: "function", 9: "variable", 10: "parameter", 20: "typedef"}
_EXPRESSIONS = {
    100: "unexposed", 101: "name", 102: "member", 103: "call", 106: "literal", 107: "literal", 109: "string",
    110: "literal", 111: "paren", 112: "unary", 113: "subscript", 114: "binary", 115: "assign", 116: "conditional",
    117: "cast", 118: "compound", 119: "list", 130: "literal", 136: "sizeof",
}  # fmt: skip
_STATEMENTS = {
    200: "attributed", 201: "label", 202: "block", 203: "case", 204: "default", 205: "if", 206: "switch",
    207: "while", 208: "do", 209: "for", 210: "goto", 212: "continue", 213: "break", 214: "return", 230: "empty",
    231: "declarations",
}  # fmt: skip
_REFUSED = {105: "a block", 211: "a computed goto", 215: "inline assembly", 229: "inline assembly"}
_FIRST_EXPRESSION, _FIRST_STATEMENT, _FIRST_OTHER, _FIRST_ATTRIBUTE = 100, 200, 300, 400
_ENUMERATOR, _LABEL_REFERENCE = 7, 48
_IN_MACRO = 1 << 31  # This bit of a source location says that it lies in a macro.
_FOLDED = ("paren", "unary", "binary", "cast", "conditional")
_MAY_BE_ARRAYS = ("name", "member", "subscript", "string", "compound", "list", "paren", "unary")


class Refused(Exception):
    """The program has something that the tree cannot stand for. The arguments are a description and its offset."""


def read_tree(unit: int, text: str, pointer_size: int, constants: Container[str]) -> Node:
    """Return the tree of `text`, which is the main file of `unit`. `constants` are the names of the driver's macros."""
    return _Reader(text, pointer_size, constants).read(unit)


def character_offsets(text: str) -> Callable[[int], int]:
    """Return a function that turns an offset into the UTF-8 of `text` into an offset into `text`."""
    if text.isascii():
        return int
    followers = [offset for offset, byte in enumerate(libclang.encode(text)) if byte & 0xC0 == 0x80]
    return lambda offset: offset - bisect.bisect_left(followers, offset)


@functools.cache
def _binary_operator(number: int) -> str:
    return string(clang.getBinaryOperatorKindSpelling(number))


@functools.cache
def _unary_operator(number: int) -> str:
    return "post" * (number in (1, 2)) + string(clang.getUnaryOperatorKindSpelling(number))


class _Reader:
    def __init__(self, text: str, pointer_size: int, constants: Container[str]) -> None:
        self._text, self._constants = text, constants
        self._characters = character_offsets(text)
        self._types = TypeReader(pointer_size)
        self._program = Node("program", 0, len(text))
        self._open: dict[int | None, tuple[Node, int]] = {}  # This maps clang's pointers to each node and its depth.
        self._order: list[tuple[Node, Cursor]] = []
        self._base: int | None = None  # This is the source location of the text's first byte.

    def read(self, unit: int) -> Node:
        root = clang.getTranslationUnitCursor(unit)
        self._open[root.declaration] = self._program, 0
        libclang.visit(root, self._visit)
        self._types.finish()
        for node, cursor in self._order:
            self._link(node, cursor)
        for node, cursor in reversed(self._order):  # Children are finished before their parents.
            self._finish(node, cursor)
        functions = [node for node in self._program.children if node.kind == "function"]
        definitions = {self._identity(node): node for node in functions if node.body}
        for node, _ in self._order:
            if node.kind == "call" and node.declaration:
                node.declaration = definitions.get(self._identity(node.declaration), node.declaration)
        return self._program

    @staticmethod
    def _identity(function: Node) -> tuple[object, ...]:
        """Return a key that a prototype shares with its definition, and not with an overload."""
        types = [parameter.type for parameter in function.parameters]
        return function.name, *((each.element.declare() if each.element else "", each.name) for each in types)

    def _span(self, cursor: Cursor) -> tuple[int, int]:
        extent = clang.getCursorExtent(cursor)
        start, end, base = extent.start, extent.end, self._base
        if base is not None and base <= start <= end < _IN_MACRO:  # Locations in a file count its bytes.
            return self._characters(start - base), self._characters(end - base)
        first = clang.getRangeStart(extent)
        offsets = libclang.byte_offset(first), libclang.byte_offset(clang.getRangeEnd(extent))
        if base is None and start < _IN_MACRO and clang.Location_isFromMainFile(first):
            self._base = start - offsets[0]
        return self._characters(offsets[0]), self._characters(offsets[1])

    def _visit(self, cursor: Cursor, above: Cursor) -> int:
        number = cursor.kind
        parent, depth = self._open[
            above.statement if _FIRST_EXPRESSION <= above.kind < _FIRST_OTHER else above.declaration
        ]
        if number < _FIRST_EXPRESSION:
            return self._declaration(cursor, parent, depth)
        if number >= _FIRST_OTHER:
            if number >= _FIRST_ATTRIBUTE and parent.kind == "function":
                parent.is_kernel |= self._text[slice(*self._span(cursor))] in ("kernel", "__kernel")
            return SKIP
        if parent.kind in ("record", "parameter", "typedef") or (
            parent.kind == "function" and number < _FIRST_STATEMENT
        ):
            return SKIP  # It is an array's size, or another part of a type.
        start, end = self._span(cursor)
        if number in _REFUSED:
            raise Refused(_REFUSED[number], start)
        if depth >= MAX_DEPTH:
            raise Refused(f"code that is nested more than {MAX_DEPTH:,} deep", start)
        if number >= _FIRST_STATEMENT:
            node = Node(_STATEMENTS.get(number, "other"), start, end)
        else:
            ctype = self._types.read(clang.getCursorType(cursor))
            node = Node(_EXPRESSIONS.get(number, "other"), start, end, ctype, ctype)
            # The conversion of a constant to a sampler has the same span, but only the constant has a value.
            if end - start < 32 and self._text[start:end] in self._constants and ctype.kind != "sampler":
                node.kind = "literal"
        self._add(node, cursor, cursor.statement, parent, depth)
        is_table = node.kind == "list" and depth == 1
        return SKIP if is_table or node.kind in ("literal", "sizeof", "name") else ENTER

    def _declaration(self, cursor: Cursor, parent: Node, depth: int) -> int:
        if cursor.kind == _LABEL_REFERENCE:
            parent.name = string(clang.getCursorSpelling(cursor))
        kind = _DECLARATIONS.get(cursor.kind)
        if kind is None or cursor.declaration in self._open or clang.isInvalidDeclaration(cursor):
            return SKIP
        location = clang.getCursorLocation(cursor)
        if not clang.Location_isFromMainFile(location):
            return SKIP
        ctype = clang.getCursorResultType(cursor) if kind == "function" else clang.getCursorType(cursor)
        node = Node(kind, *self._span(cursor), self._types.read(ctype))
        node.name_start = self._characters(libclang.byte_offset(location))
        node.name = node.type.name if kind == "record" else string(clang.getCursorSpelling(cursor))
        if kind == "enum" and clang.Cursor_isAnonymous(cursor):
            node.name = ""
        if kind == "parameter":
            node.written = string(clang.getTypeSpelling(ctype))
            node.type = self._types.decayed(node.type) if node.type.kind == "array" else node.type
        node.converted = node.type
        while parent.kind == "record" and parent.parent:
            parent = parent.parent  # C gives a nested struct the scope around it
        if kind in ("record", "enum") and parent.kind not in ("program", "declarations"):
            return SKIP  # It is defined inside an expression or a list of parameters.
        self._add(node, cursor, cursor.declaration, parent, depth)
        return ENTER if kind in ("function", "variable", "record") else SKIP

    def _add(self, node: Node, cursor: Cursor, key: int | None, parent: Node, depth: int) -> None:
        node.parent = parent
        parent.children.append(node)
        self._open[key] = node, depth + 1
        self._order.append((node, cursor))

    def _link(self, node: Node, cursor: Cursor) -> None:
        """Give a node its name, its operator and the declaration that it refers to."""
        kind = node.kind
        if kind == "name":
            node.name = self._text[node.start : node.end]
            target = clang.getCursorReferenced(cursor)
            if target.kind == _ENUMERATOR:
                node.value = clang.getEnumConstantDeclValue(target)
            elif target.declaration in self._open:
                node.declaration = self._open[target.declaration][0]
                if node.declaration.kind == "parameter" and node.type.kind == "array":
                    node.type = node.converted = node.declaration.type
                elif node.type.const or node.type.space == "constant":
                    self._evaluate(node, cursor)
        elif kind in ("binary", "assign"):
            node.operator = _binary_operator(clang.getCursorBinaryOperatorKind(cursor))
            node.kind = "assign" if node.operator == "=" else kind
        elif kind == "unary":
            node.operator = _unary_operator(clang.getCursorUnaryOperatorKind(cursor))
        elif kind == "label":
            node.name = string(clang.getCursorSpelling(cursor))
        elif kind in ("literal", "sizeof"):
            self._evaluate(node, cursor)
        elif kind == "variable" and node.children:
            initialiser = self._open.get(clang.Cursor_getVarDeclInitializer(cursor).statement)
            node.children = [initialiser[0]] if initialiser else []

    def _evaluate(self, node: Node, cursor: Cursor) -> None:
        if node.type.kind == "scalar" and node.type.is_integer and isinstance(value := libclang.evaluate(cursor), int):
            node.value = value

    def _finish(self, node: Node, cursor: Cursor) -> None:
        """Bring a node into the shape that tree.py describes, once its children have it."""
        children = node.children
        for index, child in enumerate(children):
            if child.kind == "implicit":
                children[index] = inner = child.children[0]
                inner.parent, inner.converted = node, child.converted
        kind = node.kind
        if children:
            self._extend(node, children[-1])
        if node.type.kind == "array" and kind not in ("variable", "typedef") and not self._is_array(node):
            node.type = node.converted = self._types.decayed(node.type)
        if kind in ("unexposed", "member"):
            self._selection(node)
        elif kind == "call":
            callee = children.pop(0).bare
            node.name, node.declaration = callee.name, callee.declaration
            self._place_samplers(node)
        elif kind in ("cast", "compound"):
            last = children[-1]
            if last.kind == "compound" and last.start == node.start:  # Clang casts a vector literal to its own type.
                node.kind, last.kind = "compound", "list"
            node.children = last.children if node.kind == "compound" and last.kind == "list" else [last]
            for child in node.children:
                child.parent = node
        elif kind == "for":
            self._fill_for(node)
        if node.kind in _FOLDED and all([child.value is not None for child in node.children]):
            self._evaluate(node, cursor)

    def _extend(self, node: Node, last: Node) -> None:
        """Correct a node's end: clang ends `(float4)(x)`, and whatever ends in it, before the last parenthesis."""
        if node.kind == "cast" and self._text[node.start : last.start].rstrip().endswith("("):
            node.end = self._text.index(")", last.end) + 1
        node.end = max(node.end, last.end)

    def _place_samplers(self, call: Node) -> None:
        """Give an argument that names a program's sampler its own span: clang puts the sampler's initializer there.

        A rewritten call must keep the name, since NVIDIA ignores the settings of a sampler that is a bare number.
        """
        position = self._text.find("(", call.start)
        for index, argument in enumerate(call.children):
            if argument.end <= call.start:
                start = self._text.index(",", position) + 1 if index else position + 1
                end = call.end - 1 if argument is call.children[-1] else self._text.index(",", start)
                named = Node("literal", start, end, argument.converted, argument.converted, parent=call)
                named.value, call.children[index] = argument.bare.value, named
            position = call.children[index].end

    @staticmethod
    def _is_array(node: Node) -> bool:
        if node.kind == "paren":
            return node.children[0].type.kind == "array"
        return node.kind in _MAY_BE_ARRAYS and node.operator in ("", "*")

    def _selection(self, node: Node) -> None:
        """Tell apart what clang does not: implicit conversions, swizzles, and the way into an anonymous member."""
        inner = node.children[0] if len(node.children) == 1 else None
        if inner is None or inner.start != node.start:
            node.kind = "other"
            return
        after = "".join(self._text[inner.end : node.end].replace("\\", " ").split())
        operator = next((each for each in (".", "->") if after.startswith(each)), "")
        if operator:
            node.kind = "member" if node.kind == "member" else "swizzle"
            node.operator, node.name = operator, after.removeprefix(operator)
        elif after:
            node.kind = "other"
        else:
            node.kind = "implicit"

    def _fill_for(self, loop: Node) -> None:
        """Add the missing parts of a `for`, which clang leaves out. The semicolons say which they are."""
        *given, body = loop.children
        position, parts = self._text.index("(", loop.start) + 1, []
        for closer in ";;)":
            stop = self._text.find(closer, position)
            if given and given[0].start <= stop:
                parts.append(given.pop(0))
                stop = self._text.find(closer, parts[-1].end - (parts[-1].kind == "declarations"))
            else:
                parts.append(Node("empty", stop, stop, parent=loop))
            position = stop + 1
        loop.children = [*parts, body]
