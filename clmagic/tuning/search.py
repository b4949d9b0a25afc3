"""Tries candidates on one device.

Most of a search is compiling, so it goes in rounds: several workers build and check candidates side by
side, and then all rest while each candidate is timed alone.
"""

from __future__ import annotations

import dataclasses
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from clmagic.api.program import Program
from clmagic.binding.request import Binding
from clmagic.compiler.source import Source
from clmagic.errors import BindingError, BuildError, ClError, KernelFault, LaunchError, MismatchError
from clmagic.instruments.bounds import faults
from clmagic.measure.times import Times
from clmagic.runtime import system, waiting
from clmagic.runtime.selection import Sessions
from clmagic.tuning import outcome
from clmagic.tuning.choosing import Chooser
from clmagic.tuning.judge import Judge
from clmagic.tuning.outcome import Candidate, Tuning
from clmagic.tuning.progress import SearchProgress
from clmagic.tuning.space import Values
from clmagic.tuning.worker import Effort, TuningWorker

TIMEOUT = 10.0  # A kernel may take this many seconds, until one has been timed.
_HOPELESS_RATIO = 20  # After that, it is stopped once it has taken this many times the best time,
_LEAST_LIMIT = 2.0  # but never before this many seconds.
_ROUND = 3.0  # Workers build for at most this many seconds between timings.
_TIMING_SECONDS = 0.02  # A candidate is timed for at least this long.
_QUICK_KERNEL = 0.05  # While the best time is below this many seconds, each candidate gets more laps.
_NOISY_SAMPLES = 0.05  # Samples that sum to fewer seconds than this may have been spoilt by other work.
_NOISY_START = 1.0  # Workers that are starting can spoil the time of a launch that takes fewer seconds than this.
_MOST_WORKERS = 16
_MOST_EQUAL_ERRORS = 5  # A search ends if it begins with this many candidates that are all refused alike.
_HOST_MEMORY = 8 << 30  # All workers together may use this much.
_WORKER_MEMORY = 256 << 20  # A process and its context are allowed this much, beside their copies of the arrays.
_COPIES = 4  # A worker's candidate needs about this many copies of the arrays.
_FINALISTS = 4  # At most this many candidates are timed again at the end,
_FINALIST_RATIO = 1.15  # if they came within this ratio of the best,
_FINAL_TURNS = 3  # and each is timed this often.


class Problem(NamedTuple):
    """A Problem says what to search. `bind` makes a candidate's Binding, and `timeout` is for one launch."""

    source_for: Callable[[Values], Source]
    sessions: Sessions
    bind: Callable[[Values, Program], Binding]
    judge: Judge
    timeout: float | None


class _Ready(NamedTuple):
    """Holds a candidate that was right, and the worker that has it compiled.

    `doubt` is any remark that it may have been right only because it left an array unchanged.
    """

    values: Values
    binding: Binding
    worker: TuningWorker
    doubt: str


