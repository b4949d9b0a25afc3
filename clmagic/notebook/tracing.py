"""What `--trace` adds to a cell."""

from __future__ import annotations

from typing import Any

from clmagic.binding.request import Binding
from clmagic.display.document import block_of
from clmagic.measure.benchmark import Aims
from clmagic.measure.trace import Trace, take_trace
from clmagic.notebook import trace_control
from clmagic.notebook.showing import show
from clmagic.runtime.progress import still_running


def before_run(binding: Binding) -> Trace:
    """On copies, and first, so that it meets the arrays as the launch will."""
    with still_running(", ".join(step.kernel for step in binding.plan.steps)):
        return take_trace(binding)


def with_counts(aims: Aims | None, trace: Trace | None) -> Aims | None:
    """A count that the user has typed is kept."""
    if aims is None or trace is None:
        return aims
    return aims._replace(flops=aims.flops or trace.flops or None, bytes=aims.bytes or trace.bytes or None)


def outputs(trace: Trace | None, quiet: bool) -> list[Any]:
    """What to display after the cell's report. A `quiet` cell has no picture."""
    return [] if trace is None else [_Output(trace, quiet)]


class _Output:
    def __init__(self, trace: Trace, quiet: bool) -> None:
        self._trace, self._quiet = trace, quiet

    def _ipython_display_(self) -> None:
        show(block_of(self._trace))
        if not self._quiet:
            trace_control.show(self._trace)
