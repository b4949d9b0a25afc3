"""Macros that repeat their arguments in a `?:`. The checked build must stay small, and mean the same."""

import functools

import numpy as np
import pytest
from rig import Rig

HEAD = """
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
float at(__global const float *p, int j) { float v = p[j]; v += 1; return v; }
float bump(__global float *p) { return ++*p; }
"""
X = np.random.default_rng(0).normal(size=96).astype(np.float32)


def rig_for(chip, statement):
    head = "__kernel void k(__global float *x, __global float *y) { int i = get_global_id(0), j = 0;"
    return Rig(chip, f"{HEAD}{head} {statement}; }}")


@pytest.mark.parametrize(
    ("form", "term", "last"),
    [
        ("MAX({}, {})", "x[i + {}]", ""),
        ("MIN({1}, fabs({0}))", "x[i + {}] * 2", ""),
        ("MAX({}, {})", "at(x, i + {})", ""),
        ("MAX({}, {})", "vload2(0, x + i + {})", ".y"),
    ],
)
def test_each_value_is_read_and_checked_once(chip, form, term, last):
    rig = rig_for(chip, f"y[i] = {functools.reduce(form.format, map(term.format, range(8)))}{last}")
    assert rig.checked.source.files[0].text.count("x[" if "x[" in term else "(x" if "at" in term else "vload2") <= 16
    rig.agrees("k", 32, X, np.zeros(32, np.float32))
    assert rig.run("k", 96, X, np.zeros(96, np.float32)).finding.index == 96


@pytest.mark.parametrize(
    "statement",
    [
        "y[0] = MAX(x[j++], -9); y[1] = j",
        "y[0] = MAX(bump(x), -9)",
        "y[0] = MAX(atomic_inc((__global int *)y + 1), -9)",
        "y[0] = x[0] + bump(x + 1) + 9 > 0 && bump(x) > -9 ? x[0] : 0",
        "y[0] = i == 0 || x[1] > 0 ? x[1] : 0",
        "y[0] = &x[1] != y ? x[1] : 0",
        "for (j = 0; j < 9; j++) y[0] += MAX(x[j], x[j + 1])",
    ],
)
def test_what_may_differ_or_was_skipped_is_evaluated_again(chip, statement):
    assert rig_for(chip, statement).agrees("k", 1, X, np.zeros(2, np.float32))[1].any()
