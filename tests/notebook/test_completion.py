"""Tab, Shift-Tab and `?`, as a notebook's front end asks a real kernel for them."""

import re

import pytest
from support import ADD, Notebook, colab_environment

from clmagic.compiler.source import load
from clmagic.language import reference
from clmagic.language.proofreading import Proof, proofread
from clmagic.language.read.target import Target


@pytest.fixture(scope="module", params=["current", "colab"])
def notebook(request):
    is_old = request.param == "colab"
    with Notebook(POCL_DEVICES="pthread basic", **(colab_environment() if is_old else {})) as running:
        assert running.value("__import__('IPython').version_info < (8,)") == str(is_old)
        yield running


def complete(notebook, cell):
    """The cursor's line as each match would leave it. A | marks the cursor, which is otherwise at the end."""
    before, _, after = cell.partition("|")
    reply = notebook.client.complete(before + after, len(before), reply=True, timeout=120)["content"]
    assert reply["status"] == "ok"
    return {(before[: reply["cursor_start"]] + match).rpartition("\n")[2] for match in reply["matches"]}


@pytest.mark.parametrize(
    ("typed", "wanted"),
    [
        ("%%cl --rou|", {"%%cl --round-up"}),
        ("%%cl --round-|", {"%%cl --round-up"}),
        ("%%cl -g a.size --glo|", {"%%cl -g a.size --global"}),
        ("%%cl --o| -g 4", {"%%cl --offset", "%%cl --out", "%%cl --options"}),
        ("%%cl -g 4 --guard a|", {"%%cl -g 4 --guard auto", "%%cl -g 4 --guard always"}),
        ("%%cl -g 4\n//cl: --time|", {"//cl: --timeout"}),
    ],
)
def test_flags(notebook, typed, wanted):
    assert complete(notebook, f"{typed}\n{ADD}") == wanted


def test_flags_of_line_magics(notebook):
    assert complete(notebook, "%cl add.cl --pi") == {"%cl add.cl --pipeline"}
    assert complete(notebook, "%cl_device --") == {"%cl_device --list", "%cl_device --reset"}


def test_a_dash_offers_short_and_long_flags(notebook):
    assert complete(notebook, f"%%cl -|\n{ADD}") >= {"%%cl -g", "%%cl -D", "%%cl --plot"}


def test_kernel_names_come_from_the_cell_before_it_is_built(notebook):
    body = """
__kernel void step_one(__global int *x) {}
kernel __attribute__((reqd_work_group_size(8, 1, 1))) void step_two() {}
// __kernel void step_old() {}
void step_helper() {}"""
    assert complete(notebook, f"%%cl -k |{body}") == {"%%cl -k step_one", "%%cl -k step_two"}
    assert complete(notebook, f"%%cl -k step_one,step_t|{body}") == {"%%cl -k step_one,step_two"}


def test_kernel_names_come_from_the_file(notebook, tmp_path):
    path = tmp_path / "my kernels.cl"
    path.write_text(ADD, encoding="utf-16")
    assert complete(notebook, f"%cl {path} -g 4 -k a") == {f"%cl {path} -g 4 -k add"}
    assert complete(notebook, f"%cl {tmp_path}/missing.cl -k zzz") == {f"%cl {tmp_path}/missing.cl -k zzz"}


def test_paths_complete_only_to_what_exists_and_suits(notebook, tmp_path):
    (tmp_path / "lib").mkdir()
    for name in ("load.cl", "local.h", "log.txt"):
        (tmp_path / name).touch()
    notebook.run(f"%cd {tmp_path}")
    notebook.run("%%cl --header lattice -q\n#define SIDE 4")
    assert complete(notebook, "%cl l") == {"%cl lib/", "%cl load.cl"}
    assert complete(notebook, "%cl ./lo") == {"%cl ./load.cl"}
    assert complete(notebook, "%cl load.cl -I l") == {"%cl load.cl -I lib/"}
    assert complete(notebook, "%cl time") == {"%cl time"}
    assert complete(notebook, '%%cl\n#include "l') == {
        f'#include "{n}' for n in ("lattice", "lib/", "load.cl", "local.h")
    }
    assert complete(notebook, "%%cl\n#include <clmagic/ra") == {"#include <clmagic/random.h"}
    assert "%%cl -g np.pi" in complete(notebook, "%%cl -g np.p|\n")


def test_timings_complete_the_kernels_that_were_built(notebook):
    assert not notebook.run(f"%%cl\n{ADD}").error
    assert complete(notebook, "%cl_timings ad") == {"%cl_timings add"}


@pytest.mark.parametrize("start", ["%cl_device ", "%%cl -g 4 -d ", "%%cl -d 0,"])
def test_device_names(notebook, start):
    name = notebook.value("clmagic.use('pthread').device.name")
    assert complete(notebook, start) >= {start + name, start + "cpu", start + "all"}
    for length in (3, len("pthread-"), len(name) - 1):
        assert complete(notebook, start + name[:length]) == {start + name}


def test_variables_complete_in_values_and_other_cells_are_left_alone(notebook):
    notebook.run("pixel_count = 4")
    assert "%%cl -g pixel_count" in complete(notebook, f"%%cl -g pixel_c|\n{ADD}")
    assert "x = --pixel_count" in complete(notebook, "x = --pixel_c")
    assert not any("--plot" in line for line in complete(notebook, "%%bash\n//cl: --pl"))


