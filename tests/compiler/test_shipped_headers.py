"""<clmagic/random.h>, <clmagic/group.h> and <clmagic/atomic.h>: their values, in the plain and the checked builds."""

import math

import numpy as np
import pytest
from support import kernel

import clmagic
from clmagic import KernelFault

RANDOM = """#include <clmagic/random.h>
__kernel void k(ulong seed, ulong first, __global uint4 *bits, __global float *uniform, __global float *normal,
                __global uint *dice) {
    size_t i = get_global_id(0);
    random_state state = random_start(seed, first + i);
    bits[2 * i] = random_uint4(&state);
    bits[2 * i + 1] = (uint4)(random_uint(&state), 0, 0, 0);
    vstore4(random_uniform4(&state), 0, uniform + 5 * i);
    uniform[5 * i + 4] = random_uniform(&state);
    vstore4(random_normal4(&state), 0, normal + 5 * i);
    normal[5 * i + 4] = random_normal(&state);
    dice[i] = random_below(&state, 6);
}"""
GROUP = """#include <clmagic/group.h>
__kernel void k(__global const TYPE *x, __global TYPE *out, __local TYPE *scratch) {
    size_t group = get_group_id(0) + get_num_groups(0) * (get_group_id(1) + get_num_groups(1) * get_group_id(2));
    size_t i = group * group_items() + group_item();
    out[5 * i] = group_sum_TYPE(x[i], scratch);
    out[5 * i + 1] = group_min_TYPE(x[i], scratch);
    out[5 * i + 2] = group_max_TYPE(x[i], scratch);
    out[5 * i + 3] = group_scan_TYPE(x[i], scratch);
    out[5 * i + 4] = group_exclusive_scan_TYPE(x[i], scratch);
}"""
ATOMIC = """#include <clmagic/atomic.h>
__kernel void k(__global const float *x, __global float *out, __global float *tickets, __global double *wide) {
    __local float here[3];
    __local double here_wide;
    size_t i = get_global_id(0);
    if (get_local_id(0) == 0) here[0] = 0, here[1] = INFINITY, here[2] = -INFINITY, here_wide = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add_local_float(&here[0], x[i]);
    atomic_min_local_float(&here[1], x[i]);
    atomic_max_local_float(&here[2], x[i]);
    atomic_add_local_double(&here_wide, x[i] + 0x1p-30);
    tickets[i] = atomic_add_float(&out[3], 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        atomic_add_float(&out[0], here[0]);
        atomic_min_float(&out[1], here[1]);
        atomic_max_float(&out[2], here[2]);
        atomic_add_double(wide, here_wide);
    }
}"""


