"""The course: its form, its exercises and their solutions. nbval runs the lessons themselves."""

import os
import re
from pathlib import Path

import nbformat
import pytest
from support import Notebook

COURSE = Path(__file__).parents[1] / "notebooks"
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
        seeded = f"import os; os.chdir({str(COURSE)!r}); import course; course.rng = np.random.default_rng(0)"
        for cell in (seeded, cells_of(lesson)[0].source):
            assert not notebook.run(cell).error
        for starter, solution, check in exercises:
            for answer, verdict in ((starter, "Not yet."), (solution, "Passed")):
                assert not notebook.run(answer).error, answer
                marked = notebook.run(check)
                assert not marked.error, answer
                assert marked.bundles[-1]["text/plain"].startswith(verdict), f"{answer}\n{marked.text}"
