"""The kernel's side of the editor, asked as the extension asks a real kernel."""

from pathlib import Path

import pytest
from support import ADD, Notebook, intel_environment

from clmagic.notebook.editor import NAME, VERSION

KERNEL = "__kernel void k(__global int *x) {{\n{}\n}}".format


def send(notebook, kind, content, **metadata):
    message = notebook.client.session.msg(kind, content, metadata=metadata)
    notebook.client.shell_channel.send(message)
    return message["header"]["msg_id"]


def check(notebook, cell, **about_file):
    """The findings for a cell that has not run. Nothing else may come of it."""
    send(notebook, "comm_msg", {"comm_id": NAME, "data": {"version": VERSION, "text": cell, **about_file}})
    while (message := notebook.client.get_iopub_msg(timeout=120))["msg_type"] != "comm_msg":
        assert message["msg_type"] == "status", message["content"]
    assert message["content"]["data"]["text"] == cell
    return message["content"]["data"]["findings"]


def places(findings, cell):
    return [(each["line"], cell.split("\n")[each["line"] - 1][each["start"] : each["end"]]) for each in findings]


def failures(notebook, cell, name="this"):
    """What the editor is told when a cell runs."""
    request, told = send(notebook, "execute_request", {"code": cell, "silent": False}, cellId=name), []
    while True:
        message = notebook.client.get_iopub_msg(timeout=120)
        if message["msg_type"] == "comm_msg" and message["content"]["comm_id"] == NAME:
            told.append(message["content"]["data"])
        if message["parent_header"].get("msg_id") == request and message["content"].get("execution_state") == "idle":
            return told


@pytest.mark.parametrize(
    ("cell", "wanted"),
    [
        (f"%%cl -g 4 -o c\n{ADD}", []),
        ("x = nowhere", []),
        ("%%cl\n" + KERNEL("x[0] = nowhere;"), [(3, "nowhere")]),
        ("%%cl\n" + KERNEL("x[0] = 12\nx[1] = 2;"), [(3, "12")]),
        ("%%cl\n" + KERNEL("/* é😀 */ x[0] = nowhere;"), [(3, "nowhere")]),
        ("\n// above\n%%cl\n//cl: -g 4\n" + KERNEL("x[0] = nowhere;"), [(6, "nowhere")]),
        ("%%cl\n" + KERNEL("int sum;\nx[get_global_id(0)] = sum;"), [(4, "sum")]),
        ("%%cl -D N=4 -D T=int\n" + KERNEL("T a[N] = {0}; x[get_global_id(0)] = a[0] + M;"), [(3, "M")]),
        ("%%cl\n//cl: --tune N=4,8 T='int','uint'\n" + KERNEL("T a[N] = {0}; x[get_global_id(0)] = a[0];"), []),
        ("%%cl --tune N=range(4,9)\n" + KERNEL("int a[N];\nx[0] = a;\nx[1] = M;"), [(5, "M")]),
        ("%%cl -D T={kind()}\n" + KERNEL("T v = 0;\nx[0] = v.x;\nx[1] = M;"), [(5, "M")]),
        ("%%cl -D N={n()}\n#if N != 3\n#error no\n#endif", []),
        ("%%cl --options {more()}\n" + KERNEL("x[0] = M;"), []),
        ("%%cl -g 4\n//cl: --plto\n" + ADD, [(2, "--plto")]),
        ("%%cl --header h\nT twice(T x) { return N * x; }\nint one() { return 1 }", [(3, "1")]),
        ("%%cl\n" + KERNEL('__asm__("nop");'), []),
    ],
)
def test_findings_lie_on_their_words(notebook, cell, wanted):
    assert places(check(notebook, cell), cell) == wanted


def test_a_finding_has_its_severity_and_hint(notebook):
    (found,) = check(notebook, "%%cl\n" + KERNEL("x[threadIdx.x] = 1;"))
    assert (found["severity"], found["message"]) == ("error", "use of undeclared identifier 'threadIdx'")
    assert "get_local_id(0)" in found["hint"]
    (found,) = check(notebook, "%%cl\n" + KERNEL("if (get_local_id(0)) barrier(CLK_LOCAL_MEM_FENCE);"))
    assert found["severity"] == "warning"


