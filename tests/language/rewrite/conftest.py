import os

import pytest

import clmagic


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def chip(request):
    """PoCL, or the driver that test_on_intel.py names, and a GPU where there is one."""
    if request.param == "cpu":
        return clmagic.devices("cpu", os.environ.get("TESTED_CPU_DRIVER", "pocl"))[0]
    return next(iter(clmagic.devices("gpu")), None) or pytest.skip("needs a GPU")
