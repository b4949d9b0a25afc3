"""The course: its form, its exercises and their solutions. nbval runs the lessons themselves."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from support import Notebook

COURSE = Path(__file__).parents[2] / "notebooks"
LESSONS = sorted(COURSE.glob("[0-9]*.ipynb"))
each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)


def cells_of(lesson, kind="code"):
    return [cell for cell in nbformat.read(lesson, as_version=4).cells if cell.cell_type == kind]


def tagged(lesson, tag):
    return [cell.source for cell in cells_of(lesson) if tag in cell.metadata.get("tags", ())]


def solutions_of(lesson):
    page = (COURSE / "solutions" / f"{lesson.stem}.md").read_text(encoding="utf-8")
    return re.findall(r"^```\w*\n(.*?)\n```$", page, re.MULTILINE | re.DOTALL)


@each_lesson
def test_starters_fail_their_checks_and_solutions_pass(lesson):
    exercises = list(zip(tagged(lesson, "exercise"), solutions_of(lesson), tagged(lesson, "check"), strict=True))
    assert len(exercises) >= 2
    # On the default device, as a learner would be: a GPU where there is one.
    with Notebook(CLMAGIC_DEVICE=os.environ.get("CLMAGIC_DEVICE", "")) as notebook:
        moved = f"import os; os.chdir({str(COURSE)!r})"
        for cell in (moved, cells_of(lesson)[0].source):
            assert not notebook.run(cell).error
        for starter, solution, check in exercises:
            for answer, verdict in ((starter, "Not yet."), (solution, "Passed")):
                assert not notebook.run(answer).error, answer
                marked = notebook.run(check)
                assert not marked.error, answer
                assert marked.bundles[-1]["text/plain"].startswith(verdict), f"{answer}\n{marked.text}"


def copy_lessons(folder):
    return subprocess.run([sys.executable, "-m", "clmagic", "lessons", folder], capture_output=True, text=True)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_index_lists_every_lesson_in_order():
    rows = re.findall(
        r"^\| (\d+) \| \[.+?\]\((.+?)\)", (COURSE / "README.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert rows == [(str(number), lesson.name) for number, lesson in enumerate(LESSONS, 1)]


@each_lesson
def test_a_lesson_has_an_idea_a_picture_and_a_way_on(lesson):
    prose, number = [cell.source for cell in cells_of(lesson, "markdown")], LESSONS.index(lesson) + 1
    assert prose[0].startswith(f"# {number}. ")
    assert "**The idea:**" in prose[0]
    kinds = {kind for cell in cells_of(lesson) for output in cell.outputs for kind in output.get("data", ())}
    assert kinds & {"image/png", "image/jpeg"}
    for onward in (f"solutions/{lesson.stem}.md", *(later.name for later in LESSONS[number : number + 1])):
        assert f"]({onward})" in prose[-1]


@each_lesson
def test_a_lesson_is_stored_from_one_clean_run_with_nothing_exempt_from_nbval(lesson):
    cells = cells_of(lesson)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    for cell in cells:
        failed = any(output.output_type == "error" for output in cell.outputs)
        assert failed == ("raises-exception" in cell.metadata.get("tags", ())), cell.source
        assert set(cell.metadata) <= {"tags"}
    stored = re.sub(r"[\w+/]{200,}", "", lesson.read_text(encoding="utf-8"))  # less the pictures
    assert not re.findall(r"(?i)nbval[-_](?:skip|ignore)|/tmp/|/home/|/Users/|site-packages", stored)
    assert str(COURSE.parent) + "/" not in stored


def test_the_course_is_small():
    assert sum(lesson.stat().st_size for lesson in LESSONS) < 4_000_000


def test_a_copy_of_the_course_is_whole(tmp_path):
    folder = tmp_path / "term 1" / "élèves"
    assert copy_lessons(folder).returncode == 0
    copied = contents(folder)
    assert {Path("course.py"), Path("kernels/logistic.h"), *(Path(lesson.name) for lesson in LESSONS)} <= set(copied)
    for name, data in copied.items():
        assert data == (COURSE / name).read_bytes()
        assert not any(part.startswith(("_", ".")) for part in name.parts)
    pages = {folder / name: data.decode() for name, data in copied.items() if name.suffix == ".md"}
    pages |= {folder / each.name: "\n".join(cell.source for cell in cells_of(each, "markdown")) for each in LESSONS}
    for page, words in pages.items():
        for link in re.findall(r"\]\(([\w./]+)\)", re.sub(r"(?s)```.*?```|`.*?`", "", words)):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_copying_again_overwrites_nothing_and_fills_the_gaps(tmp_path):
    folder = tmp_path / "class"
    copy_lessons(folder)
    (folder / LESSONS[0].name).write_text("my answers")
    before = contents(folder)
    (folder / LESSONS[1].name).unlink()
    done = copy_lessons(folder)
    assert done.returncode == 0
    assert contents(folder) == before
    assert "Copied 1 file " in done.stdout
    assert f"Left {len(before) - 1} files alone" in done.stdout


def test_copying_does_not_write_through_a_dangling_link(tmp_path):
    (tmp_path / "README.md").symlink_to(tmp_path / "elsewhere")
    assert copy_lessons(tmp_path).returncode == 0
    assert not (tmp_path / "elsewhere").exists()


def test_copying_onto_a_file_is_refused_without_a_traceback(tmp_path):
    (tmp_path / "notes").write_text("mine")
    done = copy_lessons(tmp_path / "notes")
    assert done.returncode == 1
    assert done.stderr.startswith("Cannot copy the lessons")
    assert (tmp_path / "notes").read_text() == "mine"
