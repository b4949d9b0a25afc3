"""Runs a candidate's first launch in its worker: plain if it is proved safe, and otherwise with bounds checks.

A checked build takes longer to compile than the plain one, which timing needs anyway.
"""

from __future__ import annotations

import time

import pyopencl as cl

from clmagic.execute.execution import Execution
from clmagic.execute.prepared import PreparedLaunch
from clmagic.guard.proving import seconds_if_proved
from clmagic.instruments import runner
from clmagic.instruments.bounds import faults
from clmagic.runtime import quirks
from clmagic.runtime.session import Session
from clmagic.worker import protocol
from clmagic.worker.sharing import SharedLaunch

_LONGEST = 600.0  # A launch that might take more seconds than this runs checked, since only checks stop it gently.


def run(shared: SharedLaunch, timeout: float | None) -> runner.Outcome:
    sessions = shared.sessions()
    seconds = seconds_if_proved(shared.plan, [sessions[0].device])
    if seconds is None or seconds > _LONGEST or len(shared.plan.steps) * shared.plan.repeat > 1:
        return runner.run_shared(shared, timeout)
    with Execution(PreparedLaunch(shared.plan, sessions), shared.operands()) as execution:
        execution.start()
        _await_compiler(sessions[0])
        protocol.report_start()
        execution.finish()
        if timeout is not None and execution.kernel_seconds() > timeout:
            raise faults.timed_out(timeout, shared.plan.running)
    return runner.Outcome([], [])


def _await_compiler(session: Session) -> None:
    """Wait until the latest kernel has started, since a timeout must not count the compiling."""
    if quirks.compiles_at_launch(session.device) and (event := session.last):
        session.flush()
        while event.command_execution_status > cl.command_execution_status.RUNNING:
            time.sleep(0.001)
