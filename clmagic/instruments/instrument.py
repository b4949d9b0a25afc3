"""Defines the interface of an instrument, which learns about a kernel from C that it adds to its checked build.

An instrument has two halves. Its `Hooks` write the C, in the worker process that parses the source. Its `Instrument`
says which buffers that C needs, and reads them afterwards. runner.py does the rest, and several instruments can
share one build.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from clmagic.errors import KernelFault
from clmagic.instruments.bounds.findings import Finding
from clmagic.instruments.buffers import BufferRequest, DeviceBuffer
from clmagic.language.rewrite.hooks import HookMaker, Hooks, Use
from clmagic.plan.plan import Arg, Plan, Size, Step
from clmagic.runtime.devices import Device

__all__ = [
    "BufferRequest",
    "DeviceBuffer",
    "FailedLaunch",
    "HookMaker",
    "Hooks",
    "Instrument",
    "Needs",
    "StepBuild",
    "StepNeeds",
    "Use",
]


class StepBuild(NamedTuple):
    """One step of a launch, and what `Hooks.table` said of its kernel. `step.checks[0]` is the build itself."""

    step: Step
    table: Any


class StepNeeds(NamedTuple):
    """What an instrument adds to one step.

    `args` are for `Hooks.parameters`. The value of an "array" among them is a position in `Needs.buffers`. `defines`
    are lines to put before the build's source. `local_size` is for a step that has none. `then` is a kernel of the
    instrument's own, which runs after the step.
    """

    args: tuple[Arg, ...]
    defines: tuple[str, ...] = ()
    local_size: Size | None = None
    then: Step | None = None


class Needs(NamedTuple):
    """What an instrument adds to a launch. If it `may_crash` the driver, the launch runs in a worker."""

    buffers: Sequence[BufferRequest]
    steps: Sequence[StepNeeds]
    may_crash: bool = False

    @staticmethod
    def one_each(buffers: Sequence[BufferRequest]) -> Needs:
        """Each step takes a buffer of its own, as the instrument's only parameter."""
        return Needs(buffers, [StepNeeds((Arg("", "array", position),)) for position in range(len(buffers))])


class FailedLaunch(NamedTuple):
    """A launch ended in `fault`, because of what the bounds checks `found`. `kept` says what became of the arrays."""

    fault: KernelFault
    found: Finding | None
    kept: str


class Instrument:
    """The host's half of an instrument. An instance serves one launch.

    It is pickled after `needs`, and so is what it reads, since the launch may run in a worker.
    """

    def hooks(self, step: Step) -> HookMaker:
        """Return what makes this step's hooks, such as a subclass of Hooks. Equal pickles share a build."""
        raise NotImplementedError

    def needs(self, plan: Plan, builds: Sequence[StepBuild], device: Device) -> Needs:
        """Return the buffers and arguments for this launch. Raise LaunchError to refuse one that is too large."""
        raise NotImplementedError

    def read(self, builds: Sequence[StepBuild], buffers: Sequence[DeviceBuffer]) -> Any:
        """Return what was learnt, once the launch has run to its end. It becomes one of `Outcome.readings`."""
        raise NotImplementedError

    def explain(
        self, failure: FailedLaunch, builds: Sequence[StepBuild], buffers: Sequence[DeviceBuffer]
    ) -> KernelFault:
        """Return the error to raise for a launch that failed. By default it is that of any checked launch."""
        return failure.fault
