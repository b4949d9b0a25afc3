"""Writes the C that the recorder adds to a kernel: a probe at each value that is read or set, and at each test."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from importlib import resources

from clmagic.instruments.trace.arrays import images_behind
from clmagic.instruments.trace.hooks import listing_of
from clmagic.instruments.values import layout, packing
from clmagic.instruments.values.layout import (
    Copied,
    Logged,
    Passed,
    Previous,
    Probe,
    Recipe,
    RecordedKernel,
    Returned,
    Statement,
    Variable,
)
from clmagic.instruments.values.recipes import Recipes, computed, lanes_of
from clmagic.language.analysis.accesses import find_access
from clmagic.language.analysis.builtins import Kind, builtin, is_barrier
from clmagic.language.analysis.calls import called_back, callees_first, shared_variables, summary_of
from clmagic.language.analysis.syntax import LOOPS, ancestors, assigns, callee, innermost, pointee, variable_named
from clmagic.language.read.parsing import Parsed, Unreadable
from clmagic.language.read.tree import Node, Type
from clmagic.language.rewrite.calls import pointer_parameters
from clmagic.language.rewrite.catalogue import Catalogue
from clmagic.language.rewrite.frame import Frame, address_of, can_name
from clmagic.language.rewrite.hooks import Hooks, Use
from clmagic.language.rewrite.report import Array, CheckedSource
from clmagic.language.rewrite.syntax import sequence

_CONSTANTS = (
    *("OFFSET_BITS", "PROBE_BITS", "MARKS", "SKIPS", "MEMBERS", "GROUP", "WRITERS"),
    *("ARRAYS", "ARRAY_ROW", "MEMBER_ROW", "MARKS_WRITES", "MARKS_ALL"),
)
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_HOLD_STATEMENTS = ("function", "block", "if", "switch", "case", "default", "label", "attributed", *LOOPS)
_VALUES = ("scalar", "vector", "array", "struct", "union", "pointer")
_ATOMICS = {  # This is what each atomic function stores, from the old value and its operands.
    "add": "{0} + {1}", "sub": "{0} - {1}", "inc": "{0} + 1", "dec": "{0} - 1", "and": "{0} & {1}", "or": "{0} | {1}",
    "xor": "{0} ^ {1}", "min": "min({0}, {1})", "max": "max({0}, {1})", "cmpxchg": "{0} == {1} ? {2} : {0}",
    "xchg": "{1}", "exchange": "{1}", "store": "{1}", "init": "{1}",
}  # fmt: skip


class ValueHooks(Hooks):
    """Recipes are made last, in `runtime`, when every probe that they refer to has its number."""

    watches = watches_private = True
    parameters = ("__global ulong *clmagic_values",)
    fields = ("__global ulong *words;", "ulong written;", "uint row, marks, hits;")

    def __init__(self, parsed: Parsed, kernel: Node) -> None:
        self._parsed, self._kernel, self._functions = parsed, kernel, callees_first([kernel])
        if recursive := called_back(self._functions):
            raise Unreadable(f"`{min([function.name for function in recursive])}` calls itself")
        self._numbers: dict[tuple[Node, str, int], int] = {}
        self._probes: dict[int, Probe] = {}
        self._makers: dict[int, Callable[[], Recipe]] = {}
        self._variables: dict[int, Variable] = {}
        self._logged: dict[Node, Recipe] = {}
        self._sampled: set[str] = set()
        self._choices: dict[Node, int] = {}
        self._pending: dict[Node, list[tuple[Use, str]]] = {}  # These accesses wait for a value, with C for the place.
        self._operands: dict[Node, str] = {}  # This has the variable that keeps an operand of a test or an atomic.
        self._recipes = Recipes(self._logged, self._choices, self._variable)

    def begin(self, frame: Frame) -> list[str]:
        self._catalogue = frame.catalogue
        for parameter in pointer_parameters(self._kernel):
            element = pointee(parameter.type)
            array = Variable(parameter.name, element, innermost(element).space, self._kernel.name, True)
            self._variables[frame.catalogue.parameter(parameter)] = array
        for variable in shared_variables(self._kernel):
            self._variable(variable)
        return ["clmagic_values_begin(clmagic, clmagic_values);"]

    def end(self, frame: Frame) -> list[str]:
        return ["clmagic_values_end(clmagic);"]

    def statement(self, frame: Frame, node: Node) -> list[str]:
        """Log only a statement that has no event of its own, or whose first would be in a function that it calls."""
        is_test = node.kind in ("if", "switch", *LOOPS)
        if is_test and (node.kind in LOOPS or node.children[0].value is None):
            return []
        has_events = assigns(node) or node.kind == "declarations" or is_barrier(node)
        if has_events and not any(map(callee, node.walk())):
            return []
        probe = self._probe(node, "statement", operator=node.kind)
        if node.kind == "return" and node.children:
            self._makers[probe] = lambda: self._recipes.converted(node.children[0], frame.survey.function.type)
        return [_log(frame, probe)]

    def declaration(self, frame: Frame, variable: Node) -> list[str]:
        self._catalogue, ctype = frame.catalogue, variable.type
        is_given = variable.kind == "parameter" and frame.as_kernel
        if ctype.space != "private" or ctype.kind not in _VALUES:
            return []
        if is_given and ctype.kind == "pointer" and variable not in frame.survey.changed:
            return []
        place = f"CLMAGIC_PLACE({self._variable(variable)}, 0)"
        if variable.kind == "variable" and not variable.children:
            return [_log(frame, self._probe(variable, "declare", nbytes=ctype.size), place)]
        words = _words(frame, variable.name, ctype, variable)
        probe = self._probe(variable, "write", type=ctype if words else None, nbytes=ctype.size)
        if variable.children:
            self._makers[probe] = lambda: self._recipes.converted(variable.children[0], ctype)
        elif not is_given:
            self._makers[probe] = lambda: self._passed(variable)
        return [_log(frame, probe, place, words)]

    def assignment(self, frame: Frame, node: Node, value: str) -> list[str]:
        self._catalogue, target, ctype = frame.catalogue, node.children[0].bare, node.type
        variable = variable_named(target)
        if target in self._pending:
            ((use, place),) = self._pending.pop(target)
            nbytes = use.nbytes
        elif variable:
            place, nbytes = f"CLMAGIC_PLACE({self._variable(variable)}, 0)", ctype.size
        else:
            return []

        def recipe() -> Recipe:
            if node.operator == "=":
                return self._recipes.converted(node.children[1], ctype)
            return computed(ctype, [(Previous(), ctype), *self._recipes.operands(node.children[1:])])

        if not (lanes := _scattered(target)):
            words = _words(frame, value, ctype, variable)
            probe = self._probe(node, "write", type=ctype if words else None, nbytes=nbytes)
            self._makers[probe], self._logged[node] = recipe, Logged(probe)
            return [_log(frame, probe, place, words)]
        size = pointee(ctype).size
        probes, logs = self._by_lane(frame, node, "write", lanes, place, value)
        for at, probe in enumerate(probes):
            self._makers[probe] = lambda at=at: Copied(((0, size, at * size, recipe()),))  # type: ignore[misc]
        return logs

    def access(self, frame: Frame, use: Use) -> list[str]:
        node, array = use.node, self._image(frame, use) if use.space == "image" else use.array
        place = frame.declare("ulong {};")
        told = [f"{place} = CLMAGIC_PLACE({array}, {use.offset})"]
        if use.space not in ("private", "local"):
            told += _marks(frame, use, place)
        if use.elements:
            probe = self._probe(node, "copy_to" if use.writes else "copy", nbytes=use.nbytes)
            told.append(_log(frame, probe, place, [use.elements, str(use.stride)]))
        elif node.kind == "call":
            self._pending.setdefault(node, []).append((use, place))
        elif use.writes or not find_access(node).writes:
            if use.writes or node.type.kind in ("scalar", "vector"):
                self._pending[node] = [(use, place)]
            elif node.type.kind != "pointer":
                self._logged[node] = Logged(probe := self._probe(node, "read", nbytes=use.nbytes))
                told.append(_log(frame, probe, place))
        return told

    def expression(self, frame: Frame, node: Node, text: str) -> str:
        uses = self._pending.pop(node, [])
        is_collective = builtin(node).kind in (Kind.COLLECTIVE, Kind.SUB_GROUP) and node.type.kind != "void"
        if (uses or callee(node) or is_collective) and can_name(node.type) and node.type.kind != "opaque":
            setup, value = ([text], "(void)0") if node.type.kind == "void" else frame.hold(text, node.type)
            if not uses:
                logs = [self._result(frame, node, value)]
            elif node.kind == "call":
                logs = [log for each in enumerate(uses) for log in self._touched(frame, node, value, *each)]
            else:
                logs = self._read(frame, node, value, *uses[0])
            text = sequence(*setup, *logs, value)
        if _is_kept(node):
            self._operands[node] = frame.variable(_outermost(node).converted)
            return sequence(f"{self._operands[node]} = {text}")
        return text

    def condition(self, frame: Frame, node: Node, text: str) -> str:
        choice, test = node.parent, node.bare
        assert choice
        if choice.kind == "switch":
            setup, way = frame.hold(text, node.type)
            probe = self._probe(node, "test", type=node.type)
            return sequence(*setup, _log(frame, probe, "0", packing.words([(way, node.type)])), way)
        way, kind = frame.declare("bool {};"), "choice" if choice.kind == "conditional" else "test"
        sides = [self._operand(side) for side in test.children] if test.operator in _COMPARISONS else []
        if sides and all(sides):
            ctype = test.children[0].converted
            probe = self._probe(node, kind, type=ctype, operator=test.operator, is_loop=choice.kind in LOOPS)
            words = packing.words([(side, ctype) for side in sides])
        else:
            probe, words = self._probe(node, kind, is_loop=choice.kind in LOOPS), []
        self._choices[choice] = probe
        return sequence(f"{way} = !!({text})", _log(frame, probe, way, words), way)

    def barrier(self, frame: Frame, call: Node, flags: str) -> list[str]:
        return [_log(frame, self._probe(call, "barrier"), "0", ["clmagic->words[clmagic->row + 3]++"])]

    def runtime(self, catalogue: Catalogue) -> list[str]:
        self._probes |= {probe: self._probes[probe]._replace(recipe=make()) for probe, make in self._makers.items()}
        if len(self._probes) >> layout.PROBE_BITS or len(catalogue.arrays) >> layout.ARRAY_BITS:
            raise Unreadable("it has too many statements and variables")
        return [
            *[f"#define CLMAGIC_{name} {getattr(layout, name)}u" for name in _CONSTANTS],
            *(resources.files(__package__) / "values.h").read_text(encoding="utf-8").splitlines(),
        ]

    def table(self, checks: CheckedSource) -> RecordedKernel:
        functions = sorted(self._functions, key=lambda function: function.start)
        named = {node.declaration for node in summary_of(self._kernel).nodes}
        unused = [each.name for each in self._kernel.parameters if each.name and each not in named]
        listings = tuple([listing_of(self._parsed, function) for function in functions])
        has_atomics = any([probe.is_atomic for probe in self._probes.values()])
        facts = tuple(unused), frozenset(self._sampled), has_atomics, len(checks.arrays)
        return RecordedKernel(self._probes, self._variables, listings, *facts)

    def _probe(self, node: Node, kind: str, part: int = 0, **details: object) -> int:
        """Return a probe's number, from 1. It is the same if the rewriter comes to one node twice."""
        number = self._numbers.setdefault((node, kind, part), len(self._numbers) + 1)
        owner = _statement_of(node)
        place = self._parsed.place(owner.name_start if owner.kind == "function" else owner.start)
        statement = Statement(place.file, place.line, place.code, _function_of(node), owner.start)
        self._probes[number] = Probe(kind, statement, **details)  # type: ignore[arg-type]
        return number

    def _variable(self, variable: Node) -> int:
        number = self._catalogue.array(variable)
        space = innermost(variable.type).space
        around = next(outer for outer in ancestors(variable) if outer.kind in ("block", "for", "function", "program"))
        scope = range(around.start if around.kind != "block" else variable.start, around.end)
        self._variables[number] = Variable(variable.name, variable.type, space, _function_of(variable), scope=scope)
        return number

    def _image(self, frame: Frame, use: Use) -> str:
        """Return the number of the kernel's image, which a helper may know by another name."""
        written = frame.catalogue.name_of(use.root)
        names = images_behind(frame.survey.function, written, self._functions)
        if len(names) != 1:
            raise Unreadable(f"`{written}` on line {frame.parsed.place(use.node.start).line} stands for several images")
        number = frame.catalogue.number(Array(name := min(names), "image", parameter=name))
        self._variables[number] = Variable(name, use.root.type, "image", self._kernel.name, True)
        self._sampled |= set() if use.writes or use.node.children[-1].converted.is_integer else {name}
        return str(number)

    def _read(self, frame: Frame, node: Node, value: str, use: Use, place: str) -> list[str]:
        if lanes := _scattered(node):
            return self._by_lane(frame, node, "read", lanes, place, value)[1]
        self._logged[node] = Logged(probe := self._probe(node, "read", type=node.type, nbytes=use.nbytes))
        return [_log(frame, probe, place, packing.words([(value, node.type)]))]

    def _by_lane(
        self, frame: Frame, node: Node, kind: str, lanes: list[int], place: str, value: str
    ) -> tuple[list[int], list[str]]:
        """Log a swizzle whose lanes are out of order, such as `.zx`, as one access for each lane."""
        lane = pointee(node.type)
        probes = [self._probe(node, kind, at, type=lane, nbytes=lane.size, lag=at) for at in range(len(lanes))]
        parts = [(at * lane.size, lane.size, 0, Logged(probe)) for at, probe in enumerate(probes)]
        self._logged[node] = Copied(tuple(parts))
        return probes, [
            _log(frame, probe, f"({place} + {lanes[at] * lane.size})", packing.words([(f"({value}).s{at:x}", lane)]))
            for at, probe in enumerate(probes)
        ]

    def _result(self, frame: Frame, call: Node, value: str) -> str:
        """Log the end of a call of the user's function, or of one that a whole group makes."""
        function, ctype = callee(call), call.type if call.type.kind in _VALUES else None
        probe = self._probe(call, "result" if function else "collective", type=ctype, operator=call.name)
        self._logged[call] = Logged(probe)
        if function:
            returns = [(node, "statement", 0) for node in summary_of(function).nodes if node.kind == "return"]
            self._makers[probe] = lambda: Returned(tuple([self._numbers[key] for key in returns]))
        else:
            self._makers[probe] = lambda: self._recipes.converted(call.children[0], call.type)
        return _log(frame, probe, "0", packing.words([(value, ctype)]) if ctype else [])

    def _touched(self, frame: Frame, call: Node, result: str, part: int, pending: tuple[Use, str]) -> list[str]:
        """Log what a built-in has read or written through a pointer or an image."""
        (use, place), row, logs = pending, builtin(call), []
        converts = use.space == "image" or "half" in call.name
        details = {"nbytes": use.nbytes, "is_atomic": use.is_atomic, "converts": converts}
        stored = call.children[-1 if row.kind is Kind.PIXEL else 0]
        element = stored.type if use.value else pointee(use.root.converted) if use.space != "image" else call.type
        if row.reads and not part:
            self._logged[call] = Logged(probe := self._probe(call, "read", type=call.type, **details))
            logs.append(_log(frame, probe, place, packing.words([(result, call.type)])))
        if not use.writes:
            return logs
        value, operands = use.value, [stored] if use.value else call.children
        if row.kind is Kind.ATOMIC:
            operation = re.sub("^atom(ic)?_(fetch_)?|_explicit$", "", call.name)
            sides = [self._operand(argument) for argument in call.children[1:]]
            form = _ATOMICS.get(operation) if not part and all(sides) else None
            value = form and f"({element.name})({form.format(result, *sides)})"
            element = Type("scalar", element.name, element.size, element.align)
        elif row.kind is Kind.SECOND_RESULT and use.root.bare.operator == "&":
            value = variable.name if (variable := variable_named(use.root.bare.children[0])) else None
        probe = self._probe(call, "write", part, type=element if value else None, **details)
        earlier = [(Previous(), element)] if row.kind is Kind.ATOMIC and row.reads and not row.overwrites else []
        self._makers[probe] = lambda: computed(element, [*earlier, *self._recipes.operands(operands)])
        return [*logs, _log(frame, probe, place, packing.words([(value, element)]) if value else [])]

    def _operand(self, node: Node) -> str:
        """Return C for an operand of a test or an atomic that has been evaluated, or nothing if it was not kept."""
        if node.converted.kind == "scalar" and (node.value is not None or node.bare.kind == "literal"):
            return f"({node.converted.name})({self._parsed.text_of(node)})"
        return self._operands.get(node.bare, "")

    def _passed(self, parameter: Node) -> Recipe:
        function = parameter.parent
        assert function
        position = function.parameters.index(parameter)
        calls = [call for each in self._functions for call in summary_of(each).calls if callee(call) is function]
        ends = [self._numbers.get((call, "result", 0), 0) for call in calls]
        arguments = [self._recipes.converted(call.children[position], parameter.type) for call in calls]
        return Passed(tuple(zip(ends, arguments, strict=True)))


