"""DeviceArray beside kernels, the host, faults and other devices."""

import concurrent.futures
import copy
import os
import pickle
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pyopencl.array
import pytest
from support import ADD, kernel

import clmagic
from clmagic import BindingError, ClArray, DeviceArray, DeviceError, KernelFault, to_device
from clmagic.arithmetic.kernels import Kernels
from clmagic.memory import host
from clmagic.memory.transfers import Transfers

A = np.arange(12, dtype=np.float32)


@pytest.fixture
def inc():
    return kernel("__global float *x", "x[i] += 1;")


def values(x):
    return np.asarray(x).tolist()


def test_it_is_a_fast_clarray_with_its_own_copy(device):
    a = A.reshape(3, 4).copy()
    for source, expected in [(a, a), (a.T, a.T), (a.astype(">f4"), a), (ClArray(a, fast=True), a), (to_device(a), a)]:
        x = to_device(source)
        assert isinstance(x, ClArray)
        assert (x.fast, x.dtype, values(x)) == (True, np.float32, values(expected))
        x.fill(0)
    assert values(a) == values(A.reshape(3, 4))
    assert type(ClArray(a, fast=True) + 1) is np.ndarray
    assert type(ClArray(a, fast=True) + x) is type(a + x) is DeviceArray


def test_zeros_are_zero_in_memory_that_was_used(device):
    for _ in range(3):
        x = DeviceArray.zeros((3, 5), np.int8)
        assert values(x) == [[0] * 5] * 3
        x.fill(7)
    record = np.dtype([("a", "f4"), ("b", "i2")])
    x = DeviceArray.zeros(3, record)
    x[1] = (2, 3)
    x[2:] = x[1:2].copy()
    assert values(x) == [(0, 0), (2, 3), (2, 3)]


