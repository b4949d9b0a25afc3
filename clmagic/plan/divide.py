"""Cuts a launch into parts along its last dimension, for several devices or for a pipeline."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence

from clmagic.compiler.source import Source
from clmagic.language.analysis.builtins import named
from clmagic.language.rewrite import runtime
from clmagic.plan.plan import Part, Plan, Size, Step
from clmagic.runtime.session import Session

_ASK_THE_RANGE = {"get_group_id", "get_num_groups", "get_global_size", "get_global_offset", "get_global_linear_id"}
_GROUP = 256


def largest_divisor(number: int, limit: int) -> int:
    return next(divisor for divisor in range(max(min(limit, number), 1), 0, -1) if number % divisor == 0)


def divide(plan: Plan, sessions: Sequence[Session], shares: Sequence[float], chunks: int, limit: int) -> Plan:
    """Return the plan with a share for each device, cut into `chunks` parts. `limit` bounds a group's size."""
    first = plan.steps[0]
    *across, along = first.global_size
    uses_groups = any(step.known.uses_local or any(map(_depends_on_group, step.known.builtins)) for step in plan.steps)
    local = first.local_size or _group_for(first.global_size, sessions, limit, len([s for s in shares if s]) * chunks)
    if not first.local_size and not uses_groups and math.prod(local) < 32:
        # An awkward size: better that each driver chooses for itself, for parts that are round numbers.
        local, unit = None, max(min(_GROUP // math.prod(across), along // (8 * chunks)), 1)  # type: ignore[assignment]
    else:
        unit = local[-1]
    units = -(-along // unit)
    weights = [(device, share / chunks) for device, share in enumerate(shares) for _ in range(chunks) if share]
    cuts = [round(units * reached) for reached in itertools.accumulate(weight for _, weight in weights)]
    for index in range(len(cuts) - 1):  # No part is left empty while there are units for all.
        if units >= len(cuts):
            cuts[index] = min(max(cuts[index], (cuts[index - 1] if index else 0) + 1), units - (len(cuts) - 1 - index))
    edges = [0, *(min(cut * unit, along) for cut in cuts[:-1]), along]
    parts = tuple(Part(device, a, b) for (device, _), a, b in zip(weights, edges, edges[1:], strict=False) if a < b)
    steps = tuple(whole_range(step._replace(local_size=local)) for step in plan.steps)
    return plan._replace(steps=steps, parts=parts)


def _depends_on_group(builtin: str) -> bool:
    return named(builtin).tells_group or builtin in _ASK_THE_RANGE - {"get_global_size"}


def _group_for(size: Size, sessions: Sequence[Session], limit: int, parts: int) -> Size:
    """Return one local size for every part, so that all devices have the same groups and nothing compiles twice."""
    room, group = min(limit, _GROUP), []
    for axis, whole in enumerate(size):
        most = min(room, *(session.device.max_local_sizes[axis] for session in sessions))
        group.append(largest_divisor(whole, min(most, whole // parts) if axis == len(size) - 1 else most))
        room //= group[-1]
    return tuple(group)


def whole_range(step: Step) -> Step:
    """Return the step with get_global_size and the like redefined, so that a part answers for the whole launch."""
    if not step.known.builtins & _ASK_THE_RANGE:
        return step
    return step._replace(sources=tuple([_answering_for(source, step.global_size) for source in step.sources]))


@functools.lru_cache(maxsize=64)
def _answering_for(source: Source, size: Size) -> Source:
    w, h, d = (*size, 1, 1)[:3]
    bodies = {
        "get_global_size": f"n == 0 ? {w}UL : n == 1 ? {h}UL : n == 2 ? {d}UL : 1UL",
        "get_num_groups": "clmagic_get_global_size(n) / get_local_size(n)",
        "get_group_id": "get_global_id(n) / get_local_size(n)",
        "get_global_offset": "0",
    }
    linear_id = f"get_global_id(0) + {w}UL * (get_global_id(1) + {h}UL * get_global_id(2))"
    return source.changed(before=[*runtime.piece("ids"), *redefinitions("clmagic", bodies, linear_id), "#line 1"])


def redefinitions(prefix: str, bodies: Mapping[str, str], linear_id: str) -> list[str]:
    """Return lines that make work-item functions give these expressions of their axis `n`.

    A body calls the functions as they were before these lines, and `linear_id` as they are after.
    """
    lines = [f"size_t {prefix}_{name}(uint n) {{ return {body}; }}" for name, body in bodies.items()]
    lines += [f"#undef {name}" for name in (*bodies, "get_global_linear_id")]
    lines += [f"#define {name} {prefix}_{name}" for name in bodies]
    return [*lines, f"#define get_global_linear_id() ({linear_id})"]
