"""Numbers for a program's sites and arrays, by which the device names them to the host."""

from __future__ import annotations

from clmagic.language.checks.alignment import Alignment
from clmagic.language.checks.report import Aligned, Array, Site
from clmagic.language.checks.syntax import innermost, pointee
from clmagic.language.parsing import Parsed
from clmagic.language.tree import Node


class Catalogue:
    """All that a program's checks mention. `pieces` and `divisors` say which parts of the runtime they need."""

    def __init__(self, parsed: Parsed) -> None:
        self._parsed = parsed
        self.alignment = Alignment(parsed)
        self.sites: dict[Site, int] = {}
        self.arrays: list[Array] = [Array(None), Array(None)]  # CLMAGIC_NULL and CLMAGIC_UNKNOWN
        self._numbers: dict[Array, int] = {}
        self.pieces: set[str] = {"ids", "state"}
        self.divisors: set[tuple[str, bool]] = set()  # types, and whether each is a vector
        self.largest_struct = 0  # of those that a stray read may have to give zeros for
        self.known_arrays = 0  # how many a pointer of unknown origin is tried against

    def site(
        self,
        node: Node,
        kind: str,
        *,
        space: str | None = None,
        index: Node | None = None,
        array: Array | None = None,
        axis: int | None = None,
        stride: int = 1,
        is_narrow: bool = False,
        end: int | None = None,
        aligned: Aligned | None = None,
        sampled: str | None = None,
    ) -> str:
        """C for the tag of a check at `node`. It is underlined up to the offset `end`, by default its own."""
        first, last = self._parsed.place(node.start), self._parsed.end_place(end or node.end)
        on_one_line = (last.file, last.line) == (first.file, first.line)
        stop = last.column if on_one_line else len(first.code.rstrip()) + 1
        is_int32 = index is not None and index.type.name == "int"
        length = max(stop - first.column, 1)
        where = (first.file, first.line, first.column, length, first.code)
        site = Site(
            kind, *where, space, is_int32, array, axis, stride, is_narrow, _has_remainder(index), aligned, sampled
        )
        return f"CLMAGIC_SITE({self.sites.setdefault(site, len(self.sites) + 1)})"

    def array(self, node: Node) -> int:
        """The number of a variable, a field or a literal as an array of its own."""
        element = innermost(node.type)
        return self.number(Array(self.name_of(node), element.space, element.size or 1, node.type.size))

    def parameter(self, node: Node) -> int:
        """The number of the array that a kernel's pointer parameter points to."""
        element = innermost(pointee(node.type))
        const = element.const or element.space == "constant"
        return self.number(Array(node.name, element.space, element.size or 1, 0, node.name, const))

    def name_of(self, node: Node) -> str:
        node = node.bare
        if node.kind in ("name", "member", "variable", "parameter"):
            return node.name
        return " ".join(self._parsed.text_of(node).split())

    def number(self, array: Array) -> int:
        if array not in self._numbers:
            self._numbers[array] = len(self.arrays)
            self.arrays.append(array)
        return self._numbers[array]


def _has_remainder(index: Node | None) -> bool:
    """Whether an index, or the first value of a variable in it, takes the `%` of a difference or of a signed sum."""
    nodes = list(index.walk()) if index else []
    variables = {node.declaration for node in nodes if node.declaration and node.declaration.kind == "variable"}
    nodes += [node for variable in variables if variable.type.kind == "scalar" for node in variable.walk()]
    return any(
        node.operator == "%" and node.type.name in ("int", "long") and node.children[0].bare.operator in ("+", "-")
        for node in nodes
    )
