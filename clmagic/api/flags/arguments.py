"""Turns a cell's flags into a Source, a choice of device, and a bound launch."""

from __future__ import annotations

import ast
import contextlib
import numbers
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from clmagic import text
from clmagic.api.flags import grammar
from clmagic.api.flags.grammar import ParsedFlags
from clmagic.api.flags.recipe import recipe_for
from clmagic.api.flags.scope import Scope
from clmagic.api.flags.table import NEED_A_RANGE
from clmagic.api.launch import Named, bind_values, calls_of
from clmagic.binding.request import Binding
from clmagic.compiler.source import CELL, Source, load
from clmagic.errors import LaunchError
from clmagic.runtime.progress import notice_once

OF_THE_BUILD = ("define", "include", "options")
# An integer or a float of C, with its suffix outside the groups.
_NUMBER = re.compile(r"(-?(?:0x[\da-f]+|\d+))[ul]*|(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)f?", re.IGNORECASE)


class HasKernels(Protocol):
    """What flags need of a Program."""

    @property
    def kernels(self) -> Mapping[str, Named]: ...


def check_range(flags: ParsedFlags) -> None:
    if "global" not in flags and (idle := [flag.spelling for flag in NEED_A_RANGE if flag.name in flags]):
        raise LaunchError(
            f"{text.names(idle)} would do nothing, since only a cell with `-g` runs. Add one, such as `-g a.size`."
        )


def source_of(flags: ParsedFlags, code: str | Path, scope: Scope, compiled: dict[str, str] | None = None) -> Source:
    """Load a cell's text or a file with the build flags. `compiled` receives the text of each `$name` and `{expr}`."""
    defines: dict[str, object] = {}
    for item in flags.all("define"):
        name, equals, value = scope.expand(item, "-D", compiled).partition("=")
        defines[name.strip()] = value.strip() if equals else None
    folders = [scope.expand(folder, "-I", compiled) for folder in flags.all("include")]
    compiler_options = " ".join(scope.expand(value, "--options", compiled) for value in flags.all("options"))
    # The magic's own line is line 1.
    return load(code if isinstance(code, Path) else "\n" + code, compiler_options, defines, folders, name=CELL)


def macros_of(flags: ParsedFlags, compiled: Mapping[str, str]) -> dict[str, int | float]:
    """Return the numbers that `-D` defines and that other flags use, as in `-D L=8 -l L`.

    `compiled` holds the text of each `$name` and `{expr}`, and a macro that needs any other is left out. So is one
    such as `-D N={N // 4}`, where the name also means a variable.
    """
    launch = [value for flag, values in flags.values.items() if flag not in OF_THE_BUILD for value in values]
    fields = [field for item in flags.all("define") for field in grammar.fields(item)]
    used, found = grammar.words_in(launch) - grammar.words_in(fields), {}
    for item in flags.all("define"):
        with contextlib.suppress(KeyError, SyntaxError):
            name, _, value = (part.strip() for part in grammar.expand(item, compiled.__getitem__).partition("="))
            if name in used and (number := _NUMBER.fullmatch(value)):
                found[name] = ast.literal_eval(number[1] or number[2])
    return found


def with_macros(flags: ParsedFlags, scope: Scope, compiled: dict[str, str]) -> Scope:
    """Let the flags see the macros. They are added to `compiled`, so that no call can give them another value."""
    macros = macros_of(flags, compiled)
    for name, value in macros.items():
        if name in scope and not (isinstance(scope[name], numbers.Real) and scope[name] == value):
            notice_once(f"In the flags, `{name}` is {value}, from `-D`, and not the variable of that name.")
        compiled[name] = str(value)
    return scope.with_names(macros) if macros else scope


def selector_of(value: str | None, scope: Scope) -> object:
    """Evaluate the value of `-d`. A lone `$name` or `{expr}` may give a Device or a list; anything else is text."""
    if value is None:
        return None
    found: list[object] = []

    def keep(expression: str) -> object:
        found.append(scope.evaluate(expression, "-d"))
        return found[-1]

    expanded = grammar.expand(value, keep)
    return found[0] if len(found) == 1 and expanded == str(found[0]) else expanded


def kernels_of(flags: ParsedFlags, program: HasKernels) -> list[Named]:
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


def binding_of(flags: ParsedFlags, program: HasKernels, scope: Scope) -> tuple[Binding, dict[str, Any]]:
    """Bind the launch that the flags ask for. Return it with the new arrays of `-o`, by variable name."""
    recipe = recipe_for(flags, kernels := kernels_of(flags, program))
    for name in recipe.new_variables.values():
        scope.check_assignable(name)
    launch, values, made, notes = recipe.evaluate(scope, lambda setup: setup.launch(kernels))
    binding = bind_values(calls_of(launch), values)
    binding.notes += notes
    return binding, made
