"""Shows a search to its user, as a progress bar and then as a Tuning."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from clmagic import text
from clmagic.runtime import stops
from clmagic.runtime.progress import Progress
from clmagic.tuning import outcome, space
from clmagic.tuning.outcome import Candidate, Tuning
from clmagic.tuning.space import Values


class SearchProgress:
    """Turns a search under way into a progress bar, and at its end into a Tuning."""

    def __init__(self, axes: dict[str, list[object]], combinations: Sequence[Values], budget: float | None) -> None:
        self._axes, self._combinations, self._began = axes, combinations, time.perf_counter()
        self.deadline = self._began + (budget or math.inf)
        self.progress = Progress("Tuning", len(combinations), unit="it")

    def show(self, candidates: Sequence[Candidate]) -> None:
        timed = [each for each in candidates if each.median is not None]
        remark = ""
        if len({each.device for each in timed}) == 1:
            best = min(timed, key=lambda each: each.median or 0)
            remark = f"best {text.seconds(best.median or 0)} at {space.describe(best.values)}"
        self.progress.show(len(candidates), remark)

    def conclude(self, name: str, candidates: list[Candidate], interrupted: bool, against_first: bool) -> Tuning:
        tried = {tuple(each.values.values()) for each in candidates}
        untried = [values for values in self._combinations if tuple(values.values()) not in tried]
        stopped = "interrupt" if interrupted else "budget" if untried else None
        seconds = time.perf_counter() - self._began
        tuning = Tuning(name, self._axes, outcome.ranked(candidates), untried, stopped, seconds, against_first)
        if not tuning.winners:
            raise KeyboardInterrupt if interrupted else tuning.failure()
        if interrupted:
            stops.absorbed.set()
        return tuning
