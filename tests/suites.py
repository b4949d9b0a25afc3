"""Divides the tests into a quick suite, which needs only what `uv run` installs, and the rest, which CI runs too.

With no path, pytest runs the quick suite on all cores. `--suite rest` runs the others. A path runs all there.
"""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# Together these files take about five minutes on two cores, with cold caches.
QUICK = [
    "notebooks/01_*",
    "notebooks/03_*",
    "notebooks/05_*",
    "tests/test_array.py",
    "tests/test_images.py",
    "tests/api/test_function.py",
    "tests/api/test_launch.py",
    "tests/arithmetic/test_device_array.py",
    "tests/binding/test_notes.py",
    "tests/binding/test_structs.py",
    "tests/compiler/test_build.py",
    "tests/compiler/test_hints.py",
    "tests/display/*",
    "tests/execute/test_loops.py",
    "tests/execute/test_repeats.py",
    "tests/guard/test_faults.py",
    "tests/guard/test_undo.py",
    "tests/instruments/test_line_counter.py",
    "tests/instruments/races/test_races.py",
    "tests/instruments/trace/test_verdicts.py",
    "tests/lab/test_expect.py",
    "tests/lab/test_inspect.py",
    "tests/language/test_facts.py",
    "tests/language/test_parsing.py",
    "tests/language/test_warnings.py",
    "tests/memory/*",
    "tests/notebook/test_cell.py",
    "tests/notebook/test_grammar.py",
    "tests/notebook/test_extension.py",
    "tests/teach/test_exercises.py",
    "tests/tuning/test_trial.py",
]

NEEDS = "a browser, Intel's CPU runtime, PoCL 7, rusticl, Wine, Oclgrind, EGL, Dask, nbgrader or Colab's releases"


def is_quick(path):
    return any(fnmatchcase(path.relative_to(ROOT).as_posix(), pattern) for pattern in QUICK)


def pytest_addoption(parser):
    parser.addoption("--suite", choices=("quick", "rest", "all"), help="By default quick, or all if paths are given.")


def suite_of(config):
    return config.getoption("suite") or ("all" if config.args_source is config.ArgsSource.ARGS else "quick")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Use all cores for a whole suite. A file's tests stay together, since a lesson's cells must run in order."""
    is_whole = config.args_source is not config.ArgsSource.ARGS and not hasattr(config, "workerinput")
    if is_whole and config.getoption("numprocesses", 0) is None and not config.getoption("usepdb"):
        config.option.numprocesses, config.option.dist = "auto", "loadfile"


def pytest_ignore_collect(collection_path, config):
    """The quick suite does not import the other files, since some need packages that only CI installs."""
    is_test = re.fullmatch(r"test_\w+\.py", collection_path.name)
    return (is_test and suite_of(config) == "quick" and not is_quick(collection_path)) or None


def pytest_collection_modifyitems(config, items):
    if (suite := suite_of(config)) != "all":
        left = [item for item in items if is_quick(item.path) != (suite == "quick")]
        items[:] = [item for item in items if is_quick(item.path) == (suite == "quick")]
        config.hook.pytest_deselected(items=left)


def pytest_terminal_summary(terminalreporter, config):
    if suite_of(config) != "quick":
        return
    folders = {}
    for path in sorted([*ROOT.glob("tests/**/test_*.py"), *ROOT.glob("notebooks/*.ipynb")]):
        if not is_quick(path):
            folders.setdefault(path.parent.relative_to(ROOT).as_posix(), []).append(path.stem.removeprefix("test_"))
    terminalreporter.section("left to CI")
    for folder, names in folders.items():
        terminalreporter.line(f"{folder}: {', '.join(names)}")
    terminalreporter.line(f"These are slow, or need {NEEDS}.")
    terminalreporter.line(
        "`.ci/run` installs those on Debian, and runs everything. `uv run pytest PATH` runs one file."
    )
