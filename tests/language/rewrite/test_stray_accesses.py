"""Each way to touch memory, once inside its array and once outside. One kernel has them all, to be built once."""

import numpy as np
import pyopencl as cl
import pytest
from rig import Rig, underlined

HEAD = """
#define AT(array, index) array[index]
#define NEXT(index) AT(a, (index) + 1)
typedef struct { int tag; int v[3]; float2 at; } Cell;
typedef struct { int used; int data[1]; } Packet;
typedef struct { __global int *where; } Handle;
typedef int4 Loose __attribute__((aligned(4)));
__constant int table[5] = {1, 2, 3, 4, 5};
int fetch(__global const int *from, int index);
int relay(__global const int *from, int index) { return fetch(from + 1, index - 1); }
int fetch(__global const int *from, int index) { return from[index]; }
inline void put(int into[], int index) { into[index] = 7; }
__global int *either(__global int *one, __global int *other, int first) { return first ? one : other; }
__kernel void poke(__global int *poked, int index) { poked[index] = 3; }
__kernel void touch(__global int *a, __global int *b, __global const int *fixed, __constant int *lookup,
                    __global Cell *cells, __global float *f, __global int *out, __local int *scratch, int way, int k) {
    __local int tile[4][6];
    __local float row[8];
    int own[4] = {1, 2, 3, 4}, r = 0;
    Cell cell = {1, {2, 3, 4}, (float2)(5, 6)};
    for (int j = 0; j < 24; j++) tile[j / 6][j % 6] = j;
    for (int j = 0; j < 8; j++) row[j] = scratch[j] = j;
    switch (way) {
"""
TAIL = """    }
    out[0] = r;
    out[1] = own[0] + own[3] + tile[1][0] + tile[3][5] + scratch[7] + cell.v[2] + cell.at.x;
}"""