@pytest.mark.parametrize("line", ["# x[0] = 1;", "# if (x[0] > 1) {", "# if (x[0] > 1)", "# }", "# else", "# int y;"])
def test_a_line_commented_as_python_gets_a_hint(notebook, line):
    cell = "%%cl\n" + KERNEL(f"    {line}")
    assert "starts with `//`" in check(notebook, cell)[0]["hint"]
    assert "starts with `//`" in notebook.run(cell).text


def test_a_misspelt_directive_is_no_comment(notebook):
    assert [found["hint"] for found in check(notebook, "%%cl\n#defin N 4")] == [""]


def test_no_expression_runs_but_plain_variables_are_read(notebook):
    notebook.run("calls, size = [], -1\nclass Loud(int):\n    def __str__(self): calls.append(1)\nloud = Loud()")
    flags = "-g calls.append(1) -D A={calls.append(1)} -D B=$loud --tune C=calls.append(1) -d {calls.append(1)}"
    assert check(notebook, f"%%cl {flags}\n" + KERNEL("x[get_global_id(0)] = A + B + C;")) == []
    assert notebook.value("calls") == "[]"
    (found,) = check(notebook, "%%cl -D N=$size\n" + KERNEL("int a[N];"))
    assert "negative size" in found["message"]


def test_header_cells_are_read_as_they_last_ran(notebook):
    cell = '%%cl\n#include "shared"\n' + KERNEL("x[get_global_id(0)] = one();")
    assert "not found" in check(notebook, cell)[0]["message"]
    notebook.run("%%cl --header shared -q\nint one() { return 1; }")
    assert check(notebook, cell) == []
    notebook.run("%%cl --header shared -q\nint one() { return uno; }")
    (found,) = check(notebook, cell)
    assert (found["line"], found["message"]) == (2, "shared, line 2: use of undeclared identifier 'uno'")


def test_a_file_is_read_as_it_is_typed_with_its_flags_its_headers_and_its_latest_build(notebook, tmp_path):
    def found(text, name="k.cl"):
        return places(check(notebook, text, path=str(tmp_path / name), is_opencl=True), text)

    text = '// A note.\n//cl: -D N=2\n#include "one.h"\n' + KERNEL("x[get_global_id(0)] = N + M + one();")
    (tmp_path / "one.h").write_text("int one() { return 1; }")
    (tmp_path / "k.cl").write_text("")
    assert found(text) == [(5, "M")]
    assert found(text.replace("-D N=2", "--plto")) == [(2, "--plto")]
    assert found(text.replace("one.h", "two.h"))[0][0] == 3
    assert found(text, "deleted.cl") == []
    (tmp_path / "k.cl").write_text(text)
    assert not notebook.run(f"%cl {tmp_path}/k.cl -D M=3").error
    assert found(text) == found(f"{text}\n") == []
    assert found(text.replace("N + M", "L + M")) == [(5, "L")]
    assert found("T one() { return N; }\nint two() { return 2 }", "one.h") == [(2, "2")]


def test_a_failed_line_of_a_file_is_marked_until_the_cell_runs_again(notebook, tmp_path):
    (tmp_path / "bad.h").write_text(header := "\nint one() { return uno; }")
    (tmp_path / "k.cl").write_text('#include "bad.h"\n' + KERNEL("x[0] = one();"))
    (told,) = failures(notebook, f"%cl {tmp_path}/k.cl")
    assert (Path(told["path"]).resolve(), told["text"]) == (tmp_path / "bad.h", header)
    assert places(told["findings"], header) == [(2, "uno")]
    assert failures(notebook, "pass", "another") == []
    assert [(each["path"], each["findings"]) for each in failures(notebook, "pass")] == [(told["path"], [])]


def test_typing_loads_neither_drivers_nor_clang_and_outlives_its_worker():
    cell = "%%cl\n" + KERNEL("x[0] = nowhere;")
    with Notebook() as notebook:
        assert len(check(notebook, cell)) == 1
        loaded = " ".join(each.path for each in notebook.process().memory_maps())
        assert "libpocl" not in loaded and "libclang" not in loaded
        (worker,) = notebook.process().children()
        worker.kill()
        worker.wait(60)
        notebook.run("%reload_ext clmagic")
        assert len(check(notebook, cell)) == 1
        notebook.run("%unload_ext clmagic")
        assert notebook.client.comm_info(NAME, reply=True, timeout=120)["content"]["comms"] == {}


