"""JupyterLab on loopback, driven in Chromium as a learner drives it."""

import contextlib
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import ADD, SETUP

pytestmark = pytest.mark.timeout(900)

PATIENCE = 180  # seconds for any one step, on a machine that is busy with other things
COURSE = Path(__file__).parents[2] / "notebooks"
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # so that cells out of sight are in the page too
    "completer-extension/manager": {"providerTimeout": PATIENCE * 1000},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu", "--disable-quic"], timeout=PATIENCE * 1000
        )
        expect.set_options(timeout=PATIENCE * 1000)
        yield chromium
        chromium.close()


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    """A JupyterLab that has a copy of the course, two PoCL devices, and none of the user's settings."""
    home = tmp_path_factory.mktemp("lab")
    shutil.copytree(COURSE, home / "course")
    for name, values in SETTINGS.items():
        path = home / "JUPYTERLAB_SETTINGS_DIR" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    folders = (
        "JUPYTER_CONFIG_DIR JUPYTER_DATA_DIR JUPYTER_RUNTIME_DIR JUPYTERLAB_SETTINGS_DIR JUPYTERLAB_WORKSPACES_DIR"
    )
    environment = {
        **os.environ,
        **{name: str(home / name) for name in [*folders.split(), "IPYTHONDIR"]},
        "JUPYTER_TOKEN": secrets.token_hex(),
        "POCL_DEVICES": "pthread basic",
        "CLMAGIC_DEVICE": "pthread",
    }
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", "--expose-app-in-browser"),
        *("--LabApp.extension_manager=readonly", f"--ServerApp.root_dir={home / 'course'}"),
    ]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options], env=environment, stdout=log, stderr=log
        )
    try:
        yield wait_for_server(process, home)
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(60)
        process.kill()


def wait_for_server(process, home):
    deadline = time.monotonic() + PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        for path in (home / "JUPYTER_RUNTIME_DIR").glob("jpserver-*.json"):
            with contextlib.suppress(ValueError, OSError):  # half written, or not yet listening
                found = json.loads(path.read_text())
                socket.create_connection(("127.0.0.1", found["port"])).close()
                return found
        time.sleep(0.2)
    pytest.fail(f"JupyterLab did not start:\n{(home / 'log').read_text()}")


class Lab:
    """One notebook, open in a tab."""

    def __init__(self, browser, server, name):
        self.page = browser.new_page(viewport={"width": 1100, "height": 900})
        self.page.set_default_timeout(PATIENCE * 1000)
        self.page.goto(f"{server['url']}doc/tree/{name}?token={server['token']}")
        self.page.wait_for_function(f"{KERNEL}?.status == 'idle' && {KERNEL}.connectionStatus == 'connected'")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")
        self.cells = self.page.locator(".jp-Notebook .jp-CodeCell")

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def type(self, source):
        """Put the source in a new last cell, and leave the cursor at its end."""
        count = self.cells.count()
        self.page.locator(".jp-Notebook-footer").click()
        cell = self.cells.nth(count)
        cell.locator(".cm-content").fill(source)
        return cell

    def start(self, source):
        cell = self.type(source)
        cell.locator(".cm-content").press("Control+Enter")
        return cell

    def output(self, cell):
        """The cell's output, once it has run."""
        expect(cell.locator(".jp-InputPrompt")).to_have_text(re.compile(r"\[\d+\]"))
        return cell.locator(".jp-OutputArea")

    def run(self, source):
        return self.output(self.start(source))


@pytest.fixture(scope="module")
def lab(browser, server):
    empty = {"nbformat": 4, "nbformat_minor": 5, "cells": []}
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    Path(server["root_dir"], "mine.ipynb").write_text(json.dumps({**empty, "metadata": {"kernelspec": kernel}}))
    opened = Lab(browser, server, "mine.ipynb")
    opened.run(f"{SETUP}\na, b = np.ones((2, 1000), np.float32)")
    yield opened
    opened.page.close()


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
