"""From a parsed program to the facts about it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Set

from clmagic.compiler.diagnostics import Diagnostic
from clmagic.language import warnings
from clmagic.language.calls import CallGraph, changed_structs, is_private_array, is_word_array
from clmagic.language.facts import Formula, KernelFacts, Position, ProgramFacts
from clmagic.language.flow.formulas import formula_of
from clmagic.language.flow.grids import width_of
from clmagic.language.flow.machine import Machine, TooHard
from clmagic.language.flow.statements import run_kernel
from clmagic.language.flow.values import DATA, FIRST_PARAMETER
from clmagic.language.layouts import Layouts
from clmagic.language.parsing import Parsed, room_to_recurse
from clmagic.language.tree import Node

_STEPS, _STEPS_PER_NODE = 50_000, 100  # a kernel that needs more to follow gets the safe-side facts
_MOST_RERUNS = 24  # to find the tests that a barrier depends on. It is taken to depend on any later ones.


def analyse(parsed: Parsed) -> ProgramFacts:
    graph, layouts = CallGraph(parsed.functions), Layouts(parsed.tree)
    indices = [index for function in graph.functions.values() for index in function.comma_indices]
    found = [*warnings.unset_variables(parsed), *warnings.comma_indices(parsed, indices)]
    kernels = {}
    for name, kernel in parsed.kernels.items():
        reachable = graph.reachable([kernel])
        facts = _from_declarations(parsed, kernel, reachable, graph, layouts)
        if machine := _run(kernel, reachable, graph):
            facts = _with_flow(facts, machine, parsed)
            barriers = warnings.divergent_barriers(parsed, machine)
            tests = _barrier_tests(machine, functools.partial(_run, kernel, reachable, graph))
            certain = {warning for barrier, warning in barriers.items() if barrier not in tests}
            by_warning: dict[Diagnostic, tuple[Formula, ...]] = {}
            for barrier in tests:  # A macro may put several at one place.
                if (warning := barriers[barrier]) not in certain:
                    by_warning[warning] = (*by_warning.get(warning, ()), *tests[barrier])
            divergent = tuple(dict.fromkeys(sorted(barriers.values(), key=_position)))
            facts = dataclasses.replace(facts, divergent_barriers=divergent, barrier_tests=by_warning)
            found += [
                *[each for each in divergent if each in certain],
                *warnings.shared_writes(parsed, machine, "local"),
            ]
        kernels[name] = dataclasses.replace(facts, place=parsed.place(kernel.name_start).diagnostic("warning", ""))
    return ProgramFacts(kernels, layouts.types, _in_order(found))


def _in_order(found: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """One for each place, however many kernels reach it."""
    by_place = {_position(each): each for each in found}
    return tuple(by_place[place] for place in sorted(by_place))


def _position(diagnostic: Diagnostic) -> tuple[str, int, int]:
    return diagnostic.file or "", diagnostic.line or 0, diagnostic.column or 0


def _barrier_tests(machine: Machine, run: Callable[[Set[Node]], Machine | None]) -> dict[Node, list[Formula]]:
    """For each barrier that diverges only in some launches, the formulas that must be uniform for it not to.

    `run` follows the kernel again, taking some tests as uniform. A barrier needs a test if it diverges without it.
    """
    if not machine.barriers:
        return {}
    formulas = {test: [formula_of(machine.symbols, each) for each in found] for test, found in machine.tests.items()}
    known = {test: list(filter(None, found)) for test, found in formulas.items() if all(found)}
    if not known or not (best := run(known.keys())):
        return {}
    needed: dict[Node, list[Formula]] = {barrier: [] for barrier in machine.barriers if barrier not in best.barriers}
    for number, test in enumerate(known if needed else ()):
        without = run(known.keys() - {test}) if number < _MOST_RERUNS else None
        for barrier, found in needed.items():
            found += known[test] if without is None or barrier in without.barriers else []
    return {barrier: found for barrier, found in needed.items() if found}


def _positions(parsed: Parsed, nodes: Iterable[Node]) -> frozenset[Position]:
    places = [parsed.place(node.start) for node in nodes]
    return frozenset((place.file, place.line, place.column) for place in places)


def _from_declarations(
    parsed: Parsed, kernel: Node, reachable: list[Node], graph: CallGraph, layouts: Layouts
) -> KernelFacts:
    """The facts that hold whatever values flow where, and the safe side of the others."""
    facts = KernelFacts.unknown(kernel.name, map(layouts.param, kernel.parameters))
    functions = [graph.functions[node] for node in reachable]
    local = facts.local_arrays | {variable.name for function in functions for variable in function.local}
    private_bytes, largest = graph.private_memory(kernel, optimised="-cl-opt-disable" not in parsed.options)
    return dataclasses.replace(
        facts,
        builtins=frozenset(name for function in functions for name in function.builtins),
        uses_local=bool(local),
        local_arrays=local,
        recursive=tuple(node.name for node in reachable if graph.is_recursive(node)),
        private_bytes=private_bytes,
        largest_private=largest.name if largest else None,
        array_at_barrier=graph.holds_at_barrier(reachable, is_private_array),
        word_array_at_barrier=graph.holds_at_barrier(reachable, is_word_array),
        changes_struct=bool(changed_structs(kernel)),
    )


def _run(kernel: Node, reachable: list[Node], graph: CallGraph, uniform: Set[Node] = frozenset()) -> Machine | None:
    functions = [graph.functions[node] for node in reachable]
    in_memory = {variable for function in functions for variable in function.in_memory}
    budget = _STEPS + _STEPS_PER_NODE * sum(function.size for function in functions)
    try:
        with room_to_recurse():
            return run_kernel(kernel, in_memory, budget, uniform)
    except (TooHard, RecursionError):
        return None


def _with_flow(facts: KernelFacts, machine: Machine, parsed: Parsed) -> KernelFacts:
    regions = {region.node.name: region for region in machine.memory.regions.values() if region.is_argument}
    pointers = {name: region for name, region in regions.items() if region.type.kind != "image"}
    steering = {param.name for n, param in enumerate(facts.params) if machine.steering & FIRST_PARAMETER << n}
    return dataclasses.replace(
        facts,
        reads=facts.reads & {name for name, region in regions.items() if region.read},
        writes=facts.writes & {name for name, region in regions.items() if region.written},
        reads_input=facts.reads & {name for name, region in regions.items() if region.input_read},
        steering=facts.steering & steering,
        data_steers=bool(machine.steering & DATA),
        elementwise=frozenset(name for name, each in pointers.items() if each.addresses == {each.own_element}),
        grids={name: width for name, each in pointers.items() if (width := width_of(each, machine.symbols))},
        indexed_by_data=frozenset(each.node.name for each in machine.memory.regions.values() if each.indexed_by_data),
        data_accesses=_positions(parsed, machine.data_accesses),
        divergent_accesses=_positions(parsed, machine.divergent_accesses),
        repeated_writes=_in_order(warnings.repeated_writes(parsed, machine)),
        dimensions=frozenset(machine.dimensions),
        image_calls={name: frozenset(regions[name].image_calls) for name in facts.image_calls},
        alignment={name: region.alignment for name, region in pointers.items()},
        shared_writes=_in_order(warnings.shared_writes(parsed, machine, "global")),
        bounds_tests=machine.bounds_tests,
    )