# A statement, a good and a bad `k`, and then the kind, the underlined text, the array, the index and the length.
WAYS = [
    ("r = a[k];", 15, 16, "read", "a[k]", "a", 16, 16),
    ("r = k[a];", 0, -1, "read", "k[a]", "a", -1, 16),
    ("r = a[(long)k << 32];", 0, 3, "read", "a[(long)k << 32]", "a", 3 << 32, 16),
    ("r = a[(size_t)k - 1];", 1, 0, "read", "a[(size_t)k - 1]", "a", -1, 16),
    ("r = a[(uint)k - 1];", 1, 0, "read", "a[(uint)k - 1]", "a", 2**32 - 1, 16),
    ("b[k] = 5;", 7, 8, "write", "b[k]", "b", 8, 8),
    ("(b[k]) += 5;", 7, 8, "write", "b[k]", "b", 8, 8),
    ("r = b[k]++;", 7, 9, "write", "b[k]", "b", 9, 8),
    ("r = --*(b + k);", 7, -2, "write", "*(b + k)", "b", -2, 8),
    ("r = NEXT(k);", 14, 15, "read", "NEXT(k)", "a", 16, 16),
    ("r = a[b[k] + 100] * 0;", None, 8, "read", "b[k]", "b", 8, 8),
    ("r = relay(b, k);", 7, 8, "read", "from[index]", "b", 8, 8),
    ("r = fetch(&a[4], k);", -4, -5, "read", "from[index]", "a", -1, 16),
    ("put(own, k);", 3, 4, "write", "into[index]", "own", 4, 4),
    ("put(&r, k);", 0, 1, "write", "into[index]", "r", 1, 1),
    ("put(cell.v, k);", 2, 3, "write", "into[index]", "v", 3, 3),
    ("poke(b, k);", 7, 8, "write", "poked[index]", "b", 8, 8),
    ("r = either(a, b, k < 12)[k];", 11, 12, "read", "either(a, b, k < 12)[k]", "b", 12, 8),
    ("r = (k < 12 ? a : b)[k];", 11, 12, "read", "(k < 12 ? a : b)[k]", "b", 12, 8),
    ("{ __global int *p = a + 99, *q = p - 90; r = q[k]; }", 6, 7, "read", "q[k]", "a", 16, 16),
    ("{ __global int *p = a; if (k > 9) p = b; p += k; r = *p++; }", 9, 10, "read", "*p++", "b", 10, 8),
    ("{ __global int *p = a, *q = b, *t = p; p = q; q = t; r = p[k]; }", 7, 8, "read", "p[k]", "b", 8, 8),
    ("{ __global int *p, *q; r = (p = q = b)[k]; }", 7, 8, "read", "(p = q = b)[k]", "b", 8, 8),
    ("for (__global int *p = b; p < b + k; p++) r += *p * 0;", 8, 9, "read", "*p", "b", 8, 8),
    ("{ __global int *p = k ? 0 : a; r = *p; }", 0, 1, "read", "*p", None, None, None),
    ("r = ((__global uchar *)b)[k];", 31, 32, "read", "((__global uchar *)b)[k]", "b", 8, 8),
    ("r = ((__global int4 *)f)[k].w;", 1, 2, "read", "((__global int4 *)f)[k].w", "f", 10, 10),
    ("((__global int2 *)b)[k].yx = (int2)(1, 2);", 3, 4, "write", "((__global int2 *)b)[k].yx", "b", 8, 8),
    ("r = (*(__global Loose *)(b + k)).y;", 3, 5, "read", "(*(__global Loose *)(b + k)).y", "b", 8, 8),
    ("r = *(__global int *)((size_t)b + 4 * k);", 7, 8, "read", "*(__global int *)((size_t)b + 4 * k)", "b", 8, 8),
    ("r = ((int2)a[k]).y;", 15, 16, "read", "a[k]", "a", 16, 16),
    ("r = cells[k].tag;", 2, 3, "read", "cells[k].tag", "cells", 3, 3),
    ("(cells + k)->at.y = 2;", 2, 3, "write", "(cells + k)->at.y", "cells", 3, 3),
    ("r = cells[1].v[k];", 2, 3, "read", "cells[1].v[k]", "v", 3, 3),
    ("r = fetch(cells[k].v, 0);", 2, 3, "read", "from[index]", "cells", 3, 3),
    ("{ Cell copy = cells[k]; r = copy.v[1]; }", 2, 3, "read", "cells[k]", "cells", 3, 3),
    ("cells[k] = cell;", 2, -1, "write", "cells[k]", "cells", -1, 3),
    ("cell.v[k] = 9;", 2, 3, "write", "cell.v[k]", "v", 3, 3),
    ("r = ((__global Packet *)b)->data[k];", 6, 7, "read", "((__global Packet *)b)->data[k]", "b", 8, 8),
    ("r = own[k];", 3, 4, "read", "own[k]", "own", 4, 4),
    ("r = (int[]){4, 5}[k];", 1, 2, "read", "(int[]){4, 5}[k]", "(int[]){4, 5}", 2, 2),
    ('{ __constant char *s = "ab"; r = s[k]; }', 2, 3, "read", "s[k]", '"ab"', 3, 3),
    ("r = table[k];", 4, 5, "read", "table[k]", "table", 5, 5),
    ("r = lookup[k];", 3, 4, "read", "lookup[k]", "lookup", 4, 4),
    ("scratch[k] = 1;", 7, 8, "write", "scratch[k]", "scratch", 8, 8),
    ("tile[k][1] = 1;", 3, 4, "write", "tile[k][1]", "tile", 4, 4),
    ("tile[own[0]][k] = 1;", 0, 6, "write", "tile[own[0]][k]", "tile[own[0]]", 6, 6),
    ("r = tile[0][k];", 23, 24, "read", "tile[0][k]", "tile[0]", 24, 24),
    ("r = (&tile[1][0])[k];", 17, 18, "read", "(&tile[1][0])[k]", "tile", 24, 24),
    ("r = ((__global int (*)[4])b)[k][1];", 1, 2, "read", "((__global int (*)[4])b)[k][1]", "b", 9, 8),
    ("r = vload4(k, f + 1).w;", 1, 2, "read", "vload4(k, f + 1)", "f", 10, 10),
    ("vstore3((int3)(1, 2, 3), k, b);", 1, 2, "write", "vstore3((int3)(1, 2, 3), k, b)", "b", 8, 8),
    ("r = vload2(k, own).y;", 1, 2, "read", "vload2(k, own)", "own", 4, 4),
    ("r = vload_half(k, (__global half *)b);", 15, 16, "read", "vload_half(k, (__global half *)b)", "b", 8, 8),
    ("{ __global half *h = (__global half *)b; vstorea_half3_rte((float3)1, k, h); }", 3, 4,
     "write", "vstorea_half3_rte((float3)1, k, h)", "b", 8, 8),
    ("r = atomic_add(&b[k], 2);", 7, 8, "write", "atomic_add(&b[k], 2)", "b", 8, 8),
    ("r = atomic_cmpxchg(scratch + k, 7, 1);", 7, 8, "write", "atomic_cmpxchg(scratch + k, 7, 1)", "scratch", 8, 8),
    ("r = 9 * sincos(1.0f, f + k);", 9, 10, "write", "sincos(1.0f, f + k)", "f", 10, 10),
    ("r = 9 * frexp(9.0f, &own[k]);", 3, 4, "write", "frexp(9.0f, &own[k])", "own", 4, 4),
    ("if (k) ((__global int *)fixed)[2] = 1;", 0, 1, "const", "((__global int *)fixed)[2]", "fixed", 2, 4),
    ("{ Handle h = {b}; r = h.where[k]; }", 7, 1 << 28, "read", "h.where[k]", None, None, None),
    ("for (int j = 0; j < k; j++) r += b[2 * j + 1] * 0;", 4, 5, "read", "b[2 * j + 1]", "b", 9, 8),
    ("for (int j = 5; j >= k; j--) { int at = j - 1; r += b[at] * 0; }", 1, 0, "read", "b[at]", "b", -1, 8),
    ("for (int j = 0; j < 5; j++) r += b[j * k] * 0;", 1, 1 << 30, "read", "b[j * k]", "b", 1 << 30, 8),
    ("for (uint j = 0; j <= k; j++) r += b[j << 30] * 0;", 0, 4, "read", "b[j << 30]", "b", 1 << 30, 8),
    ("for (char j = 120; j <= k; j++) { r += a[j - 120] * 0; if (j < 0) break; }", 126, 127,
     "read", "a[j - 120]", "a", -248, 16),
    ("for (int j = 0; j < 3; j++) r += own[j + k] * 0;", 1, 2, "read", "own[j + k]", "own", 4, 4),
    ("for (int j = 0; j <= 4; j++) if (k) r += own[j] * 0;", 0, 1, "read", "own[j]", "own", 4, 4),
]  # fmt: skip
TEXT = HEAD + "".join(f"    case {way}: {row[0]} break;\n" for way, row in enumerate(WAYS)) + TAIL
HELPERS = {
    "from[index]": "int fetch(__global const int *from, int index) {",
    "into[index]": "put",
    "poked[index]": "poke",
}


