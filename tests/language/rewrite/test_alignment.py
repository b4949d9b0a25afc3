"""Each way to use a pointer that a cast has misaligned, once at a good offset and once at a bad one."""

import numpy as np
import pyopencl as cl
import pytest
from rig import Rig, underlined

from clmagic.compiler import source
from clmagic.language.read.parsing import Target, parse
from clmagic.language.rewrite.alignment import aligning_edits
from clmagic.language.rewrite.program import add_checks
from clmagic.language.rewrite.syntax import splice

HEAD = """
typedef struct { int tag, spare; float2 at; } Cell;
typedef struct __attribute__((packed)) { char tag; int count; int v[2]; } Packed;
typedef int4 Loose __attribute__((aligned(4)));
__constant float table[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
float sum(__global const float4 *p) { return dot(*p, (float4)1); }
int first(__global const void *p) { __global const int *q = p; return *q; }
__kernel void touch(__global float *f, __global uchar *c, __global int *n, __constant float *lookup,
                    __global float *out, __local float *scratch, int way, int k) {
    __local char flags[3];
    __local float tile[16];
    char pad[3] = {k, k, k};
    float own[16], r = 0;
    for (int j = 0; j < 16; j++) own[j] = tile[j] = scratch[j] = flags[j % 3] = j;
    switch (way) {
"""
TAIL = "    }\n    out[0] = r + own[k & 15] + tile[k & 15] + scratch[k & 15] + pad[k & 1] + flags[k & 1];\n}"

# A statement, a good and a bad `k`, and then the kind, the array, the offset, and what needed which alignment.
WAYS = [
    ("r = length(*(__global const float4 *)(f + k));", 8, 10, "read", "f", 40, "float4", 16),
    ("*(__global float4 *)(f + k) = 1;", 4, 1, "write", "f", 4, "float4", 16),
    ("((__global float2 *)&f[k])[2] += 1;", 2, 3, "write", "f", 28, "float2", 8),
    ("r = (*(__global float3 *)(f + 3 * k)).z;", 4, 1, "read", "f", 12, "float3", 16),
    ("r = sum((__global float4 *)(f + k));", 4, 6, "read", "f", 24, "float4", 16),
    ("r = first(c + k);", 4, 6, "read", "c", 6, "int", 4),
    ("r = *(__global ushort *)(c + k);", 2, 3, "read", "c", 3, "ushort", 2),
    ("r = *(__global int *)((size_t)n + k);", 4, 2, "read", "n", 2, "int", 4),
    ("r = ((__global Cell *)(n + k))->tag;", 2, 1, "read", "n", 4, "Cell", 8),
    ("{ Cell cell = {1, 0, (float2)2}; *(__global Cell *)(n + k) = cell; }", 2, 3, "write", "n", 12, "Cell", 8),
    ("{ __global int *p = &((__global Packed *)(c + k))->count; r = *p; }", 3, 0, "read", "c", 1, "int", 4),
    ("*(float8 *)(own + k) = 2;", 8, 4, "write", "own", 16, "float8", 32),
    ("*(__local float8 *)(tile + k) = 2;", 8, 4, "write", "tile", 16, "float8", 32),
    ("r = length(*(__constant float4 *)(table + k));", 4, 5, "read", "table", 20, "float4", 16),
    ("r = length(*(__constant float4 *)(lookup + k));", 4, 5, "read", "lookup", 20, "float4", 16),
    ("*(__local float *)((__local char *)scratch + k) = 2;", 4, 1, "write", "scratch", 1, "float", 4),
    ("r = atomic_inc((__global int *)(c + k));", 4, 2, "write", "c", 2, "int", 4),
    ("r = vload4(1, (__global float *)(c + k)).x > 0;", 4, 1, "read", "c", 17, "float", 4),
    ("r = vload_half(0, (__global half *)(c + k));", 2, 1, "read", "c", 1, "half", 2),
    ("r = vloada_half4(0, (__global half *)c + k).y;", 4, 2, "read", "c", 4, "vloada_half4", 8),
    ("vstorea_half3_rte((float3)1, 1, (__global half *)c + k);", 4, 3, "write", "c", 14, "vstorea_half3_rte", 8),
    ("{ __global float4 *p = (__global float4 *)(f + k); for (int j = 0; j < 3; j++) p[j] = j; }", 4, 2,
     "write", "f", 8, "float4", 16),
]  # fmt: skip
RIGHT = [
    "r = vload4(0, f + k).w;",
    "r = vload_half4(0, (__global half *)c + k).w;",
    "{ Loose v = *(__global Loose *)(n + k); ((__global Loose *)(n + k))[1] = v; }",
    "{ __global Loose *p = (__global Loose *)(n + k); for (int j = 0; j < 3; j++) p[j] += 1; }",
    "{ __global Packed *p = (__global Packed *)(c + 4 * k); r = p->count + p->v[k] + *p->v; }",
    "{ __global float4 *p = (__global float4 *)(f + k); r = ((__global float *)p)[1]; }",
]
STATEMENTS = [*[row[0] for row in WAYS], *RIGHT]
TEXT = HEAD + "".join(f"    case {way}: {statement} break;\n" for way, statement in enumerate(STATEMENTS)) + TAIL


