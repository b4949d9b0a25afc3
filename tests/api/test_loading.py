"""Leaving the notebook: files with flags, and pickles."""

import concurrent.futures
import multiprocessing
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import ADD

import clmagic
from clmagic import BindingError, BuildError, LaunchError
from clmagic.api import pickling

X = np.arange(8, dtype=np.float32)
FLAGS = "//cl: -g a.size -o c\n"


@pytest.fixture
def file(tmp_path):
    def write(flags=FLAGS, source=ADD, encoding="utf-8", newline=None):
        (tmp_path / "add.cl").write_text(flags + source, encoding, newline=newline)
        return tmp_path / "add.cl"

    return write


@pytest.fixture
def on_pocl(monkeypatch):
    """For other processes."""
    monkeypatch.setenv("CLMAGIC_DEVICE", "cpu")
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", None, raising=False)  # IPython's `reset` deletes it


def test_a_plain_module_is_tested_under_pytest_without_ipython(file, tmp_path, on_pocl):
    file()
    (tmp_path / "adding.py").write_text(
        "from pathlib import Path\nimport clmagic\nadd = clmagic.load(Path(__file__).with_name('add.cl'))"
    )
    (tmp_path / "test_adding.py").write_text(
        "import sys\nimport numpy as np\nfrom adding import add\n"
        "def test_add():\n"
        "    x = np.arange(8, dtype='f4')\n"
        "    assert add(x, x)[3] == 6\n"
        "    assert not {'IPython', 'matplotlib', 'ipywidgets'} & set(sys.modules)\n"
    )
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert "1 passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (FLAGS, {"encoding": "utf-8-sig", "newline": "\r\n"}),
        (FLAGS, {"encoding": "utf-16"}),
        ("/* Licence,\n * in Zürich */\n\n// Adds.\n  //cl: -g len(a)  # one each\n\n//cl:-o c[np.shape(a)]\n", {}),
        ("//cl: -g a.size -o c -q --bench --expect c=nowhere -n prog\n", {}),
    ],
)
def test_flags_are_read_as_people_save_them(file, flags, options):
    program = clmagic.load(str(file(flags, **options)))
    assert program(X, b=X).tolist() == program.kernels["add"](X, X).tolist() == (2 * X).tolist()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("%%cl -g a.size\n", "write `//cl:`"),
        ("//cl: g a.size\n", "add.cl: 'g a.size' is not a flag"),
        ("//cl: --globl a.size\n", "add.cl: There is no flag"),
        ("//cl: -o c\n", "`-o` would do nothing"),
        ("//cl: -g 8 --tune T=1,2\n", "does not search"),
        ("//cl: -g 8 -D N=$n\n", "`n` is not defined"),
        ("//cl: -g 8 -o d\n", "add.cl: `-o` names `d`"),
    ],
)
def test_wrong_flags_are_refused_at_once(file, flags, words):
    with pytest.raises((LaunchError, BindingError), match=words):
        clmagic.load(file(flags))


def test_other_names_come_from_load_or_from_the_call(file):
    path = file("//cl: -g n -o c\n")
    with pytest.raises(BindingError, match=r"use `n`\. Give it by name"):
        clmagic.load(path)(X, X)
    assert clmagic.load(path)(X, X, n=8).size == clmagic.load(path, n=8)(X, X).size == 8
    with pytest.raises(LaunchError, match="given `m`, which no flag"):
        clmagic.load(path, m=8)
    with pytest.raises(BuildError, match=r"clmagic\.build"):
        clmagic.load(ADD)


def test_folders_are_relative_to_the_file_and_a_pickle_needs_neither(file, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "add.h").write_text(ADD)
    path = file(f"//cl: -I lib\n{FLAGS}", '#include "add.h"')
    data = pickle.dumps(clmagic.load(path))
    path.unlink(), (tmp_path / "lib" / "add.h").unlink()
    assert pickle.loads(data)(X, X)[3] == 6


def test_the_line_magic_reads_a_files_flags(file, shell):
    shell.set(path=file(), a=X, b=X)
    shell.run("%cl $path")
    assert "c" not in shell
    assert shell["add"](X[:4], X[:4]).tolist() == [0, 2, 4, 6]
    shell.run("%cl $path -g 4")
    assert shell["c"].tolist() == [0, 2, 4, 6]


@pytest.fixture
def things(shell):
    """A cell's Program, Kernel and Launch. The flags use a module, a variable and a header cell."""
    shell.set(a=X, b=X, extra=2)
    shell.run(f"%%cl --header adder -q\n{ADD}")
    shell.run('%%cl -n prog -g np.size(a) -o c[a.size+extra]\n#include "adder"')
    return shell["prog"], shell["add"], shell["add"].over(8, local=8, repeat=2, swap="a,c", label="twice")


def use(program, kernel, launch):
    a = X.copy()
    label = launch(a, X, np.zeros(8, "f4")).label
    return program(X, X).tolist(), kernel(X, X, extra=0).tolist(), a.tolist(), label, kernel.program is program


USED = [*2 * X, 0, 0], [*2 * X], [*3 * X], "twice", True


def test_a_pickle_is_a_snapshot_that_builds_nothing_until_it_is_used(things, shell):
    data = pickle.dumps(things)
    shell.run("%%cl --header adder -q\nnonsense")
    copies = pickle.loads(data)
    assert not pickle.loads(pickle.dumps(copies))[0].build.described
    assert use(*copies) == USED


def test_another_format_is_refused(things, monkeypatch):
    monkeypatch.setattr(pickling, "FORMAT", 2)
    pickles = [pickle.dumps(thing) for thing in things]
    monkeypatch.undo()
    for data in pickles:
        with pytest.raises(BuildError, match=r"format 2.*format 1"):
            pickle.loads(data)


def test_they_run_in_a_spawned_process(things, on_pocl):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(use, *things).result() == USED
        assert pool.submit(things[1], X, X).result().tolist() == USED[0]
        with pytest.raises(clmagic.KernelFault, match=r"`b\[4\]`") as fault:
            pool.submit(things[1], X, X[:4]).result()
        assert fault.value.index == 4


def test_they_run_on_a_dask_cluster(things, on_pocl):
    from distributed import Client, LocalCluster

    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        results = client.gather(client.map(things[1], [X * k for k in range(4)], b=X))
        assert [each[1] for each in results] == [1, 2, 3, 4]
        assert client.submit(things[0], X, X).result().tolist() == USED[0]
        assert client.submit(lambda launch: launch(X + 0, X, X * 0).label, things[2]).result() == "twice"