class Search:
    """Runs a search on one device.

    `best_time` is the best so far, in seconds, and may be set from another part of the same search.
    """

    def __init__(self, problem: Problem, workers: int | None = None) -> None:
        if len(problem.sessions) > 1:
            raise LaunchError(
                f"A search times one device, but {len(problem.sessions)} are in use. Choose one, with `-d` or `device`."
            )
        self.problem, self.device = problem, problem.sessions[0].device.label
        self.name = ""
        self.candidates: list[Candidate] = []
        self.judge = problem.judge
        self.best_time: float | None = None
        self.common_error: ClError | None = None  # This is the one refusal that all candidates so far have met.
        self._workers = workers
        self._workers_in_use = [TuningWorker(problem.sessions[0])]
        self._contenders: dict[Candidate, _Ready] = {}
        self._user_code = threading.Lock()
        self._nbytes = 0
        self._first: _Ready | None = None
        self._stopping = False

    def run(self, queue: Chooser, deadline: float, on_progress: Callable[[], None], *, final: bool) -> None:
        """Try candidates until the deadline; then, if `final`, time the best of them again."""
        try:
            while queue and self._has_time(deadline):
                queue.learn(self.candidates)
                waiting_turn = self._prepare_round(queue, deadline, on_progress)
                for last_chance in (False, True):
                    waiting_turn = [ready for ready in waiting_turn if not self._time(ready, last_chance=last_chance)]
                    on_progress()
            if final:
                self._settle()
        finally:
            for worker in self._workers_in_use:
                worker.close()

    def _prepare_round(self, queue: Chooser, deadline: float, on_progress: Callable[[], None]) -> list[_Ready]:
        workers = self._enlist(len(queue) - (self.judge.reference is None))
        with ThreadPoolExecutor(len(workers), "clmagic-tune") as pool:
            try:
                opening = [pool.submit(worker.open) for worker in workers[1:]]
                ready = self._find_reference(queue, deadline, on_progress, is_disturbed=bool(opening))
                end, has_time = min(time.perf_counter() + _ROUND, deadline), self._has_time(deadline)
                pairs = list(zip(workers, [None, *opening], strict=True))[: self._room]
                turns = iter(range(queue.most_at_once(len(pairs))))  # The workers share these.
                futures = [pool.submit(self._work, *pair, queue, turns, ready, end) for pair in pairs if has_time]
                for future in [*futures, *opening]:
                    waiting.result(future)
            except BaseException:
                self._stopping = True
                for worker in workers:
                    worker.abort()
                raise
        return ready

    def _work(
        self,
        worker: TuningWorker,
        opened: Future[None] | None,
        queue: Chooser,
        turns: Iterator[int],
        ready: list[_Ready],
        end: float,
    ) -> None:
        """Do one worker's share of a round: add candidates to `ready` until the time is nearly at `end`."""
        if opened:
            opened.result()
        while not self._stopping and next(turns, None) is not None and (values := queue.take()):
            if found := self._prepare(values, worker):
                ready.append(found)
            # Timing takes a while too, and must fit in the budget.
            if time.perf_counter() + len(ready) * self._cost_of_timing >= end:
                return

    def _has_time(self, deadline: float) -> bool:
        return not self.candidates or time.perf_counter() < deadline

    def _find_reference(
        self, queue: Chooser, deadline: float, on_progress: Callable[[], None], is_disturbed: bool
    ) -> list[_Ready]:
        """Take candidates one at a time until one is right, so that the reference is always the same.

        It is timed at once, and returned if it is brief enough for other workers to have spoilt that.
        """
        found = None
        while self.judge.reference is None and self._has_time(deadline) and (values := queue.take()):
            if found := self._prepare(values, self._workers_in_use[0]):
                self._time(found, last_chance=True)
                self._first = found
            on_progress()
        return [found] if found and is_disturbed and (self.best_time or math.inf) < _NOISY_START else []

    @property
    def _cost_of_timing(self) -> float:
        return 3 * (self.best_time or 0) + 0.01

    @property
    def _room(self) -> int:
        """Return how many workers memory allows, as far as the arrays' size is known."""
        memory = min(self.problem.sessions[0].device.memory // 2, _HOST_MEMORY)
        fitting = max(memory // (_COPIES * self._nbytes + _WORKER_MEMORY), 1)
        return self._workers or min(system.cores(), _MOST_WORKERS, fitting)

    def _enlist(self, left: int) -> list[TuningWorker]:
        """Start the workers that `left` candidates can use, and drop any that lack room."""
        session, workers = self.problem.sessions[0], self._workers_in_use
        wanted = max(min(self._room, (left + 1) // 2), 1)
        while len(workers) > wanted and not workers[-1].has_worked:
            workers.pop().close()
        workers += [TuningWorker(session) for _ in range(wanted - len(workers))]
        for worker in workers:
            worker.start()
        return workers

    def _limit(self) -> float:
        """Return the seconds that one launch may take. That includes its copies, at a rate that any link exceeds."""
        if self.problem.timeout is not None:
            return self.problem.timeout
        kernels = TIMEOUT if self.best_time is None else max(_HOPELESS_RATIO * self.best_time, _LEAST_LIMIT)
        return kernels + self._nbytes / 2e8

    def _prepare(self, values: Values, worker: TuningWorker) -> _Ready | None:
        try:
            with self._user_code:
                source = self.problem.source_for(values)
            program = worker.build(source)
            with self._user_code:
                binding = self.problem.bind(values, program)
            if not binding.plan.running:
                raise LaunchError("The global size is 0.")
            self.name = ", ".join(step.kernel for step in binding.plan.steps)
            self._nbytes = sum(slot.nbytes for slot in binding.plan.slots)
            evidence = self.judge.try_out(binding, lambda trial: worker.run(trial, self._limit()))
        except (BuildError, BindingError, LaunchError, KernelFault) as error:
            self._fail(values, error)
            return None
        try:
            self.judge.accept(values, evidence)
        except MismatchError as error:  # Any other error is a mistake in `expect`, and ends the search.
            self._fail(values, error)
            return None
        try:
            worker.warm_up(binding, self._limit())
        except (BuildError, LaunchError, KernelFault) as error:
            self._fail(values, error)
            return None
        return _Ready(values, binding, worker, evidence.doubt)

    def _fail(self, values: Values, error: ClError) -> None:
        if self._stopping:  # The error comes from stopping the workers.
            return
        status = next((status for kind, status in _STATUSES if isinstance(error, kind)), outcome.NO_LAUNCH)
        self._record(Candidate(values, self.device, status, reason=_reason(error)))
        if status in (outcome.NO_BUILD, outcome.NO_LAUNCH):
            is_alike = self.judge.reference is None and len({each.reason for each in self.candidates}) == 1
            self.common_error = (self.common_error or error) if is_alike else None
            is_hopeless = isinstance(error, BindingError) or isinstance(error.__context__, NameError | SyntaxError)
            if is_alike and is_hopeless and len(self.candidates) == _MOST_EQUAL_ERRORS:
                raise error  # No tuned value will fix it, as with a missing variable.
        else:
            self.common_error = None

    def _record(self, candidate: Candidate) -> None:
        """Record a candidate.

        The first right one may be timed twice, and the later record then replaces the earlier.
        """
        if self._first and candidate.values is self._first.values:
            self.candidates[:] = [each for each in self.candidates if each.values is not candidate.values]
            self._contenders = {each: it for each, it in self._contenders.items() if it is not self._first}
        self.candidates.append(candidate)

    def _time(self, ready: _Ready, *, last_chance: bool) -> bool:
        """Time a candidate.

        Return False if it should be timed again, since on a CPU other work can spoil a brief timing.
        """
        laps = 5 if (self.best_time or math.inf) < _QUICK_KERNEL else 3
        try:
            timed = ready.worker.time(ready.binding, Effort(laps, _TIMING_SECONDS, self.best_time), self._limit())
        except (BuildError, LaunchError, KernelFault) as error:
            self._fail(ready.values, error)
            return True
        if timed.dropped and ready is self._first:  # Its first timing was better, and stands.
            return True
        on_cpu = self.problem.sessions[0].device.kind == "cpu"
        if timed.dropped and on_cpu and sum(timed.samples) < _NOISY_SAMPLES and not last_chance:
            return False
        times, status = Times(timed.samples), outcome.SLOW if timed.dropped else outcome.OK
        self._record(candidate := Candidate(ready.values, self.device, status, times, ready.doubt, timed.clock))
        self.best_time = min(self.best_time or math.inf, times.median)
        self._contenders[candidate] = ready
        self._contenders = {each: self._contenders[each] for each in finalists(self._contenders)}
        return True

    def _settle(self) -> None:
        """Time the finalists again in turns, because the machine's speed drifts over a search."""
        samples: dict[Candidate, list[float]] = {each: [] for each in self._contenders}
        for _ in range(_FINAL_TURNS if len(samples) > 1 else 0):
            for each in list(samples):
                _, binding, worker, _ = self._contenders[each]
                try:
                    samples[each] += worker.time(binding, Effort(2, _TIMING_SECONDS), self._limit()).samples
                except (BuildError, LaunchError, KernelFault) as error:
                    del samples[each]
                    self.candidates.remove(each)
                    self._fail(each.values, error)
        for each, taken in samples.items():
            times = Times(tuple(taken)) if taken else each.times
            self.candidates[self.candidates.index(each)] = dataclasses.replace(each, times=times, finalist=True)


_STATUSES = (
    (BuildError, outcome.NO_BUILD),
    (faults.Timeout, outcome.HUNG),
    (KernelFault, outcome.CRASHED),
    (MismatchError, outcome.WRONG),
)


def finalists(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Return those of one device's candidates that might be the best."""
    timed = sorted(((each.times, each) for each in candidates if each.times), key=lambda pair: pair[0].median)
    return [each for times, each in timed if min(times.samples) <= _FINALIST_RATIO * timed[0][0].median][:_FINALISTS]


def _reason(error: ClError) -> str:
    found = [each for each in getattr(error, "diagnostics", ()) if each.severity == "error"]
    if found:
        return ": ".join(filter(None, [found[0].place, found[0].message]))
    lines = [line for line in error.args[0].split("\n") if line != faults.kept()]
    return " ".join(lines[: 2 if isinstance(error, MismatchError | BuildError) else 1])[:300]


def search(
    problem: Problem,
    axes: dict[str, list[object]],
    combinations: Sequence[Values],
    budget: float | None,
    workers: int | None = None,
) -> Tuning:
    """Run a whole search on this machine. An interrupt ends it with the results so far, if there are any."""
    running, record, interrupted = Search(problem, workers), SearchProgress(axes, combinations, budget), False
    try:
        with record.progress:
            running.run(
                Chooser(combinations, predicts=bool(budget)),
                record.deadline,
                lambda: record.show(running.candidates),
                final=True,
            )
    except KeyboardInterrupt:
        interrupted = True
    if running.common_error and problem.judge.reference is None and not interrupted:
        raise running.common_error
    return record.conclude(running.name, running.candidates, interrupted, problem.judge.verify is None)
