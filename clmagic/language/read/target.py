"""Holds what the front end must know about a device to read a source as its driver does."""

from __future__ import annotations

import functools
import platform
import re
from collections.abc import Sequence
from typing import NamedTuple

import pyopencl as cl

from clmagic.runtime import quirks
from clmagic.runtime.devices import Device

_STANDARDS = {"CL1.0": 100, "CL1.1": 110, "CL1.2": 120, "CL2.0": 200, "CL3.0": 300, "CL3.1": 310}
_FEATURES_OF_2_0 = tuple(
    f"__opencl_c_{name}"
    for name in (
        "atomic_order_acq_rel", "atomic_order_seq_cst", "atomic_scope_all_devices", "atomic_scope_device",
        "generic_address_space", "images", "program_scope_global_variables", "read_write_images",
        "work_group_collective_functions",
    )
)  # fmt: skip
_POCL = "Portable Computing Language"
_BY_SYSTEM = {"Linux": ("__linux__", "__unix__"), "Darwin": ("__APPLE__",), "Windows": ("_WIN32", "_WIN64")}
_BY_PROCESSOR = {
    **dict.fromkeys(("x86_64", "amd64"), ("__x86_64__", "__x86_64", "__amd64__", "__SSE__", "__SSE2__")),
    **dict.fromkeys(("aarch64", "arm64"), ("__aarch64__",)),
}


class Target(NamedTuple):
    """A Target is a device's dialect of OpenCL C. The defaults describe an OpenCL 1.2 device with doubles and images.

    Versions are written as OpenCL's macros write them: 120 for 1.2. `language` is the version of OpenCL C that a
    build gets without -cl-std, and `version` is the device's own. `macros` are those that only this vendor defines, or
    with None lacks. With `wide_atomics`, atomic_add and its kin also take 64-bit integers.
    """

    extensions: tuple[str, ...] = (
        "cl_khr_byte_addressable_store",
        "cl_khr_fp64",
        "cl_khr_global_int32_base_atomics",
        "cl_khr_global_int32_extended_atomics",
        "cl_khr_local_int32_base_atomics",
        "cl_khr_local_int32_extended_atomics",
    )
    features: tuple[str, ...] = ()
    images: bool = True
    language: int = 120
    version: int = 120
    address_bits: int = 64
    little_endian: bool = True
    macros: tuple[tuple[str, str | None], ...] = ()
    wide_atomics: bool = False
    fragile_barriers: bool = False  # This field and those below are described in runtime/quirks.py.
    miscompiles_barriers: bool = False
    shares_lent_locals: bool = False
    shares_struct_arguments: bool = False

    @staticmethod
    def of(device: Device) -> Target:
        return _target_of(device)

    def language_for(self, options: Sequence[str]) -> int:
        """Return the version of OpenCL C that a build with these options gets."""
        asked = [option.removeprefix("-cl-std=").upper() for option in options if option.startswith("-cl-std=")]
        return _STANDARDS.get(asked[-1], self.language) if asked else self.language

    def features_for(self, options: Sequence[str]) -> tuple[str, ...]:
        """Return the optional features of OpenCL C that such a build has.

        Version 2.0 has them all, and 1.2 has none.
        """
        language = self.language_for(options)
        return self.features if language >= 300 else _FEATURES_OF_2_0 if language == 200 else ()


@functools.cache
def _target_of(device: Device) -> Target:
    handle = device.cl
    version, is_pocl = _version(handle.version), device.platform == _POCL
    try:
        features = tuple(sorted(feature.name for feature in handle.opencl_c_features)) if version >= 300 else ()
    except (cl.Error, AttributeError):
        features = ()
    return Target(
        extensions=tuple(sorted(set(handle.extensions.split()))),
        features=features,
        images=device.has_images,
        language=version if is_pocl and version >= 300 else min(_version(handle.opencl_c_version), 120),
        version=version,
        address_bits=handle.address_bits,
        little_endian=bool(handle.endian_little),
        macros=tuple(_vendor_macros(device, features).items()),
        wide_atomics=is_pocl,
        fragile_barriers=quirks.has_fragile_barriers(device),
        miscompiles_barriers=quirks.miscompiles_barriers(device),
        shares_lent_locals=quirks.shares_lent_locals(device),
        shares_struct_arguments=quirks.shares_struct_arguments(device),
    )


def _vendor_macros(device: Device, features: Sequence[str]) -> dict[str, str]:
    """Return the macros that published kernels test to tell drivers apart. A wrong one fails the build's assertions."""
    bits = device.cl.address_bits
    names = ["__clang__", "__llvm__", *["__LP64__", "_LP64"] * (bits == 64)]
    names += ["__LITTLE_ENDIAN__"] * bool(device.cl.endian_little)
    values = {}
    if device.platform == _POCL:
        values["POCL_DEVICE_ADDRESS_BITS"] = str(bits)
        names += ["cl_khr_int64", *features]
        if device.kind == "cpu":  # It compiles for the host, and so has the host's macros.
            names += [*_BY_SYSTEM.get(platform.system(), ()), *_BY_PROCESSOR.get(platform.machine().lower(), ())]
    elif device.platform == "NVIDIA CUDA":
        names += ["__NVPTX__"]
        # It offers OpenCL C 1.2, yet gives these the device's own version.
        values = dict.fromkeys(("__NV_CL_C_VERSION", "__OPENCL_C_VERSION__"), str(_version(device.cl.version)))
    elif device.platform.startswith("Intel"):
        names += ["__SPIR__", f"__SPIR{bits}__", "__opencl_c_int64"]
    elif device.platform.startswith("AMD") and device.kind == "gpu":
        names += ["__AMD__", "__AMDGCN__", "__AMDGPU__", "FP_FAST_FMA"]
    elif device.platform == "Apple":
        names += ["__APPLE__"]
    return dict.fromkeys(names, "1") | values


def _version(description: str) -> int:
    match = re.search(r"(\d)\.(\d)", description)
    return int(match[1]) * 100 + int(match[2]) * 10 if match else 120
