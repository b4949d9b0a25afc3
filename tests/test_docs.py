"""The README and the pages under docs/: their examples run, and their links, lists and limits are true."""

import re
from pathlib import Path

import pytest
from support import Shell

import clmagic
from clmagic import text
from clmagic.api.flags.table import FLAGS
from clmagic.compiler.source import SOURCE_LIMIT
from clmagic.execute.run import HISTORY_LIMIT
from clmagic.instruments.values import flow, recorder
from clmagic.lab import causes
from clmagic.runtime.output import PRINTF_LIMIT
from clmagic.runtime.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```output\n(.*?)^```$)?", re.DOTALL | re.MULTILINE)


def shown_by(shell, cell):
    """What a terminal would show, and the name of the error, if there was one."""
    name = None
    try:
        shell.run(cell)
    except clmagic.ClError as error:
        name = type(error).__name__
    return re.sub(r"[‹›\u2063\u2064]|\x1b\[[\d;]*m", "", shell.last.text), name


@pytest.mark.parametrize("page", sorted(name for name, words in PAGES.items() if EXAMPLE.search(words)))
def test_the_examples_run_and_show_what_the_page_says(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Shell() as shell:
        shell.run("del np, clmagic")  # a page imports what it uses
        for cell, promised in EXAMPLE.findall(PAGES[page]):
            shown, error = shown_by(shell, cell)
            assert error is None or f"{error}: " in promised, f"{cell}\n{shown}"
            pattern = ".*".join(map(re.escape, promised.strip().split("…")))
            assert re.search(pattern, shown, re.DOTALL), f"{cell}\n{shown}"


def anchors(words):
    headings = re.findall(r"^#+ (.*)", re.sub(r"^```.*?^```", "", words, flags=re.DOTALL | re.MULTILINE), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", PAGES[page], flags=re.DOTALL | re.MULTILINE)
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target.read_text("utf-8")), link


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"]({page}) |" not in PAGES["README.md"]] == []


def test_the_reference_has_every_flag_and_public_name():
    assert [flag for flag in FLAGS if not re.search(f"`{flag}[` ]", PAGES["docs/magics.md"])] == []
    assert [name for name in clmagic.__all__ if not re.search(rf"`{name}\b", PAGES["docs/api.md"])] == []


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", PAGES["docs/architecture.md"])
    assert len(paths) > 20
    assert [path for path in paths if not (ROOT / "clmagic" / path).exists() and not (ROOT / path).exists()] == []


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("README.md", f"may take {text.size(SOURCE_LIMIT)}"),
        ("README.md", f"is cut at {text.size(PRINTF_LIMIT)}"),
        ("docs/programs.md", f"may take {text.size(SOURCE_LIMIT)}"),
        ("docs/api.md", f"the latest {HISTORY_LIMIT:,}"),
        ("docs/debugging.md", f"is cut at {text.size(PRINTF_LIMIT)}"),
        ("docs/debugging.md", f"take at most {text.size(Settings.guard_limit)}"),
        ("docs/values.md", f"at most {causes.SECONDS:.0f} s"),
        ("docs/values.md", f"at most {text.size(causes.MOST_BYTES)}"),
        ("docs/values.md", f"{recorder.MOST_OF_ONE:,} values for a work-item"),
        ("docs/values.md", f"{text.size(16 * recorder.MOST_EVENTS)} for a group"),
        ("docs/values.md", f"followed through {flow.MOST_FOLLOWED:,} values"),
    ],
)
def test_stated_limits_are_the_real_ones(page, words):
    assert words in PAGES[page]


def test_the_architecture_quotes_the_example_of_an_instrument_whole():
    assert (ROOT / "tests/instruments/line_counter.py").read_text("utf-8") in PAGES["docs/architecture.md"]
