"""`%%cl` in a real IPython shell."""

import os
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from support import ADD, SETUP

import clmagic
from clmagic import BindingError, BuildError, LaunchError, MismatchError
from clmagic.api.flags.table import FLAGS

CHAIN = """
__kernel void square(__global const float *a, __global float *t) { int i = get_global_id(0); t[i] = a[i] * a[i]; }
__kernel void total(__global const float *t, __global float *s, int n) { for (int j = 0; j < n; j++) *s += t[j]; }
"""
HEAT = """__kernel void heat(__global const float *u, __global float *v, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), i = x + w * y;
    v[i] = x % (w - 1) && y % (h - 1) ? 0.25f * (u[i - 1] + u[i + 1] + u[i - w] + u[i + w]) : u[i];
}"""


@pytest.fixture
def cell(shell):
    shell.run("a, b = np.random.default_rng(0).random((2, 1000), dtype=np.float32)")
    return lambda flags, source=ADD: shell.run(f"%%cl {flags}\n{source}")


def test_the_first_minute(device, shell, cell):
    clmagic.use(device)
    shown = cell("-g a.size -o c --plot")
    assert np.array_equal(shell["c"], shell["a"] + shell["b"])
    assert isinstance(shell["add"], clmagic.Kernel)
    assert device.name in shown.text and "float32 (1000,)" in shown.text
    assert len(shown.pictures) == 1
    assert clmagic.history[-1].name == "add"


def test_without_a_range_it_only_builds(shell, cell):
    assert "add" in cell("-n prog").text
    assert shell["prog"].kernels["add"] is shell["add"]
    assert cell("-q").text == ""
    with pytest.raises(LaunchError, match="`-o` would do nothing"):
        cell("-o c")


@pytest.mark.parametrize(
    ("flags", "ctype", "shape", "dtype"),
    [
        ("-g 3,2 -o c", "short", (2, 3), "i2"),
        ("-g 3,2 -l 2,2 --round-up -o c", "uint", (2, 3), "u4"),
        ("-g 8 -l 2 -o c[num_groups, local_size]", "long", (4, 2), "i8"),
        ("-g 1 -o c[a]", "double", (1000,), "f8"),
        ("-g 5 -o c", "float3", (5, 3), "f4"),
        ("-g 1 -o c[np.ones((7, 4))]", "uchar4", (7, 4), "u1"),
        ("-g 0 -o c", "float", (0,), "f4"),
    ],
)
def test_outputs_are_new_and_zeroed(shell, cell, flags, ctype, shape, dtype):
    shell.set(c="anything")
    cell(flags, f"__kernel void k(__global {ctype} *c) {{}}")
    assert (shell["c"].shape, shell["c"].dtype, shell["c"].any()) == (shape, dtype, False)


def test_an_output_is_zeroed_on_the_device_too(device, guard, shell, cell):
    clmagic.use(device)
    for _ in range(3):
        cell("-g 1001 -o c", "__kernel void k(__global char *c) { c[get_global_id(0)] += 1; }")
        assert (shell["c"] == 1).all()


def test_an_image_output_takes_its_format_from_its_model(shell, cell):
    shell.run("img = clmagic.Image(np.full((2, 3, 3), 100, np.uint8), normalized=True)")
    source = """__kernel void k(read_only image2d_t img, write_only image2d_t e) {
        int2 p = (int2)(get_global_id(0), get_global_id(1)); write_imagef(e, p, 2 * read_imagef(img, p)); }"""
    assert "RGBA UNORM_INT8" in cell("-g 3,2 -o e[img]", source).text
    assert (shell["e"].dtype, shell["e"].tolist()) == (np.uint8, [[[200] * 3] * 3] * 2)


def test_expressions_continuations_and_keyword_names(shell, cell):
    shell.run("in_ = np.arange(4, dtype=np.float32); t = 'not a size'; N = 3")
    source = """//cl: -a t=local_size -a k=-N
    //cl: -D M={N + 1} --label run $N
    __kernel void f(__global const float *in, __global float *c, __local float *t, int k) {
        int i = get_global_id(0); c[i] = in[i] * k + M; /* $N {N} */ }"""
    assert "2 × float, 8 bytes" in cell("-g 4 -l 2 -o c", source).text
    assert shell["c"].tolist() == [4, 1, -2, -5]
    assert clmagic.history[-1].label == "run 3"


