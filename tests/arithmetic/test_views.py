"""Views, aliasing and functions that write into an argument, held against NumPy.

A seeded program of random steps runs on NumPy's arrays and on DeviceArrays. CLMAGIC_TEST_SEEDS sets how many.
"""

import copy
import operator
import os
import pickle
import random

import numpy as np
import pytest
from support import kernel

from clmagic import BindingError, ClArray, DeviceArray, to_device

SEEDS = int(os.environ.get("CLMAGIC_TEST_SEEDS", "1"))

pytestmark = pytest.mark.filterwarnings("ignore:you are shuffling")

# Each step is Python. `a` and `b` are arrays, of one shape where there are two such; `i` is an index, and `n` a number.
VIEWS = """a[i]; a[i]; a[i]; a[i]; a.T; a.reshape(-1); a.reshape(2, -1); a.reshape(-1, 2, order='F'); a.ravel()
a.real; a.squeeze(); a.swapaxes(0, -1); a.transpose(); a.diagonal(); a.view(np.uint32).view(np.int32)
a.astype(np.int32, copy=False); np.flip(a); np.rot90(a); np.moveaxis(a, 0, -1); np.split(a, 2)[1]; np.atleast_2d(a)
np.expand_dims(a, 1); np.broadcast_to(a, (2, *a.shape)); np.ravel(a); np.reshape(a, -1); np.diag(a); list(a)[-1]
np.einsum('ii->i', a); np.lib.stride_tricks.sliding_window_view(a, 2, 0); np.trim_zeros(a.ravel())"""
COPIES = """a + b; a + n; a.copy(); a.flatten(); a[a > n]; a[[0, -1]]; np.array(a); np.sort(a); np.clip(a, 3, 50)
copy.deepcopy(a); np.where(a > n, a, b); np.roll(a, 1); np.int32(a.sum()); np.int32(n in a); np.zeros_like(a)
np.random.default_rng(n).permutation(a)"""
WRITES = """a += b; a += b; a += n; a[...] = b; a[i] = n; a[i] += n; a[i] = b[i]; a[1:] = a[:-1]; a[::-1] = a; a += a[0]
a[a > n] = n; a[a > n] += 1; a[b > n] = b[b > n]; a[[0, -1]] = a[[-1, 0]]; a.fill(n); a.sort(); a.put([0], n)
np.add(a, b, out=b); np.add(a, n, a); np.add.at(a, [0, 0], 1); np.divmod(b, 7, out=(a, None)); np.copyto(a, b)
np.copyto(dst=a, src=b, where=b > n); np.clip(a, 3, 50, a); np.clip(b, 3, 50, out=a); b.clip(3, 50, a)
np.cumsum(b, 0, None, a); b.cumsum(0, out=a); np.put(a, [0], n); np.putmask(a, b > n, n); np.place(a, b > n, [n])
np.fill_diagonal(a, n); np.round(b, -1, a); np.take(b, range(len(b)), 0, a); np.concatenate([b + 1], 0, a)
np.sum([b, b], 0, None, a); np.nan_to_num(a, copy=False); launch(a); launch(a); through_host(a); running_sum(a)"""
STEPS = [[step.strip() for step in text.replace("\n", ";").split(";")] for text in (VIEWS, COPIES, WRITES)]


def random_index(rng, shape):
    def entry(length):
        ends = [rng.choice([None, rng.randint(-length, length)]) for _ in range(2)]
        return rng.choice([rng.randrange(max(length, 1)), slice(*ends), slice(*ends, rng.choice([2, 3, -1, -2]))])

    entries = [entry(length) for length in shape[: rng.randint(0, len(shape))]]
    return (*entries, *rng.choice([(), (), (...,), (None,)]))


def through_host(a):
    if not isinstance(a, ClArray):
        a += 1
        return
    with a.host() as opened:
        opened += 1


def running_sum(a):
    for index, each in enumerate(a):
        if index + 1 < len(a):
            a[index + 1] += each


def take_step(step, names):
    """The step's result, or the error that it raised."""
    try:
        return exec(step, globals(), names) if step in STEPS[2] else eval(step, globals(), names)
    except (ValueError, TypeError, IndexError, BindingError) as error:
        return error


