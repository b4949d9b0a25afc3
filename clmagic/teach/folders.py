"""Finds a class's submissions, and the files that each needs beside it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from clmagic import text

MOST_BYTES, MOST_FILES = 64 << 20, 1000  # in one file or folder that is copied for each submission


def walk(folder: Path) -> Iterator[Path]:
    """Its files at any depth, less what Jupyter, Python and archivers leave about."""
    for place, folders, files in os.walk(folder):
        folders[:] = filter(_is_visible, folders)
        yield from (Path(place, name) for name in filter(_is_visible, files))


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name not in ("__MACOSX", "__pycache__")


def is_notebook(path: Path) -> bool:
    """A browser may have saved it as `name.ipynb.json` or `name.ipynb.txt`."""
    return path.name.lower().endswith((".ipynb", ".ipynb.json", ".ipynb.txt"))


def beside(notebook: Path, leave: Collection[Path] = ()) -> tuple[dict[Path, Path], list[str]]:
    """The data and modules in a notebook's folder, by relative path, and a note on each that is too large to copy.

    Notebooks, folders that hold any, and `solutions` stay behind.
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


def copy(files: Mapping[Path, Path], folder: Path) -> None:
    folder.mkdir()
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)
