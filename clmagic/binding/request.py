"""Turns a Request into a Plan and its arrays. Cells, Python calls, benchmarks and searches all come through here."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clmagic.binding import limits, notes
from clmagic.binding.arrays import ArrayArgument, NumpyArgument
from clmagic.binding.binder import Binder, Call
from clmagic.binding.geometry import require_even_groups
from clmagic.binding.options import Options
from clmagic.compiler.diagnostics import Diagnostic
from clmagic.memory.operand import Operand
from clmagic.plan.balance import Balancer, balancer_for
from clmagic.plan.divide import divide
from clmagic.plan.groups import fitted_to_stack
from clmagic.plan.plan import Plan
from clmagic.plan.swap import add_swaps
from clmagic.runtime.selection import Sessions


class Request(NamedTuple):
    """These are the kernels to run in order, each with its range and its arguments."""

    calls: Sequence[Call]
    options: Options
    sessions: Sessions


@dataclass
class Binding:
    """This is a request that has been validated. `arrays` match the plan's slots, and `calls` its steps."""

    plan: Plan
    arrays: list[ArrayArgument]
    calls: Sequence[Call]
    options: Options
    sessions: Sessions
    notes: list[str]
    warnings: list[Diagnostic]
    balancer: Balancer | None = None

    def operands(self) -> list[Operand]:
        return [array.operand() for array in self.arrays]

    def written_memory(self) -> list[np.ndarray]:
        return [each.array for each in self.arrays if isinstance(each, NumpyArgument) and each.returns]

    def notes_on_fault(self, argument: str | None) -> list[str]:
        return notes.after_fault(self.plan, self.calls, argument)


def bind(request: Request) -> Binding:
    """Validate the whole request, without moving any data."""
    calls, options, sessions = request
    binder = Binder(options, sessions)
    steps = tuple([binder.step(call) for call in calls])
    arrays, said = binder.arrays, binder.notes
    divided = (len(sessions) > 1 or options.pipeline > 1) and not options.check
    for call in calls if divided or options.check else ():
        require_even_groups(call.geometry, call.signature, "The checker" if options.check else "A divided launch")
    across = math.prod(calls[0].geometry.asked[:-1]) if divided else None
    steps = tuple([fitted_to_stack(step, [session.device for session in sessions]) for step in steps])
    prints = any(["printf" in step.known.builtins for step in steps])
    plan = Plan(tuple([array.slot(across) for array in arrays]), steps, options.repeat, prints=prints)
    limits.check_devices(plan, calls, arrays, sessions)
    if options.swaps:
        plan = add_swaps(plan, limits.swapped_slots(plan, arrays, options.swaps))
    said += notes.about(plan, calls, options)
    balancer = None
    if divided and plan.running:
        limits.check_division(plan, arrays, "split" if len(sessions) > 1 else "pipelined")
        balancer = balancer_for(plan, [session.device for session in sessions]) if len(sessions) > 1 else None
        limit = min(signature.max_group_size for call in calls for signature in call.signatures)
        parted = divide(plan, sessions, balancer.shares if balancer else [1.0], options.pipeline, limit)
        if parted.slices_need_proof and (unproved := notes.unprovable(plan)):
            said.append(unproved)
            plan, balancer = plan._replace(slots=tuple(slot._replace(stride=None) for slot in plan.slots)), None
        else:
            plan = parted
    limits.check_large_ranges(plan, sessions)
    return Binding(plan, arrays, calls, options, sessions, said, notes.warnings(plan), balancer)
