"""Split and pipelined launches equal the single-device result, or are refused with the reason."""

from collections import Counter

import numpy as np
import pytest
from support import ADD, kernel

import clmagic
from clmagic import ClArray, LaunchError
from clmagic.plan.balance import Balancer


@pytest.fixture(params=["split", "pipelined", "both"])
def divided(request, device, cpus):
    """The options that divide a launch."""
    return {
        **({"device": [device, cpus[1]]} if request.param != "pipelined" else {}),
        **({"pipeline": 3} if request.param != "split" else {}),
    }


def sliced(array, k=1, **flags):
    return ClArray(array, per_item=k, **flags)


@pytest.mark.parametrize("n", [1, 1009, 4096])
@pytest.mark.parametrize("fast", [False, True])
def test_the_result_is_the_single_devices(divided, guard, n, fast):
    k = kernel(
        "__global const int *table, __global const int *a, __global int *b", "b[2 * i + 1] += a[i] + table[i % 7];"
    )
    table, a = np.arange(7, dtype="i4"), np.arange(n, dtype="i4")
    b = sliced(np.ones(2 * n + 3, "i4"), 2, fast=fast)
    for _ in range(3):
        run = k.over(n, **divided)(table, sliced(a, fast=fast), b)
    expected = np.ones(2 * n + 3)
    expected[1 : 2 * n : 2] += 3 * (a + a % 7)
    assert np.array_equal(b, expected)
    assert sum(run.shares.values()) == pytest.approx(1)


def test_each_device_moves_only_its_slices(cpus):
    clmagic.settings.zero_copy = False
    a, b, c = np.ones((3, 4096), np.float32)
    run = clmagic.build(ADD).kernels["add"].over(4096, device=cpus, guard="never")(sliced(a), b, sliced(c))
    assert list(run.shares) == cpus and min(run.shares.values()) > 0
    assert (run.bytes_in, run.bytes_out) == (4 * a.nbytes, a.nbytes)


