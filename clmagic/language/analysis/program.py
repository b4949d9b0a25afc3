"""Works out the facts about each kernel of a parsed program."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from clmagic.compiler.diagnostics import Diagnostic
from clmagic.language.analysis import private_memory, warnings
from clmagic.language.analysis.arithmetic_warnings import arithmetic
from clmagic.language.analysis.calls import callees_first, recursive_functions, summary_of
from clmagic.language.analysis.flow.formulas import formula_of, width_of
from clmagic.language.analysis.flow.machine import Machine
from clmagic.language.analysis.flow.statements import run_kernel
from clmagic.language.analysis.flow.values import DATA, FIRST_PARAMETER
from clmagic.language.facts import IdFormula, KernelFacts, Position, ProgramFacts
from clmagic.language.read.layouts import Layouts
from clmagic.language.read.parsing import Parsed
from clmagic.language.read.tree import Node

_MOST_RERUNS = 24  # Past this many tests, a barrier is taken to depend on each further one.


def analyse(parsed: Parsed) -> ProgramFacts:
    layouts, kernels = Layouts(parsed.tree), {}
    found = [*warnings.unset_variables(parsed), *warnings.comma_indices(parsed), *arithmetic(parsed)]
    for name, kernel in parsed.kernels.items():
        facts = _from_declarations(parsed, kernel, layouts)
        if machine := run_kernel(kernel):
            facts = _with_barriers(_with_flow(facts, machine, parsed), kernel, machine, parsed)
            found += [each for each in facts.divergent_barriers if each not in facts.barrier_tests]
            found += warnings.shared_writes(parsed, machine, "local")
        kernels[name] = facts
    return ProgramFacts(kernels, layouts.types, _in_order(found))


def _from_declarations(parsed: Parsed, kernel: Node, layouts: Layouts) -> KernelFacts:
    """The facts that hold whatever values flow where, and the safe side of the others."""
    facts = KernelFacts.unknown(kernel.name, map(layouts.param, kernel.parameters))
    summaries = [summary_of(function) for function in callees_first([kernel])]
    declared = {node.name for summary in summaries for node in summary.variables if node.type.space == "local"}
    largest = private_memory.largest_private_array(kernel)
    literals = {parsed.text_of(node) for summary in summaries for node in summary.nodes if node.kind == "literal"}
    return dataclasses.replace(
        facts,
        names_nan="NAN" in literals or any(["nan" in summary.builtins for summary in summaries]),
        builtins=frozenset(name for summary in summaries for name in summary.builtins),
        uses_local=bool(facts.local_arrays | declared),
        local_arrays=facts.local_arrays | declared,
        recursive=tuple(function.name for function in recursive_functions(kernel)),
        private_bytes=private_memory.private_bytes(kernel, optimised="-cl-opt-disable" not in parsed.options),
        id_places=warnings.id_places(parsed, kernel),
        largest_private=largest.name if largest else None,
        place=parsed.place(kernel.name_start).diagnostic("warning", ""),
    )


def _with_flow(facts: KernelFacts, machine: Machine, parsed: Parsed) -> KernelFacts:
    regions = {region.node.name: region for region in machine.memory.regions.values() if region.is_argument}
    pointers = {name: region for name, region in regions.items() if region.type.kind != "image"}
    control_scalars = {param.name for n, param in enumerate(facts.params) if machine.dependence & FIRST_PARAMETER << n}
    return dataclasses.replace(
        facts,
        reads=facts.reads & {name for name, region in regions.items() if region.read},
        writes=facts.writes & {name for name, region in regions.items() if region.written},
        reads_input=facts.reads & {name for name, region in regions.items() if region.input_read},
        control_scalars=facts.control_scalars & control_scalars,
        depends_on_data=bool(machine.dependence & DATA),
        elementwise=frozenset(name for name, each in pointers.items() if each.addresses == {each.own_element}),
        grids={name: width for name, each in pointers.items() if (width := width_of(each, machine.symbols))},
        data_accesses=_positions(parsed, machine.data_accesses),
        divergent_accesses=_positions(parsed, machine.divergent_accesses),
        repeated_writes=_in_order(warnings.repeated_writes(parsed, machine)),
        dimensions=frozenset(machine.dimensions),
        image_calls={name: frozenset(regions[name].image_calls) for name in facts.image_calls},
        alignment={name: region.alignment for name, region in pointers.items()},
        shared_writes=_in_order(warnings.shared_writes(parsed, machine, "global")),
        bounds_tests=machine.bounds_tests,
    )


def _with_barriers(facts: KernelFacts, kernel: Node, machine: Machine, parsed: Parsed) -> KernelFacts:
    """Adds the barriers that may diverge. A macro can put several at one place, and they then share a warning."""
    found, tests = warnings.divergent_barriers(parsed, machine), _barrier_tests(kernel, machine)
    by_warning: dict[Diagnostic, tuple[IdFormula, ...]] = {}
    for barrier, formulas in tests.items():
        by_warning[found[barrier]] = (*by_warning.get(found[barrier], ()), *formulas)
    for barrier in found.keys() - tests.keys():
        by_warning.pop(found[barrier], None)
    divergent = tuple(dict.fromkeys(sorted(found.values(), key=_position)))
    return dataclasses.replace(facts, divergent_barriers=divergent, barrier_tests=by_warning)


def _barrier_tests(kernel: Node, machine: Machine) -> dict[Node, list[IdFormula]]:
    """For each barrier that diverges only in some launches, the formulas that must be uniform for it not to.

    The kernel is followed again, with some tests taken as uniform. A barrier needs a test if it diverges without it.
    """
    if not machine.barriers:
        return {}
    formulas = {test: [formula_of(machine.symbols, each) for each in found] for test, found in machine.tests.items()}
    known = {test: list(filter(None, found)) for test, found in formulas.items() if all(found)}
    if not known or not (best := run_kernel(kernel, frozenset(known))):
        return {}
    needed: dict[Node, list[IdFormula]] = {barrier: [] for barrier in machine.barriers if barrier not in best.barriers}
    for number, test in enumerate(known if needed else ()):
        without = run_kernel(kernel, frozenset(known) - {test}) if number < _MOST_RERUNS else None
        for barrier, found in needed.items():
            found += known[test] if without is None or barrier in without.barriers else []
    return {barrier: found for barrier, found in needed.items() if found}


def _in_order(found: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """One warning for each place, however many kernels reach it."""
    by_place = {_position(each): each for each in found}
    return tuple(by_place[place] for place in sorted(by_place))


def _position(diagnostic: Diagnostic) -> Position:
    return diagnostic.file or "", diagnostic.line or 0, diagnostic.column or 0


def _positions(parsed: Parsed, nodes: Iterable[Node]) -> frozenset[Position]:
    places = [parsed.place(node.start) for node in nodes]
    return frozenset((place.file, place.line, place.column) for place in places)
