"""What `--trace` adds to a cell."""

from typing import Any

from clmagic.binding.request import Binding
from clmagic.measure.benchmark import Aims
from clmagic.measure.trace import Trace, take_trace


def before_run(binding: Binding) -> Trace:
    return take_trace(binding)


def with_counts(aims: Aims | None, trace: Trace | None) -> Aims | None:
    return aims


def outputs(trace: Trace | None, quiet: bool) -> list[Any]:
    """What to display after the cell's report."""
    return [] if trace is None else [trace]