def test_group_functions_answer_for_the_whole_launch(divided, guard):
    body = """int y = get_global_id(1);
        o[i + 4 * y] = (int4)(get_group_id(1), get_num_groups(1), get_global_size(1), get_global_offset(1));"""
    out = np.zeros((24, 4, 4), np.int32)
    kernel("__global int4 *o", body).over((4, 24), local=(4, 2), **divided)(sliced(out, 4))
    assert out[:, 3].tolist() == [[y // 2, 12, 24, 0] for y in range(24)]


def test_a_rounded_up_range_and_padded_vectors(divided, guard):
    k = kernel("__global float3 *x", "int y = get_global_id(1); if (i < 5 && y < 13) x[i + 5 * y] += y;")
    x = np.zeros((13, 5, 3), np.float32)
    k.over((5, 13), local=(4, 2), round_up=True, **divided)(sliced(x, 3))
    assert np.array_equal(x, np.broadcast_to(np.arange(13)[:, None, None], x.shape))


def test_steps_and_swaps_stay_within_the_slices(divided, guard):
    k = kernel("__global const int *a, __global int *b", "b[i] = a[i] + 1;")
    a, b = np.arange(64, dtype="i4"), np.zeros(64, "i4")
    k.over(64, local=4, repeat=5, swap="a,b", **divided)(sliced(a), sliced(b))
    assert np.array_equal(a, np.arange(64) + 5)


def test_a_written_array_needs_per_item(divided):
    k, x = kernel("__global float *x", "x[i] = 1;"), np.zeros(64, np.float32)
    with pytest.raises(LaunchError, match="ClArray\\(x, per_item=1\\)"):
        k.over(64, **divided)(x)
    with pytest.raises(LaunchError, match="offset"):
        k.over(32, offset=32, **divided)(sliced(x))
    assert not x.any()


@pytest.mark.parametrize(
    ("body", "words"),
    [("b[63 - i] = a[i];", "writes elements of `b`"), ("b[i] = a[max(i - 1, 0)];", "reads elements of `a`")],
)
def test_a_broken_promise_is_refused(divided, guard, body, words):
    k = kernel("__global const float *a, __global float *b", body)
    a, b = np.arange(1, 65, dtype="f4"), np.zeros(64, "f4")
    with pytest.raises(LaunchError, match=words):
        k.over(64, local=4, **divided)(sliced(a), sliced(b))
    assert not b.any()


@pytest.mark.parametrize("flags", ["--pipeline 4", "-d all"])
def test_diffusion_is_refused_with_no_advice_to_promise_what_is_false(shell, device, flags):
    cell = f"""%%cl -g 256 -o v -r 1000 --swap u,v {flags}
    __kernel void diffuse(__global const float *u, __global float *v) {{
        int i = get_global_id(0), n = get_global_size(0);
        v[i] = 0.5f * u[i] + 0.25f * (u[(i + 1) % n] + u[(i + n - 1) % n]);
    }}"""
    shell.set(u=(u := np.float32(np.arange(256) == 128)))
    with pytest.raises(LaunchError, match="as a stencil or a scatter does") as caught:
        shell.run(cell)
    assert "per_item=1" not in str(caught.value)
    shell.set(u=sliced(u))
    with pytest.raises(LaunchError, match="reads elements of `u` that belong to other work-items") as caught:
        shell.run(cell)
    assert "`%cl_device 0`" in str(caught.value)
    assert u[128] == u.sum() == 1


def test_a_promise_that_dash_o_made_is_held_on_every_run(shell, device, guard):
    cell = """%%cl -g 400 -o y --pipeline 4
    __kernel void k(__global const int *x, __global int *y) {
        int i = get_global_id(0); if (x[i] > 0) y[i + x[i] - 1] = x[i]; }"""
    shell.set(x=np.ones(400, "i4"))
    shell.run(cell)
    shell["x"][150] = 101
    with pytest.raises(LaunchError, match="writes elements of `y`"):
        shell.run(cell)
    assert (shell["y"] == 1).all()


MOVES = """
#define K(name, body) \\
    __kernel void name(__global const int *at, __global const int *a, __global int *b, int d, int n) \\
    { int i = get_global_id(0); body; }
K(stencil, b[i] = a[i] + a[clamp(i + d, 0, n - 1)])
K(gather, b[i] = a[at[i]] + 1)
K(scatter, b[at[i]] = a[i] + 1)
"""


def test_stencils_gathers_and_scatters_are_right_or_refused(device, cpus):
    kernels, rng, fates = clmagic.build(MOVES).kernels, np.random.default_rng(7), Counter()
    ways = [{"pipeline": 2}, {"pipeline": 4}, {"device": [device, cpus[1]]}]
    for _ in range(150):
        name, n, divided = rng.choice(list(kernels)), 64, ways[rng.integers(3)]
        at = np.arange(n, dtype="i4")
        for _ in range(rng.integers(3)):  # a few exchanges, near or far
            one = rng.integers(n)
            other = (one + rng.choice([1, 3, 40])) % n
            at[[one, other]] = at[[other, one]]
        a, b = rng.integers(1, 99, (2, n), dtype="i4")
        distance, fast, swap = int(rng.choice([0, 0, -1, 1, 20])), bool(rng.integers(2)), bool(rng.integers(2))
        options = {"local": 4, "guard": rng.choice(["auto", "never"]), **({"repeat": 3, "swap": "a,b"} if swap else {})}
        whole, parts = [a.copy(), b.copy()], [sliced(a.copy(), fast=fast), sliced(b.copy(), fast=fast)]
        if not swap and rng.integers(2):
            parts[0].per_item = None
        kernels[name].over(n, **options)(at, *whole, distance, n)
        try:
            kernels[name].over(n, **options, **divided)(at, *parts, distance, n)
        except LaunchError as error:
            assert "belong to other work-items" in str(error)
            whole = [a, b]
        fates[name, whole[0] is a] += 1
        assert np.array_equal(parts, whole), (name, at, distance, options, divided)
    assert len(fates) == 6


def test_each_work_item_prints_once(cpus):
    run = kernel("__global int *x", 'printf("%d\\n", i);').over(4, local=1, device=cpus)(sliced(np.zeros(4, "i4")))
    assert run.guarded
    assert sorted(run.printed.split()) == ["0", "1", "2", "3"]


def test_sub_devices_share_a_launch(cpus):
    import pyopencl as cl

    parts = cpus[0].cl.create_sub_devices([cl.device_partition_property.EQUALLY, 1])[:2]
    x = np.zeros(512, np.int32)
    for _ in range(2):
        run = kernel("__global int *x", "x[i] += i;").over(512, device=parts)(sliced(x))
    assert np.array_equal(x, 2 * np.arange(512))
    assert [device.cl for device in run.devices] == parts


@pytest.mark.gpu
def test_a_pipeline_overlaps_copies_on_a_gpu(gpu):
    a, b, c = (sliced(np.ones(1 << 24, np.float32), fast=True) for _ in range(3))
    run = clmagic.build(ADD).kernels["add"].over(1 << 24, pipeline=8, guard="never")(a, b, c)
    assert min(s.start for s in run.spans if s.kind == "copy_out") < max(
        s.end for s in run.spans if s.kind == "copy_in"
    )
    assert (c.get() == 2).all()


def learn(balancer, speeds, overhead, calls):
    """The wall time of each call, on devices of the given speeds that each add an overhead."""
    walls = []
    for _ in range(calls):
        times = [share / speed for share, speed in zip(balancer.shares, speeds, strict=True)]
        walls.append(max(times) + overhead * sum(map(bool, balancer.shares)))
        balancer.learn(balancer.shares, times, walls[-1])
    return walls


def test_shares_follow_the_speeds():
    balancer = Balancer(2)
    assert learn(balancer, (1, 3), 0, 10)[1:] == pytest.approx([0.25] * 9)
    learn(balancer, (3, 1), 0, 2)
    assert balancer.shares == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize(("speeds", "overhead"), [((1, 1000), 0), ((1, 2), 5)])
def test_a_device_that_only_slows_the_launch_is_left_out(speeds, overhead):
    balancer = Balancer(2)
    learn(balancer, speeds, overhead, 8)
    assert balancer.shares == [0, 1]


def test_a_device_that_was_left_out_on_trial_comes_back_if_it_helped():
    balancer = Balancer(2)
    learn(balancer, (1, 15), 0, 10)
    assert balancer.shares == pytest.approx([1 / 16, 15 / 16])
