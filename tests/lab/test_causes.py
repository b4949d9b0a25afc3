"""A failed `--expect` or exercise looks for its cause, in a real notebook."""

import re

import pytest
from mistakes import MISTAKES, RIGHT, SETUP
from support import Notebook

import clmagic
from clmagic.display import markers


@pytest.fixture(scope="module", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def lab(request):
    if request.param == "gpu" and not clmagic.devices("gpu"):
        pytest.skip("needs a GPU")
    with Notebook(**{"CLMAGIC_DEVICE": "gpu"} if request.param == "gpu" else {}) as running:
        # On a loaded machine, the search must not run out of time.
        assert not running.run(f"{SETUP}import clmagic.lab.causes as causes; causes.SECONDS = 100").error
        yield running


@pytest.mark.parametrize("name", MISTAKES)
def test_a_planted_mistake_gets_its_cause_in_five_lines(lab, name):
    mistake = MISTAKES[name]
    error = markers.plain(lab.run(mistake.cell).error)
    if error or not mistake.is_undefined:
        assert error.startswith("MismatchError")
        assert re.search(mistake.cause, "\n".join(error.splitlines()[:5])), error
        assert "race" in mistake.cause or not re.search(r"\brace\b", error), error


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_draws_no_remark_under_the_checker(lab, name):
    shown = lab.run(RIGHT[name].replace(" -q", " -q --check", 1))
    assert not shown.error and "warning" not in shown.text, shown.text


def test_the_explanation_is_kept_and_the_search_changes_no_array(lab):
    lab.run("u = np.arange(8, dtype='f4')")
    cell = "%%cl -g 8 --expect u=u+1\n__kernel void k(__global float *u) { u[get_global_id(0)] += 2; }"
    for turn in (1, 2):
        shown = lab.run(cell)
        assert f"`u[0]` = {2 * turn} was written by work-item 0" in shown.error and len(shown.pictures) == 1
        assert lab.value("u[7], clmagic.history[-1].explanation.inputs") == f"{7.0 + 2 * turn} {{'u': [0]}}"
    assert lab.value("__import__('sys').last_value.explanation.value") == "4.0"


def test_a_search_that_runs_out_of_time_leaves_the_mismatch(lab):
    lab.run("causes.SECONDS = 0.0")
    error = lab.run(MISTAKES["the wrong operator"].cell.replace("int i", "int  i")).error
    lab.run("causes.SECONDS = 100")
    assert "differs in 100 of 100 elements" in error and "ended at its limit" in error
    assert not lab.run(RIGHT["saxpy"]).error


def test_an_exercise_names_the_case_and_the_cause(lab):
    lab.run(MISTAKES["a loop that starts at 1"].cell.replace(" --expect sums=M.sum(1)", ""))
    shown = lab.run("""@clmagic.exercise
def sums_rows(rng):
    M, sums = rng.random((20, 20), 'f4'), np.zeros(20, 'f4')
    rows.over(20)(M, sums)
    clmagic.expect(sums, M.sum(1))""")
    said = markers.plain(shown.text + shown.error)
    assert "No work-item read `M[:, 0]`" in said and "`rows` over 20, with `M` of shape (20, 20)" in said
