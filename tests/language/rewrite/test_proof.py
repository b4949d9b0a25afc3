"""A launch that is proved needs no checks: whatever the proof accepts, the checked build must find nothing in."""

import bisect
import os
import random

import numpy as np
import pytest
from rig import Rig

import clmagic
from clmagic.compiler.source import load
from clmagic.language.analysis.intervals import Pointer, Range, exactly
from clmagic.language.analysis.proof.statements import iterations
from clmagic.language.read.parsing import Target, parse

HEAD = """
typedef struct { int first, pair[2]; } Three;
int twice(int value) { if (value > 100) return 0; return 2 * value; }
int at(__global const int *p, int index) { return p[index]; }
__global int *after(__global int *p) { return p + 1; }
int sometimes(int value) { if (value > 3) return 0; }
int again(int depth) { return depth ? again(depth - 1) : 0; }
"""
LAUNCHED = Range((16,), (8,), None)
MOST = 1 << 16


def kernel(body):
    return f"""__kernel void k(__global int *x, __global const int *data, int n) {{
    int i = get_global_id(0), id = get_local_id(0);
    {body}
}}"""


def least_length(node, launched=LAUNCHED, n=10):
    """Of `x`, at which the launch is proved; None if it never is."""

    def is_proved(length):
        return iterations(node, launched, [Pointer(4 * length, True), Pointer(64, False), exactly(n)]) is not None

    return bisect.bisect_left(range(MOST), True, key=is_proved) if is_proved(MOST - 1) else None


def read(body):
    return parse(load(HEAD + kernel(body)), Target.of(clmagic.current().device)).kernels["k"]


@pytest.mark.parametrize(
    ("body", "length"),
    [
        ("x[i] = 1;", 16),
        ("if (i < n) x[i] = 1;", 10),
        ("if (i >= n || i < 1) return; x[i - 1] = 1;", 9),
        ("if (!(n <= i) && x[i]) x[0] = 1;", 10),
        ("x[i ? i - 2 : 0] = 1;", None),
        ("x[i > 0 ? i - 1 : 0] = 1;", 15),
        ("x[clamp(i - 3, 0, n - 1)] = x[min(i, 3)] + x[max(i - 9, 0)];", 10),
        ("x[data[i] & 63] = 1;", 64),
        ("x[(uchar)data[i]] = 1;", 256),
        ("int j = data[i]; if (j >= 0 && j < n) atomic_inc(&x[j]);", 10),
        ("x[get_group_id(0) * get_local_size(0) + id + get_global_id(1)] = get_num_groups(0);", 16),
        ("for (int j = 0; j < n; j += 4) x[j + 3] = 1;", 12),
        ("for (int j = i; j < 4 * n; j += get_global_size(0)) x[j] = 1;", 40),
        ("for (int j = n; j > 0; j--) { if (j == 3) continue; x[j - 1] = 1; }", 10),
        ("for (int s = get_local_size(0) / 2; s > 0; s >>= 1) if (id < s) x[id + s] = 1;", 8),
        ("for (int s = 1; s < 8; s *= 2) x[s] = 1;", 8),
        ("\n#pragma unroll\nfor (int j = 0; j < 0; j++) x[-1] = 1;", 0),
        ("vstore4(vload4(0, data), i, x);", 64),
        ("((__global int4 *)x)[i].y = 1;", 64),
        ("*(__global int4 *)(x + 4) = 1;", 8),
        ("vstore4((int4)1, i, x + 1);", 65),
        ("*(__global int4 *)(x + 2) = 1;", None),
        ("x[0] = (*(__global const int4 *)(data + id)).x;", None),
        ("((__global int2 *)(x + (id ? 2 : 1)))->y = 1;", None),
        ("*(__global int4 *)(id ? x : x + 1) = 1;", None),
        ("*(__global int *)((__global char *)x + 2) = 1;", None),
        ("atomic_inc((__global int *)((__global char *)x + 2));", None),
        ("vstorea_half4((float4)1, 0, (__global half *)(x + 1));", None),
        ("int own[8] = {0}; x[0] = (*(int4 *)own).x;", None),
        ("*(__global int2 *)((__global Three *)x)->pair = 1;", None),
        ("((__global Three *)x + i)->pair[1] = 1;", 48),
        ("__global int *p = x + 4; p += i; p--; *after(p) = at(data, i);", 20),
        ("x[twice(i)] = 1;", 31),
        ("x[i % 5] = 1;", 5),
        ("x[i / (id + 1)] = 1;", 16),
        ("x[i >> 32] = 1;", None),
        ("x[0] = (id ? x : data)[15];", 16),
        ("int j = i - 1; if (j > 4u && j < 99u) return; if (j > 98u) x[min(j, 0)] = 1;", None),
        ("x[clamp(i, id, 3)] = 1;", None),
        ("for (int j = -9; j > 4u; j--) x[0] = 1;", None),
        ("volatile int j = 0; x[j] = 1;", None),
        ("x[sometimes(i)] = 1;", None),
        ("__local int t[2][8]; int own[2] = {0}; t[i / 8][id] = own[i % 2]; x[0] = t[1][7];", 1),
        ("x[i - 1] = 1;", None),
        ("x[data[i]] = 1;", None),
        ("x[data[i] % 4] = 1;", None),
        ("x[0] = at(data, i + 1);", None),
        ("*(__global int *)data = 1;", None),
        ("*(__global int *)8 = 1;", None),
        ("int j = i - 1; if (j < 4u) x[0] = 1; else x[j] = 1;", None),
        ("int j = 0, *p = &j; *p = -1; x[j] = 1;", None),
        ("__global int *p[1] = {x - 1}; *p[0] = 1;", None),
        ("__global int *p = x, **q = &p; *q = x - 1; *p = 1;", None),
        ("int j = 0; x[0] = j--; x[j] = 1;", None),
        ("int j = 0; for (int r = 0; r < 3; r++) { x[j] = 1; j -= 1; }", None),
        ("int j = 0; for (int r = 0; r < 3; r++) { j = -1; break; } x[j] = 1;", None),
        ("for (int r = 0; r < 3; r++) { *x = 1; x -= 1; }", None),
        ("__local int t[2][8]; t[0][i] = 1;", None),
        ("int4 v = 0; v[id] = 1;", None),
        ("((__global Three *)x)->pair[2] = 1;", None),
        ("int4 v = (int4)(0) && (int4)(x[-1]);", None),
        ("x[0] = again(1);", None),
        ("for (uint j = n; j >= 0; j--) x[0] = 1;", None),
        ("for (uchar j = 0; j < 30 * n; j++) x[0] = 1;", None),
        ("for (int j = 0; j < n; j += id) x[0] = 1;", None),
        ("for (int j = 0; j < n; j++) j--;", None),
        ("while (x[0]);", None),
        ("back: if (x[0]) goto back;", None),
    ],
)
def test_the_proof_asks_for_just_the_length_that_is_used(body, length):
    assert least_length(read(body)) == length


