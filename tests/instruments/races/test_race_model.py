"""Random programs of accesses, which one kernel interprets, against the definition of a race."""

import itertools
import re

import numpy as np
import pytest

import clmagic

ITEMS, GROUP, PHASES, TURNS, CELLS = 128, 64, 3, 2, 3
NOTHING, READ, WRITE, ATOMIC = range(4)
SOURCE = """__kernel void play(__global const int4 *moves, __global int *all, __global int *sums) {
    __local int own[3]; int i = get_global_id(0), sum = 0;
    if (get_local_id(0) < 3) own[get_local_id(0)] = 0;
    for (int turn = 0; turn < 6; turn++) {
        if (turn % 2 == 0) barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        int4 m = moves[6 * i + turn];
        if (m.x == 1) sum += m.w ? own[m.y] : all[m.y];
        if (m.x == 2) { if (m.w) own[m.y] = m.z; else all[m.y] = m.z; }
        if (m.x == 3) { if (m.w) atomic_inc(own + m.y); else atomic_inc(all + m.y); }
    }
    sums[i] = sum;
}"""
FIRST_LINE = 6  # plus a kind, gives its line


def conflicts(moves):
    """Each pair of accesses that nothing orders, as (is local, sides), and whether they write one value."""
    made = [(item, turn // TURNS, *moves[item, turn].tolist()) for item, turn in np.argwhere(moves[..., 0]).tolist()]
    for (i, phase, kind, cell, value, local), (j, *other) in itertools.combinations(made, 2):
        together = i // GROUP == j // GROUP
        is_unordered = phase == other[0] if together else not local
        if i != j and (cell, local) == (other[2], other[4]) and is_unordered and (kind != other[1] or kind == WRITE):
            yield (local, frozenset([(i, kind), (j, other[1])])), kind == other[1] and value == other[3]


def test_every_verdict_and_every_pair_named_is_right(device):
    launch, rng = clmagic.build(SOURCE).kernels["play"].over(ITEMS, local=GROUP, check=True), np.random.default_rng(0)
    verdicts = []
    for _ in range(300):
        moves, count = np.zeros((ITEMS, PHASES * TURNS, 4), np.int32), rng.integers(2, 8)
        items = rng.choice([0, 1, 40, 64, 127][: rng.integers(2, 6)], count)
        kinds = rng.choice([READ, WRITE, ATOMIC], count, p=rng.dirichlet([1, 1, 1]))
        made = [kinds, rng.integers(rng.integers(1, CELLS + 1), size=count), rng.permutation(9)[:count], 0 * kinds]
        made[2] *= rng.integers(2)
        made[3] += rng.integers(2)
        moves[items, rng.integers(PHASES * TURNS, size=count)] = np.transpose(made)
        pairs = list(conflicts(moves))
        arguments = moves, np.zeros(CELLS, np.int32), np.zeros(ITEMS, np.int32)
        verdicts.append("race" if not all(equal for _, equal in pairs) else "warning" if pairs else "pass")
        if verdicts[-1] != "race":
            assert bool(launch(*arguments).notes) == bool(pairs)
            continue
        with pytest.raises(clmagic.KernelFault) as caught:
            launch(*arguments)
        marks = caught.value.diagnostics
        for error, after in zip(marks, [*marks[1:], marks[0]], strict=True):
            if error.severity == "error":
                one, other = map(int, re.search(r"work-items (\d+) and (\d+)", error.message).groups())
                earlier = after if after.severity == "note" else error
                sides = frozenset([(one, earlier.line - FIRST_LINE), (other, error.line - FIRST_LINE)])
                assert ("`own`" in error.message, sides) in dict(pairs)
    assert min(map(verdicts.count, ("race", "warning", "pass"))) > 10


LEFT_OVER = """__kernel void k(__global int *x, __global int *seen, int t) {
    int i = get_global_id(0);
    if (t == 1 && i == 0) seen[0] = *x;
    for (int j = 0; i == 64 && j < 9999; j++) seen[1] = seen[1] * 3 + j;  // so that the read comes first
    if (t == 1 && i == 64) *x = 1;
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (t == 0 && i == 104) *x = 2;
    if (t == 1 && i == 65) *x = 3;
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (t == 0 && i == 104) seen[2] = *x;
}"""


@pytest.mark.parametrize("in_one_launch", [False, True])
def test_an_access_of_an_earlier_kernel_is_never_named(device, in_one_launch):
    k, arrays = clmagic.build(LEFT_OVER).kernels["k"], (np.zeros(1, np.int32), np.zeros(3, np.int32))
    k.over(ITEMS, local=GROUP, check=True)(*arrays, 0)
    steps = {"repeat": 2, "counter": "t"} if in_one_launch else {"counter": ("t", 1)}
    with pytest.raises(clmagic.KernelFault) as caught:
        k.over(ITEMS, local=GROUP, check=True, **steps)(*arrays)
    lines = {mark.line for mark in caught.value.diagnostics}
    assert {3, 5} <= lines <= {3, 5, 8}


CROWD = """__kernel void k(__global int *cells, __global int *seen, int odd_one) {
    int i = get_global_id(0), cell = i % 64, sum = 0;
    atomic_inc(cells + cell);
    cells[64 + cell] = cell + (i == odd_one);
    __global int *own = cells + 128 + get_group_id(0);
    for (int turn = 0; turn < 5; turn++) {
        if (get_local_id(0) == turn) *own = turn;
        barrier(CLK_GLOBAL_MEM_FENCE);
        if (turn != 2) sum += *own;
        barrier(CLK_GLOBAL_MEM_FENCE);
    }
    seen[i] = sum;
}"""


def test_groups_that_crowd_on_a_few_elements_at_once(device):
    """Equal writes, atomics and ordered accesses stay no error under contention, and one other value is still found."""
    items = 1 << 14
    launch = clmagic.build(CROWD).kernels["k"].over(items, local=GROUP, check=True)
    for odd_one in range(0, items, 1111):
        cells, seen = np.zeros(128 + items // GROUP, np.int32), np.zeros(items, np.int32)
        with pytest.raises(clmagic.KernelFault, match=rf"race on `cells\[{64 + odd_one % 64}\]`") as caught:
            launch(cells, seen, odd_one)
        assert {mark.line for mark in caught.value.diagnostics} == {4}
        (note,) = launch(cells, seen, -1).notes
        assert "write the same value" in note and (seen == 8).all() and (cells[:64] == items // 64).all()
