"""Presses Stop at a chosen point of some work."""

import _thread
import gc
import inspect
import sys
import traceback


class Stop:
    """Does `work`, with Stop pressed at the `place`th point where Python looks for it, in or out of a `__del__`."""

    def __init__(self, work, place=-1, in_del=False):
        self._place, self._in_del, self._dels = place, in_del, 0
        self.places, self.stack, self.error = 0, "", None
        gc.disable()
        try:
            sys.setprofile(self._look)
            work()
            sys.setprofile(None)
        except KeyboardInterrupt as interrupt:
            self.error = interrupt  # a notebook keeps its traceback alive too
        finally:
            sys.setprofile(None)
            gc.enable()

    def _look(self, frame, event, _):
        code = frame.f_code
        is_start = event == "call" and not code.co_flags & inspect.CO_GENERATOR and code.co_name != "__del__"
        if code.co_name == "__del__":
            self._dels += (event == "call") - (event == "return")
        if (is_start or event == "c_return") and bool(self._dels) == self._in_del:
            self.places += 1
            if self.places == self._place + 1:
                sys.setprofile(None)
                self.stack = "".join(traceback.format_stack(frame, 6))
                _thread.interrupt_main()
