"""Kernels with their ranges and options, ready to be called with arguments."""

from __future__ import annotations

import dataclasses
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from clmagic import text
from clmagic.api import pickling, stepping, supervision
from clmagic.api.build import Build
from clmagic.api.measurable import Measurable
from clmagic.binding import binder
from clmagic.binding.arrays import ClArrayArgument
from clmagic.binding.binder import Call
from clmagic.binding.geometry import Geometry
from clmagic.binding.options import Options
from clmagic.binding.pattern import Pattern
from clmagic.binding.request import Binding, Request, bind
from clmagic.execute.run import Run, history
from clmagic.guard.launch import GuardedLaunch, info_of
from clmagic.language.description import Signature
from clmagic.language.facts import Param
from clmagic.memory.pending import PendingWork
from clmagic.runtime.progress import notice_once
from clmagic.runtime.selection import Sessions, resolve
from clmagic.runtime.settings import settings

_PATTERNS = 4  # A Launch stays prepared for this many kinds of arguments.


class Named(Protocol):
    """What a Launch needs of a Kernel."""

    name: str
    build: Build

    @property
    def params(self) -> tuple[Param, ...]: ...

    @property
    def signature(self) -> Signature: ...


class Launch(Measurable):
    """Made by `Kernel.over`. Call it with the kernel's arguments, by position or by name, to get a Run.

    A cell's, or that of `ClArray.compute`, may have several `steps`.
    """

    def __init__(self, steps: Sequence[tuple[Named, Geometry]], options: Options, device: object = None) -> None:
        self.kernel, self._geometry = steps[0]
        self._steps, self._options, self._device = steps, options, device
        self._prepared: list[GuardedLaunch] = []

    @property
    def global_size(self) -> tuple[int, ...]:
        return self._geometry.global_size

    @property
    def local_size(self) -> tuple[int, ...] | None:
        return self._geometry.local_size

    def __call__(self, /, *args: Any, **named: Any) -> Run:
        if named:
            args = tuple(
                binder.by_name(self.kernel.name, self.kernel.params, args, named, self._options.counter).values()
            )
        for prepared in self._prepared:
            if run := prepared.again(args):
                history.append(run)
                return run
        began = time.perf_counter()
        binding = bind_arguments(self, args)
        prepared = GuardedLaunch(binding)
        run = start(prepared, binding, began)
        is_repeatable = run.has_run and not (self._options.show or supervision.current)
        if is_repeatable and (pattern := Pattern.of(binding)):
            prepared.pattern = pattern
            self._prepared = [prepared, *[each for each in self._prepared if each.is_fresh][: _PATTERNS - 1]]
        return run

    def _bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> Binding:
        return bind_arguments(self, args, named)

    def __reduce__(self) -> tuple[Any, ...]:
        chosen = {each.name: getattr(self._options, each.name) for each in dataclasses.fields(Options)}
        device = self._device if isinstance(self._device, str | int) else None  # an object means nothing elsewhere
        return restore_launch, (pickling.FORMAT, [(k, tuple(extent)) for k, extent in self._steps], chosen, device)

    def __repr__(self) -> str:
        local = f" in groups of {text.extent(self.local_size)}" if self.local_size else ""
        return f"<Launch {self.kernel.name} over {text.extent(self.global_size)}{local}>"


def restore_launch(version: int, *state: Any) -> Launch:
    """Make a Launch from its pickled state. Pickles name this function, so it must stay here."""
    pickling.check_format(version)
    steps, chosen, device = state
    return Launch([(kernel, Geometry(*extent)) for kernel, extent in steps], Options(**chosen), device)


def sessions_of(launch: Launch) -> Sessions:
    return launch.kernel.build.sessions() if launch._device is None else resolve(launch._device)


def run_steps(launch: Launch, values: Sequence[Mapping[str, Any]]) -> Run:
    """Call a launch of one step or of several. `values` has each step's arguments, in order."""
    if len(values) == 1:
        return launch(*values[0].values())
    began = time.perf_counter()
    binding = bind_values(calls_of(launch), values)
    return start(GuardedLaunch(binding), binding, began)


def calls_of(launch: Launch, sessions: Sessions | None = None) -> Request:
    """The launch's request, as yet with no arguments."""
    if sessions is None:
        sessions = sessions_of(launch)
    calls = [
        Call(kernel.build.source, kernel.build.signatures(kernel.name, sessions), geometry, {})
        for kernel, geometry in launch._steps
    ]
    options = dataclasses.replace(launch._options, check=True) if settings.check else launch._options
    return Request(calls, options, sessions)


def bind_values(request: Request, values: Sequence[Mapping[str, Any]]) -> Binding:
    """`values` has each step's arguments by name."""
    calls = [call._replace(values=each) for call, each in zip(request.calls, values, strict=True)]
    return (supervision.current.bind if supervision.current else bind)(request._replace(calls=calls))


def bind_arguments(
    launch: Launch, args: Sequence[Any], named: Mapping[str, Any] | None = None, sessions: Sessions | None = None
) -> Binding:
    """Bind a Python call's arguments to a launch of one kernel."""
    request = calls_of(launch, sessions)
    signature = request.calls[0].signature
    return bind_values(
        request, [binder.by_name(signature.name, signature.params, args, named or {}, request.options.counter)]
    )


def start(prepared: GuardedLaunch, binding: Binding, began: float) -> Run:
    """Run for a Python caller, and enter the Run in the history."""
    held = [each.storage for each in binding.arrays if isinstance(each, ClArrayArgument)]
    stays = len(held) == len(binding.arrays) and all(
        storage.fast or not each.written or not storage.copy_out
        for storage, each in zip(held, binding.arrays, strict=True)
    )
    if show := binding.options.show:
        run = stepping.run_in_stretches(binding, began, lambda _: show(), binding.options.every)
        for note in run.notes:
            notice_once(note, run.info.kernels)
        sys.stdout.write(run.printed)
    elif stays and any(storage.transfers.held for storage in held):
        # A transfer waits for a user event. If this call waited too, the user could never complete that event.
        work = PendingWork([storage.transfers for storage in held], lambda: prepared.call(binding, began))
        run = Run(info_of(binding), began, binding.plan.values, work.future)
    else:
        run = prepared.call(binding, began)
    history.append(run)
    if supervision.current and run.has_run:
        supervision.current.ran(run)
    return run
