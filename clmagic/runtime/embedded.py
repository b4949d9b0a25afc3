"""The CPU drivers that pip installs with clmagic: PoCL on Linux, and Intel's runtime on Windows.

Each needs some help before it works. Nothing here changes anything outside this process and its children.
"""

from __future__ import annotations

import ctypes
import os
import site
import sys
from pathlib import Path

import pyopencl as cl

from clmagic.runtime import system

_INTEL = "intelocl64.dll"
_WHEEL_VERSION = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_WHEEL_LIBRARY = "libpocl-21062cec.so"  # the suffix is a hash of the file, so the offset below holds for it
_CPU_NAME_AT = 640  # bytes into that library's `struct _cl_device_id`, where `llvm_cpu` points to the name
# PoCL picks its library of built-in functions by the processor's features. The target must pass vectors as that does.
_TARGETS = {"avx512vl": b"skylake-avx512", "avx2": b"haswell"}


def intel_library() -> str | None:
    """The driver that the package `intel-opencl-rt` has installed, on Windows.

    It cannot open its device if it was loaded through a path with an accent, as a user's folder may have.
    """
    folders = [Path(prefix, "Library", "bin") for prefix in (sys.prefix, site.getuserbase())]
    folder = next((str(each) for each in folders if sys.platform == "win32" and (each / _INTEL).is_file()), None)
    return folder and os.path.join(folder if folder.isascii() else system.short_path(folder), _INTEL)


def offer_to_loader() -> None:
    """Tell the OpenCL loader about Intel's runtime, which its package does not register. Call before listing devices.

    An elevated process's loader ignores the variable.
    """
    if library := intel_library():
        named = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys(filter(None, [*named, library])))


def is_older_than_the_processor(device: cl.Device) -> bool:
    """It is a PoCL whose compiler does not know this processor, as for AMD's Zen 5. It then builds nothing."""
    return "HSTR: " in device.version and "-x86_64-" in device.version and device.version.endswith("-generic")


def name_the_processor(device: cl.Device) -> bool:
    """Have the wheel's PoCL compile for an older processor whose instructions this one has, and return whether it will.

    That version has no setting for it, so the name is replaced in its record of the device. Any other is left alone.
    """
    if device.platform.version != _WHEEL_VERSION or not system.loaded_library(_WHEEL_LIBRARY):
        return False
    features = system.processor_features()
    if target := next((name for flag, name in _TARGETS.items() if flag in features), None):
        name = ctypes.c_char_p.from_address(device.int_ptr + _CPU_NAME_AT)
        if name.value == b"generic":
            name.value = target  # which this module keeps alive
    return target is not None
