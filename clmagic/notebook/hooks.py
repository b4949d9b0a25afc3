"""Connects Tab, Shift-Tab, `?` and the view of an Explanation to a shell.

Where IPython has no hook that sees the cell, a method is wrapped.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from clmagic.notebook import completion, explaining

_EXPLANATION = "clmagic.measure.explanation.Explanation"  # It is named, since importing it would load pyopencl.


def _wrapped(shell: Any) -> Iterator[tuple[object, str, Callable[..., Any]]]:
    """Yield each method's owner and name, and its wrapper, which takes the method as its first argument."""
    yield shell.inspector, "_info" if hasattr(shell.inspector, "_info") else "info", explaining.info
    if hasattr(getattr(shell, "kernel", None), "do_inspect"):
        yield shell.kernel, "do_inspect", explaining.do_inspect
    if not completion.matchers:
        yield shell.Completer, "completions", completion.completions


def _present(explanation: Any) -> None:
    from clmagic.notebook import replaying

    replaying.present(explanation)


def install(shell: Any) -> None:
    shell.display_formatter.ipython_display_formatter.for_type(_EXPLANATION, _present)
    shell.Completer.custom_matchers.extend(completion.matchers)
    for owner, name, wrapper in _wrapped(shell):
        setattr(owner, name, functools.partial(wrapper, getattr(owner, name)))


def remove(shell: Any) -> None:
    shell.display_formatter.ipython_display_formatter.pop(_EXPLANATION, None)
    for matcher in completion.matchers:
        shell.Completer.custom_matchers.remove(matcher)
    for owner, name, wrapper in _wrapped(shell):
        if getattr(method := getattr(owner, name), "func", None) is wrapper:
            setattr(owner, name, method.args[0])
