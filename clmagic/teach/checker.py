"""Runs the teacher's code, inside a submission's kernel."""

from __future__ import annotations

import linecache
import os
from typing import Any

import clmagic
from clmagic.notebook import exercising
from clmagic.teach import exercises


class _Names(dict[str, Any]):
    """The globals of the teacher's code. A name that it has not defined is taken from the student's notebook."""

    def __missing__(self, name: str) -> Any:
        return exercising.variables()[name]


_names = _Names(__name__="__main__")


def run(source: str, folder: str, is_exercise: bool) -> None:
    """Run the teacher's code in `folder`. For an exercise, this returns only if the exercise has passed."""
    os.environ["CLMAGIC_MARKING"] = "1"
    for name in clmagic.__all__:  # Each is imported afresh, in case the submission has replaced it.
        vars(clmagic).pop(name, None)
    file = f"<check {hash(source)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    passes, before = exercises.passes, os.getcwd()
    os.chdir(folder)
    try:
        exec(compile(source, file, "exec"), _names)
    finally:
        os.chdir(before)
    if is_exercise and exercises.passes == passes:
        raise AssertionError("Not yet. It gave no verdict.")
