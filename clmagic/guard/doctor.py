"""What is installed, what is missing, and the command that fixes it."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import platform
import sys
import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from clmagic import text
from clmagic.compiler.source import load
from clmagic.display import blocks
from clmagic.errors import ClError
from clmagic.instruments import isolated, runner
from clmagic.memory.operand import HostOperand
from clmagic.plan.plan import Arg, Plan, Slot, Step
from clmagic.runtime import system
from clmagic.runtime.devices import Device, devices
from clmagic.runtime.fixes import fix_for, for_no_device
from clmagic.runtime.selection import current
from clmagic.runtime.session import Session
from clmagic.worker.process import Worker

PATIENCE = 60.0  # seconds for a driver to build and run a one-line kernel
_PREFIXES = ("CLMAGIC_", "PYOPENCL_", "OCL_ICD_", "OPENCL_", "POCL_", "OCLGRIND_", "CUDA_VISIBLE_DEVICES")
_PACKAGES = (
    "clmagic",
    "pyopencl",
    "pocl-binary-distribution",
    "intel-opencl-rt",
    "libclang",
    "numpy",
    "ipython",
    "ipywidgets",
    "matplotlib",
)
_TRIAL = "__kernel void trial(__global int *x) { x[get_global_id(0)] *= 2; }"


class Check(NamedTuple):
    """`status` is "ok", "note" for what is optional, or "problem"."""

    status: str
    subject: str
    found: str
    fix: str = ""


@dataclass
class Checkup:
    checks: list[Check]

    @property
    def healthy(self) -> bool:
        return all(check.status != "problem" for check in self.checks)

    def __str__(self) -> str:
        return blocks.checklist(self.checks).text


def examine() -> Checkup:
    versions = []
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{package} {importlib.metadata.version(package)}")
    variables = [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith(_PREFIXES)]
    found = devices()
    header = ".".join(map(str, cl.get_cl_header_version()))
    checks = [
        Check("ok", "System", f"Python {platform.python_version()} on {sys.platform} {platform.machine()}"),
        Check("ok", "Packages", ", ".join(versions)),
        Check("ok", "Loader", f"{system.loaded_library('libOpenCL') or 'built in'}, OpenCL {header} headers"),
        Check("ok", "Variables", "\n".join(variables) or "none that concern OpenCL"),
    ]
    drivers = dict.fromkeys(f"{device.platform} {device.driver}" for device in found)
    if any(device.kind != "simulator" for device in found):
        checks += [Check("ok", "Driver", name) for name in drivers]
        try:
            checks.append(Check("ok", "In use", ", ".join(device.label for device in current().devices)))
        except ClError as error:
            checks.append(Check("problem", "In use", str(error)))
    else:
        problem, _, advice = for_no_device().partition("\n")
        checks.append(Check("problem", "Driver", problem, advice))
    checks += [_try(index, device) for index, device in enumerate(found)]
    if system.has_nvidia_gpu() and not devices("gpu", "nvidia"):
        checks.append(Check("note", "NVIDIA GPU", "present, but not offered through OpenCL", fix_for("nvidia-icd")))
    return Checkup(checks)


def _try(index: int, device: Device) -> Check:
    """Build and launch a kernel, in a worker of its own and past the driver's cache."""
    subject, name = f"Device {index}", f"{device.name} ({device.kind})"
    data = np.arange(64, dtype=np.int32)
    step = Step((load(_TRIAL),), "trial", (64,), None, None, (Arg("x", "array", 0),))
    plan = Plan((Slot("x", data.nbytes, 4, 4, True),), (step,))
    session, began = Session(device), time.perf_counter()
    try:
        worker = Worker({"POCL_KERNEL_CACHE": "0", "CUDA_CACHE_DISABLE": "1"})
        watchdog = threading.Timer(PATIENCE, worker.process.kill)
        watchdog.start()
        try:
            isolated.run(worker, plan, [HostOperand(data, True)], [session], began, None, runner.run_shared)
        finally:
            watchdog.cancel()
            worker.stop()
    except ClError as error:
        return Check("problem", subject, f"{name} cannot run a kernel", str(error))
    if not np.array_equal(data, 2 * np.arange(64)):
        return Check("problem", subject, f"{name} gives wrong results", "Update its driver, or choose another device.")
    return Check("ok", subject, f"{name} built and ran a kernel in {text.seconds(time.perf_counter() - began)}")
