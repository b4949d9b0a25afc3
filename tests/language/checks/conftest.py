import pytest

import clmagic


@pytest.fixture(scope="session", params=["pocl", "intel", pytest.param("gpu", marks=pytest.mark.gpu)])
def chip(request):
    """A device of each driver that is installed."""
    found = clmagic.devices("gpu") if request.param == "gpu" else clmagic.devices("cpu")
    platform = {"pocl": "Portable", "intel": "Intel", "gpu": ""}[request.param]
    return next((each for each in found if each.platform.startswith(platform)), None) or pytest.skip("no such device")
