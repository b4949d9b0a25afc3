"""Reads launch flags once against their kernels' parameters. A cell then evaluates them once, and each call again."""

from __future__ import annotations

import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from clmagic import text
from clmagic.api.flags import expressions, grammar, outputs
from clmagic.api.flags.grammar import ParsedFlags
from clmagic.api.flags.scope import Scope
from clmagic.api.launch import Launch, Named, sessions_of
from clmagic.binding import geometry, options
from clmagic.binding.arrays import NewArray
from clmagic.binding.geometry import Geometry
from clmagic.errors import BindingError, LaunchError
from clmagic.language.description import Signature
from clmagic.language.facts import Param
from clmagic.memory.storage import lives_on_device

_SIZES = {"global": "-g", "local": "-l", "offset": "--offset"}
_OF_THE_GROUP = frozenset({"local_size", "num_groups"})


# This holds the launch, each step's values by parameter, the new arrays of `-o` by variable, and notes.
Arguments = tuple[Launch, list[dict[str, Any]], dict[str, Any], list[str]]


class _Origin(NamedTuple):
    """Where a parameter's value comes from: the `expression` of an `-a`, or else an `-o` or a variable.

    Steps with the same `key` share one value, unless the expression `uses_group` sizes and their ranges differ.
    `read_too_early` are the arrays that the expression reads before a kernel has written them.
    """

    kernel: str
    param: Param
    expression: str = ""
    key: object = None
    uses_group: bool = False
    read_too_early: Sequence[str] = ()


@dataclass(eq=False)
class Setup:
    """What a Launch takes besides its kernels. The same values of the flags give the same Setup again."""

    ranges: list[Geometry]
    options: options.Options

    def launch(self, kernels: Sequence[Named]) -> Launch:
        return Launch(list(zip(kernels, self.ranges, strict=True)), self.options)


def _identity(flags: ParsedFlags, kernels: Sequence[Named]) -> Hashable:
    """Return the key of a Recipe. It can use the signatures' ids, because the Recipe keeps them alive."""
    return *[(name, *values) for name, values in flags.values.items()], *[id(each.signature) for each in kernels]


@cached(LRUCache(64), key=_identity, lock=threading.Lock())
def recipe_for(flags: ParsedFlags, kernels: Sequence[Named]) -> Recipe:
    """Return the Recipe for these flags. It is cached, so that an unchanged cell does not read them again."""
    return Recipe(flags, [kernel.signature for kernel in kernels])


