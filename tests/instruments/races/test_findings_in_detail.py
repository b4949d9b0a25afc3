"""What `--check` says of each kind of fault, with unset private memory and misused copies in detail."""

import numpy as np
import pytest
from support import kernel

import clmagic
from clmagic import KernelFault, LaunchError

TILED = """__kernel void product(__global const float *a, __global const float *b, __global float *c, int n) {
    __local float left[4][4], right[4][4];
    int x = get_global_id(0), y = get_global_id(1), i = get_local_id(0), j = get_local_id(1);
    float sum = 0;
    for (int t = 0; t < n; t += 4) {
        left[j][i] = a[y * n + t + i];
        right[j][i] = b[(t + j) * n + x];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 4; k++) sum += left[j][k] * right[k][i];
        SECOND_BARRIER
    }
    c[y * n + x] = sum;
}"""


def test_a_missing_barrier_is_caught_and_the_right_product_passes(notebook):
    notebook.run("n = 8; a, b = np.random.default_rng(0).random((2, n, n), dtype=np.float32)")
    flags = "%%cl -g n,n -l 4,4 -o c --check --expect c=a@b\n"
    shown = notebook.run(flags + TILED.replace("SECOND_BARRIER", ""))
    assert shown.error.startswith("KernelFault")
    assert "data race on `left` between work-items" in shown.text
    assert "   10 |         for (int k" in shown.text and "    7 |         left[j][i] =" in shown.text
    assert notebook.value("'c' in dir()") == "False"
    shown = notebook.run(flags + TILED.replace("SECOND_BARRIER", "barrier(CLK_LOCAL_MEM_FENCE);"))
    assert not shown.error and "The checker found no" in shown.text


@pytest.mark.parametrize(
    ("body", "words", "facts"),
    [
        ("y[i] = x[i + 2];", "work-item 6 reads `x[8]`, but `x` has 8 elements (and 1 more", ("x", 8, "read")),
        ("y[i] = x[i - 1];", "work-item 0 reads `x[-1]`", ("x", -1, "read")),
        ("y[2] = i;", "write-write data race on `y[2]`", ("y", 2, None)),
        ("if (i < 3) barrier(CLK_LOCAL_MEM_FENCE);", "only 3 of 8 work-items", (None, None, None)),
        ("int sum; y[i] = sum + x[i];", "reads `sum`, which it has not set", ("sum", None, "read")),
    ],
)
def test_findings_are_folded_and_named(body, words, facts):
    x, y = np.ones((2, 8), np.int32)
    with pytest.raises(KernelFault) as caught:
        kernel("__global const int *x, __global int *y", body).over(8, local=8, check=True)(x, y)
    fault = caught.value
    assert words in fault.diagnostics[0].message
    assert (fault.argument, fault.index, fault.access, fault.diagnostics[0].line) == (*facts, 2)
    assert (y == 1).all()
    assert fault.access != "read" or len(fault.diagnostics) == 1


def test_correct_kernels_pass_with_their_results(capsys):
    k = kernel(
        "__global pair *p, __global float3 *v, read_only image2d_t m, __global int *n, __local int *t",
        """t[i] = i; barrier(CLK_LOCAL_MEM_FENCE); pair q; q.a = 0; q.b = p[i].b; q.b += t[3 - i]; p[i] = q;
           v[i] = v[i] * 2 + read_imagef(m, (int2)(i, 0)).x; atomic_inc(n); if (!i) printf("once\\n");""",
        "typedef struct { char a; int b; } pair;",
    )
    p, v, n = np.zeros(4, k.program.dtype("pair")), np.ones((4, 3), "f4"), clmagic.ClArray.zeros(1, "i4")
    run = k.over(4, local=4, check=True)(p, v, np.ones((1, 4), "f4"), n, 4)
    assert (p["b"].tolist(), v.min(), n[0], run.checked) == ([3, 2, 1, 0], 3, 4, True)
    assert capsys.readouterr().out == "once\n"
    assert not run.notes


def test_an_unset_private_array_is_found_in_a_large_launch():
    y = np.ones(1 << 20, np.int32)
    with pytest.raises(KernelFault, match="uninitialised value"):
        kernel("__global int *y", "int own[2]; own[0] = i; y[i] = own[i & 1];").over(y.size, local=64, check=True)(y)
    assert (y == 1).all()


def test_philox_passes():
    body = "philox4x32_ctr_t count = {{i}}; philox4x32_key_t key = {{1}}; y[i] = philox4x32(count, key).v[0];"
    k, (y, plain) = kernel("__global uint *y", body, "#include <pyopencl-random123/philox.cl>"), np.zeros((2, 64), "u4")
    assert k.over(64, check=True)(y).checked
    k.over(64)(plain)
    assert y.tolist() == plain.tolist() and len(set(y)) == 64


