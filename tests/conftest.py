"""Every test runs on a real driver: two PoCL devices, and a GPU where there is one.

Where there is no PoCL, or TESTED_CPU_DRIVER names another platform, one device of another driver stands in.
"""

import os

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from suites import (  # noqa: F401
    pytest_addoption,
    pytest_cmdline_main,
    pytest_collection_modifyitems,
    pytest_ignore_collect,
    pytest_terminal_summary,
)
from support import Notebook, Shell, device_under_test

import clmagic
from clmagic.plan.balance import balancer_for
from clmagic.runtime.settings import changes

hypothesis_settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")


def pytest_configure(config):
    # Only while the driver loads: the lessons must meet a plain environment.
    os.environ["POCL_DEVICES"] = "pthread pthread"
    found = clmagic.devices()
    del os.environ["POCL_DEVICES"]
    if not found:
        raise pytest.UsageError("The tests need an OpenCL driver. `python -m clmagic doctor` says how to get one.")


@pytest.fixture(autouse=True)
def fresh_state():
    """Each test starts on the first tested device, with the default settings."""
    clmagic.settings.guard, clmagic.settings.guard_limit, clmagic.settings.zero_copy = "auto", 1 << 30, True
    clmagic.settings.check = False
    clmagic.use(device_under_test())
    changes.next_cell()
    balancer_for.cache_clear()  # an earlier test may have taught it to leave a device out


@pytest.fixture
def cpus(request, fresh_state):
    """Two PoCL devices. The first is chosen, unless another fixture chooses the device."""
    found = clmagic.devices("cpu", "pocl")[:2]
    if {"device", "gpu"}.isdisjoint(request.fixturenames):
        clmagic.use(found[0])
    return found


@pytest.fixture
def gpu():
    if not clmagic.devices("gpu"):
        pytest.skip("needs a GPU")
    return clmagic.use("gpu").device


@pytest.fixture(params=["zero-copy", "copying", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, fresh_state):
    """Each way that data can reach a device. `copying` takes a GPU's path on PoCL."""
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    clmagic.settings.zero_copy = request.param == "zero-copy"
    return clmagic.current().device


@pytest.fixture(params=["never", "always"])
def guard(request, fresh_state):
    """Both routes of a launch, which must give the same results."""
    clmagic.settings.guard = request.param
    return request.param


@pytest.fixture
def shell(fresh_state):
    """A real IPython shell in this process, with the extension loaded and `np` and `clmagic` imported."""
    with Shell() as running:
        yield running


@pytest.fixture(scope="module")
def notebook():
    """A real notebook kernel in another process, on PoCL, set up like `shell`."""
    with Notebook() as running:
        yield running
