"""A correct kernel does just what it did: the same bits, each side effect once, and the same text printed."""

import numpy as np
import pytest
from rig import Rig

TEXT = """
typedef struct { float x, y; } Pair;
typedef struct { union { int whole; uchar parts[4]; }; struct { short low, high; } halves; } Word;
enum Side { LEFT, RIGHT };
int next(int *calls) { return (*calls)++; }
int bump_first(__global int *x) { x[0] += 100; return 1; }
int __attribute__((overloadable)) first(__global int *x) { return x[0]; }
float __attribute__((overloadable)) first(__local float *x) { return x[0]; }
Pair swapped(__global const Pair *pairs, int i) { for (;;) if (i++ > 0) return (Pair){pairs[i].y, pairs[i].x}; }
int share(__local int *slot, int value) {
    if (!get_local_id(0)) *slot = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) % 2) return -*slot;
    return *slot;
}
int never_called(__global int *x) { return first(x); }
__kernel void no_parameters(void) {}
__kernel void effects(__global int *x, __global int *counts);
__kernel void effects(__global int *x, __global int *counts) {
    int calls = 0, i = 0, own[4] = {0};
    __global int *p = x + 8, *last = counts;
    x[next(&calls)] = 5;
    x[next(&calls)] += next(&calls);
    x[i++]++;
    own[i++] = x[next(&calls)]--;
    *p++ = own[--i];
    (p++)[0] -= 2;
    x[0] += bump_first(x);
    x[4] = x[5] = next(&calls);
    x[6] /= next(&calls);
    atomic_add(p++, next(&calls));
    vstore2(vload2(i++, x), next(&calls), x);
    x[7] = sizeof(x[i++]) + sizeof first(x) + first(x) + (i > 99 && x[i + 99]) + (i < 99 ? 1 : x[i + 99]);
    *last++ = calls, *last++ = i, *last++ = p - x;
}
__kernel void fused(__global const float *a, __global const float *b, __global float *c, int n) {
    int i = get_global_id(0), j = (i * 7 + 3) % n;
    __global float *out = c + 12 * i;
    __local float near[64];
    float own[4] = {a[i], a[j], b[i], b[j]};
    int id = get_local_id(0);
    near[id] = a[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[0] = a[i] * b[i] + a[j];
    out[1] = a[j] - b[i] * b[j];
    out[2] += a[i] * b[j];
    out[3] -= sqrt(a[i]) * b[i];
    out[4] = a[i] * a[j] + b[i] * b[j];
    float product = a[j] * b[j];
    out[5] = product + b[(j + 1) % n];
    out[6] = 0.3f * a[i] + 0.7f * b[i] - 0.1f * (a[j] + b[j]);
    for (int k = 0; k < n; k++) out[7] += a[k] * b[n - 1 - k];
    out[8] = near[id] * near[j % 64] + near[63 - id] * near[(j + 1) % 64];
    out[9] = 0.3f * near[id] + 0.7f * near[j % 64];
    float one = own[i % 4] * near[id], other = own[j % 4] * own[id % 3];
    out[10] = one + other;
    out[11] = 0.3f * own[i % 4] - near[j % 64] * b[j];
}
__kernel void types(__global char *bytes, __global Pair *pairs, __global Word *words, __global float *f) {
    __local float one[1];
    int i = get_global_id(0);
    enum Side sides[2] = {RIGHT, LEFT};
    struct { int a; } nameless[2] = {{3}, {4}};
    float4 lanes = (float4)(f[i], f[i + 1], (float2)f[i + 2]);
    one[i] = lanes.y;
    bytes[i] = abs(bytes[i + 1]) + as_uchar(bytes[i + 2]) + sides[i] + nameless[i].a;
    bytes[i + 3] <<= 3;
    pairs[i] = swapped(pairs, i);
    words[i].parts[i + 1] = words[i + 1].halves.high + words[i].whole % bytes[i + 1];
    ((__global float4 *)f)[i].hi.x *= first(one) + (float)swapped(pairs, i).y;
}
__kernel void copies(__global const int *x, __global int *y) {
    __local int tile[16], slot;
    event_t events[2];
    int group = get_group_id(0), id = get_local_id(0);
    for (int half_ = 0; half_ < 2; half_++)
        events[half_] = async_work_group_copy(tile + 8 * half_, x + 16 * group + 8 * half_, 8, 0);
    wait_group_events(2, events);
    event_t back = async_work_group_strided_copy(y + group, tile, 16, 4, 0);
    wait_group_events(1, &back);
    if (group > 2) return;
    int shared = share(&slot, tile[group]);
    if (id > 4) y[64 + 8 * group + id] = shared;
}
__kernel void speaks(__global const int *x) {
    int i = 0;
    printf("line %d of \\"%s\\": %d\\n", __LINE__, "x[i] / y[0];", x[i++]);
    printf("%v2hld %d\\n", vload2(0, x), i);
}
"""


