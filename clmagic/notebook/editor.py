"""The kernel's end of the editor's comm. The other is labextension/comm.js.

The editor sends {text}, a cell as it stands, and is answered {kind: "checked", text, findings}. After a run that fails
on a line, it is told {kind: "failed", id, text, findings, by}: that line's cell, and the id of the cell that ran.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, NamedTuple

from clmagic.errors import BuildError, ClError, KernelFault
from clmagic.notebook.layout import layout_of

if TYPE_CHECKING:
    from clmagic.compiler.diagnostics import Diagnostic
    from clmagic.notebook.proofreader import Proofreader

NAME = "clmagic.editor"  # of the comm's target, and its id
VERSION = 1


class _Cell(NamedTuple):
    id: str | None
    text: str


class Editor:
    """The comm is registered and never opened, so that front ends without the extension hear nothing of it."""

    def __init__(self, shell: Any) -> None:
        import comm

        self._shell = shell
        self._comm = comm.create_comm(target_name=NAME, comm_id=NAME, primary=False)
        self._manager = comm.get_comm_manager()
        self._comm.on_msg(self._check)
        self._kernels: dict[str, _Cell] = {}  # where each was last defined
        self._headers: dict[str, _Cell] = {}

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
        answer = functools.partial(self._send, "checked", text=text)
        if (layout := layout_of(text)) is None:
            return answer(findings=[])
        try:
            read = draft.read(layout, self._shell.user_ns)
        except ClError as error:
            return answer(findings=[draft.on_flags(error, text, layout)])
        if read is None:
            return answer(findings=[])
        source = read.proof.source
        self._proofreader.submit(read, lambda found: answer(findings=draft.placed(found, source, text, layout)))

    def _after_cell(self, result: Any) -> None:
        if result is None or result.info is None:
            return
        ran, error = _Cell(getattr(result.info, "cell_id", None), result.info.raw_cell), result.error_in_exec
        if isinstance(error, BuildError | KernelFault):
            self._mark(error, ran)
        elif result.success:
            self._remember(ran)

    def _remember(self, ran: _Cell) -> None:
        if layout := layout_of(ran.text):
            from clmagic.api.flags import grammar
            from clmagic.language.lexing import kernel_names

            try:
                header = grammar.parse(grammar.with_continuations(layout.line, layout.body)).one("header")
            except ClError:  # `%%cl` is another extension's by now
                return
            self._headers |= {header: ran} if header else {}
            self._kernels |= dict.fromkeys(kernel_names(layout.body), ran)

    def _mark(self, error: BuildError | KernelFault, ran: _Cell) -> None:
        from clmagic.compiler.source import CELL
        from clmagic.notebook.findings import Finding, finding

        # Python can call a kernel from an earlier cell.
        home = ran if layout_of(ran.text) else self._kernels.get(getattr(error, "kernel", None) or "")
        by_cell: dict[_Cell, list[Finding]] = {}
        for found in _errors_of(error):
            cell = home if found.file == CELL else self._headers.get(found.file or "")
            if cell and found.line and _has_line(cell.text, found):
                by_cell.setdefault(cell, []).append(finding(found, cell.text, is_access=isinstance(error, KernelFault)))
        for cell, findings in by_cell.items():
            self._send("failed", id=cell.id, text=cell.text, findings=findings, by=ran.id)


def _errors_of(error: BuildError | KernelFault) -> list[Diagnostic]:
    from clmagic.compiler.diagnostics import SHOWN, Diagnostic

    found = error.diagnostics
    if isinstance(error, BuildError):
        return [each for each in found if each.severity == "error"][:SHOWN]
    headline = error.args[0].partition("\n")[0]
    if len(found) > 1:  # such as both sides of a race
        return [dataclasses.replace(each, severity="error") for each in found if each.severity != "warning"][:SHOWN]
    only = found[0] if found else Diagnostic("error", error.file, error.line, None, "")
    return [dataclasses.replace(only, message=headline)]


def _has_line(cell: str, found: Diagnostic) -> bool:
    """An earlier kernel of the same name may live on in a variable, and its lines are no longer in the cell."""
    rows = cell.split("\n")[(found.line or 1) - 1 :]
    return bool(rows) and found.code.strip() in rows[0]


@functools.cache
def editor_of(shell: Any) -> Editor:
    """It outlasts `%unload_ext`, as kernels do."""
    return Editor(shell)
