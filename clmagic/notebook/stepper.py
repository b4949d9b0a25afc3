"""Steps through a recorded work-item in a live notebook, and follows a value to the work-item that stored it."""

from __future__ import annotations

import bisect
import functools
from collections import deque
from typing import Any

from IPython.display import display

from clmagic.display import blocks
from clmagic.display.document import bundle
from clmagic.instruments.values import moment, steps
from clmagic.instruments.values.record import Event
from clmagic.measure.explanation import Explanation
from clmagic.notebook.showing import widget_bundle

_LIVE = 8  # Only this many steppers stay live, because each keeps its record in memory.
_LINKS = 4  # A step offers to follow this many of the values that it read.
_steppers: deque[Stepper] = deque()


def show(explanation: Explanation) -> None:
    _steppers.append(stepper := Stepper(explanation))
    if len(_steppers) > _LIVE:
        _steppers.popleft().retire()
    words = blocks.line("In a running notebook, a slider here steps through the work-item's statements.")
    display(widget_bundle(stepper.box, words), raw=True)


class Stepper:
    """It opens at the statement that wrote the element, or else at the first. The arrow keys move a focused slider."""

    def __init__(self, explanation: Explanation) -> None:
        import ipywidgets as widgets

        self._record = record = explanation.item.record
        self._bounds = functools.lru_cache(4)(lambda member: steps.boundaries(record.item(member)))
        self._trail: list[tuple[int, int]] = []  # Following a value began at each of these members and steps.
        self._targets: list[Event] = []
        self._is_moving = False
        look = {"readout": False, "style": {"description_width": "initial"}}
        self.step = widgets.IntSlider(description="step", min=1, layout={"width": "22em"}, **look)
        self.member = widgets.IntSlider(
            description="work-item", max=len(record.members) - 1, layout={"width": "15em"}, **look
        )
        self.member.disabled = len(record.members) < 2
        self.earlier, self.later = [
            widgets.Button(description=sign, tooltip=words, layout={"width": "2.6em"})
            for sign, words in (("◀", "One step back"), ("▶", "One step on"))
        ]
        self.links = [widgets.Button(layout={"width": "auto"}) for _ in range(_LINKS)]
        self.back = widgets.Button(description="Go back", layout={"width": "auto"})
        self.view = widgets.HTML()
        rows = [[self.earlier, self.later, self.step, self.member], [*self.links, self.back]]
        boxes = [widgets.HBox(row, layout={"flex_flow": "row wrap", "min_height": "32px"}) for row in rows]
        self.box = widgets.VBox([*boxes, self.view])
        self._go(explanation.member, self._step_of(explanation.last_write) if explanation.last_write else 0)
        for slider in (self.step, self.member):
            slider.observe(lambda _: self._move(0), "value")
        self.earlier.on_click(lambda _: self._move(-1))
        self.later.on_click(lambda _: self._move(1))
        self.back.on_click(self._go_back)
        for link in self.links:
            link.on_click(self._follow)

    def retire(self) -> None:
        self._is_moving = True
        del self._record, self._bounds
        for row in self.box.children[:2]:
            row.layout.display = "none"
        self.view.value = bundle([blocks.line("Run the cell again to step through it.")])["text/html"]

    def _step_of(self, event: Event) -> int:
        return bisect.bisect_right(self._bounds(event.member), event.position) - 1

    def _move(self, by: int) -> None:
        if not self._is_moving:
            self._go(self.member.value, self.step.value - 1 + by)

    def _follow(self, link: Any) -> None:
        if (number := self.links.index(link)) < len(self._targets):
            self._trail.append((self.member.value, self.step.value - 1))
            self._go(self._targets[number].member, self._step_of(self._targets[number]))

    def _go_back(self, _: Any) -> None:
        if self._trail:
            self._go(*self._trail.pop())

    def _go(self, member: int, number: int) -> None:
        """Show a member's step, counted from 0, and make the controls agree."""
        record, bounds = self._record, self._bounds(member)
        count = len(bounds) - 1
        number, self._is_moving = max(min(number, count - 1), 0), True
        try:
            self.member.value, self.step.max = member, max(count, 1)
            self.step.value = number + 1
        finally:
            self._is_moving = False
        item = record.item(member)
        origins = moment.origins(item, *bounds[number : number + 2])[:_LINKS] if count else []
        self._targets = [write for _, write in origins]
        for link, (name, write) in zip(self.links, origins, strict=False):
            link.description = f"Follow {name} to work-item {record.name(write.member)}"
        for at, link in enumerate(self.links):
            link.layout.display = None if at < len(origins) else "none"
        self.back.layout.display = None if self._trail else "none"
        shown = moment.view(item, bounds, number) if count else blocks.line("This work-item recorded no step.")
        self.view.value = bundle([shown])["text/html"]
