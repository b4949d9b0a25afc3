"""Finds the calling thread's OpenGL context, and calls its functions.

moderngl cannot ask about an object that it did not make, nor tell which context is current, so this uses ctypes.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_ssize_t, c_uint, c_void_p
from typing import Any, NamedTuple

# Each window system has a library, a function that gives the current context, and one that finds other functions.
_WINDOW_SYSTEMS = (
    ("libEGL.so.1", "eglGetCurrentContext", "eglGetProcAddress"),
    ("libGL.so.1", "glXGetCurrentContext", "glXGetProcAddressARB"),
    ("opengl32.dll", "wglGetCurrentContext", "wglGetProcAddress"),
    ("/System/Library/Frameworks/OpenGL.framework/OpenGL", "CGLGetCurrentContext", None),
)
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # The result's type comes first.
    "eglGetCurrentDisplay": (c_void_p,),
    "eglGetCurrentSurface": (c_void_p, c_int),
    "eglMakeCurrent": (c_uint, *[c_void_p] * 4),
    "glGetError": (c_uint,),
    "glGetIntegerv": (None, c_uint, c_void_p),
    "glMemoryBarrier": (None, c_uint),
    "glPixelStorei": (None, c_uint, c_int),
    "glIsBuffer": (ctypes.c_ubyte, c_uint),
    "glBindBuffer": (None, c_uint, c_uint),
    "glGetBufferParameteri64v": (None, c_uint, c_uint, c_void_p),
    "glGetBufferSubData": (None, c_uint, c_ssize_t, c_ssize_t, c_void_p),
    "glBufferSubData": (None, c_uint, c_ssize_t, c_ssize_t, c_void_p),
    "glIsTexture": (ctypes.c_ubyte, c_uint),
    "glBindTexture": (None, c_uint, c_uint),
    "glGetTexLevelParameteriv": (None, c_uint, c_int, c_uint, c_void_p),
    "glGetTexImage": (None, c_uint, c_int, c_uint, c_uint, c_void_p),
    "glTexSubImage2D": (None, c_uint, *[c_int] * 5, c_uint, c_uint, c_void_p),
    "glTexSubImage3D": (None, c_uint, *[c_int] * 7, c_uint, c_uint, c_void_p),
}
_MAJOR_VERSION, _MINOR_VERSION, _ALL_BARRIER_BITS = 0x821B, 0x821C, 0xFFFFFFFF
_EGL, _EGL_DRAW_AND_READ = 0, (0x3059, 0x305A)
_ERROR_FLAGS = 8  # OpenGL holds at most this many errors at once.


class Context(NamedTuple):
    """Call its functions only while it is `current()`."""

    system: int  # This is an index into _WINDOW_SYSTEMS.
    handle: int

    def call(self, name: str, *arguments: object) -> Any:
        return _function(self, name)(*arguments)

    def ask(self, name: str, *arguments: object, kind: Any = c_int) -> int:
        """Call a function that writes a number to its last argument."""
        answer = kind()
        self.call(name, *arguments, ctypes.byref(answer))
        return int(answer.value)

    def error(self) -> int:
        """Clear OpenGL's errors, and return the first of them, or 0."""
        codes = [self.call("glGetError")]
        while codes[-1] and len(codes) <= _ERROR_FLAGS:
            codes.append(self.call("glGetError"))
        return int(codes[0])

    def finish_shaders(self) -> None:
        """Let later reads see what shaders have stored."""
        if (self.ask("glGetIntegerv", _MAJOR_VERSION), self.ask("glGetIntegerv", _MINOR_VERSION)) >= (4, 2):
            self.call("glMemoryBarrier", _ALL_BARRIER_BITS)

    def differs_from(self, ctx: Any) -> bool:
        """Whether a moderngl context is known to be another one. The test enters it, which only EGL lets us undo."""
        if self.system != _EGL:
            return False
        display = self.call("eglGetCurrentDisplay")
        surfaces = [self.call("eglGetCurrentSurface", use) for use in _EGL_DRAW_AND_READ]
        try:
            with ctx:
                return current() != self
        finally:
            self.call("eglMakeCurrent", display, *surfaces, self.handle)

    @contextlib.contextmanager
    def setting(self, name: str, what: int, query: int, value: int) -> Iterator[None]:
        """Call `name(what, value)`, and after the block restore the value that `query` gave before it."""
        before = self.ask("glGetIntegerv", query)
        self.call(name, what, value)
        try:
            yield
        finally:
            self.call(name, what, before)


def current() -> Context | None:
    for system, (_, get_current, _) in enumerate(_WINDOW_SYSTEMS):
        if (library := _library(system)) and (handle := ctypes.CFUNCTYPE(c_void_p)((get_current, library))()):
            return Context(system, handle)
    return None


@functools.cache
def _library(system: int) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(_WINDOW_SYSTEMS[system][0])
    except OSError:
        return None


@functools.lru_cache(maxsize=256)
def _function(context: Context, name: str) -> Any:
    library: Any = _library(context.system)
    finder = _WINDOW_SYSTEMS[context.system][2]
    address = finder and ctypes.CFUNCTYPE(c_void_p, c_char_p)((finder, library))(name.encode())
    return ctypes.CFUNCTYPE(*_SIGNATURES[name])(address or (name, library))
