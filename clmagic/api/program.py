"""Programs and their kernels."""

from __future__ import annotations

import concurrent.futures
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from clmagic import text
from clmagic.api.launch import Launch
from clmagic.binding import geometry, options
from clmagic.compiler import driver, signature
from clmagic.compiler.diagnostics import Diagnostic
from clmagic.compiler.probe import probe
from clmagic.compiler.signature import Description, Param, Signature
from clmagic.compiler.source import Source, load
from clmagic.errors import BindingError, BuildError, LaunchError
from clmagic.guard import guarded
from clmagic.runtime.cache import Recent
from clmagic.runtime.devices import Device
from clmagic.runtime.selection import Sessions, resolve
from clmagic.runtime.session import Session
from clmagic.runtime.settings import clock, settings

latest: dict[str, Kernel] = {}  # by name, from the latest build that had one of that name
_builds: Recent[tuple[Source, dict[Device, Description]]] = Recent(256)


class Kernels(dict[str, "Kernel"]):
    def __missing__(self, name: str) -> Kernel:
        raise _NoKernel(f"There is no kernel `{name}`; the program has {text.names(self)}.{text.near(str(name), self)}")


class _NoKernel(LaunchError, KeyError):
    __str__ = LaunchError.__str__


class _OneSize(LaunchError, TypeError):
    pass


_NoKernel.__name__ = _OneSize.__name__ = LaunchError.__name__  # as users know them


class Program:
    """Built source. It follows a change of device, and is built again there when it is next used."""

    def __init__(self, source: Source, device: object = None) -> None:
        self._source, self._descriptions = _builds.get(source.digest, lambda: (source, {}))
        sessions = resolve(device)
        self._pinned = None if device is None else (sessions, clock.choices)
        self._devices = list(dict.fromkeys(session.device for session in sessions))
        described = [self._describe(session) for session in sessions]
        self._dtypes: dict[str, np.dtype | None] = {}
        self.kernels = Kernels({name: Kernel(self, found) for name, found in described[0].kernels.items()})

    @property
    def source(self) -> str:
        return self._source.text

    @property
    def logs(self) -> dict[Device, str]:
        """The compiler's text for each device that the program was built for."""
        return {device: self._descriptions[device].log for device in self._devices}

    @property
    def log(self) -> str:
        return self._descriptions[self._devices[0]].log

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [d for device in self._devices for d in driver.on_device(self._descriptions[device].diagnostics, device)]

    def dtype(self, name: str) -> np.dtype:
        """The NumPy dtype of a struct or typedef of the source, laid out as the device has it."""
        if not isinstance(name, str) or not all(word.isidentifier() for word in name.split() or [""]):
            raise BindingError(
                f"{text.brief(name)} is not the name of a type. Give one such as 'particle' or 'struct node'."
            )
        if name not in self._dtypes:
            spellings = [name, f"struct {name}", f"union {name}"]
            types = {p.type: p._ctype for kernel in self.kernels.values() for p in kernel.params}
            if not types.keys() & set(spellings):
                types = probe(self._sessions()[0], self._source, spellings if " " not in name else [name])
            found = (types[each].dtype for each in spellings if each in types)
            self._dtypes[name] = next((dtype for dtype in found if dtype is not None), None)
        if (dtype := self._dtypes[name]) is None:
            words = [word for word in self._source.scan.words if word.isidentifier() and word != name]
            raise BindingError(f"The source has no type `{name}` that NumPy can hold.{text.near(name, words)}")
        return dtype

    def _sessions(self) -> Sessions:
        """The devices that it was built for, until the user chooses others."""
        if self._pinned and self._pinned[1] == clock.choices:
            return resolve(list(self._pinned[0]))
        return resolve(None)

    def _describe(self, session: Session) -> Description:
        device = session.device
        if device not in self._descriptions:
            try:
                if settings.guard == "never":
                    self._descriptions[device] = signature.describe(session, self._source)
                else:
                    self._descriptions[device] = guarded.describe(device, self._source)
            except BuildError as error:
                error.diagnostics = driver.on_device(error.diagnostics, device)
                raise
        if device not in self._devices:
            self._devices.append(device)
        return self._descriptions[device]

    def _signatures(self, name: str, sessions: Sessions) -> tuple[Signature, ...]:
        found = [self._describe(session).kernels.get(name) for session in sessions]
        for session, each in zip(sessions, found, strict=True):
            if each is None or (each is not found[0] and found[0] and each.params != found[0].params):
                raise LaunchError(
                    f"On {session.device.label}, `{name}` is missing or has other parameters: the source "
                    "depends on the device. Build it for that device, and run it there alone."
                )
        return tuple(found)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"<Program with {', '.join(self.kernels) or 'no kernels'}>"