def is_numpys_own_slip(step, a):
    """NumPy forgets to refuse these writes to a read-only array, and reads beyond an empty one."""
    if step.startswith(("np.add.at", "np.copyto")):
        return not a.flags.writeable
    return step.startswith("np.einsum") and not a.size


def play(seed, increment):
    def launch(a):
        if isinstance(a, ClArray) and a.size:
            increment.over(a.size, guard="never")(a)
        else:
            a += 1

    rng, start = random.Random(seed), np.arange(24, dtype=np.int32)
    pairs = [(each.copy(), to_device(each)) for each in (start.reshape(4, 6), start[:16].reshape(4, 4), start)]
    story = [f"seed {seed}"]
    for _ in range(25):
        step, one = rng.choice(rng.choices(STEPS, (4, 1, 5))[0]), rng.choice(pairs[-5:] + pairs[:1])
        other = rng.choice([pair for pair in pairs if pair[0].shape == one[0].shape])
        names = {"i": random_index(rng, one[0].shape), "n": rng.randrange(30), "launch": launch}
        if is_numpys_own_slip(step, one[0]):
            continue
        story.append(f"{step}  with i={names['i']}, n={names['n']}, a={one[0].shape} {one[0].strides} {one[1]!r:.20}")
        expected, got = (take_step(step, names | {"a": a, "b": b}) for a, b in zip(one, other, strict=True))
        assert isinstance(got, Exception) == isinstance(expected, Exception), "\n".join([*story, repr(got)])
        if isinstance(expected, np.ndarray | np.generic):
            np.testing.assert_array_equal(np.array(got), expected, "\n".join(story), strict=True)
        if isinstance(expected, np.ndarray):
            # A new DeviceArray is always in C order, and the order decides whether a later `reshape` is a view.
            is_new = not any(np.may_share_memory(expected, earlier) for earlier, _ in pairs)
            pairs.append((expected.copy(), to_device(got) if got.ndim else got) if is_new else (expected, got))
        for expected, got in rng.sample(pairs, rng.randint(0, 1)):  # reading all would bring all to the host
            np.testing.assert_array_equal(np.array(got), expected, "\n".join(story), strict=True)
    for expected, got in rng.sample(pairs, len(pairs)):
        np.testing.assert_array_equal(np.array(got), expected, "\n".join(story), strict=True)


def test_random_programs_of_views_and_writes(device):
    increment = kernel("__global int *x", "x[i] += 1;")
    for seed in range(60 * SEEDS):
        play(seed, increment)


def test_views_follow_their_array_in_a_notebook(notebook):
    cell = """
m, x = clmagic.DeviceArray.zeros((1, 2)), clmagic.to_device(np.arange(4))
t, s = m.T, x[::2]
m += 5
x += 1
before = str(t)
m.get()
np.copyto(dst=x[2:], src=x[:2] * 10)
np.clip(x, 0, 15, x)
"""
    assert not notebook.run(cell).error
    assert notebook.value("before == str(t) == str(np.full((2, 1), 5.0))") == "True"
    assert notebook.value("s, x") == "[ 1 10] [ 1  2 10 15]"
    assert "rng.permutation(m)" in notebook.run("np.random.default_rng(3).shuffle(x.reshape(4, 1))").error
    assert notebook.value("x") == "[ 1  2 10 15]"


def test_strided_views_as_arguments_of_a_repeated_launch(device, guard):
    add = kernel("__global const int *a, __global int *b, __global int *c", "b[i] += a[i]; c[i] += i;").over(4)
    a = np.arange(12, dtype=np.int32).reshape(3, 4)
    m = to_device(a)
    for _ in range(4):
        add(m[0, ::-1], m[1:, ::2], m[1:, 1::2].T)
        m += 1
        a[1:, ::2] += a[0, ::-1].reshape(2, 2)
        a[1:, 1::2].T[...] += np.arange(4).reshape(2, 2)
        a += 1
    assert m.tolist() == a.tolist()
    with pytest.raises(BindingError, match="overlap"):
        add(m[0], m[:2, ::2], m[2])


