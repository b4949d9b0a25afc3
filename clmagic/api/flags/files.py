"""The flags that a `.cl` file holds, in `//cl:` comments before its first line of code."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from clmagic import text
from clmagic.api.flags import grammar
from clmagic.api.flags.grammar import Parsed
from clmagic.api.flags.table import CONTINUATION
from clmagic.compiler.source import read_text
from clmagic.compiler.tokens import tokens
from clmagic.errors import BindingError, LaunchError, amend

MODULES = {"np": np, "math": math}  # that a file's flags may use
_ADD_UP = ("define", "include")


def flags_in(path: Path) -> Parsed:
    """A folder of `-I` is relative to the file."""
    body, rows = read_text(path), []
    for token in tokens(body):
        if token.kind not in ("comment", "newline"):
            if body.startswith("%%cl", token.start):
                raise LaunchError(f"{path} starts with `%%cl`. In a file, write `{CONTINUATION}` before the flags.")
            break
        if token.text.startswith(CONTINUATION):
            rows.append(token.text.removeprefix(CONTINUATION))
    with blamed(path):
        flags = grammar.parse("\n".join(rows))
        if flags.lead or "header" in flags:
            word = flags.lead or "--header"
            raise LaunchError(f"{text.brief(word)} is not a flag for a file.{grammar.stray_hint(word)}")
    if "include" in flags:
        home = grammar.escaped(str(path.parent))
        folders = [each if each[0] in "~${" else str(Path(home, each)) for each in flags.all("include")]
        flags = Parsed(flags.lead, flags.values | {"include": folders})
    return flags


def with_file(line: Parsed, path: Path) -> Parsed:
    """The flags of `%cl FILE`: one on the line replaces the file's of that name, but macros and folders add up."""
    own = flags_in(path)
    added = {name: own.all(name) + line.all(name) for name in _ADD_UP if name in own}
    return Parsed(line.lead, own.values | line.values | added)


def names_in(flags: Parsed) -> set[str]:
    """Every word of the flags' values that could be a variable."""
    return {name for values in flags.values.values() for value in values for name in re.findall(r"\w+", value)}


@contextlib.contextmanager
def blamed(path: Path) -> Iterator[None]:
    try:
        yield
    except (LaunchError, BindingError) as error:
        amend(error, before=f"In the `{CONTINUATION}` lines of {path}: ")
        raise
