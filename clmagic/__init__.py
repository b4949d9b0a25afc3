"""An OpenCL kernel lab for Jupyter: `%load_ext clmagic`, then `%%cl`. The same works from plain Python."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Loaded on first use, so that `%load_ext clmagic` imports neither NumPy nor OpenCL.
_HOMES = {
    "errors": (
        "ClError",
        "DeviceError",
        "BuildError",
        "BindingError",
        "LaunchError",
        "KernelFault",
        "MismatchError",
    ),
    "runtime.settings": ("settings",),
    "runtime.devices": ("Device", "devices"),
    "runtime.selection": ("use", "current"),
    "compiler.diagnostics": ("Diagnostic",),
    "language.facts": ("Param",),
    "execute.run": ("Run", "history"),
    "api.program": ("Program", "Kernel", "build", "build_async"),
    "api.launch": ("Launch",),
    "api.loading": ("load",),
    "array": ("ClArray",),
    "arithmetic.array": ("DeviceArray", "to_device"),
    "image": ("Image",),
    "measure.benchmark": ("Benchmark",),
    "measure.explanation": ("Explanation",),
    "measure.replay": ("Replay",),
    "measure.trace": ("Trace",),
    "lab.expect": ("expect",),
    "lab.inspection": ("Inspection", "inspect"),
    "lab.sweep": ("Sweep", "sweep"),
    "lab.timings": ("Timings", "timings"),
    "tuning.outcome": ("Tuning",),
    "tuning.tune": ("tune",),
    "teach.exercises": ("exercise",),
    "plots": ("plot",),
    "notebook.live": ("show",),
    "notebook.magics": ("load_ipython_extension", "unload_ipython_extension"),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}

__all__ = [
    "Benchmark",
    "BindingError",
    "BuildError",
    "ClArray",
    "ClError",
    "Device",
    "DeviceArray",
    "DeviceError",
    "Diagnostic",
    "Explanation",
    "Image",
    "Inspection",
    "Kernel",
    "KernelFault",
    "Launch",
    "LaunchError",
    "MismatchError",
    "Param",
    "Program",
    "Replay",
    "Run",
    "Sweep",
    "Timings",
    "Trace",
    "Tuning",
    "build",
    "build_async",
    "current",
    "devices",
    "exercise",
    "expect",
    "history",
    "inspect",
    "load",
    "plot",
    "settings",
    "show",
    "sweep",
    "timings",
    "to_device",
    "tune",
    "use",
]

if TYPE_CHECKING:
    from clmagic.api.launch import Launch
    from clmagic.api.loading import load
    from clmagic.api.program import Kernel, Program, build, build_async
    from clmagic.arithmetic.array import DeviceArray, to_device
    from clmagic.array import ClArray
    from clmagic.compiler.diagnostics import Diagnostic
    from clmagic.errors import (
        BindingError,
        BuildError,
        ClError,
        DeviceError,
        KernelFault,
        LaunchError,
        MismatchError,
    )
    from clmagic.execute.run import Run, history
    from clmagic.image import Image
    from clmagic.lab.expect import expect
    from clmagic.lab.inspection import Inspection, inspect
    from clmagic.lab.sweep import Sweep, sweep
    from clmagic.lab.timings import Timings, timings
    from clmagic.language.facts import Param
    from clmagic.measure.benchmark import Benchmark
    from clmagic.measure.explanation import Explanation
    from clmagic.measure.replay import Replay
    from clmagic.measure.trace import Trace
    from clmagic.notebook.live import show
    from clmagic.plots import plot
    from clmagic.runtime.devices import Device, devices
    from clmagic.runtime.selection import current, use
    from clmagic.runtime.settings import settings
    from clmagic.teach.exercises import exercise
    from clmagic.tuning.outcome import Tuning
    from clmagic.tuning.tune import tune


def __getattr__(name: str) -> Any:
    if name == "gl":
        return importlib.import_module("clmagic.gl")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'clmagic' has no attribute {name!r}")
    importlib.import_module("clmagic.runtime.tracebacks").shorten()
    value = globals()[name] = getattr(importlib.import_module(f"clmagic.{_HOME_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "gl"]
