"""Puts readable ticks on logarithmic axes."""

from __future__ import annotations

from collections.abc import Callable

from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from clmagic import text


def duration(seconds: float) -> str:
    scale, unit = text.time_unit(seconds * 1.001)
    return f"{seconds / scale:g} {unit}"


def amount(value: float) -> str:
    return f"{value:,.0f}" if 1 <= value < 1e6 else f"{value:g}"


def label_log(axis: Axis, words: Callable[[float], str]) -> None:
    """Label an axis whose limits are already set. A short range gets ticks between the powers of ten."""
    low, high = axis.get_view_interval()
    between = (1,) if high / low > 300 else (1, 2, 5) if high / low > 5 else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set_major_locator(LogLocator(subs=between, numticks=12))
    axis.set_major_formatter(FuncFormatter(lambda value, _: words(value)))
    axis.set_minor_formatter(NullFormatter())
