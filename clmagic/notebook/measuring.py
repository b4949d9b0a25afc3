"""Evaluates the flags of `%%cl` that benchmark, tune and inspect, and shows `%cl_timings`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from IPython.display import display

from clmagic import plots, text
from clmagic.api.flags import arguments, grammar, outputs
from clmagic.api.flags.grammar import ParsedFlags
from clmagic.api.flags.scope import Scope
from clmagic.api.program import Program
from clmagic.array import ClArray
from clmagic.binding.arrays import NewArray, NumpyArgument
from clmagic.binding.options import positive
from clmagic.binding.request import Binding
from clmagic.compiler.source import Source
from clmagic.display import blocks, markers
from clmagic.display.blocks import Block
from clmagic.display.document import block_of
from clmagic.errors import LaunchError
from clmagic.lab import expect, inspection
from clmagic.lab.timings import timings
from clmagic.measure import benchmark, copies
from clmagic.memory import host
from clmagic.notebook.showing import show
from clmagic.runtime.selection import resolve
from clmagic.tuning import space
from clmagic.tuning.judge import Judge
from clmagic.tuning.outcome import Tuning
from clmagic.tuning.search import Problem, search
from clmagic.tuning.space import Values

_NAME = re.compile(r"[^\W\d]\w*")
_NEXT_AXIS = re.compile(r"(?<=[^\s,(])\s+(?=\w+\s*=(?!=))")
_SHAPE_THE_LAUNCH = ("global", "local", "offset", "out", "arg", "repeat", "pipeline", "define", "options", "include")


def aims_of(flags: ParsedFlags, scope: Scope) -> benchmark.Aims | None:
    """Say what to benchmark, if anything. With `--tune`, the budget is the search's."""
    if not any(name in flags for name in ("bench", "flops", "bytes")):
        return None
    budget = None if "tune" in flags else scope.value_of(flags, "budget")
    return benchmark.aims(scope.value_of(flags, "flops"), scope.value_of(flags, "bytes"), budget, "--")


def _names_in(expressions: Iterable[str]) -> set[str]:
    return {name for expression in expressions for name in _NAME.findall(expression)}


def as_if_run(scope: Scope, binding: Binding, expression: str) -> Scope:
    """Give the variables of `expression` as they would be had `binding` run on the arrays, and not on copies."""
    given = (pair for call in binding.calls for pair in call.values.items())
    scope = scope.with_names({outputs.variable_for(name): v.array for name, v in given if isinstance(v, NewArray)})
    written = [entry for entry in copies.arrays_of(binding) if entry.returns]
    return scope.with_names(
        {name: _changed(name, scope[name], written) for name in _names_in([expression]) if name in scope}
    )


def _changed(name: str, value: Any, written: Sequence[NumpyArgument]) -> Any:
    result = value
    for entry in written:
        original = entry.value.array if isinstance(entry.value, NewArray) else entry.value
        if original is value:
            return entry.array if isinstance(value, np.ndarray) else ClArray(entry.array)
        if isinstance(value, np.ndarray) and isinstance(original, np.ndarray) and np.may_share_memory(value, original):
            start = host.address(original) - host.address(value)
            result = value.copy(order="K") if result is value else result
            try:  # The argument is a view of the variable, so the same view of its copy receives the results.
                if not value.flags.forc:
                    raise ValueError
                np.ndarray(original.shape, original.dtype, result.ravel("K"), start, original.strides)[...] = (
                    entry.array
                )
            except (ValueError, TypeError):
                raise LaunchError(
                    f"`{name}` in `--expect` shares only some of its memory with `{entry.name}`, and measuring "
                    "works on copies. Name the array that the kernel is given, or the whole that it is a part of."
                ) from None
    return result


def tuned_expressions(flags: ParsedFlags) -> dict[str, str]:
    """Map each name of `--tune` to the expression for its values."""
    found: dict[str, str] = {}
    for value in flags.all("tune"):
        for name, expression in grammar.assignments(_NEXT_AXIS.sub(", ", value)):
            if name is None or not expression:
                raise LaunchError(f"`--tune {value[:80]}` needs a name and values, as in `--tune T=8,16`.")
            if name in found:
                raise LaunchError(f"`--tune` names `{name}` twice. List all its values once.")
            found[name] = expression
    return found


