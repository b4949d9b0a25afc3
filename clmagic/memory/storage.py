"""Holds a ClArray's host array and its device copy, with the flags that say when one is copied to the other."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyopencl as cl

from clmagic.errors import BindingError
from clmagic.memory import host
from clmagic.memory.mirror import Mirror
from clmagic.memory.operand import MirrorOperand
from clmagic.memory.pending import TransferQueue
from clmagic.memory.pool import free_spare_memory
from clmagic.runtime import stops, waiting
from clmagic.runtime.selection import resolve
from clmagic.runtime.session import Session


class Holder:
    """This base class of ClArray lets the lower layers recognize one, and reach its storage."""

    _storage: Storage
    shape: Any
    dtype: Any
    _normalized: bool | None = None  # Only an Image has this flag.
    _lives_on_device = False

    def _view(self, part: np.ndarray, is_writable: bool) -> Any:
        raise NotImplementedError


def view_of(array: Holder, part: np.ndarray, is_writable: bool) -> Any:
    """Return what the user gets for `part`, which is a NumPy view of the host's memory of a fast array."""
    return array._view(part, is_writable)


def storage_of(array: Holder) -> Storage:
    return array._storage


def lives_on_device(array: object) -> bool:
    """Whether it is a DeviceArray."""
    return isinstance(array, Holder) and array._lives_on_device


def normalized_of(array: object) -> bool | None:
    """Return an Image's `normalized` flag, or None for anything else."""
    return array._normalized if isinstance(array, Holder) else None


