import numpy as np
import pytest

import clmagic
from clmagic import MismatchError, expect

VALUES = np.random.default_rng(0).normal(size=(20, 30))


@pytest.mark.parametrize(
    ("dtype", "fine", "wrong"), [("f2", 2e-3, 1e-1), ("f4", 1e-5, 1e-3), ("f8", 1e-12, 1e-7), ("c8", 1e-5, 1e-3)]
)
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_tolerances_suit_the_dtype_at_any_scale(dtype, fine, wrong, scale):
    expected = VALUES * scale
    expect((expected + fine * scale).astype(dtype), expected)
    with pytest.raises(MismatchError):
        expect((expected + wrong * scale).astype(dtype), expected)


def test_integers_must_be_equal_unless_a_tolerance_is_given():
    big = np.array([2**60, 100_000])
    for expected in (big + np.array([1, 0]), big.astype("f4") + np.float32([0, 1])):
        with pytest.raises(MismatchError, match="1 of 2"):
            expect(big, expected)
    expect(np.uint8([0, 255]), np.uint8([1, 254]), atol=1)


def test_nan_matches_only_nan_and_infinity_only_itself():
    special = np.array([np.nan, np.inf, 1.0])
    expect(special, special)
    with pytest.raises(MismatchError, match="3 of 3") as caught:
        expect(np.array([np.inf, -np.inf, np.nan]), special)
    assert "1 of them is NaN" in str(caught.value)


def test_the_message_says_where():
    actual = VALUES.copy()
    actual[:, [0, -1]] = 0
    with pytest.raises(
        MismatchError, match="40 of 600.*\nThe first, at \\[0, 0\\].*\n.*on the border. They are 0"
    ) as caught:
        expect(actual, VALUES)
    assert np.array_equal(caught.value.mask, actual == 0)
    with pytest.raises(MismatchError, match="lie in \\[960:1000\\]"):
        expect(np.arange(1000) < 960, True)


def test_shapes_are_never_broadcast():
    for actual, words in ((VALUES.T, "axes are reversed"), (VALUES[:1], "shape \\(1, 30\\)"), (VALUES[:0], "shape")):
        with pytest.raises(MismatchError, match=words):
            expect(actual, VALUES)


def test_scalars_structs_and_clarrays():
    expect(clmagic.ClArray(np.ones(1, "f4"), fast=True), 1)
    with pytest.raises(MismatchError, match="but 2 was expected"):
        expect(1.0, 2)
    records = np.zeros(3, [("n", "i4"), ("v", "f4", 2)])
    other = records.copy()
    other["v"][1, 1] = 1
    with pytest.raises(MismatchError, match="1 of 3"):
        expect(records, other)
    with pytest.raises(MismatchError, match="cannot be compared"):
        expect(records, None)
    with pytest.raises(clmagic.LaunchError, match="at least 0"):
        expect(1, 1, rtol=-1)
