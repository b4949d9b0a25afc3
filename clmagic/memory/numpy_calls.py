"""Calls NumPy's functions and methods on the host's side of ClArrays.

The host's memory of a fast array is out of date after the next launch, so no result may go on pointing into it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clmagic.memory import views
from clmagic.memory.storage import Holder, storage_of, view_of
from clmagic.runtime import stops

# NumPy makes the views that these return read-only, even if their argument is writable.
_GIVE_READ_ONLY_VIEWS = frozenset({"broadcast_to", "diag", "diagonal", "sliding_window_view"})


def on_host(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    """Call `function` with a NumPy array in place of each ClArray, also within lists and tuples.

    Most functions only read, so fast arrays are first passed read-only, which leaves the device's copy current. NumPy
    does not say which arguments a function writes, but it raises ValueError before it writes to a read-only one. The
    call is then made again with writable arrays, and any other ValueError comes again.
    """
    reading = _Arguments(lambda array: views.for_reading(storage_of(array)))
    try:
        return reading.call(function, args, options)
    except ValueError:
        if not any(storage_of(array).fast for array, _ in reading.passed.values()):
            raise
    with stops.only_at_waits(), contextlib.ExitStack() as stack:

        def for_writing(array: Holder) -> np.ndarray:
            storage = storage_of(array)
            if storage.array.flags.writeable:
                return stack.enter_context(views.opened(storage))
            return views.for_reading(storage)

        return _Arguments(for_writing).call(function, args, options)


class _Arguments:
    """The ClArrays of one call. `passed` has each of them and its NumPy array, by the ClArray's id."""

    def __init__(self, to_numpy: Callable[[Holder], np.ndarray]) -> None:
        self._to_numpy = to_numpy
        self.passed: dict[int, tuple[Holder, np.ndarray]] = {}

    def call(self, function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
        args, options = self._replaced(tuple(args)), {name: self._replaced(each) for name, each in options.items()}
        if not self.passed:
            # The ClArray lies in some other container, so NumPy would hand the call back to it without end.
            return np.zeros(0).__array_function__(function, (np.ndarray,), args, options)
        return self._restored(function(*args, **options), function.__name__ not in _GIVE_READ_ONLY_VIEWS)

    def _replaced(self, argument: Any) -> Any:
        if type(argument) in (list, tuple):
            return type(argument)(map(self._replaced, argument))
        if not isinstance(argument, Holder):
            return argument
        if id(argument) not in self.passed:
            self.passed[id(argument)] = argument, self._to_numpy(argument)
        return self.passed[id(argument)][1]

    def _restored(self, result: Any, is_writable: bool) -> Any:
        """Replace whatever points into a fast array's memory by that array, or by a view that it makes itself."""
        if type(result) in (list, tuple) and any(isinstance(each, np.ndarray) for each in result):
            return type(result)(self._restored(each, is_writable) for each in result)
        if not isinstance(result, np.ndarray):
            return result
        fast = [(array, passed) for array, passed in self.passed.values() if storage_of(array).fast]
        for array, passed in fast:
            if result is passed:
                return array
        for array, passed in fast:
            if np.may_share_memory(result, passed):
                return view_of(array, result, is_writable and storage_of(array).array.flags.writeable)
        return result
