"""Draws the picture of a Trace: for each kernel, one group's work-items against the elements that they touch."""

from __future__ import annotations

from clmagic.display import markers
from clmagic.instruments.trace.view import View
from clmagic.measure.trace import Trace
from clmagic.plots import style
from clmagic.plots.tracing import banks, maps, wiring
from clmagic.plots.tracing.sheet import Sheet

_MOST_KERNELS, _MOST_CONFLICTS = 4, 2


def draw(trace: Trace, work_item: object = None, phase: object = None) -> style.Picture:
    """Draw the trace. The figure's label says the same in words, which is what a terminal shows."""
    sheet, words = Sheet(), []
    for kernel in trace.kernels[:_MOST_KERNELS]:
        view = View(kernel, work_item, phase)
        phases = view.phases(wiring.MOST_PHASES if view.is_flat else maps.MOST_PHASES)
        words += view.describe(phases)
        sheet.text(0.05, sheet.y + 0.13, view.title, 10)
        sheet.y += 0.3
        if not phases:
            _remark(sheet, words, "It touches no element that a trace can place.")
            continue
        (wiring.Wiring if view.is_flat else maps.Maps)(sheet, view, phases).draw()
        if phase is None and phases[-1].number < view.phase_count:
            _remark(sheet, words, f"It goes on, to phase {view.phase_count:,}.")
        for conflict in view.conflicts(_MOST_CONFLICTS):
            banks.draw(sheet, conflict)
            words.append(conflict.describe())
        sheet.legend()
    if len(trace.kernels) > _MOST_KERNELS:
        _remark(sheet, words, f"For the rest of the chain, plot trace.steps[{_MOST_KERNELS}] and so on.")
    label = "\n".join(words)
    return sheet.finish(markers.printable(markers.varying(label)) if trace.varies else label)


def _remark(sheet: Sheet, words: list[str], sentence: str) -> None:
    sheet.text(0.05, sheet.y + 0.1, sentence, style="italic")
    sheet.y += 0.24
    words.append(sentence)
