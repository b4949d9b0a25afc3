"""Hooks that log all that they are told, for one work-item."""

import numpy as np
import pyopencl as cl
import pytest
from rig import Report, Rig
from test_stray_accesses import HEAD, TAIL, WAYS, arguments

from clmagic.instruments.bounds import findings
from clmagic.language.rewrite.hooks import Hooks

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


class Logger(Hooks):
    watches = True
    fields = ("__global long *log;",)
    parameters = ("__global long *clmagic_log",)

    def __init__(self, parsed, kernel):
        self.kinds = []

    def note(self, frame, kind, *values):
        self.kinds.append((kind, len(values)))
        return f"note({frame.state()}, {len(self.kinds)}, {', '.join([*values, '0', '0', '0'][:3])})"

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


def logged(rig, name, arrays, others, report=None):
    """Runs one work-item. Gives the arrays, and what the rig's hooks logged."""
    arrays = [*arrays, np.zeros((64, 4), np.int64)]
    *given, log = buffers = rig.upload(arrays)
    report, limits = report or Report(rig.session), rig.checked.limits(name, [(0, each.size) for each in given], 1)
    rig.checked_binary.kernel(name)(rig.session.share_queue(), (1,), None, *given, *others, report.buffer, limits, log)
    *arrays, rows = rig.download(arrays, buffers)
    told = []
    for number, *values in rows[rows[:, 0] > 0].tolist():
        kind, count = rig.hooks.kinds[number - 1]
        told.append((kind, rig.checked.arrays[values[0]].name, *values[1:]) if count == 3 else (kind, *values[:count]))
    return arrays, told


@pytest.mark.parametrize(("far", "offset"), [(7, 28), (8, -1)])
def test_it_is_told_of_everything_once_and_in_order(chip, far, offset):
    rig = Rig(chip, SOURCE, hooks=Logger)
    picture = cl.image_from_array(rig.session.context, np.ones((2, 4, 4), np.float32), 4)
    arrays, report = [np.arange(8, dtype=np.float32), np.zeros(64, np.uint8), np.int32([2])], Report(rig.session)
    (a, _, _), told = logged(rig, "all", arrays, [picture, np.int32(far)], report)
    assert told == [*EXPECTED, ("write", "a", offset, 4), ("end", 0)]
    assert a[:4].tolist() == [0, 1, 2, 5]
    if offset < 0:
        assert findings.finding(rig.checked, "all", report.read(), (1,)).index == 8


VALUES = """
typedef struct { int x, y; } Point;
int twice(int n) { return 2 * n; }
__kernel void follow(__global int *out, int start) {
    int a = start, b = a++ + 1, own[2] __attribute__((aligned(8))), *at = own;
    for (char j = 0; j < 2; j++) own[j] = twice(b--);
    Point p = {a, 1}, q;
    q = p;
    at = own + 1;
    if (a > 9) b = 0; else --*at--;
    switch (b) { case 4: out[0] = q.x += own[1] + *at; }
}
"""


class Recorder(Logger):
    """Logs each statement, each value that is set, and each access of private memory, as a recorder of values would."""

    watches_private = True
    condition, expression = Hooks.condition, Hooks.expression

    def statement(self, frame, node):
        return [self.note(frame, "line", str(frame.parsed.place(node.start).line))]

    def declaration(self, frame, variable):
        return [self.note(frame, variable.name, *[variable.name] * (variable.type.kind == "scalar"))]

    def assignment(self, frame, node, value):
        shown = {"scalar": value, "pointer": f"{value} - own", "struct": f"{value}.x"}[node.type.kind]
        return [self.note(frame, frame.parsed.text_of(node.children[0]), shown)]


def test_statements_declarations_and_assignments_are_told_with_their_values(chip):
    rig = Rig(chip, VALUES, hooks=Recorder)
    out, told = logged(rig, "follow", [np.zeros(1, np.int32)], [np.int32(5)])
    assert told == [
        *[("out",), ("start", 5), ("line", 5), ("a", 5), ("a", 6), ("b", 6), ("own",), ("at",), ("line", 6), ("j", 0)],
        *[("line", 6), ("b", 5), ("n", 6), ("line", 3), ("write", "own", 0, 4), ("own[j]", 12), ("j", 1)],
        *[("line", 6), ("b", 4), ("n", 5), ("line", 3), ("write", "own", 4, 4), ("own[j]", 10), ("j", 2)],
        *[("line", 7), ("p",), ("q",), ("line", 8), ("q", 6), ("line", 9), ("at", 1), ("line", 10), ("line", 10)],
        *[("at", 0), ("read", "own", 4, 4), ("write", "own", 4, 4), ("*at--", 9), ("line", 11), ("line", 11)],
        *[("read", "q", 0, 4), ("read", "own", 4, 4), ("read", "own", 0, 4), ("write", "q", 0, 4), ("q.x", 27)],
        *[("write", "out", 0, 4), ("out[0]", 27), ("end", 0)],
    ]
    assert out[0].tolist() == [27]


class Reader(Logger):
    """Logs the value of each expression, as a check of arithmetic would."""

    watches = False

    def expression(self, frame, node, text):
        setup, value = frame.hold(text, node.type)
        return f"({', '.join(setup)}, {self.note(frame, frame.parsed.text_of(node), value)}, {value})"


def test_each_operand_is_an_expression_that_is_evaluated_once(chip):
    rig = Rig(chip, "__kernel void k(__global int *x, int i) { x[0] = x[i] * atomic_add(x + 2, i); }", hooks=Reader)
    (x,), told = logged(rig, "k", [np.int32([0, 3, 5])], [np.int32(1)])
    assert [value for _, value in told] == [1, 3, 1, 5, 15, 15, 0] and x.tolist() == [15, 3, 6]
    assert [name for name, _ in told[:4]] == ["i", "x[i]", "i", "atomic_add(x + 2, i)"]


def test_a_build_with_no_instrument_has_none_of_their_support(chip):
    assert "clmagic_whole" not in repr(Rig(chip, SOURCE).checked.source)


class Busy(Hooks):
    """Uses every hook, and evaluates all the C that it is given."""

    watches = watches_private = True
    fields = ("volatile ulong sum;",)

    def begin(self, frame):
        return ["clmagic->sum = 0;"]

    def statement(self, frame, node):
        return [f"{frame.state()}->sum++"]

    def declaration(self, frame, variable):
        return [f"{frame.state()}->sum += sizeof {variable.name}"]

    def assignment(self, frame, node, value):
        return [f"{frame.state()}->sum += sizeof {value}"]

    def expression(self, frame, node, text):
        return f"({frame.state()}->sum++, {text})"

    condition = expression

    def access(self, frame, use):
        return [f"{frame.state()}->sum += {use.inside} ? {use.array} + {use.offset} : 0"]


def test_hooks_fit_every_way_to_touch_memory_and_change_no_result(chip):
    for start in range(0, len(WAYS), 24):  # A driver takes much longer over one kernel with them all.
        ways = WAYS[start : start + 24]
        cases = "".join(f"case {way}: {row[0]} break;\n" for way, row in enumerate(ways))
        rig = Rig(chip, HEAD + cases + TAIL, hooks=Busy)
        for way, (_, good, bad, kind, *_) in enumerate(ways):
            if good is not None:
                rig.agrees("touch", 1, *arguments(way, good))
            assert rig.run("touch", 1, *arguments(way, bad)).finding.kind == kind
