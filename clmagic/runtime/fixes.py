"""The command that fixes each known failure of an installation, by operating system."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path

from clmagic.runtime import embedded, system

_CONDA = (
    "Only conda's pyopencl sees conda's drivers, so in a clone of clmagic:\n"
    "  conda env create -f environment.yml\n  conda activate clmagic\n"
)
_FIXES = {
    "driver": {
        "linux": "Install one:  pip install pocl-binary-distribution   (x86-64), or\n"
        "  sudo apt install pocl-opencl-icd   (Fedora: sudo dnf install pocl), or your GPU vendor's driver.",
        "colab": "Install one, then restart the runtime:  !apt-get install -y pocl-opencl-icd",
        "macos": f"{_CONDA}  conda install -c conda-forge pocl ocl_icd_wrapper_apple",
        "windows": "Install your GPU vendor's driver, which includes OpenCL.\n"
        "For the CPU:  pip install intel-opencl-rt",
    },
    "linker": {
        "linux": "Install the tools:  sudo apt install gcc libc6-dev   "
        "(Fedora: sudo dnf install gcc glibc-devel), and keep `ld` on the PATH.",
        "colab": "Install the tools:  !apt-get install -y gcc libc6-dev",
        "macos": "Install the tools:  xcode-select --install",
    },
    "newer-cpu": {
        "linux": "This PoCL is older than the processor. Install the system's, and restart Python:\n"
        "  sudo apt install pocl-opencl-icd   (Fedora: sudo dnf install pocl)",
    },
    "nvidia-icd": {
        "linux": "Register its OpenCL driver:  sudo mkdir -p /etc/OpenCL/vendors && "
        "echo libnvidia-opencl.so.1 | sudo tee /etc/OpenCL/vendors/nvidia.icd",
        "colab": "Register its OpenCL driver, then restart the runtime:\n"
        "  !mkdir -p /etc/OpenCL/vendors && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd",
        "windows": "Install NVIDIA's driver again: it includes OpenCL.",
    },
}
_SYMPTOMS = {
    "unknown target CPU": "newer-cpu",
    "linker command failed": "linker",
    "Final linking of kernel": "linker",
}


def fix_for(failure: str) -> str:
    advice = _FIXES[failure]
    return advice.get(system.family(), advice["linux"])


def fix_for_output(output: str) -> str | None:
    """The fix for a failure that can be recognised from a driver's own output."""
    return next((fix_for(failure) for words, failure in _SYMPTOMS.items() if words in output), None)


def cache_problem() -> str | None:
    """Why PoCL cannot use its cache folder, and the fix. None if it can."""
    folder = system.pocl_cache_folder()
    if reason := system.why_unwritable(folder):
        return (
            f"PoCL cannot write to its cache folder, {folder}: {reason}.\n"
            "Make room there, or set POCL_CACHE_DIR to a folder that you can write to and restart Python."
        )
    return None


def for_no_device() -> str:
    """Why there may be no device, and what to do. It never advises installing what is installed."""
    if (library := embedded.intel_library()) and system.is_elevated():
        return (
            "No OpenCL driver was found, since a program that runs as administrator sees only registered ones.\n"
            "Start it as a plain user, or register the CPU's driver:\n"
            f'  reg add HKLM\\SOFTWARE\\Khronos\\OpenCL\\Vendors /v "{library}" /t REG_DWORD /d 0 /f'
        )
    if library:
        return f"Intel's CPU driver is installed ({library}), but offers no device.\n{fix_for('driver')}"
    hiding = [name for name in ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "POCL_DEVICES") if name in os.environ]
    hidden = "".join(f"\n{name} is set, and can hide devices: try without it." for name in hiding)
    if importlib.util.find_spec("pocl_binary_distribution") is None:
        return f"No OpenCL driver was found.\n{fix_for('driver')}{hidden}"
    return cache_problem() or (
        f"PoCL is installed (pocl-binary-distribution), but offers no device.{hidden}\n"
        "Only pip's pyopencl finds that PoCL. Any finds the system's:  sudo apt install pocl-opencl-icd"
    )


def unregistered_nvidia() -> str | None:
    """Why an NVIDIA GPU is not among the devices, and the fix, if its driver is installed but not registered."""
    folder = os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")
    registered = [os.environ.get("OCL_ICD_FILENAMES", ""), *[path.read_text() for path in Path(folder).glob("*.icd")]]
    if any("nvidia" in each for each in registered) or not system.has_nvidia_library():
        return None
    return f"NVIDIA's OpenCL library is installed, but not registered in {folder}.\n{fix_for('nvidia-icd')}"
