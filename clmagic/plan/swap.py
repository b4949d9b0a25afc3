"""The pass that exchanges two arrays between steps, so that the first ends with the newest state."""

from __future__ import annotations

from clmagic.plan.plan import Plan


def add_swap(plan: Plan, newest: int, other: int) -> Plan:
    """`newest` and `other` are slots."""
    written, read = plan.touched("writes"), plan.touched("reads")
    if (newest in written) != (other in written):
        in_place = newest in written
    else:  # the output is the one that is only written
        in_place = other not in written or (newest not in read and other in read)
    # A step that writes `newest` from `other` has the newest state in place before its swap.
    return plan._replace(swap=(newest, other), swaps=max(plan.repeat - in_place, 0))
