"""Rewrites expressions so that each access is checked, and each side effect still happens once.

`a[f(i)]` becomes `(t = f(i), clmagic_inside(..., &a[t], ...) ? a[t] : 0)`. Arithmetic keeps its shape, because a
compiler fuses a product and a sum only within one expression.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from clmagic.language.checks.accesses import Access, Step, find_access, is_selection
from clmagic.language.checks.calls import Calls
from clmagic.language.checks.counters import interval
from clmagic.language.checks.frame import Frame, Held, address_of, can_name
from clmagic.language.checks.pointers import Bounded, Pointers
from clmagic.language.checks.report import Array
from clmagic.language.checks.survey import callee
from clmagic.language.checks.syntax import STEPS, is_pointer, pointee, sequence, splice, variable_named
from clmagic.language.tree import Node, Type

_LONG = Type("scalar", "long", 8, 8)


class Guarded(NamedTuple):
    """After `setup`, `place` is the accessed object, which may be touched if `condition` holds."""

    setup: list[str]
    condition: str
    place: str


class Expressions:
    """`statement` rewrites a block inside an expression. `rewritten` says which functions take more arguments."""

    def __init__(self, frame: Frame, statement: Callable[[Node], str], rewritten: Mapping[Node, bool]) -> None:
        self._frame, self._statement, self._text = frame, statement, frame.parsed.text
        self.pointers = Pointers(frame, self.value, self._call)
        self._calls = Calls(frame, self.value, self.pointers, rewritten)
        self.proven: set[Node] = set()  # accesses that a test before their loop has covered

    def value(self, node: Node) -> str:
        kind, operator, children = node.kind, node.operator, node.children
        if kind == "block":
            return self._statement(node)
        if kind == "call":
            return self._call(node).text if callee(node) else self._calls.builtin(node)
        if node.value is not None or not children:
            return self._text[node.start : node.end]
        if kind == "assign":
            return self._assignment(node)
        if kind == "unary" and operator == "&":
            return self._with(node, self._unchecked(children[0]))
        if kind == "unary" and operator in STEPS and is_selection(children[0].bare):
            form = f"{{}}{operator.removeprefix('post')}" if operator.startswith("post") else f"{operator}{{}}"
            return self._read(children[0].bare, form)
        if is_selection(node):
            return self._unchecked(node) if node.type.kind in ("array", "void") else self._read(node)
        if kind == "binary" and operator in ("/", "%"):
            return self._with(node, self.value(children[0]), self._divisor(node, self.value(children[1])))
        if kind == "cast" and node.type.kind == "vector":  # `(float2)(a, b)` would be a literal
            return self._with(node, f"({self.value(children[0])})")
        return self._with(node, *[self.value(child) for child in children])

    def needs_check(self, access: Access) -> bool:
        if access.node in self.proven:
            return False
        return access.through_pointer or any([self._may_overrun(step) for step in access.steps])

    def _call(self, node: Node) -> Bounded:
        return self._calls.user(node)

    def _with(self, node: Node, *children: str) -> str:
        """The node's text, with these in place of its children."""
        edits = [(child.start, child.end, text) for child, text in zip(node.children, children, strict=True)]
        return splice(self._text, node.start, node.end, edits)

    def _unchecked(self, node: Node) -> str:
        """An object as the user wrote it, with checks only on what its indices and pointers read."""
        if node.kind != "paren" and not is_selection(node):
            return self.value(node)
        is_whole = [node.kind == "paren" or child.type.kind not in ("pointer", "scalar") for child in node.children]
        pairs = zip(node.children, is_whole, strict=True)
        return self._with(node, *[self._unchecked(child) if whole else self.value(child) for child, whole in pairs])

    def _may_overrun(self, step: Step) -> bool:
        if step.index is None or step.limit is None:
            return False
        known = interval(step.index, self._frame.survey.counters)
        return not known or known[0] < 0 or known[1] >= step.limit

    def _guard(self, node: Node) -> Guarded | None:
        """How to check an access, or None if it needs no check or can have none."""
        access, frame = find_access(node), self._frame
        if not self.needs_check(access):
            return None
        if not can_name(node.type) or node.type.kind in ("image", "sampler"):
            frame.gap("an access to a value whose type has no name", node)
            return None
        setup: list[str] = []
        conditions: list[str] = []
        kind = "write" if access.writes else "read"

        def index(expression: Node) -> str:
            held = self._held(expression, _LONG)
            setup.extend(held.setup)
            return held.text

        if access.through_pointer:
            pointer = self.pointers.pointer(access.root)
            held = Held([], pointer.text) if access.root.kind == "name" else frame.hold(pointer.text, access.root.type)
            setup += held.setup
            place = f"{held.text}[{index(access.index) if access.index else 0}]"
        else:
            place = f"({self.value(access.root)})"
        addressable = place
        for step in access.steps:
            subscript = index(step.index) if step.index else ""
            place += f"[{subscript}]" if step.index else f".{step.name}"
            addressable = addressable if step.in_vector else place
            if self._may_overrun(step):
                array = Array(frame.catalogue.name_of(step.operand), access.space, 1, step.limit or 0)
                site = frame.catalogue.site(node, kind, space=access.space, index=step.index, array=array)
                conditions.append(f"clmagic_below({frame.state('bounds')}, {subscript}, {step.limit}, {site})")
        if access.through_pointer:
            site = frame.catalogue.site(node, kind, space=access.space, index=access.index)
            where = f"{pointer.bounds}, {address_of(f'&{addressable}', access.space)}, sizeof {addressable}"
            conditions.append(f"clmagic_inside({frame.state('bounds')}, {where}, {access.writes:d}, {site})")
        return Guarded(setup, f"({' & '.join(conditions)})", place)

    def _held(self, node: Node, ctype: Type) -> Held:
        if node.value is not None or (node.bare.kind == "name" and node.type.space == "private"):
            return Held([], self.value(node))
        return self._frame.hold(self.value(node), ctype)

    def _read(self, node: Node, form: str = "{}") -> str:
        """A read, or with a `form` such as `++{}` a step."""
        guarded = self._guard(node)
        if guarded is None:
            return form.format(f"({self._unchecked(node)})" if form != "{}" else self._unchecked(node))
        return sequence(*guarded.setup, self._frame.either(guarded.condition, form.format(guarded.place), node.type))

    def _assignment(self, node: Node) -> str:
        (target, source), operator, frame = node.children, node.operator, self._frame
        variable = variable_named(target)
        if variable and operator == "=" and frame.follows(variable):
            return self.pointers.pointer(node).text
        guarded = self._guard(target.bare) if is_selection(target.bare) else None
        if guarded is None:
            return self._with(node, self._unchecked(target), self._divisor(node, self.value(source)))
        result = frame.variable(target.type)
        if operator == "=":
            store = f"{guarded.condition} ? (void)({guarded.place} = {result}) : (void)0"
            return sequence(f"{result} = {self.value(source)}", *guarded.setup, store, result)
        early, operand = self._early(source)
        fine = frame.declare("bool {};")
        return sequence(
            *early,
            *guarded.setup,
            f"{fine} = {guarded.condition}",
            f"{result} = {frame.either(fine, guarded.place, target.type)}",
            f"{result} {operator} {self._divisor(node, operand)}",
            f"{fine} ? (void)({guarded.place} = {result}) : (void)0",
            result,
        )

    def _early(self, source: Node) -> Held:
        """The right side of `+=` or the like. Compilers run its side effects before they read the left side."""
        effects = [each.kind in ("assign", "call") or each.operator in STEPS for each in source.walk()]
        if not any(effects):
            return Held([], self.value(source))
        product = source.bare
        if product.kind != "binary" or product.operator != "*":
            return self._frame.hold(self.value(source), source.type)
        left, right = (self._frame.hold(self.value(factor), factor.type) for factor in product.children)
        return Held([*left.setup, *right.setup], f"{left.text} * {right.text}")

    def _divisor(self, operation: Node, text: str) -> str:
        """`text` is the right side of the operation, which may be a division of integers."""
        divisor = operation.children[1]
        ctype = divisor.converted
        if operation.operator not in ("/", "%", "/=", "%=") or divisor.value or not ctype.is_integer:
            return text
        if not operation.type.is_integer or is_pointer(operation.type):
            return text
        frame = self._frame
        frame.divides = True
        frame.catalogue.divisors.add((ctype.name, ctype.kind == "vector"))
        if ctype.kind == "vector" and divisor.type.kind == "scalar":
            text = f"({pointee(ctype).name})({text})"
        site = frame.catalogue.site(operation, "division")
        return f"clmagic_divisor_{ctype.name}({frame.state('division')}, {text}, {site})"