def test_a_chain_has_sizes_and_arguments_for_each_kernel(device, guard, shell, cell):
    clmagic.use(device)
    cell("-k square,total -g a.size -g total=1 -o t,s -a total.n=10", CHAIN)
    assert shell["s"] == pytest.approx([(shell["a"][:10] ** 2).sum()])
    assert clmagic.history[-1].bytes_in <= 4000
    with pytest.raises(LaunchError, match="-k square,total"):
        cell("-g 1", CHAIN)


def test_a_thousand_steps_of_heat_with_one_copy_each_way(device, guard, shell, cell):
    clmagic.use(device)
    shell.run("h, w = 24, 32; u = np.zeros((h, w), np.float32); u[0] = 1")
    expected = shell["u"].copy()
    for _ in range(1000):
        expected[1:-1, 1:-1] = 0.25 * (
            expected[1:-1, :-2] + expected[1:-1, 2:] + expected[:-2, 1:-1] + expected[2:, 1:-1]
        )
    cell("-g w,h -o v -r 1000 --swap u,v", HEAT)
    assert np.allclose(shell["u"], expected, atol=1e-5)
    assert clmagic.history[-1].bytes_in <= expected.nbytes and clmagic.history[-1].bytes_out <= 2 * expected.nbytes


def test_a_cell_can_be_split_or_pipelined(shell, cell, cpus):
    shell.set(two=cpus)
    for flags in ("-d all", "-d $two", "--pipeline 4"):
        cell(f"-g a.size -o c {flags}")
        assert np.array_equal(shell["c"], shell["a"] + shell["b"])
        assert sum(span.kind == "kernel" for span in clmagic.history[-1].spans) > 1
    assert clmagic.current().devices == [cpus[0]]


@pytest.mark.parametrize(
    ("flags", "error", "words"),
    [
        ("-g 8", BindingError, "no variable `c`.*\n.*`-o c`"),
        ("-g 8 -o c -a bb=1", BindingError, "Did you mean `b`"),
        ("-g 8 -o c -a a=bb", BindingError, "`bb` is not defined. Did you mean `b`"),
        ("-g 8 -o c -a a", BindingError, "needs a parameter and a value"),
        ("-g 8 -o a", BindingError, "asks for an output"),
        ("-g 8 -o c -a c=a", BindingError, "both `-o` and `-a`"),
        ("-g 8 -o c[num_groups]", BindingError, "needs `-l`"),
        ("-g 2**40 -o c", BindingError, "largest allocation"),
        ("-g a -o c", LaunchError, "`.size`"),
        ("-g 1/0 -o c", LaunchError, "ZeroDivisionError"),
        ("-g 8 -x 3", LaunchError, "`-x` is not a flag"),
        ("-g 8 -g 9", LaunchError, "twice"),
        ("-g sub=8", LaunchError, "names no kernel"),
        ("-g 8 -k sub", LaunchError, "no kernel `sub`"),
        ("1000", LaunchError, "`-g 1000`"),
        ("-D N=$nothing", LaunchError, "`nothing` is not defined"),
        ("-d voodoo", clmagic.DeviceError, "No device matches"),
        ("-I /no/such", BuildError, "does not exist"),
    ],
)
def test_a_failed_cell_explains_and_binds_no_output(shell, cell, flags, error, words):
    with pytest.raises(error, match=words):
        cell(flags + " -n prog")
    has_built = not flags.startswith(("1000", "-D", "-d", "-I"))
    assert [name in shell for name in ("c", "add", "prog")] == [False, has_built, has_built]


