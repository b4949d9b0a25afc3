"""`clmagic.show`: a picture of an array that a loop can redraw."""

from __future__ import annotations

import base64
import math
import numbers
import threading
import time
from typing import Any, NamedTuple

import numpy as np
from IPython import get_ipython

from clmagic import text
from clmagic.api import cells
from clmagic.binding import exchange, foreign
from clmagic.errors import BindingError, LaunchError
from clmagic.memory.storage import lives_on_device
from clmagic.notebook.showing import Replaceable, in_terminal
from clmagic.runtime import stops, waiting
from clmagic.runtime.settings import changes

INTERVAL = 0.1  # The least time from one frame to the next, in seconds.
BYTES_PER_SECOND = 2e6
_SHARE = 1 / 3  # The largest share of a loop's time that goes on drawing.
_LATE = 0.25  # A waiting frame is drawn this many seconds after its turn, if no update has replaced it.


class _Frame(NamedTuple):
    values: Any
    caption: str


def show(
    x: Any, *, title: str = "", cmap: Any = "viridis", vmin: float | None = None, vmax: float | None = None
) -> LivePicture:
    """Draw an array: 1-D as a curve, 2-D in colours, (h, w, 3 or 4) as RGB. `.update(x)` redraws it in place.

    The scale follows the values, except at an end that `vmin` or `vmax` fixes.
    """
    picture = LivePicture(title, cmap, vmin, vmax)
    picture.update(x)
    return picture


class LivePicture:
    """A picture that appears in the notebook at its first `update`. Outside IPython it draws nothing."""

    def __init__(self, title: str = "", cmap: Any = "viridis", vmin: Any = None, vmax: Any = None) -> None:
        from clmagic.plots.frames import Frames  # This loads Matplotlib, which is slow.

        for name, limit in (("vmin", vmin), ("vmax", vmax)):
            if limit is not None and not (isinstance(limit, numbers.Real) and math.isfinite(limit)):
                raise LaunchError(f"`{name}` must be a finite number, not {text.brief(limit)}.")
        if vmin is not None and vmax is not None and vmin >= vmax:
            raise LaunchError(f"`vmin` is {vmin}, which must be less than `vmax`, {vmax}.")
        self._frames = Frames(str(title), cmap, vmin, vmax)
        cells.watch()
        self._shown, self._cell = Replaceable(), changes.cells
        self._lock = waiting.Lock()
        self._waiting: _Frame | None = None  # This is the latest frame, until it has been drawn.
        self._output: tuple[dict[str, Any], dict[str, Any]] | None = None
        self._due = self._spent = 0.0
        self._timer: threading.Timer | None = None

    def update(self, x: Any, caption: str = "") -> None:
        """Show `x` as it is now. Frames that come too soon are dropped, but never the last."""
        with stops.only_at_waits():
            is_ready = lives_on_device(x) or type(x) is np.ndarray
            if is_ready:
                self._accept(x, caption)
        if not is_ready:  # Converting it can run the user's code, which Stop must be able to end.
            self.update(_on_host(x), caption)

    def _accept(self, x: Any, caption: str) -> None:
        shell = get_ipython()
        _check_drawable(x)
        if shell is None or (self._output and in_terminal()):
            return
        with self._lock:
            # The frame is recorded before anything waits, so that the end of a stopped cell still draws it.
            self._waiting = _Frame(x, str(caption))
            _flush_after_cell(shell, self)
            if time.perf_counter() >= self._due:
                self.flush()
                return
            self._waiting = _Frame(x.copy(), str(caption))  # The loop goes on to change `x`.
            # A cell's own thread must be the one to meet a fault that reading the device would raise.
            if not self._timer and not (lives_on_device(x) and threading.current_thread() is threading.main_thread()):
                self._timer = threading.Timer(self._due - time.perf_counter() + _LATE, self.flush)
                self._timer.daemon = True
                with stops.uninterrupted():
                    self._timer.start()

    def flush(self) -> None:
        """Draw the latest frame now, if it was held back. After Stop, that frame is still waiting to be drawn."""
        with stops.only_at_waits(), self._lock:
            if self._timer:
                self._timer.cancel()
            frame, self._waiting, self._timer = self._waiting, None, None
            if frame is None:
                return
            try:
                values = np.asarray(frame.values)  # This waits for the device, and does not count as drawing time.
            except KeyboardInterrupt:
                self._waiting = frame
                raise
            began = time.perf_counter()
            with stops.uninterrupted():
                png, size = self._frames.draw(values, frame.caption)
                is_update = self._output is not None
                # nbval compares a run's first frame with the stored last one, so the text is the same for all.
                self._output = (
                    {"image/png": base64.b64encode(png).decode(), "text/plain": repr(self)},
                    {"image/png": size},
                )
                self._publish(is_update)
            # A frame with new axes is slow, and must not slow the next.
            earlier, self._spent = self._spent, time.perf_counter() - began
            pause = max(INTERVAL, min(earlier, self._spent) / _SHARE, len(png) / BYTES_PER_SECOND)
            self._due = began + max(pause, self._spent + INTERVAL / 2)

    def _publish(self, is_update: bool) -> None:
        if self._output:
            self._shown.display(*self._output, update=is_update)

    def _ipython_display_(self) -> None:
        """Show the picture again, unless the current cell made it and so shows it already."""
        if self._cell != changes.cells:
            self.flush()
            self._publish(False)

    def __repr__(self) -> str:
        return "<LivePicture>"


_unfinished: set[LivePicture] = set()


def _flush_after_cell(shell: Any, picture: LivePicture) -> None:
    _unfinished.add(picture)
    if _finish not in shell.events.callbacks["post_execute"]:
        shell.events.register("post_execute", _finish)


def _finish() -> None:
    """Draw the frames that are still waiting when a cell or a widget's callback ends, however it ends."""
    get_ipython().events.unregister("post_execute", _finish)
    while _unfinished:
        _unfinished.pop().flush()


def _on_host(x: Any) -> np.ndarray:
    try:
        return np.asarray(exchange.as_numpy(x.get() if foreign.is_array(x) else x))
    except exchange.REFUSALS as error:
        raise BindingError(f"NumPy cannot make an array of {text.brief(x)} to show: {error}") from None


def _check_drawable(x: Any) -> None:
    shape: tuple[int, ...] = x.shape
    if x.dtype.kind not in "biufc":
        fix = f"Pick a field, such as `x[{x.dtype.names[0]!r}]`." if x.dtype.names else "Give an array of numbers."
        raise BindingError(f"A picture shows numbers, not {x.dtype}. {fix}")
    if 0 in shape or not (len(shape) in (1, 2) or (len(shape) == 3 and shape[2] in (3, 4))):
        raise BindingError(
            f"A picture needs the shape (n,), (h, w), (h, w, 3) or (h, w, 4), with no 0, not {shape}. "
            "Reshape the array, or take a slice."
        )
