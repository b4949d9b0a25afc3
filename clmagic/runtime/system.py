"""The code that depends on the operating system. Its branches for macOS have not been tried."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import mmap
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from typing import Any

PAGE = mmap.PAGESIZE
_LEAST_ROOM = 4 << 20  # bytes that a folder must have free, for a compiler's files

_libc = ctypes.CDLL("ucrtbase") if sys.platform == "win32" else ctypes.CDLL(None, use_errno=True)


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


@contextlib.contextmanager
def shielding_new_threads() -> Iterator[None]:
    """Threads that start in this block, and the processes that they start, never get an interrupt.

    Jupyter interrupts the whole process group, and PoCL aborts if that kills the linker that it is waiting for.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def pocl_cache_folder() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("POCL_CACHE_DIR") or os.path.join(caches, "pocl")


def why_unwritable(folder: str) -> str | None:
    """Why files cannot be made in a folder, which need not exist yet."""
    folder = os.path.abspath(folder)
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"?")
            probe.truncate(_LEAST_ROOM)  # which meets a limit on the size of files
        return "it is full" if shutil.disk_usage(folder).free < _LEAST_ROOM else None
    except OSError as error:
        return (error.strerror or str(error)).lower()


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
            if size and hasattr(os, "posix_fallocate"):  # an error now, and not a signal at the first touch
                os.posix_fallocate(self.handle, 0, size)
        else:
            self.handle = f"clmagic-{uuid.uuid4()}"
        self.map = attach(self.handle, size) if size else None
        self.size = size

    @property
    def mapped(self) -> mmap.mmap:
        assert self.map is not None
        return self.map

    def close(self) -> None:
        self.map = None
        if isinstance(self.handle, int):
            os.close(self.handle)
        self.handle = ""


def attach(handle: int | str, size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size, tagname=str(handle))
    return mmap.mmap(int(handle), size)


def worker_options(block: SharedBlock, scratch: str) -> dict[str, Any]:
    """Popen arguments for a child that inherits `block` and that the terminal's interrupt does not reach.

    It works in the folder `scratch`, except on Windows, where that folder could then not be removed at exit.
    """
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP, "cwd": sys.prefix}
    return {"start_new_session": True, "pass_fds": (block.handle,), "cwd": scratch}


def worker_python() -> tuple[str, dict[str, str]]:
    """The program that runs this Python, and the variables that it needs.

    On Windows, a virtual environment's `python.exe` only starts the real one, whose time could then not be measured.
    `multiprocessing` passes it by in the same way.
    """
    real = getattr(sys, "_base_executable", sys.executable)
    if sys.platform == "win32" and real != sys.executable:
        return real, {"__PYVENV_LAUNCHER__": sys.executable}
    return sys.executable, {}


def prepare_worker() -> None:
    """Have a crash leave no core file and open no dialog.

    On Linux, also have this process die with the thread that started it, even while it holds the GIL.
    """
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetErrorMode(3)  # SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        _libc.prctl(1, 9, 0, 0, 0)  # PR_SET_PDEATHSIG, SIGKILL


def loaded_library(name: str) -> str | None:
    """The file of a shared library that this process has loaded, where the system tells."""
    with contextlib.suppress(OSError), open("/proc/self/maps") as maps:
        return next((line[line.find("/") :].strip() for line in maps if f"/{name}" in line), None)
    return None


def processor_features() -> set[str]:
    """The words of Linux's description of the processor, which include the names of its instruction sets."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as description:
        return set(description.read().split())
    return set()


def is_elevated() -> bool:
    """This is a Windows process that was started as administrator."""
    return sys.platform == "win32" and bool(ctypes.windll.shell32.IsUserAnAdmin())


def short_path(path: str) -> str:
    """The path as Windows spells it for old programs, in plain letters. Not every drive has such names."""
    if sys.platform == "win32":
        found = ctypes.create_unicode_buffer(1 << 15)
        if ctypes.windll.kernel32.GetShortPathNameW(path, found, len(found)):
            return found.value
    return path


def has_nvidia_gpu() -> bool:
    return os.path.exists("/dev/nvidiactl") or bool(shutil.which("nvidia-smi"))


def has_nvidia_library() -> bool:
    """NVIDIA's OpenCL driver is installed, whether or not the loader knows of it."""
    try:
        ctypes.CDLL("libnvidia-opencl.so.1")
    except OSError:
        return False
    return True
