"""Where the work-items of a group may part. The checker looks for barrier divergence only there."""

import os
import random

import numpy as np
import pytest
from reading import built, kernel_text, parsed, run

from clmagic.language.analysis.calls import callees_first
from clmagic.language.analysis.survey import Survey
from clmagic.language.analysis.uniformity import Uniformity

HELPERS = """int first(int a, int b) { return a; }
int either(int c) { if (c) return 1; else return 2; }
int spin(int c) { int j = 0; again: if (++j > 3) return j; if (c) goto again; j = 7; goto again; }
void set(int *p) { *p = 1; }
int again(int depth) { return depth ? again(depth - 1) : 0; }"""


def may_diverge(body):
    """Whether the work-items may differ in `v` after `body`, so that some skip a barrier."""
    text = f"int v = 0, w = 0; {body} if (v) barrier(CLK_LOCAL_MEM_FENCE);"
    kernel = parsed(kernel_text("__global int *x, __constant int *c, int n", text, HELPERS)).kernels["k"]
    surveys = {}
    for function in callees_first([kernel]):
        surveys[function] = Survey(function, surveys)
    return Uniformity(surveys).may_diverge(kernel)


@pytest.mark.parametrize(
    ("differing", "uniform"),
    [
        ("v = i / 64;", "v = get_group_id(0) / 64;"),
        ("v = x[0];", "v = c[0];"),
        ("v = c[lid];", "v = c[n];"),
        ("v = first(lid, n);", "v = first(n, lid);"),
        ("v = either(lid);", "w = either(lid); v = either(n);"),
        ("v = spin(lid);", "v = spin(n);"),
        ("v = n; v = lid;", "v = lid; v = n;"),
        ("lid && (v = 1);", "n && (v = 1);"),
        ("int a[2] = {0}; a[lid & 1] = 1; v = a[0];", "int a[2] = {0}; a[n & 1] = 1; v = a[0];"),
        ("int a[1] = {0}; if (lid) set(a); v = a[0];", "int a[1] = {0}; if (n) a[0] = 1; v = a[0];"),
        ("for (; v < n; v++) if (lid == v) break; else continue;", "for (; v < n; v++) for (;;) if (lid) break;"),
        (
            "for (; v < n; v++) { if (lid != v) continue; break; }",
            "for (; v < n; v++) { if (n != v) continue; break; }",
        ),
        ("v = ({ int own = lid; own + 1; });", "v = ({ int own = n; w = lid; own + 1; });"),
        ("v = again(lid);", "v = n;"),
        ("int unset; v = unset;", "int later; later = n; v = later;"),
    ],
)
def test_what_may_differ_within_a_group(differing, uniform):
    assert may_diverge(differing)
    assert not may_diverge(uniform)


def statements(rng, depth, jumps=()):
    def inner(*more):
        return statements(rng, depth - 1, (*jumps, *more))

    value, counter = rng.choice(["v", "w", "w", "n", "n", "lid", "either(w)"]), f"j{depth}"
    test = f"({value} + {rng.randint(0, 2)}) % {rng.randint(2, 3)}"
    forms = [lambda: f"{rng.choice('vw')} {rng.choice(['=', '+='])} {rng.choice([value, '1', '2'])};"] * 2
    forms += [lambda: f"{rng.choice(jumps)};"] * 2 * bool(jumps)
    nested = [
        lambda: f"if ({test}) {{ {inner()} }}",
        lambda: f"if ({test}) {{ {inner()} }} else {{ {inner()} }}",
        lambda: f"for (int {counter} = 0; {counter} < 3; {counter}++, w++) {{ {inner('break', 'continue')} }}",
        lambda: f"{{ int {counter} = 0; do {{ {inner('break', 'continue')} }} while (++{counter} < 3 && {test}); }}",
        lambda: f"switch ({test}) {{ case 0: {inner('break')} default: {inner('break')} }}",
    ]
    return " ".join(rng.choice(forms + nested * bool(depth))() for _ in range(rng.randint(1, 2)))


@pytest.mark.parametrize("seed", range(int(os.environ.get("CLMAGIC_TEST_SEEDS", "1"))))
def test_a_value_that_is_called_uniform_is_so_on_the_driver(seed):
    rng, bodies = random.Random(seed), []
    while len(bodies) < 60:
        body = statements(rng, 3) + rng.choice(["", " v += w;"])
        if "lid" in body and "v" in body and not may_diverge(body):
            bodies.append(body)
    each = [f"{{ int v = 0, w = 0, lid = i; {body} x[{way} * 6 + i] = v; }}" for way, body in enumerate(bodies)]
    program = built(kernel_text("__global int *x, int n", "\n".join(each), HELPERS.partition("int spin")[0]))
    for n in range(3):
        run(program, "k", values := np.zeros((len(bodies), 6), np.int32), np.int32(n), size=6)
        assert [body for body, row in zip(bodies, values, strict=True) if len(set(row)) > 1] == []
