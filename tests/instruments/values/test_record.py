"""What a replay records, for each kind of value and of launch."""

import numpy as np
import pytest
from support import kernel

import clmagic
from clmagic import LaunchError
from clmagic.instruments import runner
from clmagic.instruments.values import recorder
from clmagic.instruments.values.arguments import slices

PRODUCT = """
__kernel void product(__global const float *A, __global const float *B, __global float *C, int K, int N) {
    __local float a[8][8], b[8][8];
    int col = get_global_id(0), row = get_global_id(1);
    int x = get_local_id(0), y = get_local_id(1);
    float sum = 0;
    for (int t = 0; t < K / 8; t++) {
        a[y][x] = A[row * K + t * 8 + x];
        b[y][x] = B[(t * 8 + y) * N + col];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 8; k++)
            sum += a[y][k] * b[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    C[row * N + col] = sum;
}"""


@pytest.fixture
def product(device):
    rng = np.random.default_rng(0)
    a, b, c = rng.random((16, 20), "f4"), rng.random((20, 16), "f4"), np.zeros((16, 16), "f4")
    return clmagic.build(PRODUCT).kernels["product"].over((16, 16), local=(8, 8)), a, b, c


@pytest.fixture
def launches(monkeypatch):
    """Counts the launches that go through the runner."""
    counted, run = [], runner.run
    monkeypatch.setattr(runner, "run", lambda *args, **named: counted.append(1) or run(*args, **named))
    return counted


def test_an_element_of_a_tiled_product(product, launches):
    launch, a, b, c = product
    replay = launch.replay(given := a.copy(), b, c, 20, 16)
    given[:] = 0  # The replay has its own copy.
    found = replay.element("C", (3, 5))
    assert not c.any()
    assert found.work_item == (5, 3)
    assert found.inputs == {"A": list(range(60, 76)), "B": list(range(5, 256, 16))}
    np.testing.assert_allclose(found.values("sum"), np.cumsum([0, *a[3, :16] * b[:16, 5]]), rtol=1e-5)
    assert found.values("t") == [0, 1, 2]
    assert found.local("a", 0).mask.all()
    assert np.array_equal(found.local("a", 1), a[:8, :8])
    assert np.array_equal(found.local("b", 3), b[8:16, :8])
    tests = [(step.branch, step.test, step.phase) for step in found.steps if step.line == 7]
    assert tests == [(True, "0 < 2", 0), (True, "1 < 2", 2), (False, "2 < 2", 4)]
    assert found.records()[-1]["sets"] == {"C[3, 5]": found.value}
    said = str(found)
    assert "was written by work-item (5, 3), on line 15." in said
    assert "It came from `A[3, 0:16]` (16 of the row's 20) and `B[0:16, 5]` (16 of the column's 20)." in said
    assert "t = 0, 1, 2; ended at 2 < 2" in said
    assert "col = 5, row = 3" in said
    assert not found.findings()

    before = len(launches)
    assert replay.element("C", (-9, 2)).work_item == (2, 7)
    assert replay.work_item((1, 2)).inputs["A"] == list(range(40, 56))
    assert len(launches) == before == 1
    launch(a, b, c, 20, 16)
    assert found.value == c[3, 5]


def test_bad_input_is_refused_with_the_fix(product):
    launch, a, b, c = product
    replay = launch.replay(a, b, c, 20, 16)
    found = replay.work_item((0, 0))
    for ask, words in [
        (lambda: replay.element("c", (0, 0)), "no array `c`. Its arrays are `A`, `B`, `C`. Did you mean `C`"),
        (lambda: replay.element(c, (0, 0)), "give its parameter's name"),
        (lambda: replay.element("C", (16, 0)), r"no element \[16, 0\].*from C\[0, 0\] to C\[15, 15\]"),
        (lambda: replay.element("C", 3), r"shape \(16, 16\), so it has no element \[3\]"),
        (lambda: replay.element("C", (1.5, 2)), r"no element at \(1.5, 2\)"),
        (lambda: replay.work_item((16, 0)), r"no work-item \(16, 0\).*from \(0, 0\) to \(15, 15\)"),
        (lambda: replay.work_item(3), "no work-item 3"),
        (lambda: found.values("summ"), "Did you mean `sum`"),
        (lambda: found.values("a"), r"explanation.local\('a', phase\)"),
        (lambda: found.local("sum", 0), "has `a`, `b`"),
        (lambda: found.local("a", 6), "from 0 to 4, or 5 for the end"),
        (lambda: replay.element("A", (0, 0)).values("sum"), r"No work-item wrote `A\[0, 0\]`"),
        (lambda: launch.kernel.over((0, 16)).replay(a, b, c, 20, 16), "no work-items"),
    ]:
        with pytest.raises(LaunchError, match=words):
            ask()
    assert not c.any()


def test_a_kernel_that_only_the_driver_can_read_is_refused():
    x = np.zeros(4, "i4")
    with pytest.raises(LaunchError, match=r"`k` cannot be replayed: .*only the driver can read inline assembly"):
        kernel("__global int *x", '__asm__(""); x[i] = 1;').over(4).replay(x)
    assert not x.any()


