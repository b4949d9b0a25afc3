"""What a report says: the lowest work-item, slices, null, division, images, and what could not be checked."""

import pickle
import subprocess
import sys

import numpy as np
import pyopencl as cl
import pytest
from rig import Report, Rig, underlined

from clmagic.compiler import source
from clmagic.instruments.bounds import findings
from clmagic.language.read.parsing import Target, parse
from clmagic.language.rewrite import report
from clmagic.language.rewrite.program import add_checks

TEXT = """
__kernel void scattered(__global const int *where, __global const float *x, __global float *y) {
    size_t i = get_global_id(0) - get_global_offset(0);
    i += get_global_size(0) * (get_global_id(1) - get_global_offset(1));
    i += get_global_size(0) * get_global_size(1) * (get_global_id(2) - get_global_offset(2));
    if (i % 2) y[i] = x[where[i]];
    else y[where[i]] = 1;
    y[i] += x[2 * where[i]];
}
__kernel void copy(__global const float *x, __global float *y, int shift) {
    y[get_global_id(0)] = x[get_global_id(0) + shift];
}
__kernel void divide(__global int *x, int a, int b, int c) {
    int i = get_global_id(0);
    x[i] = 100 / (i - a);
    x[i] %= i - b;
    x[i] += ((int2)(i) / (int2)(1, i - c)).y + (int)(1.0f / 4);
}
__kernel void paint(__write_only image2d_t picture, int right) {
    write_imagef(picture, (int2)(get_global_id(0) + right, get_global_id(1)), (float4)(1));
}
__kernel void tail(__global const int *x, __global int *y, int groups) {
    __local int tile[8];
    if (get_group_id(0) < groups) {
        tile[get_local_id(0)] = x[get_local_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        y[get_global_id(0)] = tile[7 - get_local_id(0)];
    }
}
"""


@pytest.fixture(scope="module")
def rig(chip):
    return Rig(chip, TEXT)


@pytest.mark.parametrize(("size", "offset"), [((4096,), None), ((16, 32, 8), (5, 1 << 20, 7))])
def test_the_lowest_work_item_is_reported_with_its_own_first_fault(rig, size, offset):
    for seed in range(6):
        random = np.random.default_rng(seed)
        where = np.where(random.random(4096) < 0.3, random.integers(5000, 2**30, 4096), 0).astype(np.int32)
        where[: random.integers(2000)] = 0
        found = rig.run("scattered", size, where, *np.ones((2, 4096), np.float32), offset=offset).finding
        lowest = np.flatnonzero(where)[0]
        ids = np.unravel_index(lowest, size[::-1])[::-1]
        assert found.work_item == tuple(np.add(ids, offset or 0))
        assert (found.index, found.count) == (where[lowest], np.count_nonzero(where))
        assert underlined(found) == ("x[where[i]]" if lowest % 2 else "y[where[i]]")


def test_a_stray_read_gives_zero(rig):
    (_, y), found = rig.run("copy", 8, *np.full((2, 8), 3, np.float32), -2)
    assert (y.tolist(), found.index, found.count) == ([0, 0, 3, 3, 3, 3, 3, 3], -2, 2)


@pytest.mark.parametrize(("shift", "index", "item"), [(1, 12, 11), (-1, 3, 4)])
def test_a_part_is_held_to_its_slice(rig, shift, index, item):
    x, y = np.ones((2, 16), np.float32)
    found = rig.run("copy", 8, x, y, shift, offset=4, bounds=[(16, 48)] * 2).finding
    assert (found.index, found.first, found.elements, found.work_item) == (index, 4, 12, (item,))


@pytest.mark.parametrize("kind", ["uint", "long", "ulong"])
def test_a_wide_index_is_held_to_the_whole_elements_of_its_slice(chip, kind):
    rig = Rig(
        chip,
        f"""typedef struct {{ int a, b, c; }} triple;
        __kernel void pick(__global const triple *x, __global triple *y, long at) {{ *y = x[({kind})at]; }}""",
    )
    x, y = np.arange(24, dtype=np.int32), np.zeros(3, np.int32)
    far = [] if kind == "uint" else [-1, 2**32 + 3, 2**62 + 3, -(2**63)]  # the last two wrap round as addresses
    for at in (1, 2, 4, 5, 2**31 + 3, *far):
        outcome = rig.run("pick", 1, x, y, np.int64(at), bounds=[(13, 71), (0, 12)])
        if at in (2, 4):
            assert outcome.finding is None and outcome.arrays[1].tolist() == [3 * at, 3 * at + 1, 3 * at + 2]
        else:
            assert outcome.finding.index == at and not outcome.arrays[1].any()


def test_parts_may_share_a_serial(rig):
    given, shared = rig.upload([*np.ones((2, 16), np.float32), 1]), Report(rig.session)
    for start in (8, 0):
        rig.enqueue("copy", 8, given, shared, offset=start, bounds=[(4 * start, 4 * start + 32)] * 2, serial=2**32 - 1)
    found = findings.finding(rig.checked, "copy", shared.read(), (16,))
    assert (found.work_item, found.index, found.elements, found.count) == ((7,), 8, 8, 2)