def arguments(way, k):
    arrays = [np.arange(64, dtype=dtype) for dtype in (np.float32, np.uint8, np.int32, np.float32)]
    return [*arrays, np.zeros(1, np.float32), cl.LocalMemory(64), way, k]


@pytest.fixture(scope="module")
def rig(chip):
    rig = Rig(chip, TEXT)
    rig.source = source.load(splice(rig.parsed.text, 0, len(rig.parsed.text), aligning_edits(rig.parsed)))
    return rig


@pytest.mark.parametrize("way", range(len(WAYS)), ids=[row[0] for row in WAYS])
def test_a_misaligned_access_is_reported_and_not_made(rig, way):
    _, good, bad, *expected = WAYS[way]
    rig.agrees("touch", 1, *arguments(way, good))
    arrays, found = rig.run("touch", 1, *arguments(way, bad))
    assert [found.kind, found.array, found.offset, *found.aligned] == expected
    assert [array.tolist() for array in arrays[:4]] == [list(range(64))] * 4


@pytest.mark.parametrize("statement", RIGHT)
def test_what_needs_no_alignment_is_left_alone(rig, statement):
    rig.agrees("touch", 1, *arguments(STATEMENTS.index(statement), 1))


def test_an_access_that_is_also_outside_is_reported_as_outside(rig):
    found = rig.run("touch", 1, *arguments(0, 62)).finding
    assert (found.aligned, found.index, underlined(found)) == (None, 64, "*(__global const float4 *)(f + k)")


def test_a_misaligned_copy_moves_nothing(chip):
    rig = Rig(chip, """__kernel void copy(__global float *f, int k) {
        __local float4 tile[2];
        tile[0] = tile[1] = 7;
        barrier(CLK_LOCAL_MEM_FENCE);
        event_t done = async_work_group_copy((__global float4 *)(f + k), tile, 2, 0);
        wait_group_events(1, &done);
    }""")  # fmt: skip
    assert rig.agrees("copy", 1, np.zeros(12, np.float32), 4)[0].tolist() == [0] * 4 + [7] * 8
    (f,), found = rig.run("copy", 1, np.zeros(12, np.float32), 2)
    assert (found.offset, found.aligned, f.any()) == (8, ("float4", 16), False)


UNDER_ALIGNED = """
typedef float4 Loose __attribute__((aligned(4)));
typedef struct __attribute__((packed)) { int tag; float4 one, many[2]; } Packed;
typedef struct __attribute__((packed, aligned(16))) { int tag; float4 one; } Raised;
typedef struct { float4 first; int tag; float4 one __attribute__((packed)); } Partly;
typedef struct { int tag; Loose many[2]; } Holder;
__kernel void double_it(__global float *f, int k) {
    __global Packed *p = (__global Packed *)f;
    __global Loose *loose = (__global Loose *)(f + k);
    __global Holder *holder = (__global Holder *)f;
    PLACE = PLACE * 2;
}"""


@pytest.mark.parametrize("form", [[], ["cl_nv_compiler_options"]], ids=["with branches", "without"])
@pytest.mark.parametrize(
    ("place", "first"),
    [
        *[("p->one", 1), ("p->many[k]", 9), ("*p->many", 5), ("*&p->one", 1), ("loose[k]", 5), ("*holder->many", 1)],
        *[("((__global Raised *)f)->one", 1), ("((__global Partly *)f)->one", 5), ("*(loose + k)", 5)],
    ],
)
def test_an_access_of_an_under_aligned_vector_assumes_no_more_when_it_is_checked(chip, place, first, form):
    """If the checked build took these for aligned, a CPU's driver would crash, and so would a GPU's context."""
    f = np.arange(16, dtype=np.float32)
    (doubled,) = Rig(chip, UNDER_ALIGNED.replace("PLACE", place), extensions=form).agrees("double_it", 1, f, 1)
    assert np.flatnonzero(doubled - f).tolist() == list(range(first, first + 4))


def test_a_program_with_no_such_cast_gets_no_test():
    body = "float t[4], *p = NULL; p = t; p[1] = ((__global float *)v)[1]; v[0] = *p;"
    parsed = parse(source.load(f"__kernel void k(__global float4 *v) {{ {body} }}"), Target())
    assert not any(site.aligned for site in add_checks(parsed).sites) and not aligning_edits(parsed)