@pytest.fixture(scope="module")
def rig(chip):
    return Rig(chip, TEXT)


def test_all_are_checked_in_full_under_their_own_names(rig):
    assert set(rig.checked_binary.names) == set(rig.checked.gaps) == set(rig.parsed.kernels)
    assert not any(rig.checked.gaps.values())


def test_each_side_effect_happens_once(rig):
    x, counts = rig.agrees("effects", 1, np.arange(10, 26, dtype=np.int32), np.zeros(3, np.int32))
    assert (x[0], counts.tolist()) == (107, [8, 2, 11])


def test_products_and_sums_are_fused_as_before(rig):
    a, b = np.random.default_rng(0).random((2, 256), dtype=np.float32)
    rig.agrees("fused", 256, a, b, np.tile(a, 12), 256, local=64)


def test_values_keep_their_types(rig):
    floats = np.linspace(1, 2, 8, dtype=np.float32)
    rig.agrees("types", 1, np.array([1, -7, -9, 77], np.int8), floats, np.arange(1000, 1004, dtype=np.int32), floats)


def test_groups_copy_and_share_as_before(rig):
    _, y = rig.agrees("copies", 32, np.arange(64, dtype=np.int32), np.zeros(96, np.int32), local=8)
    assert np.array_equal(y[:64], np.arange(64).reshape(4, 16).T.ravel())
    assert y[85:88].tolist() == [-34, 34, -34]


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [(60, 96, ("read", "x", 60, (24,), 8)), (64, 62, ("write", "y", 62, (5,), 22))],
)
def test_a_stray_copy_moves_nothing(rig, x, y, expected):
    (_, y), found = rig.run("copies", 32, np.arange(1, x + 1, dtype=np.int32), np.zeros(y, np.int32), local=8)
    if expected[0] == "write":
        assert (found.array, found.work_item, found.count) == ("y", (5,), 22)
        assert not y[2::4].any() and y[1::4].all()
    else:
        assert (found.kind, found.array, found.index, found.work_item, found.count) == expected


def test_printf_prints_the_same(rig, capfd):
    x, printed = np.array([4, 5], np.int32), []
    for launch in (rig.plain, rig.run):
        launch("speaks", 1, x)
        rig.session.share_queue().finish()
        printed.append(capfd.readouterr().out)
    line = TEXT[: TEXT.index("__LINE__")].count("\n") + 1
    assert printed == [f'line {line} of "x[i] / y[0];": 4\n4,5 1\n'] * 2


def test_the_first_work_item_knows_its_id_after_loops_of_uneven_length(chip):
    loop = "for (int v = get_local_id(0); v < 9; v += 8) x[get_global_id(0)] += get_global_id(0);"
    rig = Rig(chip, f"__kernel void k(__global int *x) {{ {loop} barrier(CLK_GLOBAL_MEM_FENCE); {loop} }}")
    assert rig.agrees("k", 16, np.zeros(16, np.int32), local=8)[0][[1, 8]].tolist() == [2, 32]
