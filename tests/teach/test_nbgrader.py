"""The real nbgrader, from `generate_assignment` to `autograde`."""

import os
import subprocess
import sys

import nbformat
from classroom import ANSWER, BROKEN, CHECK, RIGHT, SETUP, STRAY, WRONG, write
from nbgrader.api import Gradebook

CONFIG = """c = get_config()
c.ClearSolutions.code_stub = {"python": "// YOUR CODE HERE"}
c.Execute.timeout = 120
"""
SOLUTION = ANSWER.format("// BEGIN SOLUTION\n    if (i < n) y[i] = x[i] + x[i];\n    // END SOLUTION")


def role(name, **kinds):
    fields = {"grade": False, "solution": False, "locked": False, "task": False, "schema_version": 3, "grade_id": name}
    return {"nbgrader": fields | kinds}


def test_only_a_right_kernel_earns_points(tmp_path):
    def nbgrader(*words):
        programs = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # nbgrader runs `alembic`
        environment = {**os.environ, "CLMAGIC_DEVICE": "cpu", "PATH": programs}
        command = [sys.executable, "-m", "nbgrader", *words]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    (tmp_path / "nbgrader_config.py").write_text(CONFIG)
    answer, check = role("answer", solution=True), role("twice", grade=True, locked=True, points=2)
    write(tmp_path / "source/lab/one.ipynb", SETUP, (SOLUTION, answer), (CHECK, check))
    nbgrader("generate_assignment", "lab")
    answers = {"right": [RIGHT], "wrong": [WRONG], "stray": [STRAY], "broken": [RIGHT, BROKEN]}
    for student, cells in answers.items():
        notebook = nbformat.read(tmp_path / "release/lab/one.ipynb", 4)
        assert notebook.cells[1].source == ANSWER.format("// YOUR CODE HERE")
        notebook.cells[1].source = cells[0]
        notebook.cells[2:2] = map(nbformat.v4.new_code_cell, cells[1:])
        if student == "wrong":
            notebook.cells[-1].source = "pass"
        (folder := tmp_path / "submitted" / student / "lab").mkdir(parents=True)
        nbformat.write(notebook, folder / "one.ipynb")
    nbgrader("autograde", "lab")
    with Gradebook(f"sqlite:///{tmp_path / 'gradebook.db'}") as book:
        scores = {student: book.find_submission("lab", student).score for student in answers}
    assert scores == {"right": 2, "wrong": 0, "stray": 0, "broken": 0}
