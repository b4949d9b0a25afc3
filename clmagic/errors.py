"""Every error that clmagic raises on purpose. Each names the value, the limit and the fix."""

from __future__ import annotations

import linecache
import traceback
from collections.abc import Sequence
from typing import Any


class ClError(Exception):
    """Base class of clmagic's errors."""

    # Set once the notebook has drawn the details, so that the traceback need not repeat them.
    _headline_only = False

    def _render_traceback_(self) -> list[str]:
        """IPython's hook: the message under the user's own lines, without clmagic's stack."""
        lines = []
        for frame, number in traceback.walk_tb(self.__traceback__):
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            code = linecache.getline(frame.f_code.co_filename, number).strip()
            if package not in ("clmagic", "IPython", "decorator") and code and "get_ipython()" not in code:
                name = frame.f_code.co_name
                lines.append(f"line {number}{'' if name == '<module>' else f' in {name}'}: {code}")
        message = str(self).partition("\n")[0] if self._headline_only else str(self)
        message = message.replace("‹", "").replace("›", "")  # nbval needs them in the value alone
        return [*lines, f"\x1b[31m{type(self).__name__}\x1b[0m: {message}"]


class DeviceError(ClError):
    """No usable device, or a selector that matches none."""


class BuildError(ClError):
    """The source could not be read or compiled. `log` is the compiler's text."""

    def __init__(self, message: str, *, log: str = "", diagnostics: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.log = log
        self.diagnostics = list(diagnostics)


class BindingError(ClError):
    """A value does not suit the parameter or the array operation that it was given to."""


class LaunchError(ClError):
    """A launch was refused: its sizes, flags or options cannot work."""


class KernelFault(ClError):
    """A kernel misbehaved under the guard or the checker, and no array was changed.

    `kernel`, `argument`, `index` and `access` ("read" or "write") are None where they cannot be known.
    `diagnostics` holds the checker's findings, and `printed` what the kernel had printed by then.
    """

    def __init__(
        self,
        message: str,
        *,
        kernel: str | None = None,
        argument: str | None = None,
        index: int | None = None,
        access: str | None = None,
        diagnostics: Sequence[Any] = (),
    ) -> None:
        super().__init__(message)
        self.kernel = kernel
        self.argument = argument
        self.index = index
        self.access = access
        self.diagnostics = list(diagnostics)
        self.printed = ""


class MismatchError(ClError):
    """A result differs from what was expected. `mask` is True where it does, if the shapes agree."""

    def __init__(self, message: str, *, actual: Any = None, expected: Any = None, mask: Any = None) -> None:
        super().__init__(message)
        self.actual = actual
        self.expected = expected
        self.mask = mask