def test_the_range_counts():
    node = read("x[i] = 1; for (int j = 0; j < n; j++) for (int k = 0; k < 6; k += 2) x[id] = 1;")
    assert [least_length(node, Range((16,), local, (4,))) for local in (None, (8,))] == [20, 20]
    assert iterations(node, LAUNCHED, [Pointer(64, True), None, exactly(10)]) == 10 + 10 * 3
    uneven = read("x[get_local_size(0) - 4] = 1;")
    assert [least_length(uneven, Range((size,), (8,), None)) for size in (16, 12, 11)] == [5, 5, None]


def test_a_pixel_that_no_sampler_clamps_is_not_proved():
    text = "__kernel void k(write_only image2d_t out) { write_imagef(out, (int2)(0, 0), (float4)1); }"
    assert iterations(parse(load(text), Target.of(clmagic.current().device)).kernels["k"], LAUNCHED, [None]) is None


@pytest.mark.parametrize(("mode", "count"), [("CLK_ADDRESS_CLAMP", 0), ("CLK_ADDRESS_NONE", None)])
def test_a_sampled_pixel_is_proved_only_if_the_sampler_clamps(mode, count):
    text = f"__kernel void k(image2d_t in) {{ const sampler_t s = {mode} | 0; read_imagef(in, s, (int2)9); }}"
    node = parse(load(text), Target.of(clmagic.current().device)).kernels["k"]
    assert iterations(node, LAUNCHED, [None]) == count


TYPES = ("int", "int", "int", "uint", "long", "ulong", "short", "uchar", "char")


