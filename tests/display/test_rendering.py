"""What a cell shows, as HTML and as text."""

import html
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from nbconvert.filters import clean_html
from nbval.plugin import get_sanitize_patterns
from support import ADD, Output

import clmagic
from clmagic.display import blocks, code
from clmagic.display.document import bundle
from clmagic.guard.doctor import Check
from clmagic.notebook import logs

MARKUP = '<img src=x onerror="alert(1)"></div>&amp;'
WARNS = "__kernel void k(__global int *x) {\n    x[0] = 2.5;\n}"
SILENT = "__kernel void k(__global int *x) {\n    x[0] = 2;\n}"


class Rendered(HTMLParser):
    """The text that a browser would show, and the tags that it would make. They must be well nested."""

    def __init__(self, markup):
        super().__init__()
        self.text, self.tags, self._open = "", set(), []
        self.feed(markup)
        assert not self._open

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self._open += [tag]

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.text += data


def assert_stays_text(markup, words=MARKUP):
    page = Rendered(markup)
    assert words in page.text
    assert "img" not in page.tags
    assert Rendered(clean_html(markup)).text == page.text  # JupyterLab's export turns no tag into text.


def masked(output):
    """What nbval compares."""
    patterns = get_sanitize_patterns((Path(clmagic.__file__).parent / "nbval.cfg").read_text())
    forms = [each[kind] for each in output.bundles for kind in ("text/plain", "text/html") if kind in each]
    for pattern, replacement in patterns:
        forms = [re.sub(pattern, replacement, form) for form in forms]
    return forms


@pytest.fixture
def shell(shell):
    shell.run("a, b = np.ones((2, 1000), np.float32)")
    return shell


def test_a_good_cell_is_one_output_of_a_few_lines(shell, device):
    (output,) = shell.run(f"%%cl -g a.size -o c\n{ADD}").bundles
    head, *rows, times = output["text/plain"].split("\n")
    assert head == f"add built for ‹{device.label}, no warnings›"
    assert rows == ["  a  float32 (1000,)  → in", "  b  float32 (1000,)  → in", "  c  float32 (1000,)  ← out, new"]
    assert re.fullmatch(r"1,000 work-items: ‹.*kernel [\d.]+ [µm]?s.*wall [\d.]+ [µm]?s›", times)
    shown = Rendered(output["text/html"]).text
    assert device.label in shown
    assert not set("‹›`") & set(shown)


def test_copies_are_named_only_when_there_were_any(shell):
    cell = f"%%cl -g a.size -o c --guard always\n{ADD}"
    assert "nothing copied" in shell.run(cell).text
    clmagic.settings.zero_copy = False
    assert re.search(r"copy-in .* KiB\), kernel .*, copy-out .* \(3\.91 KiB\), guard ", shell.run(cell).text)


def test_each_kind_of_parameter_has_its_row(shell):
    shell.set(x=np.zeros((4, 8), np.int32), gain=0.5, shift=(1, 2))
    output = shell.run(
        "%%cl -g 8,4 -l 4,2 -a tile=local_size -r 3 --counter t\n"
        "__kernel void k(__global int *x, float gain, int2 shift, __local float *tile, int t) {}"
    )
    assert [re.split(" {2,}", row.strip()) for row in output.text.split("\n")[1:6]] == [
        ["x", "int32 (4, 8)", "↔ in and out"],
        ["gain", "float 0.5", "value"],
        ["shift", "int2 (1, 2)", "value"],
        ["tile", "8 × float, 32 bytes", "local"],
        ["t", "int 0 to 2", "step number"],
    ]
    assert "8 × 4 work-items in groups of 4 × 2, 3 steps: " in output.text


def test_a_build_without_a_range_shows_the_signatures(shell):
    output = shell.run(f"%%cl\n{ADD}")
    signature = "add(__global const float *a, __global const float *b, __global float *c)"
    assert signature in output.text
    assert signature in Rendered(output.html).text


def test_the_caret_stands_under_the_mistake_and_the_log_folds_away(shell):
    with pytest.raises(clmagic.BuildError):
        shell.run("%%cl\n__kernel void k(__global int *x) {\n\tx[0] = 1 < nowhere;\n}")
    excerpt = re.search(r"<pre.*?</pre>", shell.last.html, re.DOTALL)[0]
    line, caret = Rendered(excerpt).text.split("\n")
    assert line == "  3 |     x[0] = 1 < nowhere;"
    assert caret.index("^") == line.index("nowhere")
    assert "clmagic-fold" in shell.last.html


def test_a_message_is_shown_once_for_all_devices_that_gave_it(shell, cpus):
    clmagic.use(cpus)
    assert shell.run(f"%%cl\n{WARNS}").text.count("line 3: warning") == 1


def test_a_flood_of_warnings_is_cut(shell):
    output = shell.run("%%cl\n" + "".join(f"#warning number {n}\n" for n in range(50)) + SILENT)
    above_the_log, log = output.html.split("clmagic-fold")
    assert above_the_log.count(">warning<") == 20
    assert "and 30 more" in above_the_log
    assert "number 49" in log


def test_a_log_in_an_unknown_format_is_shown_whole():
    markup, words = logs.as_block([], {"device": f"E0020 {MARKUP}"})
    assert words == f"E0020 {MARKUP}"
    assert "clmagic-fold" not in markup
    assert_stays_text(markup)