KINDS = {"device": to_device, "fast": lambda a: ClArray(a, fast=True), "shared": ClArray}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shuffle", [np.random.default_rng(1).shuffle, np.random.RandomState(1).shuffle])
def test_shuffling_loses_no_row(kind, shuffle):
    for a in (np.arange(9), np.arange(18).reshape(9, 2), np.arange(18).view("i8, i8")):
        x = KINDS[kind](a.copy())
        if (kind == "device" and a.ndim == 2) or (kind == "shared" and a.nbytes > 72):
            with pytest.raises(BindingError, match=r"rng\.permutation"):
                shuffle(x)
            assert x.tolist() == a.tolist()
            x[:] = np.random.default_rng(1).permutation(x)
        else:
            shuffle(x)
        assert x.tolist() != a.tolist() == sorted(x.tolist())


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_assigning_one_row_to_another_is_no_swap(make):
    def assign(m):
        best = m[2]
        if m[0].sum() < best.sum():
            m[0] = best
        m[1] += m[0]
        m[2] = m[1]
        m[0], m[1] = m[1].copy(), m[0].copy()
        return m.tolist()

    assert assign(make(np.arange(6).reshape(3, 2))) == assign(np.arange(6).reshape(3, 2))


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_functions_that_write_into_an_argument(make):
    def write(x):
        assert np.shape(np.nan_to_num(x, copy=False)) == (4,)
        np.clip(x, 0, 2, x)
        np.copyto(dst=x, src=x + 1)
        np.dot(np.eye(4)[::-1], x.astype(float), x)
        return x.tolist()

    assert write(make(np.array([np.nan, -1, 1, 5]))) == write(np.array([np.nan, -1, 1, 5])) == [3, 2, 1, 1]


def test_a_function_that_only_reads_leaves_the_devices_copy_current(device):
    x = to_device(np.arange(4))
    assert (np.argmax(x), x.T.tolist()) == (3, [0, 1, 2, 3])
    assert repr(x).endswith("on the host and the device>")


@pytest.mark.parametrize("kind", ["device", "fast"])
def test_a_copy_on_the_host_keeps_its_values(device, kind):
    x, increment = KINDS[kind](np.zeros((2, 2), np.int32)), kernel("__global int *x", "x[i] += 1;").over(4)
    copies = [np.asarray(x), np.ascontiguousarray(x)]
    if kind == "fast":
        copies += [x.T, x.reshape(4), x.ravel(), np.flip(x), np.split(x, 2)[0], next(iter(x)), x[:, 0]]
    increment(x)
    assert x.get().all()
    for each in copies:
        assert not each.any()
        with pytest.raises(ValueError, match="read-only"):
            each[...] = 7


def test_fields_and_parts_of_complex_numbers_are_views(device):
    def change(records, numbers):
        field, real, imaginary = records["f1"], numbers.real, numbers.imag
        records[1:] = records[:1]
        field += 1
        numbers *= 2
        imaginary[0] = 7
        return [each.tolist() for each in (records, field, numbers, real)]

    arrays = np.arange(6).view("i8, i8"), np.array([1 + 2j, 3 + 4j])
    assert change(*map(to_device, arrays)) == change(*arrays)


def test_a_strided_view_is_stored_as_an_array_of_its_own():
    m = to_device(np.arange(6).reshape(2, 3))
    twin = pickle.loads(pickle.dumps(m.T))
    assert (type(twin), twin.tolist()) == (DeviceArray, [[0, 3], [1, 4], [2, 5]])
    assert type(copy.copy(m.T)) is type(m.T.copy()) is type(m.T + 1) is DeviceArray
    for use in (m.T.to_pyopencl, lambda: m.T.resize(1), m.T.release):
        with pytest.raises(BindingError, match="DeviceArray"):
            use()
    view = m.T
    m.release()
    with pytest.raises(BindingError, match="released"):
        view.get()


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_powers_have_numpys_dtypes(make):
    for code in "?bBifF":
        for exponent in (0, 1, 2, 3, 0.5, 2.0, True, np.int8(2), np.float32(2)):
            a = np.ones(2, code)
            assert operator.pow(make(a), exponent).dtype == (a**exponent).dtype, (code, exponent)
