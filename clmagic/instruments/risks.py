"""Says which launches could crash or hang their process in spite of the bounds checks, and so need a worker."""

from __future__ import annotations

from collections.abc import Sequence

from clmagic.plan import groups
from clmagic.plan.plan import Plan
from clmagic.runtime import quirks
from clmagic.runtime.devices import Device


def gaps(plan: Plan) -> list[str]:
    """Return a note for each kernel that is not checked in full."""
    found = []
    for step in plan.running:
        missing = (
            [step.obstacle] if not step.checks else [gap for each in step.checks for gap in each.gaps[step.kernel]]
        )
        if missing:
            what = "not checked in full" if step.checks else "not checked"
            found.append(
                f"`{step.kernel}` is {what}, so it runs in a worker process: {'; '.join(dict.fromkeys(missing))}."
            )
    return list(dict.fromkeys(found))


def may_crash(plan: Plan, devices: Sequence[Device], has_survived: bool = False) -> bool:
    """Bounds checks might not be enough: the driver could crash, or hang where it cannot be stopped.

    The answer depends on the plan's scalars, which can decide whether a whole group reaches a barrier.
    """
    doubts_stack = not has_survived or has_cpu(devices)
    return any(map(quirks.blocks_while_running, devices)) or any(
        groups.divergent_barriers(step) or (doubts_stack and groups.strains_the_stack(step)) for step in plan.running
    )


def may_outlast(timeout: float | None, plan: Plan, devices: Sequence[Device]) -> bool:
    """The launch has a time limit and a loop, on a device whose kernels might never see the stop flag.

    Only the end of its process is then sure to end it.
    """
    sites = (site for step in plan.running for checks in step.checks for site in checks.sites)
    is_deaf = timeout is not None and any(map(quirks.may_miss_stop_flag, devices))
    return is_deaf and any(site.kind == "stopped" for site in sites)


def has_cpu(devices: Sequence[Device]) -> bool:
    """On a CPU, one launch that survived a large stack says nothing of the next: an overflow can go unnoticed."""
    return any(device.kind == "cpu" for device in devices)