def test_bounds_may_lie_beyond_four_gibibytes(rig):
    x, y = np.ones((2, 8), np.float32)
    found = rig.run("copy", 8, x, y, 0, bounds=[(1 << 34, 1 << 35), (0, 32)]).finding
    assert (found.index, found.first, found.elements, found.count) == (0, 1 << 32, 1 << 33, 8)


def test_a_null_parameter_has_no_elements(rig):
    found = rig.run("copy", 8, None, np.ones(8, np.float32), 0).finding
    assert (found.kind, found.parameter, found.index, found.elements) == ("read", "x", 0, 0)


def test_a_fault_after_a_barrier_that_some_groups_skip(rig):
    (_, y), found = rig.run("tail", 32, np.arange(8, dtype=np.int32), np.zeros(21, np.int32), 3, local=8)
    assert (found.work_item, found.count, y[16:].tolist()) == ((21,), 3, [7, 6, 5, 4, 3])


@pytest.mark.parametrize(
    ("zeros", "text"),
    [((3, -1, -1), "100 / (i - a)"), ((-1, 5, 6), "x[i] %= i - b"), ((-1, -1, 0), "(int2)(i) / (int2)(1, i - c)")],
)
def test_division_by_zero_is_noted_and_halts_nothing(rig, zeros, text):
    x = np.zeros(8, np.int32)
    given, shared = rig.upload([x, *zeros]), Report(rig.session)
    serial = rig.enqueue("divide", 8, given, shared)
    rig.enqueue("divide", 8, [given[0], *rig.upload([-1, -1, -1])], shared)
    data = shared.read()
    found = findings.division(rig.checked, "divide", data)
    assert report.status(data) == (0, serial)
    assert (found.kind, underlined(found), found) == (
        "division",
        text,
        findings.finding(rig.checked, "divide", data, (8,)),
    )
    assert np.array_equal(rig.download([x], given[:1])[0], rig.agrees("divide", 8, x, -1, -1, -1)[0])


@pytest.mark.parametrize(
    ("size", "right", "expected"),
    [((6, 4), 0, None), ((6, 4), -1, (0, -1, 6, (0, 0), 4)), ((6, 5), 0, (1, 4, 4, (0, 4), 6))],
)
def test_an_image_is_written_only_inside(rig, size, right, expected):
    form = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    picture = cl.create_image(rig.session.context, cl.mem_flags.WRITE_ONLY, form, (6, 4))
    found = rig.run("paint", size, picture, right).finding
    assert (found and (found.axis, found.index, found.elements, found.work_item, found.count)) == expected
    assert not found or (found.kind, found.array, found.space) == ("write", "picture", "image")


GAPS = """
int descend(int n) { return n ? descend(n - 1) : 0; }
void elsewhere(__global int *x);
__kernel void tiled(__global int *x) { __local int tile[4]; tile[0] = 1; x[0] = tile[0]; }
__kernel void recursive(__global int *x) { x[0] = descend(3); }
__kernel void forged(ulong address) { *(__global int *)address = 1; }
__kernel void listed(__global int *x, __global int *y) { __global int *both[] = {x, y}; both[x[0]][0] = 1; }
__kernel void trapping(int n) { if (n) __builtin_trap(); }
__kernel void linked(__global int *x) { elsewhere(x); }
__kernel void nested(__global int *x) { tiled(x); }
"""


def test_what_cannot_be_followed_is_listed_by_kernel():
    assert add_checks(parse(source.load(GAPS), Target())).gaps == {
        "tiled": (),
        "recursive": ("recursion on line 2",),
        "forged": ("a pointer made from an integer on line 6",),
        "listed": ("a pointer that was kept in memory on line 7",),
        "trapping": ("`__builtin_trap` on line 8",),
        "linked": ("a call of `elsewhere`, which has no body, on line 9",),
        "nested": ("a call of the kernel `tiled`, which has __local or __constant variables, on line 10",),
    }


def test_kernels_with_gaps_still_run(chip):
    rig = Rig(chip, "\n".join(line for line in GAPS.split("\n") if "descend" not in line and "elsewhere" not in line))
    assert rig.agrees("nested", 1, np.zeros(1, np.int32))[0] == [1]
    assert rig.agrees("listed", 1, np.ones(1, np.int32), np.zeros(1, np.int32))[1] == [1]


@pytest.mark.parametrize(("bounds", "serial"), [([(0, 4)], 1), ([(0, 4), (8, 4)], 1), ([(0, 4), (0, 4)], 0)])
def test_wrong_limits_are_refused(bounds, serial):
    with pytest.raises(ValueError, match="copy|serial"):
        add_checks(parse(source.load(TEXT), Target())).limits("copy", bounds, serial)


def test_a_checked_source_is_used_without_the_parser():
    script = (
        "import pickle, sys; checked = pickle.load(sys.stdin.buffer);"
        "print(checked.limits('copy', [(0, 4), (0, 8)], 258)[:4].hex(),"
        "'clmagic.language.read.libclang' in sys.modules)"
    )
    checked = pickle.dumps(add_checks(parse(source.load(TEXT), Target())))
    result = subprocess.run([sys.executable, "-c", script], input=checked, capture_output=True, check=True)
    assert result.stdout.split() == [b"02010000", b"False"]
