import copy
import gc
import pickle
import threading

import numpy as np
import pyopencl as cl
import pytest
from matplotlib.figure import Figure
from support import kernel

import clmagic
from clmagic import BindingError, ClArray
from clmagic.compiler.ctype import SCALARS
from clmagic.runtime.session import is_done

COMPLETE = cl.command_execution_status.COMPLETE


@pytest.fixture
def bump():
    return kernel("__global int *x", "x[i] += 1;")


@pytest.fixture
def gate():
    event = cl.UserEvent(clmagic.current().context)
    yield event
    if not is_done(event):
        event.set_status(COMPLETE)


def numbers(n=8):
    return np.arange(n, dtype=np.int32)


def test_every_scalar_type(device):
    names = [name for name in SCALARS if name != "bool"]
    body = [f"x_{n}[i] += 1;" if n != "half" else "vstore_half(vload_half(i, x_half) + 1, i, x_half);" for n in names]
    arrays = [ClArray(np.arange(4, dtype=SCALARS[name]), fast=True) for name in names]
    kernel(", ".join(f"__global {name} *x_{name}" for name in names), " ".join(body)).over(4)(*arrays)
    assert [x.tolist() for x in arrays] == [[1, 2, 3, 4]] * len(names)


def test_it_shares_memory_until_it_is_fast(device, guard, bump):
    a = numbers()
    x = ClArray(a[::2])
    bump.over(4)(x)
    assert a.tolist() == [1, 1, 3, 3, 5, 5, 7, 7]
    x.fast = True
    bump.over(4)(x)
    assert a[0] == 1
    x.fast = False
    assert x.tolist() == [2, 4, 6, 8]


def test_a_fast_array_moves_only_when_stale(device, bump):
    x, launch = ClArray(numbers(1000), fast=True), bump.over(1000, guard="never")
    copies = device.kind == "gpu" or not clmagic.settings.zero_copy
    assert "on the host>" in repr(x)
    assert [launch(x).bytes_in for _ in range(3)] == [4000 * copies, 0, 0]
    assert "on the device>" in repr(x)
    x[10:20] = 0
    assert launch(x).bytes_in == 40 * copies
    assert (x[9], x[10]) == (13, 1)
    x.get()
    assert "on the host and the device" in x._repr_html_()


def test_no_write_to_a_fast_array_is_lost_silently(device, bump):
    x = ClArray(numbers().reshape(2, 4), fast=True)
    bump.over(8)(x)
    for view in (np.asarray(x), x[0], x[:, 1:], x.T):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 0
    x[0] += 10
    x *= 2
    with x.host() as values:
        values[1, 3] = 0
        with pytest.raises(BindingError, match="x.host"):
            bump.over(8)(x)
    with pytest.raises(ValueError, match="read-only"):
        values[0] = 0
    bump.over(8)(x)
    assert x.tolist() == [[23, 25, 27, 29], [11, 13, 15, 1]]


def test_a_failed_write_loses_nothing(device, bump):
    x = ClArray(numbers(), fast=True)
    bump.over(8, guard="never")(x)
    with pytest.raises(ValueError, match="broadcast"):
        x[:] = np.zeros(3)
    assert np.array_equal(x, numbers() + 1)


def test_numpy_matplotlib_and_pickle_accept_it(bump):
    x = ClArray(numbers().reshape(2, 4), fast=True, per_item=1)
    bump.over(8)(x)
    assert (np.sum(x), np.sqrt(x)[0, 3], (x + x)[1, 3], len(x), np.concatenate([x, x]).shape) == (36, 2, 16, 2, (4, 4))
    assert Figure().add_subplot().imshow(x).get_array()[1, 3] == 8
    for twin in (pickle.loads(pickle.dumps(x)), copy.copy(x)):
        bump.over(8)(twin)
        assert (twin.fast, twin.per_item, twin[0, 0], x[0, 0]) == (True, 1, 2, 1)


def test_a_misspelt_flag_is_refused():
    with pytest.raises(AttributeError, match="Did you mean `copy_in`"):
        ClArray.zeros(1).copyin = False


def test_host_copies_check_lengths_and_values():
    x, out = ClArray.zeros(6, np.int16), np.zeros(3)
    x.copy_from([1, 2], 3)
    x.copy_to(out, 2)
    assert out.tolist() == [0, 1, 2]
    for call, words in (
        (lambda: x.copy_from([1, 2], 5), "2 elements from index 5, up to 7.*has 6"),
        (lambda: x.copy_to(np.zeros(7)), "7 elements.*has 6"),
        (lambda: x.copy_from([0.5]), "float64 into int16"),
        (lambda: x.copy_from([1 << 20]), "holds 1048576"),
        (lambda: x.upload(4, 3), "up to 7.*has 6"),
        (lambda: x.download(-1), "at least 0"),
        (lambda: x.upload(wait_for=[1]), "Events"),
        (lambda: x.resize(-1), "at least 0"),
        (lambda: ClArray(np.zeros(2), per_item=0), "at least 1"),
        (lambda: ClArray(5), "ClArray.zeros"),
        (lambda: ClArray(["a"]), "numbers or structs"),
        (lambda: ClArray.zeros(1 << 60), "lacks"),
    ):
        with pytest.raises(BindingError, match=words):
            call()
    assert x.tolist() == [0, 0, 0, 1, 2, 0]


