"""What was written against a release keeps working. Each JSON file here is one release, and never changes."""

import json
import os
import pickle
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from support import Shell, kernel

import clmagic
from released import record

COURSE = Path(__file__).parents[2] / "notebooks"
RELEASES = {path.stem: json.loads(path.read_text("utf-8")) for path in sorted(Path(__file__).parent.glob("*.json"))}
REMOVED = {"Run.sampled"}  # CHANGELOG.md has the upgrade step for each


def each(part):
    cases = [(name, key) for name, release in RELEASES.items() for key in release[part]]
    return pytest.mark.parametrize(("release", "name"), cases)


def assert_takes_the_same_calls(then, now, what):
    by_position = [[name for name, kind, _ in each if kind.startswith("POSITIONAL")] for each in (then, now)]
    assert by_position[1][: len(by_position[0])] == by_position[0], what
    assert [parameter for parameter in then if parameter not in now] == [], what
    added = [parameter for parameter in now if parameter not in then]
    assert all(default is not None or kind.startswith("VAR") for _, kind, default in added), what


@pytest.mark.parametrize("release", RELEASES)
def test_names_arguments_flags_and_settings_remain(release):
    then, now = RELEASES[release]["surface"], record.surface()
    assert set(then["names"]) <= set(now["names"])
    for name, parameters in then["functions"].items():
        assert_takes_the_same_calls(parameters, now["functions"][name], name)
    for name, members in then["classes"].items():
        for member, parameters in members.items():
            assert (member in now["classes"][name]) != (f"{name}.{member}" in REMOVED), f"{name}.{member}"
            if parameters is not None:
                assert_takes_the_same_calls(parameters, now["classes"][name][member], f"{name}.{member}")
    for spelling, (long, takes, repeats, is_text) in then["flags"].items():
        assert now["flags"][spelling] in ([long, takes, repeats, is_text], [long, takes, True, is_text])
    assert all(set(names) <= set(now["magics"][kind]) for kind, names in then["magics"].items())
    assert then["config"].items() <= now["config"].items()


def test_attributes_that_objects_set_for_themselves_remain():
    k = kernel("__global float *x", "x[i] = 1;")
    device = "cl platform name vendor driver kind compute_units memory max_allocation local_memory constant_memory"
    promised = [
        (clmagic.current(), "device devices context queue"),
        (clmagic.current().device, f"{device} max_group_size max_local_sizes has_double has_images unified_memory"),
        (clmagic.settings, "guard guard_limit zero_copy"),
        (k, "name params program"),
        (k.program, "kernels"),
        (k.over(1), "kernel"),
        (k.over(1)(np.zeros(1, np.float32)).spans[0], "kind name device start end nbytes"),
        (clmagic.BuildError(""), "log diagnostics"),
        (clmagic.KernelFault(""), "kernel argument index access diagnostics printed"),
        (clmagic.MismatchError(""), "actual expected mask"),
    ]
    assert [name for thing, names in promised for name in names.split() if not hasattr(thing, name)] == []


@each("pages")
def test_the_examples_of_a_page_still_run(release, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Shell() as shell:
        for cell in RELEASES[release]["pages"][name]:
            if cell["error"]:
                with pytest.raises(getattr(clmagic, cell["error"])):
                    shell.run(cell["source"])
            else:
                assert (cell["printed"] or "") in shell.run(cell["source"]).text, cell["source"]


@each("lessons")
@pytest.mark.pocl
def test_a_lesson_still_runs(release, name, tmp_path):
    """While a lesson's code is still in the course, nbval runs it, and holds it to the outputs stored there."""
    then, files = RELEASES[release]["lessons"][name], RELEASES[release]["files"]
    sources = [cell["source"] for cell in then]
    same_files = all((COURSE / f).is_file() and (COURSE / f).read_text("utf-8") == files[f] for f in files)
    path = COURSE / name
    if not (same_files and path.is_file() and [cell["source"] for cell in record.lesson(path)] == sources):
        (tmp_path / "kernels").mkdir()
        for file, words in files.items():
            (tmp_path / file).write_text(words, "utf-8")
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
        client = NotebookClient(notebook, allow_errors=True, resources={"metadata": {"path": str(tmp_path)}})
        nbformat.write(client.execute(env={**os.environ, "CLMAGIC_DEVICE": "cpu"}), path := tmp_path / name)
    assert record.lesson(path) == then


def test_pickled_arrays_of_the_first_release_load():
    array, image = pickle.loads((Path(__file__).parent / "3b752db.pickle").read_bytes())
    assert (array.get().tolist(), array.fast, array.per_item) == ([0, 1, 2], True, 1)
    assert (image.get().tolist(), image.normalized) == ([[7, 7]], True)


@pytest.fixture
def stored():
    """What `stored.py` pickled with the second release."""
    return pickle.loads((Path(__file__).parent / "1641c72" / "things.pickle").read_bytes())


def test_pickled_programs_of_the_second_release_run(stored):
    x, y = np.arange(4, dtype=np.int32), np.zeros(4, np.int32)
    stored["program"].kernels["advance"].over(4)(x, y, 5)
    assert y.tolist() == [5, 7, 9, 11]
    assert stored["loaded"](x).tolist() == [1000, 1001, 1004, 1009]
    assert stored["cell"](np.float32([1, 2])).tolist() == [106, 112]


def test_a_pickled_launch_of_the_second_release_keeps_its_options(stored):
    old, new = np.arange(4, dtype=np.int32), np.zeros(4, np.int32)
    run = stored["launch"](old, new)
    assert (run.label, run.local_size, run.repeat) == ("L", (2,), 3)
    assert old.tolist() == [((2 * value + 1) * 2 + 2) * 2 + 3 for value in range(4)]


def test_pickled_arrays_of_the_second_release_keep_their_flags_and_both_sides(stored):
    fast, apart, image, on_device = (stored[name] for name in ("fast", "apart", "image", "device"))
    assert (fast.get().tolist(), fast.dtype, fast.fast, fast.per_item) == ([0, 1, 2], np.int16, True, 1)
    assert (np.asarray(apart).tolist(), apart.copy_in, apart.copy_out) == ([0, 1, 2], False, False)
    apart.download()
    assert np.asarray(apart).tolist() == [11] * 3
    assert (image.get().tolist(), image.normalized) == ([[7, 7]], True)
    assert type(on_device) is clmagic.DeviceArray and (on_device + 1).get().tolist() == [[1, 3, 5], [7, 9, 11]]


def test_a_file_with_flags_of_the_second_release_loads():
    cube = clmagic.load(Path(__file__).parent / "1641c72" / "power.cl", exponent=3)
    assert cube(np.arange(3, dtype=np.int32)).tolist() == [1000, 1001, 1008]
