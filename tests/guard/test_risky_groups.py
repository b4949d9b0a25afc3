"""Large private memory and conditional barriers, in a real notebook: right launches run, and wrong ones are caught."""

import pytest

HELPERS = """
float pick(float v, int n) { float t[63]; for (int j = 0; j < 63; j++) t[j] = v + j; return t[n % 63]; }
float three(float v, int n) { return pick(v, n) + pick(v, n + 63) + pick(v, n + 126); }
typedef struct { float a[300]; } Big;
Big make(float v) { Big b; for (int j = 0; j < 300; j++) b.a[j] = v + j; return b; }
float take(Big b, int n) { b.a[n + 1] = 0; return b.a[n]; }
"""
VECTORS = " ".join(f"float16 v{j} = vload16({j}, ones + i % 8);" for j in range(36))
NINE_CALLS = "x[i] = " + " + ".join(f"pick(1, n + {63 * j})" for j in range(9)) + ";"
PRIVATE_MEMORY = {
    "nine calls": (NINE_CALLS, 36),
    "nested calls": ("x[i] = three(1, n) + three(1, n + 63) + three(1, n + 126);", 36),
    "an unrolled loop": ("\n#pragma unroll\nfor (int j = 0; j < 20; j++) x[i] += pick(1, n + 63 * j);", 80),
    "the bounds of many pointers": (
        " ".join(f"__global const float *p{j} = ones + (i + {j}) % 9;" for j in range(80))
        + f"barrier(CLK_GLOBAL_MEM_FENCE); x[i] = {' + '.join(f'p{j}[n]' for j in range(80))};",
        80,
    ),
    "structs by value": ("x[i] = take(make(ones[0]), n) + take(make(ones[1]), n + 1);", 9),
    "compound literals": ("x[i] = ((float[300]){ones[0], 2, 3, 4})[n] + ((float[300]){ones[1], 2, 3, 5})[n];", 9),
    "vectors across a barrier": (
        f"{VECTORS} barrier(CLK_GLOBAL_MEM_FENCE); float16 s = {' + '.join(f'v{j}' for j in range(36))};"
        "x[i] = dot(s.lo.lo + s.lo.hi + s.hi.lo + s.hi.hi, (float4)1);",
        36 * 16,
    ),
}


@pytest.mark.parametrize(("body", "value"), PRIVATE_MEMORY.values(), ids=PRIVATE_MEMORY)
def test_much_private_memory_gives_the_result(notebook, body, value):
    notebook.run("x, ones, n = np.zeros(65536, np.float32), np.ones(600, np.float32), 3")
    head = "__kernel void k(__global float *x, __global const float *ones, int n) { int i = get_global_id(0);"
    assert not notebook.run(f"%%cl -g 65536\n{HELPERS}{head}\n{body} }}").error
    again = "first = set(x.tolist()); x[:] = 0; run = k.over(65536)(x, ones, n)"
    shown = notebook.run(f"{again}; print(first, set(x.tolist()), run.isolated)")
    assert shown.text.strip() == f"{{{value}.0}} {{{value}.0}} False"


REVERSE = """__kernel void k(__global int *x, int n) {
    __local int t[8];
    int i = get_global_id(0), own = get_local_id(0);
    if (i < n) { t[own] = i; barrier(CLK_LOCAL_MEM_FENCE); x[i] = t[7 - own]; }
}"""


def test_a_barrier_under_a_test_is_reported_only_where_some_skip_it(notebook):
    notebook.run("x, n = np.zeros(16, np.int32), 16")
    shown = notebook.run(f"%%cl -g n -l 8\n{REVERSE}")
    assert not shown.error and "only some" not in shown.text
    assert notebook.run("print(x[:9].tolist())").text.strip() == "[7, 6, 5, 4, 3, 2, 1, 0, 15]"
    loop = """launch, d, ran = k.over(16, local=8), clmagic.ClArray(x), []
for n in [16] * 12 + [8, 12]:
    try:
        ran.append(launch(d, n).isolated)
    except clmagic.KernelFault:
        ran.append(True)
print(ran)"""
    assert str([False] * 13 + [True]) in notebook.run(loop).text
    shown = notebook.run(f"%%cl -g 16 -l 8\n{REVERSE}")
    assert "only some work-items" in shown.text


def test_a_given_group_that_is_too_large_for_the_stack_gives_the_result_or_a_fault_each_time(notebook):
    size = int(notebook.run("print(clmagic.current().device.max_group_size)").text)
    source = f"{HELPERS} __kernel void k(__global float *x, int n) {{ int i = get_global_id(0); {NINE_CALLS} }}"
    notebook.run(f"x, k = np.zeros({size}, np.float32), clmagic.build({source!r}).kernels['k']")
    for _ in range(2):
        error = notebook.run(f"x[:] = 0; k.over({size}, local={size})(x, 3)").error
        assert not error or (error.startswith("KernelFault") and "private memory" in error)
        assert notebook.run("print(set(x.tolist()))").text.strip() == ("{0.0}" if error else "{36.0}")
