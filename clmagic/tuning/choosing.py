"""Chooses which combination a search tries next.

A search that will try them all goes in a fixed random order. One with a budget predicts each combination's time from
those so far, with a Gaussian process, and tries the one that could most plausibly be the quickest.
"""

from __future__ import annotations

import math
import random
import threading
from collections.abc import Iterable, Sequence

import numpy as np

from clmagic.tuning.outcome import Candidate
from clmagic.tuning.space import Values

_LEAST_RESULTS = 8  # Nothing is predicted from fewer results than this.
_MOST_RESULTS = 200  # A longer search predicts from its best and its latest results.
_MOST_CONSIDERED = 4000  # In a larger space, only a sample and the best result's neighbours are considered at a time.
_OPTIMISM = 2.0  # A combination is judged as if it were this many standard deviations quicker than predicted.
_NOISE = 0.02  # This share of the times' variance is put down to chance.
_WEIGHTS = (0.1, 0.3, 0.7, 1.5, 3.0)  # A name's weight is how much its whole range of values changes the time.


class Chooser:
    """Hands out each combination once, beginning with the first. Any thread may call `take`."""

    def __init__(self, combinations: Sequence[Values], *, predicts: bool, seed: int = 0) -> None:
        self._combinations, self._predicts, self._random = combinations, predicts, random.Random(seed)
        shuffled = [0, *self._random.sample(range(1, len(combinations)), len(combinations) - 1)]
        self._untried = dict.fromkeys(reversed(shuffled))  # The next in the fixed order is the last here.
        self._numbers = {tuple(values.values()): number for number, values in enumerate(combinations)}
        self._places = _places(combinations) if predicts else np.empty(0)
        self._awaited: set[int] = set()  # These have been handed out, and have no result yet.
        self._model: _Model | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._untried)

    def most_at_once(self, workers: int) -> int:
        """How many combinations may be tried before their results are passed to `learn`."""
        return max(workers, (len(self._combinations) - len(self)) // 8) if self._predicts else len(self._combinations)

    def take(self) -> Values | None:
        """Return the next combination, or None if none is left."""
        with self._lock:
            if not self._untried:
                return None
            number = self._model.take() if self._model else None
            number = next(reversed(self._untried)) if number is None else number
            del self._untried[number]
            self._awaited.add(number)
            return self._combinations[number]

    def learn(self, candidates: Iterable[Candidate]) -> None:
        """Take note of all the results so far."""
        if not (self._predicts and self._untried):
            return
        scores = {self._numbers[tuple(each.values.values())]: score for each, score in _scores(list(candidates))}
        if self._awaited.isdisjoint(scores):  # Nothing is new.
            return
        self._awaited -= scores.keys()
        if len(scores) < _LEAST_RESULTS or len(set(scores.values())) == 1:
            return
        best = sorted(scores, key=scores.__getitem__)[: _MOST_RESULTS // 2]
        known = list(dict.fromkeys([*best, *reversed(scores)]))[:_MOST_RESULTS]
        considered = list(self._untried)
        if len(considered) > _MOST_CONSIDERED:
            distances = (self._places[considered] != self._places[best[0]]).sum(axis=1)
            nearest = [considered[at] for at in np.argsort(distances)[: _MOST_CONSIDERED // 2]]
            considered = list(dict.fromkeys([*nearest, *self._random.sample(considered, _MOST_CONSIDERED // 2)]))
        awaited = list(self._awaited)[:_MOST_RESULTS]
        self._model = _Model(self._places, {number: scores[number] for number in known}, awaited, considered)


def _places(combinations: Sequence[Values]) -> np.ndarray:
    """Return coordinates from 0 to 1 for each combination: a number's rank, and one coordinate for each string."""
    columns = []
    for name in combinations[0]:
        column = [values[name] for values in combinations]
        numbers = sorted({value for value in column if not isinstance(value, str)})
        ranks = {value: rank / max(len(numbers) - 1, 1) for rank, value in enumerate(numbers)}
        words = sorted({value for value in column if isinstance(value, str)})
        columns += [[ranks.get(value, 0.0) for value in column]]
        columns += [[float(value == word) for value in column] for word in words[:16]]
    return np.array(columns).T


def _scores(candidates: list[Candidate]) -> list[tuple[Candidate, float]]:
    """Score each result against its device's best: lower is better, and a failure counts as the slowest time.

    The score is a logarithm's square root, so that small differences among the best are not lost beside the worst.
    """
    best: dict[str, float] = {}
    for each in candidates:
        best[each.device] = min(best.get(each.device, math.inf), each.median or math.inf)
    scores = [
        math.sqrt(math.log(each.median / best[each.device]) + 0.05) if each.median else None for each in candidates
    ]
    worst = max([score for score in scores if score] + [1.0])
    return [(each, score or worst) for each, score in zip(candidates, scores, strict=True)]


class _Model:
    """A Gaussian process over the `considered` combinations. All combinations go by their numbers in `places`."""

    def __init__(self, places: np.ndarray, scores: dict[int, float], awaited: list[int], considered: list[int]) -> None:
        wanted = np.array(list(scores.values()))
        wanted = (wanted - wanted.mean()) / (wanted.std() or 1)
        self._numbers = [*scores, *awaited, *considered]
        self._places = places[self._numbers] * _fitted_weights(places[list(scores)], wanted)
        self._mean, self._variance = np.zeros(len(self._numbers)), np.ones(len(self._numbers))
        self._factor = np.empty((0, len(self._numbers)))  # This holds the covariance that results have explained.
        for at, score in enumerate([*wanted, *[None] * len(awaited)]):
            self._observe(at, score)

    def take(self) -> int | None:
        """Return the most promising combination. Until its result comes, those like it are less so."""
        hoped = self._mean - _OPTIMISM * np.sqrt(self._variance.clip(0))
        if math.isinf(hoped[at := int(hoped.argmin())]):
            return None
        self._observe(at, None)
        return self._numbers[at]

    def _observe(self, at: int, score: float | None) -> None:
        """Add one result. One that is awaited is taken to be as predicted."""
        covariance = _similarity(self._places, self._places[at]) - self._factor[:, at] @ self._factor
        spread = math.sqrt(max(covariance[at], 0) + _NOISE)
        if score is not None:
            self._mean += covariance * (score - self._mean[at]) / spread**2
        self._variance -= (covariance / spread) ** 2
        self._factor = np.vstack([self._factor, covariance / spread])
        self._mean[at] = math.inf  # It is never chosen again.


def _similarity(places: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The Matérn 5/2 kernel."""
    distance = np.sqrt(5 * ((places - other) ** 2).sum(axis=-1))
    similarity: np.ndarray = (1 + distance + distance**2 / 3) * np.exp(-distance)
    return similarity


def _fitted_weights(places: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Choose each coordinate's weight in turn, as the one under which these scores are likeliest."""

    def surprise(weights: np.ndarray) -> float:
        covariance = _similarity((places * weights)[:, None], places * weights) + _NOISE * np.eye(len(scores))
        return float(scores @ np.linalg.solve(covariance, scores) + np.linalg.slogdet(covariance)[1])

    weights = np.full(places.shape[1], _WEIGHTS[2])
    for axis in np.flatnonzero(np.ptp(places, axis=0))[:12]:
        weights = min([np.where(np.arange(len(weights)) == axis, each, weights) for each in _WEIGHTS], key=surprise)
    return weights