@pytest.mark.parametrize("source", [f"#warning {MARKUP}\n{SILENT}", WARNS.replace(";", f"; // {MARKUP}")])
def test_source_and_messages_stay_text(shell, source):
    assert_stays_text(shell.run(f"%%cl\n{source}").html)


def test_file_names_stay_text(shell, tmp_path):
    path = tmp_path / "<img src=x>.cl"
    path.write_text(WARNS)
    shell.set(path=path)
    assert_stays_text(shell.run("%cl $path").html, path.name)


def test_expressions_stay_text(shell):
    expression = f"2 + 0 * len('{MARKUP}')"
    assert_stays_text(shell.run(f"%%cl -g a.size -o c --expect c={expression}\n{ADD}").html)


@pytest.mark.parametrize(
    "block",
    [
        blocks.heading(MARKUP),
        blocks.line(f"`{MARKUP}`"),
        blocks.varying(blocks.remark("note", MARKUP, MARKUP)),
        blocks.table([[MARKUP, MARKUP]]),
        blocks.table([[MARKUP], [MARKUP]], header=True),
        blocks.results_table([[MARKUP], [MARKUP]]),
        blocks.fold(MARKUP, blocks.verbatim(MARKUP)),
        blocks.status(MARKUP, MARKUP, MARKUP, blocks.hint(MARKUP)),
        blocks.figures(MARKUP, [MARKUP]),
        blocks.named_value(MARKUP, MARKUP),
        blocks.titled(MARKUP, code.scrolling(f"+{MARKUP}", is_diff=True)),
        code.excerpt(1, MARKUP, 0),
    ],
)
def test_every_block_keeps_text_as_text(block):
    assert_stays_text(bundle([block])["text/html"])


def test_brackets_show_only_where_nbval_needs_them(notebook):
    setup = (
        f"k = clmagic.build({SILENT!r}).kernels['k'].over(1); x = np.zeros(1, 'i4'); bench = k.bench(x, budget=0.01)"
    )
    things = "[k(x), clmagic.current(), clmagic.current().device, clmagic.ClArray(x), bench.with_transfers]"
    notebook.run(setup)
    one, other = (notebook.run(things) for _ in range(2))
    assert "‹" not in one.text + notebook.value("repr(bench)")
    assert one.text != other.text and masked(one) == masked(other)
    assert masked(notebook.run("bench"))[0] == "Benchmark of `k` VOLATILE"
    assert "\u2063" in notebook.run("clmagic.use('voodoo')").error
    assert "\u2063" in (printed := notebook.run("print(bench)").text) and "‹" not in printed
    with pytest.raises(clmagic.DeviceError) as caught:
        clmagic.use("voodoo")
    assert "\u2063" not in str(caught.value) + repr(caught.value)


def test_the_doctor_shows_each_problem_with_its_mend():
    checks = [Check("ok", "Variables", f"POCL_X={MARKUP}"), Check("problem", "Driver", "none", "Run:  a && b")]
    markup = bundle([blocks.checklist(checks)])["text/html"]
    assert_stays_text(markup)
    assert "Run:  a && b" in html.unescape(markup)


def test_masking_hides_devices_copies_and_the_guard(shell, cpus):
    cell = f"%%cl -g a.size -o c --plot --guard MODE\n{ADD}"
    first = shell.run(cell.replace("MODE", "always"))
    clmagic.use(cpus)
    clmagic.settings.zero_copy = False
    second = shell.run(cell.replace("MODE", "never"))
    assert first.text != second.text
    assert masked(first) == masked(second)


def test_masking_keeps_highlighted_code_and_drops_the_colours_that_pygments_chose():
    line = 'int n = 1; printf("<%d>", n); // one'
    assert masked(Output(bundles=[{"text/html": code.highlight(line)}])) == [html.escape(line)]


def test_masking_keeps_shapes_and_sizes(shell):
    first, second = (masked(shell.run(f"%%cl -g {n} -o c\n{ADD}")) for n in (1000, 500))
    assert all(one != other for one, other in zip(first, second, strict=True))


@pytest.mark.parametrize("flags", ["", "-g 1 -o x", "-q", "-q -g 1 -o x", "-q -g 0 -o x", "-g 1 -o misspelt"])
def test_masking_hides_a_warning_that_only_one_driver_gives(notebook, flags):
    warned = notebook.run(f"%%cl {flags}\n{WARNS.replace(';', '; // ‹a› ›')}")
    silent = notebook.run(f"%%cl {flags}\n{SILENT}")
    assert "line 3: warning" in warned.text
    assert masked(warned) == masked(silent)


def test_a_quiet_cell_shows_nothing(shell, notebook):
    assert not shell.run(f"%%cl -q\n{ADD}").bundles
    output = notebook.run(f"%%cl -q\n{ADD}")
    assert not output.error
    assert not output.text.strip()
    assert not Rendered(output.html).text


def test_a_progress_bar_comes_as_updates_and_leaves_nothing(notebook):
    output = notebook.run(
        "from clmagic.runtime.progress import Progress\n"
        f"with Progress({MARKUP!r}, 10, unit='step', delay=0) as progress:\n"
        "    progress.show(4)"
    )
    opened, bar, closed = output.bundles
    assert opened == closed == {}
    assert "4/10" in bar["text/plain"]
    assert_stays_text(bar["text/html"])