class Recipe:
    """Says how to make a launch and its arguments from a scope's variables. It holds no Program and no array.

    `parameters` are those that no flag supplies, by variable name and in order.
    """

    def __init__(self, flags: ParsedFlags, kernels: Sequence[Signature]) -> None:
        self._flags, self.kernels = flags, kernels
        counter, equals, start = (part.strip() for part in (flags.one("counter") or "").partition("="))
        self._fixed = {
            "swap": [grammar.split(value) for value in flags.all("swap")] or None,
            "guard": flags.one("guard"),
            "check": "check" in flags,
            "racy": [name for value in flags.all("racy") for name in grammar.split(value)],
            "inputs": [name for value in flags.all("in") for name in grammar.split(value)],
        }
        self._counter = counter if "counter" in flags else None
        self._options = self._read_options(counter=self._counter)
        self._refuse_counter()
        # These expressions decide the Launch. Each key is a flag, and the kernel that it is for or None.
        self._launch_expressions: dict[tuple[str, str | None], str] = {
            (f"--{name}", None): value for name in ("repeat", "pipeline", "timeout") for value in flags.all(name)
        }
        self._launch_expressions |= {("--counter", None): start} if equals else {}
        self._read_sizes()
        self._label = flags.one("label")
        self._expressions = self._read_expressions()
        self._outputs = {
            name: (*self._writer(name), expression) for name, expression in outputs.requested(flags.all("out")).items()
        }
        self.new_variables = {name: outputs.variable_for(name) for name in self._outputs}
        self._sources = [self._sources_of(index) for index in range(len(kernels))]
        self.parameters = {
            variable: source.param
            for sources in self._sources
            for name, variable, expression, source in sources
            if not expression and name not in self._outputs
        }
        self._known_setup = functools.lru_cache(64, typed=True)(self._setup)
        self._known_output = functools.lru_cache(64, typed=True)(self._output)

    @functools.cached_property
    def range_names(self) -> set[str]:
        """The variables that the global sizes depend on."""
        return _names_in([expression for (flag, _), expression in self._launch_expressions.items() if flag == "-g"])

    @functools.cached_property
    def names(self) -> set[str]:
        """The variables that evaluating it needs, besides the `parameters`."""
        found = _names_in([*self._launch_expressions.values(), *grammar.fields(self._label or "")])
        found |= _names_in([expression for *_, expression in self._outputs.values() if expression]) - _OF_THE_GROUP
        found |= _names_in(list(self._expressions.values())) - _OF_THE_GROUP - {*self.new_variables.values()}
        return found - self.parameters.keys()

    def supplier(self, name: str) -> str | None:
        """Return the flag that gives a parameter its value, if one does."""
        if name in self._outputs or name == self._options.counter:
            return f"-o {name}" if name in self._outputs else f"--counter {name}"
        return next((f"-a {name}={value[:80]}" for (_, key), value in self._expressions.items() if key == name), None)

    def evaluate(self, scope: Scope, launch_for: Callable[[Setup], Launch], given: Mapping[str, Any] = {}) -> Arguments:
        """Evaluate the flags. `given` are a call's arguments, which may include arrays for `-o` to write in place.

        If one of them is a DeviceArray, so are the new arrays.
        """
        shaping = [scope.evaluate(expression, flag) for (flag, _), expression in self._launch_expressions.items()]
        label = self._label and scope.expand(self._label, "--label")
        try:
            setup = self._known_setup(label, *shaping)
        except TypeError:  # A list or an array cannot be a key of the cache.
            setup = self._setup(label, *shaping)
        launch, ranges = launch_for(setup), setup.ranges
        fresh: dict[str, Any] = {}
        made: dict[str, Any] = {}
        if self._outputs:
            self._make_outputs(launch, ranges, scope, given, fresh, made)
            scope = scope.with_names(made) if self._expressions else scope
        steps, notes = [], []
        evaluated: dict[object, Any] = {}  # The kernels of a chain must share an array that `-a` makes.
        for index, sources in enumerate(self._sources):
            values = {}
            for name, variable, expression, source in sources:
                if expression:
                    if (key := (source.key, ranges[index]) if source.uses_group else source.key) not in evaluated:
                        inner = _in_group(scope, ranges[index]) if source.uses_group else scope
                        evaluated[key] = inner.evaluate(expression, f"-a {name}=", BindingError)
                        for used in source.read_too_early:
                            is_new = used in made and given.get(used) is None
                            notes += _check_read(source, evaluated[key], used, inner.get(used), is_new)
                    values[name] = evaluated[key]
                elif name in fresh:
                    values[name] = fresh[name]
                elif variable in given:
                    values[name] = given[variable]
                else:
                    values[name] = _variable(source, variable, scope)
            steps.append(values)
        return launch, steps, made, notes

    def _make_outputs(
        self, launch: Launch, ranges: list[Geometry], scope: Scope, given: Mapping[str, Any], fresh: dict, made: dict
    ) -> None:
        """Make the arrays of `-o`. `fresh` receives them as arguments by parameter, and `made` by variable."""
        resident = None
        for value in given.values():
            if type(value) is not np.ndarray and lives_on_device(value):
                resident = type(value)
                break
        for name, (index, _, expression) in self._outputs.items():
            model = None
            if expression:
                shape = _in_group(scope, ranges[index]).evaluate(expression, "-o", BindingError)
                model = outputs.model_of(shape, name)
            output = self._known_output(name, ranges[index], model)
            if (value := given.get(self.new_variables[name])) is not None:
                output.check_given(name, value)
            else:
                if output.nbytes > outputs.ALWAYS_FITS:
                    output.check_size(name, sessions_of(launch))
                value = output.make(resident)
            fresh[name] = value
            made[self.new_variables[name]] = value.array if type(value) is NewArray else value

    def _read_options(self, **varying: Any) -> options.Options:
        found = options.read(self.kernels, **self._fixed, **varying)  # type: ignore[arg-type]
        return dataclasses.replace(found, racy_by_flag=True) if found.racy else found

    def _setup(self, label: str | None, *values: Any) -> Setup:
        given = dict(zip(self._launch_expressions, values, strict=True))
        chosen = self._read_options(
            repeat=given.get(("--repeat", None), 1),
            counter=self._counter and (self._counter, given.get(("--counter", None), 0)),
            pipeline=given.get(("--pipeline", None)),
            timeout=given.get(("--timeout", None)),
            label=label,
        )
        ranges = []
        for kernel in self.kernels:
            size, local, offset = (given.get((flag, kernel.name), given.get((flag, None))) for flag in _SIZES.values())
            round_up = "round-up" in self._flags and (
                local is not None or kernel.required_local is not None or "local" not in self._flags
            )
            ranges.append(geometry.read(kernel, size, local, offset, round_up))
        return Setup(ranges, chosen)

    def _output(self, name: str, extent: Geometry, model: outputs.Model | None) -> outputs.Output:
        index, param, _ = self._outputs[name]
        return outputs.describe(self.kernels[index].facts, param, extent, model)

    def _refuse_counter(self) -> None:
        """Flags are evaluated once, so the step number in one would be some older variable of that name."""
        counter = self._options.counter
        for name, flag in {"arg": "-a", **_SIZES}.items() if counter else ():
            for target, expression in (pair for value in self._flags.all(name) for pair in grammar.assignments(value)):
                if counter in expressions.free_names(expression) and target != counter:
                    raise LaunchError(
                        f"`{expression[:80]}` in `{flag}` uses `{counter}`, but flags are evaluated once, and only the "
                        f"kernel sees `--counter {counter}`.\n"
                        f"Pass the whole array and index it by `{counter}` in the kernel, or loop in Python."
                    )

    def _read_sizes(self) -> None:
        running = [kernel.name for kernel in self.kernels]
        for name, flag in _SIZES.items():
            for kernel, expression in (pair for value in self._flags.all(name) for pair in grammar.assignments(value)):
                if kernel is not None and kernel not in running:
                    raise LaunchError(
                        f"`{flag} {kernel}=` names no kernel that runs: those are {text.names(running)}."
                        f"{text.near(kernel, running)}"
                    )
                if (flag, kernel) in self._launch_expressions:
                    raise LaunchError(f"`{flag}` is given twice{f' for `{kernel}`' if kernel else ''}. Keep one.")
                self._launch_expressions[flag, kernel] = expression
        for name in running:
            if not self._launch_expressions.keys() & {("-g", None), ("-g", name)}:
                raise LaunchError(
                    f"`{name}` has no global size. Add `-g {name}=...`, or a plain `-g` for all the rest."
                )

    def _users(self, name: str, flag: str, kernel: str | None = None) -> list[tuple[int, Param]]:
        """Return the index and the parameter of each step that has a parameter of this name."""
        running = [each.name for each in self.kernels]
        if kernel and kernel not in running:
            raise BindingError(f"`{flag} {kernel}.{name}` names no kernel that runs: those are {text.names(running)}.")
        pairs = [(i, p) for i, each in enumerate(self.kernels) if kernel in (None, each.name) for p in each.params]
        if found := [(index, param) for index, param in pairs if param.name == name]:
            return found
        known = list(dict.fromkeys(param.name for _, param in pairs))
        owners = text.names([kernel] if kernel else dict.fromkeys(running))
        raise BindingError(
            f"`{flag}` names `{name}`, but the parameters of {owners} are {text.names(known)}.{text.near(name, known)}"
        )

    def _read_expressions(self) -> dict[tuple[str | None, str], str]:
        found = {}
        for value in self._flags.all("arg"):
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
        return found

    def _writer(self, name: str) -> tuple[int, Param]:
        users = self._users(name, "-o")
        if (None, name) in self._expressions or name in self._options.inputs:
            raise BindingError(
                f"`{name}` is given by both `-o` and `{'-i' if name in self._options.inputs else '-a'}`. Keep one."
            )
        for index, param in users:
            if param.kind in ("array", "image") and (not param.const or name in self._options.swapped):
                return index, param
        index, param = users[0]
        raise BindingError(
            f"`-o {name}` asks for an output, but `{self.kernels[index].name}` declares `{param}`.\n"
            "An output is a `__global` pointer without `const`, or a `write_only` image."
        )

    def _sources_of(self, index: int) -> list[tuple[str, str, str, _Origin]]:
        """For each parameter of a step, return its name, its variable's name, its expression and its origin."""
        kernel, found = self.kernels[index], []
        unwritten = {*self._outputs, *[name for each in self.kernels[:index] for name in each.facts.writes]}
        for param in kernel.params:
            source = _Origin(kernel.name, param)
            for key in ((None, param.name), (kernel.name, param.name)):
                if expression := self._expressions.get(key):
                    read = sorted(expressions.contents_read(expression))
                    source = source._replace(
                        expression=expression,
                        key=key,
                        uses_group=bool(expressions.free_names(expression) & _OF_THE_GROUP),
                        read_too_early=[used for used in read if outputs.parameter_for(used) in unwritten],
                    )
            if param.kind == "local" and not source.expression:
                raise BindingError(
                    f"`{kernel.name}` needs a size for `{param}`. Give its number of elements:  "
                    f"-a {param.name}=local_size"
                )
            if param.name != self._options.counter:
                found.append((param.name, outputs.variable_for(param.name), source.expression, source))
        return found


