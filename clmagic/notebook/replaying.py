"""Reads `--explain`, and displays an Explanation: its words, its picture, and in a live notebook its stepper."""

from __future__ import annotations

import re
from collections import deque

from clmagic import plots
from clmagic.api.flags.scope import Scope
from clmagic.binding.request import Binding
from clmagic.display import markers
from clmagic.display.document import block_of
from clmagic.execute.run import Run
from clmagic.measure.explanation import Explanation
from clmagic.measure.replay import Replay
from clmagic.notebook import stepper
from clmagic.notebook.showing import show, show_figure
from clmagic.runtime.progress import still_running

_ELEMENT = re.compile(r"([\w.]+)\s*\[(.+)\]", re.DOTALL)
_KEPT = 8  # Only this many Runs keep their explanation, because each holds a record and copies of the arrays.
_explained: deque[Run] = deque()


class Asked:
    """What `--explain` asks for. It is worked out before the launch, so that a mistake in it changes nothing."""

    def __init__(self, value: str, scope: Scope, binding: Binding) -> None:
        self._replay = Replay(binding)
        with still_running(", ".join(step.kernel for step in binding.plan.steps)):
            if element := _ELEMENT.fullmatch(value.strip()):
                self.explanation = self._replay.element(element[1], scope.evaluate(element[2], "--explain"))
            else:
                self.explanation = self._replay.work_item(scope.evaluate(value, "--explain"))

    def after(self, run: Run, ran: Binding) -> None:
        """Hold the explanation against the launch's own result, and give it to the Run."""
        self.explanation.observe(self._replay.result(self.explanation, ran))
        keep(run, self.explanation)


def keep(run: Run, explanation: Explanation | None) -> None:
    if explanation and not run.explanation:
        run.explanation = explanation
        _explained.append(run)
        if len(_explained) > _KEPT:
            _explained.popleft().explanation = None


def present(explanation: Explanation, *, quiet: bool = False) -> None:
    """Show an explanation in full. If `quiet`, show only its words."""
    show(block_of(explanation))
    if not quiet:
        show_picture(explanation)
    if not quiet and markers.in_kernel() and explanation.steps:
        stepper.show(explanation)


def show_picture(explanation: Explanation | None) -> None:
    if explanation and explanation.has_picture:
        show_figure(plots.plot(explanation))


class Output:
    """One of a cell's outputs: an explanation in full, or only its `picture`."""

    def __init__(self, explanation: Explanation, *, quiet: bool = False, picture: bool = False) -> None:
        self._explanation, self._quiet, self._picture = explanation, quiet, picture

    def _ipython_display_(self) -> None:
        show_picture(self._explanation) if self._picture else present(self._explanation, quiet=self._quiet)
