"""Marking, in a class that is small enough for CI to mark under Wine too."""

import csv
import os
import subprocess
import sys

from classroom import CHECK, RIGHT, SETUP, write

RACY = RIGHT.replace("if (i < n)", "y[0] = i; if (i < n)")


def test_marks_and_feedback_with_odd_names_and_a_table_that_is_open(tmp_path):
    folder = tmp_path / "année 1"
    write(folder / "teacher.ipynb", SETUP, RIGHT, CHECK)
    write(folder / "handed in/Zoë 名.ipynb", SETUP, RIGHT, CHECK)
    write(folder / "handed in/racy.ipynb", SETUP, RACY, CHECK)
    (table := folder / "marks.csv").write_text("earlier")
    command = [sys.executable, "-m", "clmagic", "mark", "teacher.ipynb", "handed in", "--csv", table, "--timeout=200"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "CLMAGIC_DEVICE": "cpu"}
    options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
    if sys.platform == "win32":
        import _winapi

        handle = _winapi.CreateFile(str(table), _winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, 0, 0)  # as Excel has
        done = subprocess.run(command, **options)
        _winapi.CloseHandle(handle)
        assert done.returncode == 1 and "Close it" in done.stderr and table.read_text() == "earlier"
    done = subprocess.run(command, **options)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    rows = list(csv.reader(table.read_text("utf-8-sig").splitlines()))
    assert sorted(rows[1:]) == [["Zoë 名.ipynb", "2", "2"], ["racy.ipynb", "0", "0"]]
    assert "race on" in (folder / "marks-feedback/racy.html").read_text("utf-8")
