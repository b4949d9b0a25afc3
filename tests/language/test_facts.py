import pickle
import random

import numpy as np
import pytest
from reading import built, facts, program, run

from clmagic.language.facts import KernelFacts, Width

ARRAYS = "__global float *x, __global float *y, __global int *ids, int n"
HELPERS = """
#define AT(j) x[j]
typedef struct { __global float *p; int n; } view;
void put(__global float *p, int j, float v) { p[j] = v; }
float get(__global const float *p, int j) { return p[j]; }
int twice(int v) { return 2 * v; }
void set(int *p, int v) { *p = v; }
int id(int dimension) { return get_global_id(dimension); }
""".replace("\n", " ").replace("x[j] ", "x[j]\n", 1)


def names(words):
    return frozenset(words.split())


@pytest.mark.parametrize(
    ("body", "reads", "writes", "reads_input"),
    [
        ("*(y + i) = x[i] + 1;", "x", "y", "x"),
        ("put(y, i, get(x, i)); put(x, i, 0);", "x", "x y", "x"),
        ("x[i] = AT(i) + 1;", "x", "x", "x"),
        ("vstore4(vload4(i, x), i, y);", "x", "y", "x"),
        ("y[i] += 1; ids[i]++;", "y ids", "y ids", "y ids"),
        ("y[i] = 0; for (int j = 0; j < n; j++) y[i] += x[j];", "x y", "y", "x"),
        ("for (int j = i; j < n; j += 8) { put(y, 2 * j, 0); y[2 * j] += 1; }", "y", "y", ""),
        ("if (n) y[i] = 0; else y[i] = 1; y[i] *= 2;", "y", "y", ""),
        ("if (n) y[i] = 0; y[i] *= 2;", "y", "y", "y"),
        ("y[i] = 0; i++; y[i] *= 2;", "y", "y", "y"),
        ("y[i] = 0; while (n--) { y[i] += 1; i += 4; }", "y", "y", "y"),
        ("*(__global char *)(y + i) = 0; y[i] += 1;", "y", "y", "y"),
        ("if (n) goto on; y[i] = 0; on: y[i] += 1;", "y", "y", "y"),
        ("__global const float *c = x; ((__global float *)c)[i] = 1;", "", "x", ""),
        (
            "__global float *p = x, *q = y; while (n--) { q[i] = 1; __global float *t = p; p = q; q = t; }",
            "",
            "x y",
            "",
        ),
        ("view v = {.p = y}, w; w = v; w.p[i] = sizeof(x[0]);", "", "y", ""),
        ("__global float *both[2] = {x, y}; both[n][i] = 0;", "", "x y", ""),
        ("atomic_inc(&ids[0]); y[i] = sincos(1.0f, x + i);", "ids", "ids x y", "ids"),
        ("__local float t[4]; event_t e = async_work_group_copy(t, x, 4, 0); wait_group_events(1, &e);", "x", "", "x"),
        ("ulong address = (ulong)x;", "x", "x", "x"),
        ("switch (n) { case 0: y[i] = 1; default: x[i] = y[i]; break; case 2: return; ids[0] = 1; }", "y", "x y", "y"),
    ],
)
def test_what_is_read_and_written(body, reads, writes, reads_input):
    found = facts(ARRAYS, body, HELPERS)
    assert (found.reads, found.writes, found.reads_input) == (names(reads), names(writes), names(reads_input))


