"""Writes OpenCL C that compiles only if the driver reads a source as the front end did."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from clmagic.compiler.ctype import CType
from clmagic.compiler.tokens import code_tokens
from clmagic.language.facts import Param
from clmagic.language.read.conditions import Consulted

MARK = "clmagic_assert"


def assert_conditions(consulted: Consulted) -> list[str]:
    """Return lines that fail if the driver would take another branch of some #if.

    No macro of the source may precede them.
    """
    claims = consulted.claims
    return [line for claim in claims for line in (f"#if !({claim})", f"#error {MARK}: expected {claim}", "#endif")]


def assert_layouts(params: Iterable[Param], types: Mapping[str, CType], macros: Collection[str] = ()) -> list[str]:
    """Return lines to put after a source, which fail if the driver lays out a parameter's type differently.

    `macros` are the names that the source defines. One of them could otherwise replace the name of a field here.
    """
    pending = [name for param in params for name in (param.type.partition("[")[0], param.ctype.leaf.name)]
    held, done = [], set()
    for name in pending:  # The list grows by the structs inside structs.
        ctype = types.get(name)
        if ctype is None or name in done or not ctype.size or ctype.kind == "void":
            continue
        done.add(name)
        held.append(f"sizeof({name}) == {ctype.size}")
        for path, offset, inner in _members(ctype, types):
            held.append(f"__builtin_offsetof({name}, {path}) == {offset}")
            held.append(f"sizeof((({name} *)0)->{path}) == {inner.size}")
            pending.append(inner.leaf.name)
    words = {token.text for token in code_tokens(" ".join(held))} if macros else set()
    lines = [f"#undef {name}" for name in sorted(words.intersection(macros))]
    return lines + [f"typedef char {MARK}_{number}[{claim} ? 1 : -1];" for number, claim in enumerate(held)]


def _members(record: CType, types: Mapping[str, CType]) -> Iterator[tuple[str, int, CType]]:
    """Yield the path, offset and type of each field, and of the fields of nested structs that have no name of their
    own.
    """
    for name, offset, ctype in record.fields:
        yield name, offset, ctype
        while ctype.kind == "array" and ctype.element:
            name, ctype = f"{name}[0]", ctype.element
        if ctype.name not in types:
            yield from ((f"{name}.{path}", offset + at, inner) for path, at, inner in _members(ctype, types))
