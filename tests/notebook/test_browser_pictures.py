"""Every kind of picture and control in JupyterLab: narrow, dark, reloaded, restarted, not trusted, and exported.

Each test leaves screenshots in its temporary folder, which `--basetemp` can name.
"""

import json
import re

import pytest
from browser import Lab
from playwright.sync_api import expect
from support import ADD, SETUP
from test_browser import browser, server  # noqa: F401

pytestmark = pytest.mark.timeout(900)

TURN = """__kernel void turn(__global const float *square, __global float *turned) {
    __local float tile[16][16];
    int u = get_local_id(0), v = get_local_id(1), left = get_group_id(0) * 16, top = get_group_id(1) * 16;
    tile[v][u] = square[(top + v) * 32 + left + u];
    barrier(CLK_LOCAL_MEM_FENCE);
    turned[(left + v) * 32 + top + u] = tile[u][v];
}"""
CELLS = {
    "setup": f"{SETUP}\na, b = np.ones((2, 1024), np.float32)\nsquare = a.reshape(32, 32)",
    "trace": f"%%cl -g 32,32 -l 16,16 -o turned --trace\n{TURN}",
    "explain": f"%%cl -g 32,32 -l 16,16 -o turned --explain turned[1,2]\n{TURN}",
    "roofline": f"%%cl -g a.size -o c --flops a.size --bytes 3 * a.nbytes --budget 0.02 --label {'long ' * 9}\n{ADD}",
    "tuning": f"%%cl -g a.size -l L -o c --tune L=16,48,64\n{ADD}",
    "timings": "%cl_timings",
    "error": "%%cl\n__kernel void k(__global float *x) {\n    x[0] = x[1] ** 2;\n}",
    "picker": "%cl_device",
    "live": "picture = clmagic.show(np.full(50, np.nan), title='all NaN')",
    "others": """cube = np.ones((8, 16, 16))
cube[1:-1, 1:-1, 1:-1] = 0
try:
    clmagic.expect(cube, 0)
except clmagic.MismatchError as error:
    display(clmagic.plot(error))
add(a, b)
swept = clmagic.sweep(add, [64, 1024], args=lambda n: (a[:n], b[:n]), baselines={"NumPy": np.add}, budget=0.01)
display(swept, clmagic.plot(swept), clmagic.plot(clmagic.history[-1]), clmagic.plot(add.bench(a, b, budget=0.01)))""",
}
SPILLS = """() => [...document.querySelectorAll('.jp-OutputArea-output')].filter(box => box.offsetParent)
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.outerHTML.slice(0, 300))"""


@pytest.fixture(scope="module")
def gallery(browser, server):  # noqa: F811
    lab = Lab(browser, server, "gallery.ipynb")
    lab.page.evaluate("jupyterapp.shell.collapseLeft()")
    return lab, {name: lab.run(source) for name, source in CELLS.items()}


def photograph(page, path):
    """Show the whole notebook 700 pixels wide, where nothing may be cut off."""
    page.set_viewport_size({"width": 700, "height": 6400})
    page.evaluate("document.querySelector('.jp-Cell').scrollIntoView()")
    page.wait_for_timeout(1000)
    page.screenshot(path=path)
    assert page.evaluate(SPILLS) == []
    page.set_viewport_size({"width": 1100, "height": 900})


def test_all_fit_a_narrow_window_in_both_themes(gallery, tmp_path):
    lab, outputs = gallery
    expect(outputs["trace"]).to_contain_text("hint Pad each row of tile")
    expect(outputs["others"].locator("img")).to_have_count(4)
    assert not re.search("[‹›]", "".join(output.inner_text() for output in outputs.values()))
    for theme in ("Dark", "Light"):
        lab.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        lab.wait_until_ready()
        photograph(lab.page, tmp_path / f"{theme}.png")


def test_the_stepper_follows_keys_and_buttons(gallery):
    explained = gallery[1]["explain"]
    expect(explained).to_contain_text("Work-item (2, 1), step 4 of 4")
    explained.get_by_text("Follow tile[2][1] to work-item (1, 2)").click()
    expect(explained).to_contain_text("Work-item (1, 2), step 2 of 4")
    explained.locator(".noUi-handle").first.press("ArrowLeft")
    expect(explained).to_contain_text("Work-item (1, 2), step 1 of 4")
    explained.get_by_text("Go back").click()
    expect(explained).to_contain_text("Work-item (2, 1), step 4 of 4")


def test_an_export_shows_no_raw_markup_and_keeps_every_picture(gallery, browser, server, tmp_path):  # noqa: F811
    lab, _ = gallery
    lab.save()
    address = f"{server['url']}nbconvert/html/gallery.ipynb?sanitize_html=true&token={server['token']}"
    page = browser.new_page()
    page.route("**/*", lambda route: route.abort())  # An export names scripts on the internet.
    page.set_content(lab.page.evaluate("async address => (await fetch(address)).text()", address))
    assert not re.search(r"</?(?!cell>)[a-z]+[ >]|[‹›]", "".join(page.locator(".jp-RenderedHTML").all_inner_texts()))
    assert page.locator(".jp-RenderedImage img").count() == lab.page.locator(".jp-RenderedImage img").count() > 8
    expect(page.locator(".clmagic-fold pre").first).to_be_visible()
    photograph(page, tmp_path / "export.png")
    page.close()


def test_a_notebook_that_is_not_trusted_has_no_dead_control(gallery, browser, server, tmp_path):  # noqa: F811
    lab, _ = gallery
    stored = lab.save()
    stored["metadata"]["from"] = "another machine"  # This spoils its signature.
    lab.path.with_name("untrusted.ipynb").write_text(json.dumps(stored))
    other = Lab(browser, server, "untrusted.ipynb", "Notebook")
    expect(other.page.locator(".jp-RenderedImage img")).to_have_count(lab.page.locator(".jp-RenderedImage img").count())
    expect(other.page.locator(".clmagic-fold pre").last).to_be_visible()
    expect(other.page.locator(".clmagic-fold [onclick], .jupyter-widgets:visible")).to_have_count(0)
    photograph(other.page, tmp_path / "untrusted.png")
    other.page.close()


def test_pictures_are_redrawn_after_a_reload_and_sliders_retire_after_a_restart(gallery, tmp_path):
    lab, outputs = gallery
    trace, live = outputs["trace"].locator("img"), outputs["live"].locator("img")
    for is_reloaded in (False, True):
        if is_reloaded:
            lab.reload()
        before = trace.get_attribute("src"), live.get_attribute("src")
        outputs["trace"].locator(".noUi-handle").last.press("ArrowRight")
        expect(outputs["trace"]).to_contain_text(f"{1 + is_reloaded} of 2")
        expect(trace).not_to_have_attribute("src", before[0])
        lab.run(f"picture.update(np.arange({50 + is_reloaded}))")
        expect(live).not_to_have_attribute("src", before[1])
    assert "phase 2 of 2" in json.dumps(lab.save()) and "phase 1 of 2" not in json.dumps(lab.save())
    lab.restart()
    expect(outputs["trace"].get_by_text("Out of date")).to_be_visible()
    expect(outputs["trace"].locator(".noUi-handle").last).to_be_hidden()
    expect(outputs["explain"].locator(".noUi-handle").first).to_be_hidden()
    expect(trace).to_be_visible()
    outputs["error"].get_by_text("Build log").click()
    expect(outputs["error"].locator(".clmagic-fold pre")).to_be_visible()
    photograph(lab.page, tmp_path / "restarted.png")
