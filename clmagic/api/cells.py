"""Keeps track of which notebook cell is running, and of what each cell held when it last ran.

This module does not import IPython. In a script no cell ever begins, so `current` stays None.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import Any

from clmagic.runtime.settings import changes


@dataclass(eq=False)
class CellRun:
    """One run of a cell. `id` stays the same when the cell is edited, and is None if the front end sends none.

    `builds` has the Build of each kernel that the run defined, and `failure` says why the run failed, if it did.
    """

    id: str | None
    text: str
    builds: dict[str, Any] = field(default_factory=dict)
    failure: str = ""

    def edited(self) -> CellRun | None:
        """Return the latest run of the same cell, if its text was different."""
        latest = _latest.get(self.id or "", self)
        return latest if latest.text != self.text else None


current: CellRun | None = None
_latest: dict[str, CellRun] = {}  # The keys are the cells' ids.


def watch() -> None:
    """Follow the cells of the IPython shell, if there is one. Programs need this even without `%load_ext`."""
    module = sys.modules.get("IPython.core.getipython")
    shell = module.get_ipython() if module and hasattr(module, "get_ipython") else None
    if shell and _begin not in shell.events.callbacks["pre_run_cell"]:
        shell.events.register("pre_run_cell", _begin)
        shell.events.register("post_run_cell", _end)


def _begin(info: Any) -> None:
    global current
    changes.next_cell()
    current = CellRun(getattr(info, "cell_id", None), info.raw_cell)
    if current.id:
        _latest[current.id] = current


def _end(_result: object) -> None:
    global current
    current = None
