"""DeviceArray's results, held against NumPy's.

Each formula is a build, so a run takes a seeded sample of the operations. CLMAGIC_ALL_OPERATIONS=1 takes them all.
"""

import itertools
import operator
import os
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from clmagic import DeviceArray, to_device
from clmagic.arithmetic import formulas

DTYPES = [np.dtype(code) for code in "?bBhHiIqQfd"]
UFUNCS = sorted(formulas.UFUNCS, key=lambda ufunc: ufunc.__name__)
EVERYTHING = os.environ.get("CLMAGIC_ALL_OPERATIONS") == "1"
# OpenCL allows these a few units in the last place. All others must be exact.
ROUNDED = {ufunc for ufunc in UFUNCS if ufunc.__name__[:3] in "arc cbr cos exp hyp log pow sin tan"}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def driver(request, fresh_state):
    if request.param == "gpu":
        request.getfixturevalue("gpu")


def hard_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        ends = [np.nan, np.inf, -np.inf, limits.max, limits.min, limits.tiny, -0.0, 0]
        return np.array([*ends, 0.1, -0.3, 0.5, 1, -1, 1.5, 2, 2.5, -2.5, 3, -7, 100.25, 1e9], dtype)
    limits = np.iinfo(dtype)
    ends = [limits.min, limits.min + 1, limits.max - 1, limits.max, limits.bits - 1, limits.bits]
    return np.array([*ends, 0, 1, 2, 3, 7, 100, *([-1, -2, -7] if limits.min else [])], dtype)


def assert_same(result, expected, exact=True):
    assert type(result) is (DeviceArray if isinstance(expected, np.ndarray) else type(expected))
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if exact or expected.dtype.kind != "f":
        np.testing.assert_array_equal(np.asarray(result), expected)
        if expected.dtype.kind == "f":
            zeros = np.atleast_1d(expected) == 0
            np.testing.assert_array_equal(*(np.signbit(np.array(each, ndmin=1))[zeros] for each in (result, expected)))
    else:
        limits = np.finfo(expected.dtype)
        np.testing.assert_allclose(np.asarray(result), expected, rtol=32 * limits.eps, atol=limits.tiny)


def compare(function, *inputs, exact=True):
    """The same result or the same error, when the arrays among the inputs are DeviceArrays."""
    ours = [to_device(each) if isinstance(each, np.ndarray) else each for each in inputs]
    try:
        expected = function(*inputs)
    except (TypeError, ValueError, OverflowError) as error:
        with pytest.raises(next(kind for kind in (TypeError, ValueError, OverflowError) if isinstance(error, kind))):
            function(*ours)
    else:
        assert_same(function(*ours), expected, exact)


def sample(cases, count, always=()):
    cases = list(cases)
    chosen = cases if EVERYTHING else dict.fromkeys([*always, *random.Random(0).sample(cases, count)])
    return [pytest.param(*case, id="-".join(getattr(each, "__name__", str(each)) for each in case)) for case in chosen]


DIVISIONS = [(ufunc, np.dtype(code)) for ufunc in (np.floor_divide, np.remainder) for code in "if"]


@pytest.mark.parametrize(("ufunc", "dtype"), sample(itertools.product(UFUNCS, DTYPES), 14, DIVISIONS))
def test_a_ufunc_on_all_pairs_of_hard_values(driver, ufunc, dtype):
    inputs = [each.ravel() for each in np.meshgrid(*[hard_values(dtype)] * ufunc.nin)]
    if ufunc is np.power and dtype.kind == "i":
        compare(ufunc, *inputs)
        inputs[1] = inputs[1].clip(0)
    compare(ufunc, *inputs, exact=ufunc not in ROUNDED)


def test_every_ufunc_of_floats_at_once(driver):
    """One sum takes in several, so that each is built in every run."""
    a, b = np.linspace(0.1, 0.9, 50, dtype="f"), np.linspace(1.7, 1.1, 50, dtype="f")
    ufuncs = [ufunc for ufunc in UFUNCS if "f" * ufunc.nin in [types.split("->")[0] for types in ufunc.types]]

    def total(a, b):
        parts = [ufunc(*([b] if ufunc is np.arccosh else [a, b][: ufunc.nin])) for ufunc in ufuncs]
        return sum(parts, a)

    compare(total, a, b, exact=False)


@pytest.mark.parametrize(("one", "other"), sample(itertools.combinations(DTYPES, 2), 3, [(DTYPES[1], DTYPES[2])]))
def test_two_dtypes_are_promoted(driver, one, other):
    a, b = (each.ravel() for each in np.meshgrid(hard_values(one), hard_values(other)))
    compare(lambda a, b: np.where(a < b, a + b, b), a, b)