def test_a_solver_moves_nothing_and_takes_no_host_memory(device, monkeypatch):
    add, n = clmagic.build(ADD).kernels["add"].over(1 << 20), 1 << 20
    x, y = to_device(np.ones(n, np.float32)), DeviceArray.zeros(n)

    def step(x):
        z = DeviceArray.zeros(n)
        add(x * 2, y, z)
        z[1:] += z[:-1]
        return z.reshape(1024, -1).copy().ravel() / z.max()

    x, copies, copy_ = step(step(x)), [], Transfers._copy
    monkeypatch.setattr(Transfers, "_copy", lambda *args: copies.append(args) or copy_(*args))
    pinned = clmagic.current().sessions[0].own(host.PinnedPool)
    pinned.empty()
    tracemalloc.start()
    for _ in range(20):
        x = step(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (copies, pinned.held, repr(x)) == ([], 0, f"<DeviceArray float32 ({n},), fast: on the device>")
    assert peak < n
    assert x[-1] == 1


def test_a_loop_of_new_results_stays_within_bounded_memory(device):
    x, before = DeviceArray.zeros(1 << 22), psutil.Process().memory_info().rss
    for _ in range(100):  # 1.6 GB in all
        x = (x + 1).reshape(-1)
    assert psutil.Process().memory_info().rss - before < 600 << 20
    assert x[-1] == 100


def host_view(x, _):
    with x.host() as a:
        a += 1


def strided(x, _):
    even, odd = x[::2], x[1::2]
    even += 1
    odd += 1


@pytest.mark.parametrize(
    "change",
    [
        lambda x, inc: inc(x),
        lambda x, inc: inc(x.reshape(3, 4)),
        lambda x, inc: x.__iadd__(1),
        lambda x, inc: x.copy_from(x.get() + 1),
        lambda x, inc: np.copyto(x, x + 1),
        lambda x, inc: x.to_pyopencl().__iadd__(1),
        host_view,
        strided,
    ],
)
def test_a_result_keeps_the_values_that_its_inputs_had(device, inc, change):
    x, launch, results = to_device(A), inc.over(12), []
    for _ in range(4):  # later launches take the quick path
        results += [x + 1, x.copy()]
        change(x, launch)
    assert [values(each) for each in results] == [values(A + n) for n in (1, 0, 2, 1, 3, 2, 4, 3)]


def test_a_result_outlives_its_inputs(device):
    x = to_device(A)
    y = x + 1
    x.release()
    assert values(y) == values(A + 1)
    for use in (lambda: x + 1, x.sum, x.get, lambda: x.fill(0), lambda: x[1:].get()):
        with pytest.raises(BindingError, match="was released"):
            use()


def test_views_share_memory_with_kernels_and_the_host(device, guard, inc):
    x, a = to_device(A.reshape(3, 4)), A.reshape(3, 4).copy()
    step = inc.over(3)
    for _ in range(3):
        for index in [(1, slice(1, None)), (-1, slice(3)), (None, 0, ..., slice(1, 4))]:
            step(x[index])
            a[index] += 1
    for each in (x, a):
        each[2][1] = 50
        each.reshape(-1)[5:7] *= 2
        each[:1] = [1, 2, 3, 4]
        each[each > 40] = -1
    with x[1].host() as row:
        row[0] = a[1, 0] = 70
    x[2].to_pyopencl().fill(a[2, 0])
    a[2] = a[2, 0]
    assert [values(row) for row in x] == values(a)


def test_slices_as_arguments(device):
    add, x = clmagic.build(ADD).kernels["add"].over(4), to_device(A)
    add(x[:4], x[1:5], x[8:])
    assert values(x[7:]) == [7, 1, 3, 5, 7]
    with pytest.raises(BindingError, match="overlap"):
        add(x[:4], x[:4], x[1:5])
    with pytest.raises(KernelFault, match="has 3 elements"):
        add(x[:4], x[:4], x[9:])
    assert values(x[7:]) == [7, 1, 3, 5, 7]


@pytest.mark.parametrize(
    "behind",
    [
        lambda x, y: x.sum(),
        lambda x, y: y.max(),
        lambda x, y: (x * 2).get(),
        lambda x, y: x.copy()[0],
        lambda x, y: y.__iadd__(x).get(),
        lambda x, y: (DeviceArray.zeros(2).get(), y.fill(3), y.get()),
    ],
)
def test_arithmetic_does_not_hide_a_queued_fault_or_run_behind_it(device, behind):
    scatter = kernel("__global float *x, __global const int *to", "x[to[i]] += 1;").over(2)
    x, y, good, bad = (to_device(each) for each in (A[:2], A[:2], np.int32([0, 1]), np.int32([0, 2])))
    for to in (good, good, good, bad):
        scatter(x, to)
    with pytest.raises(KernelFault, match=r"(?s)x\[2\].*partial results"):
        behind(x, y)
    assert (values(y), x.sum()) == ([0, 1], 8)


def test_the_rest_goes_through_the_host_with_one_note(capsys):
    a = A[::-1].reshape(3, 4)
    x = to_device(a)
    for name, call in {
        "`np.sort`": np.sort,
        "`sum` along an axis": lambda x: np.sum(x, axis=0),
        "`max` with `keepdims`": lambda x: x.max(keepdims=True),
        "`argmax`": lambda x: x.argmax(),
        "`T`": lambda x: x.T,
        "`x[...]` with an index": lambda x: x[:, 1],
        "`np.matmul` of anything but": lambda x: x @ a.T,
        "`np.concatenate`": lambda x: np.concatenate([x, x]),
        "`np.add.accumulate`": np.add.accumulate,
        "`astype` of float16": lambda x: x.astype(np.float16),
        "`np.multiply` with a complex": lambda x: x * 1j,
    }.items():
        for _ in range(2):
            np.testing.assert_array_equal(np.asarray(call(x)), call(a), strict=True)
        (note,) = capsys.readouterr().err.splitlines()
        assert note.startswith(f"note: {name}")
        assert "through the host" in note
    x[:, 1] = 0
    x.sort()
    np.cumsum(x, axis=0, out=x)
    assert values(x) == [[0, 8, 9, 11], [0, 12, 14, 18], [0, 12, 15, 21]]


def test_what_the_device_does_gives_no_note(device, capsys):
    x = to_device(A)
    for call in [
        *(np.shape, np.ndim, np.size, len, np.copy, np.zeros_like, np.ones_like, np.ravel, np.add.reduce),
        *(lambda x: np.reshape(x, (3, 4))[1, 2], lambda x: np.full_like(x, 3, np.int8), lambda x: x.flatten()),
        *(lambda x: np.clip(x, 2, 5), lambda x: np.where(x > 3, x, 0), lambda x: x.dot(A), np.linalg.norm),
    ]:
        np.testing.assert_array_equal(np.asarray(call(x)), call(A), strict=True)
    assert capsys.readouterr().err == ""


def test_it_follows_the_device(cpus, inc):
    x = to_device(A)
    y = x + 1
    clmagic.use(cpus[1])
    x[:6] += 1
    x.per_item = 1
    inc.over(12, device=cpus)(x)
    clmagic.use(cpus[0])
    assert values(x + y) == values(2 * A + 2 + (A < 6))


def test_threads_share_an_input(device):
    x = to_device(A)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda n: ((x + n).sum(), (x + n)[1], x[2]), range(200))
    assert list(totals) == [(66 + 12 * n, 1 + n, 2) for n in range(200)]


def test_arithmetic_comes_after_a_launch_that_waits_for_an_event(device, inc):
    x, step, gate = to_device(A), inc.over(12), pyopencl.UserEvent(clmagic.current().context)
    step(x)
    assert x.sum() == 78
    x.upload(blocking=False, wait_for=[gate])
    step(x)
    threading.Timer(0.1, gate.set_status, [pyopencl.command_execution_status.COMPLETE]).start()
    assert x.sum() == 90


