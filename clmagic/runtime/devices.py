"""The devices that the installed drivers offer."""

from __future__ import annotations

import functools
import os
from collections import Counter
from typing import Any

import pyopencl as cl

from clmagic import text
from clmagic.errors import DeviceError
from clmagic.runtime import embedded, probes, system
from clmagic.runtime.settings import changes

KINDS = ("cpu", "gpu", "accelerator", "simulator")

# A device's platform, the platform's version, its name, and its number among those of that name. It is the same in
# every process on a machine.
DeviceKey = tuple[str, str, str, int]


class Loader:
    """What this process knows about its OpenCL loader."""

    environment: dict[str, str] | None = None  # as the drivers saw it, for workers to see the same devices
    forked = False

    def after_fork(self) -> None:
        self.forked = self.environment is not None
        changes.count += 1

    def check(self) -> None:
        if self.forked:
            raise DeviceError(
                "This process was forked from one that had already used OpenCL, and drivers hang after a "
                "fork.\nStart it afresh instead:  multiprocessing.get_context('spawn')"
            )


loader = Loader()
system.after_fork(loader.after_fork)


class Device:
    """An OpenCL device. `cl` is the pyopencl Device; sizes are in bytes."""

    def __init__(self, handle: cl.Device, ordinal: int = 0, parent: Device | None = None) -> None:
        self.cl = handle
        self.platform: str = handle.platform.name.strip()
        self.name: str = handle.name.strip()
        self.vendor: str = handle.vendor.strip()
        self.driver: str = handle.driver_version.strip()
        self.kind = _kind(handle)
        self.compute_units: int = handle.max_compute_units
        self.memory: int = handle.global_mem_size
        self.max_allocation: int = handle.max_mem_alloc_size
        self.local_memory: int = handle.local_mem_size
        self.constant_memory: int = handle.max_constant_buffer_size
        self.max_group_size: int = handle.max_work_group_size
        self.max_local_sizes: tuple[int, ...] = tuple(handle.max_work_item_sizes)
        self.has_double: bool = "fp64" in handle.extensions
        self.has_images = bool(handle.image_support)
        self.unified_memory = bool(_optional(handle, "host_unified_memory"))
        self.is_whole = parent is None
        self.key: DeviceKey = parent.key if parent else (self.platform, handle.platform.version, self.name, ordinal)
        self.twin = f"part{len(_parts)}" if parent else ordinal  # true unless it is the first of its name
        self._tick: float | None = None
        self._hash = hash(handle)

    @property
    def label(self) -> str:
        """The name, with a number if another device has the same name."""
        if not self.is_whole:
            return f"{self.name} (part {_parts.index(self) + 1}, {text.count(self.compute_units, 'unit')})"
        twins = [other for other in _listed() if other.name == self.name]
        return f"{self.name} #{_listed().index(self)}" if len(twins) > 1 else self.name

    @functools.cached_property
    def _in_place_alignment(self) -> int | None:
        return probes.in_place_alignment(self.cl) if self.kind == "cpu" else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.cl == other.cl

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"<Device {self.label}, {self.kind}>"


def in_place_alignment(device: Device) -> int | None:
    """The least alignment at which kernels work on the host's own memory, or None. It is tried once for each device."""
    return device._in_place_alignment


def set_clock(device: Device, queue: cl.CommandQueue) -> None:
    """Measure the unit of the device's event times against the wall clock, unless that has been done."""
    if device._tick is None and device.kind != "simulator":
        device._tick = probes.seconds_per_tick(queue)


def tick_of(device: Device) -> float:
    """The seconds in one unit of the device's event times."""
    return device._tick or probes.NANOSECOND


_parts: list[Device] = []  # the sub-devices that users have brought


def _optional(handle: cl.Device, name: str) -> Any:
    try:
        return getattr(handle, name)
    except (cl.Error, AttributeError):
        return None


def _kind(handle: cl.Device) -> str:
    if "Oclgrind" in handle.platform.name:  # it claims every type
        return "simulator"
    if handle.type & cl.device_type.GPU:
        return "gpu"
    return "cpu" if handle.type & cl.device_type.CPU else "accelerator"


_PATHS = ("OCL_ICD_VENDORS", "POCL_CACHE_DIR")


@functools.cache
@system.shielding_new_threads()
def _listed() -> tuple[Device, ...]:
    """Load the drivers, and list their devices, with simulators last."""
    embedded.offer_to_loader()
    # A worker runs in another folder, so it needs these as absolute paths.
    paths = {name: os.path.abspath(path) for name in _PATHS if os.path.exists(path := os.environ.get(name, ""))}
    loader.environment = {**os.environ, **paths}
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return ()
    found: dict[DeviceKey, Device] = {}
    for platform in platforms:
        try:
            handles = platform.get_devices()
        except cl.Error:
            continue
        # Twins on one platform are separate devices; a platform that is listed twice is not.
        seen: Counter[str] = Counter()
        for handle in handles:
            device = Device(handle, seen[handle.name])
            seen[handle.name] += 1
            found.setdefault(device.key, device)
    return tuple(sorted(_usable(list(found.values())), key=lambda device: device.kind == "simulator"))


def _usable(found: list[Device]) -> list[Device]:
    """Mend a PoCL that is older than the processor. Drop it for a newer one, or for any other if that fails."""
    too_old = [device for device in found if embedded.is_older_than_the_processor(device.cl)]
    others = [device.platform for device in found if device.kind == "cpu" and device not in too_old]
    kept = [each for each in too_old if each.platform not in others and embedded.name_the_processor(each.cl)]
    return [device for device in found if device not in too_old or device in kept or not others]


def devices(kind: str | None = None, platform: str | None = None) -> list[Device]:
    """The devices of one kind ("cpu", "gpu", "accelerator") whose platform's name contains `platform`."""
    loader.check()
    if kind is not None and str(kind).lower() not in KINDS:
        raise DeviceError(f"There is no device kind {text.brief(kind)}; use one of {text.names(KINDS)}.")
    return [
        device
        for device in _listed()
        if (kind is None or device.kind == kind.lower())
        and (platform is None or str(platform).lower() in platform_words(device))
    ]


def platform_words(device: Device) -> str:
    """The text in which a selector looks for a platform. PoCL's short name appears only in its version."""
    return f"{device.platform} {device.key[1]}".lower()


def device_for(handle: cl.Device) -> Device:
    """The Device for a pyopencl Device or sub-device."""
    for device in (*_listed(), *_parts):
        if device.cl == handle:
            return device
    parent = _optional(handle, "parent_device")
    if parent is None:  # from the second listing of a platform
        return Device(handle)
    _parts.append(Device(handle, parent=device_for(parent)))
    return _parts[-1]


def device_by_key(key: DeviceKey) -> Device:
    for device in _listed():
        if device.key == key:
            return device
    raise DeviceError(f"A fresh process does not find the device {key[2]}. Run %cl_doctor to see why.")
