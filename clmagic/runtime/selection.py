"""Turns selectors such as "gpu" into sessions, and keeps track of which devices are current."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral

import pyopencl as cl

from clmagic import text
from clmagic.display.markers import varying
from clmagic.errors import DeviceError
from clmagic.runtime import system
from clmagic.runtime.devices import KINDS, Device, device_for, devices, loader, platform_words
from clmagic.runtime.fixes import fix_for, for_no_device, unregistered_nvidia
from clmagic.runtime.progress import notice, notice_once
from clmagic.runtime.session import Session
from clmagic.runtime.settings import changes

Sessions = tuple[Session, ...]

listeners: list[Callable[[], None]] = []  # called after the current devices change
_sessions: dict[Device, Session] = {}
_brought: weakref.WeakValueDictionary[object, Session] = weakref.WeakValueDictionary()  # on users' contexts
_chosen: list[Session] = []
_choices_made = 0


@dataclass(frozen=True)
class Current:
    """The chosen device with its pyopencl context and queue. With several `devices`, those of the first."""

    sessions: Sessions

    @property
    def device(self) -> Device:
        return self.sessions[0].device

    @property
    def devices(self) -> list[Device]:
        return [session.device for session in self.sessions]

    @property
    def context(self) -> cl.Context:
        return self.sessions[0].context

    @property
    def queue(self) -> cl.CommandQueue:
        return self.sessions[0].share_queue()

    def __repr__(self) -> str:
        return f"<Current {', '.join(device.label for device in self.devices)}>"


def use(selector: object) -> Current:
    """Choose the device, or devices, for later launches. Kernels and ClArrays follow.

    A selector is an index in `devices()`, "cpu", "gpu", "accelerator", part of a name or vendor, "all", a
    list of these, a Device, or a pyopencl Device, Context or CommandQueue. None is the default device.
    """
    _choose(_default() if selector is None else resolve(selector))
    return current()


def current() -> Current:
    """The device that launches go to, with its context and queue."""
    return Current(resolve(None))


def reset() -> None:
    """Stop what is running, leave every context behind, and open the current devices afresh."""
    chosen = [session.device for session in resolve(None)]
    for session in (*_sessions.values(), *_brought.values()):
        if session.unverified and session.watch:
            notice(session.watch.stop())
        if session.last is not None and not session.finishes(session.last, 1.0):
            session.abandon(None)
            busy = f"A kernel without checks is still running on {session.device.label}, and cannot be stopped"
            if session.device.kind == "cpu":  # all of a CPU's contexts share its threads
                raise DeviceError(f"{busy}.\nIf it never ends, save your work and restart the notebook's kernel.")
            notice(f"{busy}. It shares the device with later launches.")
            system.keep_forever(session)  # releasing a context waits for its kernels
    _sessions.clear()
    _brought.clear()
    _choose(resolve(chosen))


def choices_made() -> int:
    """How often the user has chosen devices."""
    return _choices_made


def _choose(sessions: Sessions) -> None:
    global _choices_made
    _chosen[:] = sessions
    _choices_made += 1
    changes.count += 1
    for listener in list(listeners):
        listener()


def resolve(selector: object) -> Sessions:
    """The sessions that a selector names; for None, the current ones."""
    loader.check()
    if selector is None:
        if not _chosen:
            _chosen[:] = _default()
        return tuple(_chosen)
    if isinstance(selector, Session):
        return (selector,)
    if isinstance(selector, Current):
        return selector.sessions
    if isinstance(selector, cl.CommandQueue):
        return (_session(device_for(selector.device), selector.context, selector),)
    if isinstance(selector, cl.Context):
        return tuple(_session(device_for(handle), selector) for handle in selector.devices)
    if isinstance(selector, list | tuple) and selector:
        return tuple(dict.fromkeys(session for part in selector for session in resolve(part)))
    return tuple(_session(device) for device in _match(selector))


def _session(device: Device, context: cl.Context | None = None, queue: cl.CommandQueue | None = None) -> Session:
    known = _sessions.get(device)
    if context is None:
        return known or _sessions.setdefault(device, Session(device))
    if known and known.is_open_on(context, queue):
        return known
    return _brought.get(key := (device, context, queue)) or _brought.setdefault(key, Session(*key))


def _match(selector: object) -> list[Device]:
    if isinstance(selector, Device):
        return [selector]
    if isinstance(selector, cl.Device):
        return [device_for(selector)]
    listed = _listing()
    words = str(selector).strip().lower()
    if isinstance(selector, bool) or not isinstance(selector, str | Integral) or not words:
        raise DeviceError(f"{text.brief(selector)} is not a device selector. {_choices(listed)}")
    if words == "all":
        return _real(listed)
    if words.isdecimal() and len(words) < 3:  # longer numbers are model names, such as 4090
        found = listed[int(words) : int(words) + 1]
    elif words in KINDS:
        found = [device for device in listed if device.kind == words]
    elif isinstance(selector, Integral):
        found = []
    else:
        found = [device for device in listed if words in device.label.lower()] or [
            device for device in listed if words in f"{device.vendor.lower()} {platform_words(device)}"
        ]
        if not found and "," in words:
            return list(dict.fromkeys(device for part in words.split(",") for device in _match(part)))
    if not found:
        raise DeviceError(f"No device matches {text.brief(selector)}. {_choices(listed)}")
    return [_best(found)]


def _listing() -> list[Device]:
    if listed := devices():
        return listed
    raise DeviceError(f"{for_no_device()}\nThen restart Python; %cl_doctor has more.")


def _real(listed: Sequence[Device]) -> list[Device]:
    """The devices that are not simulators."""
    if real := [device for device in listed if device.kind != "simulator"]:
        return real
    raise DeviceError(f"The only OpenCL driver here is a simulator, which is never the default.\n{fix_for('driver')}")


def _choices(listed: Sequence[Device]) -> str:
    rows = "".join(f"\n  {index}  {device.name} ({device.kind})" for index, device in enumerate(listed))
    return f"Give an index, `cpu`, `gpu`, `all` or part of a name. The devices are:{varying(rows)}"


def _best(candidates: Sequence[Device]) -> Device:
    order = {"gpu": 3, "cpu": 2, "accelerator": 1, "simulator": 0}
    return max(candidates, key=lambda d: (order[d.kind], not d.unified_memory, d.compute_units))


def _default() -> Sessions:
    listed = _listing()
    if selector := os.environ.get("CLMAGIC_DEVICE"):
        try:
            return resolve(selector)
        except DeviceError as error:
            raise DeviceError(f"The environment variable CLMAGIC_DEVICE is wrong: {error}") from None
    if answers := os.environ.get("PYOPENCL_CTX"):
        try:
            return resolve(list(cl.choose_devices(interactive=False, answers=answers.split(":"))))
        except (RuntimeError, cl.Error) as error:
            raise DeviceError(
                f"The environment variable PYOPENCL_CTX is {answers!r}: {error}. Unset it, or choose a "
                f"device with %cl_device. {_choices(listed)}"
            ) from None
    best = _best(_real(listed))
    if best.kind != "gpu" and (problem := unregistered_nvidia()):
        notice_once(f"Kernels run on {best.label}. {problem}")
    return (_session(best),)