def _axes(flags: ParsedFlags, scope: Scope) -> dict[str, list[Any]]:
    expressions = tuned_expressions(flags)
    try:
        found = {name: scope.evaluate(expression, "--tune") for name, expression in expressions.items()}
    except LaunchError as error:
        raise LaunchError(f"{error.args[0]}\nValues are Python. Put C in quotes:  --tune T='float','float4'") from None
    return space.read(found)


def tune(flags: ParsedFlags, scope: Scope, source_in: Callable[[Scope], Source], tolerances: dict[str, Any]) -> Tuning:
    """Search the space of `--tune`. `source_in` gives the cell's source, whose `-D` may use tuned names too."""
    axes = _axes(flags, scope)
    combinations = space.combinations(
        axes,
        lambda values: all(scope.with_names(values).evaluate(rule, "--restrict") for rule in flags.all("restrict")),
    )
    used = _names_in(value for name in _SHAPE_THE_LAUNCH for value in flags.all(name))
    first = scope.with_names(combinations[0])
    space.check_effect(axes, source_in(first), used)
    aims_of(flags, first)  # A mistake in these flags is raised now, and not after the search.
    pairs = [grammar.sides(value, "--expect") for value in flags.all("expect")]
    fixed = {
        want: expect.snapshot(scope.evaluate(want, "--expect")) for _, want in pairs if not _names_in([want]) & {*axes}
    }

    def source_for(values: Values) -> Source:
        return space.source_for(source_in(scope.with_names(values)), values)

    def bind(values: Values, program: Program) -> Binding:
        return arguments.binding_of(flags, program, scope.with_names(values))[0]

    def verify(values: Values, trial: Binding) -> None:
        before = scope.with_names(values)
        for got, want in pairs:
            wanted = fixed[want] if want in fixed else before.evaluate(want, "--expect")
            actual = as_if_run(before, trial, got).evaluate(got, "--expect")
            expect.expect(actual, wanted, name=f"`{got}`", **tolerances)

    problem = Problem(
        source_for,
        resolve(arguments.selector_of(flags.one("device"), scope)),
        bind,
        Judge(verify if pairs else None, tolerances, varies=bool(_names_in(flags.all("expect")) & {*axes})),
        positive(scope.value_of(flags, "timeout"), "--timeout", "seconds"),
    )
    return search(problem, axes, combinations, positive(scope.value_of(flags, "budget"), "--budget", "seconds"))


def inspections(program: Program, binding: Binding | None) -> list[inspection.Inspection]:
    """Inspect the kernels that run, or all of them if there is no launch, on each device in use."""
    steps = {step.kernel: step for step in binding.plan.steps} if binding else dict.fromkeys(program.kernels)
    return [
        inspection.examine(session, program.build.signatures(name, (session,))[0], step)
        for name, step in steps.items()
        for session in program.build.sessions()
    ]


def after_tuning(tuning: Tuning, winner: Sequence[Block]) -> Block:
    """Show a search, and then its winner's report. Another may win next time, so nbval masks both."""
    search, rest = block_of(tuning), blocks.spaced(blocks.framed(blocks.stack(winner)))
    title, _, table = markers.plain(search.text).partition("\n")
    return Block(search.html + blocks.varying(rest).html, title + markers.varying(f"\n{table}\n{rest.text}".rstrip()))


def left_alone(binding: Binding, ran: Binding) -> list[Block]:
    """Name the arrays that did not change, because the benchmark `ran` on copies of them."""
    names = [entry.name for entry in binding.arrays if entry.returns and entry not in ran.arrays]
    return [blocks.line(f"A benchmark works on copies, so {text.names(names)} did not change.")] if names else []


def show_timings(line: str) -> None:
    found = timings(*(grammar.unquoted(word) for word in re.findall(r"""'[^']*'|"[^"]*"|[^\s,]+""", line)))
    show(blocks.spaced(block_of(found)))
    display(plots.plot(found))
