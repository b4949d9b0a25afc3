"""`clmagic.sweep`."""

import numpy as np
import pandas as pd
import pytest
from support import ADD

import clmagic
from clmagic import ClArray, KernelFault, LaunchError
from clmagic.lab.sweep import Point
from clmagic.measure.times import Times

QUICK = {"budget": 0.01}


@pytest.fixture
def add():
    return clmagic.build(ADD).kernels["add"]


def arrays(n):
    return np.ones(n, "f4"), np.ones(n, "f4"), np.zeros(n, "f4")


def test_kernels_devices_and_baselines(add, cpus):
    before = len(clmagic.history)
    kernels = {"add": lambda n: add.over(n, local=8)}
    result = clmagic.sweep(kernels, [64, 8, 64], args=arrays, baselines={"$NumPy^$": np.add}, devices=cpus, **QUICK)
    table = pd.DataFrame(result.records())
    assert list(result.curves) == [*(f"add on {device.label}" for device in cpus), "$NumPy^$"]
    assert table["size"].tolist() == [8, 64] * 3 and (table["median"] > 0).all()
    assert table.device[:4].tolist() == [device.label for device in cpus for _ in range(2)]
    assert table.with_transfers_median.notna().tolist() == [True] * 4 + [False] * 2
    assert len(clmagic.history) == before
    figure = clmagic.plot(result)
    alone, whole = figure.axes
    points = next(iter(result.curves.values()))
    assert list(alone.lines[0].get_ydata()) == [point.median for point in points]
    assert list(whole.lines[0].get_ydata()) == [point.with_transfers.median for point in points]
    assert alone.get_xscale() == whole.get_yscale() == "log" and figure._repr_png_()


def test_a_baseline_always_gets_the_first_state_and_changes_nothing(add):
    a, b, c = arrays(8)
    seen = set()

    def in_place(a, b, c):
        seen.add(float(a[0]))
        a += b

    clmagic.sweep(add, [8], args=lambda n: {"a": a, "b": b, "c": c}, baselines={"in place": in_place}, **QUICK)
    assert seen == {1.0} and (a == 1).all() and not c.any()


def test_arrays_on_the_device_have_no_transfers_to_time(add):
    fast = lambda n: [ClArray(each, fast=True) for each in arrays(n)]  # noqa: E731
    result = clmagic.sweep([add], [8], args=fast, baselines={"NumPy": np.add}, **QUICK)
    assert "transfers" not in repr(result) and len(clmagic.plot(result).axes) == 1
    with pytest.raises(LaunchError, match="transfers=False"):
        result.crossover("add", "NumPy")


def test_the_crossover_is_where_the_lead_starts_to_last():
    def curve(device, alone, whole=None):
        calls = [whole and Times((whole[n],) * 3) for n in range(5)]
        return [Point((alone[n],) * 3, 10**n, device, calls[n], "events") for n in range(5)]

    curves = {"k": curve("d", [5, 20, 9.9, 5, 5], [20, 20, 20, 5, 20]), "base": curve(None, [10] * 5)}
    result = clmagic.Sweep(curves, [])
    assert (result.crossover("k", "base", transfers=False), result.crossover("k", "base")) == (1000, None)
    assert "alone, it wins from size 1,000; with transfers, it has no lasting lead" in repr(result)
    assert [len(axes.texts) for axes in clmagic.plot(result).axes] == [1, 0]


def test_a_slow_curve_ends_and_an_interrupt_keeps_the_rest(add):
    result = clmagic.sweep(add, [8, 64], args=arrays, limit=1e-12, **QUICK)
    assert result.sizes == [8] and "passed the `limit`" in repr(result)

    def interrupted(n):
        if n > 8:
            raise KeyboardInterrupt
        return arrays(n)

    result = clmagic.sweep(add, [8, 64], args=interrupted, **QUICK)
    assert result.sizes == [8] and "Interrupted" in repr(result)


def test_every_size_is_guarded(add):
    with pytest.raises(KernelFault, match="`add` at size 4,096"):
        clmagic.sweep(add, [8, 16, 24, 32, 4096], args=lambda n: arrays(64), **QUICK)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sizes": []}, "`sizes` is"),
        ({"sizes": 8}, "`sizes` is"),
        ({"sizes": [8, 0]}, "`sizes` must be a positive"),
        ({"args": (1, 2)}, "function of the size"),
        ({"args": np.ones}, "gave a ndarray"),
        ({"kernels": "add"}, "Give Kernels"),
        ({"kernels": {"k": lambda n: n}}, "Return a Launch"),
        ({"baselines": [np.add]}, "functions by name"),
        ({"baselines": {"add": np.add}}, "need different names"),
    ],
)
def test_bad_input(add, change, message):
    with pytest.raises(LaunchError, match=message):
        clmagic.sweep(**{"kernels": add, "sizes": [8], "args": arrays, **change})
