"""Loops end when the host says so or after a fault, groups leave together, and later launches do nothing."""

import time

import numpy as np
import pyopencl as cl
import pytest
from rig import Report, Rig, underlined

from clmagic.instruments.bounds import findings
from clmagic.language.rewrite import report

# Each loop runs `n` times, so it ends by itself in the end. It counts in `x[0]`, where the host can see it start.
TEXT = """
#define ID get_local_id(0)
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define KERNEL(name) __kernel void name(volatile __global uint *x, __global uint *y, long n)
uint churn(volatile __global uint *x, long n) {
    for (uint h = 1;;) { x[0] += h; if (--n <= 0) return h; }
}
void pass_round(volatile __global uint *x, __local uint *ring, long n) {
    while (n-- > 0) { if (!ID) x[0]++; uint next = ring[(ID + 1) % 8]; SYNC; ring[ID] = next; SYNC; }
}
KERNEL(alone) {
    switch (y[8]) {
    case 0: while (n--) x[0]++; break;
    case 1: do { x[0]++; } while (--n); break;
    case 2: again: x[0]++; if (--n) goto again; break;
    case 3: churn(x, n); for (long j = 0; j < n; j++) x[1]++; break;
    case 4: for (long i = 0; i < n; i += 8) for (int j = 0; j < (int)(n & 15 | 8); j++) x[j & 1]++, x[j]++; break;
    }
}
KERNEL(together) {
    __local uint ring[8];
    ring[ID] = ID;
    SYNC;
    for (long i = 0; i < n; i++) {
        if (!ID) x[0]++;
        uint next = ring[(ID + 1) % 8];
        SYNC;
        ring[ID] = next;
        SYNC;
    }
    y[ID] = ring[ID];
}
KERNEL(in_helper) {
    __local uint ring[8];
    ring[ID] = ID;
    SYNC;
    pass_round(x, ring, n);
    y[ID] = ring[ID];
}
KERNEL(before_barriers) {
    __local uint ring[8];
    long rounds = 0;
    while (rounds < n) { if (ID == 7) x[0]++; else x[ID + 1]++; rounds++; }
    ring[ID] = ID;
    for (; rounds > 0; rounds--) { SYNC; uint next = ring[(ID + 1) % 8]; SYNC; ring[ID] = next; }
    y[ID] = ring[ID];
}
KERNEL(one_is_late) {
    __local uint ring[8];
    if (ID == 3) for (long i = 0; i < n; i++) x[0]++;
    ring[ID] = ID;
    SYNC;
    y[ID] = ring[7 - ID];
}
KERNEL(many_loops) {
    __local uint ring[8];
    ring[ID] = ID;
    SYNC;
    for (long a = 0; a < n; a++) { if (!ID) x[0]++; SYNC; }
    for (long b = 0; b < n; b++) { for (long j = ID; j < (n & 63); j += 8) ring[ID]++; SYNC; }
    if (ring[0] > 0) { long c = n; do { SYNC; } while (--c > 0); }
    for (int call = 0; call < 2; call++) pass_round(x + 1, ring, n);
    pass_round(x + 2, ring, n), pass_round(x + 3, ring, n), pass_round(x + 4, ring, n);
    y[ID] = ring[ID];
}
__kernel void seek(__global const int *x, __global int *y) {
    int i = get_global_id(0);
    for (uint patience = 1 << 24; x[i] != 1 && patience; patience--) i++;
    y[get_global_id(0)] = i;
}
__kernel void seek_together(__global const int *x, __global int *y) {
    __local int found;
    for (uint i = get_group_id(0); i < 1 << 24; i++) {
        if (ID == 2) found = x[i] == 1;
        SYNC;
        if (found) break;
        SYNC;
    }
    y[get_global_id(0)] = 1;
}
__kernel void bump(__global int *x, int shift) { x[get_global_id(0) + shift]++; }
__kernel void bump_together(__global int *x, int shift) { SYNC; x[get_global_id(0) + shift]++; }
"""
LOOPS = [
    ("alone", 0, "while (n--)"),
    ("alone", 1, "do"),
    ("alone", 2, "goto again"),
    ("alone", 3, "for (uint h = 1;;)"),
    ("together", 0, "for (long i = 0; i < n; i++)"),
    ("in_helper", 0, "while (n-- > 0)"),
    ("many_loops", 0, "for (long a = 0; a < n; a++)"),
    ("before_barriers", 0, "while (rounds < n)"),
    ("one_is_late", 0, "for (long i = 0; i < n; i++)"),
]