BODY = """%%cl -D TILE_SIZE=4 --tune UNROLL=1,2
typedef struct {{ float mass; }} body;
float halve(float value) {{ return value / 2; }}  // half_baked
__kernel void k(__global body *bodies) {{
{}
}}""".format


@pytest.mark.parametrize(
    ("typed", "wanted"),
    [
        ("get_gl|", {"get_global_id", "get_global_size", "get_global_offset"}),
        ("n-get_i|", {f"n-get_image_{each}" for each in ("width", "height", "depth", "dim", "array_size")}),
        ("x[2*get_num|(0)]", {"x[2*get_num_groups"}),
        ("ushort1|", {"ushort16"}),
        ("__loc|", {"__local"}),
        ("CLK_LOC|", {"CLK_LOCAL_MEM_FENCE"}),
        ("bod|", {"body", "bodies"}),
        ("bodies[0].ma|", {"bodies[0].mass"}),
        ("bodies[0].__g|", {"bodies[0].__g"}),
        ("bodies->|", {f"bodies->{each}" for each in ("mass", "x", "y", "z", "w", "lo", "hi", "even", "odd")}),
        ("TILE|", {"TILE_SIZE"}),
        ("UNR|", {"UNROLL"}),
        ("half_b|", {"half_b"}),
        ("get_ipy|", {"get_ipy"}),
    ],
)
def test_the_body_completes_opencl_and_its_own_names_and_no_python(notebook, typed, wanted):
    assert {each for each in complete(notebook, BODY(typed)) if "channel" not in each} == wanted


def test_the_body_completes_names_from_header_cells(notebook):
    notebook.run("%%cl --header physics -q\n#define GRAVITY 9.81f")
    assert complete(notebook, '\n// above\n%%cl\n#include "physics"\nGRAV') == {"GRAVITY"}


def test_unloading_gives_tab_back_to_python(notebook):
    notebook.run("%unload_ext clmagic")
    unloaded = complete(notebook, BODY("get_gl|"))
    notebook.run("%load_ext clmagic")
    assert "get_global_id" in complete(notebook, BODY("get_gl|")) - unloaded


def explain(notebook, cell):
    before, _, after = cell.partition("|")
    reply = notebook.client.inspect(before + after, len(before), reply=True, timeout=120)["content"]
    return reply["data"].get("text/plain")


@pytest.mark.parametrize(
    ("typed", "start"),
    [
        ("mi|n(1, 2)", "T min(T x, T y)\n\nThe smaller"),
        ("min|", "T min("),
        ("min(|", "T min("),
        ("clamp(sqrt(x), lo|w, 1)", "T clamp("),
        ("clamp(sqrt(|x), low, 1)", "F sqrt("),
        ("convert_int4_sat_rte|", "int4 convert_int4_sat("),
        ("halve(|", "float halve(float value) { return"),
    ],
)
def test_shift_tab_explains_opencl(notebook, typed, start):
    assert explain(notebook, BODY(typed)).startswith(start)


def test_shift_tab_explains_flags_and_keeps_python_to_python(notebook):
    assert explain(notebook, "%%cl -g 4 --rou|nd-up\n").startswith("--round-up \n\nRound the global size")
    assert explain(notebook, BODY("print|")) is None
    assert "iterable" in explain(notebook, "min|")


def test_a_question_mark_gives_a_kernels_signature_and_source(notebook):
    assert not notebook.run(f"%%cl -g 1 -o c -a b=[1]  -a a=[2] -k add\nint other(int x) {{ return x; }}\n{ADD}").error
    short, whole = (
        re.sub(r"\x1b\[[\d;]*m", "", reply["content"]["payload"][0]["data"]["text/plain"])
        for reply in (notebook.client.execute(each, reply=True, timeout=120) for each in ("add?", "add??"))
    )
    assert "__kernel void add(__global const float *a, __global const float *b, __global float *c)" in short
    assert "Call it as add(), or" in short and ADD in short and "other" not in short
    assert "int other" in whole


def test_the_signatures_that_are_shown_compile():
    calls = []
    for name, (signature, _) in reference.functions().items():
        if "half" in name.removeprefix("half_") or name.startswith(("as_", "convert_")) or name == "printf":
            continue
        params = signature.partition("(")[2].removesuffix(")")
        pointers = {"atomic": "__global ", "vload": "__global ", "async": "__local "}
        space = next((space for start, space in pointers.items() if name.startswith(start)), "")
        params = params.replace("const T *from", "const __global T *from").replace("T *to", f"{space}T *to")
        params = params.replace("volatile", f"volatile {space}")
        params = params.replace("image2d_t", "write_only image2d_t") if name.startswith("write_") else params
        params = re.sub(r"\b([TI]) ", r"\g<1>4 ", params).replace("I4", "uint4") if "shuffle" in name else params
        params = re.sub(r"\b[TF](?=\d*\b)", "float", re.sub(r"\bI\b", "int", params))
        arguments = [param.split()[-1].lstrip("*") for param in params.split(", ") if param]
        calls.append(f"void try_{name}({params}) {{ {name}({', '.join(arguments)}); }}")
    assert len(calls) > 190
    assert not [each for each in proofread(Proof(load("\n".join(calls))), Target()) if each.severity == "error"]