@pytest.mark.parametrize(
    ("body", "control_scalars", "depends_on_data"),
    [
        ("y[i] = f * x[i] + n;", "", False),
        ("if (i < n) y[i] = f;", "n", False),
        ("y[(int)(i * f)] = n;", "f", False),
        ("y[i + v.n] = 0;", "v", False),
        ("y[i] = i / n + x[i] / f;", "n", False),
        ("float a = x[i]; y[i] = a > f ? a : n;", "", False),
        ("y[i] = f > 0 ? x[i] : 0;", "f", False),
        ("y[i] = i < n && x[i] > f;", "n", False),
        ("y[select(0, 1, n)] = 0; y[f > 0 ? 1 : 0] = 0;", "n f", False),
        ("y[twice(i)] = twice(ids[i]) + twice(n);", "", False),
        ("int j = n; j = i; y[j] = 0;", "", False),
        ("int a = 0, b = 0; for (int j = 0; j < 3; j++) { y[a] = 0; a = b; b = n; }", "n", False),
        ("int a = 0; again: y[a] = 0; a = n; if (i--) goto again;", "n", False),
        ("int j; set(&j, n); y[j] = 0;", "n", False),
        ("int t[2]; t[0] = n; t[1] = 0; y[t[i & 1]] = 0;", "n", False),
        ("int2 p; p.x = i; p.y = n; y[p.x + p.y] = 0;", "n", False),
        ("y[TABLE[i & 1]] = 0;", "", False),
        ("atomic_inc(&ids[i & 3]);", "", False),
        ("y[ids[i]] = 0;", "", True),
        ("while (x[i] > 1) x[i] /= 2;", "", True),
        ("y[atomic_inc(ids)] = 0;", "", True),
        ("y[i] = n % ids[i];", "", True),
        ("int j; if (i) j = 0; y[j] = 0;", "", True),
        ("int t[2]; t[0] = 0; y[t[i & 1]] = 0;", "", True),
        ("int t[2] = {0}; for (int j = 0; j < 2; j++) { y[t[0]] = 0; t[0] = ids[j]; }", "", True),
        ("__local int t[8]; t[lid] = n; barrier(CLK_LOCAL_MEM_FENCE); y[t[0]] = 0;", "n", True),
        ("(x[i] > 0 ? x : y)[i] = 0;", "", True),
    ],
)
def test_what_addresses_depend_on(body, control_scalars, depends_on_data):
    before = HELPERS + "typedef struct { int n; } box; __constant int TABLE[] = {1, 0};"
    found = facts(f"{ARRAYS}, float f, box v", body, before)
    assert (found.control_scalars, found.depends_on_data) == (names(control_scalars), depends_on_data)


@pytest.mark.parametrize(
    ("body", "elementwise"),
    [
        ("if (i < n) y[i] = *(x + get_global_id(0)) + ids[0];", "x y"),
        ("put(y, id(0), get(x, i + 1));", "y"),
        ("x += i; *x = x[1]; y += i; *y = 0;", "y"),
        ("((__global int *)x)[i] = y[(uchar)i];", ""),
        ("for (; i < n; i += 64) x[i] = 0;", ""),
        ("x[get_global_id(1)] = vload2(i, y).x; v[i].y = 1;", "v"),
    ],
)
def test_which_pointers_are_elementwise(body, elementwise):
    assert facts(f"{ARRAYS}, __global float4 *v", body, HELPERS).elementwise == names(elementwise)


@pytest.mark.parametrize(
    ("body", "width"),
    [
        ("x[j * n + i] += 1;", Width(parameter="n")),
        ("size_t at = i + (size_t)n * id(1); put(x, at, y[i]);", Width(parameter="n")),
        ("x[get_global_id(1) * get_global_size(0) + get_global_id(0)] = 0;", Width()),
        ("x[j * 640 + i] = 0;", Width(constant=640)),
        ("x[i * n + j] = 0;", None),
        ("x[j * n + i] = x[j * n + i + 1];", None),
        ("x[j * n + i] = x[j * 640 + i];", None),
        ("(x + 1)[j * n + i] = 0;", None),
        ("x[(short)(j * n + i)] = 0;", None),
        ("x[(uchar)j * n + i] = 0;", None),
        ("x[(int)((float)j * n + i)] = 0;", None),
        ("x[j * ids[0] + i] = 0;", None),
        ("n /= 2; x[j * n + i] = 0;", None),
        ("if (i) n = 1; x[j * n + i] = 0;", None),
        ("for (; j < 9; j++) x[j * n + i] = 0;", None),
        ("((__global double *)x)[j * n + i] = 0;", None),
        ("vstore2((float2)0, 0, &x[j * n + i]);", None),
        ("x[j * n + i] = 0; ids[0] = (size_t)x;", None),
    ],
)
def test_which_pointers_are_grids(body, width):
    assert facts(ARRAYS, f"int j = get_global_id(1); {body}", HELPERS).grids.get("x") == width


