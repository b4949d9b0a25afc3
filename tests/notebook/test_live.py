"""Live pictures, in a real notebook kernel."""

import base64
import io
import re
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from nbclient import NotebookClient
from stopping import Stop

import clmagic
from clmagic.notebook.live import INTERVAL
from clmagic.plots import shrinking, style
from clmagic.plots.frames import Frames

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


def stopped(notebook, cell):
    """Press Stop once the cell has redrawn its picture. The Output has every frame from that one on."""
    request = notebook.start(cell)
    while True:
        message = notebook.client.get_iopub_msg(timeout=120)
        if message["msg_type"] == "update_display_data" and "image/png" in message["content"]["data"]:
            break
    notebook.manager.interrupt_kernel()
    shown = notebook.collect(request)
    shown.bundles.insert(0, message["content"]["data"])
    assert shown.error.startswith("KeyboardInterrupt")
    return shown


@pytest.mark.parametrize("place", ["np.array", "clmagic.to_device"])
def test_stop_under_show_keeps_the_state_in_the_picture_and_says_which_step(notebook, place):
    notebook.run(f"u = {place}(np.zeros((8, 8), 'i4'))\nv = None")
    total = 0
    for _ in range(2):
        shown = stopped(notebook, f"%%cl -g u.size -o v[u] -r 10**9 --swap u,v --show u --every 7\n{COUNT}")
        steps = re.search(r"Stopped after ([\d,]+) of 1,000,000,000 steps", shown.traceback)[1]
        total += int(steps.replace(",", ""))
        assert notebook.value("int(u.min()), int(u.max()), int(v.max())") == f"{total} {total} {total - 1}"
        expected = Frames("u", "viridis", None, None).draw(np.zeros((8, 8)), f"after {steps} of 1,000,000,000 steps")
        assert np.array_equal(pixels(shown.pictures[-1])[:30, :480], pixels(expected[0])[:30, :480]), "the caption"


@pytest.mark.parametrize("place", [np.array, clmagic.to_device, clmagic.ClArray])
def test_stop_at_any_point_of_the_steps_leaves_the_arrays_as_they_were_last_shown(device, place):
    count, seen = clmagic.build(COUNT).kernels["count"], []

    def steps():
        count.over(4, repeat=9, swap="u,v", every=3, show=lambda: seen.append(np.asarray(u)[0].item()))(u, v)

    u, v = place(np.zeros(4, "i4")), place(np.zeros(4, "i4"))
    steps()
    places = Stop(steps).places
    for at in range(0, places, places // 40):
        seen[:] = [np.asarray(u)[0].item()]
        Stop(steps, at)
        assert np.asarray(u).tolist() == [seen[-1]] * 4


@pytest.mark.parametrize("place", ["np.array", "clmagic.to_device"])
def test_stop_in_a_loop_never_loses_the_last_frame(notebook, place):
    notebook.run(f"u = {place}(np.zeros((8, 8), 'i4'))\ncount = clmagic.build({COUNT!r}).kernels['count'].over(64)")
    loop = "while True:\n    count(u, u)\n    u %= 250\n    picture.update(u)\n    shown = (shown + 1) % 250"
    for _ in range(6):
        last = grey(stopped(notebook, f"u.fill(0)\nshown = 0\n{GREY}\n{loop}").pictures[-1])
        shown = int(notebook.value("shown"))
        assert last in (shown, (shown + 1) % 250)


@pytest.mark.parametrize("is_due", [True, False])
@pytest.mark.parametrize("place", [np.array, clmagic.to_device])
def test_stop_at_any_point_of_an_update_keeps_the_frame_before_or_its_own(shell, monkeypatch, place, is_due):
    monkeypatch.setattr("clmagic.notebook.live.INTERVAL", 1000)
    shell.set(u=np.zeros((8, 8)))
    shell.run(GREY)
    picture, drawn = shell["picture"], []
    monkeypatch.setattr(picture._frames, "draw", lambda values, _: drawn.append(values[0, 0]) or (b"", {}))

    def update(at):
        picture.update(place(np.ones((2, 2), "f4")))
        picture._due, two = 0 if is_due else picture._due, place(np.full((2, 2), 2, "f4"))
        drawn.clear()
        stop = Stop(lambda: picture.update(two), at)
        shell.run("pass")
        return stop

    update(-1)
    places = update(-1).places
    for at in range(0, places, 1 + places // 100):
        stop = update(at)
        assert stop.error or not stop.stack
        assert drawn[-1] == 2 or (at < 25 and drawn[-1] == 1), stop.stack


@pytest.mark.parametrize(
    "dropping", ["type('Doomed', (), {'__del__': stop})()", "weakref.finalize(set(), stop)"], ids=["del", "finalize"]
)
def test_no_finalizer_swallows_stop(notebook, dropping):
    notebook.run("import signal, time, weakref\nstop = lambda *_: signal.raise_signal(signal.SIGINT)")
    assert notebook.run(f"{dropping}\nfor _ in range(3000): time.sleep(0.01)").error.startswith("KeyboardInterrupt")


def red_pixels(image):
    return np.argwhere(np.abs(image[..., :3] - to_rgb(style.WRONG)).max(axis=2) < 0.02)


@pytest.mark.parametrize("shape", [(2001, 1999), (500, 700), (1500, 900, 3), (3, 50_000), (300_000,), (900,)])
def test_one_nan_or_infinity_anywhere_in_a_large_array_is_drawn_in_red(shape):
    rng, frames = np.random.default_rng(0), Frames("", "gray", None, None)
    values = np.full(shape, 0.5, "f4")
    assert not len(red_pixels(pixels(frames.draw(values, "")[0])))
    places = [0, values.size - 1, *rng.integers(values.size, size=4)]
    for place, odd in zip(places, [np.nan, np.inf, -np.inf] * 2, strict=True):
        values.flat[place] = odd
        assert len(red_pixels(pixels(frames.draw(values, "")[0]))) >= 25
        values.flat[place] = 0.5


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_a_lone_value_survives_shrinking_even_within_the_range_of_the_rest(dtype):
    slope = np.add.outer(np.arange(2000), np.arange(3000)).astype(dtype)
    for lone in (-7, 4001, 30_000):
        values = slope.copy()
        values[1001, 503] = lone
        assert shrinking.image(values, 400, 600)[200, 100] == lone
    noise = np.random.default_rng(0).random((2000, 3000))
    assert shrinking.image(noise, 400, 600).std() == pytest.approx(noise.std(), rel=0.02)


def test_a_dropped_update_keeps_its_one_nan(notebook):
    notebook.run("u = np.zeros((2000, 2000), 'f4')")
    shown = notebook.run(f"{GREY}\nu[1001, 503] = np.nan\npicture.update(u)\nu.fill(0)")
    assert [len(red_pixels(pixels(each))) >= 25 for each in shown.pictures] == [False, True]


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
    drawn = [pixels(frames.draw(each, "")[0]) for each in arrays]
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