def _log(frame: Frame, probe: int, place: str = "0", words: Sequence[str] = ()) -> str:
    frame.state()
    first, *more = words or ["0"]
    puts = [f"CLMAGIC_PUT({probe}, {place}, ({first}))", *[f"CLMAGIC_PUT(0, 0, ({word}))" for word in more]]
    return f"CLMAGIC_LOG({sequence(*puts)})"


def _marks(frame: Frame, use: Use, place: str) -> list[str]:
    """Return C that tells a survey of an access. One work-item speaks for a group's asynchronous copy."""
    frame.state()
    if use.writes and not (use.is_atomic or use.elements or use.parts):
        return [f"CLMAGIC_MARK_WRITE({use.inside}, {place}, {use.nbytes})"]
    inside = use.inside + " && CLMAGIC_IS_FIRST" * bool(use.elements)
    kinds = [0] * (use.is_atomic and use.writes and builtin(use.node).reads) + [use.writes * (1 + use.is_atomic)]
    return [
        f"CLMAGIC_MARK({inside}, {place} + {offset}, {nbytes}, {use.elements or 1}, {use.stride or 0}, {kind})"
        for kind in kinds
        for offset, nbytes in use.parts or ((0, use.nbytes),)
    ]


def _words(frame: Frame, value: str, ctype: Type, variable: Node | None) -> list[str]:
    """Return C for a value's words. A pointer has one only if it is in a `variable` whose bounds are followed."""
    if ctype.kind != "pointer":
        return packing.words([(value, ctype)])
    if variable is None or not frame.follows(variable):
        return []
    where = f"{frame.state('bounds')}, {frame.shadow(variable)}, {address_of(value, pointee(ctype).space)}"
    bits = packing.POINTER_BITS
    return [f"(ulong)clmagic_whole({where}) << {bits} | (clmagic_offset({where}) & ((1ul << {bits}) - 1))"]


