"""Defines Image, a ClArray that is passed to image parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from clmagic.array import ClArray, Events
from clmagic.errors import BindingError
from clmagic.memory import images


class Image(ClArray):
    """A ClArray for an image parameter. `normalized` makes 8- and 16-bit integers read as floats from 0 to 1.

    Transfers also take a box of pixels: `origin` is (x, y[, z]), and `region` is (w, h[, d]).
    """

    _normalized = False

    def __init__(self, a: Any, *, normalized: bool = False, **flags: Any) -> None:
        super().__init__(a, **flags)
        self.normalized = normalized

    @property
    def normalized(self) -> bool:
        return bool(self._normalized)

    @normalized.setter
    def normalized(self, value: bool) -> None:
        if value:
            images.check_normalized(self.dtype)
        self._normalized = bool(value)

    def upload(
        self,
        start: int = 0,
        count: int | None = None,
        *,
        origin: Sequence[int] | None = None,
        region: Sequence[int] | None = None,
        blocking: bool = True,
        wait_for: Events = None,
    ) -> cl.Event:
        return self._transfer(True, self._box(start, count, origin, region, "upload"), blocking, wait_for)

    def download(
        self,
        start: int = 0,
        count: int | None = None,
        *,
        origin: Sequence[int] | None = None,
        region: Sequence[int] | None = None,
        blocking: bool = True,
        wait_for: Events = None,
    ) -> cl.Event:
        return self._transfer(False, self._box(start, count, origin, region, "download"), blocking, wait_for)

    def _box(self, start: int, count: int | None, origin: Any, region: Any, what: str) -> list[tuple[int, int]]:
        if origin is None and region is None:
            return self._pieces(start, count, what)
        if start or count is not None:
            raise BindingError(f"`{what}` takes `start` and `count`, or `origin` and `region`, but not both.")
        return images.rows_of(self.shape, self.dtype.itemsize, origin, region)