class Kernel:
    """One kernel of a Program. `kernel.over(n)(a, b, c)` runs it."""

    def __init__(self, program: Program, found: Signature) -> None:
        self.program = program
        self.name: str = found.name
        self.params: tuple[Param, ...] = found.params
        self._signature = found
        self._launches: dict[str, Launch] = {}

    def over(
        self,
        global_size: int | Sequence[int],
        *extra: NoReturn,
        local: int | Sequence[int] | None = None,
        offset: int | Sequence[int] | None = None,
        round_up: bool = False,
        device: object = None,
        repeat: int = 1,
        swap: str | Sequence[str] | None = None,
        counter: str | None = None,
        pipeline: int | None = None,
        guard: str | None = None,
        timeout: float | None = None,
        check: bool = False,
        inputs: str | Sequence[str] = (),
        label: str | None = None,
    ) -> Launch:
        """A Launch over a range of work-items. Entry d of `global_size` counts `get_global_id(d)`.

        The options are those of `%%cl`: `swap` names two array parameters, `counter` the parameter that
        receives the step number, and `inputs` array parameters whose arguments must not change.
        """
        if extra:
            raise _OneSize(
                f"`over` takes one size, not {1 + len(extra)}. Write `over((w, h))` for two dimensions, and "
                "`over(n, local=64)` for a local size."
            )
        # `kernel.over(n)(x)` in a loop finds its Launch again, and with it the checks already done.
        key = repr(
            (
                global_size,
                local,
                offset,
                round_up,
                repeat,
                swap,
                counter,
                pipeline,
                guard,
                timeout,
                check,
                inputs,
                label,
            )
        )
        if device is None and (launch := self._launches.get(key)):
            return launch
        checked = options.read(
            [self._signature],
            repeat=repeat,
            swap=swap,
            counter=counter,
            pipeline=pipeline,
            guard=guard,
            timeout=timeout,
            check=check,
            inputs=inputs,
            label=label,
        )
        if device is not None:
            resolve(device)
        launch = Launch(self, geometry.read(self._signature, global_size, local, offset, round_up), checked, device)
        if device is None:
            if len(self._launches) >= 64:
                self._launches.clear()
            self._launches[key] = launch
        return launch

    def __call__(self, /, *args: object, **named: object) -> None:
        names = ", ".join(param.name for param in self.params)
        raise LaunchError(f"A kernel needs a range of work-items first:  {self.name}.over(n)({names})")

    def __repr__(self) -> str:
        return f"<Kernel {self.name}({', '.join(map(str, self.params))})>"


def build(
    source: str | os.PathLike[str],
    *,
    options: str | Sequence[str] = "",
    defines: Mapping[str, Any] | None = None,
    include_dirs: Iterable[str | os.PathLike[str]] = (),
    device: object = None,
) -> Program:
    """Compile OpenCL C, given as text or as the Path of a file, for the current device or for `device`."""
    return publish(Program(load(source, options, defines, include_dirs), device))


def build_async(
    source: str | os.PathLike[str],
    *,
    options: str | Sequence[str] = "",
    defines: Mapping[str, Any] | None = None,
    include_dirs: Iterable[str | os.PathLike[str]] = (),
    device: object = None,
) -> concurrent.futures.Future[Program]:
    """As `build`, in the background. The Future raises what `build` would."""
    future: concurrent.futures.Future[Program] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()
    defines = dict(defines or {})

    def work() -> None:
        try:
            future.set_result(build(source, options=options, defines=defines, include_dirs=include_dirs, device=device))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="clmagic-build").start()
    return future


def publish(program: Program) -> Program:
    """Make a program's kernels the ones that `ClArray.compute` finds by name."""
    latest.update(program.kernels)
    return program
