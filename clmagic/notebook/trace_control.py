"""Shows a trace's picture, and in a live notebook the sliders that choose its group, work-item and phase.

The picture is an ordinary output, which the sliders replace, so that a saved notebook and an export keep it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

from IPython import get_ipython
from IPython.display import display

from clmagic import plots
from clmagic.display import blocks, markers
from clmagic.display.document import bundle
from clmagic.errors import ClError
from clmagic.instruments.trace.view import View
from clmagic.measure.trace import Trace
from clmagic.notebook.showing import Replaceable, widget_bundle

_LIVE = 16  # Only this many controls stay live, because each keeps its trace in memory.
_controls: deque[Control] = deque()


def show(trace: Trace) -> None:
    if not markers.in_kernel():
        display(plots.plot(trace))
        return
    _controls.append(control := Control(trace))
    if len(_controls) > _LIVE:
        _controls.popleft().retire()
    words = blocks.line("In a running notebook, sliders here choose the group, the work-item and the phase.")
    display(widget_bundle(control.box, words), raw=True)
    control.draw(plots.plot(trace), update=False)


class _Slider:
    """A slider over the numbers from 0, beside a label that names the chosen one."""

    def __init__(self, description: str) -> None:
        import ipywidgets

        look = {"layout": {"width": "15em"}, "style": {"description_width": "initial"}}
        self.widget = ipywidgets.IntSlider(description=description, readout=False, continuous_update=False, **look)
        self.name = ipywidgets.Label(layout={"min_width": "5em"})
        self.box = ipywidgets.HBox([self.widget, self.name])

    def set(self, value: int, count: int, name: str) -> None:
        self.widget.max, self.widget.value, self.widget.disabled = max(count - 1, 0), value, count < 2
        self.name.value = name


class Control:
    """The sliders of one trace. A chain's picture has all its kernels until a slider moves, and then only one."""

    def __init__(self, trace: Trace) -> None:
        import ipywidgets

        self._steps, self._following = trace.steps, False
        self._groups: Sequence[int] = ()  # These are the groups that the slider offers.
        self._picture = Replaceable()
        self.kernel, self.group, self.work_item, self.phase = self._sliders = [
            _Slider(description) for description in ("kernel", "group", "work-item", "phase")
        ]
        self._message = ipywidgets.HTML()
        shown = [slider.box for slider in self._sliders[len(self._steps) == 1 :]]
        self.box = ipywidgets.HBox([*shown, self._message], layout={"flex_flow": "row wrap"})
        self._follow(View(trace.kernels[0]), 0)
        for slider in self._sliders:
            slider.widget.observe(self._moved, "value")

    def draw(self, figure: Any, *, update: bool) -> None:
        self._picture.display(*get_ipython().display_formatter.format(figure), update=update)

    def retire(self) -> None:
        self._steps = []
        for slider in self._sliders:
            slider.widget.disabled = True
        self._say("Run the cell again to use these sliders.")

    def _moved(self, change: Any) -> None:
        if self._following or not self._steps:
            return
        trace = self._steps[self.kernel.widget.value]
        try:
            if change["owner"] is self.kernel.widget:
                view, phase = View(trace.kernels[0]), 0
            else:
                groups = trace.kernels[0].groups
                members = groups.members(self._groups[self.group.widget.value])
                view = View(
                    trace.kernels[0], groups.global_id(members[min(self.work_item.widget.value, len(members) - 1)])
                )
                phase = min(self.phase.widget.value, view.phase_count)
            self._follow(view, phase)
            work_item = view.kernel.groups.global_id(view.members[view.member])
            self.draw(plots.plot(trace, work_item=work_item, phase=phase or None), update=True)
        except ClError as error:
            self._say(error.args[0])

    def _follow(self, view: View, phase: int) -> None:
        """Make the sliders agree with what is shown."""
        kernel, self._following = view.kernel, True
        self._groups = range(kernel.groups.count) if kernel.log_again else kernel.log.groups
        try:
            self.kernel.set(self.kernel.widget.value, len(self._steps), kernel.name)
            self.group.set(self._groups.index(view.group), len(self._groups), kernel.groups.group_name(view.group))
            self.work_item.set(view.member, len(view.members), view.work_item)
            choices = view.phase_count + (view.phase_count > 1)
            self.phase.set(phase, choices, f"{phase} of {view.phase_count:,}" if phase else "all")
            self._message.value = ""
        finally:
            self._following = False

    def _say(self, sentence: str) -> None:
        self._message.value = bundle([blocks.line(sentence)])["text/html"]
