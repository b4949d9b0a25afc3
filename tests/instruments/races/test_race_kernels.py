"""The checker against Oclgrind, on the kernels of race_kernels.py: no fault missed, and no false alarm."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import race_kernels
from race_kernels import GROUP, RIGHT, SIZE, WRONG
from support import intel_environment

import clmagic


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def chip(request):
    """PoCL, or the driver that the test on Intel's runtime names, and a GPU where there is one."""
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    return clmagic.use(clmagic.devices("cpu", os.environ.get("TESTED_CPU_DRIVER", "pocl"))[0]).device


@pytest.fixture(scope="module")
def oclgrind(tmp_path_factory):
    """What Oclgrind says of each kernel, and the arrays that each leaves there."""
    path = tmp_path_factory.mktemp("oclgrind") / "results.npz"
    command = ["oclgrind", "--data-races", "--uninitialized", "--max-errors", "100000"]
    done = subprocess.run([*command, sys.executable, race_kernels.__file__, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    blocks = [block.partition("\n") for block in done.stderr.split("\n=== ")[1:]]
    return {name: said.strip() for name, _, said in blocks}, np.load(path)


def check(name):
    arrays = race_kernels.arrays()
    launch = clmagic.build(race_kernels.source(name)).kernels[name].over(SIZE, local=GROUP, check=True)
    try:
        return launch(*arrays, GROUP), arrays
    except clmagic.KernelFault as fault:
        return fault, arrays


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_kernel_is_caught(chip, name):
    fault, arrays = check(name)
    assert isinstance(fault, clmagic.KernelFault)
    assert WRONG[name].words in str(fault) and " and another" not in str(fault)
    assert fault.line == fault.diagnostics[0].line and fault.work_item[0] in range(SIZE)
    assert all(map(np.array_equal, arrays, race_kernels.arrays()))


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_passes_with_its_results(request, chip, name):
    run, arrays = check(name)
    assert not isinstance(run, clmagic.KernelFault), str(run)
    assert run.checked and not any("Warning" in note for note in run.notes)
    if shutil.which("oclgrind"):
        expected = [request.getfixturevalue("oclgrind")[1][f"{name} {letter}"] for letter in "abc"]
    else:
        expected = race_kernels.arrays()
        clmagic.build(race_kernels.source(name)).kernels[name].over(SIZE, local=GROUP)(*expected, GROUP)
    assert [each.tolist() for each in arrays] == [each.tolist() for each in expected]


def test_oclgrind_agrees(oclgrind):
    said, _ = oclgrind
    found = {name for name, words in said.items() if "Kernel:" in words or "divergence" in words}
    assert found ^ set(WRONG) == {name for name, case in race_kernels.CASES.items() if case.differs}


def test_on_intels_runtime():
    """It runs a group's work-items side by side, as a GPU does."""
    environment = {**os.environ, **intel_environment(), "TESTED_CPU_DRIVER": "intel(r)"}
    chosen = "tree or reader or count or bytes or helper_ or early or last_group"
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not gpu", "-k", f"_kernel_ and ({chosen})", __file__]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout[-4000:] + done.stderr[-2000:]
