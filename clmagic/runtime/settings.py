"""Process-wide defaults, and a counter of their changes."""

from __future__ import annotations

import os
from dataclasses import dataclass

from clmagic import text
from clmagic.errors import LaunchError

GUARD_MODES = ("auto", "always", "never")


class Changes:
    """`count` rises whenever the device or a setting changes, or a cell starts. Prepared launches are then stale."""

    count = 0
    cells = 0  # that have started

    def next_cell(self) -> None:
        self.count, self.cells = self.count + 1, self.cells + 1


changes = Changes()


def check_guard(mode: object) -> None:
    if mode not in GUARD_MODES:
        raise LaunchError(f"The guard mode is {text.brief(mode)}; use one of {text.names(GUARD_MODES)}.")


@dataclass
class Settings:
    """Defaults for every launch. In a notebook, `%config ClMagics` sets them too.

    guard: "auto", "always" or "never".
    check: True runs every launch of the user's kernels under the checker, as `--check` does.
    guard_limit: the most bytes that a launch from Python copies, so that a fault changes no array.
    zero_copy: False makes devices that share host memory copy, as a discrete GPU does.
    """

    guard: str = "auto"
    check: bool = False
    guard_limit: int = 1 << 30
    zero_copy: bool = os.environ.get("CLMAGIC_ZERO_COPY") != "0"

    def __setattr__(self, name: str, value: object) -> None:
        if name not in self.__dataclass_fields__:
            raise AttributeError(f"No setting `{name}`; there are {text.names(self.__dataclass_fields__)}.")
        if name == "guard":
            check_guard(value)
        elif not isinstance(value, int) or value < 0:
            kind = "a number of bytes" if name == "guard_limit" else "True or False"
            raise LaunchError(f"The setting `{name}` takes {kind}, not {text.brief(value)}.")
        super().__setattr__(name, value)
        changes.count += 1


settings = Settings()
