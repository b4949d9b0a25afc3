"""Inspects OpenGL's buffers and textures, and copies their data. The context's bindings are left as they were."""

from __future__ import annotations

import contextlib
import ctypes
import math
import threading
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from clmagic import text
from clmagic.errors import BindingError
from clmagic.gl import context
from clmagic.memory import host

_COPY_READ_BUFFER, _BUFFER_SIZE = 0x8F36, 0x8764
_TEXTURE_BINDINGS = {0x0DE1: 0x8069, 0x806F: 0x806A}  # TEXTURE_2D and TEXTURE_3D
_EXTENTS = 0x1000, 0x1001, 0x8071  # TEXTURE_WIDTH, HEIGHT and DEPTH
_CHANNEL_BITS = 0x805C, 0x805D, 0x805E, 0x805F  # TEXTURE_RED_SIZE, GREEN, BLUE and ALPHA
_RED_TYPE, _COMPRESSED = 0x8C10, 0x86A1
# For FLOAT, INT, UNSIGNED_INT, SIGNED_NORMALIZED and UNSIGNED_NORMALIZED, this has NumPy's kind and `normalized`.
_KINDS = {0x1406: ("f", False), 0x1404: ("i", False), 0x1405: ("u", False), 0x8F9C: ("i", True), 0x8C17: ("u", True)}
_TYPES = {
    "i1": 0x1400,
    "u1": 0x1401,
    "i2": 0x1402,
    "u2": 0x1403,
    "i4": 0x1404,
    "u4": 0x1405,
    "f4": 0x1406,
    "f2": 0x140B,
}
_FORMATS = 0x1903, 0x8227, 0x1907, 0x1908  # RED, RG, RGB and RGBA
_INTEGER_FORMATS = 0x8D94, 0x8228, 0x8D98, 0x8D99
# For each direction: its pixel buffer and the query for that; ALIGNMENT; and SWAP_BYTES, ROW_LENGTH, SKIP_ROWS,
# SKIP_PIXELS, SKIP_IMAGES and IMAGE_HEIGHT. Any of them would make a copy reach beyond its array.
_PACK = 0x88EB, 0x88ED, 0x0D05, (0x0D00, 0x0D02, 0x0D03, 0x0D04, 0x806B, 0x806C)
_UNPACK = 0x88EC, 0x88EF, 0x0CF5, (0x0CF0, 0x0CF2, 0x0CF3, 0x0CF4, 0x806D, 0x806E)


