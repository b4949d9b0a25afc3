"""The pass that puts traced builds in place of checked ones, and gives each step a hidden buffer."""

from __future__ import annotations

from collections.abc import Sequence

from clmagic.language.facts import MAX_ALIGNMENT
from clmagic.language.tracing.layout import TracedSource
from clmagic.plan.plan import Arg, Plan, Size, Slot


def add_tracing(plan: Plan, sources: Sequence[TracedSource], local_sizes: Sequence[Size | None]) -> Plan:
    """The plan's running steps, undivided, for its first device. `with_buffers` must follow."""
    steps = [
        step._replace(
            sources=step.sources[:1],
            local_size=local,
            args=(*step.args, Arg("", "array", slot)),
            checks=(source.checks,),
        )
        for slot, (step, source, local) in enumerate(
            zip(plan.running, sources, local_sizes, strict=True), len(plan.slots)
        )
    ]
    return plan._replace(slots=tuple([slot._replace(stride=None) for slot in plan.slots]), steps=tuple(steps), parts=())


def with_buffers(plan: Plan, sizes: Sequence[int]) -> Plan:
    """`sizes` has the bytes of each step's buffer."""
    return plan._replace(slots=(*plan.slots, *[Slot("the trace", size, 4, MAX_ALIGNMENT, True) for size in sizes]))
