"""`--trace` in a cell: its results, its output, its roofline and its sliders."""

import re

import numpy as np
import pytest
from support import ADD

import clmagic
from clmagic.notebook import trace_control

CHAIN = """%%cl -k fold,finish -g fold=64 -g finish=1 -l fold=16 -l finish=1 -o sums[4],total[1] --trace
__kernel void fold(__global const float *x, __global float *sums) {
    __local float part[16];  // <b>$x$</b>
    int l = get_local_id(0);
    part[l] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (l == 0)
        for (int k = 0; k < 16; k++) sums[get_group_id(0)] += part[k];
}
__kernel void finish(__global const float *sums, __global float *total) {
    *total = sums[0] + sums[1] + sums[2] + sums[3];
}"""


def test_a_cell_keeps_its_results_and_runs_once(shell):
    shell.set(x=np.ones(64, np.float32))
    shown = shell.run("%%cl -g 64 --trace\n__kernel void twice(__global float *x) {\n  x[get_global_id(0)] *= 2;\n}")
    assert shell["x"].tolist() == [2] * 64
    assert clmagic.history[-1].trace.flops == 64
    assert not clmagic.history[-1].instrumented
    assert len(shown.pictures) == 1
    assert shown.text.partition("Trace of")[2] == (
        " `twice`\n"
        "Global memory: 64 reads and 64 writes.\n"
        "64 FLOP on 512 B of global memory, 0.125 FLOP a byte.\n"
        "    2 | __kernel void twice(__global float *x) {\n"
        "    3 |   x[get_global_id(0)] *= 2;\n"
        "      :     `x` 64 reads, 1 a work-item; 4 sectors a request\n"
        "      :     `x` 64 writes, 1 a work-item; 4 sectors a request\n"
        "    4 | }\n"
        "`twice` was given no local size, so on every device its trace takes groups of 64.\n"
        "As on an NVIDIA-like GPU, 32 neighbours make one request, a sector is 32 bytes.\n"
        "<Figure: twice: its one group; in brackets, work-item 16\n"
        "phase 1 of 1, line 3: 64 work-items\n"
        "  reads x: 64 elements, once each [16]\n"
        "  writes x: 64 elements, once each [16]>\n"
    )


def test_a_chain(shell):
    shell.set(x=np.ones(64, np.float32))
    shown = shell.run(CHAIN)
    trace = clmagic.history[-1].trace
    assert shell["total"][0] == 64
    assert trace.flops == 64 + 3
    assert [step.global_reads.sum() for step in trace.steps] == [128, 4]
    assert trace.touched("x", 20) == [20]
    assert trace.steps[1].touched("sums", 0) == [0, 1, 2, 3]
    with pytest.raises(clmagic.LaunchError, match=r"different ranges, 64 and 1(?s:.*)trace.steps\[0\].global_reads"):
        trace.global_reads  # noqa: B018
    assert "&lt;b&gt;$x$&lt;/b&gt;" in re.sub("<.*?>", "", shown.html)
    assert "<b>$x$" not in shown.html


def test_the_roofline_needs_no_typed_counts(shell):
    shell.set(a=np.ones(4096, np.float32), b=np.ones(4096, np.float32))
    shown = shell.run(f"%%cl -g a.size -o c --trace --bench --budget 0.02\n{ADD}")
    bench = clmagic.history[-1].benchmark
    assert (bench.flops, bench.bytes) == (4096, 12 * 4096)
    assert "<Figure: roofline>" in shown.text
    shown = shell.run(f"%%cl -g a.size -o c --trace --bytes 100 --budget 0.02 -q\n{ADD}")
    assert (clmagic.history[-1].benchmark.flops, clmagic.history[-1].benchmark.bytes) == (4096, 100)
    assert "Trace of `add`" in shown.text
    assert not shown.pictures


def test_figures_that_depends_on_data_are_masked_for_nbval(notebook):
    notebook.run("x = np.ones(8, np.float32)")
    cell = "%%cl -g 8 --trace\n__kernel void k(__global float *x) {{ int i = get_global_id(0); if ({}) x[i] = 2; }}"
    for test, is_masked in (("i > 2", False), ("x[i] > 0", True)):
        *_, listing, _, picture = notebook.run(cell.format(test)).bundles
        assert ("‹" in listing["text/plain"]) == ("\u2063" in picture["text/plain"]) == is_masked


def test_the_sliders_replace_the_picture(notebook):
    notebook.run("x = np.ones(64, np.float32)")
    *_, sliders, picture = notebook.run(CHAIN).bundles
    assert "application/vnd.jupyter.widget-view+json" in sliders
    assert {"image/png", "text/plain"} == set(picture)
    notebook.run(f"from {trace_control.__name__} import _controls; control = _controls[-1]")
    for slider, value, said in (
        ("group", 3, "fold: group 3, one of 4; in brackets, work-item 48\nphase 1 of 2"),
        ("work_item", 5, "reads x: 16 elements, once each [53]"),
        ("phase", 2, "work-item 53\nphase 2 of 2"),
        ("kernel", 1, "finish: its one group"),
    ):
        (redrawn,) = notebook.run(f"control.{slider}.widget.value = {value}").bundles
        assert said in redrawn["text/plain"]
        assert redrawn["image/png"] != picture["image/png"]
