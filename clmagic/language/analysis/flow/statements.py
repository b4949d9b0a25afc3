"""Runs statements and functions along every path at once, and loops until nothing more changes."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from clmagic.language.analysis.calls import callees_first, shared_variables, summary_of
from clmagic.language.analysis.counters import find_counter
from clmagic.language.analysis.flow.expressions import Evaluator
from clmagic.language.analysis.flow.machine import EXITS, Machine, TooHard
from clmagic.language.analysis.flow.values import (
    DATA,
    DIVERGENT,
    FIRST_PARAMETER,
    NOTHING,
    ROUNDED,
    VARYING,
    FlowValue,
    State,
    control,
    maybe_uniform,
    widened,
)
from clmagic.language.read.parsing import room_to_recurse
from clmagic.language.read.tree import Node

_STEPS, _STEPS_PER_NODE = 50_000, 100  # A kernel that needs more steps than this is not followed.
_EXACT_CALLS = 16  # Later calls of one function forget their arguments' symbols, so that results can be reused.


@dataclass
class _Call:
    """One call of a function. `jumps` has the states that left by each exit, or for each label by name."""

    result: FlowValue | None = None
    jumps: dict[str, State] = field(default_factory=lambda: {"return": State()})
    taken: Counter[str] = field(default_factory=Counter)  # This counts how often each exit has been run.
    labels_changed: bool = False
    switch: tuple[State, list[Node]] | None = None  # The current `switch` began in this state, and has this `default`.
    loop_heads: dict[Node, dict[Node | str, FlowValue]] = field(default_factory=dict)  # Each loop changed these.


@functools.lru_cache(maxsize=2)
def run_kernel(kernel: Node, uniform: frozenset[Node] = frozenset()) -> Machine | None:
    """The machine after the kernel has run, which callers share and must not change. None if it is too hard to follow.

    The comparisons in `uniform` are taken to be the same for all work-items of a group.
    """
    summaries = [summary_of(function) for function in callees_first([kernel])]
    in_memory = {variable for summary in summaries for variable in summary.in_memory}
    machine = Machine(in_memory, _STEPS + _STEPS_PER_NODE * sum(len(summary.nodes) for summary in summaries), uniform)
    try:
        with room_to_recurse():
            _run_until_stable(machine, kernel)
    except (TooHard, RecursionError):
        return None
    return machine


def _run_until_stable(machine: Machine, kernel: Node) -> None:
    """Run the kernel until memory holds nothing new. Parameter number n is the source FIRST_PARAMETER << n."""
    global_id = FlowValue(symbol=machine.symbols.of("get_global_id", 0))
    arguments = []
    for number, parameter in enumerate(kernel.parameters):
        ctype = parameter.type
        if ctype.kind in ("pointer", "image"):
            # The region gets a node of its own, since the parameter itself is a variable, and may have an address.
            region = machine.memory.region(
                Node("argument", 0, 0, name=parameter.name, declaration=parameter), ctype.element or ctype
            )
            region.is_argument = True
            region.own_element = machine.moved(region.start, global_id, region.type.size).symbol
            arguments.append(region.start)
        else:
            arguments.append(FlowValue(FIRST_PARAMETER << number, 0, machine.symbols.of("parameter", parameter.name)))
    for variable in shared_variables(kernel):  # A pointer of unknown origin may lead into any of these.
        machine.memory.region(variable, variable.type)
    while True:
        machine.memory.start_again()
        machine.has_diverged = False
        machine.state = State(dict.fromkeys(EXITS, NOTHING), {}, live=True)
        _Statements(machine).call(kernel, arguments)
        if not machine.memory.stale:
            return


class _Statements:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._evaluate = Evaluator(machine, self.call, self._block_value).evaluate
        self._frame = _Call()
        self._active: set[Node] = set()
        self._calls: Counter[Node] = Counter()
        self._results: dict[tuple[object, ...], FlowValue] = {}
        self._compound: dict[str, Callable[[Node], None]] = {
            "block": self._block, "declarations": self._each, "attributed": self._each, "if": self._if,
            "for": self._loop, "while": self._loop, "do": self._loop, "switch": self._switch, "case": self._case,
            "default": self._case, "label": self._label,
        }  # fmt: skip

    def call(self, function: Node, arguments: Sequence[FlowValue]) -> FlowValue:
        if function in self._active:
            raise TooHard
        self._calls[function] += 1
        if self._calls[function] <= _EXACT_CALLS:
            return self._enter(function, arguments)
        arguments = [argument.without_symbol for argument in arguments]
        key = (function, self._machine.running, *arguments)
        if key not in self._results:
            state = self._machine.state
            stored, state.stored = state.stored, {}
            self._results[key] = self._enter(function, arguments).without_symbol
            state.stored = stored
        return self._results[key]

    def _enter(self, function: Node, arguments: Sequence[FlowValue]) -> FlowValue:
        machine, caller = self._machine, self._frame
        outer = machine.control, machine.cause, machine.exit_causes, machine.state, machine.parted
        self._fold_exits()
        machine.control &= ~VARYING  # Within a function, uniform means equal for all who made the call.
        machine.exit_causes, machine.parted = {}, frozenset()
        machine.depth += 1
        self._frame = frame = _Call()
        self._active.add(function)
        again = True
        while again:  # Only a `goto` makes this run more than once.
            frame.labels_changed, parted = False, machine.parted
            machine.state = State(dict.fromkeys(EXITS, NOTHING), outer[3].stored.copy(), live=True)
            for parameter, argument in zip(function.parameters, arguments, strict=False):
                self._declare(parameter, argument)
            self._run(function.children[-1])
            again = frame.labels_changed or "goto" in machine.parted - parted
        if machine.state.live and function.type.kind != "void":  # It can end without a `return`.
            frame.result = (frame.result or NOTHING).join(FlowValue(DATA))
        machine.state.absorb(frame.jumps["return"])
        if machine.state.live:
            outer[3].stored = machine.state.stored
        self._active.remove(function)
        machine.depth -= 1
        machine.control, machine.cause, machine.exit_causes, machine.state, machine.parted = outer
        self._frame = caller
        return frame.result or NOTHING

    def _fold_exits(self) -> None:
        """Move the control dependence of earlier exits into `control`, before a function or loop with its own exits."""
        machine = self._machine
        if machine.state.live:
            machine.control, machine.cause = machine.running, machine.divergence()

    def _run(self, node: Node) -> None:
        machine, kind = self._machine, node.kind
        machine.spend(1)
        if kind in self._compound:  # It runs even where it cannot be reached, since a label inside it may be.
            self._compound[kind](node)
        elif not machine.state.live or kind in ("empty", "typedef", "record", "enum", "function"):
            pass
        elif kind == "variable":
            self._declare(node, None)
            if node.children:
                self._declare(node, self._evaluate(node.children[0]))
        elif kind in (*EXITS, "goto"):
            self._jump(node)
        else:
            self._evaluate(node)

    def _declare(self, variable: Node, initial: FlowValue | None) -> None:
        machine = self._machine
        if machine.has_address(variable):
            is_string = variable.type.kind == "array" and variable.children and variable.children[0].kind == "string"
            machine.memory.declare(variable, NOTHING if is_string else initial)
        else:
            machine.assign(variable, FlowValue(DATA | VARYING) if initial is None else initial)

    def _each(self, node: Node) -> None:
        for child in node.children:
            self._run(child)

    def _block(self, node: Node) -> None:
        self._each(node)
        self._forget_variables(node)

    def _block_value(self, block: Node) -> FlowValue:
        """Run a statement expression. One with a jump in it is too hard, since an expression cannot be left."""
        if any(node.kind in (*EXITS, "goto", "label", "case", "default") for node in block.walk()):
            raise TooHard
        self._machine.effects += 1
        has_value = block.parent is not None and block.parent.type.kind != "void"
        for child in block.children[: -1 if has_value else None]:
            self._run(child)
        if not self._machine.state.live:
            raise TooHard
        value = self._evaluate(block.children[-1]) if has_value else NOTHING
        self._forget_variables(block)
        return value

    def _forget_variables(self, block: Node) -> None:
        for child in block.children:
            if child.kind == "declarations":
                for variable in child.children:
                    self._machine.state.variables.pop(variable, None)

    def _jump(self, node: Node) -> None:
        machine, frame = self._machine, self._frame
        if node.children:
            value = self._evaluate(node.children[0]).depending_on(machine.running)
            frame.result = value if frame.result is None else value.join(frame.result)
        if machine.running & VARYING:
            machine.parted |= {node.kind}
        target = f"{node.name}:" if node.kind == "goto" else node.kind
        changed = self._merge(frame.jumps.setdefault(target, State()), machine.state)
        frame.labels_changed |= changed and node.kind == "goto"
        frame.taken[node.kind] += 1
        machine.state = State()

    def _label(self, node: Node) -> None:
        self._merge(self._machine.state, self._frame.jumps.get(f"{node.name}:", State()))
        self._each(node)

    def _merge(self, into: State, other: State) -> bool:
        self._machine.spend(len(other.variables) // 8)
        return into.absorb(other)

    def _test(self, node: Node) -> int:
        """The sources of a branch's condition."""
        if not self._machine.state.live or node.kind == "empty":
            return 0
        condition = self._evaluate(node)
        self._machine.note_test(node, condition)
        self._machine.branch_on(condition)
        return condition.sources

    def _guarded(self, node: Node, test: Node, guard: int) -> list[str]:
        """Run a statement that only some may run. Gives the kinds of exit that were taken in it."""
        machine, taken = self._machine, self._frame.taken
        outer, cause, before = machine.control, machine.cause, taken.copy()
        machine.control, machine.cause = outer | guard, test if guard & DIVERGENT else cause
        self._run(node)
        machine.control, machine.cause = outer, cause
        return [kind for kind, count in taken.items() if count != before[kind]]

    def _note_exits(self, kinds: Sequence[str], test: Node, remaining: int) -> None:
        """Note that only the `remaining` work-items go on, as the others may have left by these exits."""
        machine = self._machine
        for kind in kinds if machine.state.live and remaining else ():
            kind, sources = ("return", maybe_uniform(remaining)) if kind == "goto" else (kind, remaining)
            if sources & DIVERGENT and not machine.state.variables[kind].sources & DIVERGENT:
                machine.exit_causes[kind] = test
            machine.state.variables[kind] = machine.state.variables[kind].depending_on(sources)

    def _if(self, node: Node) -> None:
        machine, (test, *arms) = self._machine, node.children
        condition = self._test(test)
        other, exits = machine.state.copy(), []
        for outcome, arm in zip((True, False), [*arms, None], strict=False):
            if test.value is not None and bool(test.value) != outcome:
                machine.state = State()
            exits.append(self._guarded(arm, test, control(condition, outcome)) if arm else [])
            machine.state, other = other, machine.state
        self._merge(machine.state, other)
        self._note_exits(exits[0], test, control(condition, False))
        self._note_exits(exits[1], test, control(condition, True))

    def _breakable(self, kinds: Sequence[str], run: Callable[[], None]) -> None:
        """Run a loop or a `switch`, which is where these exits lead."""
        machine, frame = self._machine, self._frame
        outer, parted = (machine.control, machine.cause), machine.parted
        saved = [
            (frame.jumps.get(kind, State()), frame.taken[kind], machine.state.variables.get(kind)) for kind in kinds
        ]
        self._fold_exits()
        for kind in kinds:
            frame.jumps[kind], machine.state.variables[kind] = State(), NOTHING
        run()
        self._merge(machine.state, frame.jumps["break"])
        for kind, (jumps, count, left) in zip(kinds, saved, strict=True):
            frame.jumps[kind], frame.taken[kind], machine.state.variables[kind] = jumps, count, left or NOTHING
        machine.parted = parted | machine.parted - {*kinds}
        machine.control, machine.cause = outer

    def _loop(self, node: Node) -> None:
        if node.kind == "for":
            self._run(node.children[0])
            self._machine.counted[node.children[1].bare] = self._trips(node)
        self._breakable(("break", "continue"), lambda: self._iterate(node))
        if node.kind == "for":
            for variable in node.children[0].children:
                self._machine.state.variables.pop(variable, None)

    def _trips(self, loop: Node) -> int | None:
        """The symbol of the number of iterations of a loop such as `for (j = first; j < end; j += step)`."""
        machine = self._machine
        counter = find_counter(loop, machine.in_memory) if machine.state.live else None
        if not counter or not counter.is_linear:
            return None
        first, end = self._evaluate(counter.use), self._evaluate(counter.end)
        step = self._evaluate(counter.step) if counter.step else FlowValue(0, 0, 0, 1)
        return machine.symbols.of(
            f"trips{counter.comparison}", counter.variable.type.name, *first[2:], *end[2:], *step[2:]
        )

    def _iterate(self, node: Node) -> None:
        machine, frame = self._machine, self._frame
        test = node.children[0 if node.kind == "while" else 1]
        body = node.children[0 if node.kind == "do" else -1]
        entry, head = machine.state.variables, machine.state.copy()
        for variable, value in frame.loop_heads.get(node, {}).items():  # This spares inner loops a fresh start.
            if variable in entry:
                head.variables[variable] = value.join(entry[variable])
        returns = frame.taken["return"]
        while True:
            machine.state, parted = head.copy(), machine.parted
            if node.kind != "do":
                after, staying = self._leave_unless(test)
            self._run(body)
            self._merge(machine.state, frame.jumps["continue"])
            frame.jumps["continue"], machine.state.variables["continue"] = State(), NOTHING
            if node.kind == "for":
                self._run(node.children[2])
            elif node.kind == "do":
                after, staying = self._leave_unless(test)
            if not self._merge(head, machine.state) and machine.parted == parted:
                break
        frame.loop_heads[node] = {name: value for name, value in head.variables.items() if entry.get(name) != value}
        machine.state = after
        if frame.taken["return"] != returns:
            self._note_exits(["return"], test, staying)

    def _leave_unless(self, test: Node) -> tuple[State, int]:
        """Run a loop's test. Gives the state of the work-items that leave, and the control dependence of the rest."""
        machine = self._machine
        condition = self._test(test)
        staying = control(maybe_uniform(condition) if condition & ROUNDED or _strides_evenly(test) else condition, True)
        after = State() if test.kind == "empty" or test.value else machine.state.copy()
        self._note_exits(["break"], test, staying)
        if test.value == 0:
            machine.state = State()
        return after, staying

    def _switch(self, node: Node) -> None:
        machine, frame, (test, body) = self._machine, self._frame, node.children
        guard, exits = control(widened(self._test(test)), True), []

        def run() -> None:
            outer, entry, defaults = frame.switch, machine.state, list[Node]()
            frame.switch, machine.state = (entry, defaults), State()
            exits.extend(self._guarded(body, test, guard))
            if not defaults:
                self._merge(machine.state, entry)
            frame.switch = outer

        self._breakable(("break",), run)
        self._note_exits([kind for kind in exits if kind != "break"], test, guard)

    def _case(self, node: Node) -> None:
        if self._frame.switch:
            entry, defaults = self._frame.switch
            self._merge(self._machine.state, entry)
            defaults += [node] * (node.kind == "default")
        self._run(node.children[-1])


def _strides_evenly(test: Node) -> bool:
    """Whether the loop is like `for (i = lid; i < 256; i += 64)`, which may run as often for every work-item."""
    if not test.parent or test.parent.kind != "for" or test.operator != "<":
        return False
    bound, step = test.children[1].value, test.parent.children[2]
    if bound is None or step.operator != "+=":
        return False
    stride = step.children[1].value
    return stride is None or (stride > 1 and bound % stride == 0)
