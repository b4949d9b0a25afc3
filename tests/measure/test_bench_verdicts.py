"""Each remark under a benchmark, for times and ceilings on both sides of its threshold."""

import dataclasses

import numpy as np
import pytest
from support import kernel

import clmagic
from clmagic.measure.ceilings import Ceilings

REMARKS = ("roof is memory", "roof is arithmetic", "vary widely", "main memory", "` ceiling")


@pytest.fixture(scope="module")
def measured():
    return kernel("__global float *x", "x[i] *= 2;").over(64).bench(np.ones(64, "f4"), budget=0.01)


def with_figures(measured, samples, flops, nbytes):
    """The ceilings are 100 bytes and 400 FLOP a second, so the roofs meet at 4 FLOP a byte."""
    return dataclasses.replace(
        measured, samples=samples, flops=flops, bytes=nbytes, ceilings=Ceilings(100, 400, "float")
    )


@pytest.mark.parametrize(
    ("samples", "flops", "nbytes", "expected"),
    [
        ((1, 1, 1), 39, 10, ["roof is memory"]),
        ((1, 1, 1), 41, 10, ["roof is arithmetic"]),
        ((1, 1, 1), 400, None, []),
        ((1, 1, 1), 440, None, ["` ceiling"]),
        ((1, 1, 1), None, 100, []),
        ((1, 1, 1), None, 110, ["main memory"]),
        ((0.5, 1, 1.5), None, None, ["vary widely"]),
        ((0.9, 1, 1.1), None, None, []),
    ],
)
def test_a_remark_is_made_only_past_its_threshold(measured, samples, flops, nbytes, expected):
    words = repr(with_figures(measured, samples, flops, nbytes))
    assert [each for each in REMARKS if each in words] == expected


@pytest.mark.parametrize(("flops", "nbytes", "share"), [(50, 50, "50% of its roof"), (100, 10, "25% of its roof")])
def test_the_roofline_holds_a_kernel_against_the_lower_roof(measured, flops, nbytes, share):
    point = clmagic.plot(with_figures(measured, (1, 1, 1), flops, nbytes)).axes[0].lines[-1]
    assert point.get_label().endswith(share)
