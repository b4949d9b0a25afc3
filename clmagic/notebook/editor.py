"""Answers the editor's questions over a comm, whose other end is labextension/comm.js.

The editor sends {text}, a cell as it stands, and is answered {kind: "checked", text, findings}. After a run that fails
on a line, it is told {kind: "failed", id, text, findings, by}: that line's cell, and the id of the cell that ran.

Every message about a file also has a `path`, which is relative to the folder in which the kernel started. A question
about a file says whether it `is_opencl`. If not, as for a `.h` file, it is answered only if a kernel includes it.
"""

from __future__ import annotations

import dataclasses
import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from clmagic.errors import BuildError, ClError, KernelFault
from clmagic.notebook.layout import layout_of

if TYPE_CHECKING:
    from clmagic.compiler.diagnostics import Diagnostic
    from clmagic.notebook.proofreader import Proofreader

NAME = "clmagic.editor"  # This is both the name of the comm's target and its id.
VERSION = 1


class _Document(NamedTuple):
    """A cell, which has an `id` if the front end sends one, or a file, which has a `path`."""

    id: str | None
    text: str
    path: str | None = None


class Editor:
    """The comm is registered and never opened, so that front ends without the extension hear nothing of it."""

    def __init__(self, shell: Any) -> None:
        import comm

        self._shell = shell
        self._comm = comm.create_comm(target_name=NAME, comm_id=NAME, primary=False)
        self._manager = comm.get_comm_manager()
        self._comm.on_msg(self._check)
        self._kernels: dict[str, _Document] = {}  # This has the cell in which each kernel was last defined.
        self._headers: dict[str, _Document] = {}
        self._marked_files: dict[str, str | None] = {}  # For each path, this has the id of the cell that failed.

    def connect(self) -> None:
        self._manager.register_comm(self._comm)
        self._shell.events.register("post_run_cell", self._after_cell)

    def disconnect(self) -> None:
        self._manager.comms.pop(NAME, None)
        self._shell.events.unregister("post_run_cell", self._after_cell)

    @functools.cached_property
    def _proofreader(self) -> Proofreader:
        from clmagic.notebook.proofreader import Proofreader

        return Proofreader()

    def _send(self, kind: str, **data: object) -> None:
        self._comm.send({"version": VERSION, "kind": kind, **data})

    def _check(self, message: dict[str, Any]) -> None:
        from clmagic.notebook import draft

        data = message["content"]["data"]
        if data.get("version") != VERSION or not isinstance(text := data.get("text"), str):
            return
        path, variables = data.get("path"), self._shell.user_ns
        answer = functools.partial(self._send, "checked", text=text, path=path)
        read, first_line = None, 1
        try:
            if isinstance(path, str):
                file = Path(os.path.normpath(Path(self._shell.starting_dir, path)))
                if not (data.get("is_opencl") or draft.build_using(file)):
                    return
                read = draft.of_file(file, text, variables) if file.is_file() else None
            elif layout := layout_of(text):
                first_line = layout.number
                read = draft.of_cell(layout, variables)
        except ClError as error:
            return answer(findings=[draft.on_flags(error, text, first_line)])
        if read is None:
            return answer(findings=[])
        source = read.proof.source
        self._proofreader.submit(read, lambda found: answer(findings=draft.placed(found, source, text, first_line)))

    def _after_cell(self, result: Any) -> None:
        if result is None or result.info is None:
            return
        ran, error = _Document(getattr(result.info, "cell_id", None), result.info.raw_cell), result.error_in_exec
        for path in [path for path, by in self._marked_files.items() if by == ran.id]:
            self._send("failed", path=path, text="", findings=[], by=self._marked_files.pop(path))
        if isinstance(error, BuildError | KernelFault):
            self._mark(error, ran)
        elif result.success:
            self._remember(ran)

    def _remember(self, ran: _Document) -> None:
        if layout := layout_of(ran.text):
            from clmagic.api.flags import grammar
            from clmagic.language.read.lexing import kernel_names

            try:
                header = grammar.parse(grammar.with_continuations(layout.line, layout.body)).one("header")
            except ClError:  # Another extension has taken over `%%cl`.
                return
            self._headers |= {header: ran} if header else {}
            self._kernels |= dict.fromkeys(kernel_names(layout.body), ran)

    def _mark(self, error: BuildError | KernelFault, ran: _Document) -> None:
        from clmagic.compiler.source import CELL
        from clmagic.notebook.underlines import Underline, underline

        # Python can call a kernel from an earlier cell.
        home = ran if layout_of(ran.text) else self._kernels.get(getattr(error, "kernel", None) or "")
        by_cell: dict[_Document, list[Underline]] = {}
        for found in _errors_of(error):
            cell = home if found.file == CELL else self._headers.get(found.file or "") or self._file(found.file)
            if cell and found.line and _has_line(cell.text, found):
                by_cell.setdefault(cell, []).append(
                    underline(found, cell.text, is_access=isinstance(error, KernelFault))
                )
        for cell, findings in by_cell.items():
            self._send("failed", id=cell.id, path=cell.path, text=cell.text, findings=findings, by=ran.id)
            if cell.path:
                self._marked_files[cell.path] = ran.id

    def _file(self, name: str | None) -> _Document | None:
        from clmagic.compiler.source import read_text

        try:
            path = Path(os.path.relpath(name or "", self._shell.starting_dir))
            return _Document(None, read_text(Path(name or "")), path.as_posix())
        except (BuildError, ValueError):  # It is no file, or it lies on another of Windows's drives.
            return None


def _errors_of(error: BuildError | KernelFault) -> list[Diagnostic]:
    from clmagic.compiler.diagnostics import SHOWN, Diagnostic

    found = error.diagnostics
    if isinstance(error, BuildError):
        return [each for each in found if each.severity == "error"][:SHOWN]
    headline = error.args[0].partition("\n")[0]
    if len(found) > 1:  # A race, for example, has two lines.
        return [dataclasses.replace(each, severity="error") for each in found if each.severity != "warning"][:SHOWN]
    only = found[0] if found else Diagnostic("error", error.file, error.line, None, "")
    return [dataclasses.replace(only, message=headline)]


def _has_line(cell: str, found: Diagnostic) -> bool:
    """Whether the text still has the line. An older kernel of the same name may live on in a variable."""
    rows = cell.split("\n")[(found.line or 1) - 1 :]
    return bool(rows) and found.code.strip() in rows[0]


@functools.cache
def editor_of(shell: Any) -> Editor:
    """Return the shell's one Editor, which outlasts `%unload_ext` as kernels do."""
    return Editor(shell)
