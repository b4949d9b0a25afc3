"""The launches of a loop are only queued. Nothing may overtake, lose or double them."""

import concurrent.futures

import numpy as np
import pyopencl as cl
import pytest
from support import kernel

import clmagic
from clmagic import ClArray


class Loop:
    """Adds 1 to `x`, on a context whose queue nobody has asked for."""

    def __init__(self, device):
        clmagic.use(cl.Context([device.cl]))
        self.kernel = kernel("__global int *x, int by", "x[i] += by;")
        self.step, self.x, self.count = self.kernel.over(1), ClArray.zeros(1, np.int32), 0

    def run(self, launches=200):
        for _ in range(launches):
            self.step(self.x, 1)
        self.count += launches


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
    loop.run()
    double(loop, cpus[1])
    assert loop.x[0] == 2 * loop.count


def test_arithmetic_comes_after_all_of_a_loop(loop):
    loop.x = clmagic.DeviceArray(np.zeros(1, np.int32))
    for _ in range(3):
        loop.run()
        assert (loop.x * 2).sum() == 2 * loop.count


def test_each_launch_keeps_its_own_arguments(loop):
    other = ClArray.zeros(1, np.int32)
    for by in range(2000):
        loop.step(other if by % 3 else loop.x, by)
    assert (loop.x[0], other[0]) == (sum(range(0, 2000, 3)), sum(range(2000)) - sum(range(0, 2000, 3)))


def test_threads_that_share_a_kernel_keep_their_arguments(loop):
    loop.run()
    other, repeated = ClArray.zeros(1, np.int32), loop.kernel.over(1, repeat=3000)

    def one_by_one():
        for _ in range(5000):
            loop.step(loop.x, 1)

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        beside = thread.submit(one_by_one)
        for _ in range(5):
            repeated(other, 7)
        beside.result()
    assert (loop.x[0], other[0]) == (loop.count + 5000, 5 * 3000 * 7)
