"""The checked and the plain build of a source are one program, and it is the one that its driver would read."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from support import Notebook, intel_environment

import clmagic
from clmagic.compiler.source import load

HELPER = "int letters(__global int *x) { int n = *x; while (__func__[n]) n++; return n; }"
NO_FUSING = "float a = 1 + *x + 0x1p-12f; *x = (a * a - (1 + 0x1p-11f + *x)) == 0;"
# Each case has the flags, the text before the kernel, its body, and the value that it gives.
CASES = {
    "a comment that a backslash and a space continue": ("", "", "*x = 1; // \\ \n x[1000000] = 2;\n", 1),
    "a macro that a backslash and a space continue": ("", "#define SUM 1 \\ \n + 2", "*x = SUM;", 3),
    "__func__": ("", HELPER, "*x = 10 * letters(x) + sizeof __func__;", 72),
    "__func__ in a macro": ("", f"#define NAME __func__\n{HELPER.replace('__func__', 'NAME')}", "*x = letters(x);", 7),
    "__LINE__ after -D": ("-D 'F(a)=a+1' -D 'G=(2)'", "", "*x = __LINE__;", 4),
    "__FILE__": ("", "", "*x = sizeof __FILE__;", len("<cell>") + 1),
    "a pragma first in a kernel": ("", "", f"#pragma OPENCL FP_CONTRACT OFF\n{NO_FUSING}", 1),
    "_Pragma first in a kernel": ("", '#define EXACT _Pragma("OPENCL FP_CONTRACT OFF")', f"EXACT {NO_FUSING}", 1),
    "a pragma first in a helper": (
        "",
        f"void f(__global int *x) {{\n#pragma OPENCL FP_CONTRACT OFF\n{NO_FUSING} }}",
        "f(x);",
        1,
    ),
}
LAUNCHES = """
for options in ({}, {}, {'check': True}):
    run = k.over(1, **options)(x := np.zeros(1, 'i4'))
    print(x[0], list(run.notes))
