"""Each hint for a compiler's message: a source of which it is true, and a near miss of which it is not."""

import pytest

import clmagic
from clmagic.compiler import diagnostics
from clmagic.compiler.source import load


def body(code):
    return f"__kernel void k(__global float *x, __global int *n, __constant int *c, int i) {{\n{code}\n}}"


# Words of the hint, a source that must get it, and a source with another error, which must not.
CASES = [
    ("get_local_id(1); for blockIdx.y", body("x[threadIdx.y] = 1;"), body("x[threadIdx.x] = 1;")),
    ("write get_local_size(2).", body("x[0] = blockDim.z;"), body("int blockDim = 1; x[0] = blockDim.z;")),
    ("get_group_id(1) for `.y`", body("#define B blockIdx.y\nx[B] = 1;"), body("x[blockIdx.y] = 1;")),
    ("write __local", body("__shared__ float t[4];"), body('printf("__shared__" 1);')),
    ("write __kernel", "__global__ void k(__global int *x) {}", "__kernel__ void k(__global int *x) {}"),
    ("write atomic_add,", body("atomicAdd(n, 1);"), body("int atomicAdd = ;")),
    ("a straight quote", body("printf(“hi”);"), body('printf("“hi”"); oops;')),
    ("a minus sign", body("x[0] = 1 – 2;"), body("oops; // 1 – 2")),
    ("starts with `//`", body("# x[0] = 1;"), body("# defin N 4")),
    ("write `sqrt`", body("x[0] = sqrtf(2.0f);"), body("float sqrtf; int sqrtf;")),
    ("no random numbers", body("x[0] = rand();"), body("x[0] = operand;")),
    ("<clmagic/group.h>", body("x[0] = work_group_reduce_add(i);"), body("x[0] = work_group_size;")),
    ("no `a[i, j]`", body("float t[2][2]; t[i, 1] = 2;"), body("float t[2][2]; t[min(i, 1)] = 2;")),
    ("no `a[i, j]`", body("float t[2, 2];"), body("float t[2 2];")),
    ("is flat in a kernel", body("x[0] = x[i][i];"), body("x[0] = i[0];")),
    ("does not know its size", body("n[0] = x.size;"), body("n[0] = i.size;")),
    ("does not know its size", body("n[0] = len(x);"), body("n[0] = x.y;")),
    ("no `**`", body("x[i] = x[i] ** 2;"), body("x[i] = *i;")),
    ("no `**`", body("x[i] = i**i;"), body("x[i] = 2 * (*i);")),
    ("write `fabs`", body("x[i] = abs(x[i]);"), body("x[i] = abs(i, i);")),
    ("stands for its address", body("x = 2.0f * x + x;"), body("float t[2][2]; x[0] = 2.0f * t[i, 1];")),
    ("stands for its address", body("x = x + x;"), body("float4 v; int4 w; v = v + w;")),
    ("stands for its address", body("x = 0.5f;"), body("x = n[0] % 0.5f;")),
    ("write `fmod", body("x[0] = x[1] % 2;"), body("n[0] = n % 2;")),
    ("exclusive or", body("x[0] = x[1]^2;"), body("x[0] = x[1] & 2;")),
    ("cannot call Python", body("x[0] = np.sqrt(x[0]);"), body("x[0] = nq.sqrt(x[0]);")),
    ("`true` and `false`", body("n[0] = True;"), body("n[0] = Truth;")),
    ("where the array lives", "__kernel void k(float *x) {}", "__kernel void k(__global flaot *x) {}"),
    ("keeps its address space", body("float *p = x;"), body("__global float *p = 1.5f;")),
    ("no standard headers", "#include <stdio.h>", '#include "mine.h"'),
    ("Headers are looked for", '#include "mine.h"', "#include <math.h>"),
    ("`ulong` for a size", "__kernel void k(size_t n) {}", "__kernel void k(event_t n) {}"),
    ("Atomic functions take", body("atomic_add(x, 1.0f);"), body("atomic_ad(n, 1);")),
    ("must be a constant", body("int t[i];"), body("int t[-1];")),
    ("returns nothing", "__kernel int k() { return 1; }", "void f() { return 1; }"),
    ("`const` or `__constant`", body("c[0] = 1;"), body("const int m = 1; m = 2;")),
    ("remove `const`", body("const int m = 1; m = 2;"), body("c[0] = 1;")),
    ("never closed", body("if (i) { x[0] = 1;"), body("if (i) x[0] = 1; }")),
    ("inside another function", body("int f() { return 1; }"), body("if (i) { x[0] = 1;")),
    ("give the function a body", "int f(int);\n" + body("n[0] = f(1);"), body("n[0] = f;")),
]


def errors_of(source):
    with pytest.raises(clmagic.BuildError) as caught:
        clmagic.build(source)
    return caught.value.diagnostics


@pytest.mark.parametrize(("words", "slip", "near_miss"), CASES, ids=[case[0] for case in CASES])
def test_a_hint_is_given_only_for_its_slip(words, slip, near_miss):
    assert any(words in each.hint for each in errors_of(slip))
    assert not any(words in each.hint for each in errors_of(near_miss))


@pytest.mark.parametrize(
    ("line", "hints"),
    [
        ("x[0] = oops + sqrtf(2.0f) + threadIdx.y;", ["", "write `sqrt`", "get_local_id(1)"]),
        ("x[threadIdx.x] = threadIdx.z;", ["get_local_id(0)", "get_local_id(2)"]),
        ("oops; printf(“hi”);", ["", "a straight quote"]),
        ("x[i, 1] = 2; int *p = 1.5f;", [""]),
    ],
)
def test_each_hint_is_under_its_own_error(line, hints):
    found = [each for each in errors_of(body(line)) if each.severity == "error"]
    found = [each.hint for each in sorted(found, key=lambda each: each.column)]  # Versions of clang differ in order.
    assert all(words in hint if words else not hint for words, hint in zip(hints, found, strict=False))
    assert len(found) >= len(hints)


@pytest.mark.parametrize(
    ("message", "has_double", "words"),
    [
        ("unknown type name 'double4'", False, "has no `double`"),
        ("use of undeclared identifier 'doubled'", False, ""),
        ("use of type 'double' requires cl_khr_fp64 support", True, "#pragma OPENCL EXTENSION"),
        ("assigning to 'float *' from incompatible type 'double'", True, ""),
    ],
)
def test_hints_about_double_follow_the_device(message, has_double, words):
    _, (found,) = diagnostics.parse(f"<kernel>:1:1: error: {message}", load("double x;"), has_double=has_double)
    assert words in found.hint if words else not found.hint


def test_in_a_notebook(notebook):
    shown = notebook.run("%%cl\n" + body("x[0] = oops + threadIdx.y;")).text
    before, _, after = shown.partition("'threadIdx'")
    assert "'oops'" in before and "hint" not in before and "write get_local_id(1)" in after
