"""Compares a trace with an exercise's `limits`."""

from __future__ import annotations

import numbers
from collections.abc import Mapping

import numpy as np

from clmagic import text
from clmagic.errors import LaunchError
from clmagic.measure.trace import Trace

_OF_A_WORK_ITEM = ("global_reads", "global_writes", "local_reads", "local_writes")
_OF_AN_ACCESS = ("sectors", "conflicts")


def read(limits: object) -> dict[str, float]:
    """Validate the `limits` argument of an exercise, and return it as a dict."""
    if limits is None:
        return {}
    if not isinstance(limits, Mapping):
        raise LaunchError(f'`limits` takes a dict such as {{"global_reads": 2}}, not {text.brief(limits)}.')
    known = (*_OF_A_WORK_ITEM, *_OF_AN_ACCESS)
    for name, most in limits.items():
        if name not in known:
            raise LaunchError(
                f"There is no limit {text.brief(name)}; there are {text.names(known)}.{text.near(str(name), known)}"
            )
        if isinstance(most, bool) or not isinstance(most, numbers.Real) or not float(most) >= 0:
            raise LaunchError(f"The limit `{name}` must be a number of at least 0, not {text.brief(most)}.")
    return dict(limits)


def excess(trace: Trace, limits: Mapping[str, float]) -> str:
    """Describe the first limit that the trace exceeds, or return "" if it exceeds none."""
    for name, most in limits.items():
        spent, who = max(
            _by_access(trace, name) if name in _OF_AN_ACCESS else _by_work_item(trace, name), default=(0, "")
        )
        if spent > most:
            return f"{who} {spent:g} `{name}`, where {most:g} will do."
    return ""


def _by_access(trace: Trace, name: str) -> list[tuple[float, str]]:
    return [(getattr(each, name) or 0, f"`{each.array}` on line {each.line} has") for each in trace.accesses]


def _by_work_item(trace: Trace, name: str) -> list[tuple[float, str]]:
    found: list[tuple[float, str]] = []
    for step in trace.steps:
        counts = getattr(step, name)
        ids = [int(each) for each in np.unravel_index(counts.argmax(), counts.shape)[::-1]]
        found.append((int(counts.max()), f"work-item {text.extent(ids)} of `{step.name}` makes"))
    return found
