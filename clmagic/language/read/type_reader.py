"""Converts clang's types into the tree's."""

from __future__ import annotations

import dataclasses

from clmagic.language.read import libclang
from clmagic.language.read.libclang import ClangType, clang, string
from clmagic.language.read.tree import Field, Type

# By the numbers of CXTypeKind.
_SCALARS = {
    3: "bool", 4: "uchar", 5: "uchar", 8: "ushort", 9: "uint", 10: "ulong", 13: "char", 14: "char", 16: "short",
    17: "int", 18: "long", 21: "float", 22: "double", 31: "half",
    11: "ulong", 19: "long",  # `long long`, which OpenCL reserves; clang makes it 64 bits wide for SPIR
}  # fmt: skip
_VOID, _POINTER, _RECORD, _ENUM, _SAMPLER, _ATOMIC = 2, 101, 105, 106, 157, 177
_ARRAYS, _VECTORS, _IMAGES = (112, 114), (113, 176), range(121, 157)
_UNION_DECLARATION = 3
_MAX_NESTING = 64  # Pointers and arrays may be nested this deep.
_SPACES = {1: "global", 2: "local", 3: "constant", 5: "generic"}
_ACCESSES = ("read_only", "write_only", "read_write")  # Clang numbers twelve kinds of image for each of these.


class TypeReader:
    """Reads each type of one translation unit once. `finish` fills in the fields of structs."""

    def __init__(self, pointer_size: int) -> None:
        self._pointer_size = pointer_size
        self._depth = 0
        self._known: dict[int | None, Type] = {}
        self._decayed: dict[Type, Type] = {}
        self._unfilled: list[tuple[ClangType, list[Field]]] = []

    def read(self, written: ClangType) -> Type:
        if (known := self._known.get(written.identity)) is None:
            canonical = clang.getCanonicalType(written)
            if (depth := self._depth) > _MAX_NESTING:
                raise RecursionError  # Python's own could arise inside ctypes, which hides it
            self._depth += 1
            known = self._known.get(canonical.identity) or self._qualified(canonical)
            self._depth = depth
            self._known[canonical.identity] = known
            # libclang crashes if it is asked to align what has no size, such as the type of __builtin_expect.
            if known.size and (align := clang.Type_getAlignOf(written)) > 0 and align != known.align:
                known = dataclasses.replace(known, align=align)  # A typedef has an `aligned` attribute.
            self._known[written.identity] = known
        return known

    def decayed(self, array: Type) -> Type:
        """Return the pointer that an array stands for. libclang shows an array parameter's type as it was written."""
        if array not in self._decayed:
            self._decayed[array] = Type("pointer", "", self._pointer_size, self._pointer_size, element=array.element)
        return self._decayed[array]

    def finish(self) -> None:
        while self._unfilled:  # Recursion could overflow, since structs may point to each other in a long chain.
            record, fields = self._unfilled.pop()
            for cursor in libclang.fields(record):
                ctype = clang.getCursorType(cursor)
                anonymous = ctype.kind == _RECORD and clang.Cursor_isAnonymousRecordDecl(
                    clang.getTypeDeclaration(ctype)
                )
                name = "" if anonymous else string(clang.getCursorSpelling(cursor))
                fields.append(Field(name, clang.Cursor_getOffsetOfField(cursor) // 8, self.read(ctype)))

    def _qualified(self, canonical: ClangType) -> Type:
        if not canonical.kind:
            return Type("opaque")
        plain = clang.getUnqualifiedType(canonical)
        if plain.identity not in self._known:
            self._known[plain.identity] = self._plain(plain)
        return _with_qualifiers(
            self._known[plain.identity],
            _SPACES.get(clang.getAddressSpace(canonical), "private"),
            bool(clang.isConstQualifiedType(canonical)),
            bool(clang.isVolatileQualifiedType(canonical)),
        )

    def _plain(self, plain: ClangType) -> Type:
        kind = plain.kind
        if kind == _VOID:
            return Type("void", "void")
        if kind in _IMAGES:
            name = string(clang.getTypeSpelling(plain)).split()[-1]
            return Type("image", name, space=_ACCESSES[(kind - _IMAGES.start) // 12])
        if kind == _SAMPLER:
            return Type("sampler", "sampler_t")
        if kind == _ENUM:
            return self.read(clang.getEnumDeclIntegerType(clang.getTypeDeclaration(plain)))
        if kind == _ATOMIC:
            return dataclasses.replace(self.read(clang.Type_getValueType(plain)), atomic=True)
        if kind not in (*_SCALARS, _POINTER, _RECORD, *_ARRAYS, *_VECTORS):
            return Type("opaque", string(clang.getTypeSpelling(plain)))
        size, align = max(clang.Type_getSizeOf(plain), 0), max(clang.Type_getAlignOf(plain), 1)
        if kind in _SCALARS:
            return Type("scalar", _SCALARS[kind], size, align)
        if kind == _POINTER:
            return Type("pointer", "", size, align, element=self.read(clang.getPointeeType(plain)))
        if kind == _RECORD:
            declaration = clang.getTypeDeclaration(plain)
            name = "" if clang.Cursor_isAnonymous(declaration) else string(clang.getTypeSpelling(plain))
            record = Type("union" if declaration.kind == _UNION_DECLARATION else "struct", name, size, align)
            self._unfilled.append((plain, record.fields))
            return record
        element, length = self.read(clang.getElementType(plain)), max(clang.getNumElements(plain), 0)
        if kind in _ARRAYS:
            return Type("array", "", size, align, element=element, length=length)
        return Type("vector", f"{element.name}{length}", size, align, element=element, length=length)


def _with_qualifiers(plain: Type, space: str, const: bool, volatile: bool) -> Type:
    if plain.kind == "image" or (space, const, volatile) == (plain.space, plain.const, plain.volatile):
        return plain
    element = plain.element
    if plain.kind == "array" and element:
        element = _with_qualifiers(element, space, const, volatile)
    return dataclasses.replace(plain, space=space, const=const, volatile=volatile, element=element)
