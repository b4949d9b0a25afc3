"""Numbers the places and arrays that a program's checks mention, so that the device can name them to the host."""

from __future__ import annotations

from collections.abc import Iterator

from clmagic.language.analysis.calls import summary_of
from clmagic.language.analysis.syntax import ancestors, innermost, pointee, variable_named
from clmagic.language.read.parsing import Parsed
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.alignment import Alignment
from clmagic.language.rewrite.report import Aligned, Array, AssertPart, Site


class Catalogue:
    """The places and arrays that a program's checks mention. `pieces` and `divisors` say which runtime C they need."""

    def __init__(self, parsed: Parsed) -> None:
        self._parsed = parsed
        self.alignment = Alignment(parsed)
        self.sites: dict[Site, int] = {}
        self.arrays: list[Array] = [Array(None), Array(None)]  # The first two are CLMAGIC_NULL and CLMAGIC_UNKNOWN.
        self._numbers: dict[Array, int] = {}
        self.pieces: set[str] = {"ids", "state"}
        self.divisors: set[tuple[str, bool]] = set()  # types, and whether each is a vector
        self.largest_struct = 0  # A stray read may have to give this many bytes of zeros.
        self.known_arrays = 0  # A pointer of unknown origin is tried against this many arrays.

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
        parts: tuple[AssertPart, ...] = (),
    ) -> str:
        """Return C for the tag of a check at `node`. It is underlined up to the offset `end`, by default its own."""
        first, last = self._parsed.place(node.start), self._parsed.end_place(end or node.end)
        on_one_line = (last.file, last.line) == (first.file, first.line)
        stop = last.column if on_one_line else len(first.code.rstrip()) + 1
        is_int32 = index is not None and index.type.name == "int"
        length = max(stop - first.column, 1)
        where = (first.file, first.line, first.column, length, first.code)
        has_remainder = _has_remainder(index)
        site = Site(
            kind, *where, space, is_int32, array, axis, stride, is_narrow, has_remainder, aligned, sampled, parts
        )
        return f"CLMAGIC_SITE({self.sites.setdefault(site, len(self.sites) + 1)})"

    def array(self, node: Node) -> int:
        """Return the number of a variable, a field or a literal as an array of its own."""
        element = innermost(node.type)
        size = element.size or 1
        return self.number(Array(self.name_of(node), element.space, size, node.type.size, declared=node.name_start))

    def parameter(self, node: Node) -> int:
        """Return the number of the array that a kernel's pointer parameter points to."""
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
    """Return whether a signed `%` is the only thing in an index that can make it negative."""
    terms = list(_terms(index, frozenset())) if index else []
    remainders = [term for term in terms if term.operator == "%" and term.type.name in ("int", "long")]
    others = [term for term in terms if term not in remainders]
    return bool(remainders) and all(term.name.startswith("get_") or (term.value or 0) > 0 for term in others)


def _terms(node: Node, seen: frozenset[Node]) -> Iterator[Node]:
    """Yield the parts that are added or multiplied to give a value, through casts and variables that never change.

    A parameter that is a factor, such as a row's width, is left out.
    """
    node, variable = node.bare, variable_named(node)
    if node.kind == "cast" or (node.kind == "binary" and node.operator in ("+", "*")):
        for part in node.children:
            factor = variable_named(part) if node.operator == "*" else None
            yield from () if factor and factor.kind == "parameter" else _terms(part, seen)
    elif variable and variable.children and variable not in seen and _never_changes(variable):
        yield from _terms(variable.children[0], seen | {variable})
    else:
        yield node


def _never_changes(variable: Node) -> bool:
    function = next((outer for outer in ancestors(variable) if outer.kind == "function"), None)
    return function is None or variable not in summary_of(function).changed
