"""Runs lessons and stores their outputs, with nothing of the machine or the moment.

uv run python notebooks/_store.py LESSON...
"""

from __future__ import annotations

import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
WIDGET = "application/vnd.jupyter.widget-view+json"


def store(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    notebook.metadata = nbformat.from_dict(METADATA)
    NotebookClient(
        notebook,
        resources={"metadata": {"path": str(path.parent)}},
        record_timing=False,
        coalesce_streams=True,
    ).execute()
    notebook.metadata = nbformat.from_dict(METADATA)
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        cell.metadata = nbformat.from_dict({"tags": cell.metadata.tags} if cell.metadata.get("tags") else {})
        for output in cell.get("outputs", ()):
            # A stored widget has no kernel behind it, and would show an error in place of its other forms.
            output.get("data", {}).pop(WIDGET, None)
            output.get("metadata", {}).pop("clmagic", None)  # This is a display id, which is new in each run.
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for lesson in map(Path, sys.argv[1:]):
        began = time.perf_counter()
        store(lesson)
        print(f"{lesson.name}: {time.perf_counter() - began:.1f} s, {lesson.stat().st_size // 1000} kB", flush=True)
