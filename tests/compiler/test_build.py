import codecs
import uuid

import numpy as np
import pyopencl as cl
import pytest
from support import ADD, kernel

import clmagic
from clmagic import BuildError
from clmagic.compiler import diagnostics
from clmagic.compiler.source import CELL, SOURCE_LIMIT, load

WARNS = "__kernel void k(__global int *x) {\n    x[0] == 1;\n}"
LINE = "__kernel void k(__global int *x) {\n    x[0] = __LINE__;\n}"


def value_of(k):
    out = np.zeros(1, np.int32)
    k.over(1)(out)
    return out[0]


def test_an_error_is_placed_on_its_line(device, guard, capfd):
    with pytest.raises(BuildError) as caught:
        clmagic.build("__kernel void k(__global int *x) {\n  /* é */ x[0] = oops;\n}", defines={"F(a)": "a + 1"})
    found = caught.value.diagnostics[0]
    assert (found.severity, found.line, found.column, found.device) == ("error", 2, 18, device)
    assert "    2 |   /* é */ x[0] = oops;\n      |                  ^" in str(caught.value)
    assert "oops" in caught.value.log
    assert "tempfile" not in caught.value.log and "<kernel>" not in caught.value.log
    assert capfd.readouterr().err == ""


def test_warnings_show_on_every_build(device):
    source = f"// {uuid.uuid4()}\n{WARNS}"
    for mode in ("auto", "auto", "never"):
        clmagic.settings.guard = mode
        program = clmagic.build(source + " " * (mode == "never"))
        assert [(d.severity, d.line) for d in program.diagnostics][:1] == [("warning", 3)]
    assert clmagic.build(ADD).log == ""


def unseen_warning():
    return f"{WARNS} // {uuid.uuid4()}"


def warnings_in(diagnostics):
    return [(d.severity, d.line) for d in diagnostics if d.severity != "note"]


def test_werror_fails_its_own_build_every_time_and_no_other(device, guard):
    source = unseen_warning()
    for _ in range(2):
        with pytest.raises(BuildError, match="line 2: error") as caught:
            clmagic.build(source, options="-Werror")
        assert warnings_in(caught.value.diagnostics) == [("error", 2)]
    assert value_of(clmagic.build(LINE, options="-Werror").kernels["k"]) == 2
    later = clmagic.build(unseen_warning())
    assert warnings_in(later.diagnostics) == [("warning", 2)]
    assert value_of(later.kernels["k"]) == 0


@pytest.mark.parametrize("options", ["-w", "-Werror -w"])
def test_w_silences_its_own_build_and_no_other(device, guard, options, capfd):
    assert clmagic.build(unseen_warning(), options=options).log == ""
    assert value_of(clmagic.build(LINE, options=options).kernels["k"]) == 2
    with pytest.raises(BuildError) as caught:
        clmagic.build(LINE.replace("__LINE__", "oops"), options=options)
    assert warnings_in(caught.value.diagnostics) == [("error", 2)]
    assert warnings_in(clmagic.build(unseen_warning()).diagnostics) == [("warning", 2)]
    assert capfd.readouterr().err == ""


def test_pyopencl_still_warns_after_launches_and_arithmetic(device, capfd):
    for options in ("-Werror", "-w"):
        assert value_of(clmagic.build(f"{LINE} // {uuid.uuid4()}", options=options).kernels["k"]) == 2
    assert (clmagic.to_device(np.arange(4, dtype=np.uint16)) * 3).cumsum().max() == 18
    assert capfd.readouterr().err == ""
    with pytest.warns(cl.CompilerWarning):
        theirs = cl.Program(clmagic.current().context, unseen_warning()).build(cache_dir=False)
    assert "comparison" in theirs.get_build_info(device.cl, cl.program_build_info.LOG)


def test_only_the_compilers_warnings_become_errors():
    log = '<kernel>:2:8: warning: unused\n f(": warning: ");\n<kernel>:2:8: note: here\n(): Warning: k is a kernel\n'
    assert diagnostics.with_warnings_as_errors(log) == log.replace("warning: unused", "error: unused")


