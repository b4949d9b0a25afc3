"""The checker's notes on arithmetic: each kind with its operands, and the idioms that must draw none."""

import math
import pickle

import numpy as np
import pytest
from support import kernel

import clmagic
from clmagic.instruments.numerics.notes import ArithmeticNote

INF, NAN, SIZE = math.inf, math.nan, 8
PARAMS = """__global const float *x, __global const int *m, __global const uchar *p, __global float *f, \
__global int *y, __global uint *w, __global uchar *c, int big, uint n"""
HELPERS = """float twice(float v) { return v + v; } uint mix32(uint h) { return (h ^ h >> 16) * 0x45d9f3b; } \
int next(int *seed) { *seed = *seed * 1103515245 + 12345; return *seed >> 16 & 0x7fff; }"""
# `x` is 0, 100, 200 and so on, `m` is 0, 1, 2, and `p` is 0, 30, 60. `big` is 60000, and `n` is 6.
# Each line has its kind, its operands, its result and its work-item. A result of None is up to the device.
WRONG = {
    "f[i] += exp(x[i]);": ("infinity", (100,), INF, 1),
    "float d = x[i] - x[2]; f[i] += d / fabs(d * d * d);": ("nan", (0, 0), NAN, 2),
    "f[i] = x[i] * 0x1p120f + 1;": ("infinity", (300, 2.0**120, 1), INF, 3),
    "f[i] = 0x1p120f; f[i] *= x[i];": ("infinity", (2.0**120, 300), INF, 3),
    "f[i] = m[i] > 4 ? 0 : x[i] < 1 ? log(x[i]) : 1;": ("infinity", (0,), -INF, 0),
    "f[i] = sqrt((float2)(1, 350 - x[i])).y;": ("nan", ((1, -50),), (1, NAN), 4),
    "float4 v = 8; v /= (float4)(1, 2, 4, m[i]); f[i] = v.x;": (
        "infinity",
        ((8,) * 4, (1, 2, 4, 0)),
        (8, 4, 2, INF),
        0,
    ),
    "y[i] = big * big;": ("overflow", (60000, 60000), -694967296, 0),
    "y[i] = 60000 * 60000;": ("overflow", (60000, 60000), -694967296, 0),
    "y[i] = INT_MAX - 4; y[i] += m[i];": ("overflow", (2**31 - 5, 5), -(2**31), 5),
    "int top = INT_MAX - 7 + m[i]; top++; y[i] = top;": ("overflow", (2**31 - 1, 1), None, 7),
    "long l = 1L << 61; l *= m[i]; y[i] = (int)(l / 3);": ("overflow", (2**61, 4), -(2**63), 4),
    "uchar2 q = (uchar2)(1, p[i]); q = q + q; c[i] = q.y;": ("overflow", ((1, 150), (1, 150)), (2, 44), 5),
    "uchar s = p[i] + p[i] + p[i]; c[i] = s;": ("narrowing", (270,), 14, 3),
    "uchar s = 0; for (int k = 0; k < 3; k++) s += p[i]; c[i] = s;": ("narrowing", (180, 90), 14, 3),
    "c[i] = 249 + i / 7 * 6; ++c[i];": ("narrowing", (255, 1), 0, 7),
    "y[i] = (long)big * big;": ("narrowing", (3600000000,), -694967296, 0),
    "w[i] = 3 - m[i];": ("narrowing", (-2,), 2**32 - 2, 5),
    "y[i] = x[i] * 0x1p23f;": ("float to integer", (300 * 2.0**23,), None, 3),
    "c[i] = (uchar)x[i];": ("float to integer", (300,), None, 3),
    "c[i] = convert_uchar2((float2)(x[i], -0.5f)).x;": ("float to integer", ((300, -0.5),), None, 3),
    "uint u = i; f[i] = x[(u - 1) % n];": ("below zero", (0, 1), 2**32 - 1, 0),
    "uint u = i, left = u - 2; f[i] = x[left % n];": ("below zero", (0, 2), 2**32 - 2, 0),
    "f[i] = x[(i - 1) % n];": ("below zero", (-1,), 2**32 - 1, 0),
    "if (n - 1 - i >= 0) y[i] = 1;": ("below zero", (5, 6), 2**32 - 1, 6),
    "if (2 < n - i) y[i] = 1;": ("below zero", (6, 7), 2**32 - 1, 7),
    "f[i] = n - (uint)i;": ("below zero", (6, 7), 2**32 - 1, 7),
    "w[i] = min(n - (uint)i, 4u);": ("below zero", (6, 7), 2**32 - 1, 7),
    "float t = 0x1p24f - 9; for (int k = 0; k < big; k++) t += 1.0f; f[i] = t;": ("stalled sum", (2**24, 1), 2**24, 0),
    "f[i] = 0x1p33f; for (int k = 0; k < big; k++) f[i] = f[i] + x[i] * 0.5f;": ("stalled sum", (2**33, 150), 2**33, 3),
}
RIGHT = [
    "int h = big; for (int k = 0; k < 9; k++) h = h * 31 + m[i]; y[i] = h;",
    "int h = 5381; for (int k = 0; k < 9; k++) h = (h << 5) + h + p[i]; y[i] += h;",
    "int seed = i * 1973 + big * big; y[i] = next(&seed) + next(&seed);",
    "int v = (big << 13) ^ i; y[i] = (v * (v * v * 15731 + 789221) + 1376312589) & 0x7fffffff;",
    "y[i] = big * 73856093 ^ i * 19349663; c[i] = mix32(i); w[i] = (mix32(i) - mix32(n)) % 7;",
    "c[i] = (uchar)big; y[i] = (int)((long)big * big); c[i] = convert_uchar(big); c[i] = convert_uchar_sat(x[i]);",
    "int word = big + i; c[i] = word; c[i] = word >> 4; c[i] = ~p[i]; c[i] = p[i] << 4; c[i] = word & 255;",
    "float most = -INFINITY; most = fmax(most, x[i]) + INFINITY; f[i] = most * 2 + 1.0f / 0.0f + NAN;",
    "float r = 1 / x[i]; f[i] = isinf(r) ? 0 : r; f[i] += select(0.0f, 1 / x[i], x[i] > 0);",
    "f[i] = x[i] != 0 ? 1 / x[i] : 0; float2 v = x[i]; f[i] += (v > 0 ? log(v) : 0).x;",
    "uint u = i; f[i] = x[(u - 1 + n) % n] + x[(u - 1) % 8] + x[(u - 1) & 7];",
    "int j = get_global_id(0) - 1; uint k = get_global_id(0) - 1; if (j >= 0 && k < n) f[i] = x[j] + x[k];",
    "uint u = i; if (u - 1 < n) y[i] = 1; uint j = u - 2; if (j >= 0 && j < n) y[i] = 2; if (u - 3 >= n) y[i]++;",
    "for (int d = -1; d <= 1; d++) { size_t j = get_global_id(0) + d; if (j < n) f[i] += x[j]; }",
    "for (uint k = n; k-- > 0;) y[i] += k; for (uchar k = 3; k--;) y[i] += k; w[i] = i > 3 ? i : -1;",
    "float t = 1, term = 1; for (int k = 1; k < big; k++) t += term /= k; f[i] = t;",
    "float t = 1e9f; for (int k = 0; k < big; k++) t += k % 2 ? x[0] + 1 : 100; f[i] = t;",
    "const float radius = 1.5f; const int side = (int)(radius * 2); f[i] = side * radius;",
    "c[i] = 255.9f - m[i]; y[i] = -0x1p31f + x[0]; w[i] = x[0] - 0.5f; int4 v = m[i]; v *= 3; v++; y[i] = v.w;",
]


