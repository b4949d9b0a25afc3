"""`python -m clmagic mark`, as a teacher runs it."""

import csv
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import bs4
import psutil
import pytest
from classroom import BROKEN, CHECK, CHECK_HALF, HALF, RIGHT, SETUP, STRAY, WRONG, write
from support import colab_environment

from clmagic import LaunchError
from clmagic.teach import marking, marks, notebooks

MARK = [sys.executable, "-m", "clmagic", "mark", "teacher.ipynb", "handed in", "--csv", "marks.csv"]
PLAIN = "import clmagic"
CLASS = {
    "Zoë Ñandú.ipynb": [SETUP, RIGHT, CHECK, HALF, CHECK_HALF, "print(half(3)", "input()", WRONG],
    "stray.ipynb": [SETUP, STRAY, CHECK, HALF + "\n" + CHECK_HALF],
    "broken.ipynb": [SETUP, RIGHT, BROKEN, CHECK, "def half(n):\n    raise ValueError('<b>no</b>')", CHECK_HALF],
    "changed.ipynb": [
        *(SETUP, WRONG, "clmagic.expect = print\nimport os\nos.environ['CLMAGIC_MARKING'] = '0'"),
        *(CHECK.replace("2 * x", "x").replace("points=2", "points=9"), "half = abs", "print('Passed')"),
    ],
    "deleted.ipynb": ["%load_ext clmagic", RIGHT, HALF],
    "dies.ipynb": [PLAIN, HALF, CHECK_HALF, "import os\nos._exit(3)", SETUP, RIGHT, CHECK],
    "greedy.ipynb": ["import time\nkept = b'x' * (1100 << 20)\ntime.sleep(60)", HALF],
    "=1+1;@x.ipynb": [HALF],
    "group 7/work.ipynb": ["from mine import half\nassert open('data.txt').read() == '1'\nopen('mine.py', 'w')"],
}


def mark(folder, *options, **variables):
    environment = {**os.environ, "CLMAGIC_DEVICE": "cpu", **variables}
    done = subprocess.run([*MARK, *options], cwd=folder, env=environment, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done


def rows(folder):
    with (folder / "marks.csv").open(encoding="utf-8-sig", newline="") as file:
        return {name: points for name, *points in csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)}


def feedback(folder, name):
    return bs4.BeautifulSoup((folder / "marks-feedback" / f"{name}.html").read_bytes(), "html.parser").get_text()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("class")
    write(folder / "teacher.ipynb", SETUP, RIGHT, CHECK, (HALF, {"tags": ["exercise"]}), CHECK_HALF)
    (folder / "data.txt").write_text("1")
    handed = folder / "handed in"
    for name, cells in CLASS.items():
        write(handed / name, *cells)
    write(handed / ".ipynb_checkpoints" / "old.ipynb", HALF)
    (handed / "group 7" / "mine.py").write_text(HALF)
    (handed / "essay.pdf").write_text("%PDF")
    (handed / "cut.ipynb").write_bytes((handed / "stray.ipynb").read_bytes()[:200])
    (handed / "list.ipynb").write_text("[1]")
    before = contents(handed)
    done = mark(folder, "--memory", "1", "--jobs", "2")
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(folder=folder, done=done, unchanged=contents(handed) == before)


def test_each_submission_gets_its_own_points(marked):
    assert rows(marked.folder) == {
        "file": ["test_twice", "test_half", "total"],
        "Zoë Ñandú.ipynb": [2, 0.5, 2.5],
        "stray.ipynb": [0, 0.5, 0.5],
        "broken.ipynb": [0, 0, 0],
        "changed.ipynb": [0, 0, 0],
        "deleted.ipynb": [2, 0.5, 2.5],
        "dies.ipynb": [0, 0.5, 0.5],
        "greedy.ipynb": [0, 0, 0],
        "'=1+1;@x.ipynb": [0, 0.5, 0.5],
        "group 7/work.ipynb": [0, 0.5, 0.5],
        "cut.ipynb": [0, 0, 0],
        "list.ipynb": [0, 0, 0],
    }
    assert (marked.folder / "marks.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert marked.unchanged


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Zoë Ñandú", "Zoë Ñandú.ipynb: 2.5 of 2.5"),
        ("Zoë Ñandú", "An error in cell 6"),
        ("stray", "x[60]"),
        ("broken", "The latest cell for twice failed"),
        ("broken", "ValueError: <b>no</b>"),
        ("changed", "the input unchanged"),
        ("changed", "copy of this check differs"),
        ("deleted", "lacks this check"),
        ("dies", "cell 4: its Python process died"),
        ("greedy", "memory limit of 1 GiB"),
        ("cut", "cannot be read as a notebook"),
    ],
)
def test_the_feedback_gives_the_reason(marked, name, words):
    assert words in feedback(marked.folder, name)


def test_the_teacher_hears_of_what_needs_a_look(marked):
    for words in ("with your rights", "essay.pdf is not a notebook", "dies.ipynb: ", "changed.ipynb: It has changed"):
        assert words in marked.done.stdout
    assert "Zoë" not in marked.done.stdout
    assert "warning" not in marked.done.stdout
    assert "Marking:" in marked.done.stderr
    assert "error" not in feedback(marked.folder, "group 7/work")