def test_compute_runs_a_chain_with_one_copy_each_way(device, guard):
    operations = {"add": "+= 6", "mul": "*= k", "div": "/= 2", "sub": "-= 1"}
    program = clmagic.build(
        "".join(
            f"__kernel void {name}(__global float *x{', float k' * (name == 'mul')}) {{ x[get_global_id(0)] {step}; }}"
            for name, step in operations.items()
        )
    )
    a = np.arange(1000, dtype=np.float32)
    run = ClArray(a).compute("add mul div sub", 1000, local=100, others=[4])
    assert np.array_equal(a, (np.arange(1000) + 6) * 2 - 1)
    assert max(run.bytes_in, run.bytes_out) <= 4000
    ClArray(a).compute([program.kernels["sub"], "sub"], 1)
    assert a[0] == 9
    with pytest.raises(clmagic.LaunchError, match="Did you mean `mul`"):
        ClArray(a).compute("mull", 1)


def test_transfers_wait_for_user_events(device, gate, bump):
    a = numbers()
    x = ClArray(a, copy_in=False, copy_out=False)
    up = x.upload(blocking=False, wait_for=[gate])
    run = bump.over(8)(x)
    down = x.download(2, 3, blocking=False, wait_for=[up])
    assert not is_done(up) and not is_done(down)
    assert x.tolist() == list(range(8))
    gate.set_status(COMPLETE)
    down.wait()
    assert a.tolist() == [0, 1, 3, 4, 5, 5, 6, 7]
    assert run.kernel > 0


def test_a_blocking_transfer_waits_for_another_threads_event(device, gate, bump):
    x = ClArray(numbers(), copy_out=False)
    bump.over(8)(x)
    threading.Timer(0.05, gate.set_status, [COMPLETE]).start()
    assert is_done(x.download(wait_for=[gate]))
    assert x[0] == 1


def test_dropping_the_event_and_the_array_of_a_pending_transfer(device, gate, bump):
    a = numbers(100_000)
    x = ClArray(a, copy_out=False)
    bump.over(a.size)(x)
    x.download(0, 10, blocking=False, wait_for=[gate])
    last = x.download(10, blocking=False)
    del x
    gc.collect()
    other = numbers(100_000)
    bump.over(other.size, guard="never")(other)
    gate.set_status(COMPLETE)
    last.wait()
    assert np.array_equal(a, other)


def test_a_failed_event_drops_the_transfer_and_says_so(gate):
    x = ClArray(numbers())
    x.upload(blocking=False, wait_for=[gate])
    with pytest.raises(BindingError, match="user event"):
        x.resize(3)
    gate.set_status(-1)
    with pytest.raises(clmagic.LaunchError, match="dropped"):
        x.get()
    assert x[1] == 1


def test_pyopencl_works_on_a_fast_array_with_no_copy(device, guard, bump):
    x = ClArray(numbers(), fast=True)
    theirs = x.to_pyopencl()
    theirs *= 2
    assert x[3] == 6
    x[0] = 100
    bump.over(8)(x)
    assert theirs.get()[:2].tolist() == [101, 3]
    theirs += 1
    assert x[:2].tolist() == [102, 4]
    del x
    gc.collect()
    assert theirs.get()[0] == 102


def test_an_operator_on_a_row_of_a_fast_array_reaches_the_array(device, bump):
    x = ClArray.zeros((2, 4), np.int32)
    row = x[0]
    bump.over(8)(x)
    before = x.get()
    row += 5
    assert np.array_equal(x, before + np.array([[5], [0]])) and np.array_equal(row, x[0])
    picked = x[[1]]
    picked += 1  # a copy, in NumPy too
    assert np.array_equal(x[1], before[1])
    part = x[0][1:]
    with pytest.raises(ValueError, match="read-only"):
        part += 1
    with pytest.raises(BindingError, match="Pass the whole ClArray") as caught:
        bump.over(4)(x[1])
    assert ".copy()" not in str(caught.value)


def test_a_slice_that_outlives_its_host_block_is_still_the_array(device):
    x, inc = ClArray.zeros(4, np.int32), kernel("__global int *x", "x[i] += 1;").over(4)
    with x.host() as values:
        kept = np.asarray(values)[2:]
    for turn in range(1, 5):
        inc(x)
        kept += 10
        assert kept.tolist() == [11 * turn] * 2
    del kept
    inc(x)
    assert x.get().tolist() == [5, 5, 45, 45]
    assert [inc(x).bytes_out for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("fast", [False, True])
def test_a_copy_keeps_the_devices_values(device, clone, fast):
    x = ClArray(np.zeros(4, np.int32), fast=fast, copy_in=False, copy_out=False)
    inc = kernel("__global int *x", "x[i] += 1;").over(4)
    inc(x)
    inc(twin := clone(x))
    assert twin.get().tolist() == [2 * fast] * 4
    for each in (x, twin):
        each.download()
    assert (x.get().tolist(), twin.get().tolist()) == ([1] * 4, [2] * 4)
