"""Runs the teacher's code, inside a submission's kernel."""

from __future__ import annotations

import linecache
import os
from typing import Any

import clmagic
from clmagic.notebook import exercising


class _Names(dict[str, Any]):
    """The teacher's own names, over the student's: a submission cannot redefine what a check has defined."""

    def __missing__(self, name: str) -> Any:
        return exercising.variables()[name]


_names = _Names(__name__="__main__")


def run(source: str) -> None:
    os.environ["CLMAGIC_MARKING"] = "1"
    for name in clmagic.__all__:  # each is fetched afresh, in case the submission has replaced it
        vars(clmagic).pop(name, None)
    file = f"<check {hash(source)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), _names)
