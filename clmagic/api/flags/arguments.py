"""A cell's flags, turned into a Source, a choice of device, and a bound launch."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from clmagic import text
from clmagic.api.flags import grammar
from clmagic.api.flags.grammar import Parsed
from clmagic.api.flags.recipe import recipe_for
from clmagic.api.flags.scope import Scope
from clmagic.api.flags.table import NEED_A_RANGE
from clmagic.api.launch import Named, bind_values, calls_of
from clmagic.binding.request import Binding
from clmagic.compiler.source import CELL, Source, load
from clmagic.errors import LaunchError


class HasKernels(Protocol):
    """What flags need of a Program."""

    @property
    def kernels(self) -> Mapping[str, Named]: ...


def check_range(flags: Parsed) -> None:
    if "global" not in flags and (idle := [flag.spelling for flag in NEED_A_RANGE if flag.name in flags]):
        raise LaunchError(
            f"{text.names(idle)} would do nothing, since only a cell with `-g` runs. Add one, such as `-g a.size`."
        )


def source_of(flags: Parsed, code: str | Path, scope: Scope, compiled: dict[str, str] | None = None) -> Source:
    """`code` is a cell's text, or a file. `compiled` receives the text of each `$name` and `{expr}`."""
    defines: dict[str, object] = {}
    for item in flags.all("define"):
        name, equals, value = scope.expand(item, "-D", compiled).partition("=")
        defines[name.strip()] = value.strip() if equals else None
    folders = [scope.expand(folder, "-I", compiled) for folder in flags.all("include")]
    compiler_options = " ".join(scope.expand(value, "--options", compiled) for value in flags.all("options"))
    # The magic's own line is line 1.
    return load(code if isinstance(code, Path) else "\n" + code, compiler_options, defines, folders, name=CELL)


def selector_of(value: str | None, scope: Scope) -> object:
    """A lone `$name` or `{expr}` may hold a Device or a list; anything else is text."""
    if value is None:
        return None
    found: list[object] = []

    def keep(expression: str) -> object:
        found.append(scope.evaluate(expression, "-d"))
        return found[-1]

    expanded = grammar.expand(value, keep)
    return found[0] if len(found) == 1 and expanded == str(found[0]) else expanded


def kernels_of(flags: Parsed, program: HasKernels) -> list[Named]:
    names = flags.one("kernel")
    if names is not None:
        return [program.kernels[name] for name in names.replace(",", " ").split() or [names]]
    if len(program.kernels) == 1:
        return list(program.kernels.values())
    if not program.kernels:
        raise LaunchError("There is no kernel to run. Start the function with `__kernel void`.")
    raise LaunchError(
        f"The source has the kernels {text.names(program.kernels)}. Say which to run:  -k {','.join(program.kernels)}"
    )


def binding_of(flags: Parsed, program: HasKernels, scope: Scope) -> tuple[Binding, dict[str, Any]]:
    """The launch that the flags ask for, and the new arrays of `-o` by variable name."""
    recipe = recipe_for(flags, kernels := kernels_of(flags, program))
    for name in recipe.new_variables.values():
        scope.check_assignable(name)
    launch, values, made, notes = recipe.evaluate(scope, lambda setup: setup.launch(kernels))
    binding = bind_values(calls_of(launch), values)
    binding.notes += notes
    return binding, made
