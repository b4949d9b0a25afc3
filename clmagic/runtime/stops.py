"""When Stop takes effect.

Python raises KeyboardInterrupt between any two calls: after a lock is taken, or before a `finally` has done its work.
So code that keeps records holds an interrupt back, until it ends or comes to a wait.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` adds a search for enums, of 12 µs for each block
import _thread
import contextlib
import functools
import io
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, Generic, Literal, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
When = Literal["at once", "at a wait", "at the end"]

_INTERRUPT = signal.SIGINT
absorbed = threading.Event()  # tells a notebook that a search or a sweep answered Stop with its results so far


class _Hold:
    """Stands in for the interrupt's handler, and keeps an interrupt until it may take effect."""

    grace = 0.0  # seconds for which even a wait holds an interrupt back
    _pressed = 0.0

    def __init__(self, handler: Callable[..., object], when: When) -> None:
        self.handler, self.when = handler, when
        self._held: tuple[Any, ...] = ()

    def __call__(self, *arguments: Any) -> None:
        self._pressed, self._held = self._pressed if self._held else time.perf_counter(), arguments
        if self.when == "at once":
            self.deliver()

    @property
    def allows_at_waits(self) -> bool:
        is_due = not self.grace or (bool(self._held) and time.perf_counter() > self._pressed + self.grace)
        return self.when != "at the end" and is_due

    def deliver(self) -> None:
        if held := self._held:
            self._held = ()
            self.handler(*held)


class _Thread(threading.local):
    hold: _Hold | None = None


_here = _Thread()


@contextlib.contextmanager
def only_at_waits() -> Iterator[None]:
    """An interrupt takes effect at the block's next wait, or at its end. It must not run the user's code."""
    yield from _holding("at a wait")


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """An interrupt takes effect when the block ends. For bounded work that must not be left half done."""
    yield from _holding("at the end")


@contextlib.contextmanager
def put_off(seconds: float) -> Iterator[None]:
    """Inside `only_at_waits`: give the block this long to end before an interrupt takes effect at one of its waits."""
    hold = _here.hold or _Hold(print, "at once")  # only the main thread has one
    before, hold.grace = hold.grace, seconds
    try:
        yield
    finally:
        hold.grace = before


class _Block(io.IOBase, Generic[T]):
    """A `with` block whose exit cannot be interrupted before it begins.

    An `__exit__` that is written in Python can be. That of IOBase is written in C, and calls `close`.
    """

    def __init__(self, steps: Generator[T]) -> None:
        self._steps, self.close = steps, steps.close  # type: ignore[method-assign]

    def __enter__(self) -> T:  # type: ignore[override]
        try:
            return next(self._steps)
        except KeyboardInterrupt:
            self.close()
            raise


def block(steps: Callable[P, Generator[T]]) -> Callable[P, contextlib.AbstractContextManager[T]]:
    """Like `contextmanager`, but no interrupt keeps the generator's `finally` from starting. It sees no error."""

    @functools.wraps(steps)
    def start(*args: P.args, **named: P.kwargs) -> Any:
        return _Block(steps(*args, **named))

    return start


@block
def between(begin: Callable[[], None], end: Callable[[], None]) -> Generator[None]:
    """Call `begin`, and then run the block. If `begin` returned, `end` is called once, wherever Stop comes."""
    has_begun = False

    @only_at_waits()
    def close() -> None:
        nonlocal has_begun
        if has_begun:
            has_begun = False
            end()

    try:
        with only_at_waits():
            begin()
            has_begun = True
        yield
    finally:
        try:
            close()
        except KeyboardInterrupt:  # which may have come before it began
            close()
            raise


def allowed_in(wait: Callable[[float], T], seconds: float) -> T:
    """Call `wait(seconds)`. An interrupt may end it, whether that comes now or was held back earlier."""
    if (hold := _here.hold) is None or hold.when == "at once" or not hold.allows_at_waits:
        return wait(seconds)
    try:
        hold.when = "at once"
        hold.deliver()
        return wait(seconds)
    finally:
        hold.when = "at a wait"


def heed() -> None:
    """Let an interrupt that was held back take effect here, as it would at a wait."""
    if (hold := _here.hold) and hold.allows_at_waits:
        hold.deliver()


def press() -> None:
    """Interrupt the main thread."""
    if hasattr(signal, "pthread_kill"):  # which also ends a sleep
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        _thread.interrupt_main()


def press_again() -> None:
    """Interrupt the main thread a moment from now. A `__del__` needs this, since Python drops what it raises."""
    _thread.start_new_thread(press, ())


def _keep_stop(unraisable: Any, earlier: Callable[[Any], object] = sys.unraisablehook) -> None:
    """Python drops an exception that is raised in a finalizer. If that was Stop, this presses it again."""
    if unraisable.exc_type is KeyboardInterrupt:
        press_again()
    else:
        earlier(unraisable)


sys.unraisablehook = _keep_stop


def _holding(when: When) -> Iterator[None]:
    """Replace the interrupt's handler with a _Hold, or tighten the one in place. Only the main thread needs one."""
    if hold := _here.hold:
        before = hold.when
        try:
            hold.when = before if before == "at the end" else when
            yield
        finally:
            hold.when = before
    elif threading.current_thread() is threading.main_thread() and callable(handler := _signal.getsignal(_INTERRUPT)):
        _signal.signal(_INTERRUPT, hold := _Hold(handler, when))
        _here.hold = hold
        try:
            yield
        finally:
            _here.hold = None
            _signal.signal(_INTERRUPT, handler)
            hold.deliver()
    else:
        yield
