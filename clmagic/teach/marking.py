"""`python -m clmagic mark`: runs a class's notebooks in parallel against the teacher's checks.

In this file a kernel is a Jupyter kernel: each notebook gets its own.
"""

from __future__ import annotations

import asyncio
import os
import statistics
import tempfile
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from clmagic import text
from clmagic.errors import LaunchError
from clmagic.runtime import selection, system
from clmagic.runtime.progress import Progress
from clmagic.teach import folders, kernel, notebooks
from clmagic.teach.kernel import Limits
from clmagic.teach.marks import Marks, as_csv, full_marks
from clmagic.teach.notebooks import Assignment, Snippet

_IN_KERNEL = "__import__('clmagic.teach.checker', fromlist=['run']).run({!r}, {!r}, {!r})"


class Marker:
    """Marks the submissions under `root`. Each gets copies of the teacher's `files`, which map names to sources."""

    def __init__(self, assignment: Assignment, root: Path, files: Mapping[Path, Path], limits: Limits) -> None:
        self._assignment, self._root, self._files, self._limits = assignment, root, files, limits
        paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        self._environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, filter(None, paths)))}

    async def mark_all(self, paths: list[Path | None], jobs: int) -> list[Marks]:
        """Mark `jobs` notebooks at a time. A path of None stands for a notebook with no cells."""
        turns, done = asyncio.Semaphore(jobs), 0

        async def in_turn(path: Path | None) -> Marks:
            nonlocal done
            async with turns:
                marks = await self._mark(path)
            done += path is not None
            progress.show(done)
            return marks

        with Progress("Marking", len(list(filter(None, paths))), unit=" notebooks", delay=0) as progress:
            progress.show(0)
            return await asyncio.gather(*map(in_turn, paths))

    async def _mark(self, path: Path | None) -> Marks:
        exercises, name = self._assignment.exercises, path.relative_to(self._root).as_posix() if path else ""
        marks = Marks(name, exercises, {each.name: "It was not run." for each in exercises})
        try:
            steps, marks.changed_checks = notebooks.steps_of(
                notebooks.read_cells(path) if path else [], self._assignment
            )
        except notebooks.NotANotebook as error:
            marks.ending = f"The file cannot be read as a notebook: {error}."
            return marks
        with tempfile.TemporaryDirectory(prefix="clmagic-", ignore_cleanup_errors=True) as scratch:
            try:
                own, notes = folders.beside(path) if path and path.parent != self._root else ({}, [])
                marks.problems += [("A file was left out", note) for note in notes]
                space = folders.Workspace(Path(scratch), self._files, own)
                async with kernel.started(space.work, Path(scratch), self._environment, self._limits) as running:
                    await _run(steps, running, space, marks)
                marks.clashes = sorted(name.as_posix() for name in space.clashes)
            except Exception as error:  # Whatever has failed, the other submissions are still marked.
                marks.ending = f"It could not be run ({type(error).__name__}: {error}). Mark it again."
        return marks


async def _run(steps: list[Snippet], running: kernel.LimitedKernel, space: folders.Workspace, marks: Marks) -> None:
    for source, cell, exercise in steps:  # `cell` is the number of a student's cell, and None for the teacher's code.
        where = f"cell {cell}" if cell else f"the check `{exercise.name}`" if exercise else "the teacher's code"
        if not cell:
            space.share_students_files()
        try:
            error = await running.run(source if cell else _IN_KERNEL.format(source, str(space.checks), bool(exercise)))
        except kernel.Ended as reason:
            marks.ending = f"Marking ended in {where}: {reason}."
            return
        if exercise and not error:
            del marks.reasons[exercise.name]  # With no reason for a failure, it has passed.
        elif exercise:
            marks.reasons[exercise.name] = error.removeprefix("AssertionError: Not yet. ")
        elif error:
            marks.problems.append((f"An error in {where}", error))


