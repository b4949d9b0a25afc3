"""A search with a budget chooses each candidate from the results so far."""

import itertools
import math

import numpy as np
import pytest

import clmagic
from clmagic.measure.times import Times
from clmagic.tuning.choosing import Chooser
from clmagic.tuning.outcome import NO_BUILD, OK, Candidate


def grid(**axes):
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def tried(chooser, seconds, count):
    """Search as two workers would. `seconds` gives None for a combination that fails."""
    results = []
    while chooser and len(results) < count:
        chooser.learn(results)
        for values in filter(None, [chooser.take() for _ in range(chooser.most_at_once(2))]):
            time = seconds(**values)
            results.append(Candidate(values, "", NO_BUILD if time is None else OK, time and Times((time,))))
    return results


def bowl(A, B, T):
    return None if A + B > 20 else 1 + (A - 9) ** 2 / 9 + (B - 3) ** 2 / 9 + (T != "float4")


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_best_of_many_among_few(seed):
    space = grid(A=range(14), B=range(14), T=["float", "float2", "float4"])
    results = tried(Chooser(space, predicts=True, seed=seed), bowl, 60)
    assert results[0].values is space[0]
    assert min(each.median or math.inf for each in results) == 1


@pytest.mark.parametrize("seconds", [lambda A, B: 1.0, lambda A, B: None, lambda A, B: A * 1e-6, lambda A, B: A + 1.5])
@pytest.mark.parametrize("predicts", [False, True])
def test_each_combination_comes_once_whatever_the_results(seconds, predicts):
    space = grid(A=range(12), B=[0.5, "x", -1])
    chooser = Chooser(space, predicts=predicts)
    assert sorted(map(id, [each.values for each in tried(chooser, seconds, math.inf)])) == sorted(map(id, space))
    assert chooser.take() is None


def test_a_space_too_large_to_consider_whole_is_still_searched():
    space = grid(A=range(14), B=range(14), T=["float", "float4"], C=range(30))
    results = tried(Chooser(space, predicts=True), lambda C, **rest: bowl(**rest), 40)
    assert min(each.median or math.inf for each in results) < 1.2


def test_a_real_search_with_time_for_all_tries_and_verifies_all():
    source = "__kernel void k(__global float *x, int n) { x[0] = 2 + (n == 8); }"
    args = np.zeros(1, "f4"), lambda N: N
    tuning = clmagic.tune(source, {"N": range(16)}, args=args, global_size=1, expect={"x": 2}, budget=600, workers=2)
    assert (tuning.best.status, tuning.stopped, len(tuning.candidates)) == ("ok", None, 16)
    assert [each.values for each in tuning.candidates if each.status == "wrong"] == [{"N": 8}]
