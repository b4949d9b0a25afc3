"""What a learner sees in JupyterLab, and for the editor and the widgets in Notebook 7 too."""

import os
import re

import pytest
from browser import CHROMIUM, KERNEL, ROUTES, Lab, chromium, jupyter_server
from playwright.sync_api import expect
from support import ADD, SETUP

pytestmark = pytest.mark.timeout(900)

START = f"{SETUP}\na, b = np.ones((2, 1000), np.float32)"


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Chromium on the PATH")
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    with jupyter_server(tmp_path_factory.mktemp("lab")) as running:
        yield running


@pytest.fixture(scope="module")
def tabs(browser, server):
    """One notebook for each front end, which the tests share. It is opened when it is first asked for."""
    opened = {}

    def tab(front_end):
        if front_end not in opened:
            opened[front_end] = Lab(browser, server, f"{front_end}.ipynb", front_end)
            opened[front_end].run(START)
        return opened[front_end]

    return tab


@pytest.fixture
def lab(tabs):
    return tabs("JupyterLab")


@pytest.fixture(params=ROUTES)
def either(request, tabs):
    return tabs(request.param)


def test_the_first_lesson_runs(browser, server):
    lesson = Lab(browser, server, "01_first_kernel.ipynb")
    lesson.command("notebook:clear-all-cell-outputs")
    expect(lesson.page.locator(".jp-OutputArea-child")).to_have_count(0)
    lesson.page.get_by_role("menuitem", name="Run", exact=True).click()
    lesson.page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
    afterwards = lesson.run("run = add.over(a.size)(a, b, c)\nprint('agrees:', np.array_equal(c, a + b))")
    expect(afterwards).to_have_text("agrees: True")
    expect(lesson.page.locator(".jp-CodeCell .jp-InputPrompt", has_not_text=re.compile(r"\d"))).to_have_count(0)
    first = lesson.cells.filter(has_text="__kernel void add").first
    expect(first.locator(".clmagic")).to_contain_text(re.compile(r"add built for pthread.*work-items: .*kernel"))
    expect(first.locator(".jp-RenderedImage img")).to_be_visible()
    expect(lesson.page.locator("[data-mime-type$='stderr'], [data-mime-type$='error']")).to_have_count(0)
    lesson.page.close()


def test_the_next_run_uses_the_device_chosen_in_the_picker(lab):
    cell = f"%%cl -g a.size -o c\n{ADD}"
    expect(lab.run(cell)).to_contain_text("built for pthread")
    picker = lab.run("%cl_device")
    picker.get_by_role("option", name="basic").click()
    expect(picker.locator(".clmagic b")).to_contain_text("basic")
    expect(lab.run(cell)).to_contain_text("built for basic")
    lab.run("%cl_device pthread")
    expect(picker.locator("option:checked")).to_contain_text("pthread")


def test_a_build_error_shows_on_its_line(lab):
    output = lab.run("%%cl\n__kernel void k(__global int *x) {\n    x[0] = nowhere; // $x$ <b>y</b>\n}")
    expect(output).to_contain_text("error line 3: use of undeclared identifier 'nowhere'")
    expect(output).to_contain_text("BuildError")
    excerpt, log = output.locator(".clmagic pre").all()
    expect(excerpt).to_contain_text("3 |     x[0] = nowhere; // $x$ <b>y</b>")
    word, caret = (excerpt.get_by_text(each, exact=True).bounding_box() for each in ("=", "^"))
    assert caret["x"] == pytest.approx(word["x"] + 2 * word["width"], abs=1)
    expect(log).to_be_hidden()
    output.get_by_text("Build log").click()
    expect(log).to_contain_text("nowhere")


