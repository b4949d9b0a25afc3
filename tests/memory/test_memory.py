"""Large transfers, and that memory is bounded and given back."""

import gc
import os
import signal
import threading
import tracemalloc

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ADD, kernel

import clmagic
from clmagic import ClArray
from clmagic.memory import ranges, staging
from clmagic.memory.host import PinnedPool
from clmagic.memory.pool import BufferPool
from clmagic.runtime import progress
from clmagic.runtime.selection import resolve

MIB = 1 << 20


def resident():
    gc.collect()
    return psutil.Process().memory_info().rss


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 20), st.integers(0, 20))), st.integers(0, 20), st.integers(0, 20)
)
def test_ranges_behave_as_sets(changes, start, stop):
    def members(found):
        return [n for a, b in found for n in range(a, b)]

    held, model = (), set()
    for adding, a, b in changes:
        held = (ranges.add if adding else ranges.remove)(held, a, b)
        model = model | set(range(a, b)) if adding else model - set(range(a, b))
    assert members(held) == sorted(model)
    assert members(ranges.missing(held, start, stop)) == sorted(set(range(start, stop)) - model)
    assert members(ranges.within(held, start, stop)) == sorted(set(range(start, stop)) & model)


@pytest.mark.parametrize("chunks", [1, 3])
@pytest.mark.parametrize("fast", [False, True])
def test_arrays_large_enough_to_be_staged(device, chunks, fast):
    n = (3 * staging.STAGE_FROM + staging.CHUNK) // 4 + 4099
    a, b = np.random.default_rng(0).random((2, n), dtype=np.float32)
    launch = clmagic.build(ADD).kernels["add"].over(n, pipeline=chunks, guard="never")
    c = ClArray(np.zeros(n, np.float32), fast=fast, per_item=1)
    for _ in range(2):
        a += 1
        launch(ClArray(a, fast=fast, per_item=1), b, c)
        assert np.array_equal(c, a + b)


def test_staging_threads_can_be_the_first_to_use_a_buffer(monkeypatch):
    clmagic.settings.zero_copy = False
    monkeypatch.setattr(resolve(None)[0].own(BufferPool), "limit", 0)
    launch, x = kernel("__global float *x", "x[i] += 1;").over(8, guard="never"), np.zeros(4 * MIB, np.float32)
    for _ in range(100):
        launch(x)
    assert x[7] == 100


def test_offsets_past_two_gibibytes(device):
    x = np.zeros(2**31 + 4096, np.uint8)
    if x.nbytes > device.max_allocation:
        with pytest.raises(clmagic.BindingError, match="largest allocation"):
            kernel("__global uchar *x", "").over(1)(x)
        return
    x[-5] = 7
    wrapped = x if device.kind == "cpu" and clmagic.settings.zero_copy else ClArray(x, copy_out=False)
    kernel("__global uchar *x, ulong start", "x[start + i] += 1;").over(8)(wrapped, x.size - 8)
    if wrapped is not x:
        wrapped.download(x.size - 16)
    assert x[-9:].tolist() == [0, 1, 1, 1, 8, 1, 1, 1, 1]


def test_the_zero_copy_path_allocates_no_second_array():
    a, b, c = np.ones((3, 16 * MIB), np.float32)
    launch = clmagic.build(ADD).kernels["add"].over(a.size, guard="never")
    launch(a, b, c)
    pool = resolve(None)[0].own(BufferPool)
    pool.empty()
    tracemalloc.start()
    run = launch(a, b, c)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak < MIB, pool.held < MIB, run.bytes_in, run.bytes_out) == (True, True, 0, 0)


@pytest.mark.parametrize("fast", [False, True])
def test_ten_thousand_launches_leave_memory_flat(device, fast):
    launch = kernel("__global float *x, int n", "x[i] += 1;").over(1024)
    x = ClArray.zeros(1024) if fast else np.zeros(1024, np.float32)
    for turn in range(13_000):
        if turn == 3000:
            before = resident()
        launch(x, turn)
    assert resident() - before < 4 * MIB
    assert x[0] == 13_000


def test_dropped_arrays_are_freed_and_pools_stay_bounded(device):
    launch = kernel("__global float *x", "x[i] = 1;").over(8 * MIB, guard="never")
    for turn in range(30):
        if turn == 5:
            before = resident()
        launch(ClArray.zeros(8 * MIB)).wall  # noqa: B018
    assert resident() - before < 100 * MIB
    session, x = resolve(None)[0], ClArray.zeros(8 * MIB)
    launch(x)
    x.release()
    assert session.own(BufferPool).held + session.own(PinnedPool).held < MIB
    assert "released" in repr(x)


def test_an_array_dropped_under_a_running_kernel_outlives_it(device):
    slow = kernel("__global volatile float *x", "for (int j = 0; j < 200; j++) x[i] += 1;").over(MIB, guard="never")
    run = slow(ClArray.zeros(MIB))
    bystanders = [np.zeros(MIB, np.float32) for _ in range(4)] + [ClArray.zeros(MIB)]
    assert run.kernel > 0
    assert not any(each.any() for each in bystanders)


def test_a_long_transfer_shows_progress_and_can_be_interrupted(monkeypatch):
    clmagic.settings.zero_copy = False
    drawn, interrupted = [], threading.Event()

    class Impatient(progress.Console):
        def draw(self, line, text):
            drawn.append(text)
            if not interrupted.is_set():
                interrupted.set()
                os.kill(os.getpid(), signal.SIGINT)

    launch, x = kernel("__global float *x", "x[i] = 1;").over(8, guard="never"), np.zeros(256 * MIB, np.float32)
    monkeypatch.setattr(progress, "console", Impatient())
    monkeypatch.setattr(progress, "DELAY", 0)
    with pytest.raises(KeyboardInterrupt):
        launch(x)
    assert drawn[0].startswith("Copying to the device") and drawn[-1] == ""
    assert not x[:8].any()
    launch(x[:8])
    assert x[:8].all()
