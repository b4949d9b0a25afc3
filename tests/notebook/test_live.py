"""Live pictures, in a real notebook kernel."""

import base64
import io
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
import pytest
from matplotlib.image import imread
from nbclient import NotebookClient

import clmagic
from clmagic.notebook.live import INTERVAL
from clmagic.plots.frames import Frames, sample

GREY = "picture = clmagic.show(u, cmap='gray', vmin=0, vmax=255)"
COUNT = "__kernel void count(__global const int *u, __global int *v) { v[get_global_id(0)] = u[get_global_id(0)] + 1; }"


def pixels(png):
    return imread(io.BytesIO(base64.b64decode(png) if isinstance(png, str) else png))


def grey(png):
    """Of the middle of a picture, from 0 to 255."""
    image = pixels(png)
    return pytest.approx(255 * image[len(image) // 2, image.shape[1] // 2, 0], abs=1.01)


@pytest.mark.parametrize("place", ["np.array", "clmagic.to_device"])
def test_a_loop_cannot_flood_and_the_last_update_is_shown_as_it_was(notebook, place):
    notebook.run(f"import time\nu = {place}(np.zeros((8, 8), 'f4'))")
    loop = "end = time.time() + 0.5\nwhile time.time() < end:\n    picture.update(u)\n"
    began = time.perf_counter()
    shown = notebook.run(f"{GREY}\n{loop}picture.update(u)\nu.fill(200)\npicture.update(u)\nu.fill(9)\npicture")
    assert not shown.error
    assert 2 <= len(shown.pictures) == len(shown.bundles) <= (time.perf_counter() - began) / INTERVAL + 2
    assert [grey(shown.pictures[0]), grey(shown.pictures[-1])] == [0, 200]
    assert [grey(each) for each in notebook.run("picture").pictures] == [200]


def test_the_last_frame_comes_though_no_cell_ends(notebook):
    notebook.run("import time\nu = np.zeros((8, 8))")
    cell = f"{GREY}\npicture.update(u + 1)\npicture.update(u + 99)\nwhile picture._waiting: time.sleep(0.05)"
    assert grey(notebook.run(cell).pictures[-1]) == 99


@pytest.mark.parametrize(
    ("cell", "kept"),
    [
        (f"{GREY}\nwhile True:\n    u[:] = 77\n    picture.update(u)", 77),
        (f"%%cl -g u.size -o v[u] -r 10**9 --swap u,v --show u --every 100\n{COUNT}", 0),
    ],
)
def test_stop_ends_it_and_keeps_the_picture(notebook, cell, kept):
    notebook.run("u = np.zeros((8, 8), 'i4')")
    request = notebook.start(cell)
    while "image/png" not in (message := notebook.client.get_iopub_msg(timeout=120))["content"].get("data", {}) or (
        message["msg_type"] != "update_display_data"
    ):
        pass
    notebook.manager.interrupt_kernel()
    assert notebook.collect(request).error.startswith("KeyboardInterrupt")
    assert notebook.value("u.min(), u.max()") == f"{kept} {kept}"


def test_a_saved_notebook_has_the_last_frame_and_passes_nbval(tmp_path):
    cells = [
        f"import clmagic, numpy as np\nu = np.zeros((8, 8))\n{GREY}\nfor n in range(151): picture.update(u + n)",
        f"earlier = picture\n{GREY}\npicture.update(u + 40)\npicture",
        "earlier.update(u + 1)\nearlier.update(u + 160)",
    ]
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(book, kernel_name="python3").execute()
    assert [[grey(output.data["image/png"]) for output in cell.outputs] for cell in book.cells] == [[160], [40], []]
    nbformat.write(book, tmp_path / "live.ipynb")
    rules = Path(clmagic.__file__).with_name("nbval.cfg")
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", f"--nbval-sanitize-with={rules}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout


def test_other_kinds_of_array_are_drawn(shell):
    values = np.full((4, 4), 90, "f4")
    shell.set(kinds=[values.tolist(), clmagic.ClArray(values), clmagic.ClArray(values, fast=True).to_pyopencl()])
    assert [grey(each) for each in shell.run(f"for u in kinds: {GREY}").pictures] == [90] * 3


@pytest.mark.filterwarnings("error")
def test_odd_values_and_changing_shapes_are_drawn():
    frames, spike = Frames("$x_1$ <b>", "viridis", None, None), np.zeros(1 << 20)
    spike[12345] = 1
    arrays = [
        *(np.full((3, 3), value) for value in (np.nan, np.inf, 0, 1e300, True, 1j, np.float16(-2))),
        *(np.ones(1), np.zeros((2000, 3)), np.full((4, 4, 3), 7.0), np.ones((4, 4, 4), "u1"), spike),
    ]
    drawn = [pixels(frames.draw(sample(each), each.shape, "")[0]) for each in arrays]
    is_blue = (drawn[-1][..., 2] - drawn[-1][..., 0] > 0.3) & (drawn[-1][..., 3] > 0.5)
    assert is_blue.any(axis=1).sum() > len(is_blue) / 3, "the spike is lost"


@pytest.mark.parametrize(
    ("x", "options", "words"),
    [
        (3.0, {}, r"not \(\)"),
        (np.zeros((2, 2, 2)), {}, "take a slice"),
        (np.zeros((0, 2)), {}, "with no 0"),
        (np.zeros(2, "f4,f4"), {}, "Pick a field"),
        ([1], {"cmap": "virdis"}, "Did you mean `viridis`"),
        ([1], {"vmin": 1, "vmax": 1}, "less than `vmax`"),
        ([1], {"vmin": np.nan}, "finite"),
    ],
)
def test_what_cannot_be_drawn_is_refused(x, options, words):
    with pytest.raises(clmagic.ClError, match=words):
        clmagic.show(x, **options)
