import numpy as np
import pytest

import clmagic
from clmagic import MismatchError, expect
from clmagic.lab.expect import compare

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
        MismatchError, match="40 of 600.*\nThe first, at \\[0, 0\\].*\n.*on the border. They are all 0"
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


SQUARE, ROW = VALUES[:, :20], VALUES.ravel()


def with_zeros(values, *places):
    values = values.copy()
    for place in places:
        values[place] = 0
    return values


LOOKS = {
    "transposed": [(SQUARE.T, SQUARE), (VALUES.T, VALUES), (VALUES.T.reshape(20, 30), VALUES)],
    "[i] holds what was expected at [i - 1]": [(np.roll(ROW, 1), ROW), (np.arange(9) - 1, np.arange(9))],
    "[i] holds what was expected at [i + 1]": [(np.append(ROW[1:], 0), ROW)],
    "[y, x] holds what was expected at [y - 1, x]": [(np.roll(VALUES, 1, 0), VALUES)],
    "[y, x] holds what was expected at [y + 1, x + 1]": [(np.roll(VALUES, (-1, -1), (0, 1)), VALUES)],
    "border": [(np.pad(VALUES[2:-2, 2:-2], 2), VALUES), (with_zeros(ROW, 0, -1), ROW)],
    "lie in [576:600]": [(with_zeros(ROW, np.s_[576:]), ROW)],
    "lie outside [0:16, 0:24]": [(with_zeros(VALUES, np.s_[16:], np.s_[:, 24:]), VALUES)],
    "constant factor: 0.5 times": [(VALUES / 2, VALUES), (np.full(8, 3), 6)],
    "constant factor: -1 times": [(-ROW.astype("f4"), ROW)],
    "3 too high": [(VALUES + 3, VALUES)],
    "They are all 7": [(np.full_like(VALUES, 7), VALUES)],
}


@pytest.mark.parametrize(("look", "actual", "expected"), [(look, *pair) for look in LOOKS for pair in LOOKS[look]])
def test_a_mismatch_says_what_it_looks_like_and_nothing_else(look, actual, expected):
    with pytest.raises(MismatchError) as caught:
        expect(actual, expected)
    assert [each for each in LOOKS if each in str(caught.value)] == [look]


@pytest.mark.parametrize("shape", [(50,), (12, 12), (6, 9, 4)])
@pytest.mark.parametrize("dtype", ["f4", "c16", "u1", "?"])
def test_noise_looks_like_nothing(shape, dtype):
    rng = np.random.default_rng(1)
    for _ in range(20):
        actual, expected = rng.integers(0, 2 if dtype == "?" else 200, (2, *shape)).astype(dtype)
        with pytest.raises(MismatchError) as caught:
            expect(actual, expected)
        assert not [each for each in (*LOOKS, "shifted", "constant") if each in str(caught.value)]


def nudged(values):
    """One element in the middle no longer fits the pattern."""
    values = values.copy()
    values[tuple(size // 2 for size in values.shape)] += 50
    return values


@pytest.mark.parametrize(("look", "actual", "expected"), [(look, *pair) for look in LOOKS for pair in LOOKS[look]])
def test_a_likeness_that_one_element_breaks_is_not_claimed(look, actual, expected):
    with pytest.raises(MismatchError) as caught:
        expect(nudged(actual), expected)
    assert look not in str(caught.value)


def test_a_shifted_ramp_gets_both_of_its_likenesses():
    with pytest.raises(MismatchError, match="shifted by one.* This fits too: .* 1 too high"):
        expect(np.arange(9) + 1, np.arange(9))


@pytest.mark.parametrize(
    ("start", "body", "expected", "said"),
    [
        ("np.ones(64, 'f4')", "x[i] *= 1/2;", "0.5", "They are all 0."),
        ("np.ones(64, 'f4')", "x[i] = 1/3 * x[i];", "1/3", "They are all 0."),
        ("np.linspace(0.1, 0.9, 64, dtype='f4')", "int t = x[i]; x[i] = t;", "x.copy()", "They are all 0."),
        (
            "np.float32(np.arange(64) ** 2)",
            "if (i < 32) x[i] = x[63 - i];",
            "x[::-1].copy()",
            "All of them lie in [32:64].",
        ),
    ],
)
def test_in_a_notebook_a_mismatch_names_no_cause(notebook, start, body, expected, said):
    notebook.run(f"x = {start}; want = {expected}")
    source = f"__kernel void k(__global float *x) {{ int i = get_global_id(0); {body} }}"
    error = notebook.run(f"%%cl -g 64 -l 64 --expect x=want --rtol 0 --atol 0.001\n{source}").error
    assert error.startswith("MismatchError") and error.split("\n")[2] == said


@pytest.mark.parametrize(("given", "is_said"), [(ROW, True), (nudged(ROW), False)])
def test_a_result_is_called_the_input_only_if_it_is(given, is_said):
    with pytest.raises(MismatchError) as caught:
        compare(ROW, ROW**2, [("x", given)], None, None, "The result")
    assert ("the input unchanged: what `x` held" in str(caught.value)) == is_said


def test_in_a_notebook_a_reversal_in_one_group_is_not_blamed_on_a_last_group(notebook):
    notebook.run("x = np.float32(np.arange(64) ** 2); want = x[::-1].copy()")
    source = "__kernel void k(volatile __global float *x) { int i = get_global_id(0); x[i] = x[63 - i]; }"
    error = notebook.run(f"%%cl -g 64 -l 64 --expect x=want\n{source}").error
    assert error.startswith("MismatchError") and "group" not in error


def test_a_mismatch_keeps_the_cells_trace(notebook):
    cell = "%%cl -g 32 -l 32 -o y[256] --trace --expect y=1\n"
    shown = notebook.run(cell + "__kernel void k(__global float *y) { y[8 * get_global_id(0)] = 1; }")
    assert shown.error.startswith("MismatchError") and "32 sectors a request" in shown.text
