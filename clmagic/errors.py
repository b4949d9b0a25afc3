"""Every error that clmagic raises on purpose. Each names the value, the limit and the fix."""

from __future__ import annotations

import linecache
import site
import sys
import sysconfig
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from clmagic.display import markers

_SHELL = ("IPython", "decorator", "contextlib")  # what stands between a cell and its magic
_END = 10  # Of a very deep stack, this many lines are shown from each end.


class ClError(Exception):
    """Base class of clmagic's errors."""

    def __init__(self, message: str = "") -> None:
        super().__init__(markers.plain(message))
        self._marked = message
        self._headline_only = False
        if "pytest" in sys.modules:
            _hide_from_pytest()

    def __str__(self) -> str:
        return markers.printable(self._marked)

    def _render_traceback_(self) -> list[str]:
        """IPython's hook: the message under the user's own lines, without clmagic's stack."""
        return short_traceback(self, self.args[0].partition("\n")[0] if self._headline_only else self.args[0])


def amend(error: ClError, *after: str, before: str = "") -> None:
    """Put words before an error's message, and lines after it."""
    error._marked = "\n".join([before + error._marked, *after])
    error.args = (markers.plain(error._marked),)


def keep_to_headline(error: ClError) -> None:
    """Once the notebook has drawn the details, the traceback need not repeat them."""
    error._headline_only = True


def short_traceback(error: BaseException, message: str) -> list[str]:
    """The user's own lines of the stack, and then `message`."""
    lines = []
    for frame, number in users_frames(error):
        code, name = linecache.getline(frame.f_code.co_filename, number).strip(), frame.f_code.co_name
        if code and "get_ipython()" not in code:
            lines.append(f"line {number}{'' if name == '<module>' else f' in {name}'}: {code}")
    if len(lines) > 2 * _END:
        lines[_END:-_END] = [f"… and {len(lines) - 2 * _END:,} more calls"]
    return [*lines, f"\x1b[31m{type(error).__name__}\x1b[0m: {message}"]


def users_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """List the frames of the stack that are not clmagic's or the shell's, each with its line number.

    Stop can come anywhere, so any library that clmagic has called is left out, until it calls the user's code again.
    """
    found, is_ours = [], False
    for frame, number in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        is_ours = package == "clmagic" or (is_ours and not _is_users(frame.f_globals))
        if not is_ours and package not in _SHELL:
            found.append((frame, number))
    return found


def _hide_from_pytest() -> None:
    """Make pytest leave clmagic's frames out of its report of a ClError, unless it is given `--full-trace`."""
    for name, module in list(sys.modules.items()):
        if name.startswith("clmagic."):
            vars(module)["__tracebackhide__"] = lambda failure: failure and isinstance(failure.value, ClError)


def _is_users(module: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a notebook, or of a file that is not an installed library's."""
    file = module.get("__file__")
    if not file:
        return module.get("__name__") == "__main__"
    libraries = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return not any(Path(file).is_relative_to(folder) for folder in libraries)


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
    """A kernel went out of bounds, crashed or was stopped at a timeout. The message says what became of the arrays.

    `kernel`, `argument`, `index`, `access` ("read" or "write"), `file`, `line` and `work_item` (the lowest that
    faulted) are None where they cannot be known. `diagnostics` holds the findings, each with its place, and
    `printed` what the kernel had printed by then.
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
        file: str | None = None,
        line: int | None = None,
        work_item: tuple[int, ...] | None = None,
    ) -> None:
        super().__init__(message)
        self.file, self.line, self.work_item = file, line, work_item
        self.kernel = kernel
        self.argument = argument
        self.index = index
        self.access = access
        self.diagnostics = list(diagnostics)
        self.printed = ""


class MismatchError(ClError):
    """A result differs from what was expected. `mask` is True where it does, if the shapes agree.

    After `--expect` or in an exercise, `explanation` is that of the first wrong element, if a launch's array has it.
    """

    explanation: Any = None
    compared: Any = None  # In an exercise, this is the object of which `actual` is a copy.

    def __init__(self, message: str, *, actual: Any = None, expected: Any = None, mask: Any = None) -> None:
        super().__init__(message)
        self.actual = actual
        self.expected = expected
        self.mask = mask
