"""`python -m clmagic doctor` and `python -m clmagic lessons DIR`"""

from __future__ import annotations

import argparse
import importlib.util
import sys
from pathlib import Path

from clmagic import text
from clmagic.teach import course as lessons


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m clmagic", description="An OpenCL kernel lab for Jupyter.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="say what is installed, what is missing, and how to mend it")
    copying = commands.add_parser("lessons", help="copy the course into a folder, overwriting nothing")
    copying.add_argument("folder", metavar="DIR", type=Path, help="created if it does not exist")
    arguments = parser.parse_args()
    return _doctor() if arguments.command == "doctor" else _lessons(arguments.folder.expanduser())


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