@pytest.fixture(autouse=True, params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def driver(request, fresh_state):
    if request.param == "gpu":
        request.getfixturevalue("gpu")


def launched(source, size, local, *args, **options):
    """Run it, and see that there is no warning, and no gap in its checks."""
    program = clmagic.build(source, options="-cl-std=CL1.2")
    run = program.kernels["k"].over(size, local=local, **options)(*args)
    assert (list(program.diagnostics), list(run.notes)) == ([], [])
    assert options or not run.isolated


def draws(seed, first=0, count=50_000):
    arrays = [np.zeros((count, *row), dtype) for row, dtype in [((2, 4), "I"), ((5,), "f"), ((5,), "f"), ((), "I")]]
    launched(RANDOM, count, 50, seed, first, *arrays)
    return arrays


def philox(seed, stream, draw):
    """From the paper of Salmon, Moraes, Dror and Shaw."""
    (a, b), (c, d), key = divmod(draw, 2**32)[::-1], divmod(stream, 2**32)[::-1], divmod(seed, 2**32)[::-1]
    for _ in range(10):
        (high, low), (other_high, other_low) = divmod(0xD2511F53 * a, 2**32), divmod(0xCD9E8D57 * c, 2**32)
        a, b, c, d = other_high ^ b ^ key[0], other_low, high ^ d ^ key[1], low
        key = (key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32
    return [a, b, c, d]


def test_random_bits_are_philox(guard):
    for seed, first in [(0, 0), (2**63 + 5, 2**40)]:
        bits = draws(seed, first)[0]
        assert bits[:3, 0].tolist() == [philox(seed, first + i, 0) for i in range(3)]
        assert bits[:3, 1, 0].tolist() == [philox(seed, first + i, 1)[0] for i in range(3)]


def test_random_numbers_have_their_distributions(guard):
    _, uniform, normal, dice = draws(1)
    count, evenly = len(dice), np.linspace(0, 1, len(dice))
    assert 0 <= uniform.min() < uniform.max() < 1
    for column in (*uniform.T, *(np.vectorize(math.erf)(normal.T / 2**0.5) + 1) / 2):
        assert abs(np.sort(column) - evenly).max() < 2 / count**0.5  # Kolmogorov's test
    columns = np.column_stack([uniform, normal, dice, np.roll(uniform[:, 0], 1), draws(2)[1][:, 0]])
    assert abs(np.corrcoef(columns.T) - np.eye(13)).max() < 4.5 / count**0.5
    np.testing.assert_allclose(np.bincount(dice), [count / 6] * 6, rtol=0.05)


@pytest.mark.parametrize(
    ("name", "dtype", "local"),
    [("float", "f", local) for local in [(1,), (251,), (3, 2, 7)]] + [("long", "q", (5, 3))],
)
def test_group_functions(guard, name, dtype, local):
    size, items = tuple(2 * n for n in local), math.prod(local)
    x = np.random.default_rng(0).integers(-1000, 1000, (2 ** len(local), items)).astype(dtype)
    x *= 2**40 if name == "long" else 1
    out = np.zeros((*x.shape, 5), dtype)
    launched(GROUP.replace("TYPE", name), size, local, x, out, items)
    whole = [np.broadcast_to(reduce(x, 1, keepdims=True), x.shape) for reduce in (np.sum, np.min, np.max)]
    np.testing.assert_array_equal(out, np.stack([*whole, x.cumsum(1), x.cumsum(1) - x], -1))


def test_too_little_scratch_is_a_fault():
    x = np.zeros(8, np.float32)
    body = "__local float scratch[7]; x[i] = group_sum_float(x[i], scratch);"
    with pytest.raises(KernelFault, match=r"scratch\[7\].*has 7 elements"):
        kernel("__global float *x", body, "#include <clmagic/group.h>").over(8, local=8)(x)


@pytest.mark.parametrize(("low", "high"), [(-100, 100), (-100, -1), (1, 100)])
def test_atomics(guard, low, high):
    x = np.random.default_rng(0).integers(low, high, 2048).astype(np.float32) / 4
    for values in (x, np.where(np.arange(x.size) % 7, x, np.float32("nan"))):
        out, tickets, wide = np.float32([0, np.inf, -np.inf, 0]), np.zeros_like(x), np.zeros(1)
        launched(ATOMIC, x.size, 64, values, out, tickets, wide)
        np.testing.assert_array_equal(out, [values.sum(), np.nanmin(values), np.nanmax(values), x.size])
        np.testing.assert_array_equal(wide, values.sum(dtype=np.float64) + x.size * 2.0**-30)
        np.testing.assert_array_equal(np.sort(tickets), np.arange(x.size))


def test_a_stray_atomic_is_a_fault_and_ends():
    x = np.ones(8, np.float32)
    with pytest.raises(KernelFault, match=r"x\[8\].*has 8 elements"):
        kernel("__global float *x", "atomic_add_float(x + i + 1, 2);", "#include <clmagic/atomic.h>").over(8)(x)
    assert x.tolist() == [1] * 8


def test_they_have_no_races():
    x, out = np.arange(30, dtype=np.float32), np.float32([0, np.inf, -np.inf, 0])
    launched(ATOMIC, 30, 15, x, out, np.zeros_like(x), np.zeros(1), check=True)
    assert out.tolist() == [435, 0, 29, 30]
    launched(GROUP.replace("TYPE", "float"), 30, 15, x, out := np.zeros((30, 5), np.float32), 15, check=True)
    assert out[14].tolist() == [105, 0, 14, 105, 91]