def test_each_kind_of_value(device):
    source = """
    typedef struct { float mass; short id; float3 at; } Body;
    __constant float weights[2] = {0.5f, 0.25f};
    float weighed(__global const Body *body) { float i = body->mass * weights[body->id & 1]; return i; }
    __kernel void k(__global const Body *bodies, __global const float3 *push, __global float4 *out, long big) {
        int i = (get_global_id(2) * 2 + get_global_id(1)) * 2 + get_global_id(0) - 10;
        if (i == 0) return;
        __global const Body *p = bodies + i, *nothing = 0;
        Body own = *p--;
        char small = -3;
        bool flag = big > 0;
        float unset[2], cosine, sine = sincos(0.0f, &cosine);
        unset[1] = weighed(p);
        own.at += push[i];
        switch (own.id) { case 5: small *= 2; break; default: small = 0; }
        out[i] = (float4)(own.at.zyx, unset[1] * cosine + sine);
    }"""
    k = clmagic.build(source).kernels["k"]
    bodies = np.zeros(8, k.params[0].dtype)
    bodies["mass"], bodies["id"], bodies["at"] = np.arange(8) * 2, np.arange(8), np.arange(24).reshape(8, 3)
    push, out = np.ones((8, 3), "f4"), np.zeros((8, 4), "f4")
    replay = k.over((2, 2, 2), offset=(10, 0, 0)).replay(bodies, push, out, 2**40 + 1)
    found = replay.element("out", 5)
    assert (found.work_item, found.value) == ((11, 0, 1), (18, 17, 16, 4))
    assert (found.values("p"), found.values("nothing")) == (["&bodies[5]", "&bodies[4]"], ["NULL"])
    assert found.values("own") == [{"mass": 10, "id": 5, "at": at} for at in [(15, 16, 17), (16, 17, 18)]]
    assert (found.values("small"), found.values("flag"), found.values("big")) == ([-3, -6], [True], [2**40 + 1])
    assert (found.values("unset"), found.values("cosine")) == ([[None, 4]], [1])
    assert (found.values("i"), found.values("weighed.i"), found.values("body")) == ([5], [4], ["&bodies[4]"])
    assert next(step.branch for step in found.steps if step.code.startswith("switch")) == 5
    assert {"bodies[4].mass": 8, "bodies[4].id": 4, "weights[0]": 0.5} in [step.reads for step in found.steps]
    assert replay.element("out", (5, 0)).inputs == {"bodies": [5], "push": [17]}
    assert replay.element("out", (5, 3)).inputs == {"bodies": [4]}
    assert "wrote to none of the arrays" in str(idle := replay.work_item((10, 0, 0)))
    assert "0 == 0 is true; the work-item ended here" in str(idle)
    nobody = replay.element("out", (0, 1))
    assert (nobody.work_item, nobody.writers, nobody.steps, nobody.inputs) == (None, 0, [], {})
    assert "No work-item wrote `out[0, 1]`: it still holds 0" in str(nobody)
    assert "4 of the 32 elements of `out` were never written: `out[0, :]`." in str(nobody)


def test_atomics_copies_and_several_writers(device):
    body = """
        __local int tile[8], sum;
        event_t copied = async_work_group_strided_copy(tile, x + get_group_id(0), 8, 2, 0);
        if (get_local_id(0) == 0) sum = 100;
        wait_group_events(1, &copied);
        barrier(CLK_LOCAL_MEM_FENCE);
        atomic_add(&sum, tile[get_local_id(0)]);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_local_id(0) == 0) { out[get_group_id(0)] = sum; atomic_add(out + 2, sum); }
        out[3] = 7;
        copied = async_work_group_copy(out + 4 + 2 * get_group_id(0), tile + 6, 2, 0);
        wait_group_events(1, &copied);"""
    x = np.arange(16, dtype="i4")
    replay = kernel("__global const int *x, __global int *out", body).over(16, local=8).replay(x, np.zeros(8, "i4"))
    found = replay.element("out", 1)
    assert (found.value, found.writers, found.inputs) == (164, 1, {"x": list(range(1, 16, 2))})
    assert found.local("tile", 1).tolist() == x[1::2].tolist()
    assert [found.local("sum", phase).item() for phase in (1, 2)] == [100, 164]
    total = replay.element("out", 2)
    assert (total.value, total.writers) == (320, 2)
    assert "updated with atomics by 2 work-items, from 0 to 8" in str(total)
    assert "Its group's share came from `x[1:16:2]`." in total.sources()
    assert "`out[3]` = 7 was written by 16 work-items, from 0 to 15" in str(replay.element("out", 3))
    assert replay.element("out", 7).inputs == {"x": [15]}


def test_images(device):
    source = """
    float4 at(read_only image2d_t picture, int2 p) { return read_imagef(picture, p); }
    __kernel void k(read_only image2d_t source, write_only image2d_t target) {
        int2 p = (int2)(get_global_id(0), get_global_id(1));
        write_imagef(target, p, at(source, p) + at(source, (int2)(0, p.y)));
    }"""
    pixels = np.arange(36, dtype="f4").reshape(3, 4, 3)
    found = clmagic.build(source).kernels["k"].over((4, 3)).replay(pixels, pixels * 0).element("target", (1, 2))
    assert (found.work_item, found.value) == ((2, 1), tuple(pixels[1, 2] + pixels[1, 0]))
    assert found.inputs == {"source": [12, 13, 14, 18, 19, 20]}


