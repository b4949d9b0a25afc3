"""A `.cl` file in the editor of JupyterLab and of Notebook 7."""

import re
from pathlib import Path

import pytest
from browser import PATIENCE, ROUTES, Lab
from playwright.sync_api import expect
from support import SETUP
from test_browser import browser, server  # noqa: F401

pytestmark = pytest.mark.timeout(900)

FILE = """\
// Adds a step.
//cl: -g x.size
//cl: -D STEP=2
#include "twice.h"
__kernel void step_up(__global float *x) {
    x[get_global_id(0) + SHIFT] += twice(STEP);
}
"""
HEADER = "float twice(float a) { return 2 * a; }\n"


class Workbench:
    """A notebook that has loaded clmagic, and files in a folder below it, each opened in a tab of its own."""

    def __init__(self, browser, server, front_end):  # noqa: F811
        self._browser, self._server, self._front_end = browser, server, front_end
        self.folder = Path(server["root_dir"], front_end, "my kernels")
        self.folder.mkdir(parents=True)
        self.notebook = Lab(browser, server, f"{front_end}/files.ipynb", front_end)
        self.notebook.run(f"{SETUP}\nx = np.zeros(4, np.float32)")

    def open(self, name, text):
        (self.folder / name).write_text(text)
        path = f"{self._front_end}/my kernels/{name}"
        page = self._browser.new_page(viewport={"width": 1100, "height": 500})
        page.set_default_timeout(PATIENCE * 1000)
        route = "edit" if self._front_end == "Notebook" else ROUTES["JupyterLab"]
        page.goto(f"{self._server['url']}{route}/{path}?token={self._server['token']}")
        editor = page.locator(".jp-FileEditor .cm-content:visible")
        expect(editor).to_contain_text(text.split("\n")[0])
        page.locator("#jupyterlab-splash").wait_for(state="detached")
        return page, editor


@pytest.fixture(scope="module", params=ROUTES)
def bench(request, browser, server):  # noqa: F811
    bench = Workbench(browser, server, request.param)
    yield bench
    bench.notebook.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
    bench.notebook.page.close()


@pytest.fixture(scope="module")
def step(bench):
    (bench.folder / "twice.h").write_text(HEADER)
    page, editor = bench.open("step.cl", FILE)
    yield page, editor
    page.close()


def rows(editor):
    return editor.locator(".cm-line").all_text_contents()


def test_a_file_is_opencl_c_and_its_flags_survive_commenting(step):
    page, editor = step
    expect(editor).to_have_attribute("data-language", "opencl")
    expect(editor.locator(".clmagic-flags")).to_have_count(2)
    for number in (1, 5):
        before = rows(editor)[number]
        editor.locator(".cm-line").nth(number).click()
        page.keyboard.press("Control+/")
        assert rows(editor)[number] == re.sub(r"(?=\S)", "// ", before, count=1)
        expect(editor.locator(".clmagic-flags")).to_have_count(1 if number == 1 else 2)
        page.keyboard.press("Control+/")
    for key in ("Control+Home", "Shift+ArrowDown", "Shift+ArrowDown", "Shift+ArrowDown", "Control+/"):
        page.keyboard.press(key)
    expect(editor.locator(".clmagic-flags")).to_have_count(0)
    for key in ("Control+/", "Control+a", "Control+/", "Control+/"):
        page.keyboard.press(key)
    assert rows(editor) == FILE.split("\n")


def test_the_flags_of_a_cell_survive_commenting(bench):
    source = "%%cl\n//cl: -g 3\n//cl: -o y\n__kernel void k(__global int *y) { y[get_global_id(0)] = 7; }"
    lab = bench.notebook
    cell = lab.type(source)
    for key in ("Control+Home", "ArrowDown", "Control+/"):
        lab.page.keyboard.press(key)
    assert lab.text(cell).split("\n")[1] == "// //cl: -g 3"
    expect(cell.locator(".clmagic-flags")).to_have_text(["%%cl", "//cl: -o y"])
    for key in ("Control+/", "Control+Enter"):
        lab.page.keyboard.press(key)
    assert lab.text(cell) == source
    expect(lab.output(cell)).to_contain_text("3 work-items")


def test_a_file_has_squiggles_help_completion_and_the_marks_of_a_run(bench, step):
    page, editor = step
    squiggle, failed = editor.locator(".clmagic-squiggle"), editor.locator(".clmagic-failed")
    expect(squiggle).to_have_text("SHIFT")
    squiggle.hover()
    expect(page.locator(".clmagic-tooltip")).to_contain_text("undeclared identifier 'SHIFT'")

    caller = bench.notebook.start('%cl "my kernels/step.cl" -D SHIFT=1\nstep_up(x)')
    expect(failed).to_contain_text("x[get_global_id(0) + SHIFT]")
    caller.locator(".cm-content").fill('%cl "my kernels/step.cl" -D SHIFT=0\nstep_up(x)')
    caller.locator(".cm-content").press("Control+Enter")
    expect(failed).to_have_count(0)

    editor.locator(".cm-line").nth(5).click()
    page.keyboard.press("End")
    page.keyboard.type(" x[0] = nowhere;")
    expect(squiggle).to_have_text("nowhere")
    page.keyboard.type(" min(1, get_num_g")
    page.keyboard.press("Shift+Tab")
    expect(page.locator(".clmagic-help")).to_contain_text("T min(T x, T y)")
    page.keyboard.press("Tab")
    page.locator(".jp-Completer-item", has_text="get_num_groups").click()
    expect(editor.locator(".cm-line").nth(5)).to_contain_text("min(1, get_num_groups")

    page.keyboard.press("Control+End")
    page.keyboard.type("int sign_of(int n) {\nif (n < 0)\nreturn -1;\nreturn 1;\n}")
    assert rows(editor)[-4:] == ["    if (n < 0)", "        return -1;", "    return 1;", "}"]


def test_a_header_is_c_until_a_kernel_includes_it(bench):
    page, header = bench.open("half.h", "float half_of(float a) { return a / 2; }\n")
    expect(header).to_have_attribute("data-language", "cpp")
    bench.notebook.run('%%cl\n#include "my kernels/half.h"\n__kernel void halve(float a) { half_of(a); }')
    header.click()
    expect(header).to_have_attribute("data-language", "opencl")
    page.keyboard.press("Control+End")
    page.keyboard.type("int one() { return 1 }")
    expect(header.locator(".clmagic-squiggle")).to_have_text("1")
    bench.notebook.restart()
    expect(header.locator(".clmagic-squiggle")).to_have_count(0)
    page.close()
