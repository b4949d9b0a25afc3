"""Numbers, names and tables as people read them."""

from __future__ import annotations

import difflib
import math
import reprlib
from collections.abc import Iterable, Sequence


def figure(value: float) -> str:
    """Three significant digits, never in exponent form."""
    size = abs(value)
    return f"{value:.{0 if size >= 99.95 else 1 if size >= 9.995 else 2}f}"


def time_unit(value: float) -> tuple[float, str]:
    """The seconds in, and the name of, the unit that suits `value`."""
    return (1.0, "s") if value >= 1 else (1e-3, "ms") if value >= 1e-3 else (1e-6, "µs")


def seconds(value: float) -> str:
    scale, unit = time_unit(value)
    return f"{figure(value / scale)} {unit}"


def size(nbytes: float) -> str:
    if nbytes < 1024:
        return f"{nbytes:.0f} B"
    for unit in ("KiB", "MiB", "GiB", "TiB"):  # noqa: B007
        nbytes /= 1024
        if nbytes < 1024:
            break
    return f"{nbytes:.0f} {unit}" if nbytes.is_integer() else f"{figure(nbytes)} {unit}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def extent(sizes: Sequence[int]) -> str:
    """An NDRange size as it is typed: 64, or (8, 8)."""
    return str(sizes[0]) if len(sizes) == 1 else str(tuple(sizes))


def names(items: Iterable[str]) -> str:
    return ", ".join(f"`{item}`" for item in items) or "none"


def brief(value: object) -> str:
    """A repr short enough for a message."""
    return reprlib.repr(value)


def near(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names close to `name`, or nothing."""
    known = list(known)
    close = [other for other in known if other.lower() == name.lower()]
    close += difflib.get_close_matches(name[:100], known)
    return f" Did you mean {' or '.join(f'`{other}`' for other in dict.fromkeys(close))}?" if close else ""


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def rate(per_second: float, unit: str) -> str:
    """Always in thousands of millions, so that rates can be compared at a glance: `rate(3e12, "B")` is "3000 GB/s"."""
    giga = per_second / 1e9
    return f"{figure(giga) if giga >= 1 or not giga else f'{giga:.{2 - math.floor(math.log10(giga))}f}'} G{unit}/s"


def percent(share: float) -> str:
    return f"{share:.{0 if share >= 0.1 else 1}%}"