def test_an_endless_kernel_is_interrupted_and_the_notebook_goes_on(lab):
    lab.run("x = np.arange(4, dtype=np.int32)")
    cell = lab.start("%%cl -g 1\n__kernel void spin(volatile __global int *x) { while (x[0] >= 0) x[1]++; }")
    lab.page.wait_for_function(f"{KERNEL}.status == 'busy'")
    lab.page.wait_for_timeout(4000)  # on a slow machine the interrupt meets the build instead, which must work too
    lab.page.locator("[data-command='notebook:interrupt-kernel']").click()
    expect(lab.output(cell)).to_contain_text("KeyboardInterrupt")
    expect(lab.run("%%cl -g 4\n__kernel void twice(__global int *x) { x[get_global_id(0)] *= 2; }")).to_contain_text(
        "4 work-items"
    )
    expect(lab.run("x.tolist()")).to_contain_text("[0, 2, 4, 6]")


def test_a_live_picture_moves_in_place_and_stays_after_stop(lab):
    cell = lab.start("picture = clmagic.show(a)\nfor n in range(10**9): picture.update(np.sin(np.arange(99) / 9 + n))")
    image = cell.locator(".jp-RenderedImage img")
    for _ in range(3):
        expect(image).not_to_have_attribute("src", image.get_attribute("src"))
    lab.page.locator("[data-command='notebook:interrupt-kernel']").click()
    expect(lab.output(cell)).to_contain_text("KeyboardInterrupt")
    expect(image).to_have_count(1)
    expect(image).to_be_visible()


def test_tab_completes_a_flag(lab):
    editor = lab.type("%%cl -g 100 --").locator(".cm-content")
    editor.press_sequentially("ro")
    editor.press("Tab")
    lab.page.locator(".jp-Completer-item", has_text="round-up").click()
    expect(editor).to_have_text("%%cl -g 100 --round-up")


def test_a_report_follows_the_theme_and_fits_a_narrow_window(lab):
    report = lab.run(f"%%cl -g a.size -o c --expect c=a+b\n{ADD}").locator(".clmagic")
    for theme, ink in (("Dark", r"rgba?\(255, 255, 255"), ("Light", r"rgba?\(0, 0, 0")):
        lab.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(report.locator("td").first).to_have_css("color", re.compile(ink))
    lab.page.set_viewport_size({"width": 420, "height": 900})
    lab.page.evaluate("jupyterapp.shell.collapseLeft()")
    lab.page.wait_for_function("box => box.clientWidth > 200 && box.clientWidth < 420", arg=report.element_handle())
    assert report.evaluate("box => [box, ...box.querySelectorAll('div')].every(e => e.scrollWidth <= e.clientWidth)")
    lab.page.set_viewport_size({"width": 1100, "height": 900})


def hover(lab, mark):
    """The tooltip of a mark."""
    lab.page.mouse.move(0, 0)
    mark.hover()
    return lab.page.locator(".clmagic-tooltip")


def test_a_kernel_is_typed_key_by_key(either):
    cell, keyboard = either.type(""), either.page.keyboard
    keyboard.type("%%cl -g 4 -o x\n//cl: -D N=2\n__kernel void k(__global int *x,\nint n) {\n// it's typed\n")
    keyboard.type("for (int i = 0; i < N; i++) {\nif (i < n)\nx[get_global_id(0)] += threadIdx;\nn--;\n}\n}")
    assert either.text(cell).split("\n")[2:] == [
        "__kernel void k(__global int *x,",
        "                int n) {",
        "    // it's typed",
        "    for (int i = 0; i < N; i++) {",
        "        if (i < n)",
        "            x[get_global_id(0)] += threadIdx;",
        "        n--;",
        "    }",
        "}",
    ]
    expect(cell.locator(".clmagic-flags")).to_have_count(2)
    expect(cell.locator(".cm-matchingBracket")).to_have_text(["{", "}"])
    expect(cell.locator(".cm-nonmatchingBracket")).to_have_count(0)
    inks = [
        cell.get_by_text(word, exact=True).first.evaluate("span => getComputedStyle(span).color")
        for word in ("__kernel", "// it's typed", "get_global_id", "+=")
    ]
    assert len(set(inks)) == len(inks)

    squiggle = cell.locator(".clmagic-squiggle")
    expect(squiggle).to_have_text("threadIdx")
    expect(hover(either, squiggle)).to_contain_text(re.compile("undeclared identifier.*hint threadIdx is CUDA"))
    squiggle.click()
    keyboard.press("Control+/")
    expect(cell.locator(".cm-line").nth(7)).to_have_text("// x[get_global_id(0)] += threadIdx;")
    expect(squiggle).to_have_count(0)
    keyboard.press("Control+/")
    expect(squiggle).to_have_text("threadIdx")
    expect(cell.locator(".jp-OutputArea-child")).to_have_count(0)
    expect(cell.locator(".jp-InputPrompt")).to_have_text("[ ]:")


