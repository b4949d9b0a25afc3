"""A cell's or a file's launch flags as a Python function: what `add(a, b)` and `prog(a, b)` run."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import re
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from clmagic import text
from clmagic.api.flags import arguments, expressions, grammar, outputs
from clmagic.api.flags.grammar import ParsedFlags
from clmagic.api.flags.recipe import Setup, recipe_for
from clmagic.api.flags.scope import Scope
from clmagic.api.launch import Launch, bind_values, calls_of, run_steps
from clmagic.binding.request import Binding
from clmagic.compiler.headers import headers
from clmagic.errors import BindingError, LaunchError
from clmagic.runtime.progress import notice_once
from clmagic.runtime.selection import Sessions
from clmagic.runtime.settings import changes


class Function:
    """Evaluates the launch flags over a call's arguments, and runs the launch.

    `kept` has the values of the flags' other names, and `shapes` the shapes of the arrays that the cell saw.
    `compiled` has the text that each expression of `-D`, `-I`, `--options` or `--tune` gave the build.
    """

    def __init__(
        self,
        program: arguments.HasKernels,
        flags: ParsedFlags,
        kept: dict[str, Any],
        shapes: dict[str, tuple[int, ...]],
        compiled: dict[str, str],
    ) -> None:
        self._program, self._flags, self._kept, self._shapes, self._compiled = program, flags, kept, shapes, compiled
        self._read_at = -1  # The flags are read again in each new cell, and after an edit to a header cell.

    def capture(self, scope: Scope, *, ran: bool, earlier: Function | None = None) -> None:
        """Keep the values that `scope` has for the flags' other names, and the arrays' shapes if the cell `ran`.

        `earlier` is the Function from before an edit to the file's flags, whose values and shapes still hold.
        """
        self._read_flags()
        if earlier:
            old = earlier.state()
            rebuilt = old["compiled"].keys() | self._compiled.keys()
            scope = scope.with_names({name: value for name, value in old["kept"].items() if name not in rebuilt})
            self._shapes |= old["shapes"] if old["flags"]["global"] == self._flags.all("global") else {}
        self._kept |= {name: scope[name] for name in self._others if name in scope or name in scope.variables}
        if ran:
            arrays = [name for name, param in self._recipe.parameters.items() if param.kind in ("array", "image")]
            arrays += [name for name, value in self._kept.items() if isinstance(getattr(value, "shape", 0), tuple)]
            self._shapes |= {name: shape for name in arrays if (shape := _shape(scope.get(name)))}
        self._required -= self._kept.keys()

    @property
    def name(self) -> str:
        """The name of the kernel that it runs, or those of a chain with commas between."""
        self._refresh()
        return self._name

    @property
    def flags(self) -> ParsedFlags:
        return self._flags

    @property
    def parameters(self) -> list[str]:
        """The parameters that a call can give by position."""
        return self._parameters

    @property
    def kept(self) -> dict[str, Any]:
        """The values of the variables that the launch's flags use, besides the parameters."""
        self._refresh()
        return {name: value for name, value in self._kept.items() if name in self._recipe.names}

    @property
    def tuned(self) -> dict[str, str]:
        """The text of the winning value for each name of `--tune`."""
        names = re.findall(r"(\w+)\s*=(?!=)", " ".join(self._flags.all("tune")))
        return {name: self._compiled[name] for name in names if name in self._compiled}

    @property
    def fixed_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the cell's arrays, for those that the range does not follow or that a macro was made from."""
        self._refresh()
        is_fixed = self._range.isdisjoint(self._parameters)
        names = self._parameters if is_fixed else set().union(*self._in_build.values()).intersection(self._parameters)
        return {name: shape for name, shape in self._shapes.items() if name in names}

    def _refresh(self) -> None:
        if self._read_at != headers.edits + changes.cells:
            self._read_flags()

    def _read_flags(self) -> None:
        now = headers.edits + changes.cells
        self._kernels = arguments.kernels_of(self._flags, self._program)
        self._name = ", ".join(dict.fromkeys(kernel.name for kernel in self._kernels))
        self._recipe = recipe = recipe_for(self._flags, self._kernels)
        self._parameters, self._range = list(recipe.parameters), recipe.range_names
        self._inputs = [name for name, param in recipe.parameters.items() if param.kind == "array" and param.const]
        self._in_build = {field: expressions.free_names(field) for field in self._compiled}
        self._others = sorted(recipe.names.union(*self._in_build.values()) - recipe.parameters.keys())
        unset = [name for name in self._others if name not in self._kept and not hasattr(builtins, name)]
        self._required, self._allowed = {*self._parameters, *unset}, {*self._parameters, *self._others}
        self._allowed |= {*recipe.new_variables.values()}
        self._read_at = now

    @functools.cached_property
    def _launch_for(self) -> Callable[[Setup], Launch]:
        """A cache of Launches, so that a repeated call skips binding and the bounds checks that have passed."""
        return functools.lru_cache(64)(lambda setup: setup.launch(self._kernels))

    def __call__(self, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        launch, values, made = self._evaluate(args, named)
        run_steps(launch, values)
        return tuple(made.values()) if len(made) > 1 else next(iter(made.values()), None)

    def bind(self, args: Sequence[Any], named: Mapping[str, Any], sessions: Sessions | None = None) -> Binding:
        """Bind the launch that a call would run. A name that `bench` takes for itself can be given as `bytes_`."""
        self._refresh()
        known = self._allowed
        named = {key if key in known else key.removesuffix("_"): value for key, value in named.items()}
        launch, values, _ = self._evaluate(args, named)
        return bind_values(calls_of(launch, sessions), values)

    def _evaluate(
        self, args: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[Launch, list[dict[str, Any]], dict[str, Any]]:
        """Return the launch for a call, each step's arguments, and the arrays of `-o`."""
        self._refresh()
        given = dict(zip(self._parameters, args))  # noqa: B905 (a keyword would slow it)
        if named or not len(args) == len(given) == len(self._required):
            given.update(named)
            if len(given) != len(args) + len(named) or not self._required <= given.keys() <= self._allowed:
                raise self._misuse(args, named)
        for name in self._inputs:
            if type(given[name]) is list:  # The flags may ask for its size, which only an array has.
                with contextlib.suppress(ValueError):  # Binding explains a ragged list.
                    given[name] = np.asarray(given[name])
        for name in self._recipe.new_variables.values() if named else ():
            if name in given and given[name] is None:  # As with NumPy's `out=None`, this asks for a new array.
                del given[name]
        scope = Scope({**self._kept, **given}, {})
        if self._shapes and self._range.isdisjoint(given):
            self._check_shapes(given)
        for field, names in self._in_build.items():
            if not names.isdisjoint(given):
                self._check_build(field, scope)
        launch, values, made, notes = self._recipe.evaluate(scope, self._launch_for, given)
        for note in notes:
            notice_once(note, self.name)
        return launch, values, made

    def _check_shapes(self, given: Mapping[str, Any]) -> None:
        for name, shape in self._shapes.items():
            if name in given and (now := _shape(given[name])) != shape and given[name] is not None:
                sizes = sorted(self._range & self._kept.keys())
                keyword = f", or give {text.names(f'{each}=' for each in sizes)} in the call" if sizes else ""
                raise LaunchError(
                    f"`{name}` has shape {now}, but had {shape} in the cell, and the range "
                    f"`-g {' -g '.join(self._flags.all('global'))}` depends on no argument.\n"
                    f"Write the range from the array, such as `-g {name}.size`{keyword}. "
                    f"For a kernel that strides over any length:  -g min({name}.size, 1024) --round-up"
                )

    def _check_build(self, field: str, scope: Scope) -> None:
        if (now := grammar.as_text(scope.evaluate(field, "-D"))) != self._compiled[field]:
            raise LaunchError(
                f"`{self.name}` was compiled with `{field}` as {self._compiled[field][:80]}, but in this call it is "
                f"{now[:80]}.\nBuild it again with that value, or make the macro a parameter."
            )

    def _misuse(self, args: Sequence[Any], named: Mapping[str, Any]) -> BindingError:
        names, first = self._parameters, self._recipe.kernels[0]
        usage = f"`{self.name}` takes {text.count(len(names), 'argument')} ({', '.join(names)})"
        whole = f"{first.name}.over(n)({', '.join(param.name for param in first.params)})"
        if len(args) > len(names):
            supplied = [flag for param in first.params if (flag := self._recipe.supplier(param.name))]
            rest = f"\nThe rest come from {text.names(supplied)}. To pass them yourself:  {whole}" if supplied else ""
            if written := [f"{name}=" for name in self._recipe.new_variables.values()]:
                rest += f"\nTo write into an array of your own, give it by name, as {text.names(written)}."
            return BindingError(f"{usage}, but was given {len(args)}.{rest}")
        for name in named:
            if name in names[: len(args)]:
                return BindingError(f"{usage}, and was given `{name}` twice.")
            if name not in self._allowed:
                if flag := self._recipe.supplier(outputs.parameter_for(name)):
                    return BindingError(f"{usage}, and `{name}` comes from `{flag}`. To pass it yourself:  {whole}")
                used = [each for each in self._others if each in self._kept or each in self._required]
                others = f" Its flags also use {text.names(used)}." if used else ""
                return BindingError(f"{usage}, and none is called `{name}`.{text.near(name, self._allowed) or others}")
        if missing := [name for name in names[len(args) :] if name not in named]:
            return BindingError(f"{usage}, but was not given {text.names(missing)}.")
        missing = sorted(self._required - {*names, *named})
        return BindingError(f"The flags of `{self.name}` use {text.names(missing)}. Give it by name:  {missing[0]}=...")

    def state(self) -> dict[str, Any]:
        """Return the state as plain data. Modules go by name, since a pickle cannot hold one."""
        modules = {name: value.__name__ for name, value in self._kept.items() if isinstance(value, ModuleType)}
        kept = {name: value for name, value in self._kept.items() if name not in modules}
        flags, shapes = self._flags.values, self._shapes
        return {"flags": flags, "kept": kept, "modules": modules, "shapes": shapes, "compiled": self._compiled}

    @classmethod
    def from_state(cls, program: arguments.HasKernels, state: Mapping[str, Any]) -> Function:
        kept = state["kept"] | {name: importlib.import_module(module) for name, module in state["modules"].items()}
        return cls(program, ParsedFlags("", state["flags"]), kept, state["shapes"], state["compiled"])


def _shape(value: Any) -> tuple[int, ...] | None:
    """Return the value's shape, or None for a scalar and for a value that binding will refuse."""
    try:
        return tuple(value.shape) if hasattr(value, "shape") else np.shape(value) or None
    except (ValueError, TypeError):
        return None