class Storage:
    """A `fast` array owns aligned or pinned host memory, and its values stay on the device between launches.

    A fast array that copies in is `unified`: host and device hold one value, and `mirror` shares the bytes of `array`.
    In every other case the user decides when data is copied, so the two must be able to differ on any device.
    Then `mirror` is the device's own copy, which holds no values until its first upload has `primed` it.
    """

    def __init__(self, array: np.ndarray, fast: bool, copy_in: bool, copy_out: bool, blank: bool = False) -> None:
        """A `blank` array is all zeros, so a device can clear its buffer and needs no upload."""
        self._array: np.ndarray | None = array
        self.fast, self.copy_in, self.copy_out = fast, copy_in, copy_out
        self.per_item: int | None = None  # The elements of each work-item. A split launch divides the array by it.
        self.mirror = self._new_mirror(blank)
        self.primed = False
        self.host_is_behind = False  # A fast array that is not unified has newer values on the device.
        self.lent: Session | None = None  # pyopencl code may change this session's copy at any time.
        self.open_views = 0  # This counts the `with x.host()` blocks that are under way.
        self._kept_views: list[tuple[np.ndarray, weakref.ref[np.ndarray]]] = []
        self.transfers = TransferQueue()
        self._lock = waiting.Lock()

    def __del__(self) -> None:
        try:
            if hasattr(self, "mirror"):
                self._retire()
        except KeyboardInterrupt:
            self.mirror.retire()
            stops.press_again()  # Python drops an interrupt that comes in __del__, so it is sent once more.

    def _retire(self) -> None:
        self.mirror.retire()

    @property
    def array(self) -> np.ndarray:
        """This is the host array, whose values may be out of date."""
        if self._array is None:
            raise BindingError("This ClArray was released, and holds no data. Make a new one.")
        return self._array

    @property
    def memory(self) -> np.ndarray:
        """These are the host's bytes of a fast array, which may be out of date."""
        return host.as_bytes(self.array)

    @property
    def released(self) -> bool:
        return self._array is None

    @property
    def unified(self) -> bool:
        return self.fast and self.copy_in

    @property
    def host_is_current(self) -> bool:
        """Whether `read` would have nothing to wait for or to copy."""
        if self.lent or self.host_is_behind or self.transfers.tasks:
            return False
        return not self.unified or self.mirror.on_host == ((0, self.mirror.size),)

    def _new_mirror(self, blank: bool = False) -> Mirror:
        if self.unified:
            return Mirror(host.as_bytes(self.array), blank)
        return Mirror(host.aligned(self.array.nbytes))

    def _host_bytes(self) -> np.ndarray:
        return host.as_bytes(np.ascontiguousarray(self.array))

    def _reclaim(self) -> None:
        """Wait for pyopencl code that was lent the buffer, and assume that it wrote all of it."""
        if self.lent and self.unified:
            self.lent.wait_for_queue()
            with stops.uninterrupted():
                self.mirror.mark_written(self.lent, 0, self.mirror.size)

    def _relend(self) -> None:
        """Bring a lent buffer up to date, since pyopencl code may read it without telling us."""
        if self.lent and self.unified:
            with self.mirror.moving() as transfers:
                self.mirror.to_device(self.lent, 0, self.mirror.size, transfers)

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return the host array. A fast one is first made current, at least in the given bytes."""
        self.transfers.settle(wait_for_user_events=False)
        with self._lock:
            array = self.array
            if self.unified and not self.open_views:
                self._reclaim()
                self.mirror.read(start, stop)
            elif self.host_is_behind:
                with self.mirror.moving() as transfers:
                    self.mirror.fetch(0, host.as_bytes(array), transfers)
                self.host_is_behind = False
            return array

    def begin_write(self, start: int = 0, stop: int | None = None, replace: bool = False) -> np.ndarray:
        """Return the host array, for a change to the given bytes. To `replace` them all needs no download.

        No interrupt may come between the change and `end_write`, or the device would keep the old values.
        """
        array = self.read(start, start if replace else stop)
        if self.unified:
            self.mirror.wait_for_kernels()
            self.mirror.blank = False
        return array

    def end_write(self, start: int = 0, stop: int | None = None) -> None:
        if self.unified:
            self.mirror.mark_written(None, start, self.mirror.size if stop is None else stop)
            self._relend()

    def operand(self, written: bool) -> MirrorOperand:
        """Return this array's part in a launch. Nothing changes unless the launch runs."""
        self.check_closed("launch a kernel on it")
        self.transfers.settle()
        self._reclaim()
        self._see_kept_views()
        source = sink = scatter = None
        if not self.unified and (self.copy_in or not self.primed):
            source = self._host_bytes()
        if written and self.copy_out and not self.fast:
            if not self.array.flags.c_contiguous:
                scatter = np.empty(self.array.shape, self.array.dtype)
            sink = host.as_bytes(self.array if scatter is None else scatter)

        def finish() -> None:
            self.primed = True
            self.host_is_behind |= written and self.fast and not self.unified
            if scatter is not None:
                self.array[...] = scatter
            if self._kept_views:
                self.read()
            self._relend()

        operand = MirrorOperand(self.mirror, source, sink)
        operand.after = [finish]
        operand.resident &= not self._kept_views
        return operand

    def idle_buffer(self, session: Session, written: bool) -> cl.Buffer | None:
        """Return the buffer if using it needs no copy, no wait and no change to the mirror's record."""
        mirror = self.mirror
        replica = mirror.replicas.get(session)
        if not (replica and replica.current == ((0, mirror.size),) and self.fast and self.copy_in):
            return None
        if len(mirror.replicas) > 1 or (written and mirror.on_host):
            return None
        return None if self.lent or self.open_views or self._kept_views or self.transfers.tasks else replica.buffer

    def watch_views(self, root: np.ndarray, view: np.ndarray) -> None:
        """Call this after `with x.host()`. Its `view` is read-only by then, but slices of it may still be written."""
        self._kept_views.append((root, weakref.ref(view)))

    def _see_kept_views(self) -> None:
        """Assume that slices kept from `with x.host()` were written, and forget those that no longer exist."""
        if self._kept_views:
            if self.unified:
                self.mirror.mark_written(None, 0, self.mirror.size)
            # Each view holds one reference to the root. `pair` holds another, and so does getrefcount's argument.
            self._kept_views = [
                pair for pair in self._kept_views if sys.getrefcount(pair[0]) > 2 + (pair[1]() is not None)
            ]

    def peek(self) -> np.ndarray:
        """Return the values that a kernel would see."""
        return self.operand(written=False).peek().view(self.array.dtype).reshape(self.array.shape)

    def check_closed(self, action: str) -> None:
        if self.open_views and self.fast:
            raise BindingError(f"This ClArray is open in `with x.host()`. End that block before you {action}.")

    @stops.only_at_waits()
    def upload(self, session: Session, pieces: Iterable[tuple[int, int]]) -> None:
        """Copy byte ranges to the device; the first upload sends everything, so that no part is undefined."""
        with self._lock, self.mirror.moving() as transfers:
            self._reclaim()
            self._see_kept_views()
            self.mirror.wait_for_kernels(but=session)
            if self.unified:
                for start, stop in pieces:
                    self.mirror.to_device(session, start, stop, transfers)
            else:
                self.read()
                data = self._host_bytes()
                for start, stop in pieces if self.primed else [(0, data.size)]:
                    self.mirror.store(session, start, data[start:stop], transfers)
            self.primed = True

    @stops.only_at_waits()
    def download(self, pieces: Iterable[tuple[int, int]]) -> None:
        with self._lock:
            if self.unified:
                for start, stop in pieces:
                    self.read(start, stop)
            elif self.primed:
                array = self.read()
                if not array.flags.writeable:
                    raise BindingError("This ClArray wraps a read-only array. To download, wrap a copy of it.")
                data = self._host_bytes()
                with self.mirror.moving() as transfers:
                    for start, stop in pieces:
                        self.mirror.fetch(start, data[start:stop], transfers)
                if not array.flags.c_contiguous:
                    array[...] = data.view(array.dtype).reshape(array.shape)

    def device_values(self) -> np.ndarray | None:
        """Return the bytes of the device's own copy, if they may differ from the host's and will be used."""
        is_apart = self.primed and not self.fast and not (self.copy_in and self.copy_out)
        if is_apart or (self.primed and self.fast and not self.copy_in):
            self.transfers.settle(wait_for_user_events=False)
            return self.mirror.read().copy()
        return None

    @stops.only_at_waits()
    def restore_device_values(self, data: np.ndarray) -> None:
        self.mirror.overwrite(data)
        self.primed = True

    @stops.only_at_waits()
    def lend(self, session: Session) -> cl.Buffer:
        """Return the device's buffer for pyopencl code to use. It holds what a launch would see."""
        session.drain()
        operand = self.operand(written=False)
        with self.mirror.moving() as transfers:
            operand.wait_for_kernels(but=None)
            operand.copy_in(session, 0, self.mirror.size, transfers)
        self.lent = session
        operand.finish()
        return operand.buffer(session, align=1)

    @stops.only_at_waits()
    def configure(self, fast: bool, copy_in: bool, length: int | None = None) -> None:
        """Change the flags that decide how the data is held, or the length of the first axis."""
        self.check_closed("resize it or change its flags")
        if self.transfers.held:
            raise BindingError("A transfer of this ClArray waits for a user event. Complete that event first.")
        old, old_mirror, was_unified = self.read(), self.mirror, self.unified
        array = old
        if length is not None or (fast and not self.fast):
            shape = old.shape if length is None else (length, *old.shape[1:])
            array = own_copy(old, shape, fast)
        keeps_device = self.primed and not (fast and copy_in)
        if length is None and array is old and was_unified == (fast and copy_in):
            self.fast, self.copy_in = fast, copy_in
        elif length is None and keeps_device and not was_unified and array.dtype == old.dtype:
            self._array, self.fast, self.copy_in = array, fast, copy_in
        else:
            on_device = old_mirror.read() if keeps_device else None
            old_mirror.wait_for_kernels()
            self._array, self.fast, self.copy_in, self.lent = array, fast, copy_in, None
            self.mirror = self._new_mirror()
            if on_device is not None:
                values = on_device.view(old.dtype)[: array.size]
                self.mirror.data.view(array.dtype)[: values.size] = values
            old_mirror.retire()

    @stops.only_at_waits()
    def release(self) -> None:
        if self._array is None:
            return
        self.check_closed("release it")
        self.transfers.settle(wait_for_user_events=False)
        self.mirror.wait_for_kernels()
        sessions = list(self.mirror.replicas)
        self.mirror.retire()
        self._array, self.mirror, self.lent = None, Mirror(host.aligned(0)), None
        for session in sessions:
            free_spare_memory(session)

    def whereabouts(self) -> str:
        """Say in words where the current data is."""
        if self._array is None:
            return "released"
        whole = ((0, self.mirror.size),)
        holders = [replica for replica in self.mirror.replicas.values() if replica.current]
        if not self.unified:
            if not self.primed:
                return "on the host"
            if self.host_is_behind:
                return "newest on the device"
            if self.copy_in and self.copy_out:
                return "on the host, copied for each launch"
            return "host and device hold separate copies"
        if self.mirror.on_host == whole or not self.mirror.size:
            return "on the host and the device" if any(r.current == whole for r in holders) else "on the host"
        return "on the device" if len(holders) == 1 else "spread over devices"


def own_copy(values: np.ndarray, shape: tuple[int, ...], fast: bool) -> np.ndarray:
    """Return an aligned array that starts with `values`, in the machine's byte order."""
    dtype = values.dtype if values.dtype.isnative else values.dtype.newbyteorder("=")
    array = new_zeros(shape, dtype, fast)
    if shape == values.shape:
        array[...] = values
    else:
        array[: len(values)] = values[: shape[0]]
    return array


def new_zeros(shape: tuple[int, ...], dtype: np.dtype, fast: bool) -> np.ndarray:
    sessions = resolve(None) if fast else ()
    pinning = next(filter(host.needs_copies, sessions), None)
    try:
        return host.zeros(shape, dtype, pinning)
    except MemoryError:
        for session in sessions:
            free_spare_memory(session)
        return host.zeros(shape, dtype)
