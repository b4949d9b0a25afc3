"""Chooses the image format for a NumPy array, and refuses one that the kernel or the device cannot use."""

from __future__ import annotations

import numpy as np

from clmagic.binding import layouts
from clmagic.binding.layouts import Layout
from clmagic.errors import BindingError
from clmagic.language.facts import KernelFacts, Param
from clmagic.memory.images import CHANNEL_TYPES, NORMALIZED_TYPES, ImageFormat
from clmagic.runtime.devices import Device

DIMENSIONS = {"image2d_t": 2, "image3d_t": 3}
_NARROWER = {"float64": "float32", "int64": "int32", "uint64": "uint32", "bool": "uint8"}
_BY_SUFFIX = {"f": "float32", "h": "float16", "ui": "uint32", "i": "int32"}


def default_dtype(facts: KernelFacts, param: Param) -> np.dtype:
    """Return the dtype for a new image, which is the one that the kernel writes to it."""
    suffixes = {call.partition("_image")[2] for call in facts.image_calls[param.name]}
    return np.dtype(_BY_SUFFIX.get(min(suffixes, default="f"), "float32"))


def fit(array: np.ndarray, param: Param, taker: str, written: bool, normalized: bool) -> tuple[Layout, ImageFormat]:
    name, dimensions = param.name, DIMENSIONS.get(param.type)
    if dimensions is None:
        raise BindingError(f"{taker}. Arrays become `image2d_t` or `image3d_t`; for this type, pass a pyopencl Image.")
    view = layouts.components(array)
    view = view[..., None] if view.ndim == dimensions else view
    if view.ndim != dimensions + 1 or view.shape[-1] > 4 or not view.size:
        axes = "h, w" if dimensions == 2 else "d, h, w"
        raise BindingError(
            f"`{name}` has shape {array.shape}, but {taker}.\n"
            f"Give it the shape ({axes}) or ({axes}, channels), with 1 to 4 channels and no empty axis."
        )
    dtype = np.dtype(view.dtype.name if view.dtype.name in CHANNEL_TYPES else _NARROWER.get(view.dtype.name, "float32"))
    note = layouts.convert(view, dtype, name, taker, written, array.dtype)
    normalized = normalized and dtype.name in NORMALIZED_TYPES
    # Few devices have two or three channels. Missing ones read as OpenCL has them: 0, and an alpha of 1.
    opaque = np.iinfo(dtype).max if normalized else 1
    padding = {2: (0, opaque), 3: (opaque,)}.get(view.shape[-1], ())
    channel_type = (NORMALIZED_TYPES if normalized else CHANNEL_TYPES)[dtype.name]
    image = ImageFormat("R" if view.shape[-1] == 1 else "RGBA", channel_type, view.shape[-2::-1])
    return Layout(view, dtype, padding, note), image


def check_access(image: ImageFormat, facts: KernelFacts, name: str) -> None:
    """Refuse a read_image or write_image function of the wrong type, for which a driver gives garbage and no error."""
    kind = image.channel_type.partition("_")[0]
    right = {"UNSIGNED": ("ui",), "SIGNED": ("i",)}.get(kind, ("f", "h"))
    for call in sorted(facts.image_calls[name]):
        verb, _, suffix = call.partition("_image")
        if suffix in _BY_SUFFIX and suffix not in right:
            small = suffix == "f" and not image.channel_type.endswith("32")
            other = (
                f"pass clmagic.Image({name}, normalized=True) to get values from 0 to 1"
                if small
                else f"convert it to {_BY_SUFFIX[suffix]}"
            )
            raise BindingError(
                f"`{name}` has the format {image}, but `{facts.name}` uses `{call}` on it, which gives garbage.\n"
                f"Use `{verb}_image{right[0]}`, or {other}."
            )


def check_size(image: ImageFormat, name: str, device: Device) -> None:
    if not device.has_images:
        raise BindingError(
            f"`{name}` is an image, and {device.label} has none. Use a `__global` array, or another device."
        )
    axes = ("width", "height", "depth")[: len(image.size)]
    limit = tuple(getattr(device.cl, f"image{len(axes)}d_max_{axis}") for axis in axes)
    if any(size > most for size, most in zip(image.size, limit, strict=True)):
        raise BindingError(
            f"`{name}` is an image of size {image.size}; the limit of {device.label} is {limit}.\n"
            "Use a `__global` array, or a smaller image."
        )
