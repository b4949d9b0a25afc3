"""Copies the course out of the package, for a learner or a class."""

from __future__ import annotations

import errno
import os
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parents[1]


class Copy(NamedTuple):
    """The relative paths that were `written`, and those that were `kept` because something was there already."""

    written: list[Path]
    kept: list[Path]


def home() -> Path:
    """Return the course's folder. It is inside the package in a wheel, and beside the package in a checkout."""
    for folder in (_PACKAGE / "course", _PACKAGE.parent / "notebooks"):
        if (folder / "course.py").is_file():
            return folder
    raise FileNotFoundError(errno.ENOENT, "This install has no lessons; install clmagic again", str(_PACKAGE))


def copy_to(folder: Path) -> Copy:
    """Write each file of the course that `folder` lacks."""
    source, copy = home(), Copy([], [])
    for path in sorted(source.rglob("*")):
        name = path.relative_to(source)
        if not path.is_file() or any(part.startswith((".", "_")) for part in name.parts):
            continue
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(target):
            copy.kept.append(name)
        else:
            _create(target, path.read_bytes())
            copy.written.append(name)
    return copy


def _create(target: Path, data: bytes) -> None:
    file = target.open("xb")
    try:
        with file:
            file.write(data)
    except BaseException:
        target.unlink()  # Otherwise the next run would keep half a file, and take it for the learner's own.
        raise
