"""Puts a plan's checked builds in place of its plain ones, and gives them their hidden arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence

import pyopencl as cl

from clmagic.compiler.source import Source
from clmagic.language.analysis.samplers import SamplerRange
from clmagic.plan.divide import whole_range
from clmagic.plan.plan import Arg, Part, Plan, Step
from clmagic.runtime import quirks
from clmagic.runtime.devices import Device

_REGISTERS, _MOST_REGISTERS = 1 << 16, 255  # NVIDIA allows this many for a group, and for a work-item.


def add_checks(plan: Plan, devices: Sequence[Device]) -> Plan:
    """Return the checked plan. Each part may touch only its own slices, which proves that a divided launch is right."""
    return plan._replace(steps=tuple([_checked(plan, step, devices) if step.checks else step for step in plan.steps]))


def _checked(plan: Plan, step: Step, devices: Sequence[Device]) -> Step:
    limits = {part: _limits(plan, step, part) for part in plan.parts or [None]}
    sources = [_fitted(checks.source, step, device) for checks, device in zip(step.checks, devices, strict=True)]
    own = len(step.known.params)  # Any further arguments are an instrument's, and come last.
    args = (*step.args[:own], Arg("", "report", None), Arg("", "limits", limits), *step.args[own:])
    step = step._replace(sources=tuple(sources), args=args)
    return whole_range(step) if plan.parts else step


def _limits(plan: Plan, step: Step, part: Part | None) -> bytes:
    """Pack a step's limits, without the four bytes of the serial that start them."""
    bounds = [
        plan.bytes_of(plan.slots[arg.value], part) if arg.kind == "array" else (0, arg.value or 0)
        for param, arg in zip(step.known.params, step.args, strict=False)
        if param.kind in ("array", "local")
    ]
    settings = [arg.value for arg in step.args if arg.kind == "sampler"]
    samplers = [SamplerRange.of(mode != cl.addressing_mode.NONE, normalized) for normalized, mode, _ in settings]
    return step.checks[part.device if part else 0].limits(step.kernel, bounds, 1, samplers)[4:]


def _fitted(source: Source, step: Step, device: Device) -> Source:
    """Limit the build's registers, so that the checks do not make a group too large that ran without them."""
    allowed = _REGISTERS // (-(-math.prod(step.local_size or ()) // 128) * 128) // 8 * 8
    if allowed < _MOST_REGISTERS and quirks.reports_registers(device):
        return source.changed(options=[f"-cl-nv-maxrregcount={allowed}"])
    return source