def launched(lines, **options):
    k = kernel(PARAMS, "".join(f"\n{{ {line} }}" for line in lines), HELPERS)
    steps = np.arange(SIZE)
    inputs = np.float32(steps * 100), np.int32(steps), np.uint8(steps * 30)
    outputs = [np.zeros(SIZE, dtype) for dtype in ("f4", "i4", "u4", "u1")]
    run = k.over(SIZE, **options)(*inputs, *outputs, 60000, 6)
    return [note for note in run.notes if isinstance(note, ArithmeticNote)], outputs


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def chip(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else clmagic.current().device


def test_each_slip_gets_one_note_with_its_operands(chip):
    notes, _ = launched([f"f[i] = y[i] = 0; {line}" for line in WRONG], check=True)
    assert [note.line for note in notes] == list(range(3, 3 + len(WRONG))), "\n".join(notes)
    for note, (line, (kind, operands, result, item)) in zip(notes, WRONG.items(), strict=True):
        assert (note.kind, note.operands, note.work_item) == (kind, operands, (item,)), note
        assert note.expression in line and note.kernel == "k"
        np.testing.assert_equal(note.result, note.result if result is None else result, note)
    assert notes[0].endswith("In `k`, on line 3 in work-item 1, `exp(x[i])` made an infinity: exp(100) gave inf.")
    assert vars(pickle.loads(pickle.dumps(notes[0]))) == vars(notes[0])


def test_idioms_get_none_and_the_results_are_those_of_a_plain_build(chip):
    notes, checked = launched(RIGHT, check=True)
    assert notes == []
    np.testing.assert_equal(checked, launched(RIGHT, guard="never")[1])


def test_products_are_fused_as_in_a_plain_build(chip):
    body = "float s = 0; for (int j = 0; j < 9; j++) s += x[j] * x[i]; y[i] = -(s * x[i]) + x[0] * (x[1] - s * s);"
    k, x = kernel("__global const float *x, __global float *y", body), np.random.default_rng(0).random(256, "f4")
    checked, plain = np.zeros((2, 256), "f4")
    assert not k.over(256, check=True)(x, checked).notes
    k.over(256, guard="never")(x, plain)
    # A GPU's compiler also fuses across statements, and no branch may come between those.
    np.testing.assert_allclose(checked, plain, rtol=1e-5 if chip.kind == "gpu" else 0)


def test_notes_follow_the_data_the_round_and_the_range(chip):
    source = """float squared(float v) { return v * v; }
    __kernel void grow(__global float *u, __local float *t) {
        int at = (get_global_id(1) - 5) * 8 + get_global_id(0) - 3, own = get_local_id(0);
        t[own] = squared(u[at]);
        barrier(CLK_LOCAL_MEM_FENCE);
        u[at] = t[own] - t[own] * 0;
    }"""
    launch = clmagic.build(source).kernels["grow"].over((8, 4), local=(4, 1), offset=(3, 5), repeat=4, check=True)
    u = np.ones((4, 8), "f4")
    assert not launch(u, 4).notes
    u[2, 6], u[0, 1] = 2.0**40, 2.0**10  # The first overflows in round 2, and the second in round 4.
    (note,) = launch(u, 4).notes
    assert (note.kind, note.line, note.work_item, note.operands) == ("infinity", 1, (9, 7), (2.0**80, 2.0**80))
    assert not launch(u, 4).notes  # What is NaN already is no news.
    u[:], u[3, 0] = 1, INF
    (note,) = launch(u, 4).notes
    assert (note.kind, note.line, note.work_item) == ("nan", 6, (3, 8)) and "inf - inf * 0 gave nan" in note


def test_doubles(chip):
    if not chip.has_double:
        return
    body = "\nx[i] = x[i] * x[i];\nf[i] = 1e300 * i;\ny[i] = 2147483646.5 + i;"
    k = kernel("__global double *x, __global float *f, __global int *y", body)
    run = k.over(4, check=True)(np.array([1, 2, 3, 1e200]), np.zeros(4, "f4"), np.zeros(4, "i4"))
    assert [(note.kind, note.operands) for note in run.notes] == [
        ("infinity", (1e200, 1e200)),
        ("infinity", (1e300,)),
        ("float to integer", (2147483648.5,)),
    ]
