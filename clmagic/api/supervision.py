"""A hook on every launch of the process, by which an exercise checks, times and traces what its answer runs."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Protocol

import numpy as np

from clmagic.binding.request import Binding, Request
from clmagic.execute.run import Run
from clmagic.runtime import stops
from clmagic.runtime.settings import changes


class Supervisor(Protocol):
    """`inputs` are the arrays that launches were given, as they were then, each with its parameter's name."""

    @property
    def inputs(self) -> Sequence[tuple[str, np.ndarray]]: ...

    def bind(self, request: Request) -> Binding:
        """Bind the request, in place of `binding.request.bind`."""

    def ran(self, run: Run) -> None:
        """Called after each launch from Python."""


current: Supervisor | None = None


@stops.block
def under(supervisor: Supervisor) -> Generator[None]:
    """Send every launch in the block through `supervisor`. Repeats are bound again, so that it sees them too."""
    global current
    before, current = current, supervisor
    changes.count += 1
    try:
        yield
    finally:
        current = before
