"""`clmagic.tune(executor=...)` on a real Dask cluster, on loopback, and on the standard library's pools."""

import itertools
import multiprocessing
import os
import sys
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, LocalCluster

import clmagic
from clmagic import BindingError, LaunchError

# F = 2 is wrong and F = 3 crashes.
SOURCE = """__kernel void k(__global float *x) { x[get_global_id(0) + (F == 3) * 64] += 1 + (F == 2); }"""
SPACE = {"F": [1, 2, 3], "L": [4, 8]}
OPTIONS = {"global_size": 64, "local": lambda L: L, "device": "cpu"}


@pytest.fixture(autouse=True)
def spawnable(monkeypatch):
    """An IPython shell of an earlier test may have left a `__main__` that multiprocessing cannot describe."""
    main = sys.modules["__main__"]
    monkeypatch.setattr(main, "__spec__", getattr(main, "__spec__", None), raising=False)


@pytest.fixture
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as connected:
        yield connected


def counted(log):
    """An `expect` that notes each process that it arrives in. It travels with the arrays."""

    def arrive():
        with open(log, "a") as file:
            print(os.getpid(), file=file)
        return lambda x: (x == 1).all()

    class Witness:
        def __call__(self, x):
            raise AssertionError("The client has no part in checking.")

        def __reduce__(self):
            return arrive, ()

    return Witness()


def check(tuning):
    fates = sorted((each.values["F"], "right" if each.times else each.status) for each in tuning.candidates)
    assert fates == sorted([(1, "right"), (2, "wrong"), (3, "crashed")] * 2)


def test_dask_workers_share_the_search_and_get_the_arrays_once(client, tmp_path):
    x, log = np.zeros(64, "f4"), tmp_path / "arrivals"
    tuning = clmagic.tune(SOURCE, SPACE, args=(x,), expect=counted(log), executor=client.get_executor(), **OPTIONS)
    check(tuning)
    workers = sorted(client.run(os.getpid).values())
    assert sorted(pid for pid in map(int, log.read_text().split()) if pid in workers) == workers
    assert not x.any()
    tuning.launch(x)
    assert (x == 1).all()


@pytest.mark.pocl
def test_unlike_devices_are_ranked_apart(client):
    for address, driver in zip(client.nthreads(), ("pthread", "basic"), strict=True):
        client.run(lambda driver: os.environ.update(POCL_DEVICES=driver), driver, workers=[address])
    tuning = clmagic.tune(SOURCE, {"F": [1], "L": [2, 4, 8]}, args=(np.zeros(64, "f4"),), executor=client, **OPTIONS)
    assert len(tuning.winners) == 2 and len(tuning.candidates) == 3
    assert all(winner.device == device for device, winner in tuning.winners.items())
    assert repr(tuning).count("best") == 2 and len(clmagic.plot(tuning).axes) == 2
    with pytest.raises(LaunchError, match="cannot be ranked together"):
        _ = tuning.best


def test_a_batch_that_reaches_a_process_without_the_arrays_is_sent_again():
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as one, ProcessPoolExecutor(1, spawn) as other:
        pools = itertools.chain([one], itertools.repeat(other))  # as if the first had been replaced

        class Replacing(Executor):
            def submit(self, *call):
                return next(pools).submit(*call)

        check(clmagic.tune(SOURCE, SPACE, args=(np.zeros(64, "f4"),), executor=Replacing(), workers=1, **OPTIONS))


def test_a_pool_honours_the_budget():
    with ThreadPoolExecutor(2) as pool:
        tuning = clmagic.tune(SOURCE, SPACE, args=(np.zeros(64, "f4"),), executor=pool, budget=1e-6, **OPTIONS)
    assert (tuning.stopped, tuning.best.values, len(tuning.untried)) == ("budget", {"F": 1, "L": 4}, 5)


def test_what_belongs_to_this_machine_is_refused(cpus):
    x = np.zeros(64, "f4")
    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(BindingError, match="pass NumPy arrays"):
            clmagic.tune(SOURCE, SPACE, args=(clmagic.ClArray(x),), executor=executor, **OPTIONS)
        with pytest.raises(LaunchError, match="give a selector"):
            clmagic.tune(SOURCE, SPACE, args=(x,), executor=executor, **{**OPTIONS, "device": cpus[0]})
