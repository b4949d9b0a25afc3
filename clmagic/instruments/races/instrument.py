"""The checker as an instrument: the builds and the shadow memory that it needs, and the reading of its findings."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from clmagic import text
from clmagic.display.markers import varying
from clmagic.errors import KernelFault, LaunchError
from clmagic.instruments.bounds import faults
from clmagic.instruments.instrument import DeviceBuffer, FailedLaunch, HookMaker, Hooks, Instrument, Needs, StepBuild
from clmagic.instruments.races import reports, shadow
from clmagic.instruments.races.layout import MOST_ITEMS, RaceProblem, Shadowed
from clmagic.instruments.races.own_elements import own_element_arrays
from clmagic.plan.plan import Plan, Step
from clmagic.runtime.devices import Device


class RaceChecker(Instrument):
    """It stops a launch at its first error, which becomes a KernelFault. Its reading is a list of notes.

    Races on the `racy` arrays are allowed. With a `poison`, unset memory holds that byte, and may be read. With
    `only_barriers`, it looks for nothing but barrier divergence.
    """

    def __init__(
        self, racy: frozenset[str] = frozenset(), poison: int | None = None, *, only_barriers: bool = False
    ) -> None:
        self._racy, self._poison, self._only_barriers = racy, poison, only_barriers
        self._places: list[shadow.ShadowPlaces] = []

    def hooks(self, step: Step) -> HookMaker:
        names = defaultdict(list)
        for arg in step.args:
            if arg.kind == "array":
                names[arg.value].append(arg.name)
        aliases = [each for each in names.values() if len(each) > 1]
        racy = self._racy.union(*[each for each in aliases if self._racy.intersection(each)])
        apart = own_element_arrays(step).difference(*aliases)
        return functools.partial(
            _hooks, aliases=aliases, apart=sorted(apart | racy), racy=sorted(racy), only_barriers=self._only_barriers
        )

    def needs(self, plan: Plan, builds: Sequence[StepBuild], device: Device) -> Needs:
        for step, _ in builds:
            if (items := math.prod(step.global_size)) > MOST_ITEMS:
                raise LaunchError(
                    f"`{step.kernel}` has {items:,} work-items, and the checker can tell {MOST_ITEMS:,} apart. "
                    "Nothing was run.\nCheck a smaller range: most races show there too."
                )
        needs, self._places = shadow.lay_out(plan, builds, device, self._poison)
        if (needed := needs.buffers[0].nbytes) > (limit := memory_limit(device)):
            raise LaunchError(
                f"The checker needs {text.size(needed)} of shadow memory for this launch, and may take "
                f"{varying(f'{text.size(limit)} on {device.label}')}. Nothing was run.\n"
                "Check a smaller input: most races show there too."
            )
        return needs

    def read(self, builds: Sequence[StepBuild], buffers: Sequence[DeviceBuffer]) -> list[str]:
        return self._report(builds, buffers[0], ran_to_end=True).notes

    def explain(
        self, failure: FailedLaunch, builds: Sequence[StepBuild], buffers: Sequence[DeviceBuffer]
    ) -> KernelFault:
        fault, is_timeout = failure.fault, isinstance(failure.fault, faults.Timeout)
        errors = self._report(builds, buffers[0], ran_to_end=not fault.diagnostics and not is_timeout).errors
        if fault.diagnostics and failure.found:
            errors = [reports.stray_access(fault, failure.found), *errors]
        elif errors and is_timeout:
            errors.append(reports.timed_out(fault))
        return reports.fault(errors, failure.kept) if errors else fault

    def _report(self, builds: Sequence[StepBuild], memory: DeviceBuffer, ran_to_end: bool) -> reports.Report:
        found = []
        for (step, build), (table, spans) in zip(builds, self._places, strict=True):
            findings = build.findings(memory.read(np.uint64, table.start, table.stop), step.global_size, step.offset)
            if ran_to_end and not findings.divergence:
                _count_written(findings.problems, spans, memory)
            found.append((step, build, findings))
        return reports.report(found, self._poison is not None)


def memory_limit(device: Device) -> int:
    """Return the most bytes of shadow memory that a launch may take."""
    return min(device.max_allocation, device.memory // 2)


def _count_written(problems: list[RaceProblem], spans: dict[Shadowed, range], memory: DeviceBuffer) -> None:
    """Fill in `written` and `elements` for the problems of global arrays."""
    for shadowed, span in spans.items():
        its = [at for at, problem in enumerate(problems) if problem.array == shadowed.array]
        if its and shadowed.array.space == "global" and not shadowed.for_lanes:
            written, elements = shadowed.coverage(memory.read(np.uint64, span.start, span.stop))
            for at in its:
                problems[at] = problems[at]._replace(written=written, elements=elements)


def _hooks(*arguments: Any, **sharing: Any) -> Hooks:
    """This runs in the worker, which alone may load libclang."""
    from clmagic.instruments.races.hooks import RaceHooks

    return RaceHooks(*arguments, **sharing)
