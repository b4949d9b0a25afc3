"""A launch that is proved on the host runs its plain build at once. Any other is checked."""

import numpy as np
import pytest

import clmagic
from clmagic import ClArray, KernelFault
from clmagic.api.launch import bind_arguments
from clmagic.guard.proving import seconds_if_proved
from clmagic.worker import builds

SOURCE = """
__kernel void shift(__global const float *x, __global float *y, int n, int by) {
    int i = get_global_id(0);
    if (i < n) y[i] = x[i + by];
}
__kernel void product(__global const float *A, __global const float *B, __global float *C, int n) {
    __local float a[4][4], b[4][4];
    int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int start = 0; start < n; start += 4) {
        a[y][x] = A[row * n + start + x];
        b[y][x] = B[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 4; k++) sum += a[y][k] * b[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    C[row * n + column] = sum;
}
__kernel void halve(__global const float *x, __global float *sums, __local float *scratch) {
    int l = get_local_id(0);
    scratch[l] = x[get_global_id(0)];
    for (int stride = get_local_size(0) / 2; stride > 0; stride /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l < stride) scratch[l] += scratch[l + stride];
    }
    if (l == 0) sums[get_group_id(0)] = scratch[0];
}
__kernel void laplace(__global const float *u, __global float *out, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), i = y * w + x;
    if (x >= w || y >= h) return;
    out[i] = (x > 0 ? u[i - 1] : 0) + (x < w - 1 ? u[i + 1] : 0) + (y > 0 ? u[i - w] : 0) + (y < h - 1 ? u[i + w] : 0);
}
__kernel void stamp(__global float *x, int turn) { x[turn] = 1; }
__kernel void spin(__global float *x, int n) { for (int j = 0; j < n; j++) x[0] = sqrt(x[0]); }
__kernel void stranded(__global float *x, int n) { if (get_global_id(0) < n) barrier(CLK_LOCAL_MEM_FENCE); }
__kernel void hoard(__global float *x) { float t[9000] = {0}; t[get_local_id(0)] = 1; x[0] = t[1]; }
__kernel void pairs(__global float *x, int by) { x[2 * (get_group_id(0) * 4 + get_local_id(0)) + by] = 1; }
"""


@pytest.fixture
def kernels():
    return clmagic.build(SOURCE).kernels


def floats(*shape):
    return np.zeros(shape, np.float32)


def is_proved(launch, *args):
    binding = bind_arguments(launch, args)
    return seconds_if_proved(binding.plan, [session.device for session in binding.sessions]) is not None


def test_the_proof_is_of_each_launchs_own_sizes(kernels):
    product, halve, laplace = kernels["product"], kernels["halve"], kernels["laplace"]
    assert is_proved(product.over((8, 8), local=(4, 4)), floats(64), floats(64), floats(64), 8)
    assert not is_proved(product.over((8, 8), local=(4, 4)), floats(64), floats(63), floats(64), 8)
    assert not is_proved(product.over((8, 8), local=(8, 4)), floats(64), floats(64), floats(64), 8)
    assert not is_proved(product.over((8, 8)), floats(64), floats(64), floats(64), 8)
    assert is_proved(halve.over(64, local=16), floats(64), floats(4), 16)
    assert not is_proved(halve.over(64, local=16), floats(64), floats(4), 15)
    assert not is_proved(halve.over(64, local=16, offset=16), floats(64), floats(4), 16)
    assert is_proved(laplace.over((10, 7), local=(4, 4), round_up=True), floats(70), floats(70), 10, 7)
    assert not is_proved(laplace.over((10, 7), local=(4, 4), round_up=True), floats(70), floats(70), 10, 8)
    assert [is_proved(kernels["stamp"].over(1, repeat=n, counter="turn"), floats(8)) for n in (8, 9)] == [True, False]


@pytest.mark.pocl
def test_a_launch_that_could_crash_the_driver_is_not_proved(kernels):
    assert [is_proved(kernels["stranded"].over(16, local=8), floats(1), n) for n in (8, 9)] == [True, False]
    assert [is_proved(kernels["hoard"].over(64, local=size), floats(1)) for size in (2, 64)] == [True, False]


def test_each_part_must_keep_to_its_own_slice(kernels):
    launch = kernels["pairs"].over(32, local=4, pipeline=2)
    assert [is_proved(launch, ClArray(floats(66), per_item=2), by) for by in (0, 1, 2)] == [True, True, False]
    assert is_proved(kernels["pairs"].over(32, local=4), floats(66), 2)


def test_a_proved_launch_needs_no_checked_build_and_the_next_may_still_fault(device):
    builds._used_checks.clear()  # After an earlier test's checked launch, the next build would include its checks.
    shift = clmagic.build(
        f"{SOURCE.partition('__kernel void product')[0]} typedef int t{clmagic.settings.zero_copy}{device.kind};"
    ).kernels["shift"]
    x, y = np.arange(13, dtype=np.float32), floats(12)
    checked = bind_arguments(shift.over(16), (x, y, 12, 0)).plan.steps[0].checks[0].source.digest
    for by in (0, 1, 1):
        run = shift.over(16)(x, y, 12, by)
        assert not run.instrumented and y.tolist() == x[by:][:12].tolist()
    assert not run.guarded and not any(checked in key for key in builds._jobs)
    with pytest.raises(KernelFault, match=r"read `x\[13\]`"):
        shift.over(16)(x, y, 12, 2)
    assert y.tolist() == x[1:].tolist() and any(checked in key for key in builds._jobs)


def test_only_a_launch_that_is_sure_to_be_brief_goes_unchecked(kernels):
    spin, x = kernels["spin"], floats(1)
    assert not spin.over(1)(x, 1000).instrumented
    assert spin.over(1, guard="always")(x, 1000).instrumented
    plans = [bind_arguments(spin.over(1, repeat=r), (x, n)).plan for r, n in ((1, 2**31 - 1), (10**6, 1))]
    assert all(seconds_if_proved(plan, [clmagic.current().device]) > 1 for plan in plans)
    assert spin.over(1, repeat=60_000)(x, 1).instrumented


def test_a_loop_with_ever_new_scalars_turns_to_the_checked_build(kernels):
    x, launch = clmagic.to_device(floats(100)), kernels["stamp"].over(1)
    runs = [launch(x, turn) for turn in range(100)]
    assert [run.instrumented for run in runs] == [False] * 64 + [True] * 36
    assert x.get().all()
