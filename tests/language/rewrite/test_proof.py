"""What the proof accepts, and at which sizes. test_random_proofs.py holds it against checked builds."""

import bisect

import pytest

import clmagic
from clmagic.compiler.source import load
from clmagic.language.analysis.intervals import Range
from clmagic.language.analysis.proof import packing
from clmagic.language.analysis.proof.numbers import Number
from clmagic.language.analysis.proof.statements import work
from clmagic.language.analysis.proof.values import Picture, Pointer, SafeSampler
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
        return work(node, launched, [Pointer(4 * length, True), Pointer(64, False), Number.of(n)]) is not None

    return bisect.bisect_left(range(MOST), True, key=is_proved) if is_proved(MOST - 1) else None


def tree(text):
    kernels = parse(load(text), Target.of(clmagic.current().device)).kernels
    return packing.unpack(packing.pack(kernels.values()))["k"]


def read(body):
    return tree(HEAD + kernel(body))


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
        ("for (int s = 1; s < 8; s *= 2) x[s] = 1;", 5),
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
        ("x[i >> 33] = 1;", 8),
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
        ("int at = 4 * id + i; if (i > 0 && id > 0) x[at - 5] = 1;", 39),
        ("if (get_global_id(0) + 1 < n) x[2 * get_global_id(0) + 1] = 1;", 18),
        ("x[i - id + 7] = 1;", 16),
        ("for (int s = 1; s < 8; s *= 2) if (id % (2 * s) == 0) x[id + s] = 1;", 8),
        ("for (int s = 1; s < n; s <<= 1) if (id >= s) x[id - s] = 1;", 7),
        ("int s = n; while (s) { x[s] = 1; s /= 2; }", 11),
        ("int j = 0; while (j < n && data[id]) j++; x[j] = 1;", 11),
        ("int j = 0; do x[j] = 1; while (j += 3, 0);", None),
        ("int j = 0; do { x[j] = 1; j += 3; } while (j < n);", 10),
        ("for (int a = 0, b = i; a < n; a++, b += 16) x[b] = 1;", 160),
        ("for (int j = 0; j < n; j++) { *x = 1; x += 2; }", 19),
        ("int c = 0; for (int j = 0; j < n; j++) if (data[j]) c--; x[c + 9] = 1;", None),
        ("int j = 0; while (j < n) { if (data[0]) continue; j++; }", None),
        ("for (int j = 0; j != n; j += 3) x[0] = 1;", None),
        ("for (int j = 0; j <= INT_MAX; j++) x[0] = 1;", None),
        ("for (int s = id; s < n; s *= 2) x[0] = 1;", None),
        ("*(__global int4 *)(x + 4 * i) = 1;", 64),
        ("*(__global int2 *)(x + (id ? 2 : 6)) = 1;", 8),
        ("int2 at = (int2)(i, id) * 2 + 1; x[at.x - at.y + 14] = 1;", 31),
        ("int2 at = i; at.y = -1; x[at.y] = 1;", None),
        ("bool yes = 1; int2 at = (int2)yes; x[at.x] = 1;", None),
        ("int2 at = (int2)(i, id) > 3; x[at.x] = 1;", None),
        ("int j = -1; j /= 2u; x[j] = 1;", None),
        ("uchar j = 255; j += 3; x[j] = 1;", 3),
        ("x[(i - 7) / 2 + 3] = x[(i - 7) % 3 + 2];", 8),
        # A checked build notes these divisions, or may trap.
        ("x[0] = n / id;", None),
        ("x[0] /= data[i];", None),
        ("x[0] = x[1] / -1;", None),
        ("int2 v = (int2)(1, 2) % (int2)(1, id);", None),
        ("if (id) x[0] = n / id + x[0] / 3;", 1),
        # A compiler may drop a test or a mask of a value that C leaves undefined.
        ("int j = data[i] + 1; if (j >= 0 && j < n) x[j] = 1;", None),
        ("x[(i * 1000000000) & 7] = 1;", None),
        ("x[(i * 1000000000u) & 7] = 1;", 8),
        ("int j; if (j >= 0 && j < n) x[j] = 1;", None),
        ("int own[2]; x[own[0] & 7] = 1;", None),
        ("x[x[0] & 7] = 1;", None),
        ("x[clamp((int)(1e20f * i), 0, 3)] = 1;", None),
        ("x[clamp(convert_int_sat(1e20f * i), 0, 3)] = 1;", 4),
        ("switch (id) { case 0: x[-1] = 1; }", None),
        ("back: if (x[0]) goto back;", None),
    ],
)
def test_the_proof_asks_for_just_the_length_that_is_used(body, length):
    assert least_length(read(body)) == length


def test_the_range_counts():
    node = read("x[i] = 1; for (int j = 0; j < n; j++) for (int k = 0; k < 6; k += 2) x[id] = 1;")
    assert [least_length(node, Range((16,), local, (4,))) for local in (None, (8,))] == [20, 20]
    few, many = [work(node, LAUNCHED, [Pointer(64, True), None, Number.of(n)]) for n in (100, 10_000)]
    assert 95 < many / few < 100
    uneven = read("x[get_local_size(0) - 4] = 1;")
    assert [least_length(uneven, Range((size,), (8,), None)) for size in (16, 12, 11)] == [5, 5, None]


def test_a_window_that_is_cut_at_the_edges_is_still_short():
    node = read("for (int j = max(i - 2, 0); j <= min(i + 2, n - 1); j++) x[j] = 1;")
    assert work(node, Range((4096,), None, None), [Pointer(4 * 4096, True), None, Number.of(4096)]) < 500


def test_a_kernel_that_is_too_much_work_to_prove_is_given_up():
    loops = "".join(f"for (long s{n} = 1L << 60; s{n}; s{n} /= 2) " for n in range(6))
    assert least_length(read(loops + "x[0] = 1;")) is None


def test_a_pixel_must_lie_in_its_image():
    node = tree("""__kernel void k(write_only image2d_t out) {
        int2 at = (int2)(get_global_id(0), get_image_height(out) - 3);
        write_imagef(out, at, (float4)1);
    }""")
    images = [Picture((16, 3)), Picture((15, 3)), Picture((16, 2)), None]
    assert [work(node, LAUNCHED, [each]) is not None for each in images] == [True, False, False, False]


@pytest.mark.parametrize(("mode", "is_proved"), [("CLK_ADDRESS_CLAMP", True), ("CLK_ADDRESS_NONE", False)])
def test_a_sampled_pixel_is_proved_only_if_the_sampler_clamps(mode, is_proved):
    own = tree(f"__kernel void k(image2d_t in) {{ const sampler_t s = {mode} | 0; read_imagef(in, s, (int2)9); }}")
    given = tree("__kernel void k(image2d_t in, sampler_t s) { read_imagef(in, s, (int2)9); }")
    assert (work(own, LAUNCHED, [None]) is not None) == is_proved
    assert (work(given, LAUNCHED, [None, SafeSampler() if is_proved else None]) is not None) == is_proved
