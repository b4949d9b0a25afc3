"""`--explain` in a cell, and the stepper that it shows."""

import re

import pytest

from clmagic.display import markers

SUM = """
__kernel void halve(__global const float *x, __global float *sums) {
    __local float t[8];
    int l = get_local_id(0);
    t[l] = x[get_global_id(0)];
    for (int s = 4; s > 0; s /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l < s) t[l] += t[l + s];
    }
    if (l == 0) sums[get_group_id(0)] = t[0];
}"""
FLAGS = "%%cl -g 16 -l 8 -o sums[2] --explain "


@pytest.fixture(autouse=True)
def data(notebook):
    notebook.run("x = np.arange(16, dtype='f4'); from clmagic.notebook import stepper")


def pane(notebook):
    return " ".join(re.sub("<style.*?</style>|<[^>]*>", "", notebook.value("it.view.value"), flags=re.S).split())


def test_an_element_is_explained_in_words_a_picture_and_a_stepper(notebook):
    for shift, total in ((0, 92), (1, 100)):
        notebook.run(f"x += {shift}")
        shown = notebook.run(f"{FLAGS}sums[1]{SUM}")
        assert f"`sums[1]` = {total} was written by work-item 8, on line 10. It came from `x[8:16]`." in shown.text
        assert len(shown.pictures) == 1
        assert any("application/vnd.jupyter.widget-view+json" in bundle for bundle in shown.bundles)
        assert notebook.value("sums[1], clmagic.history[-1].explanation.values('s')") == f"{total}.0 [4, 2, 1, 0]"
    shown = notebook.run("halve.replay(x).work_item(3)")
    assert "Work-item 3 wrote to none of the arrays" in shown.text


def test_the_stepper_follows_a_value_to_the_work_item_that_stored_it(notebook):
    notebook.run(f"{FLAGS}sums[1]{SUM}")
    notebook.run("it = stepper._steppers[-1]")
    assert "Work-item 8," in pane(notebook) and "set sums[1] = 92" in pane(notebook)
    notebook.run("it.links[0].click()")
    assert "read t[1] = 48; set t[0] = 92" in pane(notebook)
    assert notebook.value("it.links[0].description") == "Follow t[1] to work-item 9"
    notebook.run("it.links[0].click()")
    assert "Work-item 9," in pane(notebook) and "set t[1] = 48" in pane(notebook)
    notebook.run("it.back.click(); it.step.value = 1; it.earlier.click()")
    assert "Work-item 8, step 1 of" in pane(notebook)


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ("sum[1]", "no array `sum`. Its arrays are `x`, `sums`"),
        ("sums[2]", "no element [2]"),
        ("sums[0,0]", "has the shape (2,)"),
        ("16", "no work-item 16"),
        ("1,1", "from 0 to 15"),
        ("sums[0.5]", "0.5"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(notebook, asked, words):
    notebook.run("sums = 'mine'")
    error = markers.plain(notebook.run(f"{FLAGS}{asked}{SUM}").error)
    assert error.startswith("LaunchError") and words in error
    assert notebook.value("sums") == "mine"


def test_a_kernel_that_only_the_driver_can_read_is_refused(notebook):
    body = '__kernel void k(__global float *x) { __asm__(""); x[0] = 9; }'
    error = notebook.run(f"%%cl -g 1 --explain x[0]\n{body}").error
    assert error.startswith("LaunchError") and "only the driver" in error and notebook.value("x[0]") == "0.0"
