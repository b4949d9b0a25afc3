"""A repeated launch on small arrays does what a first launch would, whatever happens between the calls."""

import random
import weakref

import numpy as np
import pytest

import clmagic
from clmagic import ClArray, DeviceArray

SIZE = 96
SOURCE = """__kernel void mix_in(__global const uint *a, __global const uint *b, __global uint *c, uint k) {
    int i = get_global_id(0);
    c[i] = c[i] * 3 + a[i] + k * b[i];
}"""
KINDS = [
    np.array,
    lambda values: np.concatenate([values[:1], values])[1:],  # at an odd address
    DeviceArray,
    lambda values: ClArray(values.copy(), fast=True),
    lambda values: ClArray(values.copy()),
    lambda values: ClArray(values.copy(), copy_in=False),
    lambda values: ClArray(values.copy(), copy_out=False),
    lambda values: ClArray(values.copy(), copy_in=False, copy_out=False),
]


def disturb(array, event, number):
    if event == "write":
        array[number % SIZE] = number
    elif type(array) is ClArray and event in ("copy_in", "copy_out"):
        setattr(array, event, not getattr(array, event))
    elif type(array) is ClArray:
        getattr(array, event)()


@pytest.mark.parametrize("seed", range(12))
def test_repeats_move_and_compute_what_first_launches_do(device, seed):
    chance, kernel = random.Random(seed), clmagic.build(SOURCE).kernels["mix_in"]
    kinds = [chance.choice(KINDS[:2]), chance.choice(KINDS), KINDS[seed % len(KINDS)]]
    values = np.random.default_rng(seed).integers(0, 1000, (3, SIZE), np.uint32)
    ours, twins = [[kind(row) for kind, row in zip(kinds, values, strict=True)] for _ in range(2)]
    launch = kernel.over(SIZE)
    for turn in range(60):
        again, first = launch(*ours, turn), kernel.over(SIZE)(*twins, turn)
        assert (again.bytes_in, again.bytes_out) == (first.bytes_in, first.bytes_out)
        if chance.random() < 0.25:
            which, event = chance.randrange(3), chance.choice(["write", "copy_in", "copy_out", "upload", "download"])
            for arrays in (ours, twins):
                disturb(arrays[which], event, turn)
        if turn % 5 == 4:
            assert [np.asarray(each).tolist() for each in ours] == [np.asarray(each).tolist() for each in twins]


def test_the_history_keeps_no_array_of_a_repeat(device):
    launch = clmagic.build(SOURCE).kernels["mix_in"].over(SIZE)
    for _ in range(5):
        arrays = [np.ones(SIZE, np.uint32) for _ in range(3)]
        run = launch(*arrays, 2)
    assert arrays[2].tolist() == [6] * SIZE
    references = [weakref.ref(each) for each in arrays]
    del arrays
    assert [each() for each in references] == [None] * 3
    assert run.wall >= run.kernel > 0  # last, since reading a time lets go of the events
