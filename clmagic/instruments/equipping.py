"""Puts instruments into a plan: has a worker make each kernel's build with their hooks, and adds their arguments."""

from __future__ import annotations

import dataclasses
import pickle
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from clmagic.compiler.source import Source
from clmagic.errors import LaunchError
from clmagic.instruments.instrument import HookMaker, Instrument, Needs, StepBuild, StepNeeds
from clmagic.language.facts import MAX_ALIGNMENT
from clmagic.language.read.target import Target
from clmagic.language.rewrite.report import CheckedSource
from clmagic.plan.plan import Arg, Plan, Slot, Step
from clmagic.runtime.devices import Device
from clmagic.worker import builds, endings
from clmagic.worker.process import Lost, lease


class CannotEquip(LaunchError):
    """A kernel can have no build with these instruments. `kernel` is its name, and `reason` a clause that says why."""

    kernel = reason = ""


class Fitted(NamedTuple):
    """An instrument in one launch."""

    instrument: Instrument
    builds: Sequence[StepBuild]
    needs: Needs


class Equipped(NamedTuple):
    """A launch with its instruments, if any. It holds no array, and can be sent to a worker.

    The instruments' buffers are the last slots of `plan`, and their own kernels are among its steps.
    """

    plan: Plan
    fitted: Sequence[Fitted] = ()

    @property
    def users_part(self) -> Plan:
        """Return the plan, with only the user's arrays and kernels."""
        if not self.fitted:
            return self.plan
        arrays = len(self.plan.slots) - sum([len(each.needs.buffers) for each in self.fitted])
        steps = tuple([build.step for build in self.fitted[0].builds])
        return self.plan._replace(slots=self.plan.slots[:arrays], steps=steps)


def equip(plan: Plan, device: Device, instruments: Sequence[Instrument]) -> Equipped:
    """Return the steps of `plan` that have work, undivided and with these instruments. `device` is the plan's first."""
    made = [_with_hooks(step, instruments) for step in plan.running]
    steps, tables = [step for step, _ in made], list(zip(*[tables for _, tables in made], strict=True))
    slots = [slot._replace(stride=None) for slot in plan.slots]
    plan = plan._replace(slots=tuple(slots), steps=tuple(steps), parts=())
    following: list[list[Step]] = [[] for _ in steps]
    wanted = []
    for instrument, its_tables in zip(instruments, tables, strict=True):
        wanted.append(needs := instrument.needs(plan, list(map(StepBuild, steps, its_tables)), device))
        steps = [_supplied(step, each, len(slots)) for step, each in zip(steps, needs.steps, strict=True)]
        for after, each in zip(following, needs.steps, strict=True):
            after += [each.then._replace(args=_placed(each.then.args, len(slots)))] if each.then else []
        slots += [Slot(buffer.name, buffer.nbytes, 1, MAX_ALIGNMENT, False) for buffer in needs.buffers]
    for step in builds.with_working_checks(plan._replace(steps=tuple(steps)), [device]).steps:
        if step.obstacle:
            raise _refusal(step, step.obstacle)
    in_order = [each for step, after in zip(steps, following, strict=True) for each in (step, *after)]
    fitted = map(Fitted, instruments, [list(map(StepBuild, steps, each)) for each in tables], wanted)
    return Equipped(plan._replace(slots=tuple(slots), steps=tuple(in_order)), list(fitted))


def _with_hooks(step: Step, instruments: Sequence[Instrument]) -> tuple[Step, list[Any]]:
    """Return the step with the instruments' build in place of its checked one, and their tables."""
    if not step.checks:
        raise _refusal(step, step.obstacle)
    makers = [instrument.hooks(step) for instrument in instruments]
    made = _rewritten(step.checks[0].original, step.checks[0].target, step.kernel, makers)
    if isinstance(made, str):
        raise _refusal(step, made)
    return step._replace(sources=step.sources[:1], checks=(made[0],)), made[1]


def _supplied(step: Step, needs: StepNeeds, first_slot: int) -> Step:
    (checks,) = step.checks
    return step._replace(
        args=(*step.args, *_placed(needs.args, first_slot)),
        checks=(dataclasses.replace(checks, source=checks.source.changed(before=needs.defines)),),
        local_size=step.local_size or needs.local_size,
    )


def _placed(args: Sequence[Arg], first_slot: int) -> tuple[Arg, ...]:
    """Return an instrument's arguments, with a slot of the plan for each position among its own buffers."""
    return tuple([arg._replace(value=arg.value + first_slot) if arg.kind == "array" else arg for arg in args])


def _refusal(step: Step, reason: str) -> CannotEquip:
    error = CannotEquip(f"`{step.kernel}` cannot be instrumented: {reason}. Nothing was run.")
    error.kernel, error.reason = step.kernel, reason
    return error


@cached(
    LRUCache(256),
    key=lambda source, target, kernel, makers: (source.digest, target, kernel, pickle.dumps(makers)),
    lock=threading.Lock(),
)
def _rewritten(
    source: Source, target: Target, kernel: str, makers: list[HookMaker]
) -> tuple[CheckedSource, list[Any]] | str:
    """Return the build and the tables, or else why there are none."""
    with lease() as worker:
        try:
            return worker.call(_rewrite, source, target, kernel, makers)
        except Lost as lost:
            if lost.code and (error := endings.not_the_kernels_fault(lost.code, worker.last_words())):
                raise error from None
            return "the parser crashed on it"


def _rewrite(
    source: Source, target: Target, kernel: str, makers: list[HookMaker]
) -> tuple[CheckedSource, list[Any]] | str:
    """This runs in the worker, which alone may load libclang."""
    from clmagic.language.read.parsing import Unreadable, parse
    from clmagic.language.rewrite.program import add_hooks

    try:
        return add_hooks(parse(source, target), kernel, makers)
    except Unreadable as unreadable:
        return str(unreadable)
