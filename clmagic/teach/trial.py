"""One run of an exercise's function, with every launch in it checked, timed and perhaps traced."""

from __future__ import annotations

import dataclasses
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Hashable, Mapping

import numpy as np

from clmagic import text
from clmagic.api import supervision
from clmagic.binding.request import Binding, Request, bind
from clmagic.errors import ClError
from clmagic.execute.run import Run, value_text
from clmagic.guard.launch import GuardedLaunch
from clmagic.lab import causes, likeness
from clmagic.measure import copies
from clmagic.measure.trace import Trace, take_trace
from clmagic.runtime import stops
from clmagic.runtime.selection import resolve
from clmagic.teach import limits

_TICK = 0.05  # The answer's Python time is sampled at this interval, in seconds.
_KEPT_INPUTS = 16  # This many input arrays are kept, to recognise a result that is an unchanged input.
_KEPT_LAUNCHES = 4  # This many of the latest launches are kept, to look for the cause of a wrong result.
_MAY_COMPILE = ("clmagic", "pyopencl", "importlib")


class Refusal(ClError):
    """The answer breaks a rule of the exercise."""


class Trial:
    """Supervises the launches of one run. `trace` is of the first launch over the limits, or else of the latest."""

    def __init__(self, timeout: float | None, most: Mapping[str, float]) -> None:
        self._timeout, self._limits = timeout, most
        self.inputs: list[tuple[str, np.ndarray]] = []
        self.trace: Trace | None = None
        self.launches: deque[causes.KeptLaunch] = deque(maxlen=_KEPT_LAUNCHES)
        self._count = 0
        self._picked = resolve(None)
        self._excess = ""
        self._seen: set[Hashable] = set()
        self._in_launches = self._in_python = 0.0
        self._ended = threading.Event()
        self._interrupted = False

    def run(self, function: Callable[[np.random.Generator], object], rng: np.random.Generator) -> None:
        """Call the exercise's function, and raise an error if the answer is wrong, too slow or over a limit."""
        clock = threading.Thread(target=self._watch, args=(threading.get_ident(),), name="clmagic-clock", daemon=True)
        try:
            try:
                if self._timeout and threading.current_thread() is threading.main_thread():
                    clock.start()
                with supervision.under(self):
                    function(rng)
            finally:
                self._ended.set()
                if clock.ident:
                    clock.join()
        except KeyboardInterrupt as interrupt:
            if not self._interrupted:
                raise
            raise self._too_slow().with_traceback(interrupt.__traceback__) from None
        if self._is_late():
            raise self._too_slow()
        if self._limits and not self.trace:
            raise Refusal("No kernel was launched, and this exercise counts a kernel's reads and writes.")
        if self._excess:
            raise Refusal(f"Right, but over the limit: {self._excess}")

    def case(self) -> str:
        """Describe the latest launch, by its range, the shapes of its arrays and its scalars."""
        if not self.launches:
            return ""
        plan, given = self.launches[-1].binding.plan, []
        for step in plan.steps:
            for param, arg in zip(step.known.params, step.args, strict=False):
                if arg.kind == "value":
                    given.append(f"`{param.name}` = {value_text(arg.value, param)}")
                elif arg.slot is not None and (shape := plan.slots[arg.slot].shape):
                    given.append(f"`{param.name}` of shape {shape}")
        kernels = text.names(step.kernel for step in plan.steps)
        launch = f"{kernels} over {text.extent(plan.steps[0].global_size)}, with {', '.join(dict.fromkeys(given))}"
        return f"after launch {self._count}: {launch.removesuffix(', with ')}"

    def bind(self, request: Request) -> Binding:
        self._count += 1
        binding = self._bound(request)
        self.launches.append(causes.KeptLaunch(binding, keeps_all=True))
        while sum([each.nbytes for each in self.launches]) > causes.MOST_BYTES and len(self.launches) > 1:
            self.launches.popleft()
        return binding

    def _bound(self, request: Request) -> Binding:
        asked, sessions = request.options, request.sessions
        timeout = min(filter(None, (asked.timeout, self._timeout)), default=None)
        racy = frozenset() if asked.racy_by_flag else asked.racy  # Only the teacher may allow a race.
        guarded = dataclasses.replace(asked, guard="always", timeout=timeout, racy=racy)
        binding = bind(request._replace(options=dataclasses.replace(guarded, check=True)))
        if len(self.inputs) < _KEPT_INPUTS:
            self.inputs += likeness.inputs_of(binding)
        if self._limits and not self._excess and binding.plan.running:
            self.trace = take_trace(binding)
            self._excess = limits.excess(self.trace, self._limits)
        if asked.pipeline > 1 or (len(sessions) > 1 and sessions != self._picked):
            # The checker runs a launch whole, which would prove nothing about its parts.
            copied = copies.on_copies(binding)
            GuardedLaunch(copied).first(copied, time.perf_counter())
            return bind(request._replace(options=guarded))
        return binding

    def ran(self, run: Run) -> None:
        kind = *[source.digest for source in run.info.sources], run.name, run.global_size, run.local_size
        self._in_launches += run.wall if kind in self._seen else run.kernel  # A first launch may have compiled.
        self._seen.add(kind)
        if self.launches:
            self.launches[-1].notes = run.notes
        if self._is_late():
            raise self._too_slow()

    def _watch(self, thread: int) -> None:
        """Count the time that the answer's own Python takes, and interrupt it once there is none left."""
        while not self._ended.wait(_TICK):
            if _is_outside_clmagic(thread):
                self._in_python += _TICK
                if self._is_late():
                    self._interrupted = True
                    stops.press()
                    return

    def _is_late(self) -> bool:
        return self._timeout is not None and self._in_launches + self._in_python > self._timeout

    def _too_slow(self) -> Refusal:
        return Refusal(
            f"It was stopped at the timeout of {self._timeout:g} s. Look for a loop that never ends, or needless work."
        )


def _is_outside_clmagic(thread: int) -> bool:
    for frame, _ in traceback.walk_stack(sys._current_frames()[thread]):  # noqa: SLF001
        if frame.f_globals.get("__name__", "").partition(".")[0] in _MAY_COMPILE:
            return frame.f_code is Trial.run.__code__
    return False