def test_functions_and_dimensions_are_those_of_the_kernel_itself():
    text = HELPERS + '__kernel void b(void) { id(1); printf("x"); } __kernel void a(int d) { get_local_size(d); }'
    kernels = program(text).kernels
    assert [(name, k.builtins, k.dimensions) for name, k in kernels.items()] == [
        ("b", {"get_global_id", "printf"}, {1}),
        ("a", {"get_local_size"}, {0, 1, 2}),
    ]
    assert pickle.loads(pickle.dumps(kernels)) == kernels


def test_images_local_memory_and_alignment():
    before = "uint4 peek(read_only image2d_t p, int j) { return read_imageui(p, (int2)(j, 0)); }"
    params = "read_only image2d_t a, write_only image2d_t b, __local int *l, __global char *c, __global float *x, int n"
    body = "__local int t[2]; write_imagef(b, (int2)(i), convert_float4(peek(a, n)));"
    body += "float4 v = ((__global float4 *)c)[i] + vload4(i, x);"
    found = facts(params, body, before)
    assert found.image_calls == {"a": {"read_imageui"}, "b": {"write_imagef"}}
    assert (found.reads, found.writes, found.control_scalars) == (names("a c x"), {"b"}, {"n"})
    assert (found.uses_local, found.local_arrays, found.alignment) == (True, {"l", "t"}, {"l": 4, "c": 16, "x": 4})
    assert not facts("", "").uses_local


@pytest.mark.parametrize(
    ("body", "nbytes"),
    [
        ("deep(); deep(); twice();", 4 * 400),
        ("for (int j = 0; j < 9; j++) deep();", 400),
        ("Big b; take(b); take(b);", 3 * 256),
        ("take(make());", 3 * 256),
        ("int first = ((int[50]){1})[i];", 200),
        ("double16 v = i;", 0),
        ("double16 v = i, *p = &v;", 128),
        ("double16 v = i; barrier(CLK_LOCAL_MEM_FENCE);", 128 + 2 * 4),
    ],
)
def test_private_memory_counts_every_call(body, nbytes):
    before = """void deep(void) { int big[100]; } void twice(void) { deep(); deep(); }
    typedef struct { int a[64]; } Big; void take(Big b) {} Big make(void) { Big b = {{0}}; return b; }"""
    assert facts("", body, before).private_bytes == nbytes


def test_a_statement_expression_is_followed_unless_it_jumps():
    found = facts(ARRAYS, "y[({ int j = ids[i]; x[n] = 0; j; })] = 1;")
    assert (found.reads, found.writes, found.control_scalars, found.depends_on_data) == (
        {"ids"},
        names("x y"),
        {"n"},
        True,
    )
    assert not facts(ARRAYS, "y[({ int j = i; j + 1; })] = 1;").depends_on_data
    assert facts(ARRAYS, "y[({ if (n) return; i; })] = 1;").writes == names("x y ids")


def test_the_largest_private_array_is_named():
    before = "void deep(void) { int big[100]; } void a(void) { char s[8]; deep(); } void b(void) { int other[90]; }"
    found = facts("", "float own[2]; a(); b();", before)
    assert (found.private_bytes, found.largest_private, found.recursive) == (776, "big", ())


def test_a_recursive_kernel_gets_the_safe_side():
    before = "int odd(int); int even(int n) { return n ? odd(n - 1) : 1; } int odd(int n) { return even(n - 1); }"
    found = facts("__global int *x, int n", "x[i] = start(n);", before + "int start(int n) { return even(n); }")
    assert (found.recursive, found.control_scalars, found.writes, found.depends_on_data) == (
        ("even", "odd"),
        {"n"},
        {"x"},
        True,
    )


def test_unknown_facts_allow_whatever_the_parameters_do():
    params = facts("__global const int *a, __constant int *c, write_only image2d_t w, int n, sampler_t s", "").params
    found = KernelFacts.unknown("k", params)
    assert (found.reads, found.writes, found.control_scalars, found.depends_on_data) == (
        names("a c"),
        names("a w"),
        {"n"},
        True,
    )


