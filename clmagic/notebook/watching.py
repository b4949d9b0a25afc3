"""Runs a cell with `--show`, and draws its live picture between steps."""

from __future__ import annotations

from clmagic.api.flags.scope import Scope
from clmagic.api.stepping import run_in_stretches
from clmagic.binding.geometry import whole_number
from clmagic.binding.request import Binding
from clmagic.errors import BindingError, amend
from clmagic.execute.run import Run
from clmagic.notebook.live import LivePicture


class Watcher:
    """Draws `expression`, evaluated in `scope`, after each `every` steps."""

    def __init__(self, expression: str, every: object, scope: Scope) -> None:
        self._expression, self._scope = expression, scope
        self._every = None if every is None else whole_number(every, "number of steps in `--every`", 1)
        self._picture = LivePicture(expression)

    def run(self, binding: Binding, began: float) -> Run:
        def look(done: int) -> None:
            value, steps = self._scope.evaluate(self._expression, "--show"), binding.plan.repeat
            try:
                self._picture.update(value, f"after {done:,} of {steps:,} steps" if steps > 1 else "")
            except BindingError as error:
                amend(error, before=f"`--show {self._expression[:80]}`: ")
                raise

        run = run_in_stretches(binding, began, look, self._every)
        self._picture.flush()
        return run