@pytest.mark.parametrize("above", ["", "\n  \n", "// a note\n\n", "# a note\n", "/* two\n   lines */\n"])
def test_a_build_error_keeps_the_editors_line_whatever_is_above_the_magic(notebook, above):
    cell, line = f"{above}%%cl\n" + KERNEL("x[0] = nowhere;"), 3 + above.count("\n")
    assert f"line {line}: error" in notebook.run(cell).text
    (told,) = failures(notebook, cell)
    assert (told["id"], told["text"], places(told["findings"], cell)) == ("this", cell, [(line, "nowhere")])


def test_flags_above_the_magic_count(notebook):
    assert not notebook.run("//cl: -g 3 -o x\n%%cl\n" + KERNEL("x[get_global_id(0)] = 7;")).error
    assert notebook.value("x") == "[7 7 7]"


def test_a_fault_is_marked_in_the_cell_that_holds_its_line(notebook):
    header = "%%cl --header stores\nvoid put(__global int *x, int i) {\n    x[i] = 1;\n}"
    cell = '%%cl -g 4 -o x -a n=0\n#include "stores"\n__kernel void far(__global int *x, int n) {\n'
    cell += "    if (n > 0) x[n] = 1;\n    if (n < 0) put(x, n);\n}"
    assert failures(notebook, header, "header") == failures(notebook, cell, "kernel") == []
    for call, name, line in (("far.over(1)(x, 9)", "kernel", 4), ("far.over(1)(x, -1)", "header", 3)):
        (told,) = failures(notebook, call, "caller")
        assert (told["id"], told["by"], told["findings"][0]["line"]) == (name, "caller", line)
        assert "but `x` has 4 elements" in told["findings"][0]["message"]
    assert places(told["findings"], header) == [(3, "x[i]")]
    notebook.run("old = far")
    assert failures(notebook, "%%cl\n\n\n\n__kernel void far(int n) {}", "kernel") == []
    assert failures(notebook, "old.over(1)(x, 9)") == []


def test_a_timeout_marks_its_loop(notebook):
    cell = "%%cl -g 1 -o x --timeout 0.2\n__kernel void spin(volatile __global int *x) {\n  while (!x[0]) {}\n}"
    (told,) = failures(notebook, cell)
    assert places(told["findings"], cell) == [(3, "while (!x[0]) {}")]


def test_a_race_marks_both_of_its_lines(notebook):
    body = "__local int t[8];\nint i = get_local_id(0);\nt[i] = i;\nx[i] = t[7 - i];"
    (told,) = failures(notebook, "%%cl -g 8 -l 8 -o x --check\n" + KERNEL(body))
    assert {found["line"] for found in told["findings"]} >= {5, 6}
    assert "race" in told["findings"][0]["message"]


@pytest.mark.pocl
def test_what_only_the_driver_can_read_is_not_underlined_once_it_has_built(notebook):
    cell = "%%cl\n" + KERNEL("x[get_global_id(0)] = _cl_abs(x[0]);")
    assert places(check(notebook, cell), cell) == [(3, "_cl_abs")]
    assert not notebook.run(cell).error
    assert check(notebook, cell) == []


def test_with_two_drivers_a_cell_is_checked_for_its_own_device():
    body = "\n#ifdef cl_intel_subgroups\n#error Intel\n#else\n#error other\n#endif"

    def reported(flags):
        return [each["message"] for each in check(notebook, f"%%cl {flags}{body}")]

    with Notebook(**intel_environment()) as notebook:
        for _ in ("before the notebook loads the drivers", "after that"):
            assert (reported(""), reported("-d pocl")) == (["Intel"], ["other"])
            notebook.run("clmagic.devices()")
        assert not notebook.run("%cl_device pocl").error
        assert (reported(""), reported("-d intel(r) corporation")) == (["other"], ["Intel"])
