"""A CPU gets the brief launches of a long loop in batches, which nothing may overtake, lose or double."""

import concurrent.futures
import gc
import itertools
import pkgutil
import weakref

import numpy as np
import pyopencl as cl
import pytest
from support import kernel

import clmagic
from clmagic import ClArray, ClError
from clmagic.runtime.selection import resolve


class Loop:
    """Adds 1 to `x`, on a context whose queue nobody has asked for."""

    def __init__(self, device):
        clmagic.use(cl.Context([device.cl]))
        self.session, self.kernel = resolve(None)[0], kernel("__global int *x, int by", "x[i] += by;")
        self.step, self.x, self.count = self.kernel.over(1), ClArray.zeros(1, np.int32), 0

    def until_held(self, launches=5):
        while len(self.session.held) != launches:
            self.step(self.x, 1)
            self.count += 1
            assert self.count < 100_000


@pytest.fixture(params=[True, False], ids=["zero-copy", "copying"])
def loop(request, cpus, fresh_state):
    clmagic.settings.zero_copy = request.param
    return Loop(cpus[0])


def assign(loop, _):
    loop.x[0] = 2 * loop.count


def through_pyopencl(loop, _):
    array = loop.x.to_pyopencl()
    array *= 2
    array.finish()


DOUBLINGS = {
    "a kernel": lambda loop, _: kernel("__global int *x", "x[i] *= 2;").over(1)(loop.x),
    "the same kernel": lambda loop, _: loop.kernel.over(1, guard="never")(loop.x, loop.count),
    "another device": lambda loop, other: kernel("__global int *x", "x[i] *= 2;").over(1, device=other)(loop.x),
    "the host": assign,
    "pyopencl": through_pyopencl,
}


@pytest.mark.parametrize("double", DOUBLINGS.values(), ids=DOUBLINGS)
def test_what_follows_a_loop_comes_after_all_of_it(loop, cpus, double):
    loop.until_held()
    double(loop, cpus[1])
    assert loop.x[0] == 2 * loop.count


def test_arithmetic_comes_after_all_of_a_loop(loop):
    loop.x = clmagic.DeviceArray(np.zeros(1, np.int32))
    for _ in range(3):
        loop.until_held()
        assert (loop.x * 2).sum() == 2 * loop.count


def test_each_launch_keeps_its_own_arguments(loop):
    other = ClArray.zeros(1, np.int32)
    for by in range(2000):
        loop.step(other if by % 3 else loop.x, by)
    assert (loop.x[0], other[0]) == (sum(range(0, 2000, 3)), sum(range(2000)) - sum(range(0, 2000, 3)))


def test_a_dropped_array_lasts_until_its_launches_are_sent(loop):
    loop.until_held()
    array, loop.x = weakref.ref(loop.x), None
    gc.collect()
    assert array() is not None
    loop.session.drain()
    assert array() is None


@pytest.mark.parametrize("call", ["pyopencl.enqueue_nd_range_kernel", "clmagic.runtime.session.set_objects"])
@pytest.mark.parametrize("place", [0, 2, 4])
def test_an_interrupt_neither_loses_nor_doubles_a_launch(loop, monkeypatch, call, place):
    """Python looks for one when a call into the driver returns."""
    loop.until_held()
    driver, calls = pkgutil.resolve_name(call), itertools.count()

    def interrupted(*args):
        result = driver(*args)
        if next(calls) == place:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(call, interrupted)
    with pytest.raises(KeyboardInterrupt):
        loop.x.get()
    assert loop.x[0] == loop.count


def test_a_refusal_says_how_many_launches_did_not_run(loop):
    loop.until_held()
    built, objects, values, _, arrays = loop.session.held[2]
    loop.session.held[2] = built, objects, values, ((3,), (2,), None), arrays
    with pytest.raises(ClError, match="Of the latest launches, 3 did not run"):
        loop.x.get()
    assert loop.x[0] == loop.count - 3


def test_threads_that_share_a_kernel_keep_their_arguments(loop):
    loop.until_held()
    other, repeated = ClArray.zeros(1, np.int32), loop.kernel.over(1, repeat=3000)

    def one_by_one():
        for _ in range(20_000):
            loop.step(loop.x, 1)

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        beside = thread.submit(one_by_one)
        for _ in range(5):
            repeated(other, 7)
        beside.result()
    assert (loop.x[0], other[0]) == (loop.count + 20_000, 5 * 3000 * 7)
