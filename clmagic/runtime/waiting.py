"""Waits that an interrupt always ends.

On Windows an interrupt is only `_thread.interrupt_main()`, which wakes no lock, queue or driver. So every wait
is cut into slices, between which Python sees it.
"""

from __future__ import annotations

import _thread
import concurrent.futures
import contextlib
import math
import threading
import time
from collections.abc import Callable, Collection, Generator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from clmagic.runtime import stops

T = TypeVar("T")
SLICE = 0.05  # seconds


class _Ticks(threading.local):
    callbacks: tuple[Callable[[], None], ...] = ()


_ticks = _Ticks()
_idle_threads: list[SimpleQueue[Any]] = []


def until(attempt: Callable[[float], object], timeout: float = math.inf) -> bool:
    """Call `attempt`, which waits for at most the seconds that it is given, until it succeeds or time is up."""
    deadline = time.perf_counter() + timeout
    while not stops.allowed_in(attempt, max(min(SLICE, deadline - time.perf_counter()), 0)):
        if time.perf_counter() >= deadline:
            return False
        tick()
    return True


def tick() -> None:
    """Let a held interrupt take effect, and call this thread's `ticking` callbacks."""
    stops.heed()
    for callback in _ticks.callbacks:
        callback()


@stops.block
def ticking(callback: Callable[[], None]) -> Generator[None]:
    """Have this thread call `callback` between the slices of its waits. It may raise, to end the wait."""
    before = _ticks.callbacks
    _ticks.callbacks = (*before, callback)
    try:
        yield
    finally:
        _ticks.callbacks = before


class Lock(_thread.RLock):  # type: ignore[misc]
    """A re-entrant lock that another thread may hold through a long wait. No interrupt leaves it held.

    That is why `__exit__` is not written in Python: an interrupt could come before its first line.
    """

    __slots__ = ()

    def __enter__(self) -> None:  # type: ignore[override]
        try:
            if not self.acquire(False):
                until(lambda seconds: self.acquire(timeout=seconds))
        except BaseException:
            with contextlib.suppress(RuntimeError):  # it was still the other thread's
                self.release()
            raise


def for_all(futures: Collection[Future[Any]], timeout: float = math.inf) -> bool:
    """Wait for the futures, and say whether all ended in time."""

    def attempt(seconds: float) -> bool:
        with stops.uninterrupted():  # a Future whose lock was left held would block its thread for good
            return not concurrent.futures.wait(futures, seconds).not_done

    return until(attempt, timeout)


def result(future: Future[T]) -> T:
    with stops.only_at_waits():
        for_all([future])
        return future.result()


def beside(call: Callable[[], T], timeout: float = math.inf) -> list[T]:
    """Have another thread make a call that ignores interrupts, such as a driver's.

    Returns a list of its result, which is empty if the call did not end in time. The threads are daemons, which an
    Executor's are not, because the call may never return.
    """
    try:
        requests = _idle_threads.pop()
    except IndexError:
        requests = SimpleQueue()
        threading.Thread(target=_serve, args=(requests,), name="clmagic-wait", daemon=True).start()
    done, results, errors = threading.Lock(), [], []  # type: ignore[var-annotated]
    done.acquire()
    requests.put((call, done, results, errors))
    until(lambda seconds: done.acquire(timeout=seconds), timeout)
    if errors:
        raise errors.pop()
    return results


def _serve(requests: SimpleQueue[Any]) -> None:
    while True:
        call, done, results, errors = requests.get()
        try:
            results.append(call())
        except Exception as error:
            errors.append(error)
        del call, results, errors
        _idle_threads.append(requests)
        done.release()