def test_else_and_case_are_indented_and_a_missing_semicolon_is_easy_to_see(lab):
    lines = [
        "int f(int a, int b) {",
        "    if (a)",
        "        if (b)",
        "            a = 1;",
        "        else if (b > 2) {",
        "            a = 2;",
        "        }",
        "        else",
        "            a = 3;",
        "    else",
        "        a = 4;",
        "    switch (a) {",
        "        case 1:",
        "        case 2:",
        "            if (b)",
        "                a++;",
        "            break;",
        "        default:",
        "            a--;",
        "    }",
        "    int elsewhere = 0;",
        "    if (a)",
        "        if (b)",
        "            a++;",
        "    elsewhere = min(a, b)",
    ]
    cell = lab.type("")
    lab.page.keyboard.type("\n".join(["%%cl", *map(str.strip, lines)]))
    assert lab.text(cell).split("\n")[1 : len(lines) + 1] == lines
    lab.page.keyboard.type("\nreturn elsewhere;\n}")
    expect(cell.locator(".clmagic-dot")).to_have_attribute("title", re.compile("expected ';'"))
    line = cell.locator(".cm-line", has_text="min(a, b)")
    dot, box = cell.locator(".clmagic-dot").bounding_box(), line.bounding_box()
    assert box["y"] < dot["y"] < box["y"] + box["height"] and dot["x"] < box["x"]
    assert "".join(line.locator(".clmagic-squiggle").all_text_contents()) == "a, b)"
    line.click()
    lab.page.keyboard.press("End")
    lab.page.keyboard.type(";")
    expect(cell.locator(".clmagic-dot")).to_have_count(0)


def test_the_language_follows_the_first_line(lab):
    source = "%%cl\nint one() { return uno; }"
    cell, keyboard = lab.type(source), lab.page.keyboard
    expect(cell.locator(".clmagic-squiggle")).to_have_count(1)
    for wanted in ("# %%cl\n# int one() { return uno; }", source):
        keyboard.press("Control+a")
        keyboard.press("Control+/")
        assert lab.text(cell) == wanted
    expect(cell.locator(".clmagic-squiggle")).to_have_count(1)
    for key in ("Control+Home", "Delete", "ArrowDown", "Control+/"):
        keyboard.press(key)
    assert lab.text(cell) == "%cl\n# int one() { return uno; }"
    expect(cell.locator(".clmagic-flags, .clmagic-squiggle")).to_have_count(0)


def test_tab_and_shift_tab_know_opencl(lab):
    cell, keyboard = lab.type("%%cl\nint least(int a) { return min(a, get_num_g"), lab.page.keyboard
    keyboard.press("Shift+Tab")
    expect(lab.page.locator(".jp-Tooltip")).to_contain_text("T min(T x, T y)")
    cell.locator(".cm-line").last.click()
    keyboard.press("End")
    keyboard.press("Tab")
    lab.page.locator(".jp-Completer-item", has_text="get_num_groups").click()
    expect(cell.locator(".cm-line").last).to_contain_text("min(a, get_num_groups")


