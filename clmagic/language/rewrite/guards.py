"""Writes the check of one access, and the load or store that the check guards."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from clmagic.language.analysis.accesses import AccessPath, Selector, find_access
from clmagic.language.analysis.counters import interval
from clmagic.language.analysis.syntax import innermost, pointee, value_range
from clmagic.language.read.tree import Node, Type
from clmagic.language.rewrite import uses
from clmagic.language.rewrite.alignment import is_packed
from clmagic.language.rewrite.calls import pointer_parameters
from clmagic.language.rewrite.frame import Frame, Held, address_of, can_name, pointer_to, unqualified
from clmagic.language.rewrite.hooks import Use
from clmagic.language.rewrite.pointers import Pointers
from clmagic.language.rewrite.report import Aligned, Array
from clmagic.language.rewrite.syntax import sequence

_INT, _LONG = Type("scalar", "int", 4, 4), Type("scalar", "long", 8, 8)


class Guarded(NamedTuple):
    """After `setup`, the object `whole`, of type `ctype`, may be touched if `condition` holds.

    The access is to its `lanes`, such as ".xy", if it is a vector and they are not empty. An element of a variable
    has a `stand_in`, which is the same object, or else another that is harmless to read. `use` is for an instrument.
    """

    setup: list[str]
    condition: str
    whole: str
    ctype: Type
    lanes: str
    stand_in: str = ""
    use: Use | None = None
    is_under_aligned: bool = False  # If so, a plain pointer to it would promise too much.

    @property
    def place(self) -> str:
        return self.whole + self.lanes


class Guards:
    """Checks the accesses of one function.

    `value` rewrites an index. The `proven` accesses were tested before their loop.
    """

    def __init__(self, frame: Frame, value: Callable[[Node], str], pointers: Pointers) -> None:
        self._frame, self._value, self._pointers = frame, value, pointers
        self.proven: set[Node] = set()
        # NVIDIA's compiler picks which products to fuse with sums only after it has cut the code at each branch.
        self._avoids_branches = "cl_nv_compiler_options" in frame.parsed.target.extensions

    def needs_check(self, access: AccessPath) -> bool:
        if access.node in self.proven:
            return False
        return access.through_pointer or any([self._may_overrun(step) for step in access.steps])

    def guard(self, node: Node) -> Guarded | None:
        """Return how to check an access, or None if it needs no check or can have none."""
        access = find_access(node)
        is_watched = uses.is_watched(self._frame, access)
        if not (is_watched or self.needs_check(access)):
            return None
        if not can_name(node.type) or node.type.kind in ("image", "sampler"):
            self._frame.gap("an access to a value whose type has no name", node)
            return None
        setup: list[str] = []
        is_name = access.root.kind == "name"
        if access.through_pointer:
            pointer = self._pointers.pointer(access.root)
            is_plain = is_name and not uses.is_watched_variable(self._frame, access.root)
            held = Held([], pointer.text) if is_plain else self._frame.hold(pointer.text, access.root.type)
            setup += held.setup
            element = self._index(access.index, setup) if access.index else "0"
            whole, ctype = f"{held.text}[{element}]", pointee(access.root.type)
            if is_packed(access.root) and can_name(ctype):
                whole = f"(({_packed_pointer_to(ctype)}){held.text})[{element}].value"
        else:
            whole, ctype = f"({access.root.name if is_name else self._value(access.root)})", access.root.type
        conditions, indices, lanes, stand_in = [], [], "", whole
        for step in access.steps:
            index = self._index(step.index, setup) if step.index else ""
            indices.append(index)
            selector = f"[{index}]" if step.index else f".{step.name}"
            if step.in_vector:
                lanes += selector
            else:
                whole, ctype = whole + selector, step.result
            if self._may_overrun(step):
                conditions.append(self._subscript_check(access, step, index))
                selector = f"[(ulong){index} < {step.limit} ? {index} : 0]"
            stand_in += selector
        if access.through_pointer:
            conditions.append(self._parameter_check(access, element) or self._check(access, pointer.bounds, whole))
            if aligned := self.alignment_in_doubt(access):
                where = f"{pointer.bounds}, {address_of(f'&{held.text}[{element}]', access.space)}"
                conditions += self._frame.alignment_check(node, access.kind, access.space, where, aligned)
        if access.through_pointer or not is_name:
            stand_in = ""
        condition, use = f"({' & '.join(conditions) or 'true'})", None
        if is_watched:
            inside, bounds = self._frame.declare("bool {};"), pointer.bounds if access.through_pointer else ""
            setup.append(f"{inside} = {condition}")
            condition, use = inside, uses.of_access(self._frame, access, bounds, whole, indices, inside)
        is_under_aligned = self._frame.catalogue.alignment.may_be_under_aligned(access, ctype)
        return Guarded(setup, condition, whole, ctype, lanes, stand_in, use, is_under_aligned)

    def alignment_in_doubt(self, access: AccessPath) -> Aligned | None:
        """Return what the access needs of its pointer, unless that is sure to hold.

        The host aligns a kernel's arguments.
        """
        alignment = self._frame.catalogue.alignment
        if not access.through_pointer or self._own_parameter(access):
            return None
        aligned = Aligned(innermost(pointee(access.root.type)).name or "struct", alignment.assumed(access))
        return aligned if alignment.is_doubtful(access.space, aligned.nbytes) else None

    def tell(self, guarded: Guarded, *, writes: bool = False, value: str | None = None) -> list[str]:
        """Return the instruments' `access` hooks, which run before the access."""
        use = guarded.use
        return self._frame.hooks.access(self._frame, use._replace(writes=writes, value=value)) if use else []

    def load(self, guarded: Guarded, ctype: Type) -> str:
        if self._avoids_branches and guarded.stand_in and ctype.kind in ("scalar", "vector"):
            setup, value = self._frame.hold(guarded.stand_in, ctype)
            return sequence(*setup, self._frame.either(guarded.condition, value, ctype))
        return self._diverted(guarded, "zeros") or self._frame.either(guarded.condition, guarded.place, ctype)

    def store(self, guarded: Guarded, value: str) -> str:
        if diverted := self._diverted(guarded, "waste"):
            return f"{diverted} = {value}"
        return f"{guarded.condition} ? (void)({guarded.place} = {value}) : (void)0"

    def _diverted(self, guarded: Guarded, spare: str) -> str | None:
        """Return C that chooses, with no branch, between the place and a spare part of the report."""
        ctype = guarded.ctype
        is_plain = ctype.kind in ("scalar", "vector") and ctype.align == ctype.size and "[" not in guarded.lanes
        if not self._avoids_branches or not is_plain or ctype.space != "global" or guarded.is_under_aligned:
            return None
        instead = f"({pointer_to(ctype)}){self._frame.state()}->report->{spare}"
        return f"(*({guarded.condition} ? &{guarded.whole} : {instead})){guarded.lanes}"

    def _may_overrun(self, step: Selector) -> bool:
        if step.index is None or step.limit is None:
            return False
        known = interval(step.index, self._frame.survey.counters)
        return not known or known[0] < 0 or known[1] >= step.limit

    def _index(self, node: Node, setup: list[str]) -> str:
        text = self._value(node)
        is_plain = (
            node.bare.kind == "name" and node.type.space == "private" and text == self._frame.parsed.text_of(node)
        )
        if node.value is not None or is_plain:
            return f"({text})"
        held = self._frame.hold(text, _INT if _fits_int(node) else _LONG)
        setup += held.setup
        return held.text

    def _subscript_check(self, access: AccessPath, step: Selector, index: str) -> str:
        assert step.index and step.limit
        frame, is_narrow = self._frame, _fits_int(step.index) and step.limit < 1 << 31
        array = Array(frame.catalogue.name_of(step.operand), access.space, 1, step.limit)
        site = frame.catalogue.site(
            access.node, access.kind, space=access.space, index=step.index, array=array, is_narrow=is_narrow
        )
        return f"clmagic_{'int_' * is_narrow}below({frame.state('bounds')}, {index}, {step.limit}, {site})"

    def _own_parameter(self, access: AccessPath) -> Node | None:
        """Return the kernel's parameter that an access goes through, if the kernel never changes it."""
        frame, parameter = self._frame, access.root.declaration
        if not frame.as_kernel or access.root.kind != "name" or not parameter or parameter.kind != "parameter":
            return None
        return None if parameter in frame.survey.changed else parameter

    def _parameter_check(self, access: AccessPath, index: str) -> str | None:
        """Return the cheaper check for a whole element of a kernel's parameter, or None for any other access."""
        frame, parameter = self._frame, self._own_parameter(access)
        if not parameter or not all([step.in_vector for step in access.steps]):
            return None
        is_narrow = not access.index or _fits_int(access.index)
        number, stride = pointer_parameters(frame.survey.function).index(parameter), pointee(parameter.type).size
        site = frame.catalogue.site(
            access.node, access.kind, space=access.space, index=access.index, stride=stride, is_narrow=is_narrow
        )
        state, tag = frame.state("bounds"), f"{site} | {frame.catalogue.parameter(parameter)}"
        if is_narrow:
            return f"clmagic_among({state}, {index}, clmagic_limits.first{number}, clmagic_limits.count{number}, {tag})"
        allowed = f"clmagic_limits.start{number}, clmagic_limits.size{number}, {stride or 1}"
        return f"clmagic_long_among({state}, (ptrdiff_t){index}, {allowed}, {tag})"

    def _check(self, access: AccessPath, bounds: str, whole: str) -> str:
        site = self._frame.catalogue.site(access.node, access.kind, space=access.space, index=access.index)
        where = f"{bounds}, {address_of(f'&{whole}', access.space)}, sizeof {whole}"
        return f"clmagic_inside({self._frame.state('bounds')}, {where}, {access.writes:d}, {site})"


def _packed_pointer_to(element: Type) -> str:
    """Return C for a pointer to a packed struct that holds one `value`, of which a compiler assumes no alignment."""
    wrapper = f"struct __attribute__((packed)) {{ {unqualified(element).declare('value')}; }}"
    return pointer_to(Type("struct", wrapper, space=element.space, volatile=element.volatile))


def _fits_int(index: Node) -> bool:
    return value_range(index.type).stop <= 1 << 31