def test_a_range_taken_from_a_shape_is_pointed_out(shell, cell):
    shell.run("img = np.zeros((4, 6), np.float32); pos = np.zeros((5, 3), np.float32)")
    source = "__kernel void k(__global const float *img, __global float *c) { c[N * get_global_id(1)] = 1; }"
    assert "`-o c[img]` would match" in cell("-g img.shape -o c -D N=1", source).text
    with pytest.raises(clmagic.KernelFault, match="img.shape\\[::-1\\]"):
        cell("-g img.shape -o c -D N=6", source)
    assert "each `float3` is one element" in cell("-g pos.shape", "__kernel void k(__global float3 *pos) {}").text


def test_a_build_error_counts_lines_as_the_gutter_does_and_keeps_the_old_kernel(device, shell, cell):
    clmagic.use(device)
    cell("")
    old = shell["add"]
    with pytest.raises(BuildError) as caught:
        cell("", "//cl: -q\n" + ADD.replace("b[i];", "d[i];"))
    assert caught.value.diagnostics[0].line == 5
    assert "    5 |     c[i] = a[i] + d[i];" in shell.last.text
    assert shell["add"] is old


def test_warnings_show_on_every_run_even_when_quiet(device, shell, cell):
    clmagic.use(device)
    for _ in range(2):
        assert "line 2: warning" in cell("-g 1 -q", "__kernel void k(__global float *a) { a[0] == 1; }").text


@pytest.mark.parametrize("name", ["len", "In", "exit", "_i1"])
def test_builtins_and_ipythons_own_names_are_never_bound(cell, name):
    with pytest.raises(BindingError, match=f"no variable `{name}`"):
        cell("-g 1", f"__kernel void k(int {name}) {{}}")


def test_a_kernel_never_replaces_what_is_not_a_kernel(shell, cell):
    shell.set(add=5)
    assert "prog.kernels['add']" in cell("-n prog").text
    assert shell["add"] == 5


def test_expect_takes_the_right_side_before_the_run_and_the_left_after(shell, cell):
    twice = "__kernel void k(__global float *a) { a[get_global_id(0)] *= 2; }"
    assert cell("-g a.size --expect a=2*a --expect a.sum()=2*a.sum()", twice).text.count("matches") == 2
    with pytest.raises(MismatchError, match="24 of 1,000") as caught:
        cell("-g 976 -o c[a] --expect c=a+b")
    assert np.array_equal(caught.value.expected, shell["a"] + shell["b"])
    assert not caught.value.actual[976:].any()
    assert len(shell.last.pictures) == 1
    assert np.array_equal(shell["c"], caught.value.actual)
    cell("-g a.size -o c --expect c=a+b+0.01 --atol 0.02")


def test_config_sets_the_defaults(shell, cell):
    shell.run("%config ClMagics.guard = 'always'\n%config ClMagics.quiet = True")
    try:
        assert [(cell("-g 8 -o c").text, clmagic.history[-1].guarded) for _ in range(2)] == [("", True)] * 2
    finally:
        shell.run("%config ClMagics.guard = 'auto'\n%config ClMagics.quiet = False")


def test_the_help_lists_every_flag(notebook):
    request = notebook.client.inspect("%%cl")
    while (reply := notebook.client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != request:
        pass
    assert all(flag in reply["content"]["data"]["text/plain"] for flag in FLAGS)


@pytest.mark.parametrize("mode", ["always", "never"])
def test_printf_is_in_order_with_pythons_output(notebook, mode):
    notebook.run(f'%%cl -g 1 -q --guard {mode}\n__kernel void say() {{ printf("kernel\\n"); }}')
    cell = f"print('before'); say.over(1, guard='{mode}')(); print('after')"
    assert notebook.run(cell).text == "before\nkernel\nafter\n"


def test_anyones_notebook_passes_strict_nbval_on_another_device(tmp_path):
    cells = [
        f"{SETUP}\na = b = np.ones(64, np.float32)",
        "%cl_device",
        f"%%cl -g a.size -o c --plot\n{ADD}",
        '%%cl -g 1 -a n=3 --guard never\n__kernel void say(int n) { n == 1; printf("n is %d\\n", n); }',
        "x = clmagic.ClArray.zeros(64); add.over(64)(a, b, x)",
        "x",
    ]
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.execute(book)
    assert book.cells[3].outputs[-1].text == "n is 3\n"
    nbformat.write(book, tmp_path / "mine.ipynb")
    config = Path(clmagic.__file__).with_name("nbval.cfg")
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "--nbval-sanitize-with", config]
    elsewhere = {**os.environ, "POCL_DEVICES": "basic", "CLMAGIC_DEVICE": "cpu", "CLMAGIC_ZERO_COPY": "0"}
    done = subprocess.run(command, cwd=tmp_path, env=elsewhere, capture_output=True, text=True)
    assert "6 passed" in done.stdout, done.stdout


