"""Binds the part of libclang's C interface that the front end calls.

The package's own Python classes lack operators and evaluation, and cost several times as much for each node.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import POINTER, Structure, byref, c_char_p, c_int, c_longlong, c_uint, c_ulong, c_ulonglong, c_void_p
from types import SimpleNamespace
from typing import Any, NamedTuple

SKIP, ENTER = 1, 2  # A visitor returns one of these, to go on to the next sibling or to the children.
WITHOUT_BODIES = 0x40  # This flag makes the parser skip the bodies of functions.
# This folder is only a name: nothing is written there.
FOLDER = os.path.abspath("/clmagic-in-memory").replace("\\", "/")


class Cursor(Structure):
    _fields_ = (("kind", c_int), ("flags", c_int), ("declaration", c_void_p), ("statement", c_void_p), ("u", c_void_p))


class ClangType(Structure):
    _fields_ = (("kind", c_int), ("identity", c_void_p), ("unit", c_void_p))


class _String(Structure):
    _fields_ = (("data", c_void_p), ("flags", c_uint))


class _Location(Structure):
    _fields_ = (("manager", c_void_p), ("options", c_void_p), ("position", c_uint))


class _Range(Structure):
    _fields_ = (("manager", c_void_p), ("options", c_void_p), ("start", c_uint), ("end", c_uint))


class _File(Structure):
    _fields_ = (("name", c_char_p), ("contents", c_char_p), ("length", c_ulong))


_Visitor = ctypes.CFUNCTYPE(c_int, Cursor, Cursor, c_void_p)
_FieldVisitor = ctypes.CFUNCTYPE(c_int, Cursor, c_void_p)
_InclusionVisitor = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_uint, c_void_p)

_FUNCTIONS: dict[str, tuple[Any, ...]] = {  # Each has the type of the result, and then those of the parameters.
    "createIndex": (c_void_p, c_int, c_int),
    "parseTranslationUnit": (c_void_p, c_void_p, c_char_p, POINTER(c_char_p), c_int, POINTER(_File), c_uint, c_uint),
    "disposeTranslationUnit": (None, c_void_p),
    "getTranslationUnitCursor": (Cursor, c_void_p),
    "getInclusions": (None, c_void_p, _InclusionVisitor, c_void_p),
    "getCString": (c_char_p, _String),
    "disposeString": (None, _String),
    "getNumDiagnostics": (c_uint, c_void_p),
    "getDiagnostic": (c_void_p, c_void_p, c_uint),
    "getDiagnosticSeverity": (c_int, c_void_p),
    "getDiagnosticSpelling": (_String, c_void_p),
    "getDiagnosticLocation": (_Location, c_void_p),
    "getDiagnosticOption": (_String, c_void_p, c_void_p),
    "getFileName": (_String, c_void_p),
    "getFileLocation": (None, _Location, c_void_p, c_void_p, c_void_p, c_void_p),
    "getRangeStart": (_Location, _Range),
    "getRangeEnd": (_Location, _Range),
    "Location_isFromMainFile": (c_int, _Location),
    "visitChildren": (c_uint, Cursor, _Visitor, c_void_p),
    "getCursorExtent": (_Range, Cursor),
    "getCursorLocation": (_Location, Cursor),
    "isInvalidDeclaration": (c_uint, Cursor),
    "getCursorSpelling": (_String, Cursor),
    "getCursorReferenced": (Cursor, Cursor),
    "getCursorType": (ClangType, Cursor),
    "getCursorResultType": (ClangType, Cursor),
    "getCursorBinaryOperatorKind": (c_int, Cursor),
    "getCursorUnaryOperatorKind": (c_int, Cursor),
    "getBinaryOperatorKindSpelling": (_String, c_int),
    "getUnaryOperatorKindSpelling": (_String, c_int),
    "getEnumConstantDeclValue": (c_longlong, Cursor),
    "getEnumDeclIntegerType": (ClangType, Cursor),
    "Cursor_getVarDeclInitializer": (Cursor, Cursor),
    "Cursor_getOffsetOfField": (c_longlong, Cursor),
    "Cursor_isAnonymous": (c_uint, Cursor),
    "Cursor_isAnonymousRecordDecl": (c_uint, Cursor),
    "Cursor_Evaluate": (c_void_p, Cursor),
    "EvalResult_getKind": (c_int, c_void_p),
    "EvalResult_isUnsignedInt": (c_uint, c_void_p),
    "EvalResult_getAsUnsigned": (c_ulonglong, c_void_p),
    "EvalResult_getAsLongLong": (c_longlong, c_void_p),
    "EvalResult_getAsStr": (c_char_p, c_void_p),
    "EvalResult_dispose": (None, c_void_p),
    "getCanonicalType": (ClangType, ClangType),
    "getUnqualifiedType": (ClangType, ClangType),
    "getPointeeType": (ClangType, ClangType),
    "getElementType": (ClangType, ClangType),
    "getNumElements": (c_longlong, ClangType),
    "getTypeDeclaration": (Cursor, ClangType),
    "getTypeSpelling": (_String, ClangType),
    "getAddressSpace": (c_uint, ClangType),
    "isConstQualifiedType": (c_uint, ClangType),
    "isVolatileQualifiedType": (c_uint, ClangType),
    "Type_getValueType": (ClangType, ClangType),
    "Type_getSizeOf": (c_longlong, ClangType),
    "Type_getAlignOf": (c_longlong, ClangType),
    "Type_visitFields": (c_uint, ClangType, _FieldVisitor, c_void_p),
}


def _load() -> SimpleNamespace:
    from clang import cindex

    library, functions = ctypes.CDLL(cindex.conf.get_filename()), SimpleNamespace()
    for name, (result, *parameters) in _FUNCTIONS.items():
        function = library[f"clang_{name}"]
        function.restype, function.argtypes = result, parameters
        setattr(functions, name, function)
    return functions


clang = _load()


class Message(NamedTuple):
    """A Message is a diagnostic of clang's, at a byte of a file.

    `flag` is a warning's option, such as -Wuninitialized.
    """

    is_error: bool
    path: str
    offset: int
    text: str
    flag: str


@functools.cache
def _index() -> int:
    return clang.createIndex(0, 0)


def encode(text: str) -> bytes:
    return text.encode(errors="replace")


@contextlib.contextmanager
def translation_unit(files: Mapping[str, str], arguments: Sequence[str], flags: int = 0) -> Iterator[int | None]:
    """Parse the first of `files`, which maps paths to texts. The unit is None if clang gave up."""
    contents = [(os.fsencode(path), encode(text)) for path, text in files.items()]
    unsaved = (_File * len(contents))(*[_File(path, data, len(data)) for path, data in contents])
    words = (c_char_p * len(arguments))(*map(os.fsencode, arguments))
    unit = clang.parseTranslationUnit(_index(), contents[0][0], words, len(words), unsaved, len(unsaved), flags)
    try:
        yield unit
    finally:
        clang.disposeTranslationUnit(unit)


def string(owned: _String) -> str:
    """Return the text of a string that clang returned, which is then released."""
    data = clang.getCString(owned) or b""
    clang.disposeString(owned)
    return data.decode(errors="replace")


def byte_offset(location: _Location) -> int:
    offset = c_uint()
    clang.getFileLocation(location, None, None, None, byref(offset))
    return offset.value


def messages(unit: int) -> list[Message]:
    found = []
    for index in range(clang.getNumDiagnostics(unit)):
        each, file, offset = clang.getDiagnostic(unit, index), c_void_p(), c_uint()
        clang.getFileLocation(clang.getDiagnosticLocation(each), byref(file), None, None, byref(offset))
        words, flag = string(clang.getDiagnosticSpelling(each)), string(clang.getDiagnosticOption(each, None))
        path = string(clang.getFileName(file))
        found.append(Message(clang.getDiagnosticSeverity(each) >= 3, path, offset.value, words, flag))
    return found


def included_paths(unit: int) -> list[str]:
    paths: list[str] = []
    clang.getInclusions(unit, _InclusionVisitor(lambda file, *_: paths.append(string(clang.getFileName(file)))), None)
    return paths


def visit(cursor: Cursor, visitor: Callable[[Cursor, Cursor], int]) -> None:
    """Call `visitor` with each cursor under `cursor` and its parent. ctypes alone would swallow its exceptions."""
    raised: list[BaseException] = []

    def guarded(child: Cursor, parent: Cursor, _: object) -> int:
        try:
            return visitor(child, parent)
        except BaseException as error:
            raised.append(error)
            return 0

    clang.visitChildren(cursor, _Visitor(guarded), None)
    if raised:
        raise raised[0]


def fields(record: ClangType) -> list[Cursor]:
    found: list[Cursor] = []

    def add(field: Cursor, _: object) -> int:
        found.append(field)
        return SKIP

    clang.Type_visitFields(record, _FieldVisitor(add), None)
    return found


def evaluate(cursor: Cursor) -> int | str | None:
    """Return the value of a constant integer expression or of a string, or None."""
    result = clang.Cursor_Evaluate(cursor)
    if not result:
        return None
    try:
        kind = clang.EvalResult_getKind(result)
        if kind == 1:
            unsigned = clang.EvalResult_isUnsignedInt(result)
            return clang.EvalResult_getAsUnsigned(result) if unsigned else clang.EvalResult_getAsLongLong(result)
        return clang.EvalResult_getAsStr(result).decode(errors="replace") if kind == 4 else None
    finally:
        clang.EvalResult_dispose(result)
