"""clmagic as others get it: installed into a clean environment, far from the checkout and from system drivers."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from jupyterlab_server.config import get_federated_extensions

import clmagic

ROOT = Path(__file__).parents[1]
EDITOR = "share/jupyter/labextensions/clmagic"
FIRST_LESSON = "01_first_kernel.ipynb"
# Plain IPython runs the lesson, so that the environment holds nothing but what clmagic declares.
LEARNER = """
import json, pathlib, sys
import clmagic, numpy
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for cell in json.loads(pathlib.Path(sys.argv[1]).read_bytes())["cells"]:
    if cell["cell_type"] == "code":
        shell.run_cell("".join(cell["source"])).raise_error()
a, b, c = (shell.user_ns[name] for name in "abc")
print(json.dumps({
    "package": clmagic.__file__,
    "platforms": [device.platform for device in clmagic.devices()],
    "kernels": [run.name for run in clmagic.history],
    "right": bool(numpy.allclose(c, numpy.hypot(a, b))),
}))
"""


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A new git repository of the working tree, so that changes are tested before they are committed."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), (*author, "commit", "-m", "Copy the working tree")):
        run("git", *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built by way of the source distribution, after the litter that running a lesson leaves."""
    project = shutil.copytree(repository, tmp_path_factory.mktemp("build") / "project")
    for litter in (f".ipynb_checkpoints/{FIRST_LESSON}", "__pycache__/course.pyc"):
        (project / "notebooks" / litter).parent.mkdir()
        (project / "notebooks" / litter).touch()
    run(sys.executable, "-m", "build", cwd=project)
    return next((project / "dist").glob("*.whl"))


def test_the_wheel_holds_the_package_the_course_and_the_editor_and_nothing_else(repository, wheel):
    def files(folder, prefix):
        found = (path for path in (repository / folder).rglob("*") if path.is_file())
        return {f"{prefix}/{path.relative_to(repository / folder).as_posix()}" for path in found}

    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    metadata = {name for name in names if ".dist-info/" in name}
    course = files("notebooks", "clmagic/course") - {"clmagic/course/_store.py"}
    editor = files("labextension", f"clmagic-{clmagic.__version__}.data/data/{EDITOR}")
    assert names - metadata == files("clmagic", "clmagic") | course | editor
    assert any(name.endswith("/LICENSE") for name in metadata)


def assert_has_the_editor(environment):
    found = get_federated_extensions([str((environment / EDITOR).parent)])["clmagic"]
    assert found["version"] == clmagic.__version__
    assert Path(found["ext_path"], found["jupyterlab"]["_build"]["load"]).is_file()


def test_an_editable_install_has_the_editor(repository, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    pip = (sys.executable, "-m", "pip", "--python", tmp_path / "env" / "bin" / "python")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run(*pip, "install", "--quiet", "--no-deps", "--editable", repository, cwd=tmp_path, env=environment)
    assert_has_the_editor(tmp_path / "env")


@pytest.mark.timeout(900)  # it may have to download NumPy, matplotlib and PoCL
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_a_clean_install_runs_the_first_lesson(route, request, repository, tmp_path):
    target = request.getfixturevalue("wheel") if route == "wheel" else f"git+{repository.as_uri()}"
    ours = ("PYTHONPATH", "VIRTUAL_ENV", "CLMAGIC_", "PYOPENCL_", "POCL_", "OCL_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    python = tmp_path / "env" / "bin" / "python"
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path, env=env)
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", target, cwd=tmp_path, env=env)
    assert_has_the_editor(tmp_path / "env")

    # No kernels compiled by an earlier run, and no system drivers.
    for variable in ("POCL_CACHE_DIR", "IPYTHONDIR", "OCL_ICD_VENDORS"):
        (tmp_path / variable).mkdir()
        env[variable] = str(tmp_path / variable)
    env |= {"MPLBACKEND": "agg", "PYTHONUTF8": "1"}
    run(python, "-m", "clmagic", "lessons", "class", cwd=tmp_path, env=env)
    printed = run(python, "-c", LEARNER, FIRST_LESSON, cwd=tmp_path / "class", env=env)

    survey = json.loads(printed.splitlines()[-1])
    assert Path(survey["package"]).is_relative_to(tmp_path / "env")
    assert survey["platforms"] == ["Portable Computing Language"]
    assert {"add", "square_wave", "hypotenuse"} <= set(survey["kernels"])
    assert survey["right"]
    shutil.rmtree(tmp_path / "env")  # pytest would keep its hundreds of megabytes