@pytest.mark.parametrize(
    ("params", "body", "hint"),
    [
        ("__global int *x", "x[threadIdx.x] = 1;", "get_local_id"),
        ("", "__shared__ float t[4];", "write __local"),
        ("bool on", "", "Use `int`"),
        ("__global float *x", "atomic_add(x, 1.0f);", "Atomic functions"),
        ("float *x", "", "__global float *x"),
        ("", "printf(“hi”);", "straight quote"),
        ("__global int *x", "x[0]\xa0= 1 – 2;", "plain space"),
    ],
)
def test_common_slips_get_a_hint(device, params, body, hint):
    with pytest.raises(BuildError) as caught:
        kernel(params, body)
    assert hint in str(caught.value)


def test_syncthreads_gets_a_hint_where_the_driver_lacks_it():
    with pytest.raises(BuildError, match="barrier\\(CLK_LOCAL_MEM_FENCE\\)"):
        kernel("", "__syncthreads();")


RECORDED = {
    "pocl": "error: /home/u/.cache/pocl/kcache/tempfile_Ab3x.cl:2:7: unknown type name 'double'\n"
    "Device cpu failed to build the program\n",
    "nvidia": "<kernel>:2:7: error: unknown type name 'double'\n      double x;\n      ^\n1 error generated.\n",
    "intel": "Compilation started\n2:2:7: error: unknown type name 'double'\n      double x;\n      ^\n"
    "Compilation failed\nremark: <unknown>:0:0: 47 instructions in function",
    # These three follow the forms in public bug reports.
    "rocm": "/tmp/comgr-eb4f29/input/CompileSource:2:7: error: unknown type name 'double'\n1 error generated.\n"
    "Error: Failed to compile source (from CL or HIP source to LLVM IR).\n",
    "apple": "Compilation failed: \n\nprogram_source:2:7: error: unknown type name 'double'\n      double x;\n",
    "intel mac": "<program source>:2:7: error: unknown type name 'double'\n      double x;\n      ^\n",
}


@pytest.mark.parametrize("driver", RECORDED)
def test_each_drivers_log_format(driver):
    log, (found,) = diagnostics.parse(RECORDED[driver], load("\n      double x;", name=CELL), has_double=False)
    assert (found.place, found.column, found.message) == ("line 2", 7, "unknown type name 'double'")
    assert "has no `double`" in found.hint
    assert not any(noise in log for noise in ("tempfile", "generated", "Compilation", "ailed to", "comgr", "remark"))


@pytest.mark.parametrize(
    "log",
    [
        "Cannot find symbol helper in kernel library",
        "ptxas fatal   : Unresolved extern function 'helper'",
        "Symbols not found: [ helper ]",
        'Unresolved external reference to "helper"',
        "ld.lld: error: undefined hidden symbol: helper\n>>> referenced by /tmp/comgr-eb4f29/input/linked.bc.o:(k)",
    ],
)
def test_each_drivers_undefined_function_is_put_on_its_call(log):
    _, (found,) = diagnostics.parse(log, load("void helper();\n__kernel void k() {\n helper(); }"))
    assert (found.line, found.message) == (3, "function 'helper' is used but never defined")


def test_an_unknown_log_format_is_kept_whole():
    assert diagnostics.parse("E42 at <3;1> oh dear", load("")) == ("E42 at <3;1> oh dear", [])


def test_options_and_macros(device):
    k = kernel(
        "__global int *x",
        "*x = A + B + C(1) + D;",
        options="-cl-mad-enable -D A=1 -DB",
        defines={"C(n)": "(n * 10)", "D": 100},
    )
    assert value_of(k) == 112
    with pytest.raises(BuildError, match="--no-such"):
        clmagic.build(ADD, options="--no-such")


def test_names_that_built_in_functions_have(guard):
    program = clmagic.build("__kernel void rotate(__global int *length, int step) { *length = step; }")
    out = np.zeros(1, np.int32)
    program.kernels["rotate"].over(1)(length=out, step=4)
    assert out[0] == 4


def test_kernels_without_parameters_beside_others(device, guard):
    program = clmagic.build("__kernel void none(void) {}\n__kernel void k(__global int *x) { *x = 3; }")
    assert program.kernels["none"].over(1)().kernel >= 0
    assert value_of(program.kernels["k"]) == 3
    with pytest.raises(KeyError, match="Did you mean `none`"):
        program.kernels["non"]