clmagic.settings.guard = 'never'
k.over(1)(x := np.zeros(1, 'i4'))
clmagic.settings.guard = 'auto'
print(x[0], [])
"""


@pytest.fixture(scope="module", params=["PoCL", "Intel"])
def notebook(request):
    with Notebook(**(intel_environment() if request.param == "Intel" else {})) as running:
        yield running


def results(notebook, flags, before, body):
    """What a first launch, a repeat, the checker and an unguarded launch give, each with its notes."""
    built = notebook.run(f"%%cl {flags}\n{before}\n__kernel void k(__global int *x) {{\n{body}\n}}")
    assert not built.error
    shown = notebook.run(LAUNCHES)
    assert not shown.error
    return shown.text.splitlines()


@pytest.mark.parametrize("case", CASES)
def test_every_build_gives_the_same_value(notebook, case):
    *source, value = CASES[case]
    assert results(notebook, *source) == [f"{value} []"] * 4


@pytest.mark.parametrize("name", ["min", "__AVX2__", "__SSE3__", "as_float", "NOBODY_DEFINES_THIS"])
def test_a_fallback_for_a_macro_is_used_only_if_the_driver_lacks_it(notebook, name):
    source = f"#ifndef {name}\n#define {name} 1\n#define FOUND 5\n#else\n#define FOUND max(7, 0)\n#endif"
    whole = source + "\n__kernel void k(__global int *x) { *x = FOUND; }"
    notebook.run(
        "import pyopencl as cl\nsession = clmagic.current()\n"
        f"program = cl.Program(session.context, {whole!r})\n"
        "queue, theirs = cl.CommandQueue(session.context), np.zeros(1, 'i4')\n"
        "buffer = cl.Buffer(session.context, cl.mem_flags.READ_WRITE, 4)\n"
        "program.build().k(queue, (1,), None, buffer)\ncl.enqueue_copy(queue, theirs, buffer)"
    )
    assert (theirs := notebook.value("theirs[0]")) in ("5", "7")
    assert results(notebook, "", source, "*x = FOUND;") == [f"{theirs} []"] * 4


@pytest.mark.pocl
def test_the_branch_that_the_driver_takes_is_the_one_that_is_checked():
    source = "#ifndef min\n#define min(a, b) 0\n#endif\n__kernel void k(__global int *x, int n) { x[min(n, 99)] = 1; }"
    with pytest.raises(clmagic.KernelFault, match=r"x\[50\]"):
        clmagic.build(source).kernels["k"].over(1)(np.zeros(4, np.int32), 50)


def test_a_fault_after_a_function_name_is_on_its_own_column():
    source = "__kernel void k(__global int *x) {\n*x = __func__[0] + sizeof __func__; x[9] = 1; }"
    with pytest.raises(clmagic.KernelFault) as caught:
        clmagic.build(source).kernels["k"].over(1)(np.zeros(4, np.int32))
    assert f"\n      | {' ' * source.splitlines()[1].index('x[9]')}^" in str(caught.value)


def test_warnings_are_the_drivers_on_the_text_as_written():
    source = "#define SAME(a) ((a) == (a))\n#warning mind\n"
    source += "__kernel void k(__global int *x, int n) {\n/**/ *x == SAME(n); }"
    found = [(each.line, each.column) for each in clmagic.build(source).diagnostics if each.severity == "warning"]
    assert found == [(2, 2), (4, 9)]


def test_a_warning_moves_with_its_line():
    source = "__kernel void k(__global int *x) { *x == 1; }"
    for lines in (0, 3, 30):
        assert clmagic.build("// a comment\n" * lines + source).diagnostics[0].line == lines + 1


def test_a_source_that_only_the_driver_reads_runs_in_a_worker_with_its_own_line_numbers():
    source = '__kernel void k(__global int *x) {\n__asm__(""); *x = __LINE__; }'
    run = clmagic.build(source, defines={"F(a)": "a + 1"}).kernels["k"].over(1)(x := np.zeros(1, np.int32))
    assert x[0] == 2 and "runs in a worker process" in run.notes[0]


COMPUTED = """#define H "v.h"
#include H
__kernel void k(__global int *x, int n) {
    x[get_global_id(0) + get_global_size(0) * get_global_id(1)] = V;
    if (n) barrier(CLK_LOCAL_MEM_FENCE);
    %s
}"""


@pytest.mark.parametrize("tail", ["", '__asm__("");'], ids=["read", "only the driver reads it"])
@pytest.mark.parametrize("options", ["pipeline=2", "local=(1, 8)"])
def test_an_edit_to_a_header_that_a_macro_names_reaches_every_kind_of_launch(notebook, tmp_path, options, tail):
    for value in (1, 2):
        (tmp_path / "v.h").write_text(f"#define V {value}")
        cell = f"k = clmagic.build({COMPUTED % tail!r}, include_dirs=[{str(tmp_path)!r}]).kernels['k']\n"
        cell += "for _ in range(2):\n    x = clmagic.ClArray(np.zeros((16, 2), 'i4'), per_item=1)\n"
        cell += f"    k.over((2, 16), {options})(x, 1)\n    print(np.unique(x))"
        shown = notebook.run(cell)
        assert (shown.error, shown.text.split()[-2:]) == ("", [f"[{value}]"] * 2)


def test_a_program_keeps_the_header_that_it_was_built_with(tmp_path):
    (tmp_path / "v.h").write_text("#define V 1")
    program = clmagic.build(COMPUTED % "if (V == 2) x[0] += x[1];", include_dirs=[tmp_path])
    stored, launch = pickle.dumps(program), program.kernels["k"].over((2, 8), local=(2, 8))
    (tmp_path / "v.h").write_text("#define V 2")
    assert launch.trace(np.zeros(16, np.int32), 1).global_reads.sum() == 0
    program.kernels["k"].over((2, 8), local=(2, 8), check=True)(x := np.zeros(16, np.int32), 1)
    assert (x == 1).all()
    (tmp_path / "v.h").unlink()
    tmp_path.rmdir()
    pickle.loads(stored).kernels["k"].over((2, 8))(x := np.zeros(16, np.int32), 1)
    assert (x == 1).all()


def test_a_source_is_read_again_from_its_own_folder(tmp_path, monkeypatch):
    (tmp_path / "k.cl").write_text('#include "v.h"')
    (tmp_path / "v.h").write_text("#define V 1")
    monkeypatch.chdir(tmp_path)
    source = load(Path("k.cl"))
    monkeypatch.chdir("/")
    assert source.refreshed() is source and source.paths == (tmp_path / "k.cl", tmp_path / "v.h")
    (tmp_path / "v.h").write_text("#define V 2")
    assert source.refreshed() != source and source.refreshed().files[1].text == "#define V 2"


def test_a_sampler_of_one_constant_keeps_its_addressing():
    source = """__kernel void k(read_only image2d_t im, __global float *y) {
        const sampler_t s = CLK_ADDRESS_CLAMP;
        *y = read_imagef(im, s, (int2)(9, 0)).x + 1; }"""
    image = clmagic.Image(np.ones((4, 4), np.float32))
    clmagic.build(source).kernels["k"].over(1)(image, y := np.zeros(1, np.float32))
    assert y[0] == 1
