"""Finds a class's submissions, and the files that each needs beside it."""

from __future__ import annotations

import filecmp
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from clmagic import text

MOST_BYTES, MOST_FILES = 64 << 20, 1000  # These limit each file or folder that is copied for a submission.
_OPENCL_SOURCE = (".cl", ".h")


def walk(folder: Path) -> Iterator[Path]:
    """Yield the folder's files at any depth, except the hidden ones that Jupyter, Python and archivers leave."""
    for place, folders, files in os.walk(folder):
        folders[:] = filter(_is_visible, folders)
        yield from (Path(place, name) for name in filter(_is_visible, files))


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name not in ("__MACOSX", "__pycache__")


def is_notebook(path: Path) -> bool:
    """A browser may have saved it as `name.ipynb.json` or `name.ipynb.txt`."""
    return path.name.lower().endswith((".ipynb", ".ipynb.json", ".ipynb.txt"))


def beside(notebook: Path, leave: Collection[Path] = ()) -> tuple[dict[Path, Path], list[str]]:
    """Return the files in a notebook's folder by relative path, and a note on each that is too large to copy.

    Notebooks, folders that hold a notebook, `solutions` and the paths in `leave` are left out.
    """
    home, notes = notebook.parent, []
    found: dict[Path, Path] = {}
    for entry in sorted(home.iterdir()):
        if not _is_visible(entry.name) or entry.name == "solutions" or entry.resolve() in leave:
            continue
        files, size = [], 0
        for file in filter(os.path.isfile, walk(entry) if os.path.isdir(entry) else [entry]):
            files.append(file)
            size += file.stat().st_size
            if is_notebook(file):
                break
            if size > MOST_BYTES or len(files) > MOST_FILES:
                notes.append(
                    f"{entry} is over {text.size(MOST_BYTES)} or {MOST_FILES:,} files, so it is not copied. "
                    "Code that needs it must give its full path."
                )
                break
        else:
            found |= {file.relative_to(home): file for file in files if os.access(file, os.R_OK)}
    return found, notes


class Workspace:
    """The two folders in which one submission runs, made inside `scratch`.

    The student's cells run in `work`, and the teacher's code in `checks`, so that nothing which a cell writes can
    replace a file of the teacher's. Both folders get the teacher's files and the student's. Of two with the same name
    the teacher's is used, except that the student's cells keep their own OpenCL source, which is their answer.
    `clashes` collects the names for which the student had a different file.
    """

    def __init__(self, scratch: Path, teachers: Mapping[Path, Path], students: Mapping[Path, Path]) -> None:
        self.work, self.checks = scratch / "work", scratch / "checks"
        self._teachers = teachers
        self._shared: dict[Path, tuple[int, int]] = {}  # This has the stamp of each student's file in `checks`.
        self.clashes: set[Path] = set()
        for folder in (self.work, self.checks):
            folder.mkdir()
            for name, file in teachers.items():
                _copy(file, folder / name)
        for name, file in students.items():
            if self._is_taken(name):
                self._compare(name, file)
            if not self._is_taken(name) or (name.suffix.lower() in _OPENCL_SOURCE and name in teachers):
                _copy(file, self.work / name)

    def share_students_files(self) -> None:
        """Let the teacher's code see the files that the student has handed in, or written so far."""
        for name, file in beside(self.work / "notebook")[0].items():
            target = self.checks / name
            is_ours = target.is_file() and self._shared.get(name) == _stamp(target)
            if not is_ours and self._is_taken(name):
                self._compare(name, file)
            elif not is_ours or _stamp(file) != _stamp(target):
                _copy(file, target)
                self._shared[name] = _stamp(target)

    def _is_taken(self, name: Path) -> bool:
        """Tell whether `checks` has something of this name, or a file where this name needs a folder."""
        return (self.checks / name).exists() or any((self.checks / parent).is_file() for parent in name.parents)

    def _compare(self, name: Path, file: Path) -> None:
        if name in self._teachers and not filecmp.cmp(file, self._teachers[name], shallow=False):
            self.clashes.add(name)


def _copy(file: Path, target: Path) -> None:
    """Copy the file with its time, but not its permissions, so that the copy can be written."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, target)
    os.utime(target, ns=(file.stat().st_mtime_ns,) * 2)


def _stamp(file: Path) -> tuple[int, int]:
    return file.stat().st_size, file.stat().st_mtime_ns
