"""The same cells in terminal IPython, in nbconvert's HTML and under nbval."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from support import ADD, SETUP

import clmagic

BROKEN = "%%cl\n__kernel void k(__global int *x) {\n    x[threadIdx.x] = 1;\n}"
STRAYS = "%%cl -g 1024\n__kernel void scale(__global float *a) { a[get_global_id(0)] *= 2; }"
CELLS = [
    f"{SETUP}\na, b = np.ones((2, 1000), np.float32)",
    f"%%cl -g a.size -o c --plot --expect c=a+b\n{ADD}",
    BROKEN,
    STRAYS,
    '%%cl -q -g 1\n#ifdef PICKY\n#warning as some drivers do\n#endif\n__kernel void hi() { printf("hello\\n"); }',
    "%cl_device",
    "%cl_device cpu",
    "print('sum', c.sum())",
]


def test_terminal_ipython(tmp_path):
    typed = "".join(f"{cell}\n\n\n" if cell.startswith("%%") else f"{cell}\n" for cell in CELLS)
    shown = subprocess.run(
        [sys.executable, "-m", "IPython", "--simple-prompt", "--no-banner", f"--ipython-dir={tmp_path}"],
        input=typed,
        env={**os.environ, "CLMAGIC_DEVICE": "cpu", "PYTHONIOENCODING": "utf-8"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        check=True,
    ).stdout
    wanted = [
        r"add built for [^‹›\n]+, no warnings\n  a  float32 \(1000,\)  → in\n",
        r"line 3: error: .*\n    3 \|     x\[threadIdx\.x\] = 1;\n      \|       \^\n      hint: ",
        "BuildError",
        r"`scale` wrote `a\[1000\]`",
        "hello\n",
        r"Device +Type +Units",
        "sum 2000.0",
    ]
    assert re.search(r"[\s\S]*".join(wanted), shown), shown
    assert not re.search("<div|<span|Traceback|tempfile|generated", shown)


@pytest.fixture(scope="module")
def executed():
    cells = [
        nbformat.v4.new_code_cell(cell, metadata={"tags": ["raises-exception"] * (cell in (BROKEN, STRAYS))})
        for cell in CELLS
    ]
    notebook = nbformat.v4.new_notebook(cells=cells)
    return NotebookClient(notebook, store_widget_state=False).execute(env={**os.environ, "CLMAGIC_DEVICE": "cpu"})


def test_nbconvert_html(executed):
    page = BeautifulSoup(HTMLExporter().from_notebook_node(executed)[0], "html.parser")
    reports = [block.get_text() for block in page.select(".jp-OutputArea .clmagic")]
    assert re.fullmatch(r"add built for .*float32 \(1000,\).*1,000 work-items: .*c matches a\+b\.", reports[0])
    assert "  3 |     x[threadIdx.x] = 1;" in reports[1]
    assert any("Max group" in report for report in reports)
    assert not set("‹›") & set("".join(reports))
    assert len(page.select(".jp-OutputArea img")) == 1


def nbval(notebook, folder, **environment):
    nbformat.write(notebook, folder / "mine.ipynb")
    sanitize = Path(clmagic.__file__).with_name("nbval.cfg")
    return subprocess.run(
        [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", f"--nbval-sanitize-with={sanitize}"],
        cwd=folder,
        env={**os.environ, "CLMAGIC_DEVICE": "cpu", **environment},
        capture_output=True,
        text=True,
    ).stdout


def test_nbval_passes_on_another_device_that_copies_and_warns(executed, tmp_path):
    elsewhere = {"POCL_DEVICES": "basic basic", "CLMAGIC_ZERO_COPY": "0", "POCL_EXTRA_BUILD_FLAGS": "-DPICKY"}
    assert f" {len(CELLS)} passed" in nbval(executed, tmp_path, **elsewhere)


def test_nbval_notices_a_changed_shape_and_a_changed_result(executed, tmp_path):
    changed = nbformat.reads(nbformat.writes(executed), 4)
    changed.cells = [changed.cells[index] for index in (0, 1, -1)]
    changed.cells[0].source = changed.cells[0].source.replace("1000", "999")
    assert " 2 failed, 1 passed" in nbval(changed, tmp_path)
