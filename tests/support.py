"""What the tests share: kernels, and ways to run cells as a user does."""

import os
import re
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from jupyter_client.manager import start_new_kernel
from traitlets.config import Config

import clmagic

ADD = """__kernel void add(__global const float *a, __global const float *b, __global float *c) {
    size_t i = get_global_id(0);
    c[i] = a[i] + b[i];
}"""
SYSTEM = Path("/etc/OpenCL/vendors")
SETUP = "%load_ext clmagic\nimport numpy as np, clmagic"


def device_under_test():
    """The driver that TESTED_CPU_DRIVER names; or PoCL; or, as on Windows and macOS, whatever there is."""
    if name := os.environ.get("TESTED_CPU_DRIVER"):
        return clmagic.devices(platform=name)[0]
    return (clmagic.devices("cpu", "pocl") or clmagic.devices("cpu") or clmagic.devices())[0]


def intel_environment():
    """The variables that make Intel's CPU runtime the device. `.ci/run rest` installs it."""
    home = Path(sys.prefix, "intel")
    library, vendors = home / "lib" / "libintelocl.so", home / "vendors"
    assert library.exists(), "These tests need Intel's CPU runtime:  .ci/run rest"
    vendors.mkdir(exist_ok=True)
    for name, driver in {"intel.icd": f"{library}\n", **{p.name: p.read_text() for p in SYSTEM.glob("*.icd")}}.items():
        if not (vendors / name).exists():
            (vendors / name).write_text(driver)
    return {
        "OCL_ICD_VENDORS": str(vendors),
        "LD_LIBRARY_PATH": str(library.parent),
        "CLMAGIC_DEVICE": "intel(r) corporation",
    }


def colab_environment():
    """The variables that give a process Colab's releases of IPython and Jupyter. `.ci/run rest` installs them."""
    home = Path(sys.prefix, "colab")
    assert home.exists(), "These tests need the releases that Colab pins:  .ci/run rest"
    return {"PYTHONPATH": str(home)}


def kernel(params, body, before="", **build):
    """The kernel `k`, in whose body `i` is the first global id."""
    source = f"{before}\n__kernel void k({params}) {{ int i = get_global_id(0); {body} }}"
    return clmagic.build(source, **build).kernels["k"]


@dataclass
class Output:
    """What a cell showed. `text` has the text form of all of it, in order; `error` is "Name: message"."""

    text: str = ""
    bundles: list = field(default_factory=list)
    error: str = ""
    traceback: str = ""

    @property
    def html(self):
        return "".join(bundle.get("text/html", "") for bundle in self.bundles)

    @property
    def pictures(self):
        return [bundle["image/png"] for bundle in self.bundles if "image/png" in bundle]


class Shell:
    """`shell.run(cell)` raises what the cell raised; `shell.last` is its Output either way."""

    def __enter__(self):
        self.ipython = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        self.ipython.reset()
        self.run(SETUP)
        return self

    def __exit__(self, *_):
        self.run("%unload_ext clmagic")
        self.ipython.config.pop("ClMagics", None)  # or the next Shell would start with this one's `%config`

    def run(self, cell):
        with capture_output() as captured:
            result = self.ipython.run_cell(cell)
        bundles = [output.data for output in captured.outputs]
        words = "".join(bundle.get("text/plain", "") + "\n" for bundle in bundles)
        self.last = Output(words + captured.stdout + captured.stderr, bundles)
        result.raise_error()
        return self.last

    def __getitem__(self, name):
        return self.ipython.user_ns[name]

    def __contains__(self, name):
        return name in self.ipython.user_ns

    def set(self, **variables):
        self.ipython.user_ns.update(variables)


class Notebook:
    """`notebook.run(cell)` returns the Output, with any error in it."""

    def __init__(self, **environment):
        selector = os.environ.get("TESTED_CPU_DRIVER") or device_under_test().kind
        self._environment = {**os.environ, "CLMAGIC_DEVICE": selector, **environment}

    def __enter__(self):
        self.manager, self.client = start_new_kernel(env=self._environment)
        assert not self.run(SETUP).error
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def process(self):
        return psutil.Process(self.manager.provisioner.pid)

    def start(self, cell):
        return self.client.execute(cell, stop_on_error=False)

    def collect(self, request, timeout=120):
        output, deadline = Output(), time.monotonic() + timeout
        while True:
            message = self.client.get_iopub_msg(timeout=max(deadline - time.monotonic(), 0))
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if kind == "stream":
                output.text += content["text"]
            elif kind in ("display_data", "execute_result", "update_display_data"):
                output.bundles.append(content["data"])
                output.text += content["data"].get("text/plain", "") + "\n"
            elif kind == "error":
                output.error = f"{content['ename']}: {content['evalue']}"
                output.traceback = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))
            elif kind == "status" and content["execution_state"] == "idle":
                return output

    def run(self, cell):
        return self.collect(self.start(cell))

    def value(self, expression):
        """The text that the notebook prints for an expression."""
        output = self.run(f"print({expression})")
        assert not output.error, output.error
        return output.text.strip()
