"""Defines the typed syntax tree of a program, in plain Python objects.

Every node covers `text[start:end]` of its Parsed. The end of an expression statement, `return`, `break`, `continue`,
`goto` or `do` is before its semicolon, and so is the end of an `if` or loop whose last part is one of those.
Implicit conversions are not nodes: see `Node.converted`.

| kind | children | other attributes |
|---|---|---|
| program | declarations at file scope | |
| function | parameters, then the block if it is a definition | name, name_start, type (the result), is_kernel |
| parameter | | name, name_start, type (an array is a pointer here), written |
| variable | the initialiser, if any | name, name_start, type. In `int a, b;` both start at `int` |
| typedef, record, enum | | name ("" if it has none), type |
| block | statements; an expression stands for its statement | |
| declarations | variables, typedefs, records, enums | ends after its semicolon |
| if | condition, then, and else if there is one | |
| for | start, condition, step, body | a missing part is an `empty` of no width, where it would be |
| while, switch | condition, body | |
| do | body, condition | |
| case | value, statement | |
| default, label | statement | a label has a name |
| attributed | the loop under `#pragma unroll` or an attribute | starts at the pragma |
| return | the value, if any | |
| break, continue, goto, empty | | a goto has a name |
| name | | name, declaration (None for an enumerator) |
| literal, string | | the driver's constants, such as FLT_MAX and NULL, are literals |
| paren, cast | operand | |
| unary | operand | operator: `* & + - ~ ! ++ --`, or `post++`, `post--` |
| binary | left, right | operator, with `&& || ,` |
| assign | target, value | operator: `=`, `+=` and so on |
| conditional | condition, then, else | |
| subscript | both operands as written: `2[a]` is legal, and so is `v[2]` on a vector | |
| member, swizzle | the struct or vector, or a pointer to it | name (the field; `xy`, `lo`), operator: `.` or `->` |
| call | arguments | name, declaration (the function's definition; None for a built-in) |
| compound | of `(float4)(a, b)` or `(Point){a, b}`: the parts | |
| list | the parts of `{a, b}`; none are kept at file scope, where tables may be huge | |
| sizeof | none, as nothing in it runs (also `vec_step` and `__alignof__`) | |
| other | whatever clang has under it, as in `.x = 1` or `({ ... })` | |
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_DEPTH = 2000  # of any tree. A recursive walk needs `parsing.room_to_recurse`.


class Field(NamedTuple):
    """A Field is a member of a struct or union, `offset` bytes in. An anonymous struct or union has the name ""."""

    name: str
    offset: int
    type: Type


@dataclass(eq=False, slots=True)
class Type:
    """A Type has its typedefs resolved.

    `kind` is void, scalar, vector, pointer, array, struct, union, image, sampler, or opaque. An enum is its integer.
    `name` is such as "uint", "float4", "struct Point" or a typedef's name for a struct with no tag; it is "" for
    pointers, arrays, and structs with no name at all. `element` is what a pointer points to, or what an array or
    vector has `length` of. `space` is global, local, constant, private or generic: where the value itself is, so
    that a pointer's target is in `element.space`. An image has its access there. `size` is 0 where there is none.
    """

    kind: str
    name: str = ""
    size: int = 0
    align: int = 1
    space: str = "private"
    const: bool = False
    volatile: bool = False
    atomic: bool = False
    element: Type | None = None
    length: int = 0
    fields: list[Field] = field(default_factory=list, repr=False)

    @property
    def is_integer(self) -> bool:
        """Return whether this is an integer, or a vector of them."""
        scalar = self.element if self.kind == "vector" and self.element else self
        return scalar.kind == "scalar" and scalar.name not in ("half", "float", "double")

    def declare(self, name: str = "") -> str:
        """Return C that declares `name` with this type, such as `__global const float *p`.

        Without a name, it suits a cast.
        """
        if self.kind == "array" and self.element:
            return self.element.declare(f"{name}[{self.length or ''}]")
        space = "" if self.space in ("private", "generic") else f"__{self.space} "
        qualifiers = space + "const " * self.const + "volatile " * self.volatile
        if self.kind == "pointer" and self.element:
            inner = f"*{qualifiers}{name}"
            return self.element.declare(f"({inner})" if self.element.kind == "array" else inner)
        return f"{qualifiers}{'atomic_' * self.atomic}{self.name} {name}".rstrip()


VOID = Type("void", "void")


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """A Node is a declaration, statement or expression. Nodes compare and hash by identity.

    `type` is an expression's own type, and `converted` its type after the implicit conversions around it: a pointer
    for an array that decays, and the parameter's type for an argument. Statements have the type void. `value` is
    that of a constant integer expression. `written` is a parameter's type with its typedefs, as clang spells it.
    """

    kind: str
    start: int
    end: int
    type: Type = VOID
    converted: Type = VOID
    children: list[Node] = field(default_factory=list)
    parent: Node | None = None
    operator: str = ""
    name: str = ""
    name_start: int = 0
    declaration: Node | None = None
    value: int | None = None
    written: str = ""
    is_kernel: bool = False

    def walk(self) -> Iterator[Node]:
        """Yield this node and all under it, parents first, in the order of the text."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += node.children[::-1]

    @property
    def bare(self) -> Node:
        """Return the expression inside any parentheses."""
        node = self
        while node.kind == "paren":
            node = node.children[0]
        return node

    @property
    def parameters(self) -> list[Node]:
        return [child for child in self.children if child.kind == "parameter"]

    @property
    def body(self) -> Node | None:
        """Return a function's block, or None for a prototype."""
        return self.children[-1] if self.children and self.children[-1].kind == "block" else None

    def __repr__(self) -> str:
        return f"<{' '.join(filter(None, [self.kind, self.operator, self.name]))} at {self.start}:{self.end}>"