@pytest.mark.parametrize("repeat", [1, 4, 21])
def test_the_last_launch_that_wrote_it_is_explained(repeat, device):
    body = "if (i > 0 && (i < 7 || t == 2)) next[i] = u[i - 1] + u[i] + t;"
    k = kernel("__global const int *u, __global int *next, int t", body)
    launch = k.over(8, repeat=repeat, swap="u,next", counter="t=2")
    arrays = {"u": np.arange(8, dtype="i4"), "next": np.full(8, -1, "i4")}
    replay = launch.replay(**arrays)
    launch(**arrays)
    for name, array in arrays.items():
        assert [replay.element(name, at).value for at in (0, 3, 7)] == array[[0, 3, 7]].tolist()
    found = replay.element("u", 3)
    assert (found.inputs, found.values("t")) == ({"u": [2, 3]}, [repeat + 1])
    assert replay.element("u" if repeat % 2 else "next", 7).values("t") == [2]
    assert replay.element("u", 0).work_item is None
    assert (f"in step {repeat} of {repeat}" in str(found)) == (repeat > 1)


def test_in_place_and_at_any_size_another_element_needs_no_launch(device, launches):
    k = kernel("__global int *x, int n", "for (int j = 0; j < 3; j++) x[n - 1 - i] += x[n - 1 - i];")
    x = clmagic.to_device(np.arange(1 << 20, dtype="i4"))
    replay = k.over(1 << 20, local=64).replay(x, 1 << 20)
    found = replay.element("x", 1000)
    assert (found.value, found.inputs, found.work_item) == (8000, {"x": [1000]}, ((1 << 20) - 1001,))
    before = len(launches)
    assert (replay.element("x", 1001).value, len(launches)) == (8008, before)
    assert x.get()[1000] == 1000


def test_a_long_loop_keeps_its_first_and_last_turns(device):
    k = kernel("__global const float *x, __global float *y, int n", "float t = 0; while (n--) t += x[n % 7]; y[i] = t;")
    found = k.over(1).replay(np.ones(8, "f4"), np.zeros(1, "f4"), 300_000).element("y", 0)
    values = found.values("t")
    assert (values[:3], values[-2:], found.value) == ([0, 1, 2], [299_999, 300_000], 300_000)
    assert len(found.item) <= recorder.MOST_OF_ONE
    assert (found.is_complete, found.inputs) == (False, {"x": list(range(7))})
    assert "came from at least `x[0:7]`" in str(found)
    assert "keeps the work-item's first and last turns" in str(found)


def test_a_second_run_that_differs_suspects_a_race():
    k = kernel("__global int *x", "x[i] = x[(i + 63) % 64] + x[(i + 1) % 64] + 1;")
    found = k.over(64, local=1).replay(np.zeros(64, "i4")).element("x", 1)
    # Run by itself, its group sees neither neighbour's write. In a whole launch, work-item 0 goes first.
    assert "became 1. Suspect a race" in str(found)


def test_a_stray_access_is_a_fault_as_in_the_launch():
    with pytest.raises(clmagic.KernelFault, match=r"x\[8\]"):
        kernel("__global int *x", "x[i + 1] = 1;").over(8).replay(np.zeros(8, "i4")).element("x", 1)


def test_sets_of_elements_are_named_as_slices():
    def named(shape, *parts):
        mask = np.zeros(shape, bool)
        for part in parts:
            mask[part] = True
        return ", ".join(slices("x", mask)).replace("`", "")

    assert named(128, np.s_[32:]) == "x[32:128]"
    assert named(9, np.s_[1::2]) == "x[1:8:2]"
    assert named((4, 20), np.s_[:, 16:]) == "x[:, 16:20]"
    assert named((5, 5), np.s_[2, 1:4], np.s_[1:4, 2]) == "x[1, 2], x[3, 2], x[2, 1:4]"
    assert named(99, np.arange(9) ** 2) == "9 elements of x[0:65]"


@pytest.mark.parametrize("writer", [0, 3])
def test_the_one_writer_after_a_barrier_is_found(device, writer):
    body = f"barrier(CLK_LOCAL_MEM_FENCE); if (get_local_id(0) == {writer}) out[get_group_id(0)] = 1;"
    found = kernel("__global int *out", body).over(16, local=8).replay(np.zeros(2, "i4")).element("out", 1)
    assert (found.writers, found.work_item) == (1, (8 + writer,))


def test_a_bin_of_a_histogram_is_not_said_to_come_from_itself():
    k = kernel("__global const int *data, __global int *bins", "atomic_inc(bins + data[i]);")
    said = k.over(16, local=4).replay(np.arange(16, dtype="i4") % 2, np.zeros(2, "i4")).element("bins", 1).sources()
    assert said.startswith("Its group's share came from no element of any array. The work-item read `data`, but")
