"""What the front end must know about a device to read a source as its driver does."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import pyopencl as cl

from clmagic.runtime.devices import Device

_STANDARDS = {"CL1.0": 100, "CL1.1": 110, "CL1.2": 120, "CL2.0": 200, "CL3.0": 300}


class Target(NamedTuple):
    """A device's dialect of OpenCL C. The defaults describe a plain OpenCL 1.2 device with doubles and images.

    Versions are written as OpenCL's macros write them: 120 for 1.2. `language` is the version of OpenCL C that a
    build gets without -cl-std, and `version` is the device's own. `macros` are those that only this vendor defines.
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
    macros: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def of(device: Device) -> Target:
        return _target_of(device)

    def language_for(self, options: Sequence[str]) -> int:
        """The version of OpenCL C that a build with these options gets."""
        asked = [option.removeprefix("-cl-std=").upper() for option in options if option.startswith("-cl-std=")]
        return _STANDARDS.get(asked[-1], self.language) if asked else self.language


@functools.cache
def _target_of(device: Device) -> Target:
    handle = device.cl
    version = _version(handle.version)
    try:
        features = tuple(sorted(feature.name for feature in handle.opencl_c_features)) if version >= 300 else ()
    except (cl.Error, AttributeError):
        features = ()
    return Target(
        extensions=tuple(sorted(set(handle.extensions.split()))),
        features=features,
        images=device.has_images,
        language=min(_version(handle.opencl_c_version), 120),
        version=version,
        address_bits=handle.address_bits,
        little_endian=bool(handle.endian_little),
        macros=(("__clang__", "1"),),
    )


def _version(description: str) -> int:
    match = re.search(r"(\d)\.(\d)", description)
    return int(match[1]) * 100 + int(match[2]) * 10 if match else 120
