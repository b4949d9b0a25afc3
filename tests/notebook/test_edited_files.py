"""Programs follow edits to their files in a notebook, and flags see the macros of `-D`."""

import pickle

import numpy as np
import pytest
from support import Notebook

import clmagic
from clmagic import LaunchError

FILL = (
    '//cl: -g 2 -o y -D A={}\n#include "b.h"\n__kernel void f(__global int *y) {{ y[get_global_id(0)] = A + B + {}; }}'
)
GROUPS = "__kernel void k(__global int *y) { y[get_global_id(0)] = 100 * L + get_local_size(0); }"


@pytest.fixture
def folder(notebook, tmp_path):
    (tmp_path / "f.cl").write_text(FILL.format(1, 100))
    (tmp_path / "b.h").write_text("#define B 10")
    notebook.run(f"import os, pickle\nos.chdir({str(tmp_path)!r})\nf = None\ndel f")
    return tmp_path


@pytest.mark.parametrize(
    "loading", ["f = clmagic.load('f.cl')\nk = f.kernels['f']", "%cl f.cl -q\nk = f", "%cl f.cl -g 2 -q\nk = f"]
)
def test_calls_launches_and_pickles_follow_the_file_its_header_and_its_flags(notebook, folder, loading):
    assert not notebook.run(f"{loading}\nlaunch, x = k.over(2), np.zeros(2, 'i4')\nos.chdir('..')").error
    uses = "pickle.loads(pickle.dumps(f))()[0], f()[0], [launch(x) for _ in range(3)] and x[0]"
    assert notebook.value(uses) == "111 111 111"
    (folder / "f.cl").write_text(FILL.format(1, 200))
    assert notebook.value(uses) == "211 211 211"
    (folder / "b.h").write_text("#define B 20")
    assert notebook.value(f"launch(x) and x[0], {uses}") == "221 221 221 221"
    (folder / "f.cl").write_text(FILL.format(2, 200).replace("-o y", "-o y[3]"))
    assert notebook.value(f"{uses}, f().size") == "222 222 222 3"


@pytest.mark.parametrize(
    ("edited", "words"),
    [
        (FILL.format(1, "nothing"), "BuildError"),
        (FILL.format("1 --quite", 5), "There is no flag"),
        (FILL.format(1, 5).replace("-o y", "-o z"), "`-o` names `z`"),
        (FILL.format(1, 5).replace("void f", "void g"), "no longer has a kernel `f`"),
        (FILL.format(1, 5).replace("//cl:", "// cl:"), "would be ignored"),
    ],
    ids=["source", "flag", "output", "renamed", "spaced"],
)
def test_a_file_that_is_spoilt_fails_each_call_until_it_is_mended(notebook, folder, edited, words):
    notebook.run("%cl f.cl")
    (folder / "f.cl").write_text(edited)
    assert all(words in notebook.run("f()").error for _ in range(2))
    (folder / "f.cl").write_text(FILL.format(1, 100))
    assert notebook.value("f()[0]") == "111"


@pytest.mark.parametrize("name", ["f.cl", "b.h"])
def test_a_deleted_file_is_announced(notebook, folder, name):
    notebook.run("%cl f.cl")
    (folder / name).unlink()
    said = notebook.value("f()[0]")
    assert f"{name} no longer exists" in said
    assert said.endswith("111")


@pytest.mark.parametrize("include", ['#include "b.h"', '#define H "b.h"\n#include H'])
def test_a_cell_follows_its_header_on_disk(notebook, folder, include):
    notebook.run(f"%%cl -g 1 -o y\n{include}\n__kernel void f(__global int *y) {{ *y = B; }}")
    for value in (20, 30):
        (folder / "b.h").write_text(f"#define B {value}")
        assert notebook.value("f()[0]") == str(value)


