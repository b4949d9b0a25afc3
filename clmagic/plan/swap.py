"""The passes of a time loop: passing arrays round between steps, and taking a stretch of the steps."""

from __future__ import annotations

from collections.abc import Sequence

from clmagic.plan.plan import Arg, Plan, Rotation


def add_swaps(plan: Plan, groups: Sequence[tuple[int, ...]], resumes: bool = False) -> Plan:
    """Each group is two slots or three, and ends newest first. A plan that `resumes` follows earlier steps."""
    rotations = []
    for slots in groups:
        # A step that writes the first of a pair from the second has the newest state in place before its swap.
        in_place = len(slots) == 2 and _writes_first(plan, *slots)
        lead = int(in_place and resumes)
        rotations.append(Rotation(slots, max(lead + plan.repeat - in_place, 0), lead))
    return plan._replace(swap=tuple([slot for slots in groups for slot in slots]), rotations=tuple(rotations))


def _writes_first(plan: Plan, newest: int, other: int) -> bool:
    written, read = plan.touched("writes"), plan.touched("reads")
    if (newest in written) != (other in written):
        return newest in written
    return other not in written or (newest not in read and other in read)  # the output is the one that is only written


def stretch_of(plan: Plan, done: int, steps: int) -> Plan:
    """The next `steps` of a plan, for arrays as the stretches of its first `done` steps have left them."""

    def later(arg: Arg) -> Arg:
        return arg._replace(value=(arg.value[0], arg.value[1] + done)) if arg.kind == "counter" else arg

    plan = plan._replace(repeat=steps, steps=tuple(s._replace(args=tuple(map(later, s.args))) for s in plan.steps))
    return add_swaps(plan, [rotation.slots for rotation in plan.rotations], done > 0) if plan.swap else plan
