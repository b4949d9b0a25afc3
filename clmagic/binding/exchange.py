"""Converts other libraries' arrays to NumPy's: tensors, xarray, PIL images, and whatever supports DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np

REFUSALS = (ValueError, TypeError, OverflowError, RuntimeError, BufferError)  # `as_numpy` may raise these.
_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__")


def is_array(value: object) -> bool:
    return not isinstance(value, np.generic) and any(hasattr(value, name) for name in _PROTOCOLS)


def as_numpy(value: Any) -> np.ndarray:
    """Return a view where the library gives one, and otherwise a copy."""
    only_dlpack = [name for name in _PROTOCOLS if hasattr(value, name)] == ["__dlpack__"]
    return np.from_dlpack(value) if only_dlpack else np.asarray(value)
