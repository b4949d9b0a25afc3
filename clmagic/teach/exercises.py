"""`@clmagic.exercise`: tries an answer on several inputs, and gives the verdict."""

from __future__ import annotations

import functools
import inspect
import math
import numbers
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from clmagic import plots, text
from clmagic.api import outdated
from clmagic.binding.options import positive
from clmagic.display import blocks, markers, page
from clmagic.display.blocks import Block
from clmagic.errors import ClError, KernelFault, LaunchError, MismatchError, short_traceback
from clmagic.lab import causes
from clmagic.notebook import exercising
from clmagic.runtime.progress import still_running
from clmagic.teach.limits import read as read_limits
from clmagic.teach.trial import Trial

SEEDS = (0, 1, 2)
Check = Callable[[np.random.Generator], object]
_marking_seconds = 0.0  # The searches for causes have taken this long so far.
passes = 0  # This counts the exercises that have passed. Marking reads it, and not what a cell displays.


def exercise(
    function: Check | None = None,
    /,
    *,
    points: float = 1,
    timeout: float | None = 10,
    limits: Mapping[str, float] | None = None,
) -> Any:
    """Run the decorated function of a random generator at once, on several seeds, and show "Passed" or "Not yet".

    Every launch in it runs as with `--check`. `timeout` is the seconds that one seed may take, less any compiling.
    `limits` caps any one work-item's `global_reads`, `global_writes`, `local_reads` or `local_writes`, and any one
    access's `sectors` or `conflicts`. "Not yet" raises an AssertionError under nbgrader, or with CLMAGIC_MARKING=1.
    """
    check_points(points)
    seconds, most = positive(timeout, "timeout", "seconds"), read_limits(limits)

    def run(function: Check) -> Check:
        _check_function(function)
        try:
            _mark(function, seconds, most)
        except KeyboardInterrupt as interrupt:
            interrupt.args = interrupt.args or ("The check was stopped.",)
            raise _without_our_stack(interrupt, interrupt.args[0]) from None
        return function

    return run if function is None else run(function)


def check_points(points: object) -> None:
    if isinstance(points, bool) or not isinstance(points, numbers.Real) or not 0 <= float(points) < math.inf:
        raise LaunchError(f"`points` must be a number of at least 0, not {text.brief(points)}.")


def _check_function(function: Any) -> None:
    """Refuse what cannot be an exercise. The body of a coroutine or a generator would not run, and so would pass."""
    lazy = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if not callable(function):
        raise LaunchError(f"`exercise` takes its options by name, not {text.brief(function)}:  exercise(points=2)")
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise LaunchError("An exercise takes one argument, a random generator:  def test_blur(rng):") from None
    if any(test(function) for test in lazy):
        raise LaunchError("An exercise must be a plain function, with no `async` and no `yield`.")


def _is_marking() -> bool:
    return "NBGRADER_EXECUTION" in os.environ or os.environ.get("CLMAGIC_MARKING", "0") not in ("", "0")


def _mark(function: Check, timeout: float | None, limits: Mapping[str, float]) -> None:
    global passes
    trial = failure = None
    try:
        with exercising.notes_as_outputs(), still_running("The check"):
            for seed in SEEDS:
                trial = Trial(timeout, limits)
                trial.run(function, np.random.default_rng(seed))
    except (Exception, SystemExit) as error:
        failure = error
    draws = exercising.has_pictures() and not _is_marking()
    trace = trial.trace if trial and draws else None
    figures = [plots.plot(trace)] if trace and any(access.count for access in trace.accesses) else []
    if failure is None:
        passes += 1
        exercising.present(page.verdict("ok", "Passed", f" on {len(SEEDS)} random inputs."), figures)
        return
    with exercising.notes_as_outputs():
        search = _search(failure, trial)
    case = trial.case() if trial and isinstance(failure, MismatchError | KernelFault) else ""
    reason = _reason(failure) + (case and f"\nThis was on random input {seed + 1} of {len(SEEDS)}, {case}.")
    details = blocks.varying(blocks.stack([page.message(reason), search.details() if search else Block()]))
    headline = page.verdict("warning", "Not yet.")
    verdict = Block(headline.html + details.html, f"{headline.text} {details.text}")
    exercising.present(verdict, figures, _pictures_of(failure) if draws else ())
    if _is_marking():
        raise _without_our_stack(AssertionError(f"Not yet. {reason}"), "Not yet.") from None


def _without_our_stack(error: BaseException, message: str) -> BaseException:
    error._render_traceback_ = functools.partial(short_traceback, error, message)  # type: ignore[attr-defined]
    return error


def _reason(error: BaseException) -> str:
    if isinstance(error, NameError) and (failure := outdated.kernels.get(error.name or "")):
        return outdated.about_kernel(str(error.name), failure.cause)
    if isinstance(error, ClError | AssertionError) and error.args:
        return markers.plain(str(error.args[0]))
    places = short_traceback(error, "")[:-1]
    is_missing = isinstance(error, NameError)
    words = f"{type(error).__name__}{': ' * bool(str(error))}{error}{'. Run the cell that defines it.' * is_missing}"
    return "\n".join([words, *[f"    {place}" for place in places[-3:]]])


def _search(failure: BaseException, trial: Trial | None) -> causes.Search | None:
    """Look for the cause of a wrong result, which goes into its message."""
    global _marking_seconds
    if not (isinstance(failure, MismatchError) and failure.mask is not None and trial and trial.launches):
        return None
    seconds, began = causes.SECONDS, time.perf_counter()
    if limit := os.environ.get("CLMAGIC_CELL_LIMIT"):  # Under `mark`, searches must leave time for the other checks.
        seconds = min(seconds, float(limit) / 4, float(limit) - _marking_seconds)
    if seconds < 1:
        return None
    search = causes.Search(failure, failure.compared, list(trial.launches))
    search.run(seconds, is_fresh=False)
    _marking_seconds += time.perf_counter() - began
    return search


def _pictures_of(error: BaseException) -> list[Any]:
    """Draw where the wrong elements lie, unless nearly all are wrong, and where the first came from."""
    if not isinstance(error, MismatchError) or error.mask is None:
        return []
    drawn = [error] * bool(error.mask.mean() <= 0.8)
    found = error.explanation
    return [plots.plot(each) for each in drawn + [found] * bool(found and found.record and found.has_picture)]
