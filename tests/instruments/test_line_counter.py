"""The example instrument, alone and sharing a build. All that it gets from the runner is tested through it."""

import numpy as np
import pytest
from line_counter import LineCounter, count_lines
from support import kernel

import clmagic
from clmagic.api.launch import bind_arguments
from clmagic.instruments import runner
from clmagic.instruments.equipping import equip
from clmagic.instruments.races.instrument import RaceChecker
from clmagic.instruments.trace.instrument import AccessCounter

SOURCE = """int steps(int n) {
    int count = 0;
    for (; n > 1; count++)
        n = n % 2 ? 3 * n + 1 : n / 2;
    return count;
}
__kernel void longest(__global const int *x, __global int *best) {
    __local int found[8];
    int own = get_local_id(0);
    found[own] = steps(x[get_global_id(0)]);
    for (int reach = 4; reach; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own >= reach)
            continue;
        found[own] = max(found[own], found[own + reach]);
    }
    if (own == 0)
        best[get_group_id(0)] = found[0];
}"""
STEPS = [0, 1, 7, 2, 5, 8, 16, 3, 19, 6, 14, 9, 9, 17, 17, 4]  # of the Collatz sequences from 1 to 16
COUNTS = {
    2: 16,
    3: 16,
    4: sum(STEPS),
    5: 16,
    8: 16,
    9: 16,
    10: 16,
    11: 16,
    12: 48,
    13: 48,
    14: 34,
    15: 14,
    17: 16,
    18: 2,
}


def bound(launch, *arguments):
    return bind_arguments(launch, arguments, {})


def run(binding, instruments, **options):
    launch = equip(binding.plan, binding.sessions[0].device, instruments)
    return runner.run(launch, binding.operands(), binding.sessions, **options)


@pytest.fixture
def longest():
    return lambda best, **options: bound(
        clmagic.build(SOURCE).kernels["longest"].over(16, local=8, **options), np.arange(1, 17, dtype=np.int32), best
    )


def test_it_counts_each_line_and_changes_no_array(device, longest):
    best = np.zeros(2, np.int32)
    assert count_lines(longest(best)) == COUNTS
    assert count_lines(longest(best, repeat=3)) == {line: 3 * count for line, count in COUNTS.items()}
    assert not best.any()


@pytest.mark.parametrize("in_worker", [False, True])
def test_it_shares_a_build_with_the_checker_and_the_tracer(device, longest, in_worker):
    best = np.zeros(2, np.int32)
    outcome = run(longest(best, repeat=2), [RaceChecker(), LineCounter(), AccessCounter()], in_worker=in_worker)
    notes, lines, ((_, columns),) = outcome.readings
    assert (notes, lines) == ([], {line: 2 * count for line, count in COUNTS.items()})
    assert columns[:4].sum(axis=1).tolist() == [32, 4, 60, 60]  # global reads and writes, and then local ones
    assert best.tolist() == [16, 19] and outcome.isolated == in_worker


def test_the_checker_still_finds_a_race_in_a_shared_build(device):
    x = np.zeros(64, np.int32)
    with pytest.raises(clmagic.KernelFault, match="The checker found 1 problem in `k`. No array was changed"):
        run(bound(kernel("__global int *x", "x[0] = i + 1;").over(64), x), [LineCounter(), RaceChecker()])
    assert not x.any()


def test_it_counts_the_same_where_the_checker_turns_barriers_into_meetings(device):
    body = "\nfor (int j = 0; j < x[i]; j++) {\nbarrier(CLK_LOCAL_MEM_FENCE);\nif (j)\ncontinue;\ny[i] = j;\n}"
    launch = kernel("__global const int *x, __global int *y", body).over(8, local=8)
    binding = bound(launch, np.full(8, 3, np.int32), np.ones(8, np.int32))
    assert equip(binding.plan, binding.sessions[0].device, [RaceChecker()]).fitted[0].builds[0].table.points
    assert run(binding, [RaceChecker(), LineCounter()]).readings[1] == {2: 8, 3: 8, 4: 24, 5: 24, 6: 16, 7: 8}


def test_its_launches_are_checked_and_can_be_stopped(device):
    x = np.zeros(4, np.int32)
    with pytest.raises(clmagic.KernelFault, match=r"wrote `x\[4\]`"):
        count_lines(bound(kernel("__global int *x", "x[i + 1] = 1;").over(4), x))
    with pytest.raises(clmagic.KernelFault, match="timeout of 0.2 s"):
        count_lines(bound(kernel("volatile __global int *x", "while (!x[0]) x[1] = 1;").over(1, timeout=0.2), x))
    assert not x.any()


def test_a_kernel_that_could_crash_is_counted_in_a_worker():
    launch = kernel("__global int *x", "\nif (x[0]) __builtin_trap();").over(4)
    assert count_lines(bound(launch, np.zeros(1, np.int32))) == {2: 4, 3: 4}
    with pytest.raises(clmagic.KernelFault, match="crashed"):
        count_lines(bound(launch, np.ones(1, np.int32)))


def test_a_kernel_with_no_statement_needs_an_empty_buffer(device):
    assert count_lines(bound(clmagic.build("__kernel void idle() {}").kernels["idle"].over(4))) == {}
