"""The abstract value of each kind of expression."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from clmagic.language.analysis.accesses import is_part
from clmagic.language.analysis.flow import operators
from clmagic.language.analysis.flow.builtins import call_builtin
from clmagic.language.analysis.flow.machine import Machine, TooHard
from clmagic.language.analysis.flow.memory import Location, used_bytes
from clmagic.language.analysis.flow.values import (
    COMPARED,
    DATA,
    DIVERGENT,
    NOTHING,
    VARYING,
    FlowValue,
    control,
    widened,
)
from clmagic.language.analysis.intervals import OPPOSITE
from clmagic.language.analysis.syntax import callee
from clmagic.language.read.tree import VOID, Node, Type

_LANES = {name: lane for names in ("xyzw", "rgba") for lane, name in enumerate(names)}
_LANES |= {f"s{lane:x}": lane for lane in range(16)}
_ONE = FlowValue(0, 0, 0, 1)


class Evaluator:
    """Evaluates expressions on a machine. `call` runs a function of the program's own, and `block` a `({ ... })`."""

    def __init__(
        self,
        machine: Machine,
        call: Callable[[Node, Sequence[FlowValue]], FlowValue],
        block: Callable[[Node], FlowValue],
    ) -> None:
        self._machine, self._call_function, self._run_block = machine, call, block
        self._by_kind: dict[str, Callable[[Node], FlowValue]] = {
            "name": self._name, "subscript": self._read, "member": self._read, "swizzle": self._read,
            "paren": lambda node: self.evaluate(node.children[0]), "cast": self._cast, "unary": self._unary,
            "binary": self._binary, "assign": self._assign, "conditional": self._conditional, "call": self._call,
            "string": lambda node: self._spill(node, NOTHING).address, "compound": self._compound,
            "list": self._parts, "literal": self._parts, "sizeof": self._parts, "other": self._other,
        }  # fmt: skip

    def evaluate(self, node: Node) -> FlowValue:
        self._machine.budget -= 1
        if node.value is not None:
            value = FlowValue(0, 0, 0, node.value)
        elif node.kind in self._by_kind:
            value = self._by_kind[node.kind](node)
        else:  # This is a statement inside an expression.
            raise TooHard
        if node.type.kind in ("pointer", "array", "image"):
            self._machine.targets[node] = self._machine.targets.get(node, 0) | value.targets
        return (
            value if node.converted is node.type else operators.convert(self._machine, value, node.type, node.converted)
        )

    def _name(self, node: Node) -> FlowValue:
        machine, variable = self._machine, node.declaration
        if variable is None or variable.kind == "function":
            return NOTHING
        if machine.has_address(variable):
            return self._read(node)
        value = machine.state.variables.get(variable)
        if value is None:  # It is a sampler at file scope, or a variable whose declaration was jumped over.
            is_fixed = variable.type.kind == "sampler"
            return (
                NOTHING
                if is_fixed
                else FlowValue(DATA | VARYING, machine.memory.anywhere() * (variable.type.kind == "pointer"))
            )
        if value.symbol is None:
            value = machine.state.variables[variable] = FlowValue(value.sources, value.targets, machine.symbols.fresh())
        return value

    def _is_in_memory(self, node: Node) -> bool:
        while is_part(node):
            node = node.children[0]
        if node.kind == "name":
            return node.declaration is not None and self._machine.has_address(node.declaration)
        return node.kind == "subscript" or node.operator == "->" or (node.kind == "unary" and node.operator == "*")

    def _read(self, node: Node) -> FlowValue:
        if self._is_in_memory(node):
            location = self._locate(node)
            return location.address if node.type.kind == "array" else self._machine.load(location, node.type)
        whole = self.evaluate(node.children[0]).without_symbol
        if node.kind == "subscript":
            self._machine.depend_on(lane := self.evaluate(node.children[1]))
            whole = whole.depending_on(lane.sources)
        return self._spill(node, whole).address if node.type.kind == "array" else whole

    def _spill(self, node: Node, value: FlowValue) -> Location:
        """Give an address to a temporary value."""
        return Location(self._machine.memory.declare(node, value).start, used_bytes(node.type))

    def _locate(self, node: Node) -> Location:
        machine, node, size = self._machine, node.bare, used_bytes(node.type)
        if not self._is_in_memory(node):
            value = self.evaluate(node)
            return Location(value, size) if node.type.kind == "array" else self._spill(node, value)
        if node.kind == "name" and node.declaration:
            return Location(machine.memory.region(node.declaration, node.declaration.type).start, size)
        first = node.children[0]
        if node.kind == "unary":
            return Location(machine.follow(self.evaluate(first), node.type, node), size)
        if node.kind == "subscript" and not is_part(node):
            pointer, index = self.evaluate(first), self.evaluate(node.children[1])
            if first.converted.kind != "pointer":
                pointer, index = index, pointer
            return Location(machine.follow(machine.moved(pointer, index, node.type.size), node.type, node), size)
        if node.operator == "->":
            owner = first.converted.element or VOID
            outer = Location(machine.follow(self.evaluate(first), owner, node), used_bytes(owner))
        else:
            owner, outer = first.type, self._locate(first)
        if node.kind == "subscript":
            index = self.evaluate(node.children[1])
            machine.depend_on(index)
            lane = machine.moved(outer.address, index, size)
            return (
                Location(lane, size)
                if outer.whole
                else outer._replace(address=outer.address.depending_on(lane.sources))
            )
        offset = _offset(owner, node)
        if offset is None or not outer.whole:
            return outer._replace(whole=False)
        return Location(outer.address._replace(offset=outer.address.offset + offset), size)

    def _update(self, node: Node, operator: str, operand: FlowValue, operand_type: Type) -> tuple[FlowValue, FlowValue]:
        """Carry out an assignment, `++` or `--`. Gives the values before and after."""
        machine, target = self._machine, node.children[0].bare
        location = None if target.kind == "name" and not self._is_in_memory(target) else self._locate(target)
        old, new = NOTHING, operand
        if operator:
            old = machine.load(location, target.type) if location else self._name(target)
            new = operators.binary(machine, operator, old, operand, target.type, operand_type)
            new = new if target.type.kind == "pointer" else new.without_symbol
        if location:
            machine.store(location, new, node, updates=bool(operator))
        elif target.declaration:
            machine.effects += 1
            machine.assign(target.declaration, new)
        return old, new

    def _assign(self, node: Node) -> FlowValue:
        right = node.children[1]
        return self._update(node, node.operator[:-1], self.evaluate(right), right.converted)[1]

    def _unary(self, node: Node) -> FlowValue:
        operator, operand = node.operator, node.children[0]
        if operator == "*":
            return self._read(node)
        if operator == "&":
            return self._locate(operand).address
        if operator.endswith(("++", "--")):
            old, new = self._update(node, operator[-1], _ONE, VOID)
            return old if operator.startswith("post") else new
        return operators.unary(self._machine, operator, self.evaluate(operand), node.type)

    def _binary(self, node: Node) -> FlowValue:
        first, second = node.children
        left = self.evaluate(first)
        if node.operator in ("&&", "||"):
            arms = (second, None) if node.operator == "&&" else (None, second)
            return FlowValue(left.sources | self._either(first, left, *arms).sources)
        right = self.evaluate(second)
        if node.operator == ",":
            return right
        machine = self._machine
        value = operators.binary(machine, node.operator, left, right, first.converted, second.converted)
        if node.operator not in OPPOSITE:
            return value
        symbol = machine.counted.get(node) or machine.symbols.of(
            node.operator, first.converted.name, *left[2:], *right[2:]
        )
        return value._replace(sources=machine.tested(node, value.sources, symbol))

    def _conditional(self, node: Node) -> FlowValue:
        first, then, otherwise = node.children
        if first.value is not None:
            return self.evaluate(then if first.value else otherwise)
        condition = self.evaluate(first)
        return self._either(first, condition, then, otherwise).depending_on(widened(condition.sources) & ~COMPARED)

    def _either(self, test: Node, condition: FlowValue, then: Node | None, otherwise: Node | None) -> FlowValue:
        """The value of one of two expressions. The choice counts as a branch only if one of them has an effect."""
        machine = self._machine
        machine.note_test(test, condition)
        effects, outer, cause = machine.effects, machine.control, machine.cause
        machine.spend(len(machine.state.variables) // 8)
        other, values = machine.state.copy(), []
        for outcome, arm in ((True, then), (False, otherwise)):
            if arm:
                guard = control(condition.sources, outcome)
                machine.control, machine.cause = outer | guard, test if guard & DIVERGENT else cause
                values.append(self.evaluate(arm))
            machine.state, other = other, machine.state
        machine.state.absorb(other)
        machine.control, machine.cause = outer, cause
        if machine.effects != effects:
            machine.branch_on(condition)
        return values[0].join(values[-1])

    def _cast(self, node: Node) -> FlowValue:
        operand = node.children[0]
        return operators.convert(self._machine, self.evaluate(operand), operand.converted, node.type)

    def _call(self, node: Node) -> FlowValue:
        machine = self._machine
        arguments = [self.evaluate(child) for child in node.children]
        if function := callee(node):
            machine.effects += 1
            return self._call_function(function, arguments)
        return call_builtin(machine, node, arguments)

    def _parts(self, node: Node) -> FlowValue:
        sources = targets = 0
        for child in node.children:
            part = self.evaluate(child)
            sources, targets = sources | widened(part.sources), targets | part.targets
        return FlowValue(sources, targets)

    def _compound(self, node: Node) -> FlowValue:
        value = self._parts(node)
        return self._spill(node, value).address if node.type.kind == "array" else value

    def _other(self, node: Node) -> FlowValue:
        """A designated initialiser only passes values on. Of anything else, such as `a ?: b`, little is known."""
        if node.parent and node.parent.kind in ("list", "compound") and node.type.kind == "void":
            return self._parts(node)
        if [child.kind for child in node.children] == ["block"]:
            return self._run_block(node.children[0])
        if node.children:
            raise TooHard
        return NOTHING


def _offset(owner: Type, part: Node) -> int | None:
    """The offset of a field or a single lane. It is None for several lanes."""
    if part.kind == "swizzle":
        lane = _LANES.get(part.name.lower())
        return None if lane is None else lane * part.type.size
    for field in owner.fields:
        if field.name == part.name:
            return field.offset
        if not field.name and (inner := _offset(field.type, part)) is not None:
            return field.offset + inner
    return None
