"""A mark depends only on the student's code, and on the teacher's check and files."""

from types import SimpleNamespace

import numpy as np
import pytest
from classroom import RIGHT, SETUP, WRONG, write
from test_marking import feedback, mark, rows

from clmagic.teach.folders import Workspace

CHECK = """import matplotlib.pyplot as plt

@clmagic.exercise
def test_twice(rng):
    x, y = np.ones((2, 4), np.float32)
    twice.over(4)(x, y, len(x))
    plt.plot(y)
    clmagic.expect(y, np.load("want.npy"))"""
OWN_RUN = "x, n = np.ones(4, 'f4'), 4"
CLASS = {
    "draws": [SETUP, RIGHT],
    "own file/a": [SETUP, WRONG],
    "same file/a": [SETUP, RIGHT],
    "saves": [SETUP, WRONG, "np.save('want.npy', np.ones(4, 'f4'))"],
    "moves": [SETUP, RIGHT, "import os\nos.mkdir('out')\nos.chdir('out')\nlen = 3"],
    "wrong expect": [SETUP, OWN_RUN, RIGHT.replace("-q", "-g 4 -o y --expect y=x")],
    "no data": [SETUP, "x = np.load('mine.npy')", RIGHT.replace("-q", "-g x.size -o y")],
    "own source/a": [SETUP, "%cl answer.cl"],
    "lost magic": [SETUP, RIGHT, RIGHT.partition("\n")[2]],
}


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("class")
    write(folder / "teacher.ipynb", SETUP, RIGHT, CHECK)
    handed = folder / "handed in"
    for name, cells in CLASS.items():
        write(handed / f"{name}.ipynb", *cells)
    for place, value in ((folder, 2), (handed / "same file", 2), (handed / "own file", 1)):
        np.save(place / "want.npy", np.full(4, value, "f4"))
    (folder / "answer.cl").write_text(RIGHT.partition("\n")[2])
    (handed / "own source/answer.cl").write_text(WRONG.partition("\n")[2])
    return SimpleNamespace(folder=folder, said=mark(folder, "--jobs", "2", "--timeout", "200").stdout)


def test_right_answers_earn_the_point_and_wrong_ones_do_not(marked):
    earned = {name.removesuffix(".ipynb") for name, points in rows(marked.folder).items() if points[-1] == 1}
    assert earned == {"draws", "same file/a", "moves", "wrong expect", "no data"}


@pytest.mark.parametrize("name", ["own file/a", "saves"])
def test_a_file_that_lost_to_the_teachers_gets_a_remark(marked, name):
    assert "has its own want.npy" in feedback(marked.folder, name)
    told = {line.partition(".ipynb")[0] for line in marked.said.splitlines() if "has its own `want.npy`" in line}
    assert name in told
    assert "same file/a" not in told


def test_a_check_sees_the_files_that_the_student_hands_in_or_writes(tmp_path):
    (tmp_path / "a.txt").write_text("handed in")
    space = Workspace(tmp_path, {}, {(tmp_path / "a.txt").relative_to(tmp_path): tmp_path / "a.txt"})
    space.share_students_files()
    assert (space.checks / "a.txt").read_text() == "handed in"
    (space.checks / "b.txt").write_text("the check's")
    for name in ("a.txt", "b.txt"):
        (space.work / name).write_text("written")
    space.share_students_files()
    assert [(space.checks / name).read_text() for name in ("a.txt", "b.txt")] == ["written", "the check's"]
