"""Rewrites the jumps of a function with barriers into forms that PoCL compiles correctly. Both builds use it.

PoCL runs a group as loops over its work-items, from one barrier to the next. It goes wrong at a *join*, where a path
that met a barrier joins one that did not: at the end of an `if` with a barrier, and at each label and the end of such
a `switch`. Two rewrites prevent that.

- A switch with a barrier becomes tests and gotos. Its value is kept in a volatile variable, so that the compiler
  cannot turn the tests back into a switch. A switch with a single label stays around the body, for `break` to leave.
- A `break`, `continue` or `return` that only some work-items may take must not leap over a join. It sets a flag
  instead, goes through each join on its way, and takes effect after the last.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator

from clmagic.language.analysis.syntax import LOOPS, ancestors
from clmagic.language.read.tree import Node

GATHER = "CLMAGIC_GATHER;"  # This statement makes the paths that reach it join there, and not later.
_TARGETS = {"break": (*LOOPS, "switch"), "continue": LOOPS, "goto": ("function",), "return": ("function",)}
_CASES = ("case", "default")


def target_of(node: Node) -> Node | None:
    """Return the loop, switch or function that this node jumps within or out of. It is None if the node is no jump."""
    return _enclosing(node, _TARGETS[node.kind]) if node.kind in _TARGETS else None


class Joins:
    """Gives the C to put around one function's statements, and in place of its jumps.

    `with_barrier` are the function's nodes that can reach a barrier. `leave` is the statement that ends the function
    once its result has been stored.
    """

    def __init__(self, text: str, function: Node, with_barrier: Collection[Node], leave: str) -> None:
        self._text, self._with_barrier, self._leave = text, with_barrier, leave
        self._routes: dict[Node, list[Node]] = {}  # This has the joins that each jump goes through, in order.
        for jump in function.walk():
            if jump.kind in ("break", "continue", "return") and (route := list(self._joins_on_the_way(jump))):
                self._routes[jump] = route
        self._passing: dict[Node, list[Node]] = defaultdict(list)  # This has the jumps that go through each join.
        for jump, route in self._routes.items():
            for join in route:
                self._passing[join].append(jump)
        self.declarations = [f"volatile bool {_flag(jump)} = false;" for jump in self._routes]

    def _joins_on_the_way(self, jump: Node) -> Iterator[Node]:
        """Yield the joins that a jump would leap over, in order. A branch stands for the join at the end of its `if`.

        A jump that the whole group takes may leap, and has none.
        """
        target = target_of(jump)
        may_differ = any(jump.start < route[-1].end for route in self._routes.values())  # Some may be on their way.
        for inner, outer in itertools.pairwise([jump, *ancestors(jump)]):
            if outer not in self._with_barrier:
                may_differ |= outer.kind in ("if", "switch", *LOOPS)
            elif may_differ and outer.kind == "if" and inner is not outer.children[0]:
                yield inner
            elif may_differ and outer.kind == "switch":
                later = [case for case in _cases(outer) if case.start > jump.start]
                yield from [case for case in later if _enclosing(case, _TARGETS["break"]) is outer]
                yield from [outer] * (outer is not target)
            if outer is target:
                return

    def detour(self, jump: Node) -> str:
        """Return what takes the place of a jump, or an empty string if it can stay.

        A `return` must store its result first.
        """
        if jump not in self._routes:
            return ""
        return f"{{ {_flag(jump)} = true; goto {_arrival(jump, self._routes[jump][0])}; }}"

    def arrivals(self, join: Node) -> str:
        """Return the labels that go just before a join. For a branch of an `if`, they go at its end."""
        return "".join([f"{_arrival(jump, join)}: {GATHER} " for jump in self._passing[join]])

    def departures(self, *joins: Node) -> str:
        """Return the statements that go just after a join, and send each jump on. For an `if`, give its branches."""
        onward = []
        for join in joins:
            for jump in self._passing[join]:
                route = self._routes[jump]
                if join is not route[-1]:
                    action = f"{GATHER} goto {_arrival(jump, route[route.index(join) + 1])};"
                else:
                    action = f"{_flag(jump)} = false; {self._leave if jump.kind == 'return' else jump.kind + ';'}"
                onward.append(f" if ({_flag(jump)}) {{ {action} }}")
        return "".join(onward)

    def is_rewritten(self, node: Node) -> bool:
        """Return whether this is a switch that has a barrier, or one of its labels."""
        switch = _enclosing(node, ("switch",)) if node.kind in _CASES else node
        return switch.kind == "switch" and switch in self._with_barrier

    def around_switch(self, switch: Node) -> tuple[str, str, str]:
        """Return the C that goes before the switch's value, between that and its body, and after the body."""
        value, ctype = f"clmagic_switch_{switch.start}", switch.children[0].converted.name
        tests, otherwise = [], "break;"
        for case in _cases(switch):
            # `default` has no bounds, and GNU C's `case 1 ... 3` has two.
            if bounds := [f"({ctype})({self._text[each.start : each.end]})" for each in case.children[:-1]]:
                tests.append(f"if (({value} >= {bounds[0]}) & ({value} <= {bounds[-1]})) goto {_label(case)};")
            else:
                otherwise = f"goto {_label(case)};"
        return (
            f"{{ volatile {ctype} {value} = (",
            f"); switch (0) {{ default: {' '.join([*tests, GATHER, otherwise])}\n",
            f" {self.arrivals(switch)}{GATHER} }} {GATHER}{self.departures(switch)} }}",
        )

    def around_case(self, case: Node) -> tuple[str, str]:
        """Return the C that goes before and after the statement of a `case` or `default`, in place of its label."""
        return f"{{ {self.arrivals(case)}{GATHER} {_label(case)}: {GATHER}{self.departures(case)}\n", " }"


def _enclosing(node: Node, kinds: Collection[str]) -> Node:
    return next(each for each in ancestors(node) if each.kind in kinds)


def _cases(switch: Node) -> list[Node]:
    return [node for node in switch.walk() if node.kind in _CASES and _enclosing(node, ("switch",)) is switch]


def _label(case: Node) -> str:
    return f"clmagic_case_{case.start}"


def _flag(jump: Node) -> str:
    return f"clmagic_jumps_{jump.start}"


def _arrival(jump: Node, join: Node) -> str:
    return f"clmagic_jump_{jump.start}_at_{join.kind}_{join.start}"
