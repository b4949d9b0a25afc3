"""The device picker's widget, and its text form."""

import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from support import Notebook, kernel

import clmagic
from clmagic import text
from clmagic.notebook.picker import picker
from clmagic.runtime import selection

WIDGET = "application/vnd.jupyter.widget-view+json"


def choose(*devices):
    """Set the widget's value as a click in the browser does."""
    picker().choice.set_state({"index": [clmagic.devices().index(device) for device in devices]})


def test_it_offers_every_device_and_shows_the_limits_of_the_chosen(cpus):
    labels = [label for label, _ in picker().choice.options]
    assert [label.partition(" (" + d.kind)[0] for label, d in zip(labels, clmagic.devices(), strict=True)] == [
        f"{index}: {device.name}" for index, device in enumerate(clmagic.devices())
    ]
    device, shown = cpus[0], picker().details.value
    for fact in (device.kind, text.count(device.compute_units, "compute unit"), f"{device.max_group_size} work-items"):
        assert fact in shown
    for nbytes in (device.memory, device.max_allocation, device.local_memory):
        assert text.size(nbytes) in shown


def test_a_click_moves_kernels_that_are_already_built(cpus):
    double, x = kernel("__global int *x", "x[i] *= 2;"), np.arange(8, dtype=np.int32)
    assert double.over(8)(x).device == cpus[0]
    choose(cpus[1])
    assert double.over(8)(x).device == cpus[1]
    assert x.tolist() == list(range(0, 32, 4))
    assert cpus[1].label in picker().details.value


def test_choosing_several_splits_launches(cpus):
    choose(*cpus)
    x = clmagic.ClArray(np.zeros(1024, np.int32), per_item=1)
    assert kernel("__global int *x", "x[i] = i;").over(1024)(x).devices == cpus
    assert "split between these" in picker().details.value


def test_choosing_none_keeps_the_device(cpus):
    choose(cpus[1])
    choose()
    assert clmagic.current().devices == [cpus[1]]
    assert picker().choice.value == (clmagic.devices().index(cpus[1]),)


def test_it_follows_the_magic_and_the_api(shell, cpus):
    first, second = (clmagic.devices().index(device) for device in cpus)
    widget = picker().choice
    assert cpus[1].label in shell.run(f"%cl_device {second}").text
    assert widget.value == (second,)
    clmagic.use(cpus)
    assert widget.value == (first, second)


def test_a_closed_picker_is_replaced(cpus):
    closed = picker()
    closed.box.close()
    assert picker() is not closed
    choose(cpus[1])
    assert clmagic.current().device == cpus[1]


@pytest.mark.parametrize("line", ["%cl_device", "%cl_device --list"])
def test_the_text_form_marks_the_device_in_use(shell, cpus, line):
    clmagic.use(cpus[1])
    output = shell.run(line)
    assert re.findall(r"^ +(\d+)\* ", output.text, re.MULTILINE) == [str(clmagic.devices().index(cpus[1]))]
    assert all(device.name in output.text for device in clmagic.devices())
    assert WIDGET not in output.bundles[0]


def test_a_notebook_gets_one_widget_with_a_table_for_exports():
    with Notebook() as notebook:
        (first,), (second,) = (notebook.run("%cl_device").bundles for _ in range(2))
        name = notebook.value("clmagic.current().device.name")
    assert first[WIDGET] == second[WIDGET]
    assert name in first["text/html"]
    assert name in first["text/plain"]


def test_the_stored_form_follows_the_choice():
    with Notebook(POCL_DEVICES="pthread basic", CLMAGIC_DEVICE="pthread") as notebook:
        (shown,) = notebook.run("%cl_device").bundles
        (updated,) = notebook.run("clmagic.use('basic');").bundles
    assert updated[WIDGET] == shown[WIDGET]
    assert [re.search(r"\d\* +([a-z]+)", each["text/plain"])[1] for each in (shown, updated)] == ["pthread", "basic"]


def test_an_error_in_a_click_shows_in_the_picker(cpus):
    picker()
    selection.listeners.append(lambda: clmagic.use("<none>"))
    try:
        choose(cpus[1])
    finally:
        selection.listeners.pop()
    assert "No device matches" in picker().details.value and "<none>" not in picker().details.value


@pytest.mark.parametrize("body", ["x[i] = 1;", "x[7 - i] = 1;"])
def test_a_launch_that_cannot_be_split_says_how_to_choose_one(cpus, body):
    choose(*cpus)
    with pytest.raises(clmagic.LaunchError, match="click one in the picker, or use `%cl_device 0`"):
        kernel("__global int *x", body).over(8)(np.zeros(8, np.int32))


@pytest.mark.parametrize("lesson", ["02_devices_and_build_logs", "13_mandelbrot"])
def test_the_lessons_that_suggest_the_picker_work_with_two_devices_picked(lesson):
    course = Path(__file__).parents[2] / "notebooks"
    with Notebook(POCL_DEVICES="pthread basic") as notebook:
        notebook.run(f"%cd {course}\n%cl_device pthread,basic")
        for cell in nbformat.read(course / f"{lesson}.ipynb", 4).cells:
            if cell.cell_type == "code":
                output = notebook.run(cell.source)
                assert bool(output.error) == ("raises-exception" in cell.metadata.get("tags", ())), output.error
                assert "split" not in output.text, output.text
