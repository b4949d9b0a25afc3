"""Runs a launch under the checker, which watches its memory and its arithmetic on its own device."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Callable, Sequence

from clmagic.binding.options import Options
from clmagic.errors import KernelFault, LaunchError
from clmagic.instruments import risks, runner
from clmagic.instruments.equipping import CannotEquip, Equipped, equip
from clmagic.instruments.numerics.instrument import ArithmeticChecker
from clmagic.instruments.races import reports
from clmagic.instruments.races.instrument import RaceChecker
from clmagic.instruments.runner import Outcome
from clmagic.memory.operand import Operand
from clmagic.plan import groups
from clmagic.plan.plan import Plan
from clmagic.runtime.devices import Device
from clmagic.runtime.session import Session
from clmagic.worker import sharing

_POISONS = (0x00, 0x7E, 0xFE, 0xFF)  # As numbers of any type, these bytes give zero, huge, hugely negative and NaN.


def run(
    plan: Plan, operands: Sequence[Operand], session: Session, began: float, options: Options, has_survived: bool
) -> Outcome:
    """Whatever is found is a KernelFault, after which no array has changed. A divided launch is run whole."""
    plan = plan._replace(parts=())
    session.check_compiler()
    try:
        launch = equip(plan, session.device, [RaceChecker(options.racy), ArithmeticChecker()])
    except CannotEquip as refusal:
        raise LaunchError(
            f"The checker cannot watch `{refusal.kernel}`: {refusal.reason}. Nothing was run.\n"
            "Rewrite that part, or run it without the checker."
        ) from None
    start = functools.partial(
        runner.run, sessions=[session], began=began, timeout=options.timeout, has_survived=has_survived
    )
    try:
        outcome = start(launch, operands)
    except reports.OnlyUnset as unset:
        if plan.takes_pyopencl_images or not (harmless := _with_any_contents(plan, operands, session, options, start)):
            raise unset from None
        outcome = harmless
    races, arithmetic = outcome.readings
    return outcome._replace(notes=[*risks.gaps(launch.users_part), *outcome.notes, *races, *arithmetic])


def for_barriers(plan: Plan, devices: Sequence[Device]) -> Equipped | None:
    """Return the launch with only its barriers checked, if it needs that and can have it. It is run whole.

    Once a group's work-items part ways, a CPU's driver can go wrong even if none of them reaches the barrier there.
    The checker's build keeps them together, so the launch is either right or a KernelFault.
    """
    if not (risks.has_cpu(devices) and any(map(groups.divergent_barriers, plan.running))):
        return None
    try:
        return equip(plan, devices[0], [RaceChecker(only_barriers=True)])
    except LaunchError:
        return None


def _with_any_contents(
    plan: Plan, operands: Sequence[Operand], session: Session, options: Options, start: Callable[..., Outcome]
) -> Outcome | None:
    """Correct kernels read unset memory too, and drop what they get. So run it with several contents there.

    If its results are always the same, the arrays get them. Otherwise this gives None.
    """
    results, arithmetic = set(), []
    with contextlib.suppress(KernelFault):
        for poison in _POISONS:
            copies = runner.copies_of(plan, operands, keep_results=True)
            outcome = start(
                equip(plan, session.device, [RaceChecker(options.racy, poison), ArithmeticChecker()]),
                copies,
                in_worker=True,
            )
            arithmetic.append(outcome.readings[1])
            arrays = [copy.peek() for copy in copies]
            results.add((outcome.printed, *[hashlib.sha256(array.data).digest() for array in arrays]))
            if len(results) > 1:
                return None
        sharing.commit(plan, operands, arrays)
        sure = [note for note in arithmetic[0] if all([note in others for others in arithmetic])]
        return outcome._replace(readings=[outcome.readings[0], sure])  # The other notes came from the poison.
    return None