def test_the_launch_that_a_search_chose_follows_its_file(notebook, folder):
    (folder / "k.cl").write_text(GROUPS)
    search = "clmagic.tune(Path('k.cl'), {'L': [3]}, global_size=4, local=2, args=[x], budget=0.1)"
    assert not notebook.run(
        f"from pathlib import Path\nx = np.zeros(4, 'i4')\nlaunch = (best := {search}).launch"
    ).error
    (folder / "k.cl").write_text(GROUPS.replace("100", "1000"))
    assert notebook.value("best.launch(x) and x[0], launch(x) and x[0]") == "3002 3002"


def test_values_of_the_flags_stay_as_they_were_at_the_load(notebook, folder):
    (folder / "f.cl").write_text(FILL.format("$a", 100).replace("-g 2", "-g n"))
    notebook.run("a, n = 3, 2\n%cl f.cl\na = n = 9")
    (folder / "f.cl").write_text(FILL.format("$a --label new", 200).replace("-g 2", "-g n"))
    assert notebook.value("f()") == "[213 213]"


def test_two_versions_of_one_file_do_not_become_one_in_silence(notebook, folder):
    notebook.run("old = clmagic.load('f.cl')")
    (folder / "f.cl").write_text(FILL.format(1, 200))
    assert notebook.value("clmagic.load('f.cl')()[0]") == "211"
    assert "has changed since it was loaded" in notebook.value("old()[0]")


def test_a_notebook_without_the_extension_follows_too(folder, monkeypatch):
    monkeypatch.setattr("support.SETUP", "import clmagic")
    with Notebook() as plain:
        assert plain.value(f"(f := clmagic.load({str(folder / 'f.cl')!r}))()[0]") == "111"
        (folder / "b.h").write_text("#define B 20")
        assert plain.value("f()[0]") == "121"


def test_a_script_keeps_what_it_loaded(folder):
    f = clmagic.load(folder / "f.cl")
    (folder / "f.cl").write_text(FILL.format(2, 200))
    assert f()[0] == 111


@pytest.mark.parametrize("value", ["8", "8u", "0x8", "{2 * 4}"])
def test_flags_of_a_file_see_its_macros(tmp_path, value):
    (path := tmp_path / "k.cl").write_text(f"//cl: -D L={value}\n//cl: -g 2 * L -l L -o y\n{GROUPS}")
    k = clmagic.load(path)
    assert k().tolist() == pickle.loads(pickle.dumps(k))().tolist() == [808] * 16
    with pytest.raises(LaunchError, match="was compiled with `L` as 8"):
        k(L=4)


def test_flags_of_a_cell_see_its_macros_and_follow_a_files(notebook, folder):
    notebook.run("L = 4")
    assert "`L` is 8, from `-D`" in notebook.run(f"%%cl -D L=8 -g 16 -l L -o y\n{GROUPS}").text
    assert notebook.value("y[0], k()[0], L") == "808 808 4"
    assert not notebook.run(f"%%cl -q -D L={{2 * L}} -g 16 -l L -o y\n{GROUPS}").text.strip()
    assert notebook.value("y[0]") == "804"
    (folder / "k.cl").write_text(f"//cl: -D L=8 -g 16 -l L -o y\n{GROUPS}")
    notebook.run("del L\n%cl k.cl")
    (folder / "k.cl").write_text(f"//cl: -D L=2 -g 16 -l L -o y\n{GROUPS}")
    assert notebook.value("k()[0]") == "202"


def test_a_search_sees_the_macros(shell):
    shell.run(f"%%cl -q -D L=8 -g 16 -l L -o y[W] --tune W=16,16+0 --budget 0.1\n{GROUPS}")
    assert np.array_equal(shell["y"], [808] * 16)


def test_flags_below_a_comment_count_and_flags_with_a_space_are_refused(shell):
    shell.run(f"%%cl -D L=1\n// //cl: -g 9\n//cl: -g 2 -o y\n{GROUPS}")
    assert shell["y"].size == 2
    for cell in (f"%%cl\n// cl: -g 2\n{GROUPS}", f"// cl: -g 2\n%%cl\n{GROUPS}"):
        with pytest.raises(LaunchError, match="would be ignored"):
            shell.run(cell)
