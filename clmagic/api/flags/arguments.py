"""A cell's flags, turned into a Source, and then into a Launch and its arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from clmagic import text
from clmagic.api.flags import expressions, grammar, outputs
from clmagic.api.flags.grammar import Parsed
from clmagic.api.flags.scope import Scope
from clmagic.api.launch import Launch, bind_values, calls_of
from clmagic.api.program import Kernel, Program
from clmagic.binding import geometry, options
from clmagic.binding.arrays import NewArray
from clmagic.binding.binder import Call
from clmagic.binding.request import Binding
from clmagic.compiler.source import CELL, Source, load
from clmagic.errors import BindingError, LaunchError
from clmagic.language.facts import Param
from clmagic.runtime.selection import Sessions


def source_of(flags: Parsed, cell: str | None, scope: Scope) -> Source:
    """The cell's text, or without one the file that the line names."""
    defines: dict[str, object] = {}
    for item in flags.all("define"):
        name, equals, value = scope.expand(item, "-D").partition("=")
        defines[name.strip()] = value.strip() if equals else None
    folders = [scope.expand(folder, "-I") for folder in flags.all("include")]
    compiler_options = " ".join(scope.expand(value, "--options") for value in flags.all("options"))
    if cell is None:
        return load(Path(scope.expand(flags.lead, "FILE")).expanduser(), compiler_options, defines, folders)
    # The magic's own line is line 1.
    return load("\n" + cell, compiler_options, defines, folders, name=CELL)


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


def kernels_of(flags: Parsed, program: Program) -> list[Kernel]:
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


def binding_of(flags: Parsed, program: Program, scope: Scope) -> tuple[Binding, dict[str, Any]]:
    """The launch that the flags ask for, and the new arrays of `-o` by variable name."""
    kernels = kernels_of(flags, program)
    label = flags.one("label")
    chosen = options.read(
        [kernel.signature for kernel in kernels],
        repeat=scope.value_of(flags, "repeat", 1),
        swap=flags.one("swap"),
        counter=flags.one("counter"),
        pipeline=scope.value_of(flags, "pipeline"),
        guard=flags.one("guard"),
        timeout=scope.value_of(flags, "timeout"),
        check="check" in flags,
        inputs=[name for value in flags.all("in") for name in grammar.split(value)],
        label=label and scope.expand(label, "--label"),
    )
    _refuse_counter(flags, chosen.counter)
    sizes = {name: _by_kernel(flags, name, kernels, scope) for name in ("global", "local", "offset")}
    steps = []
    for kernel in kernels:
        size, local, offset = (given.get(kernel.name, given.get(None)) for given in sizes.values())
        if size is None and not sizes["global"].keys() & {None, kernel.name}:
            raise LaunchError(
                f"`{kernel.name}` has no global size. Add `-g {kernel.name}=...`, or a plain `-g` for all the rest."
            )
        round_up = "round-up" in flags and (
            local is not None or kernel.signature.required_local is not None or not sizes["local"]
        )
        steps.append((kernel, geometry.read(kernel.signature, size, local, offset, round_up)))
    request = calls_of(Launch(steps, chosen))
    arguments = _Arguments(flags, request.calls, chosen, scope, request.sessions)
    binding = bind_values(request, [arguments.of(call) for call in request.calls])
    binding.notes += arguments.notes
    return binding, {outputs.variable_for(name): fresh.array for name, fresh in arguments.fresh.items()}


def _refuse_counter(flags: Parsed, counter: str | None) -> None:
    """Flags are evaluated once, so the step number in one would be some older variable of that name."""
    for name, flag in {"arg": "-a", "global": "-g", "local": "-l", "offset": "--offset"}.items() if counter else ():
        for target, expression in (pair for value in flags.all(name) for pair in grammar.assignments(value)):
            if counter in expressions.free_names(expression) and target != counter:
                raise LaunchError(
                    f"`{expression[:80]}` in `{flag}` uses `{counter}`, but flags are evaluated once, and only the "
                    f"kernel sees `--counter {counter}`.\n"
                    f"Pass the whole array and index it by `{counter}` in the kernel, or loop in Python."
                )


def _by_kernel(flags: Parsed, name: str, kernels: Sequence[Kernel], scope: Scope) -> dict[str | None, Any]:
    """The values of a size flag, by the kernel that they are for; None stands for all others."""
    flag = {"global": "-g", "local": "-l"}.get(name, f"--{name}")
    running = [kernel.name for kernel in kernels]
    found: dict[str | None, Any] = {}
    for value in flags.all(name):
        for kernel, expression in grammar.assignments(value):
            if kernel is not None and kernel not in running:
                raise LaunchError(
                    f"`{flag} {kernel}=` names no kernel that runs: those are {text.names(running)}."
                    f"{text.near(kernel, running)}"
                )
            if kernel in found:
                raise LaunchError(f"`{flag}` is given twice{f' for `{kernel}`' if kernel else ''}. Keep one.")
            found[kernel] = scope.evaluate(expression, flag)
    return found