def test_building_for_several_devices_and_in_the_background(cpus):
    futures = [clmagic.build_async(WARNS, device=cpus), clmagic.build_async("oops")]
    program = futures[0].result()
    assert list(program.logs) == [found.device for found in program.diagnostics] == cpus
    assert isinstance(futures[1].exception(), BuildError)


def test_unchanged_source_is_not_compiled_again(monkeypatch):
    clmagic.settings.guard = "never"
    first = kernel("__global int *x", f"*x = 1; // {uuid.uuid4()}\n")
    value_of(first)
    monkeypatch.delattr("clmagic.compiler.driver.compile_once")
    monkeypatch.delattr("clmagic.worker.builds.lease")
    assert value_of(clmagic.build(first.program.source).kernels["k"]) == 1


@pytest.mark.parametrize("include", ['"n.h"', "<n.h>", "HEADER"])
def test_an_edited_header_is_noticed(device, tmp_path, include):
    folder = tmp_path / "my héaders"
    folder.mkdir()
    for number in (1, 2):
        (folder / "n.h").write_text(f"#define N {number}")
        before = f'#define HEADER "n.h"\n#include {include}'
        assert value_of(kernel("__global int *x", "*x = N;", before, include_dirs=[folder])) == number


def test_an_error_in_a_header_names_the_header(device, tmp_path):
    (tmp_path / "bad.h").write_text("\nint f() { return oops; }")
    (tmp_path / "k.cl").write_text('#include "bad.h"')
    with pytest.raises(BuildError) as caught:
        clmagic.build(tmp_path / "k.cl")
    found = next(each for each in caught.value.diagnostics if each.severity == "error")
    assert (found.file, found.line, found.code) == (str(tmp_path / "bad.h"), 2, "int f() { return oops; }")


SAVED = '// café\n#include "n.h"\n__kernel void k(__global int *x) {\n    *x = \\\n N;\n}'
SAVES = {
    "utf-8": SAVED.encode(),
    "bom": SAVED.encode("utf-8-sig"),
    "crlf": SAVED.replace("\n", "\r\n").encode(),
    "cr": SAVED.replace("\n", "\r").encode(),
    "utf-16": SAVED.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + SAVED.encode("utf-16-be"),
    "windows-1252": SAVED.encode("cp1252"),
}


@pytest.mark.parametrize("how", SAVES)
def test_files_as_people_save_them(device, shell, tmp_path, how):
    clmagic.use(device)
    headers = tmp_path / "en têtes"
    headers.mkdir()
    (headers / "n.h").write_bytes("#define N 42 // é".encode("utf-16"))
    (tmp_path / "mon noyau é.cl").write_bytes(SAVES[how])
    shell.set(folder=tmp_path)
    shell.run(f'%cl $folder/mon noyau é.cl -g 1 -o x -I "{headers}"')
    assert shell["x"].tolist() == [42]


def test_what_is_not_source_is_refused(tmp_path):
    (tmp_path / "kernel.cl").write_bytes(b"\x7fELF\0\0")
    for source, words in (
        (tmp_path / "kernel.cl", "NUL"),
        (tmp_path / "kernal.cl", "Did you mean `kernel.cl`"),
        ("kernel.cl", "Path"),
        (" " * (SOURCE_LIMIT + 1), "limit is 8 MiB"),
        (None, "str or a Path"),
    ):
        with pytest.raises(BuildError, match=words):
            clmagic.build(source)


def test_a_compiler_that_crashes_is_contained():
    with pytest.raises(BuildError, match="crashed"):
        clmagic.build("__kernel void k() { int x = " + "!" * 1_000_000 + "1; }")
    assert value_of(kernel("__global int *x", "*x = 5;")) == 5


def test_a_source_may_have_no_kernel(device):
    program = clmagic.build("typedef struct { int count; } tally;")
    assert not program.kernels and program.dtype("tally").names == ("count",)


def test_each_slip_on_a_line_is_told_once(device):
    found = kernel("__global float *x", "float s; x[0] = s + x[i, 1];").program.diagnostics
    assert sorted("`a[i, j]`" in each.hint for each in found if each.severity == "warning") == [False, True]
