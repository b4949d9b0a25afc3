"""An observer that logs all that it is told, for one work-item."""

import numpy as np
import pyopencl as cl
import pytest
from rig import Report, Rig

from clmagic.language.checks.observer import Observer
from clmagic.language.checks.rewrite import add_checks

SOURCE = """
typedef struct { uchar tag; float weights[3]; float4 v; } Cell;
__constant float table[2] = {1, 2};
float second(__global const float *p) { return p[1]; }

__kernel void all(__global float *a, __global Cell *cells, __global int *n, __read_only image2d_t picture, int far) {
    __local int total;
    __local float tile[2][4];
    total = 2;
    total++;
    a[total] += table[1];
    for (int i = 0; i < n[0]; i++) tile[1][i] = a[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    cells[1].tag = 1;
    cells[1].v.xw = cells->v.hi;
    a[0] = second(cells[1].weights) * 2.0f;
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    atomic_add(&total, far > 0 ? 1 : 2);
    vstore2(vload2(1, a), 0, tile[1]);
    event_t copied = async_work_group_strided_copy(tile[0], a, 3, 2, 0);
    wait_group_events(1, &copied);
    a[1] = read_imagef(picture, CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST, (int2)(9, 1)).x;
    a[far] = 0;
}
"""
EXPECTED = [
    ("write", "total", 0, 4),
    *[("read", "total", 0, 4), ("write", "total", 0, 4)],
    *[("read", "total", 0, 4), ("read", "a", 12, 4), ("read", "table", 4, 4), ("write", "a", 12, 4)],
    *[("read", "n", 0, 4), ("for", 1), ("read", "a", 0, 4), ("write", "tile", 16, 4)],
    *[("read", "n", 0, 4), ("for", 1), ("read", "a", 4, 4), ("write", "tile", 20, 4)],
    *[("read", "n", 0, 4), ("for", 0), ("barrier", 1), ("write", "cells", 32, 1)],
    *[("read", "cells", 24, 8), ("write((0, 4), (12, 4))", "cells", 48, 16)],
    *[("product", 0), ("read", "cells", 40, 4), ("write", "a", 0, 4), ("fence", 1)],
    *[("conditional", 1), ("atomic", "total", 0, 4), ("read", "a", 8, 8), ("write", "tile", 16, 8)],
    *[("copy", 3, 8), ("read", "a", 0, 4), ("copy", 3, 4), ("write", "tile", 0, 4)],
    *[("read", "picture", 7, 1), ("write", "a", 4, 4)],
]


class Logger(Observer):
    watches = True
    fields = ("__global long *log;",)
    parameters = ("__global long *clmagic_log",)

    def __init__(self):
        self.kinds = []

    def note(self, frame, kind, *values):
        self.kinds.append((kind, len(values)))
        return f"note({frame.state()}, {len(self.kinds)}, {', '.join([*values, '0', '0'][:3])})"

    def runtime(self, catalogue):
        return ["void note(clmagic_state *s, long k, long a, long b, long c) {"
                "vstore4((long4)(k, a, b, c), 0, s->log); s->log += 4; }"]  # fmt: skip

    def begin(self, frame):
        return ["clmagic->log = clmagic_log;"]

    def end(self, frame):
        return [f"{self.note(frame, 'end', '0')};"]

    def access(self, frame, use):
        kind = "atomic" if use.is_atomic else f"write{use.parts or ''}" if use.writes else "read"
        told = self.note(frame, kind, use.array, f"{use.inside} ? (long){use.offset} : -1", str(use.nbytes))
        return [self.note(frame, "copy", use.elements, use.stride), told] if use.elements else [told]

    def barrier(self, frame, call, flags):
        return [self.note(frame, "barrier", f"{flags} == CLK_LOCAL_MEM_FENCE")]

    def fence(self, frame, call, flags):
        return [self.note(frame, "fence", f"{flags} == CLK_GLOBAL_MEM_FENCE")]

    def expression(self, frame, node, text):
        return f"({self.note(frame, 'product', '0')}, {text})" if node.operator == "*" else text

    def condition(self, frame, node, text):
        taken = frame.declare("bool {};")
        return f"({taken} = {text}, {self.note(frame, node.parent.kind, taken)}, {taken})"


@pytest.mark.parametrize(("far", "offset"), [(7, 28), (8, -1)])
def test_it_is_told_of_everything_once_and_in_order(chip, far, offset):
    rig = Rig(chip, SOURCE, observer=(logger := Logger()))
    arguments = [np.arange(8, dtype=np.float32), np.zeros(64, np.uint8), np.int32([2]), np.zeros((64, 4), np.int64)]
    *given, log = buffers = rig.upload(arguments)
    picture = cl.image_from_array(rig.session.context, np.ones((2, 4, 4), np.float32), 4)
    report, limits = Report(rig.session), rig.checked.limits("all", [(0, each.size) for each in given], 1)
    kernel = rig.checked_binary.kernel("all")
    kernel(rig.session.share_queue(), (1,), None, *given, picture, np.int32(far), report.buffer, limits, log)
    a, _, _, rows = rig.download(arguments, buffers)
    told = []
    for number, *values in rows[rows[:, 0] > 0].tolist():
        kind, count = logger.kinds[number - 1]
        told.append((kind, rig.checked.arrays[values[0]].name, *values[1:]) if count == 3 else (kind, *values[:count]))
    assert told == [*EXPECTED, ("write", "a", offset, 4), ("end", 0)]
    assert a[:4].tolist() == [0, 1, 2, 5]
    if offset < 0:
        assert rig.checked.finding("all", report.read(), (1,)).index == 8


def test_the_plain_observer_adds_nothing(chip):
    rig = Rig(chip, SOURCE)
    assert add_checks(rig.parsed, Observer()) == rig.checked
    assert "clmagic_whole" not in repr(rig.checked.source)
