"""Whether a launch's groups diverge at a barrier, and whether they fit a thread's stack."""

import itertools
import math
import struct

import pytest

import clmagic
from clmagic.compiler.source import load
from clmagic.language.analysis.program import analyse
from clmagic.language.read.parsing import Target, parse
from clmagic.plan import groups
from clmagic.plan.plan import Arg, Step

HELPERS = "void wait(int own, int end) { if (own < end) barrier(CLK_LOCAL_MEM_FENCE); }"


def step_of(body, size, local=None, n=0, m=0, offset=None):
    text = f"""{HELPERS} __kernel void k(int n, int m, __global int *x) {{
    int i = get_global_id(0), y = get_global_id(1), lid = get_local_id(0);
    {body.replace("BARRIER", "barrier(CLK_LOCAL_MEM_FENCE)")} }}"""
    facts = analyse(parse(load(text), Target.of(clmagic.current().device))).kernels["k"]
    return Step((), "k", size, local, offset, scalars(n, m), facts)


def scalars(n, m):
    return Arg("n", "value", struct.pack("i", n)), Arg("m", "value", struct.pack("i", m)), Arg("x", "array", 0)


@pytest.mark.parametrize(
    ("body", "passes"),
    [
        ("if (i < n) BARRIER;", lambda i, y, lid, n, m: i < n),
        ("if (i >= n) return; if (i < m) x[i] = 1; BARRIER;", lambda i, y, lid, n, m: i < n),
        ("if (i > n - 1) return; BARRIER;", lambda i, y, lid, n, m: i < n),
        ("if (lid < n) BARRIER;", lambda i, y, lid, n, m: lid < n),
        ("if (y == m) BARRIER;", lambda i, y, lid, n, m: y == m),
        ("if (2 * i < n + m) BARRIER;", lambda i, y, lid, n, m: 2 * i < n + m),
        ("if (i < n && y < m) BARRIER;", lambda i, y, lid, n, m: (i < n, y < m)),
        ("wait(i, n); wait(y, m);", lambda i, y, lid, n, m: (i < n, y < m)),
        ("if (get_group_id(0) * get_local_size(0) + lid < n) BARRIER;", lambda i, y, lid, n, m: i < n),
        ("for (int j = i; j <= n; j += 5) BARRIER;", lambda i, y, lid, n, m: len(range(i, n + 1, 5))),
        ("for (int j = i + 20; j > n + 4; j -= 4) BARRIER;", lambda i, y, lid, n, m: len(range(i + 16, n, -4))),
        ("for (int j = i; j < n; j += get_global_size(0)) BARRIER;", lambda i, y, lid, n, m: len(range(i, n, 12))),
    ],
)
def test_a_barrier_is_reported_just_where_its_tests_split_a_group(body, passes):
    step = step_of(body, (12, 4))
    for n, m, (width, height) in itertools.product(range(26), range(6), [(4, 2), (3, 1), (12, 4), (1, 1)]):
        outcomes = [
            {passes(left + lid, top + row, lid, n, m) for lid in range(width) for row in range(height)}
            for left in range(0, 12, width)
            for top in range(0, 4, height)
        ]
        launch = step._replace(local_size=(width, height), args=scalars(n, m))
        assert bool(groups.divergent_barriers(launch)) == (max(map(len, outcomes)) > 1), (n, m, width, height)


@pytest.mark.parametrize(
    ("body", "launch", "diverges"),
    [
        ("if (i < n) BARRIER;", {"size": (1 << 24,), "n": 1 << 24}, False),
        ("if (i < n) BARRIER;", {"size": (1 << 24,), "local": (64,), "n": 640}, False),
        ("if (i < n) BARRIER;", {"size": (64,), "n": 32}, True),
        ("if (i < n) BARRIER;", {"size": (64,), "n": 64, "offset": (1,)}, True),
        ("if (i < n) BARRIER;", {"size": (60,), "local": (32,), "n": 60}, False),
        ("if ((char)i < n) BARRIER;", {"size": (256,), "n": 0}, True),
        ("if (i - 1 < (uint)n) BARRIER;", {"size": (64,), "n": 64}, True),
        ("n = x[0]; if (i < n) BARRIER;", {"size": (64,), "n": 64}, True),
        ("if (i < n && x[i]) BARRIER;", {"size": (64,), "n": 64}, True),
        ("if (lid == 0) n = 0; if (i < n) BARRIER;", {"size": (64,), "n": 64}, True),
        ("while (i < n) { BARRIER; i += 3; }", {"size": (64,), "n": 64}, True),
    ],
)
def test_other_launches(body, launch, diverges):
    assert bool(groups.divergent_barriers(step_of(body, **launch))) == diverges


@pytest.mark.parametrize("size", [(65536,), (300, 200), (65537,), (7, 9, 1000)])
def test_a_local_size_that_was_left_open_is_chosen_to_fit_the_stack(size):
    devices = [clmagic.current().device]
    step = step_of("float t[2000];", size)
    fitted = groups.fitted_to_stack(step, devices)
    assert groups.strains_the_stack(step) and not groups.strains_the_stack(fitted)
    assert not any(whole % part for whole, part in zip(size, fitted.local_size, strict=True))
    assert math.prod(fitted.local_size) > 60 or size == (65537,)
    for untouched in (step._replace(local_size=size), step_of("float t[8];", size)):
        assert groups.fitted_to_stack(untouched, devices) is untouched
