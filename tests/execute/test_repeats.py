"""A repeated launch skips binding. It must still give the right values, whatever happens between the calls."""

import itertools
import random
import weakref

import numpy as np
import pytest
from support import kernel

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
]


@pytest.mark.parametrize("seed", range(10))
def test_repeats_compute_what_numpy_does(device, seed):
    chance, launch = random.Random(seed), clmagic.build(SOURCE).kernels["mix_in"].over(SIZE)
    kinds = [chance.choice(KINDS), chance.choice(KINDS), KINDS[seed % len(KINDS)]]
    a, b, c = model = np.random.default_rng(seed).integers(0, 1000, (3, SIZE), np.uint32)
    arrays = [kind(row.copy()) for kind, row in zip(kinds, model, strict=True)]
    for turn in range(60):
        launch(*arrays, turn)
        c[:] = c * 3 + a + turn * b
        which = chance.randrange(3)
        if (event := chance.random()) < 0.2:
            arrays[which][turn] = model[which][turn] = turn
        elif event < 0.3:
            arrays[which] = chance.choice(KINDS)(model[which].copy())
        if turn % 5 == 4:
            assert [np.asarray(each).tolist() for each in arrays] == model.tolist()


@pytest.mark.parametrize(("copy_in", "copy_out"), [*itertools.product([True, False], repeat=2)])
def test_a_repeat_heeds_flags_that_changed_since_the_call_before(device, copy_in, copy_out):
    launch = kernel("__global int *x, __global int *seen", "seen[i] = x[i]++;").over(1)
    x, seen = ClArray(np.zeros(1, np.int32)), np.zeros(1, np.int32)
    for _ in range(4):
        launch(x, seen)
    x.copy_in, x.copy_out, x[0] = copy_in, copy_out, 100
    launch(x, seen)
    assert seen[0] == (100 if copy_in else 4)
    assert x[0] == (seen[0] + 1 if copy_out else 100)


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