@pytest.fixture(scope="module")
def rig(chip):
    return Rig(chip, TEXT)


def arguments(way, n):
    return np.zeros(16, np.uint32), np.full(9, way, np.uint32), np.int64(n)


def stop_midway(rig, name, way):
    """The report and `y`, of a launch that is stopped once it is seen to have begun."""
    on_gpu = rig.session.device.kind == "gpu"  # a GPU may be shared, so there the loops last only seconds
    x, y, n = arguments(way, 1 << 24 if on_gpu else 1 << 60)
    given, shared, context = rig.upload([x, y, n]), Report(rig.session), rig.session.context
    if not on_gpu:
        memory = np.zeros(2048, np.uint32)
        x = memory[-memory.ctypes.data % 4096 // 4 :][:16]
        given[0] = cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=x)
    size = 1 if name == "alone" else 8
    serial = rig.enqueue(name, size, given, shared, local=size)
    while not x.any():
        time.sleep(0.001)
        if on_gpu:
            cl.enqueue_copy(cl.CommandQueue(context), x, given[0])
    shared.stop()
    data = shared.read()
    assert report.status(data) == (serial, 0)
    return findings.finding(rig.checked, name, data, (size,)), rig.download([y], given[1:2])[0]


@pytest.mark.parametrize(("name", "way", "loop"), LOOPS)
def test_a_loop_is_stopped_on_its_line(rig, name, way, loop):
    found, y = stop_midway(rig, name, way)
    assert (found.kind, underlined(found), found.count) == ("stopped", loop, 0)
    assert name in ("in_helper", "many_loops") or (y == way).all()  # these run on to their ends


def test_a_long_loop_is_named_rather_than_the_short_one_in_it(rig):
    assert underlined(stop_midway(rig, "alone", 4)[0]).startswith("for (")


@pytest.mark.parametrize(("name", "way"), [row[:2] for row in LOOPS])
def test_a_loop_that_is_not_stopped_runs_as_before(rig, name, way):
    size = 1 if name == "alone" else 8
    x, _ = rig.agrees(name, size, *arguments(way, 5003), local=size)
    assert x[0] == 5003


@pytest.mark.parametrize(("name", "item", "count"), [("seek", 5, 59), ("seek_together", 42, 3)])
def test_a_search_past_the_end_ends_with_its_fault(rig, name, item, count):
    x = np.array([0, 0, 0, 0, 1, 0], np.int32)
    (_, y), found = rig.run(name, 64, x, np.full(64, -1, np.int32), local=8)
    assert (found.kind, found.index, found.work_item, found.count) == ("read", 6, (item,), count)
    assert (y[: item // 8 * 8 or item] >= 0).all() and (y[item:] == -1).all()


@pytest.mark.parametrize("name", ["bump", "bump_together"])
def test_launches_after_a_fault_do_nothing_and_leave_its_record(rig, name):
    x = np.zeros(64, np.int32)
    (buffer,), shared = rig.upload([x]), Report(rig.session)
    serials = [rig.enqueue(name, 64, [buffer, np.int32(shift)], shared, local=8) for shift in (0, 2, 0, -5)]
    data = shared.read()
    found = findings.finding(rig.checked, name, data, (64,))
    assert report.status(data) == (serials[1], 0)
    assert (found.index, found.work_item, found.count) == (64, (62,), 2)
    assert rig.download([x], [buffer])[0].tolist() == [1, 1] + [2] * 62


@pytest.mark.parametrize("name", ["bump", "bump_together"])
def test_launches_after_a_stop_do_nothing(rig, name):
    x = np.zeros(64, np.int32)
    (buffer,), shared = rig.upload([x]), Report(rig.session)
    rig.enqueue(name, 64, [buffer, np.int32(0)], shared, local=8)
    assert shared.read() == report.blank_report()
    shared.stop()
    serials = [rig.enqueue(name, 64, [buffer, np.int32(0)], shared, local=8) for _ in range(2)]
    data = shared.read()
    assert report.status(data) == (serials[0], 0)
    assert findings.finding(rig.checked, name, data, (64,)) == findings.Finding("stopped")
    assert (rig.download([x], [buffer])[0] == 1).all()


def test_only_kernels_with_barriers_take_local_memory(rig):
    assert (rig.checked.local_bytes["bump"], rig.checked.local_bytes["in_helper"]) == (0, 4)