def arguments(way, k):
    ints = [np.arange(1, size + 1, dtype=np.int32) for size in (16, 8, 4, 4, 18)]
    return [*ints, np.arange(10, dtype=np.float32), np.zeros(2, np.int32), cl.LocalMemory(32), way, k]


@pytest.fixture(scope="module", params=["plain", "strict"])
def rig(chip, request):
    """The strict build also takes the form that is meant for NVIDIA's compiler."""
    if request.param == "plain":
        return Rig(chip, TEXT)
    return Rig(chip, TEXT, "-cl-std=CL3.0 -Werror", extensions=["cl_nv_compiler_options"])


@pytest.mark.parametrize("way", range(len(WAYS)), ids=[row[0] for row in WAYS])
def test_an_access_is_held_against_its_own_array(rig, way):
    statement, good, bad, *expected = WAYS[way]
    if good is not None:
        rig.agrees("touch", 1, *arguments(way, good))
    arrays, found = rig.run("touch", 1, *arguments(way, bad))
    assert [found.kind, underlined(found), found.array, found.index, found.elements] == expected
    assert found.code == TEXT.split("\n")[found.line - 1]
    assert HELPERS.get(underlined(found), statement) in found.code
    assert (found.work_item, found.count) == ((0,), 1)
    untouched = rig.run("touch", 1, *arguments(-1, 0)).arrays
    assert [array.tolist() for array in arrays] == [array.tolist() for array in untouched]


@pytest.mark.parametrize(
    ("statement", "parameter", "space", "is_int32"),
    [
        ("r = relay(b, k);", "b", "global", True),
        ("r = a[(size_t)k - 1];", "a", "global", False),
        ("r = lookup[k];", "lookup", "constant", True),
        ("r = table[k];", None, "constant", True),
        ("scratch[k] = 1;", "scratch", "local", True),
        ("tile[k][1] = 1;", None, "local", True),
        ("put(own, k);", None, "private", True),
    ],
)
def test_a_finding_says_where_the_array_is(rig, statement, parameter, space, is_int32):
    way = [row[0] for row in WAYS].index(statement)
    found = rig.run("touch", 1, *arguments(way, WAYS[way][2])).finding
    assert (found.parameter, found.space, found.index_is_int32) == (parameter, space, is_int32)


def test_only_the_pointer_in_a_struct_is_a_gap(rig):
    line = TEXT[: TEXT.index("h.where")].count("\n") + 1
    assert rig.checked.gaps == {"poke": (), "touch": (f"a pointer that was kept in memory on line {line}",)}
