"""The interface of an instrument: something that learns about a kernel from C that is added to its checked build.

An instrument has two halves. Its `Hooks` write the C, in the worker process that parses the source. Its `Instrument`
says which buffers that C needs, and reads them afterwards. runner.py does the rest, and several instruments can
share one build.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from clmagic.errors import KernelFault
from clmagic.instruments.bounds.findings import Finding
from clmagic.instruments.buffers import Buffer, DeviceBuffer
from clmagic.language.rewrite.hooks import HookMaker, Hooks, Use
from clmagic.plan.plan import Arg, Plan, Size, Step
from clmagic.runtime.devices import Device

__all__ = [
    "Buffer",
    "Build",
    "DeviceBuffer",
    "Failure",
    "HookMaker",
    "Hooks",
    "Instrument",
    "Needs",
    "StepNeeds",
    "Use",
]


class Build(NamedTuple):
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

    buffers: Sequence[Buffer]
    steps: Sequence[StepNeeds]
    may_crash: bool = False

    @staticmethod
    def one_each(buffers: Sequence[Buffer]) -> Needs:
        """Each step takes a buffer of its own, as the instrument's only parameter."""
        return Needs(buffers, [StepNeeds((Arg("", "array", position),)) for position in range(len(buffers))])


class Failure(NamedTuple):
    """A launch ended in `fault`, because of what the bounds checks `found`. `kept` says what became of the arrays."""

    fault: KernelFault
    found: Finding | None
    kept: str


class Instrument:
    """The host's half of an instrument. An instance serves one launch.

    It is pickled after `needs`, and so is what it reads, since the launch may run in a worker.
    """

    def hooks(self, step: Step) -> HookMaker:
        """What makes the hooks for this step's kernel, such as a subclass of Hooks. Equal pickles share a build."""
        raise NotImplementedError

    def needs(self, plan: Plan, builds: Sequence[Build], device: Device) -> Needs:
        """The buffers and arguments for this launch. Raise LaunchError to refuse one that is too large."""
        raise NotImplementedError

    def read(self, builds: Sequence[Build], buffers: Sequence[DeviceBuffer]) -> Any:
        """What was learnt, once the launch has run to its end. It becomes one of `Outcome.readings`."""
        raise NotImplementedError

    def explain(self, failure: Failure, builds: Sequence[Build], buffers: Sequence[DeviceBuffer]) -> KernelFault:
        """The error to raise for a launch that failed. By default it is the one that any checked launch raises."""
        return failure.fault