PRIVATE = """typedef struct { char tag; float parts[3]; } Cell;
void fill(float *p, int count) { for (int j = 0; j < count; j++) p[j] = j; }
float last(float v, int count) { float own[4]; fill(own, count); return v + own[3]; }
__kernel void k(__global float *y, int way) {
    int i = get_global_id(0), n;
    float own[4], long_one[100], cosine, unused[2];
    float4 v; Cell c;
    fill(own, 4 - (way == 1 && i == 5));
    for (int j = 0; j < 100; j++) if (way != 2 || j != 70) long_one[j] = j;
    if (way != 3) n = 1;
    if (way != 4) v.z = 0;
    v.xy = 1;
    c.tag = 1; fill(c.parts, way == 5 ? 2 : 3);
    if (way != 6) sincos(0.0f, &cosine);
    BARRIER
    n++;
    y[i] = own[3] + long_one[i + 68] + n + v.z + v.x + c.parts[2] + c.tag + cosine + last(0, way == 7 ? 3 : 4);
    for (int j = 0; j < 2; j++) { int t; if (way != 8 || !j) t = 0; y[i] += t; }
    if (way == 9) y[i] += select(unused[i & 1], 0.0f, way);
}"""


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def chip(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else clmagic.current().device


@pytest.mark.parametrize("barrier", ["", "barrier(CLK_LOCAL_MEM_FENCE);"], ids=["alone", "across a barrier"])
def test_each_way_of_reading_unset_private_memory(chip, barrier):
    launch = clmagic.build(PRIVATE.replace("BARRIER", barrier)).kernels["k"].over(8, local=4, check=True)
    y, right = np.zeros(8, "f4"), list(range(81, 89))
    assert not launch(y, 0).notes and y.tolist() == right
    wrong = [("own[3]", 17, 5), ("long_one[70]", 17, 2), ("n", 16, 0), ("v", 17, 0), ("c", 17, 0), ("cosine", 17, 0)]
    for way, (name, line, item) in enumerate([*wrong, ("own[3]", 3, 0), ("t", 18, 0)], 1):
        with pytest.raises(KernelFault) as caught:
            launch(y, way)
        assert f"work-item {item} reads `{name}`, which it has not set" in str(caught.value)
        assert caught.value.line == line and y.tolist() == right
    (note,) = launch(y, 9).notes
    assert "elements of `unused` that nothing has set, on line 19" in note and y.tolist() == right


COPIES = """__kernel void k(__global const int *x, __global int *y, int way) {
    __local int t[4], u[4];
    int i = get_global_id(0), own = get_local_id(0);
    event_t events[2];
    events[0] = async_work_group_copy(t, x + (way == 1 ? min(i, 4) : i - own), 4, 0);
    if (way != 2 || own < 2) events[1] = async_work_group_copy(u, x, 4, 0);
    if (way == 3) wait_group_events(1, events);
    else if (way != 4 || own < 3) wait_group_events(2, events);
    y[i] = t[3 - own];
}"""


def test_each_misuse_of_an_asynchronous_copy(chip):
    launch = clmagic.build(COPIES).kernels["k"].over(8, local=4, check=True)
    x, y = np.arange(8, dtype="i4"), np.zeros(8, "i4")
    assert not launch(x, y, 0).notes and y.tolist() == [3, 2, 1, 0, 7, 6, 5, 4]
    wrong = [
        (5, "divergent copy: work-item 1 makes this copy with other arguments"),
        (8, "some work-items of a group wait here, and others at another"),
        (6, "unfinished copy: work-item 0 ends without having waited"),
        (8, "only 3 of 4 work-items of a group reach it"),
    ]
    for way, (line, words) in enumerate(wrong, 1):
        with pytest.raises(KernelFault) as caught:
            launch(x + 1, y, way)
        assert words in caught.value.diagnostics[0].message and caught.value.line == line and y[0] == 3


def test_a_kernel_that_cannot_be_watched_is_never_a_pass():
    y, body = np.zeros(8, "i4"), "y[i] = y[0] < i && waits();"
    k = kernel("__global int *y", body, "int waits(void) { barrier(CLK_LOCAL_MEM_FENCE); return 1; }")
    with pytest.raises(LaunchError, match="cannot watch `k`: it has a barrier inside an expression.*Nothing was run"):
        k.over(8, check=True)(y)
    assert not y.any()
