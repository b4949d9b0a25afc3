"""All code that depends on the operating system. Only Linux on x86-64 has been tried."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import mmap
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable
from typing import Any

PAGE = mmap.PAGESIZE
CAN_FENCE = sys.platform == "linux" and platform.machine() == "x86_64"
NO_ACCESS, READ, READ_WRITE = 0, 1, 3

_libc = ctypes.CDLL("ucrtbase") if sys.platform == "win32" else ctypes.CDLL(None, use_errno=True)
_MAP_FIXED, _MAP_NORESERVE, _MAP_POPULATE = 0x10, 0x4000, 0x8000
_handlers: list[object] = []


def family() -> str:
    """Which installation advice applies: colab, linux, macos or windows."""
    if "COLAB_RELEASE_TAG" in os.environ:
        return "colab"
    return {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def relax() -> None:
    """Let another thread have this core."""
    if hasattr(os, "sched_yield"):
        os.sched_yield()


def flush_c_streams() -> None:
    _libc.fflush(None)


def after_fork(callback: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=callback)


def keep_forever(thing: object) -> None:
    """Never run `thing`'s destructor, not even at exit: it would wait for a driver that cannot answer."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def missing_link_tools() -> str | None:
    """What PoCL's link step would not find here, if anything."""
    if sys.platform != "linux":
        return None
    if not shutil.which("ld"):
        return "the linker `ld`"
    roots = ("/usr", "/opt/rh/*/root/usr", sys.prefix)
    wanted = {
        "libgcc": ("lib*/gcc/*/*/libgcc.a",),
        "the C library's development files": ("lib*/libc.so", "lib/*/libc.so", "*/sysroot/usr/lib*/libc.so"),
    }
    for name, patterns in wanted.items():
        if not any(glob.glob(f"{root}/{pattern}") for root in roots for pattern in patterns):
            return name
    return None


class SharedBlock:
    """Resizable memory that a worker shares. It has no name in any file system, so it cannot leak."""

    def __init__(self) -> None:
        self.size = 0
        self.map: mmap.mmap | None = None
        self.handle: int | str = ""
        if hasattr(os, "memfd_create"):
            self.handle = os.memfd_create("clmagic")
        elif sys.platform != "win32":
            self.handle, path = tempfile.mkstemp()
            os.unlink(path)

    def resize(self, size: int) -> None:
        if isinstance(self.handle, int):
            os.ftruncate(self.handle, size)
        else:
            self.handle = f"clmagic-{uuid.uuid4()}"
        self.map = attach(self.handle, size) if size else None
        self.size = size

    def close(self) -> None:
        self.map = None
        if isinstance(self.handle, int):
            os.close(self.handle)
        self.handle = ""


def attach(handle: int | str, size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size, tagname=str(handle))
    return mmap.mmap(int(handle), size)


def worker_options(block: SharedBlock) -> dict[str, Any]:
    """Popen arguments for a child that inherits `block` and that the terminal's interrupt does not reach."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True, "pass_fds": (block.handle,)}


def prepare_worker() -> None:
    """No core files, and death with the thread that started us, even while a driver holds the GIL."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        _libc.prctl(1, 9, 0, 0, 0)  # PR_SET_PDEATHSIG, SIGKILL


def _map(address: int, size: int, access: int, flags: int, fd: int, offset: int) -> int:
    _libc.mmap.restype = ctypes.c_ssize_t
    result: int = _libc.mmap(ctypes.c_void_p(address), ctypes.c_size_t(size), access, flags, fd, ctypes.c_long(offset))
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def map_fenced(fd: int, offset: int, size: int, access: int) -> tuple[int, int]:
    """Map part of a SharedBlock between two unreadable regions. Returns its address and their width."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    # Wide enough for any int index into floats; narrow where the address space is rationed.
    width = 1 << 34
    try:
        start = _map(0, size + 2 * width, NO_ACCESS, flags, -1, 0)
    except OSError:
        width = 1 << 20
        start = _map(0, size + 2 * width, NO_ACCESS, flags, -1, 0)
    if size:
        _map(start + width, size, access, mmap.MAP_SHARED | _MAP_FIXED | _MAP_POPULATE, fd, offset)
    return start + width, width


def unmap(address: int, size: int) -> None:
    _libc.munmap(ctypes.c_void_p(address), ctypes.c_size_t(size))


def allow(address: int, access: int) -> None:
    """Open the page that holds `address`."""
    _libc.mprotect(ctypes.c_void_p(address - address % PAGE), ctypes.c_size_t(PAGE), access)


class _SigAction(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_ulong * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


def on_bad_access(callback: Callable[[int | None, bool], None]) -> None:
    """Call `callback(address, is_write)` in the thread that faults; the access is retried if it returns.

    The address is None for a fault that has none. Running Python in a signal handler is not safe in
    general, so the caller must be a process that can be lost.
    """

    def handle(_signal: int, info: int, context: int) -> None:
        address = ctypes.c_size_t.from_address(info + 16).value  # siginfo_t.si_addr
        error, trap = (ctypes.c_long * 2).from_address(context + 192)  # gregs[REG_ERR], gregs[REG_TRAPNO]
        callback(address if trap == 14 else None, bool(error & 2))

    if not _handlers:
        _handlers.append(ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(handle))
    action = _SigAction(handler=ctypes.cast(_handlers[0], ctypes.c_void_p), flags=4)  # type: ignore[arg-type]
    _libc.sigaction(11, ctypes.byref(action), None)  # SIGSEGV, with SA_SIGINFO


def oclgrind_library() -> str | None:
    """The driver file of an installed Oclgrind."""
    roots = ["/usr", "/usr/local", "/opt/homebrew", sys.prefix]
    if program := shutil.which("oclgrind"):
        roots.insert(0, os.path.dirname(os.path.dirname(os.path.realpath(program))))
    for root in roots:
        for folder in ("lib/oclgrind", "lib", "lib64", "lib/*"):
            with contextlib.suppress(IndexError):
                return glob.glob(f"{glob.escape(root)}/{folder}/*oclgrind-rt-icd*")[0]
    return None


def loaded_library(name: str) -> str | None:
    """The file of a shared library that this process has loaded, where the system tells."""
    with contextlib.suppress(OSError), open("/proc/self/maps") as maps:
        return next((line[line.find("/") :].strip() for line in maps if f"/{name}" in line), None)
    return None


def has_nvidia_gpu() -> bool:
    return os.path.exists("/dev/nvidiactl") or bool(shutil.which("nvidia-smi"))
