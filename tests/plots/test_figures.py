"""The timeline, the shares and the map of mismatches, and the look that all figures share."""

import base64
import io
import re

import matplotlib.style
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from matplotlib.text import Text
from support import ADD, Notebook, kernel

import clmagic
from clmagic import text
from clmagic.execute.run import Span
from clmagic.plots import shares, style, timeline
from clmagic.plots.frames import Frames


def launch(**options):
    x = clmagic.ClArray(np.ones(1 << 16, np.float32), per_item=1)
    return kernel("__global float *x", "x[i] *= 2;").over(x.size, **options)(x)


def words(figure):
    figure.canvas.draw()
    return [found.get_text() for found in figure.findobj(Text) if found.get_text()]


def pixels(figure):
    return imread(io.BytesIO(figure._repr_png_()[0]))


def mismatch(wrong):
    with pytest.raises(clmagic.MismatchError) as caught:
        clmagic.expect(wrong.astype(np.int8), 0)
    return clmagic.plot(caught.value)


def test_the_timeline_draws_the_runs_times_in_the_unit_that_it_names():
    clmagic.settings.zero_copy = False
    run = launch()
    figure = clmagic.plot(run)
    axes = figure.axes[0]
    scale = {"s": 1, "ms": 1e-3, "µs": 1e-6}[re.match(r"time \((\w+)\)", axes.get_xlabel())[1]]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["copy-in", "kernel", "copy-out"]
    drawn = [sum(np.ptp(path.vertices[:, 0]) for path in bars.get_paths()) * scale for bars in axes.collections]
    assert drawn == pytest.approx([run.copy_in, run.kernel, run.copy_out], rel=1e-3)
    assert f"{text.seconds(run.copy_in)}, 256 KiB" in words(figure)


def test_a_pipeline_has_a_bar_for_each_chunk():
    clmagic.settings.zero_copy = False
    _, kernels, copies_out = clmagic.plot(launch(pipeline=4)).axes[0].collections
    assert len(kernels.get_paths()) == len(copies_out.get_paths()) == 4


def test_a_split_launch_has_a_lane_for_each_device_and_none_for_copies_not_made(cpus):
    x = clmagic.ClArray(np.ones(1 << 16, np.float32), per_item=1, fast=True)
    lanes = (
        clmagic.plot(kernel("__global float *x", "x[i] *= 2;").over(x.size, device=cpus)(x)).axes[0].get_yticklabels()
    )
    assert [lane.get_text()[-10:] for lane in lanes] == [f"{device.label[-2:]}: kernel" for device in cpus]


def test_only_waits_that_dwarf_the_work_are_cut_out():
    def spans(*stretches):
        return [Span("kernel", "k", 0, start, end, 0) for start, end in stretches]

    assert timeline.close_up(spans((5, 6), (106, 108), (109, 110))) == (spans((0, 1), (1, 3), (4, 5)), [(1, 100)])
    assert timeline.close_up(spans((0, 10), (1, 2), (12, 13))) == (spans((0, 10), (1, 2), (12, 13)), [])


def test_an_empty_launch_can_be_drawn():
    assert "did not run" in words(clmagic.plot(kernel("", "").over(0)()))


def test_the_shares_are_those_of_the_runs(cpus):
    runs = [launch(device=cpus) for _ in range(3)]
    left, right = shares.draw(runs).axes
    for device, line in zip(cpus, left.lines, strict=True):
        assert list(line.get_ydata()) == pytest.approx([100 * run.shares[device] for run in runs])
    assert "%" in left.get_ylabel()
    assert re.fullmatch(r"time \([µm]?s\)", right.get_ylabel())


def test_one_wrong_element_in_millions_shows():
    wrong = np.zeros(3_000_000, bool)
    wrong[2_999_999] = True
    image = pixels(mismatch(wrong))
    _, columns = np.nonzero(np.isclose(image[..., :3], to_rgb(style.WRONG), atol=0.02).all(axis=-1))
    assert columns.size
    assert columns.min() > 0.9 * image.shape[1]


def test_a_wrong_top_row_is_drawn_at_the_top():
    wrong = np.zeros((300, 200, 3), bool)
    wrong[0, :, 1] = True
    axes = mismatch(wrong).axes[0]
    cells = axes.images[0].get_array()
    assert cells[0].all()
    assert not cells[1:].any()
    assert axes.yaxis_inverted()


