"""Takes the trace of a cell with `--trace`, and displays it after the cell's report."""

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
    """Trace copies of the arrays before the launch, so that the trace meets the data that the launch will."""
    with still_running(", ".join(step.kernel for step in binding.plan.steps)):
        return take_trace(binding)


def with_counts(aims: Aims | None, trace: Trace | None) -> Aims | None:
    """Fill in the counts that the user has not typed.

    Only distinct bytes count. Caches can serve a byte that is asked for again, so main memory sets no roof for it.
    """
    if aims is None or trace is None:
        return aims
    distinct = sum(kernel.distinct_bytes for kernel in trace.kernels)
    return aims._replace(flops=aims.flops or trace.flops or None, bytes=aims.bytes or distinct or None)


def outputs(trace: Trace | None, quiet: bool) -> list[Any]:
    """List what to display after the cell's report. A `quiet` cell has no picture."""
    return [] if trace is None else [_Output(trace, quiet)]


class _Output:
    def __init__(self, trace: Trace, quiet: bool) -> None:
        self._trace, self._quiet = trace, quiet

    def _ipython_display_(self) -> None:
        show(block_of(self._trace))
        if not self._quiet:
            trace_control.show(self._trace)