def number(rng, names, depth=2):
    if not depth or rng.random() < 0.25:
        return rng.choice([*names, *names, str(rng.randint(-2, 9)), f"{rng.randint(0, 40)}u", "data[id]"])
    a, b, small = number(rng, names, depth - 1), number(rng, names, depth - 1), rng.randint(1, 6)
    forms = [f"({a} {each} {b})" for each in "++-*&|^"] + [f"({a} {each} {small})" for each in ("/", "%", "<<", ">>")]
    forms += [f"({rng.choice(TYPES)})({a})", f"(-({a}))", f"min((int){a}, (int){b})", f"max((int){a}, {small})"]
    forms += [f"clamp((int){a}, {small}, n)", f"twice({a})", f"({condition(rng, names, 0)} ? {a} : {b})"]
    return rng.choice(forms)


def condition(rng, names, depth=1):
    if depth and rng.random() < 0.4:
        return f"{rng.choice(['', '!'])}({condition(rng, names, 0)} {rng.choice(['&&', '||'])} {condition(rng, names)})"
    sides = rng.sample([rng.choice(names), number(rng, names, depth)], 2)
    return f"({sides[0]} {rng.choice(['<', '<=', '>', '>=', '==', '!='])} {sides[1]})"


def statement(rng, names, depth, in_loop=False):
    new, kind = f"v{len(names)}", rng.choice(TYPES)

    def inner(names=names, in_loop=in_loop):
        return " ".join(statement(rng, names, depth - 1, in_loop) for _ in range(rng.randint(1, 2)))

    def loop():
        first, end, step = (number(rng, names, 1) for _ in range(3))
        head = rng.choice(
            [
                f"{first}; {new} {rng.choice(['<', '<='])} {end}; {new} += {rng.choice(['1', '3', step])}",
                f"{first}; {new} {rng.choice(['>', '>='])} {end}; {new} -= {rng.choice(['1', '3', step])}",
                f"{first}; {new} > 0; {new} >>= 1",
                f"1; {new} <= 16; {new} *= 2",
            ]
        )
        return f"for ({kind} {new} = {head}) {{ {inner([*names, new, new], True)} }}"

    index = number(rng, names)
    forms = [
        lambda: f"x[{index}] = 1;",
        lambda: f"x[{rng.choice(names)} + 2] = 1;",
        lambda: rng.choice(["vstore2((int2)1, {}, x + 3);", "(x + 9 - {})[1] = 1;", "atomic_inc(x + {});"]).format(
            index
        ),
        lambda: f"{rng.choice(['i', *names[3:]])} {rng.choice(['', *'+-*&|'])}= {index};",
        lambda: f"if ({condition(rng, names)}) {rng.choice(['break', 'continue']) if in_loop else 'return'};",
    ]
    nested = [
        lambda: f"{{ {kind} {new} = {index}; {inner([*names, new])} }}",
        lambda: f"if ({condition(rng, names)}) {{ {inner()} }} else {{ {inner()} }}",
        loop,
    ]
    return rng.choice(forms + nested * 2 * bool(depth))()


@pytest.mark.parametrize("seed", range(int(os.environ.get("CLMAGIC_TEST_SEEDS", "2"))))
def test_the_checks_find_nothing_at_the_least_length_that_is_proved(chip, seed):
    rng, target, proved = random.Random(seed), Target.of(chip), []
    head = HEAD.partition("int sometimes")[0]
    while len(proved) < 40:
        body = " ".join(statement(rng, ["i", "id", "n"], 2) for _ in range(2))
        node = parse(load(head + kernel(body)), target).kernels["k"]
        length = least_length(node)
        if length and iterations(node, LAUNCHED, [Pointer(4 * length, True), Pointer(64, False), exactly(10)]) < 1e5:
            proved.append((body, length))
    cases = "".join(f"case {way}: {{ {body} }} break;\n" for way, (body, _) in enumerate(proved))
    rig = Rig(chip, head + kernel(f"switch (data[16]) {{\n{cases}}}"))
    tight = 0
    for way, (body, length) in enumerate(proved):
        data = np.array([0, 1, -1, 255, -128, 2**15, 7, 99] * 2 + [way], np.int32)
        found = [
            rig.run("k", 16, np.zeros(length, np.int32), data, 10, local=8, bounds=[(0, 4 * each), (0, 68)]).finding
            for each in (length, length - 1)
        ]
        assert found[0] is None, body
        tight += found[1] is not None
    assert tight >= 10  # so a proof that was out by one would show
