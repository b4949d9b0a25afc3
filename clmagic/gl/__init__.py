"""Lets kernels take OpenGL's buffers and textures as arguments. Their data is copied through the host."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from clmagic import text
from clmagic.array import ClArray, checked_layout, holder_of
from clmagic.errors import BindingError, ClError, amend
from clmagic.gl.objects import Buffer, Texture
from clmagic.gl.storage import SharedStorage
from clmagic.image import Image
from clmagic.memory.storage import storage_of
from clmagic.runtime import stops

__all__ = ["acquire", "acquired", "buffer", "release", "texture"]

_shared: weakref.WeakSet[SharedStorage] = weakref.WeakSet()
_lock = threading.Lock()


def buffer(b: Any, dtype: Any = np.float32) -> ClArray:
    """A ClArray for a moderngl Buffer, or for the GL name of a buffer. A dtype such as `(np.float32, 4)` gives rows."""
    source = Buffer(b)
    (nbytes,), dtype = checked_layout(source.contents.shape, dtype)
    if not nbytes or not dtype.itemsize or nbytes % dtype.itemsize or not dtype.isnative:
        raise BindingError(
            f"{source} has {text.count(nbytes, 'byte')}, which is not one or more native elements of {dtype} "
            f"({text.count(dtype.itemsize, 'byte')} each). Give the dtype of its data."
        )
    return holder_of(SharedStorage(source, (nbytes // dtype.itemsize,), dtype), ClArray)


def texture(t: Any) -> Image:
    """An Image for a moderngl Texture or Texture3D, or for the GL name of one. Row 0 is the texture's first."""
    source = Texture(t)
    shape, dtype, normalized = source.contents
    image = holder_of(SharedStorage(source, shape[:-1] if shape[-1] == 1 else shape, dtype), Image)
    image.normalized = normalized
    return image


@stops.only_at_waits()
def acquire(*arrays: ClArray) -> None:
    """Take the arrays from OpenGL, with their current values, for kernels and the host. It takes all or none."""
    storages = _storages(arrays, "acquire")
    with _lock:
        _shared.update(storages)
        held = [each.source for each in _shared if each.is_acquired]
    for storage in storages:
        storage.source.check_contents()
        if any([storage.source.is_same(other) for other in held]):
            raise BindingError(
                f"{storage.source} is already acquired. Acquire it once, and hand it back with `gl.release` before "
                "the next time."
            )
        held.append(storage.source)
    try:
        for storage in storages:
            storage.take()
    except BaseException:
        for storage in storages:
            storage.let_go()
        raise


@stops.only_at_waits()
def release(*arrays: ClArray) -> None:
    """Wait for the arrays' kernels, and hand the arrays back to OpenGL with their new values."""
    storages = list(dict.fromkeys(_storages(arrays, "release")))
    for storage in storages:
        if not storage.is_acquired:
            raise BindingError(f"{storage.source} is not acquired, so it cannot be released. Call `gl.acquire` first.")
        storage.check_closed("release it")
    try:
        results = [storage.results() for storage in storages]
    except BaseException as error:
        for storage in storages:
            storage.let_go()
        if isinstance(error, ClError):
            amend(error, "OpenGL has its arrays back, as they were when they were acquired.")
        raise
    refusals = []
    with stops.uninterrupted():
        for storage, values in zip(storages, results, strict=True):
            try:
                storage.source.check_contents()
                if values is not None:
                    storage.source.copy(values, to_gl=True)
                storage.let_go()
            except BindingError as refusal:
                refusals.append(refusal)
    if refusals:
        amend(refusals[0], "The array stays acquired, so that its values can still be read.")
        raise refusals[0]


def acquired(*arrays: ClArray) -> AbstractContextManager[None]:
    """`acquire` the arrays for the length of a `with` block, however that ends."""
    return stops.between(lambda: acquire(*arrays), lambda: release(*arrays))


def _storages(arrays: Sequence[Any], action: str) -> list[SharedStorage]:
    storages = []
    for array in arrays:
        if not (isinstance(array, ClArray) and isinstance(storage := storage_of(array), SharedStorage)):
            raise BindingError(
                f"`gl.{action}` takes arrays that `gl.buffer` or `gl.texture` gave, each as an argument of its own. "
                f"It was given {text.brief(array)}."
            )
        storage.source.check_context()
        storages.append(storage)
    return storages
