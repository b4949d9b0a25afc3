"""Keeps a source as it has been built on each device, which is the state behind a Program."""

from __future__ import annotations

import threading
from collections.abc import Callable

from cachetools import LRUCache, cached

from clmagic.compiler import driver
from clmagic.compiler.headers import headers
from clmagic.compiler.source import Source
from clmagic.errors import BuildError, LaunchError
from clmagic.language.description import Description, Signature
from clmagic.runtime import stops
from clmagic.runtime.devices import Device
from clmagic.runtime.selection import Sessions, choices_made, resolve
from clmagic.runtime.session import Session
from clmagic.worker import builds

Describe = Callable[[Session, Source], Description]


@cached(LRUCache(256), key=lambda source: source.digest, lock=threading.Lock())
def _shared(source: Source) -> tuple[Source, dict[Device, Description]]:
    """Return the first source that equalled this one, and the builds that all such sources share."""
    return source, {}


class Build:
    """A Build has a source's Description on each device. `described` has those so far, and `describe` makes the first.

    Without `describe`, it is built at its first use. It is built again after an edit to a header cell that it includes.
    """

    def __init__(self, source: Source, device: object = None, describe: Describe | None = builds.describe) -> None:
        self._edits = -1
        self._take(source)
        self._pinned = None if device is None else (resolve(device), choices_made())
        if describe:
            for session in self.sessions():
                self.description(session, describe)

    def _take(self, source: Source) -> None:
        self._given = source  # The shared one is equal, but may have come from another folder.
        self._source, self._descriptions = _shared(source)
        self.described: dict[Device, Description] = {}

    @property
    def source(self) -> Source:
        if self._edits != (edits := headers.edits):
            if self._given.has_edited_header_cell():
                self._take(self._given.refreshed())
            self._edits = edits
        return self._source

    @property
    def given(self) -> Source:
        """The current source, with the paths and folders that this Build read it from."""
        return self.source and self._given

    @property
    def first(self) -> Description:
        """Return the Description on the first device that it was built for."""
        if self.source and not self.described:
            self.description(self.sessions()[0])
        return next(iter(self.described.values()))

    def sessions(self) -> Sessions:
        """Return the devices that it was built for, until the user chooses others."""
        if self._pinned and self._pinned[1] == choices_made():
            return resolve(list(self._pinned[0]))
        return resolve(None)

    def unpin(self) -> None:
        """Follow the current device from now on."""
        self._pinned = None

    def description(self, session: Session, describe: Describe = builds.describe) -> Description:
        device, source = session.device, self.source
        if device not in self._descriptions:
            try:
                with stops.only_at_waits():
                    self._descriptions[device] = describe(session, source)
            except BuildError as error:
                error.diagnostics = driver.on_device(error.diagnostics, device)
                raise
        if source.search:  # Keep the headers that this build read, whatever is edited later.
            self._source = self._given = self._descriptions[device].source
        return self.described.setdefault(device, self._descriptions[device])

    def signatures(self, name: str, sessions: Sessions) -> tuple[Signature, ...]:
        found: list[Signature] = []
        for session in sessions:
            each = self.description(session).kernels.get(name)
            if each is None or (found and each.params != found[0].params):
                raise LaunchError(
                    f"On {session.device.label}, `{name}` is missing or has other parameters: the source "
                    "depends on the device. Build it for that device, and run it there alone."
                )
            found.append(each)
        return tuple(found)
