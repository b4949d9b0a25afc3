"""Sends a Job to the checker, the guard or the device, and records the Run."""

from __future__ import annotations

import time
from collections.abc import Hashable

from clmagic.binding import notes
from clmagic.binding.job import Job
from clmagic.errors import KernelFault, amend
from clmagic.execute.executor import execute
from clmagic.execute.run import Run, Span, busy, history
from clmagic.guard import guarded
from clmagic.guard import oclgrind as checker
from clmagic.guard.policy import Decision, decide
from clmagic.runtime.output import Printed, capture_stdout


def run(job: Job, began: float, site: Hashable = None, *, record: bool = True) -> tuple[Run, Decision]:
    """`began` is when the user's call did. A Run that is not `record`ed stays out of the history."""
    decision = Decision(False) if job.is_empty else decide(job, site)
    note = checker.blind_spot(job.plan) if job.options.check else decision.note
    result = Run(job.subject(note) if note else job.subject(), began, label=job.options.label)
    if not job.is_empty:
        operands = [entry.operand() for entry in job.entries]
        plan, sessions = job.plan, job.sessions
        if decision.guarded:
            runner = checker.run if job.options.check else guarded.run
            try:
                result._spans, result.printed = runner(plan, operands, sessions, began, job.options.timeout)
            except KernelFault as fault:
                amend(fault, *notes.after_fault(job, fault.argument))
                raise
            decision.passed()
        elif plan.prints:
            with capture_stdout(printed := Printed()):
                result._spans, result._unfinished = execute(plan, operands, sessions, began)
            result.printed = str(printed)
        else:
            result._spans, result._unfinished = execute(plan, operands, sessions, began)
        for operand in operands:
            operand.finish()
    result._wall = time.perf_counter() - began
    if decision.guarded:
        result.guarded = True
        result.guard = max(result._wall - busy(result._spans), 0.0)
    # In the worker, the parts of a device that the user has partitioned all run on the whole of it.
    if job.balancer and not (decision.guarded and not all(s.device._whole for s in job.sessions)):
        spans: list[Span] = result.spans
        times = [busy(span for span in spans if span.device == index) for index in range(len(job.sessions))]
        job.balancer.learn(job.shares, times, result._wall)
    if record:
        history.append(result)
    return result, decision