def test_errors_come_without_clmagics_stack(notebook):
    shown = notebook.run("%%cl -g 8\n" + ADD)
    assert shown.traceback.startswith("BindingError: ") and "clmagic" not in shown.traceback


NORMALISE = """__kernel void biggest(__global const float *x, __global float *m) { if (!get_global_id(0)) *m = x[3]; }
__kernel void norm(__global float *x, float by) { x[get_global_id(0)] /= by; }"""


@pytest.mark.parametrize("expression", ["m[0]", "float(m.max()) + 0", "2 * m[:1].sum()"])
def test_a_flag_cannot_read_a_new_array_before_the_run(shell, expression):
    shell.set(x=np.float32([1, 2, 3, 4]))
    with pytest.raises(BindingError, match=r"(?s)reads `m` before any kernel has run.*as a parameter"):
        shell.run(f"%%cl -g 4 -k biggest,norm -o m[1] -a norm.by={expression}\n{NORMALISE}")
    shell.run(f"%%cl -g 4 -k biggest,norm -o m[1] -a norm.by=m.size + len(m)\n{NORMALISE}")
    assert shell["x"].tolist() == [0.5, 1, 1.5, 2]
    assert (
        "as it was before the run" in shell.run(f"%%cl -g 4 -k biggest,norm -a norm.by={expression}\n{NORMALISE}").text
    )


def test_a_flag_cannot_use_the_counter(shell):
    shell.set(x=np.zeros(1, "f4"), dts=[1, 2, 3], t=0)
    cell = "%%cl -g 1 -r 3 --counter t -a dt={}\n__kernel void k(__global float *x, float dt, int t) {{ *x += dt; }}"
    with pytest.raises(LaunchError, match="flags are evaluated once"):
        shell.run(cell.format("dts[t]"))
    shell.run(cell.format("sum(t for t in dts)"))
    assert shell["x"][0] == 18


def test_a_magic_in_a_function_sees_its_locals(shell, tmp_path):
    (path := tmp_path / "inc.cl").write_text("__kernel void inc(__global int *x) { x[get_global_id(0)] += BY; }")
    shell.set(path=path, x=np.zeros(2, "i4"))
    function = "def f(by):\n    x = np.zeros(3, 'i4')\n    %cl $path -D BY=$by -g x.size {}\n    return x\nmine = f(5)"
    shell.run(function.format(""))
    assert (shell["mine"].tolist(), shell["x"].tolist()) == ([5, 5, 5], [0, 0])
    with pytest.raises(LaunchError, match="the function's own `x`"):
        shell.run(function.format("-o x"))


@pytest.mark.parametrize("taps", ["{3,5,7}", "{3.0f,5.0f,7.0f}"])
def test_braces_in_a_define_get_a_hint(shell, taps):
    cell = "%%cl -g 1 -o y -D TAPS=@\n__kernel void k(__global int *y) { const int t[] = TAPS; *y = t[1]; }"
    with pytest.raises(clmagic.ClError, match=r"double them:  -D TAPS=\{\{"):
        shell.run(cell.replace("@", taps))
    shell.run(cell.replace("@", "{" + taps + "}"))
    assert shell["y"][0] == 5
    with pytest.raises(clmagic.BuildError) as caught:
        shell.run(cell.replace("@", "{max(1, 2)}"))
    assert "double them" not in str(caught.value)
