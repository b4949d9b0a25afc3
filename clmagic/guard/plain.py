"""Runs a launch's plain builds in this process. They have no bounds checks, and nothing can stop a running one."""

from __future__ import annotations

from collections.abc import Sequence

from clmagic import text
from clmagic.execute.execution import Execution
from clmagic.execute.prepared import PreparedLaunch
from clmagic.instruments.bounds.monitor import verify_queued
from clmagic.memory.operand import Operand
from clmagic.memory.transfers import Commands
from clmagic.runtime import progress, stops
from clmagic.runtime.session import Arguments

_GRACE = 3.0  # seconds that a brief launch gets to end, with its copies, before Stop takes effect


def queue(launch: PreparedLaunch, operands: Sequence[Operand], values: Arguments) -> list[Commands]:
    """Enqueue the kernels on arrays that stay on one device, and return at once."""
    verify_queued(launch.kernels)
    with Execution(launch, operands) as execution:
        execution.start(values)
        return execution.leave_running()


def run(launch: PreparedLaunch, operands: Sequence[Operand], values: Arguments, is_left_to_end: bool) -> list[Commands]:
    """Run the kernels, and wait for them. If it `is_left_to_end`, Stop waits a while for whole results."""
    verify_queued(launch.kernels)
    plan, execution = launch.plan, Execution(launch, operands)
    try:
        with stops.put_off(_GRACE * is_left_to_end), execution, progress.compiling(execution.is_compiling):
            execution.start(values)
            return execution.finish()
    except KeyboardInterrupt as interrupt:
        if written := [plan.slots[slot].name for slot in sorted(plan.modified)]:
            interrupt.args = (f"The launch was not finished, so {text.names(written)} may hold partial results.",)
        raise