def _names_in(texts: Sequence[str]) -> set[str]:
    return {name for expression in texts for name in expressions.free_names(expression)}


def _in_group(scope: Scope, extent: Geometry) -> Scope:
    if extent.local_size is None:
        return scope
    items = math.prod(extent.local_size)
    return scope.with_names({"local_size": items, "num_groups": math.prod(extent.global_size) // items})


def _check_read(source: _Origin, value: Any, used: str, array: Any, is_new: bool) -> list[str]:
    """Refuse or note an expression that reads an array before an earlier kernel of the chain has written it."""
    if array is value or (
        isinstance(value, np.ndarray) and isinstance(array, np.ndarray) and np.may_share_memory(array, value)
    ):
        return []  # It is a view, so the kernel will see the results through it.
    flag = f"`-a {source.param.name}={source.expression[:80]}`"
    fix = f"Give `{source.kernel}` the array `{used}` as a parameter, or use two cells."
    if is_new:
        raise BindingError(
            f"{flag} reads `{used}` before any kernel has run, when that new array holds only zeros.\n{fix}"
        )
    return [f"{flag} read `{used}` as it was before the run. For its new values: {fix}"]


def _variable(source: _Origin, variable: str, scope: Scope) -> Any:
    if variable in scope:
        return scope[variable]
    kernel, param, name = source.kernel, source.param, source.param.name
    fixes = f"Define it, or bind it with `-a {name}=...`" + ("" if param.const else f", or create it with `-o {name}`")
    raise BindingError(
        f"`{kernel}` takes `{param}`, but there is no variable `{variable}`."
        f"{text.near(variable, scope.names())}\n{fixes}."
    )