class Contents(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    normalized: bool = False


class GlObject:
    """This wraps a moderngl object or a GL name, in the thread of its context. `contents` is its layout then."""

    kind: str
    _moderngl_classes: tuple[str, ...]

    def __init__(self, given: Any) -> None:
        is_name = isinstance(given, Integral) and not isinstance(given, bool) and 0 < int(given) < 2**32
        if not (is_name or (type(given).__name__ in self._moderngl_classes and hasattr(given, "glo"))):
            raise BindingError(
                f"`gl.{self.kind}` takes a moderngl {' or '.join(self._moderngl_classes)}, or the GL name of one, "
                f"which is a positive integer. It was given {text.brief(given)}."
            )
        self.name = int(given if is_name else given.glo)
        self._owner: Any = None if is_name else given
        self._thread = threading.current_thread().name
        if (current := context.current()) is None:
            raise BindingError(
                f"This thread has no OpenGL context, so it cannot reach {self}.\nMake one first, or call "
                f"`gl.{self.kind}` in the thread that has it."
            )
        self.context = current
        if self._owner is not None and not self._is_released() and current.differs_from(self._owner.ctx):
            raise BindingError(f"{self} belongs to a context that is not current. Wrap it inside `with ctx:`.")
        self.contents = self._inspect()

    def __str__(self) -> str:
        return f"OpenGL {self.kind} {self.name}"

    def is_same(self, other: GlObject) -> bool:
        return (self.context, str(self)) == (other.context, str(other)) and not other._is_released()

    def check_context(self) -> None:
        if (current := context.current()) == self.context:
            return
        if self._is_released():
            raise self._deleted()
        here = threading.current_thread().name
        if current is None and here != self._thread:
            raise BindingError(
                f"This is the wrong thread for {self}: its context was current in `{self._thread}`, and is not in "
                f"`{here}`.\nAcquire and release it there. In between, any thread may launch kernels on it."
            )
        raise BindingError(
            f"The context of {self} is not current in this thread{', which has another' * bool(current)}.\n"
            f"Make it current, as `with ctx:` does, or wrap a {self.kind} of the current one."
        )

    def check_contents(self) -> None:
        if (now := self._inspect()) != self.contents:
            raise BindingError(
                f"{self} was resized, from {self._describe(self.contents)} to {self._describe(now)}.\n"
                f"Wrap it again, with `gl.{self.kind}`."
            )

    def copy(self, array: np.ndarray, to_gl: bool) -> None:
        """Copy to or from a contiguous array of the size of `contents`. Call `check_contents` first."""
        self.context.error()
        if not to_gl:
            self.context.finish_shaders()
        with self._bound():
            self._copy(host.address(array), to_gl)
        if code := self.context.error():
            raise BindingError(
                f"OpenGL refused to {'write' if to_gl else 'read'} {self.kind} {self.name} (error {code:#06x}).\n"
                "It must not be mapped, and immutable storage needs GL_DYNAMIC_STORAGE_BIT."
            )

    def _is_released(self) -> bool:
        """A GL name is used again after a deletion, so only moderngl can tell for certain."""
        owners = () if self._owner is None else (self._owner, self._owner.ctx)
        return any([type(each.mglo).__name__ == "InvalidObject" for each in owners])

    def _deleted(self) -> BindingError:
        return BindingError(f"{self} was deleted, or never made. Make a new one, and wrap that with `gl.{self.kind}`.")

    def _inspect(self) -> Contents:
        if self._is_released() or not self.context.call(f"glIs{self.kind.title()}", self.name):
            raise self._deleted()
        with self._bound():
            return self._contents()

    def _bound(self) -> contextlib.AbstractContextManager[None]:
        raise NotImplementedError

    def _contents(self) -> Contents:
        raise NotImplementedError

    def _describe(self, contents: Contents) -> str:
        raise NotImplementedError

    def _copy(self, address: int, to_gl: bool) -> None:
        raise NotImplementedError


class Buffer(GlObject):
    kind, _moderngl_classes = "buffer", ("Buffer",)

    def _bound(self) -> contextlib.AbstractContextManager[None]:
        return self.context.setting("glBindBuffer", _COPY_READ_BUFFER, _COPY_READ_BUFFER, self.name)

    def _contents(self) -> Contents:
        nbytes = self.context.ask("glGetBufferParameteri64v", _COPY_READ_BUFFER, _BUFFER_SIZE, kind=ctypes.c_int64)
        return Contents((nbytes,), np.dtype(np.uint8))

    def _describe(self, contents: Contents) -> str:
        return text.count(math.prod(contents.shape), "byte")

    def _copy(self, address: int, to_gl: bool) -> None:
        function = "glBufferSubData" if to_gl else "glGetBufferSubData"
        self.context.call(function, _COPY_READ_BUFFER, 0, self.contents.shape[0], address)


class Texture(GlObject):
    """This is level 0 of a 2-D or 3-D texture. The shape of its contents ends with the channels."""

    kind, _moderngl_classes = "texture", ("Texture", "Texture3D")

    @contextlib.contextmanager
    def _bound(self) -> Iterator[None]:
        self.context.error()
        for dimensions, (target, query) in enumerate(_TEXTURE_BINDINGS.items(), 2):
            if vars(self).get("_target", target) == target:
                with self.context.setting("glBindTexture", target, query, self.name):
                    if not self.context.error():
                        self._target, self._dimensions = target, dimensions
                        yield
                        return
        raise BindingError(f"{self} is not a plain 2-D or 3-D texture. Copy it into one, and wrap that.")

    def _contents(self) -> Contents:
        def ask(what: int) -> int:
            return self.context.ask("glGetTexLevelParameteriv", self._target, 0, what)

        size = [ask(extent) for extent in _EXTENTS[: self._dimensions]]
        bits = [count for count in map(ask, _CHANNEL_BITS) if count]
        kind, normalized = _KINDS.get(ask(_RED_TYPE), ("", False))
        if ask(_COMPRESSED) or not kind or set(bits) not in ({8}, {16}, {32}) or not all(size):
            raise BindingError(
                f"{self} is empty, or holds depths, or packed or compressed colours. Use one with 1 to 4 channels of "
                "8, 16 or 32 bits, such as GL_RGBA8."
            )
        return Contents((*reversed(size), len(bits)), np.dtype(f"{kind}{bits[0] // 8}"), normalized)

    def _describe(self, contents: Contents) -> str:
        *size, channels = contents.shape
        return f"{text.extent(size[::-1])} pixels of {channels} {'normalized ' * contents.normalized}{contents.dtype}"

    def _copy(self, address: int, to_gl: bool) -> None:
        (*size, channels), dtype, normalized = self.contents
        formats = _FORMATS if normalized or dtype.kind == "f" else _INTEGER_FORMATS
        pixels = formats[channels - 1], _TYPES[dtype.str[1:]], address
        gl, (buffer, binding, alignment, others) = self.context, _UNPACK if to_gl else _PACK
        with contextlib.ExitStack() as stack:
            stack.enter_context(gl.setting("glBindBuffer", buffer, binding, 0))
            for what in (alignment, *others):
                stack.enter_context(gl.setting("glPixelStorei", what, what, int(what == alignment)))
            if to_gl:
                gl.call(f"glTexSubImage{len(size)}D", self._target, 0, *[0] * len(size), *size[::-1], *pixels)
            else:
                gl.call("glGetTexImage", self._target, 0, *pixels)
