"""Tab, as a notebook's front end asks a real kernel for it."""

import pytest
from support import ADD, Notebook


@pytest.fixture(scope="module")
def notebook():
    with Notebook(POCL_DEVICES="pthread basic") as running:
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
    assert complete(notebook, f"%cl {tmp_path}/missing.cl -k zzz") == set()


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