def test_a_failed_line_is_marked_until_it_is_edited_or_run_again(lab):
    cell = lab.start(
        "// a note\n%%cl -g 8\n__kernel void poke(__global float *a) {\n    a[get_global_id(0) - 1] = 1;\n}"
    )
    failed = cell.locator(".clmagic-failed")
    expect(failed).to_have_text("a[get_global_id(0) - 1] = 1;")
    expect(hover(lab, failed.locator(".clmagic-squiggle").first)).to_contain_text("poke wrote a[-1]")
    failed.click()
    lab.page.keyboard.type(" ")
    expect(failed).to_have_count(0)

    cell = lab.start("%%cl\n__kernel void fill(__global float *x) {\n    x[get_global_id(0)] = 1;\n}")
    caller = lab.start("fill.over(1001)(a)")
    expect(cell.locator(".clmagic-failed")).to_have_text("x[get_global_id(0)] = 1;")
    caller.locator(".cm-content").fill("fill.over(1000)(a)")
    caller.locator(".cm-content").press("Control+Enter")
    expect(cell.locator(".clmagic-failed")).to_have_count(0)


def test_squiggles_go_while_the_kernel_is_busy(lab):
    cell = lab.type("%%cl\nint one() { return uno; }")
    expect(cell.locator(".clmagic-squiggle")).to_have_count(1)
    lab.start("import time; print('asleep'); time.sleep(900)").get_by_text("asleep", exact=True).wait_for()
    expect(cell.locator(".clmagic-squiggle")).to_have_count(0)
    cell.locator(".cm-content").fill("%%cl\nint two() { return dos; }")
    lab.page.evaluate(f"{KERNEL}.interrupt()")
    expect(cell.locator(".clmagic-squiggle")).to_have_text("dos")


def test_an_error_in_a_callback_shows_beside_its_widget(lab):
    output = lab.run(
        "import ipywidgets\nbutton, divisors = ipywidgets.Button(description='Divide'), [1, 0]\n"
        "button.on_click(lambda _: 1 / divisors.pop())\nbutton"
    )
    output.get_by_role("button", name="Divide").click()
    expect(output).to_contain_text("ZeroDivisionError")
    output.get_by_role("button", name="Divide").click()
    expect(output).not_to_contain_text("ZeroDivisionError")


def stored_choice(lab):
    """The row that is starred in the last picker, as an export would show it."""
    cell = [cell for cell in lab.save()["cells"] if "".join(cell["source"]) == "%cl_device"][-1]
    (row,) = (row for row in cell["outputs"][0]["data"]["text/plain"] if re.match(r" +\d\*", row))
    return row


def test_reloading_and_restarting_leave_nothing_untrue(either):
    picker = either.run("%cl_device")
    cell = either.type("%%cl\nint one() { return uno; }")
    squiggle = cell.locator(".clmagic-squiggle")
    expect(squiggle).to_have_text("uno")
    for name in ("basic", "pthread"):
        picker.get_by_role("option", name=name).click()
        expect(picker.locator(".clmagic b")).to_contain_text(name)
        either.wait_until_ready()
        assert name in stored_choice(either)
        if name == "basic":
            either.reload()

    cell.locator(".cm-content").click()
    expect(squiggle).to_have_text("uno")
    either.restart()
    expect(squiggle).to_have_count(0)
    for reloaded in (False, True):
        if reloaded:
            either.reload()
        expect(picker.get_by_text("Out of date")).to_be_visible()
        expect(picker.locator(".jp-OutputArea-output")).to_be_hidden()
    assert "pthread" in stored_choice(either)

    either.run(START)
    picker.locator("xpath=ancestor::*[contains(@class, 'jp-CodeCell')]").locator(".cm-content").press("Control+Enter")
    expect(picker.get_by_role("option", name="basic")).to_be_visible()
    cell.locator(".cm-content").click()
    expect(squiggle).to_have_text("uno")
