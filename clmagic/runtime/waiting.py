"""Waits that an interrupt always ends.

On Windows an interrupt is only `_thread.interrupt_main()`, which wakes no lock, queue or driver. So every wait
is cut into slices, between which Python sees it.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
SLICE = 0.05  # seconds


class _Ticks(threading.local):
    callbacks: tuple[Callable[[], None], ...] = ()


_ticks = _Ticks()
_idle_threads: list[SimpleQueue[Any]] = []


def until(attempt: Callable[[float], object], timeout: float = math.inf) -> bool:
    """Call `attempt`, which waits for at most the seconds that it is given, until it succeeds or time is up."""
    deadline = time.perf_counter() + timeout
    while not attempt(max(min(SLICE, deadline - time.perf_counter()), 0)):
        if time.perf_counter() >= deadline:
            return False
        tick()
    return True


def tick() -> None:
    for callback in _ticks.callbacks:
        callback()


@contextlib.contextmanager
def ticking(callback: Callable[[], None]) -> Iterator[None]:
    """Have this thread call `callback` between the slices of its waits. It may raise, to end the wait."""
    before = _ticks.callbacks
    _ticks.callbacks = (*before, callback)
    try:
        yield
    finally:
        _ticks.callbacks = before


def acquire(lock: Any) -> None:
    if not lock.acquire(False):
        until(lambda seconds: lock.acquire(timeout=seconds))


@contextlib.contextmanager
def holding(lock: Any) -> Iterator[None]:
    """`with lock`, for one that another thread may hold through a long wait."""
    acquire(lock)
    try:
        yield
    finally:
        lock.release()


def for_all(futures: Collection[Future[Any]], timeout: float = math.inf) -> bool:
    return until(lambda seconds: not concurrent.futures.wait(futures, seconds).not_done, timeout)


def result(future: Future[T]) -> T:
    for_all([future])
    return future.result()


def beside(call: Callable[[], T], timeout: float = math.inf) -> list[T]:
    """Have another thread make a call that ignores interrupts, such as a driver's. Its result, if it ends in time.

    The threads are daemons, which an Executor's are not: the call may never return.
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


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold an interrupt back until the block ends. For bounded work that must not be left half done."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])
