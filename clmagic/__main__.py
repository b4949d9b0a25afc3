"""The command line: `python -m clmagic doctor`, `lessons DIR` and `mark TEACHER SUBMISSIONS --csv FILE`."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import math
import sys
from pathlib import Path

from clmagic import text
from clmagic.errors import ClError
from clmagic.teach import course as lessons


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m clmagic", description="An OpenCL kernel lab for Jupyter.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="say what is installed, what is missing, and how to fix it")
    copying = commands.add_parser("lessons", help="copy the course into a folder, overwriting nothing")
    copying.add_argument("folder", metavar="DIR", type=Path, help="created if it does not exist")
    marking = commands.add_parser(
        "mark",
        help="mark a class's notebooks against the teacher's checks",
        description="Runs each submission in its own kernel, against the teacher's copy of the checks. Submissions "
        "run with your rights, and can read and change your files: use a spare account or a container.",
    )
    add = marking.add_argument
    add("teacher", metavar="TEACHER.ipynb", type=_path, help="the notebook with the exercises")
    add("submissions", metavar="SUBMISSIONS", type=_path, help="a folder of notebooks, or of a folder for each student")
    add("--csv", metavar="FILE", type=_path, required=True, help="receives a row of points for each notebook")
    add("--feedback", metavar="DIR", type=_path, help="receives a page for each; beside marks.csv, marks-feedback")
    add("--timeout", metavar="SECONDS", type=_positive, default=60, help="for a cell (60), and 10 times that in all")
    add("--memory", metavar="GIB", type=_positive, default=4, help="for a submission (4)")
    add("--jobs", metavar="N", type=_positive, help="submissions at a time (one for each core)")
    arguments = parser.parse_args()
    # A path may have letters that the output's encoding lacks.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if arguments.command == "mark":
        return _mark(arguments)
    return _doctor() if arguments.command == "doctor" else _lessons(arguments.folder.expanduser())


def _path(words: str) -> Path:
    return Path(words).expanduser()


def _positive(words: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(words) < math.inf:
            return float(words)
    raise argparse.ArgumentTypeError(f"give a number above 0, not {words!r}")


def _mark(given: argparse.Namespace) -> int:
    from clmagic.teach import kernel, marking

    limits, jobs = kernel.Limits(given.timeout, given.memory * 2**30), given.jobs and math.ceil(given.jobs)
    try:
        marking.mark(given.teacher, given.submissions, given.csv, given.feedback, limits, jobs)
    except (ClError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Marking was stopped.", file=sys.stderr)
        return 130
    return 0


def _doctor() -> int:
    from clmagic.guard.doctor import examine

    checkup = examine()
    print(checkup)
    return 0 if checkup.healthy else 1


def _lessons(folder: Path) -> int:
    try:
        written, kept = lessons.copy_to(folder)
    except OSError as error:
        print(f"Cannot copy the lessons to {folder}: {error}\nGive a folder that you can write to.", file=sys.stderr)
        return 1
    print(f"Copied {text.count(len(written), 'file')} to {folder}.")
    if kept:
        print(
            f"Left {text.count(len(kept), 'file')} alone that it had already. For a fresh copy of one, delete it first."
        )
    if importlib.util.find_spec("jupyterlab") is None:
        print("Get JupyterLab:  python -m pip install jupyterlab")
    print(f'Start with:  jupyter lab "{folder / "01_first_kernel.ipynb"}"')
    return 0


if __name__ == "__main__":
    sys.exit(main())
