"""What a fault says, and what it leaves of the arrays. Every stray access here goes through a checked build."""

import numpy as np
import pyopencl.array
import pytest
from support import kernel

import clmagic
from clmagic import ClArray, KernelFault
from clmagic.memory.pool import BufferPool

BLUR = """%%cl -g 64,64 -o out -a w=64
__kernel void blur(__global const float *img, __global float *out, int w) {
    int x = get_global_id(0), y = get_global_id(1);

    float left = img[y * w + x - 1];
    out[y * w + x] = left;
}"""


def fault_of(launch, *args):
    with pytest.raises(KernelFault) as caught:
        launch(*args)
    return caught.value


def test_a_fault_reads_the_same_on_every_device(shell, device):
    shell.set(img=np.ones((64, 64), np.float32))
    fault = fault_of(shell.run, BLUR)
    assert str(fault).split("\n") == [
        "`blur` read `img[-1]`, but `img` has 4096 elements.",
        "    5 |     float left = img[y * w + x - 1];",
        "      |                  ^^^^^^^^^^^^^^^^^^",
        "The first was work-item (0, 0); 1 of 4,096 did so. `img` is 64 x 64, so this is just before row 0.",
        "Only the first work-item strays. The index is one before the start: indices run from 0 to 4095.",
        "No array was changed.",
    ]
    assert (fault.file, fault.line, fault.work_item) == ("<cell>", 5, (0, 0))


WRAPPERS = {
    "NumPy": lambda x: x,
    "ClArray": ClArray,
    "fast": lambda x: ClArray(x, fast=True),
    "manual": lambda x: ClArray(x, fast=True, copy_in=False),
    "pyopencl": lambda x: pyopencl.array.to_device(clmagic.current().queue, x),
}


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize(("shift", "index", "item"), [(1, 1000, 999), (-1, -1, 0)])
def test_a_fault_changes_no_array(device, wrap, shift, index, item):
    launch = kernel("__global float *x, int shift", 'if (!i) printf("started\\n"); x[i + shift] += 1;').over(1000)
    x = WRAPPERS[wrap](np.zeros(1000, np.float32))
    launch(x, 0)
    fault = fault_of(launch, x, shift)
    assert (fault.kernel, fault.argument, fault.index, fault.access) == ("k", "x", index, "write")
    assert (fault.work_item, fault.printed) == ((item,), "started\n")
    assert ((x if wrap == "NumPy" else x.get()) == 1).all()


def test_correct_kernels_at_the_edge_of_their_arrays_raise_no_alarm(device):
    k = kernel(
        "__global const float *a, __global float *b, __global const uchar *c, __global int *n, __global half *h",
        """__local float t[3];
           event_t copied = async_work_group_copy(t, a + 12, 3, 0);
           wait_group_events(1, &copied);
           vstore3(vload3(i, a) + convert_float3(vload3(i, c)) + vload_half3(i, h) + t[2], i, b);
           atomic_inc(n);""",
    )
    a, b, n = np.arange(15, dtype="f4"), np.zeros(15, "f4"), np.zeros(1, "i4")
    k.over(5, local=5, guard="always")(a, b, np.ones(15, "u1"), n, np.ones(15, "f2"))
    assert np.array_equal(b, a + 16) and n[0] == 5


def test_a_fault_in_a_chain_names_its_kernel(device):
    clmagic.build("""__kernel void good(__global int *x) { x[get_global_id(0)] = 1; }
                     __kernel void bad(__global int *y) { y[get_global_id(0) + 1] = 2; }""")
    x = ClArray.zeros(8, np.int32)
    with pytest.raises(KernelFault, match="`bad` wrote `y\\[8\\]`"):
        x.compute("good bad good", 8)
    assert not x.any()


def test_a_fault_in_a_late_step_undoes_them_all(device):
    k = kernel("__global const int *a, __global int *b, int t", "b[i] = a[i + (t == 700)] + 1;")
    a, b = np.zeros((2, 4), "i4")
    assert fault_of(k.over(4, repeat=1001, swap="a,b", counter="t"), a, b).index == 4
    assert not a.any() and not b.any()


def test_division_by_zero_is_a_note_with_its_line(device):
    launch, x = kernel("__global int *x, int n", "x[i] = 12 / n;").over(1), np.zeros(1, "i4")
    for _ in range(3):
        assert "divided an integer by zero on line 2" in launch(x, 0).notes[0]
    assert not launch(x, 4).notes and x[0] == 3


def test_a_long_loop_is_stopped_on_its_line_and_the_device_goes_on(device):
    launch = kernel("__global float *x, int n", "float v = 1;\nfor (int j = 0; j < n; j++)\nv = sin(v) + 1; x[i] = v;")
    x = np.zeros(1, "f4")
    fault = fault_of(launch.over(1, timeout=0.5), x, 2_000_000_000)  # which would end by itself
    assert (fault.line, x[0]) == (3, 0) and "timeout of 0.5 s" in str(fault)
    launch.over(1)(x, 0)
    assert x[0] == 1


def test_no_memory_for_the_guards_copy_is_named(monkeypatch):
    def refuse(self, nbytes):
        raise MemoryError

    launch, x = kernel("__global float *x", "x[i] = 4;").over(8, guard="always"), np.zeros(8, "f4")
    monkeypatch.setattr(BufferPool, "take", refuse)
    with pytest.raises(clmagic.LaunchError, match="no memory for the guard's copy of 32 B"):
        launch(x)
    assert not x.any()
