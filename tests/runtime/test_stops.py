"""Stop can come between any two calls. Wherever it does, the next cell finds everything usable and in agreement."""

import _thread
import concurrent.futures
import itertools
import os
import random
import signal
import sys
import time

import numpy as np
import pyopencl as cl
import pytest
from stopping import Stop
from support import kernel

import clmagic
from clmagic import ClArray, DeviceArray
from clmagic.runtime import stops, waiting
from clmagic.runtime.selection import resolve

N = 64
PLACES = int(os.environ.get("CLMAGIC_TEST_PLACES", "150"))  # in each scene
PARAMS = "__global int *x, __global int *y"
BODY = "x[i] += 1; y[i] += 1;"
STEERED = "x[i + (y[i] < 0)] += 1; y[i] += 1;"  # so that every launch is checked


# A scene gives work that adds to every element of an array, and a second array that it keeps equal, if any.
def numpy_arrays():
    return np.zeros(N, np.int32), np.zeros(N, np.int32)


def fast_arrays():
    return ClArray.zeros(N, np.int32), ClArray.zeros(N, np.int32)


def launches(make, body=BODY, times=1, **options):
    def scene(_):
        x, y = make()
        launch = kernel(PARAMS, body).over(N, **options)
        return (lambda: [launch(x, y) for _ in range(times)]), x, y

    return scene


def lent_arrays():
    x, y = fast_arrays()
    x.to_pyopencl()
    return x, y


def cell(shell):
    x, y = numpy_arrays()
    shell.set(x=x, y=y)
    source = f"__kernel void k({PARAMS}) {{ int i = get_global_id(0); {STEERED} }}"
    return (lambda: shell.ipython.run_cell_magic("cl", f"-q -g {N}", source)), x, y


def called(shell):
    shell.set(x=(x := DeviceArray.zeros(N, np.int32)))
    shell.run(f"%%cl -q -g x.size -o y\n__kernel void k({PARAMS}) {{ int i = get_global_id(0); y[i] = ++x[i]; }}")
    return (lambda: shell["k"](x)), x, None


def measured(_):
    x, y = fast_arrays()
    launch = kernel(PARAMS, BODY).over(N)
    return (lambda: (launch(x, y), launch.bench(x, y, budget=1e-4))), x, y


def temporaries(_):
    x, launch = ClArray.zeros(N, np.int32), kernel(PARAMS, BODY).over(N)
    return (lambda: launch(x, ClArray.zeros(1 << 16, np.int32))), x, None  # large enough to be pinned


def arithmetic(_):
    x = DeviceArray.zeros(N, np.int32)

    def work():
        later = x + 1
        x[:] = later * 1
        return later.sum()

    return work, x, None


def on_the_host(change, kind=ClArray):
    """A kernel takes `x` to the device before each change of it on the host."""

    def scene(_):
        x, y = kind.zeros(N, np.int32), kind.zeros(N, np.int32)
        launch = kernel(PARAMS, "x[i] += 0;").over(N)
        return (lambda: (launch(x, y), change(x))), x, None

    return scene


def assign(x):
    x[:] = np.asarray(x) + 1


def through_a_view(x):
    with x.host() as view:
        view += 1


def in_parts():
    return [ClArray(each, per_item=1) for each in numpy_arrays()]


def split(shell):
    return launches(in_parts, device=clmagic.devices("cpu", "pocl")[:2], local=8)(shell)


def slices():
    whole = DeviceArray.zeros(2 * N, np.int32)
    return whole[:N], whole[N:]