@pytest.mark.parametrize(
    ("body", "tested"),
    [
        ("if (i < n) x[i] = 0;", True),
        ("int j = get_group_id(0) * get_local_size(0) + lid; if (n <= j || !n) return;", True),
        ("y[i] = twice(i) < n ? x[i] : 0;", True),
        ("if (x[i] < n) y[i] = 0; if (lid < 4) y[i] = 1; for (int j = 0; j < n; j++) y[i] = i < n;", False),
    ],
)
def test_a_bounds_test_is_noticed(body, tested):
    assert facts(ARRAYS, body, HELPERS).bounds_tests == tested


def test_helpers_and_loops_that_multiply_are_still_followed():
    before = "int f0(int v) { return v; }" + "".join(
        f"int f{j + 1}(int v) {{ return f{j}(v) + f{j}(v + 1); }}" for j in range(40)
    )
    loops = "".join(f"for (int j{j} = 0; j{j} < 2; j{j}++) " for j in range(20))
    found = facts(ARRAYS, f"float sum = 0; {loops} sum += x[f40(n)]; y[i] = sum;", before)
    assert (found.control_scalars, found.depends_on_data, found.writes) == ({"n"}, False, {"y"})


def random_kernel(rng, name):
    """Its only index is in `seen[...]++`, so that `seen` ends up as a record of where the kernel went."""

    def value(depth=2):
        if not depth or rng.random() < 0.4:
            return rng.choice(["a", "b", "c", "a", "b", "c", "s.x", "t[1]", "1", "2", "3", "p", "q", "data[1]"])
        return rng.choice(["({} + {})", "({} > 4 ? {} : 2)", "mix2({}, {})", "min({}, {})"]).format(
            value(depth - 1), value(depth - 1)
        )

    def statement(depth):
        forms = ["{v} = {e};"] * 5 + ["{v} += {e};", "copy(&c, {e});", "seen[{v} & 63]++;", "data[0] = {e};"]
        if depth:
            forms += [
                "if ({v} & 1) {{ {s} }} else {{ {t} }}",
                "for (int j = 0; j < 3; j++) {{ {s} if (j) continue; {t} }}",
            ] * 2
            forms += [
                "do {{ {s} if (1 & {v}) break; {t} }} while (0);",
                "switch ({v} & 1) {{ case 0: {s} default: {t} }}",
            ]
        inner = [statement(depth - 1) if depth else "" for _ in range(2)]
        return rng.choice(forms).format(v=rng.choice(["a", "b", "c", "s.x", "t[1]"]), e=value(), s=inner[0], t=inner[1])

    body = " ".join(statement(2) for _ in range(3))
    start = "int a = 0, b = 1, c = 2, t[2] = {0}; int2 s = 0;"
    return f"void {name}(__global int *seen, __global int *data, int p, int q) {{ {start} {body} seen[a & 63]++; }}"


def test_addresses_depend_on_nothing_else(count=120, seed=0):
    rng = random.Random(seed)
    helpers = "int mix2(int a, int b) { return a * 3 + b; } void copy(int *to, int v) { *to = v; }\n"
    functions = [random_kernel(rng, f"k{number}") for number in range(count)]
    found = list(program(helpers + "\n".join(f"__kernel {each}" for each in functions)).kernels.values())
    calls = " ".join(f"k{number}(seen + 64 * {number}, data + 2 * {number}, p, q);" for number in range(count))
    whole = built(
        helpers
        + "\n".join(functions)
        + f"__kernel void k(__global int *seen, __global int *data, int p, int q) {{ {calls} }}"
    )

    def paths(data=5, p=3, q=6):
        seen = np.zeros((count, 64), np.int32)
        run(whole, "k", seen, np.full(2 * count, data, np.int32), np.int32(p), np.int32(q))
        return seen

    for name in ("data", "p", "q"):
        differs = np.any([(paths() != paths(**{name: other})).any(axis=1) for other in (0, 1, 10)], axis=0)
        said = np.array([each.depends_on_data if name == "data" else name in each.control_scalars for each in found])
        assert [functions[number] for number in np.flatnonzero(differs & ~said)] == []
        assert differs.any() and (~said).sum() > count // 4
