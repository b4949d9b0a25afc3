"""The tests of arithmetic as an instrument, which shares the checker's build."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clmagic.instruments.instrument import BufferRequest, DeviceBuffer, HookMaker, Hooks, Instrument, Needs, StepBuild
from clmagic.instruments.numerics import notes
from clmagic.instruments.numerics.notes import ArithmeticNote
from clmagic.plan.plan import Plan, Step
from clmagic.runtime.devices import Device


class ArithmeticChecker(Instrument):
    """Its reading is a list of ArithmeticNotes. It stops no launch."""

    def hooks(self, step: Step) -> HookMaker:
        return _hooks

    def needs(self, plan: Plan, builds: Sequence[StepBuild], device: Device) -> Needs:
        words = [build.table[-1].stop if build.table else 1 for build in builds]
        return Needs.one_each([BufferRequest("the arithmetic notes", 4 * each) for each in words])

    def read(self, builds: Sequence[StepBuild], buffers: Sequence[DeviceBuffer]) -> list[ArithmeticNote]:
        pairs = [(build, buffer) for build, buffer in zip(builds, buffers, strict=True) if build.table]
        found = [note for build, buffer in pairs for note in notes.read(*build, buffer.read(np.uint32))]
        return list(dict.fromkeys(found))


def _hooks(*arguments: Any) -> Hooks:
    """This runs in the worker, which alone may load libclang."""
    from clmagic.instruments.numerics.hooks import ArithmeticHooks

    return ArithmeticHooks(*arguments)
