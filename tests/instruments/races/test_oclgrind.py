"""`--check` where a real Oclgrind is installed, which finds what no device can, and takes what none can check."""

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
        ("int sum; y[i] = sum + x[i];", "uninitialised value", ("y", 0, None)),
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
    assert "Uninitialised values were not looked for" in run.notes[0]


def test_it_stands_in_for_a_device(only_oclgrind):
    y = np.zeros(8, np.int32)
    launch = kernel("__global int *y, int n", "y[i % n] = i;").over(8, local=4, check=True)
    with pytest.raises(KernelFault, match="write-write data race on `y"):
        launch(y, 2)
    assert "It ran under Oclgrind" in launch(y, 8).notes[0]
    assert y.tolist() == list(range(8))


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


def test_a_checker_that_gives_up_is_never_a_pass(only_oclgrind):
    x = np.zeros(1, np.uint64)
    with pytest.raises(LaunchError, match="gave up"):
        kernel("__global ulong *x", "*x = 1 + __builtin_readcyclecounter();").over(1, check=True)(x)
    assert x[0] == 0


def test_an_absent_checker_is_never_a_pass(monkeypatch, only_oclgrind):
    monkeypatch.setattr("clmagic.runtime.system.oclgrind_library", lambda: None)
    with pytest.raises(LaunchError, match="Nothing was checked.*\n.*install oclgrind"):
        kernel("", "").over(1, check=True)()


def test_a_large_launch_warns_of_the_wait_and_a_timeout_ends_it(capsys, only_oclgrind):
    with pytest.raises(KernelFault, match="timeout"):
        kernel("", "").over(1 << 28, local=256, check=True, timeout=0.2)()
    assert "268,435,456 work-items will take a while" in capsys.readouterr().err
