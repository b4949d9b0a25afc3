"""Holds the OpenCL C that the rewriter's own code calls, which goes in front of a checked program."""

import functools
from importlib import resources


@functools.cache
def piece(name: str) -> list[str]:
    """Return the lines of one of the headers here."""
    return (resources.files(__package__) / f"{name}.h").read_text(encoding="utf-8").splitlines()
