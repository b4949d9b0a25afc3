"""A Build that follows edits to its files, and knows when its cell has been edited or has failed since."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from clmagic.api import cells, outdated, supervision
from clmagic.api.build import Build
from clmagic.api.cells import CellRun
from clmagic.api.flags.files import FlaggedFile
from clmagic.compiler.headers import headers
from clmagic.compiler.source import Source
from clmagic.errors import ClError, LaunchError
from clmagic.language.description import Description, Signature
from clmagic.runtime.progress import notice_once
from clmagic.runtime.selection import Sessions
from clmagic.runtime.settings import changes

_loaded: dict[Path | None, str] = {}  # This has the text that each file held when it was last loaded.


class FollowingBuild(Build):
    """The files are read again at the first use in each cell, and after an edit to a header cell.

    `file` supplies the flags of a `.cl` file. `by_magic` is set for `%%cl` and `%cl`, and `cell` is the run of the
    cell that holds the source. Without `just_read`, the source may have been read in an earlier cell.
    """

    def __init__(
        self,
        source: Source,
        device: object = None,
        *,
        file: FlaggedFile | None = None,
        by_magic: bool = False,
        cell: CellRun | None = None,
        just_read: bool = True,
    ) -> None:
        cells.watch()
        self.file, self._by_magic, self._cell = file, by_magic, cell
        self._read_at = headers.edits + changes.cells if just_read or not cells.current else -1
        self._unreadable: ClError | None = None
        self._file_note = ""
        self._first_text = source.text
        if just_read and (path := source.files[0].path):
            _loaded[path] = source.text
        super().__init__(source, device)

    @property
    def source(self) -> Source:
        """The source as it was last read. If reading it again has failed, `check_readable` raises that error."""
        if self._read_at != (now := headers.edits + changes.cells):
            try:
                self._read_again()
                self._unreadable = None
            except ClError as error:
                self._unreadable, self.described = error, {}
            self._read_at = now
        return self._source

    def _read_again(self) -> None:
        before, self._file_note = self._given, ""
        if gone := [path for path in before.paths if not path.exists()]:
            self._file_note = f"{gone[0]} no longer exists, so the version that was last read is used."
            return
        edited = before.refreshed()
        if self.file and (edited.text != before.text or self._unreadable):
            edited = self.file.source_with_new_flags() or edited
        if edited is not before:
            # Whoever loads the same file twice may mean to keep both versions.
            if _loaded.get(before.files[0].path, self._first_text) != self._first_text:
                self._file_note = "The file of this Program has changed since it was loaded, so it was built again."
            self._take(edited)

    def check_readable(self) -> None:
        if self.source and self._unreadable:
            raise self._unreadable.with_traceback(None)

    def description(self, *args: Any, **named: Any) -> Description:
        self.check_readable()
        return super().description(*args, **named)

    def signatures(self, name: str, sessions: Sessions) -> tuple[Signature, ...]:
        """A Launch asks for these at its first call in each cell, so an outdated kernel is announced here."""
        if name not in self.first.kernels:
            raise no_kernel(name)
        if reason := self._why_outdated(name):
            if supervision.current:
                raise LaunchError(f"{reason}\nAn earlier version is never tried. Run the cell once it is right.")
            notice_once(f"This call runs an earlier version of `{name}`. {reason}")
        if self._file_note:
            notice_once(self._file_note)
        return super().signatures(name, sessions)

    def _why_outdated(self, name: str) -> str:
        source, failure = self.source, outdated.kernels.get(name)
        if failure and (failure.in_cell or supervision.current):
            is_of_this_kernel = failure.by_magic == self._by_magic and failure.digest != source.digest
            if is_of_this_kernel:
                return outdated.about_kernel(name, failure.cause)
        if edited := self._cell and self._cell.edited():
            newer = edited.builds.get(name)
            if newer is None:
                return f"The cell of `{name}` was edited, and no longer defines it. {edited.failure}".strip()
            if newer.source.digest != source.digest:
                return f"The cell of `{name}` was edited after this Launch, Kernel or Program was made from it."
        return next(filter(None, [outdated.about_header(file.name) for file in source.files if file.in_cell]), "")


def no_kernel(name: str) -> LaunchError:
    return LaunchError(f"The source no longer has a kernel `{name}`, after an edit or on this device. Build it again.")