def test_result_dtypes_and_refusals_of_every_operator_and_number():
    """No values are read, so nothing is built."""
    numbers = [True, 3, 2.5, np.int8(3), np.uint64(3), np.float32(3), np.float64(3)]
    names = "add sub mul truediv floordiv mod and_ or_ xor lshift rshift lt eq".split()  # noqa: SIM905
    pairs = {dtype: (np.ones(2, dtype), to_device(np.ones(2, dtype))) for dtype in DTYPES}
    for name, (a, x), (b, y) in itertools.product(
        names, pairs.values(), [*pairs.values(), *zip(numbers, numbers, strict=True)]
    ):
        function = getattr(operator, name)
        for theirs, ours in (((a, b), (x, y)), ((b, a), (y, x))):
            try:
                expected = function(*theirs)
            except TypeError:
                with pytest.raises(TypeError):
                    function(*ours)
            else:
                result = function(*ours)
                assert (type(result), result.dtype) == (DeviceArray, expected.dtype), (name, theirs)


@pytest.mark.parametrize("number", [3, 255, 256, -1, 2**40, 1e60])
def test_a_number_that_the_dtype_cannot_hold(number):
    a = np.array([0, 3, 255], np.uint8)
    for function in (operator.add, operator.lt):
        compare(function, a, number)
    compare(operator.mul, a.astype("f"), number)


@pytest.mark.parametrize(("one", "other"), sample(itertools.permutations(DTYPES, 2), 3, [(DTYPES[9], DTYPES[0])]))
def test_astype(driver, one, other):
    a = hard_values(one)
    if one.kind == "f" and other.kind in "iu":  # NumPy promises nothing beyond the integer's range
        a = a[(a >= np.iinfo(other).min) & (a < np.iinfo(other).max)]
    compare(lambda a: a.astype(other), a)


def test_clip_gives_numpys_zeros_and_dtypes(driver):
    a = hard_values(np.dtype("f"))
    for low, high in [(0, 1), (-1, 0), (-0.0, -0.0), (1, 0), (np.nan, 1), (0, None), (None, 0), (0 * a, 1)]:
        compare(np.clip, a, low, high)
    compare(np.clip, hard_values(np.dtype("b")), 2.5, np.float32(7))


REDUCTIONS = [np.sum, np.min, np.max, np.any, np.all, np.mean]


@pytest.mark.parametrize(
    ("reduction", "dtype"), sample(itertools.product(REDUCTIONS, DTYPES), 3, [(np.sum, DTYPES[1]), (np.max, DTYPES[9])])
)
def test_a_whole_reduction(driver, reduction, dtype):
    rng, hard = np.random.default_rng(0), hard_values(dtype)
    for size in (0, 1, 15, 17, 1025, 8193, 300_001):
        a = rng.integers(1, 100, size).astype(dtype)
        compare(reduction, a, exact=reduction not in (np.sum, np.mean))
        for value in hard if size in (1, 8193) and reduction is not np.mean else ():
            a[-1] = value
            compare(reduction, a, exact=reduction is not np.sum)


def test_long_sums_keep_their_accuracy(device):
    a = np.random.default_rng(0).random((1 << 24) + 5, np.float32)
    x = to_device(a)
    assert x.sum() == pytest.approx(a.sum(dtype=np.float64), rel=1e-6)
    assert x[3:] @ x[:-3] == pytest.approx(a[3:].astype("d") @ a[:-3].astype("d"), rel=1e-6)


@pytest.mark.parametrize("dtype", DTYPES if EVERYTHING else DTYPES[1:2], ids=str)
def test_cumsum(driver, dtype):
    for shape in (0, 1, 1000, (7, 3001)):
        compare(np.cumsum, np.random.default_rng(0).integers(-100, 100, shape).astype(dtype))


def test_a_long_expression_rounds_as_numpy_does(device):
    rng = np.random.default_rng(0)
    for size in (0, 1, 1023, 1024, 8209, 70_001):
        a, b = rng.standard_normal((2, size), np.float32)
        compare(lambda x, y: np.sqrt(abs((x - y / 3) * x + y)) / y**2, a, b)


@pytest.mark.parametrize("shape", [(5,), (3, 1), (1,), (2, 1, 1), (3, 5), (2, 1, 5), (4,)])
def test_broadcasting(shape):
    a = np.arange(30, dtype=np.int32).reshape(2, 3, 5)
    compare(operator.sub, a, np.arange(np.prod(shape), dtype=np.int32).reshape(shape))


STARTS = st.integers(0, 40)
STEPS = st.tuples(st.sampled_from(["put", "add", "fill", "keep", "host", "read"]), STARTS, STARTS, STARTS)


@settings(max_examples=60)
@given(a=arrays(np.int32, 40), steps=st.lists(STEPS, max_size=12))
def test_overlapping_slices_and_kept_results(a, steps):
    def play(x):
        kept = []
        for step, one, other, length in steps:
            length = min(length, 40 - one, 40 - other)
            target, source = slice(one, one + length), slice(other, other + length)
            if step == "put":
                x[target] = x[source]
            elif step == "add":
                x[target] += x[source]
            elif step == "fill":
                x[target].fill(other)
            elif step == "keep":
                kept += [x[target] + x[source], x[source].copy(), x[target]]
            elif step == "host":
                x[one % 40] = other
            else:
                kept.append(np.array(x[source]))
        return [np.array(each).tolist() for each in (x, *kept)]

    assert play(to_device(a)) == play(a.copy())