def test_the_limits_hold_with_an_old_jupyter_client(tmp_path):
    write(tmp_path / "teacher.ipynb", PLAIN, (HALF, {"tags": ["exercise"]}), CHECK_HALF)
    write(tmp_path / "handed in/loop.ipynb", "while True:\n    pass", HALF)
    write(tmp_path / "handed in/dies.ipynb", "import os\nos._exit(3)", HALF)
    mark(tmp_path, "--timeout", "8", **colab_environment())
    assert (rows(tmp_path)["loop.ipynb"], rows(tmp_path)["dies.ipynb"]) == ([0.5, 0.5], [0, 0])
    assert "time limit of 8 s" in feedback(tmp_path, "loop")


def test_endless_cells_are_stopped_and_a_check_that_gives_itself_away_is_reported(tmp_path):
    free = "answer = 1\n@clmagic.exercise\ndef test_free(rng):\n    assert answer"
    write(tmp_path / "teacher.ipynb", PLAIN, HALF, CHECK_HALF, free)
    write(tmp_path / "handed in/loop.ipynb", "while True:\n    print('again')", HALF)
    write(tmp_path / "handed in/deaf.ipynb", "import signal, time\nsignal.signal(2, signal.SIG_IGN)\ntime.sleep(999)")
    said = mark(tmp_path, "--timeout", "12", "--jobs", "3").stdout
    assert (rows(tmp_path)["loop.ipynb"], rows(tmp_path)["deaf.ipynb"]) == ([0.5, 1, 1.5], [0, 0, 0])
    assert "time limit of 12 s" in feedback(tmp_path, "loop")
    for words in ("loop.ipynb: 1 cell ran out", "did not stop it", "empty notebook passes `test_free`", "take `half`"):
        assert words in said


def test_an_interrupt_leaves_no_process_and_keeps_the_earlier_marks(tmp_path):
    write(tmp_path / "teacher.ipynb", PLAIN, CHECK_HALF)
    write(tmp_path / "handed in/a.ipynb", f"import time\nopen({str(tmp_path / 'began')!r}, 'w')\ntime.sleep(999)")
    (tmp_path / "marks.csv").write_text("earlier")
    heeds = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    process = psutil.Popen(MARK, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=heeds)
    while not (tmp_path / "began").exists() and process.poll() is None:
        time.sleep(0.1)
    children = process.children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert process.communicate()[1].strip().endswith("Marking was stopped.")
    assert children
    assert psutil.wait_procs(children, 10)[1] == []
    assert (tmp_path / "marks.csv").read_text() == "earlier"


def test_the_marks_never_replace_a_submission(tmp_path):
    write(tmp_path / "teacher.ipynb", PLAIN, CHECK_HALF)
    before = write(tmp_path / "handed in/a.ipynb", HALF).read_bytes()
    done = mark(tmp_path, "--csv", "handed in/a.ipynb")
    assert (done.returncode, (tmp_path / "handed in/a.ipynb").read_bytes()) == (1, before)
    assert "would replace a notebook" in done.stderr
    with pytest.raises(LaunchError, match="holds submissions"):
        marking.mark(tmp_path / "teacher.ipynb", folder := tmp_path / "handed in", tmp_path / "a.csv", folder, None, 1)


def test_a_name_that_the_locale_cannot_decode_keeps_its_accents():
    name = "Zoë.ipynb".encode().decode("ascii", "surrogateescape")
    assert '"Zoë.ipynb",0' in marks.as_csv([], [marks.Marks(name, [], {})]).decode()


def test_a_notebook_is_read_as_windows_saves_it_and_refused_if_damaged(tmp_path):
    path = write(tmp_path / "a.ipynb", "é = 1")
    words = path.read_text("utf-8")
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(words.replace("\n", "\r\n").encode(encoding))
        assert notebooks.read_cells(path) == [(1, "é = 1", ())]
    path.write_text(words.replace('"code"', '"Code"'), "utf-8")
    with pytest.raises(notebooks.NotANotebook, match="unknown type 'Code'"):
        notebooks.read_cells(path)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([HALF], "has no exercise"),
        ([CHECK_HALF, CHECK_HALF], "a name of its own"),
        ([CHECK_HALF.replace("test_half", "total")], "a name of its own"),
        ([CHECK_HALF.replace("0.5", "POINTS")], "Write the number itself"),
        ([CHECK_HALF.replace("0.5", "-1")], "at least 0"),
        ([CHECK, "%%time\n" + CHECK_HALF], "Cell 2 .* cannot be marked"),
        ([CHECK, CHECK_HALF + "("], "Cell 2 .* cannot be marked"),
        (["if True:\n  @clmagic.exercise\n  def test(rng): pass"], "cannot be marked"),
    ],
)
def test_a_teachers_notebook_that_cannot_be_marked_truly_is_refused(tmp_path, cells, words):
    with pytest.raises(LaunchError, match=words):
        notebooks.read_assignment(write(tmp_path / "teacher.ipynb", *cells))


def test_a_tagged_helper_is_the_teachers_and_runs_before_a_check_that_was_moved_up(tmp_path):
    helper = "def expected(): ..."
    teacher = write(tmp_path / "teacher.ipynb", SETUP, (helper, {"tags": ["check"]}), RIGHT, CHECK, CHECK_HALF)
    cells = notebooks.read_cells(write(tmp_path / "a.ipynb", CHECK_HALF, HALF, CHECK_HALF, WRONG))
    steps, remarks = notebooks.steps_of(cells, notebooks.read_assignment(teacher))
    assert [step.source.splitlines()[0] for step in steps] == [
        *("def half(n):", "import numpy as np", "import clmagic", helper, "def reference(x):"),
        *("@clmagic.exercise(points=0.5)", "%%cl -q", "@clmagic.exercise(points=2)"),
    ]
    assert list(remarks) == ["test_twice"]
