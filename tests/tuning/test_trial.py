"""A candidate skips its checked build only where that could find nothing."""

import numpy as np
import pytest

import clmagic

SUMS = """__kernel void k(__global const float *x, __global float *y, __local float *spare, int n, float zero) {
    int i = get_global_id(0);
    float sum[W] = {0};
    for (int j = 0; j < n; j++) {
        spare[get_local_id(0)] = x[i + SHIFT] * zero + 1;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int w = 0; w < W; w++) sum[w] += spare[0] * i;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    y[i] = sum[W - 1];
}"""
SLOW = """__kernel void k(__global float *x) {
    float v = 2 + x[get_global_id(0)];
    for (int j = 0; j < ROUNDS; j++) v = sqrt(v + 2);
    x[get_global_id(0)] = v;
}"""


def test_a_stray_read_that_changes_no_result_is_still_found(device):
    """With W=2, PoCL 3 may share `sum` between the work-items of a plain build."""
    x = np.arange(64, dtype="f4")
    args, space = (x, np.zeros_like(x), 8, 3, 0), {"W": [4, 2], "SHIFT": [0, 1]}
    tuning = clmagic.tune(SUMS, space, args=args, global_size=64, local=8, expect={"y": 3 * x})
    for each in tuning.candidates:
        if each.values["SHIFT"]:
            assert each.status == "crashed" and each.reason.startswith("line 5: read `x[64]`")
        else:
            assert each.status in ("ok", "dropped as slow")


def test_a_proved_candidate_that_is_too_slow_is_stopped():
    args = (np.zeros(1 << 13, "f4"),)
    tuning = clmagic.tune(SLOW, {"ROUNDS": [1, 1 << 22]}, args=args, global_size=1 << 13, local=8, timeout=0.5)
    quick, slow = tuning.candidates
    assert (quick.status, slow.status, slow.reason) == ("ok", "timed out", "It was still running after 0.5 s.")


@pytest.mark.parametrize("workers", [1, 3])
def test_the_first_candidate_is_listed_once(workers):
    """Beside workers that are starting, it is timed twice."""
    args = (np.zeros(8, "f4"),)
    tuning = clmagic.tune(SLOW, {"ROUNDS": range(50, 57)}, args=args, global_size=8, workers=workers)
    assert sorted(each.values["ROUNDS"] for each in tuning.candidates if each.times) == list(range(50, 57))
    assert len(tuning.candidates) == 7
