"""The OpenCL C that goes in front of a checked program."""

import functools
from importlib import resources


@functools.cache
def piece(name: str) -> list[str]:
    """The lines of one of the headers here."""
    return (resources.files(__package__) / f"{name}.h").read_text(encoding="utf-8").splitlines()