def mark(teacher: Path, root: Path, table: Path, feedback: Path | None, limits: Limits, jobs: int | None) -> None:
    """Write the marks to `table`, and a page for each submission into the folder `feedback`."""
    assignment = notebooks.read_assignment(teacher)
    feedback = feedback or table.with_name(f"{table.stem}-feedback")
    paths, strays = _submissions(root, teacher, table, feedback)
    _check_outputs(table, feedback, paths)
    files, notes = folders.beside(teacher, [each.resolve() for each in (root, table, feedback)])
    marker = Marker(assignment, root, files, limits)
    selection.current()  # This raises if there is no device, where everyone would get 0.
    notes += [f"{each} is not a notebook, and has no row." for each in strays]
    if assignment.borrowed:
        notes.append(
            f"The checks take {text.names(assignment.borrowed)} from each submission. Tag a cell `check` if it holds "
            "a helper, so that your copy is used, or `exercise` if it holds an answer."
        )
    print(f"Running {text.count(len(paths), 'submission')} with your rights: they can read and change your files.")
    _say([f"note: {note}" for note in notes])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Proactor event loop")  # On Windows, zmq says that it needs one more thread.
        blank, *marks = asyncio.run(marker.mark_all([None, *paths], jobs or system.cores()))
    table.parent.mkdir(parents=True, exist_ok=True)
    table.write_bytes(as_csv(assignment.exercises, marks))
    for each, page in zip(marks, _pages(marks), strict=True):
        (feedback / page).parent.mkdir(parents=True, exist_ok=True)
        (feedback / page).write_text(each.feedback(), "utf-8", "backslashreplace")
    _say([f"{each.name}: {words}" for each in marks if (words := _worth_a_look(each))])
    if free := [each.name for each in assignment.exercises if each.name not in blank.reasons]:
        print(f"warning: An empty notebook passes {text.names(free)}. Move the answer out of the checks' cells.")
    mean, most = statistics.fmean([each.total for each in marks]), full_marks(assignment.exercises)
    _say([f"The mean is {mean:.3g} of {most:g}. The marks are in {table}, and the feedback in {feedback}."])


def _submissions(root: Path, teacher: Path, table: Path, feedback: Path) -> tuple[list[Path], list[Path]]:
    """Return the notebooks, and what else may be someone's work: other files, and folders with no notebook."""
    if not root.is_dir():
        raise LaunchError(f"{root} is not a folder. Give the one that holds the submissions, unpacked.")
    paths = sorted(
        each for each in folders.walk(root) if folders.is_notebook(each) and each.resolve() != teacher.resolve()
    )
    if not paths:
        raise LaunchError(f"{root} has no .ipynb file to mark. If the submissions are in archives, unpack them.")
    tops = {root / each.relative_to(root).parts[0] for each in folders.walk(root)}
    tops -= {root / each.relative_to(root).parts[0] for each in paths}
    ours = [each.resolve() for each in (teacher, table, feedback)]
    return paths, sorted(each for each in tops if each.resolve() not in ours)


def _check_outputs(table: Path, feedback: Path, submissions: list[Path]) -> None:
    """Make sure that the results can be written, and replace no submission, before any time is spent on marking."""
    if table.is_dir() or folders.is_notebook(table.resolve()):
        raise LaunchError(f"`--csv {table}` would replace a notebook or a folder. Give a name such as marks.csv.")
    if feedback.is_file() or any(feedback.resolve() in each.resolve().parents for each in submissions):
        raise LaunchError(f"{feedback} is a file, or holds submissions. Give the feedback a folder:  --feedback DIR")
    for folder in (table.parent, feedback):
        if reason := system.why_unwritable(str(folder)):
            raise LaunchError(f"Nothing can be written in {folder}: {reason}. Give another place.")
    if table.exists():
        try:
            table.open("ab").close()
        except OSError as error:
            raise LaunchError(f"{table} cannot be written ({error.strerror}). Close it, or give another.") from None


def _pages(marks: list[Marks]) -> list[Path]:
    """Name the feedback pages. `ada.ipynb` gets `ada.html`, or `ada.ipynb.html` if two files would share that."""
    short = [Path(each.file).with_suffix(".html") for each in marks]
    taken = Counter(str(each).lower() for each in short)
    return [
        page if taken[str(page).lower()] == 1 else Path(f"{each.file}.html")
        for each, page in zip(marks, short, strict=True)
    ]


def _worth_a_look(marks: Marks) -> str:
    stopped = [where for where, error in marks.problems if error.startswith(kernel.STOPPED)]
    changed = (
        f"It has changed or deleted {text.names(marks.changed_checks)}, so yours was used."
        if marks.changed_checks
        else ""
    )
    clashed = f"It has its own {text.names(marks.clashes)}, so the checks used yours." if marks.clashes else ""
    late = f"{text.count(len(stopped), 'cell')} ran out of time." if stopped else ""
    return " ".join(filter(None, [marks.ending or late or changed, clashed]))


def _say(lines: list[str]) -> None:
    """Print lines with control characters escaped, since students choose the names of the files in them."""
    for line in lines:
        print("".join(each if each.isprintable() else ascii(each)[1:-1] for each in line), flush=True)
