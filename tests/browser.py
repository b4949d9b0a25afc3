"""JupyterLab and Notebook 7 on loopback, and Chromium to drive them as a learner does.

With TESTED_BROWSER=firefox-esr, or another name of Firefox on the PATH, that takes the place of Chromium.
"""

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

from playwright.sync_api import expect, sync_playwright

PATIENCE = 180  # seconds for any one step, on a machine that is busy with other things
ROOT = Path(__file__).parents[1]
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # so that cells out of sight are in the page too
    "completer-extension/manager": {"providerTimeout": PATIENCE * 1000},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"


CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
ROUTES = {"JupyterLab": "doc/tree", "Notebook": "notebooks"}


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        if name := os.environ.get("TESTED_BROWSER"):
            options = {"channel": "moz-firefox", "executable_path": shutil.which(name)}
        else:
            options = {"executable_path": CHROMIUM, "args": ["--disable-gpu", "--disable-quic"]}
        browser = (playwright.firefox if name else playwright.chromium).launch(**options, timeout=PATIENCE * 1000)
        expect.set_options(timeout=PATIENCE * 1000)
        yield browser
        browser.close()


@contextlib.contextmanager
def jupyter_server(home):
    """It serves both front ends, with this checkout's course and editor, two PoCL devices, and no user's settings."""
    shutil.copytree(ROOT / "labextension", home / "JUPYTER_PATH" / "labextensions" / "clmagic")
    (home / "JUPYTER_CONFIG_DIR" / "labconfig").mkdir(parents=True)
    (home / "JUPYTER_CONFIG_DIR" / "labconfig" / "page_config.json").write_text(
        json.dumps({"disabledExtensions": {"@jupyter/nbgrader": True}})
    )
    shutil.copytree(ROOT / "notebooks", home / "course")
    for name, values in SETTINGS.items():
        path = home / "JUPYTERLAB_SETTINGS_DIR" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    folders = (
        "JUPYTER_CONFIG_DIR JUPYTER_DATA_DIR JUPYTER_RUNTIME_DIR JUPYTERLAB_SETTINGS_DIR JUPYTERLAB_WORKSPACES_DIR"
    )
    environment = {
        **os.environ,
        **{name: str(home / name) for name in [*folders.split(), "JUPYTER_PATH", "IPYTHONDIR"]},
        "JUPYTER_TOKEN": secrets.token_hex(),
        "POCL_DEVICES": "pthread basic",
        "CLMAGIC_DEVICE": "pthread",
    }
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", "--expose-app-in-browser"),
        *("--LabApp.extension_manager=readonly", f"--ServerApp.root_dir={home / 'course'}"),
        "--JupyterNotebookApp.expose_app_in_browser=True",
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
    raise RuntimeError(f"JupyterLab did not start:\n{(home / 'log').read_text()}")


class Lab:
    """One notebook, open in a tab."""

    def __init__(self, browser, server, name, front_end="JupyterLab", **page):
        self.path = Path(server["root_dir"], name)
        if not self.path.exists():
            kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
            empty = {"nbformat": 4, "nbformat_minor": 5, "cells": [], "metadata": {"kernelspec": kernel}}
            self.path.write_text(json.dumps(empty))
        self.page = browser.new_page(viewport={"width": 1100, "height": 900}, **page)
        self.page.set_default_timeout(PATIENCE * 1000)
        self.page.goto(f"{server['url']}{ROUTES[front_end]}/{name}?token={server['token']}")
        self.wait_until_ready()
        self.cells = self.page.locator(".jp-Notebook .jp-CodeCell")

    def wait_until_ready(self):
        self.page.wait_for_function(f"{KERNEL}?.status == 'idle' && {KERNEL}.connectionStatus == 'connected'")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def save(self):
        """The notebook as it is then stored."""
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        return json.loads(self.path.read_text())

    def reload(self):
        self.save()
        self.page.reload()
        self.wait_until_ready()

    def restart(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self.wait_until_ready()

    def text(self, cell):
        return "\n".join(cell.locator(".cm-line").all_text_contents())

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
