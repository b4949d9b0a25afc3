"""Asks the compiler what typedefs and structs are, with a small kernel appended to a copy of the source.

OpenCL C cannot list a struct's fields. So every name that could be one is tried on a line of its own, and
the lines that the compiler rejects are dropped. Each round goes one level deeper.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyopencl as cl

from clmagic.compiler.ctype import SCALARS, WIDTHS, CType, builtin
from clmagic.compiler.driver import compile_once
from clmagic.compiler.source import Source
from clmagic.runtime.session import Session

_KERNEL = "clmagic_probe"
_FACTS = 5
_CLASSES = {5: "array", 12: "struct", 13: "union", 14: "array"}  # __builtin_classify_type; arrays decay


@dataclass
class _Node:
    root: str  # the type of a pointer to it
    path: str = ""  # such as ".cells[0].mass"
    facts: tuple[int, ...] | None = None  # built-in type (from 1), class, size, alignment, offset
    children: list[_Node] = field(default_factory=list)

    @property
    def kind(self) -> str | None:
        return _CLASSES.get(self.facts[1]) if self.facts and not self.facts[0] else None

    def question(self, position: int) -> str:
        value = f"(*({self.root})0){self.path}"
        facts = [
            f"CLMAGIC_WHICH({value})",
            f"__builtin_classify_type({value})",
            f"sizeof({value})",
            f"__alignof__({value})",
            f"(ulong)&({value})",
        ]
        lines = [f"clmagic_out[{position * _FACTS + i}] = {fact};" for i, fact in enumerate(facts)]
        if self.path.endswith("[0]"):  # an array has this line compile, and a pointer does not
            whole = value.removesuffix("[0]")
            same = f"__builtin_types_compatible_p(__typeof__({whole}), __typeof__({value})[])"
            lines.append(f"(void)sizeof(char[{same} ? 1 : -1]);")
        return " ".join(lines)


def probe(session: Session, source: Source, names: Iterable[str]) -> dict[str, CType]:
    """The layout of each named type; an opaque CType for a name that is none, or that NumPy cannot hold."""
    known = [name for name in SCALARS if name != "double" or session.device.has_double]
    vector_bases = [n for n in known if n != "bool" and (n != "half" or "fp16" in session.device.cl.extensions)]
    known += [f"{name}{width}" for name in vector_bases for width in WIDTHS] + ["signed char"]
    roots = {name: _Node(_pointer_to(name)) for name in names}
    level = list(roots.values())
    while level:
        _ask(session, source, level, known)
        for node in level:
            if node.kind == "array":
                node.children = [_Node(node.root, node.path + "[0]")]
            elif node.kind:
                node.children = [_Node(node.root, f"{node.path}.{name}") for name in source.scan.field_names]
        level = [child for node in level for child in node.children]
    return {name: _ctype(node, name, known) for name, node in roots.items()}


def _pointer_to(name: str) -> str:
    base, bracket, rest = re.sub(r"\b__(global|constant|local|private)\b", "", name).partition("[")
    return f"__global {base} (*){bracket}{rest}" if bracket else f"__global {base} *"


def _ask(session: Session, source: Source, nodes: list[_Node], known: list[str]) -> None:
    which = " + ".join(
        f"{number} * __builtin_types_compatible_p(__typeof__(x), __typeof__(*(__global {name} *)0))"
        for number, name in enumerate(known, 1)
    )
    head = f"\n\n#define CLMAGIC_WHICH(x) ({which})\n__kernel void {_KERNEL}(__global ulong *clmagic_out) {{\n"
    first_line = (source.text + head).count("\n") + 1
    while nodes:
        body = "\n".join(node.question(position) for position, node in enumerate(nodes))
        built = compile_once(session, source.changed(after=f"{head}{body}\n}}"))
        if built.program is not None:
            session.check_linker()
            answers = np.zeros((len(nodes), _FACTS), np.uint64)
            buffer = cl.Buffer(session.context, cl.mem_flags.READ_WRITE, answers.nbytes)
            queue = session.new_queue()
            built.kernel(_KERNEL).set_arg(0, buffer)
            cl.enqueue_nd_range_kernel(queue, built.kernel(_KERNEL), (1,), (1,))
            cl.enqueue_copy(queue, answers, buffer)
            for node, facts in zip(nodes, answers.tolist(), strict=True):
                node.facts = tuple(facts)
            return
        rejected = {d.line - first_line for d in built.diagnostics if d.severity == "error" and d.line}
        kept = [node for position, node in enumerate(nodes) if position not in rejected]
        nodes = kept if len(kept) < len(nodes) else []


def _ctype(node: _Node, name: str, known: list[str]) -> CType:
    if node.facts is None:
        return CType(name, "opaque")
    which, _, size, align, offset = node.facts
    if which and (simple := builtin(known[which - 1])):
        return simple
    members = [(child, child.facts[4] - offset) for child in node.children if child.facts]
    if node.kind == "array" and members:
        element = _ctype(members[0][0], name, known)
        return CType(name, "array", size, align, element, size // max(element.size, 1))
    if node.kind and members:
        fields = []
        for child, start in sorted(members, key=lambda member: member[1]):
            label = child.path.rpartition(".")[2]
            fields.append((label, start, _ctype(child, f"{name}.{label}", known)))
        return CType(name, node.kind, size, align, fields=tuple(fields))
    return CType(name, "opaque", size, align)