def _scattered(node: Node) -> list[int]:
    """Return the lanes of a swizzle that are out of order or have gaps, counted from the lowest, or else nothing."""
    if node.kind != "swizzle":
        return []
    lanes = lanes_of(node)
    while (node := node.children[0].bare).kind == "swizzle":
        inner = lanes_of(node)
        lanes = [inner[min(lane, len(inner) - 1)] for lane in lanes]
    lanes = [lane - min(lanes) for lane in lanes]
    return [] if lanes == list(range(len(lanes))) else lanes


def _outermost(node: Node) -> Node:
    while node.parent and node.parent.kind == "paren":
        node = node.parent
    return node


def _is_condition(node: Node) -> bool:
    parent = node.parent
    if parent is None or parent.kind not in ("if", "switch", "conditional", *LOOPS):
        return False
    return node is parent.children[parent.kind in ("for", "do")]


def _is_kept(node: Node) -> bool:
    """Return whether this is a number that is one side of a test, or an operand of an atomic function."""
    outer = _outermost(node)
    user = outer.parent
    if user is None or outer.converted.kind != "scalar":
        return False
    return builtin(user).kind is Kind.ATOMIC or (user.operator in _COMPARISONS and _is_condition(_outermost(user)))


def _statement_of(node: Node) -> Node:
    """Return the statement that a node is part of. The parts of a loop's head belong to the loop."""
    while node.parent and node.parent.kind not in _HOLD_STATEMENTS:
        node = node.parent
    parent = node.parent
    assert parent
    is_in_head = _is_condition(node) or (parent.kind == "for" and node is not parent.children[-1])
    return parent if parent.kind == "function" or (is_in_head and parent.kind != "do") else node


def _function_of(node: Node) -> str:
    return next((outer.name for outer in ancestors(node) if outer.kind == "function"), "")
