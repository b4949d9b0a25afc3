"""Runs a candidate's first launch in its worker: plain if it is proved safe, and otherwise with bounds checks.

A checked build takes longer to compile than the plain one, which timing needs anyway.
"""

from __future__ import annotations

import math
import time

import pyopencl as cl

from clmagic.execute.execution import Execution
from clmagic.execute.prepared import PreparedLaunch
from clmagic.instruments import risks, runner
from clmagic.instruments.bounds import faults
from clmagic.language.analysis.intervals import Pointer, Range, Value, exactly
from clmagic.language.analysis.proof import statements
from clmagic.language.facts import Param
from clmagic.plan.plan import Arg, Plan
from clmagic.runtime import quirks
from clmagic.runtime.devices import Device
from clmagic.runtime.session import Session
from clmagic.worker import protocol
from clmagic.worker.sharing import SharedLaunch

# Iterations of loops, in one work-item and in all. More could last for minutes, and only checks stop a kernel gently.
_MOST_EACH, _MOST_IN_ALL = 1 << 24, 1 << 37


def run(shared: SharedLaunch, timeout: float | None) -> runner.Outcome:
    sessions = shared.sessions()
    if not is_proved(shared.plan, sessions[0].device):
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


def is_proved(plan: Plan, device: Device) -> bool:
    """Return whether the plan is one launch of one kernel that provably stays in bounds and ends soon enough."""
    from clmagic.language.read.parsing import Unreadable, parse

    step, *others = plan.steps
    if others or plan.repeat != 1 or plan.parts or plan.images or not step.checks or risks.may_crash(plan, [device]):
        return False
    try:
        kernel = parse(step.sources[0], step.checks[0].target).kernels[step.kernel]
    except Unreadable:
        return False
    arguments = [_value(plan, param, arg) for param, arg in zip(step.known.params, step.args, strict=True)]
    each = statements.iterations(kernel, Range(*step.range_of(None)), arguments)
    return each is not None and each <= _MOST_EACH and each * math.prod(step.global_size) <= _MOST_IN_ALL


def _value(plan: Plan, param: Param, arg: Arg) -> Value:
    if arg.kind == "array":
        return Pointer(plan.slots[arg.value].nbytes, not param.const)
    if arg.kind == "local":
        return Pointer(arg.value, not param.const)
    number = param.integer_in(arg.value) if arg.kind == "value" else None
    return None if number is None else exactly(number)
