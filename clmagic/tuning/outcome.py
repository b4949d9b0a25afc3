"""Holds and displays what a search found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from clmagic import text
from clmagic.api.launch import Launch
from clmagic.display.blocks import Block, fold, line, results_table
from clmagic.display.code import scrolling
from clmagic.display.document import Result
from clmagic.display.markers import varying
from clmagic.errors import LaunchError
from clmagic.measure.times import (
    Times,
    median_and_spread,
    ratio,
    time_fields,
    within_noise,
)
from clmagic.tuning import space
from clmagic.tuning.space import Values

OK, SLOW = "ok", "dropped as slow"
NO_BUILD, NO_LAUNCH, CRASHED, HUNG, WRONG = "failed to build", "could not launch", "crashed", "timed out", "wrong"
_RANKS_SHOWN, _FAILURES_SHOWN, _FOLDED = 8, 12, 2000


@dataclass(frozen=True, eq=False)
class Candidate:
    """A Candidate is one combination of `values`, as it fared on `device`. Only one that was right has `times`.

    `status` is "ok", "dropped as slow", "failed to build", "could not launch", "crashed", "timed out" or
    "wrong", and `reason` says more. A `finalist` was timed again at the end, in turns with its closest rivals.
    """

    values: Values
    device: str
    status: str
    times: Times | None = None
    reason: str = ""
    clock: str | None = None
    finalist: bool = False

    @property
    def median(self) -> float | None:
        return self.times.median if self.times else None

    def __repr__(self) -> str:
        fate = median_and_spread(self.times) if self.times else self.status
        return f"<Candidate {space.describe(self.values)}: {fate}>"


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Sort by device, and on each put the best first.

    Finalists lead, since only their times were taken side by side.
    """
    return sorted(candidates, key=lambda c: (c.device, not c.finalist, c.status != OK, not c.times, c.median or 0))


@dataclass(eq=False, repr=False)
class Tuning(Result):
    """A Tuning is the result of a search.

    `candidates` are those that were tried, by device and then best first. `untried` are the values of the rest, if the
    search was `stopped`: by "budget" or "interrupt". `seconds` is how long it took.
    """

    name: str
    space: dict[str, list[Any]]
    candidates: list[Candidate]
    untried: list[Values]
    stopped: str | None
    seconds: float
    _against_first: bool
    make_launch: Callable[[Values], Launch] | None = None

    @property
    def winners(self) -> dict[str, Candidate]:
        """Return the best candidate on each kind of device."""
        return {each.device: each for each in reversed(self.candidates) if each.times}

    @property
    def best(self) -> Candidate:
        winners = self.winners
        if len(winners) > 1:
            raise LaunchError(
                f"The search ran on unlike devices, whose times cannot be ranked together: {text.names(winners)}.\n"
                "`.winners` has the best on each."
            )
        if not winners:
            raise self.failure()
        return next(iter(winners.values()))

    @property
    def launch(self) -> Launch:
        """Return the best candidate, built here and ready to be called."""
        if self.make_launch is None:
            raise LaunchError("A cell keeps its winner under the kernel's own name. Use that, with `.over(...)`.")
        return self.make_launch(self.best.values)

    def records(self) -> list[dict[str, Any]]:
        """Return a record for each candidate, with a column for each tuned name."""
        records = []
        for each in self.candidates:
            fate = {"device": each.device, "status": each.status, **time_fields(each.times), "reason": each.reason}
            records.append({**each.values, **{key + "_" * (key in self.space): value for key, value in fate.items()}})
        return records

    def failure(self) -> LaunchError:
        firsts = {each.status: each for each in reversed(self.candidates)}.values()
        lines = [f"{space.describe(each.values)}: {each.status}. {each.reason}" for each in firsts]
        lines += ["If it is only slow, raise the timeout."] if any(each.status == HUNG for each in firsts) else []
        lines += [f"The budget ran out with {len(self.untried):,} untried: raise it."] if self.untried else []
        return LaunchError(f"No candidate works. {varying(chr(10).join([self._tally(), *lines]))}")

    def _tally(self) -> str:
        fates = Counter(each.status for each in self.candidates)
        counts = ", ".join(f"{number:,} {status}" for status, number in fates.items())
        return f"{text.count(len(self.candidates), 'candidate')} in {text.seconds(self.seconds)}: {counts}."

    def _rows(self, candidates: Sequence[Candidate]) -> list[list[str]]:
        winners, several = self.winners, len({each.device for each in self.candidates}) > 1
        rows = [[*["device"] * several, *self.space, "kernel time", ""]]
        for each in candidates:
            time, fate = "", f"{each.status}: {each.reason}"
            if each.times:
                time, fate = median_and_spread(each.times), _against(each, winners[each.device])
            rows.append([*[each.device] * several, *map(str, each.values.values()), time, fate])
        return rows

    def _report(self) -> tuple[str, list[Block]]:
        winners = self.winners
        shown = [
            each
            for device in sorted(winners)
            for each in [each for each in self.candidates if each.times and each.device == device][:_RANKS_SHOWN]
        ]
        failures = [each for each in self.candidates if not each.times]
        one_of_each = {each.status: each for each in reversed(failures)}.values()
        shown += sorted(list(dict.fromkeys([*one_of_each, *failures]))[:_FAILURES_SHOWN], key=lambda c: c.status)
        folds = []
        if len(shown) < len(self.candidates):
            listed = self.candidates[:_FOLDED]
            folds.append(
                fold(
                    f"{'All' if listed == self.candidates else 'The first'} {len(listed):,} candidates",
                    scrolling(text.table(self._rows(listed))),
                )
            )
        title = f"Tuning of `{self.name}` over {text.names(self.space)}"
        return title, [results_table(self._rows(shown)), *map(line, self._notes()), *folds]

    def _notes(self) -> list[str]:
        winners = self.winners
        notes = [
            f"Best on {device}: `{space.describe(each.values)}`. {each.reason}".strip()
            for device, each in sorted(winners.items())
        ]
        notes.append(self._tally())
        if self.stopped:
            cause = "Interrupted" if self.stopped == "interrupt" else "The budget ran out"
            notes.append(f"{cause} with {len(self.untried):,} untried: these are the results so far.")
        if len(winners) > 1:
            notes.append("These devices differ, so each is ranked apart, over its own share of the candidates.")
        if self._against_first and any(each.status == WRONG for each in self.candidates):
            notes.append(
                "Wrong here means unlike the first candidate that ran, which may itself be the wrong one. "
                "To be sure, say what to expect."
            )
        if any(each.times and each.times.median < (winners[each.device].median or 0) for each in self.candidates):
            notes.append(
                "Some rows show less time than the best. They were timed at another moment, and the machine's speed "
                "has changed since: only the closest were timed side by side. If it is busy, search again later."
            )
        if any(each.clock == "wall" for each in self.candidates):
            notes.append("Some times are by the wall clock, since the device's events proved wrong.")
        return notes


def _against(candidate: Candidate, winner: Candidate) -> str:
    assert candidate.times and winner.times
    if candidate is winner:
        return "best"
    factor = ratio(candidate.times.median, winner.times.median)
    if (is_close := within_noise(candidate.times, winner.times)) or factor < 1:
        return (
            "dropped early" if candidate.status == SLOW else "within noise" if is_close else "timed at another moment"
        )
    return f"{text.figure(factor)}× slower" + (", dropped early" if candidate.status == SLOW else "")