def test_a_loop_settles_on_a_few_kernels():
    x, kernels = to_device(A), clmagic.current().sessions[0].own(Kernels)
    before = len(kernels._built)
    for step in range(1, 60):
        x = x + 1
        assert x.max() == 11 + step
    assert len(kernels._built) - before <= 2


def test_pyopencl_may_lie_in_a_folder_with_spaces(tmp_path):
    (tmp_path / "my packages").mkdir()
    (tmp_path / "my packages" / "pyopencl").symlink_to(Path(pyopencl.__file__).parent)  # a copy would lose its PoCL
    code = "import sys; sys.path.insert(0, 'my packages'); import clmagic; print(clmagic.to_device([1, 2]).sum())"
    paths = {"PYTHONPATH": str(Path(clmagic.__file__).parents[1]), "CLMAGIC_DEVICE": "cpu"}
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | paths).strip() == b"3"


def test_stop_ends_a_loop_and_an_endless_kernel_behind_a_reduction(notebook):
    spin = "__kernel void k(__global volatile int *x, __global int *y) { while (x[0]) y[0]++; }"
    setup = (
        f"k = clmagic.build({spin!r}).kernels['k'].over(1); x, y = (clmagic.DeviceArray.zeros(1, 'i') for _ in 'xy')"
    )
    assert not notebook.run(f"{setup}; z = clmagic.DeviceArray.zeros(1 << 22); z += 1; y.sum()").error
    for cell in ("while True: z += 1", "k(x, y); k(x, y); x.fill(1); k(x, y); y.sum()"):
        request = notebook.start(cell)
        time.sleep(1.5)
        notebook.manager.interrupt_kernel()
        assert notebook.collect(request, 20).error.startswith("KeyboardInterrupt")
        assert notebook.value("z[0] == z[-1] > 1") == "True"


def test_pyopencl_takes_it(device):
    x = to_device(A) + 1
    assert pyopencl.array.sum(x.to_pyopencl()).get() == 78


def test_copies_pickles_and_resizing(device):
    x = to_device(A)
    x.per_item = 2
    for twin in (copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        twin += 1
        assert (type(twin), twin.per_item, values(twin)) == (DeviceArray, 2, values(A + 1))
    part = pickle.loads(pickle.dumps(x[10:]))
    part.resize(3)
    x.resize(2)
    assert (values(part), values(x)) == ([10, 11, 0], [0, 1])


def test_a_device_without_double(monkeypatch):
    monkeypatch.setattr(clmagic.current().device, "has_double", False)
    wide, whole, x = to_device(np.ones(3)), to_device([1, 2, 3]), to_device(A)
    for use in (lambda: wide + 1, wide.sum, wide.cumsum, lambda: whole / 2, whole.mean, lambda: x.astype(float)):
        with pytest.raises(DeviceError, match=r"(?s)has no `double`.*astype\(np.float32\)"):
            use()
    assert (values(wide.copy()), (x * 0.5)[1]) == ([1, 1, 1], 0.5)


def test_bad_input():
    x, whole = to_device(A), to_device(np.arange(3))
    for use, kind, words in [
        (lambda: to_device(3), BindingError, "wraps an array"),
        (lambda: to_device(["a"]), BindingError, "numbers or structs"),
        (lambda: DeviceArray.zeros((2**30, 2**20)), BindingError, "can take at most"),
        (lambda: DeviceArray.zeros((-1,), np.dtype("f")), BindingError, "shape"),
        (lambda: DeviceArray(A, fast=False), BindingError, "always has `fast=True`"),
        (lambda: x[1:].release(), BindingError, "A slice shares"),
        (lambda: x + x[1:], ValueError, "broadcast"),
        (lambda: x.__iadd__(x.reshape(12, 1)), ValueError, r"cannot take a result of shape \(12, 12\)"),
        (lambda: x.__setitem__(slice(1), x), ValueError, r"cannot take values of shape \(12,\)"),
        (lambda: x @ x[1:], ValueError, "not 12 and 11"),
        (lambda: x.reshape(5), ValueError, "cannot reshape"),
        (lambda: bool(x > 1), ValueError, r"\.any\(\)"),
        (lambda: x[12], IndexError, "out of bounds"),
        (lambda: whole.__iadd__(0.5), TypeError, "Cannot cast"),
        (lambda: whole.fill(np.nan), ValueError, "NaN"),
        (lambda: whole**-1, ValueError, "negative integer powers"),
    ]:
        with pytest.raises(kind, match=words):
            use()
    assert (values(x), values(whole)) == (values(A), [0, 1, 2])