class _Arguments:
    """Finds each parameter's value: from `-a`, from `-o`, or in the variable of its name."""

    def __init__(
        self, flags: Parsed, calls: Sequence[Call], chosen: options.Options, scope: Scope, sessions: Sessions
    ) -> None:
        self._calls, self._options, self._scope = calls, chosen, scope
        self._expressions = dict(self._read_expressions(flags))
        self._evaluated: dict[object, Any] = {}
        self.fresh: dict[str, NewArray] = {}
        self.notes: list[str] = []
        for name, expression in outputs.requested(flags.all("out")).items():
            scope.check_assignable(outputs.variable_for(name))
            call, param = self._writer(name)
            given = None if expression is None else self._scope_of(call).evaluate(expression, "-o", BindingError)
            self.fresh[name] = outputs.create(call, param, given, sessions)

    def _users(self, name: str, flag: str, kernel: str | None = None) -> list[tuple[Call, Param]]:
        calls = [call for call in self._calls if kernel in (None, call.signature.name)]
        running = [call.signature.name for call in self._calls]
        if not calls:
            raise BindingError(f"`{flag} {kernel}.{name}` names no kernel that runs: those are {text.names(running)}.")
        pairs = [(call, param) for call in calls for param in call.signature.params]
        if found := [(call, param) for call, param in pairs if param.name == name]:
            return found
        known = list(dict.fromkeys(param.name for _, param in pairs))
        owners = text.names([kernel] if kernel else dict.fromkeys(running))
        raise BindingError(
            f"`{flag}` names `{name}`, but the parameters of {owners} are {text.names(known)}.{text.near(name, known)}"
        )

    def _read_expressions(self, flags: Parsed) -> list[tuple[tuple[str | None, str], str]]:
        found = {}
        for value in flags.all("arg"):
            for target, expression in grammar.assignments(value):
                if target is None or not expression:
                    raise BindingError(f"`-a {value[:80]}` needs a parameter and a value, as in `-a n=a.size`.")
                kernel, _, name = target.rpartition(".")
                key = kernel or None, outputs.parameter_for(name)
                self._users(key[1], "-a", key[0])
                if key in found or key[1] == self._options.counter:
                    raise BindingError(
                        f"`{target}` is given {'twice by `-a`' if key in found else 'by both `-a` and `--counter`'}. "
                        "Keep one."
                    )
                found[key] = expression
        return list(found.items())

    def _writer(self, name: str) -> tuple[Call, Param]:
        users = self._users(name, "-o")
        if (None, name) in self._expressions or name in self._options.inputs:
            raise BindingError(
                f"`{name}` is given by both `-o` and `{'-i' if name in self._options.inputs else '-a'}`. Keep one."
            )
        for call, param in users:
            if param.kind in ("array", "image") and (not param.const or name in (self._options.swap or ())):
                return call, param
        call, param = users[0]
        raise BindingError(
            f"`-o {name}` asks for an output, but `{call.signature.name}` declares `{param}`.\n"
            "An output is a `__global` pointer without `const`, or a `write_only` image."
        )

    def _scope_of(self, call: Call) -> Scope:
        size, local = call.geometry.global_size, call.geometry.local_size
        if local is None:
            return self._scope
        return self._scope.with_names(
            {"local_size": math.prod(local), "num_groups": math.prod(size) // math.prod(local)}
        )

    def _check_reads(self, call: Call, name: str, expression: str, value: Any, scope: Scope) -> None:
        """An expression sees arrays as they are before the run, whatever an earlier kernel will write to them."""
        earlier = self._calls[: next(index for index, each in enumerate(self._calls) if each is call)]
        written = {outputs.variable_for(each) for other in earlier for each in other.facts.writes}
        for used in sorted(expressions.contents_read(expression)):
            array = scope.get(used)
            if array is value or (
                isinstance(value, np.ndarray) and isinstance(array, np.ndarray) and np.may_share_memory(array, value)
            ):
                continue  # a view, through which the kernel sees the results
            fix = f"Give `{call.signature.name}` the array `{used}` as a parameter, or use two cells."
            if outputs.parameter_for(used) in self.fresh.keys() - {name}:
                raise BindingError(
                    f"`-a {name}={expression[:80]}` reads `{used}` before any kernel has run, "
                    f"when that new array holds only zeros.\n{fix}"
                )
            if used in written:
                self.notes.append(
                    f"`-a {name}={expression[:80]}` read `{used}` as it was before the run. For its new values: {fix}"
                )

    def of(self, call: Call) -> dict[str, Any]:
        return {
            param.name: self._value(call, param)
            for param in call.signature.params
            if param.name != self._options.counter
        }

    def _value(self, call: Call, param: Param) -> Any:
        name, kernel = param.name, call.signature.name
        for key in ((kernel, name), (None, name)):
            if expression := self._expressions.get(key):
                # Evaluated once, so that the kernels of a chain share an array that it makes.
                memo = (
                    key,
                    call.geometry if "local_size" in expression or "num_groups" in expression else None,
                )
                if memo not in self._evaluated:
                    scope = self._scope_of(call).with_names(
                        {outputs.variable_for(n): f.array for n, f in self.fresh.items() if n != name}
                    )
                    self._evaluated[memo] = scope.evaluate(expression, f"-a {name}=", BindingError)
                    self._check_reads(call, name, expression, self._evaluated[memo], scope)
                return self._evaluated[memo]
        if param.kind == "local":
            raise BindingError(
                f"`{kernel}` needs a size for `{param}`. Give its number of elements:  -a {name}=local_size"
            )
        if name in self.fresh:
            return self.fresh[name]
        variable = outputs.variable_for(name)
        if variable in self._scope:
            return self._scope[variable]
        fixes = f"Define it, or bind it with `-a {name}=...`" + (
            "" if param.const else f", or create it with `-o {name}`"
        )
        raise BindingError(
            f"`{kernel}` takes `{param}`, but there is no variable `{variable}`."
            f"{text.near(variable, self._scope.names())}\n{fixes}."
        )
