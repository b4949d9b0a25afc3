"""Keeps clmagic's own frames out of the tracebacks that IPython and Python print.

`%xmode Verbose` in a notebook, and `python -X dev` for a script, bring back those of an error that is no ClError.
"""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any

from clmagic.errors import ClError, short_traceback, users_frames


def shorten() -> None:
    """Wrap the hook that prints tracebacks: the IPython shell's if there is one, or else Python's own."""
    module = sys.modules.get("IPython.core.getipython")
    if shell := module.get_ipython() if module and hasattr(module, "get_ipython") else None:
        if getattr(shell.showtraceback, "func", None) is not _show_in_shell:
            shell.showtraceback = functools.partial(_show_in_shell, shell, shell.showtraceback)
    elif sys.excepthook is sys.__excepthook__ and not sys.flags.dev_mode:
        sys.excepthook = _show_in_script


def _passes_through_clmagic(error: BaseException) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__", "").partition(".")[0] == "clmagic" for frame, _ in frames)


def _chain(error: BaseException | None) -> list[BaseException]:
    """List an error and its causes, latest first, up to the first that clmagic raised or passed on."""
    found: list[BaseException] = []
    while error is not None and error not in found:
        found.append(error)
        if _passes_through_clmagic(error):
            return found
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return []


def _show_in_shell(shell: Any, show: Callable[..., None], exc_tuple: Any = None, *args: Any, **named: Any) -> None:
    error = (exc_tuple or sys.exc_info())[1]
    is_wanted_whole = getattr(shell.InteractiveTB, "mode", "") == "Verbose"
    if (chain := _chain(error)) and not is_wanted_whole and not hasattr(error, "_render_traceback_"):
        if isinstance(error, KeyboardInterrupt):
            error.args = error.args or ("The cell was stopped.",)
        lines = [line for each in reversed(chain) for line in short_traceback(each, _message(each))]
        vars(error)["_render_traceback_"] = lambda: lines
    show(exc_tuple, *args, **named)


def _message(error: BaseException) -> str:
    return error.args[0] if isinstance(error, ClError) else str(error)


def _show_in_script(kind: type[BaseException], error: BaseException, stack: TracebackType | None) -> None:
    if chain := _chain(error):
        ours, kept = chain[-1], None
        for frame, number in reversed(users_frames(ours)):
            kept = TracebackType(kept, frame, -1, number)  # With no instruction, Python marks no columns.
        ours.__traceback__, ours.__cause__ = kept, None  # Setting the cause also hides the context.
    traceback.print_exception(error)
