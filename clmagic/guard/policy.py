"""Which launches the guard takes."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from clmagic import text
from clmagic.binding import values
from clmagic.binding.job import Job
from clmagic.errors import LaunchError
from clmagic.runtime.cache import Recent
from clmagic.runtime.settings import clock, settings

BUDGET = 3  # guarded launches of a kernel from one line of Python, in one run of a cell


@dataclass
class Tally:
    count: int = 0


_passed: Recent[Tally] = Recent(4096)
_spent: Recent[Tally] = Recent(4096)


@dataclass
class Decision:
    """`final` says that this line of Python will be left unguarded whatever integers it passes."""

    guarded: bool
    final: bool = False
    note: str = ""
    _tallies: tuple[Tally, ...] = ()

    def passed(self) -> None:
        for tally in self._tallies:
            tally.count += 1


def decide(job: Job, site: Hashable) -> Decision:
    """`site` stands for the line that made the call; None has no budget."""
    mode = "always" if job.options.check else job.options.guard or settings.guard
    if mode == "never":
        return Decision(False, final=True)
    plan = job.plan
    obstacle = fix = ""
    total = sum([slot.nbytes for slot in plan.slots])
    if raw := [entry.name for entry in job.entries if entry.layout is None]:
        obstacle = f"{text.names(raw)} is a pyopencl object, which cannot go to another process"
        fix = "Pass a NumPy array or a ClArray"
    elif total > settings.guard_limit:
        obstacle = f"the arrays take {text.size(total)}, and the guard's limit is {text.size(settings.guard_limit)}"
        fix = "Try a smaller input, raise `clmagic.settings.guard_limit`"
    if obstacle and mode == "always":
        raise LaunchError(f"This launch cannot be guarded: {obstacle}.\n{fix}, or run it unguarded.")
    if obstacle:
        return Decision(False, final=True, note=f"Not guarded: {obstacle}.")
    kernels = tuple([(step.source.digest, step.kernel) for step in plan.steps])
    passed = _passed.get(_fingerprint(job, kernels), Tally)
    spent = _spent.get((kernels, site, clock.cells, job.sessions), Tally) if site is not None else Tally()
    final = spent.count >= BUDGET
    return Decision(mode == "always" or not (passed.count or final), final, _tallies=(passed, spent))


def _fingerprint(job: Job, kernels: Hashable) -> Hashable:
    """Whatever decides which addresses a kernel touches, short of the data itself."""
    plan = job.plan
    steps = []
    for call, step in zip(job.calls, plan.steps, strict=True):
        # A float seldom becomes an index, and a slider would make every launch new.
        args = [
            arg.value
            for param, arg in zip(call.signature.params, step.args, strict=True)
            if param.kind != "value" or param._ctype.leaf.name not in values.FLOATS
        ]
        steps.append((call.geometry, *args))
    sizes = [(slot.nbytes, slot.stride) for slot in plan.slots]
    return kernels, *steps, *sizes, plan.repeat, plan.swap, job.options.pipeline, job.sessions