@pytest.mark.parametrize("shape", [(2,), (1, 9), (9, 1), (2, 2), (5000, 6), (6, 5000), (7, 8, 9), (2, 3, 8, 9)])
def test_a_map_can_be_drawn_for_any_shape(shape):
    wrong = np.zeros(shape, bool)
    wrong.flat[-1] = True
    figure = mismatch(wrong)
    figure.canvas.draw()
    assert figure.axes[0].images[0].get_array().sum() == 1


@pytest.mark.parametrize("label", [r"$\broken{$", "_hidden <b> & 50%", "long " * 100])
def test_labels_stay_text_and_inside_the_figure(label):
    figure = clmagic.plot(launch(label=label))
    figure.canvas.draw()
    (title,) = (found for found in figure.findobj(Text) if label[:5] in found.get_text().replace(r"\$", "$"))
    assert title.get_window_extent().x1 <= figure.bbox.x1


@pytest.mark.parametrize("look", ["default", "dark_background", "ggplot"])
def test_the_background_is_clear_and_the_text_reads_on_white_and_on_black(look):
    with matplotlib.style.context(look):
        figure = clmagic.plot(launch())
        assert (pixels(figure)[..., 3] == 0).mean() > 0.5
    for found in figure.findobj(Text):
        assert not found.get_text() or 0.4 < np.mean(to_rgb(found.get_color())) < 0.6


def test_figures_leave_pyplot_alone_and_look_the_same_once_it_is_in_use():
    cell = f"%%cl -g 8 -o c --plot\n{ADD}"
    with Notebook() as notebook:
        notebook.run("import sys\na = b = np.ones(8, np.float32)")
        (before,) = notebook.run(cell).pictures
        assert notebook.value("'matplotlib.pyplot' in sys.modules") == "False"
        notebook.run("import matplotlib.pyplot as plt\nplt.plot([1, 2])")
        notebook.run("settings = dict(plt.rcParams)")
        (after,) = notebook.run(cell).pictures
        mine = "mine = plt.figure()\nclmagic.plot(clmagic.history[-1])\nassert plt.get_fignums() == [mine.number]"
        assert not notebook.run(mine).error
        assert notebook.value("settings == dict(plt.rcParams)") == "True"
    assert imread(io.BytesIO(base64.b64decode(before))).shape == imread(io.BytesIO(base64.b64decode(after))).shape


def test_a_volume_is_drawn_plane_by_plane_and_scattered_errors_are_not_solid_red():
    faces = np.ones((8, 16, 16), bool)
    faces[1:-1, 1:-1, 1:-1] = False
    figure = mismatch(faces)
    assert {"plane 0", "planes 1 to 6", "plane 7"} <= set(words(figure))
    assert [axes.images[0].get_array().sum() for axes in figure.axes] == [256, 60, 256]
    scattered = np.random.default_rng(0).random((1200, 1200)) < 0.05
    scattered[:10] = True
    cells = mismatch(scattered).axes[0].images[0].get_array()
    assert (cells[0] == 1).all() and (cells[1:] < 1).all()


def test_a_label_that_outgrows_the_figure_is_not_cut_off():
    figure = style.picture("wide", 1, 2)
    style.dress(figure.add_subplot(), title="W" * 60)
    assert pixels(figure).shape[1] == pytest.approx(2 * figure._repr_png_()[1]["width"], abs=2)
    assert pixels(figure).shape[1] >= 2 * figure.axes[0].get_tightbbox().x1 - 2 > 4 * figure.bbox.x1


def test_a_curve_of_nothing_but_nan_is_red():
    image = imread(io.BytesIO(Frames("", "viridis", None, None).draw(np.full(50, np.nan), "")[0]))
    assert np.isclose(image[..., :3], to_rgb(style.WRONG), atol=0.02).all(axis=-1).any(axis=0).sum() >= 50


def test_all_rates_have_one_unit():
    rates = [text.rate(each, "B") for each in (0, 4.2e6, 9.1e7, 5e9, 3e12)]
    assert rates == ["0.00 GB/s", "0.00420 GB/s", "0.0910 GB/s", "5.00 GB/s", "3000 GB/s"]