ALL_OR_NOTHING = {
    "plain": launches(numpy_arrays),
    "checked": launches(numpy_arrays, STEERED),
    "printing": launches(numpy_arrays, BODY + 'if (i < 0) printf("never");'),
    "the checker": launches(numpy_arrays, check=True),
    "repeated": launches(numpy_arrays, STEERED, repeat=40),
    "queued": launches(fast_arrays),
    "queued and checked": launches(fast_arrays, STEERED),
    "queued and repeated": launches(fast_arrays, repeat=40),
    "a loop": launches(fast_arrays, times=20),
    "lent": launches(lent_arrays),
    "pipelined": launches(in_parts, pipeline=2, local=8),
    "split": split,
    "a cell": cell,
    "a called kernel": called,
    "a benchmark": measured,
    "temporaries": temporaries,
    "arithmetic": arithmetic,
    "assignment": on_the_host(assign),
    "a view": on_the_host(through_a_view),
    "a DeviceArray's view": on_the_host(through_a_view, DeviceArray),
    "a ufunc": on_the_host(lambda x: np.add(x, 1, out=x)),
    "copy_from": on_the_host(lambda x: (x.copy_from(x.get() + 1), x.upload())),
    "resize": on_the_host(lambda x: (x.resize(N), assign(x))),
}
PIECEMEAL = {"slices": launches(slices)}


def is_free(lock):
    return lock.acquire(False) and not lock.release()


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("zero_copy", [True, False], ids=["zero-copy", "copying"])
@pytest.mark.parametrize("name", ALL_OR_NOTHING | PIECEMEAL)
def test_stop_at_any_moment_leaves_everything_usable(shell, cpus, name, zero_copy):
    clmagic.settings.zero_copy = zero_copy
    clmagic.use(cl.Context([cpus[0].cl]))
    work, x, y = (ALL_OR_NOTHING | PIECEMEAL)[name](shell)
    copy = kernel("__global const int *x, __global int *seen", "seen[i] = x[i];").over(N)
    handler = signal.getsignal(signal.SIGINT)

    def state(stack=""):
        on_host, on_device = np.array(x), np.zeros(N, np.int32)
        copy(x, on_device)
        assert on_host.tolist() == on_device.tolist(), stack
        if name in ALL_OR_NOTHING:
            assert {*on_host, *np.array(x if y is None else y)} == {on_host[0]}, stack
        return on_host

    def then_read():
        work()
        np.asarray(x)

    for _ in range(3):
        before = state()
        work()
    step, places = (state() - before)[0], Stop(then_read).places
    assert step and places
    with concurrent.futures.ThreadPoolExecutor(1) as other:
        for place in random.Random(0).sample(range(places), min(places, PLACES)):
            before, stop = state(), Stop(then_read, place)
            assert stop.error or not stop.stack, stop.stack
            assert other.submit(is_free, resolve(None)[0].lock).result(), stop.stack
            assert signal.getsignal(signal.SIGINT) is handler, stop.stack
            assert not waiting._ticks.callbacks, stop.stack
            after = state(stop.stack)
            most = 0 if "No array was changed" in str(stop.error) else step
            assert set(after - before) <= set(range(most + 1)), stop.stack
            work()
            assert set(state(stop.stack) - after) == {step}, stop.stack


@pytest.mark.parametrize("kind", [ClArray, DeviceArray])
def test_stop_is_not_lost_while_an_array_is_dropped(kind):
    launch, arrays = kernel("__global int *x", "x[i] += 1;").over(N), []
    for place in itertools.count():
        arrays.append(kind.zeros(N, np.int32))
        launch(arrays[0])
        arrays[0].get()

        def drop():
            arrays.clear()
            if not sys.getprofile():
                time.sleep(60)

        stop = Stop(drop, place, in_del=True)
        if not stop.stack:
            break
        assert stop.error, stop.stack
    assert place > 3


def test_a_held_interrupt_takes_effect_at_the_next_wait_that_allows_it():
    reached = []
    with pytest.raises(KeyboardInterrupt), stops.only_at_waits():
        _thread.interrupt_main()
        with stops.uninterrupted(), stops.only_at_waits():
            waiting.until(time.sleep, 0.06)
        reached.append("the wait")
        waiting.until(time.sleep, 60)
        reached.append("its end")
    assert reached == ["the wait"]
