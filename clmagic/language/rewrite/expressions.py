"""Rewrites expressions so that each access is checked, and each side effect still happens once.

`a[f(i)]` becomes `(t = f(i), clmagic_inside(..., &a[t], ...) ? a[t] : 0)`. Arithmetic keeps its shape, because a
compiler fuses a product and a sum only within one expression.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from clmagic.language.analysis.accesses import is_selection
from clmagic.language.analysis.builtins import Kind, builtin
from clmagic.language.analysis.syntax import STEPS, callee, is_pointer, pointee, variable_named
from clmagic.language.read.tree import Node
from clmagic.language.rewrite.asserts import Asserts
from clmagic.language.rewrite.calls import Calls
from clmagic.language.rewrite.frame import Frame, Held, can_name
from clmagic.language.rewrite.guards import Guards
from clmagic.language.rewrite.pointers import Bounded, Pointers
from clmagic.language.rewrite.repeats import Repeats
from clmagic.language.rewrite.syntax import sequence, splice
from clmagic.language.rewrite.uses import is_place, is_watched_variable

_OPERATIONS = ("unary", "binary", "assign", "conditional", "cast", "call")


class ExpressionRewriter:
    """Rewrites the expressions of one function.

    `statement` rewrites a block inside one, and `rewritten` is as for Calls.
    """

    def __init__(self, frame: Frame, statement: Callable[[Node], str], rewritten: Mapping[Node, bool]) -> None:
        self._frame, self._statement, self._text = frame, statement, frame.parsed.text
        self.pointers = Pointers(frame, self.value, self._call)
        self._calls = Calls(frame, self.value, self.pointers, rewritten)
        self.guards = Guards(frame, self.value, self.pointers)
        self.flags = self._calls.flags
        self._repeats, self._asserts = Repeats(frame), Asserts(frame, self.value)

    def value(self, node: Node) -> str:
        if known := self._repeats.known(node):
            return self._asserts.kept(node, self._observed(node, known))
        return self._asserts.kept(node, self._repeats.keep(node, self._observed(node, self._rewritten(node))))

    def condition(self, node: Node) -> str:
        return self._frame.condition(node, self.value(node))

    def _observed(self, node: Node, text: str) -> str:
        """Add the instruments' `assignment` and `expression` hooks to `text`, which is the rewritten node."""
        if node.kind == "assign" or node.operator in STEPS:
            text = self._reported(node, text)
        is_read = node.kind == "name" or is_selection(node)
        is_wanted = node.type.kind in ("scalar", "vector") if is_read else node.kind in _OPERATIONS
        if not is_wanted or node.value is not None or is_pointer(node.type):
            return text
        return self._frame.hooks.wrapped("expression", self._frame, node, text)

    def _reported(self, node: Node, text: str) -> str:
        """Follow an assignment, `++` or `--` with the instruments' `assignment` hooks."""
        frame, ctype = self._frame, node.type
        if (
            not frame.hooks.has("assignment")
            or self._sets_pointer(node)
            or ctype.kind == "opaque"
            or not can_name(ctype)
        ):
            return text
        setup, result = frame.hold(text, ctype)
        stored = result
        if node.operator.startswith("post") and ctype.kind == "pointer":
            stored = f"({result} {node.operator[-1]} 1)"
        elif node.operator.startswith("post"):
            copy, stored = frame.hold(result, ctype)
            setup += [*copy, f"{node.operator[-2:]}{stored}"]
        return sequence(*setup, *frame.hooks.added("assignment", frame, node, stored), result)

    def _sets_pointer(self, node: Node) -> bool:
        """Return whether this gives a new value, and so new bounds, to a pointer variable. Pointers rewrites that."""
        variable = variable_named(node.children[0])
        return node.operator == "=" and variable is not None and self._frame.follows(variable)

    def _rewritten(self, node: Node) -> str:
        kind, operator, children = node.kind, node.operator, node.children
        if kind == "block":
            return self._statement(node)
        if builtin(node).kind is Kind.ASSERT:
            return self._asserts.call(node)
        if kind == "call":
            return self._call(node).text if callee(node) else self._calls.builtin(node)
        if is_watched_variable(self._frame, node):
            return self._read(node)
        if node.value is not None or not children:
            return self._text[node.start : node.end]
        if kind == "assign":
            return self._assignment(node)
        if kind == "unary" and operator in STEPS and is_place(self._frame, children[0].bare):
            form = f"{{}}{operator.removeprefix('post')}" if operator.startswith("post") else f"{operator}{{}}"
            return self._read(children[0].bare, form)
        if kind == "unary" and operator in ("&", *STEPS):
            text = self._with(node, operand := self._unchecked(children[0]))
            return text if operator == "&" else self._updating(children[0], operand, text)
        if is_selection(node):
            return self._unchecked(node) if node.type.kind in ("array", "void") else self._read(node)
        if kind == "binary" and operator in ("/", "%"):
            return self._with(node, self.value(children[0]), self._divisor(node, self.value(children[1])))
        if kind == "conditional":
            return self._conditional(node)
        # Without these parentheses, `(float2)(a, b)` would be a literal.
        if kind == "cast" and node.type.kind == "vector":
            return self._with(node, f"({self.value(children[0])})")
        return self._with(node, *[self.value(child) for child in children])

    def _conditional(self, node: Node) -> str:
        condition, *branches = node.children
        with self._repeats.in_condition(node) as kept:
            test = Held([], self.condition(condition))
        if kept and condition.type.kind == "vector":  # C does not say in which order it evaluates these three.
            test = self._frame.hold(test.text, condition.type)
        with self._repeats.in_branches(kept):
            text = self._with(node, test.text, *map(self.value, branches))
        return sequence(*test.setup, text) if test.setup else text

    def _call(self, node: Node) -> Bounded:
        return self._calls.user(node)

    def _with(self, node: Node, *children: str) -> str:
        """Return the node's text, with these in place of its children."""
        edits = [(child.start, child.end, text) for child, text in zip(node.children, children, strict=True)]
        return splice(self._text, node.start, node.end, edits)

    def _unchecked(self, node: Node) -> str:
        """Return an object as the user wrote it, with checks only on what its indices and pointers read."""
        if node.kind == "name":
            return self._text[node.start : node.end]
        if node.kind != "paren" and not is_selection(node):
            return self.value(node)
        is_whole = [node.kind == "paren" or child.type.kind not in ("pointer", "scalar") for child in node.children]
        pairs = zip(node.children, is_whole, strict=True)
        return self._with(node, *[self._unchecked(child) if whole else self.value(child) for child, whole in pairs])

    def _read(self, node: Node, form: str = "{}") -> str:
        """Rewrite a read, or with a `form` such as `++{}` an increment or a decrement."""
        guarded = self.guards.guard(node)
        if guarded is None:
            place = self._unchecked(node)
            return place if form == "{}" else self._updating(node, place, form.format(f"({place})"))
        setup = [*guarded.setup, *self.guards.tell(guarded)]
        if form == "{}":
            return sequence(*setup, self.guards.load(guarded, node.type))
        setup += self.guards.tell(guarded, writes=True)
        change = self._updating(node, guarded.place, form.format(guarded.place))
        return sequence(*setup, self._frame.either(guarded.condition, change, node.type))

    def _updating(self, target: Node, old: str, text: str) -> str:
        """Put the instruments' `update` hooks before `text`, which changes the target."""
        told = self._frame.hooks.added("update", self._frame, target.bare, old)
        return sequence(*told, text) if told else text

    def _assignment(self, node: Node) -> str:
        (target, source), operator, frame = node.children, node.operator, self._frame
        if self._sets_pointer(node):
            return self.pointers.pointer(node).text
        guarded = self.guards.guard(target.bare) if is_place(frame, target.bare) else None
        if guarded is None:
            text = self._with(node, place := self._unchecked(target), self._divisor(node, self.value(source)))
            return text if operator == "=" else self._updating(target, place, text)
        result = frame.variable(target.type)
        if operator == "=":
            store = self.guards.store(guarded, result)
            first = f"{result} = {self.value(source)}"
            return sequence(first, *guarded.setup, *self.guards.tell(guarded, writes=True, value=result), store, result)
        early, operand = self._early(source)
        fine = frame.declare("bool {};")
        checked = guarded._replace(condition=fine)
        return sequence(
            *early,
            *guarded.setup,
            f"{fine} = {guarded.condition}",
            *self.guards.tell(guarded),
            f"{result} = {self.guards.load(checked, target.type)}",
            self._updating(target, result, f"{result} {operator} {self._divisor(node, operand)}"),
            *self.guards.tell(guarded, writes=True, value=result),
            self.guards.store(checked, result),
            result,
        )

    def _early(self, source: Node) -> Held:
        """Rewrite the right side of `+=` or the like. Compilers run its side effects before they read the left side."""
        effects = [each.kind in ("assign", "call") or each.operator in STEPS for each in source.walk()]
        if not any(effects):
            return Held([], self.value(source))
        product = source.bare
        if product.kind != "binary" or product.operator != "*":
            return self._frame.hold(self.value(source), source.type)
        left, right = (self._frame.hold(self.value(factor), factor.type) for factor in product.children)
        return Held([*left.setup, *right.setup], self._observed(product, f"{left.text} * {right.text}"))

    def _divisor(self, operation: Node, text: str) -> str:
        """Return `text`, the right side of an operation, with a test for zero if the operation divides integers."""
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
