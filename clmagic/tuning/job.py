"""States a search of `clmagic.tune` in plain values, which can go to another machine."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from clmagic import text
from clmagic.api.launch import Launch, bind_arguments
from clmagic.api.program import Program
from clmagic.binding.request import Binding
from clmagic.compiler.source import Source
from clmagic.errors import LaunchError, MismatchError
from clmagic.lab.expect import expect
from clmagic.runtime.selection import resolve
from clmagic.tuning import space
from clmagic.tuning.judge import Judge, outputs_of
from clmagic.tuning.search import Problem
from clmagic.tuning.space import Values

Arguments = dict[int | str, Any]  # A key is a position or a name.


class Variant(NamedTuple):
    """A Variant has what depends on a candidate's values: options of `Kernel.over`, and arguments."""

    over: dict[str, Any]
    args: Arguments


@dataclass
class TuningJob:
    """A TuningJob has what all candidates share. In `args`, each argument that varies is None."""

    source: Source
    kernel: str | None
    args: Arguments
    expected: Mapping[str, Any] | Callable[..., object] | None
    tolerances: dict[str, float | None]
    timeout: float | None
    device: object

    def problem(self, variant_of: Callable[[Values], Variant]) -> Problem:
        def bind(values: Values, program: Program) -> Binding:
            variant = variant_of(values)
            args = self.args | variant.args
            positional = [value for key, value in args.items() if isinstance(key, int)]
            named = {key: value for key, value in args.items() if isinstance(key, str)}
            return bind_arguments(launch_of(program, self.kernel, variant), positional, named)

        source_for = functools.partial(space.source_for, self.source)
        judge = Judge(None if self.expected is None else self._verify, self.tolerances)
        return Problem(source_for, resolve(self.device), bind, judge, self.timeout)

    def _verify(self, _: Values, trial: Binding) -> None:
        outputs = outputs_of(trial)
        if callable(self.expected):
            return _ask(self.expected, outputs)
        for name, wanted in (self.expected or {}).items():
            if name not in outputs:
                raise LaunchError(
                    f"`expect` names {text.brief(name)}, but the kernel writes {text.names(outputs)}."
                    f"{text.near(str(name), outputs)}"
                )
            expect(outputs[name], wanted, name=f"`{name}`", **self.tolerances)
        return None


def _ask(judge: Callable[..., object], outputs: Mapping[str, Any]) -> None:
    try:
        verdict: Any = judge(**outputs)
    except AssertionError as error:
        raise MismatchError(f"`expect` failed. {str(error).strip()}") from None
    if verdict is not None and not (verdict.all() if hasattr(verdict, "all") else verdict):
        raise MismatchError("`expect` did not accept its results.")


def launch_of(program: Program, kernel: str | None, variant: Variant) -> Launch:
    if kernel is None and len(program.kernels) != 1:
        raise LaunchError(f"The source's kernels are {text.names(program.kernels)}. Say which to tune, with `kernel=`.")
    return program.kernels[kernel or next(iter(program.kernels))].over(**variant.over)
