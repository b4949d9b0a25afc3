"""The flags that a `.cl` file holds, in `//cl:` comments before its first line of code."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from clmagic import text
from clmagic.api.flags import arguments, grammar
from clmagic.api.flags.grammar import ParsedFlags
from clmagic.api.flags.scope import Scope
from clmagic.api.flags.table import CONTINUATION
from clmagic.compiler.source import Source, read_text
from clmagic.errors import BindingError, LaunchError, amend

MODULES = {"np": np, "math": math}  # A file's flags can use these without an import.
_ADD_UP = ("define", "include")


def flags_in(path: Path) -> ParsedFlags:
    return flags_of(read_text(path), path)


def flags_of(body: str, path: Path) -> ParsedFlags:
    """Return the flags in the text of the file at `path`. A folder of `-I` is relative to the file."""
    with blamed(path):
        rows, start = grammar.continuations(body)
    if body.startswith("%%cl", start):
        raise LaunchError(f"{path} starts with `%%cl`. In a file, write `{CONTINUATION}` before the flags.")
    with blamed(path):
        flags = grammar.parse("\n".join(rows))
        if flags.lead or "header" in flags:
            word = flags.lead or "--header"
            raise LaunchError(f"{text.brief(word)} is not a flag for a file.{grammar.stray_hint(word)}")
    if "include" in flags:
        home = grammar.escaped(str(path.parent))
        folders = [each if each[0] in "~${" else str(Path(home, each)) for each in flags.all("include")]
        flags = ParsedFlags(flags.lead, flags.values | {"include": folders})
    return flags


def with_file(line: ParsedFlags, path: Path) -> ParsedFlags:
    """Merge the flags of `%cl FILE`. One on the line replaces the file's, except that macros and folders add up."""
    own = flags_in(path)
    added = {name: own.all(name) + line.all(name) for name in _ADD_UP if name in own}
    return ParsedFlags(line.lead, own.values | line.values | added)


class FlaggedFile:
    """A `.cl` file that has been built, with what is needed to apply its flags again after an edit.

    `line` has the flags that were given outside the file, and `flags` has those and the file's own. `scope` is where
    the flags were evaluated, macros included, and `compiled` has the text that each expression gave the build.
    """

    def __init__(
        self, path: Path, line: ParsedFlags, flags: ParsedFlags, scope: Scope, compiled: dict[str, str]
    ) -> None:
        self.path, self._line, self.flags, self.compiled = path.absolute(), line, flags, compiled
        self._own = flags_in(self.path)
        built_with = grammar.words_in([value for flag in arguments.OF_THE_BUILD for value in flags.all(flag)])
        self._variables = scope.with_names({name: scope[name] for name in built_with if name in scope})
        self.scope = self._variables.with_names(arguments.macros_of(flags, compiled))

    def source_with_new_flags(self) -> Source | None:
        """Read the file's flags again, and return the source that they give, or None if they are as before."""
        if (own := flags_in(self.path)) == self._own:
            return None
        flags, compiled = with_file(self._line, self.path), dict[str, str]()
        with blamed(self.path):
            arguments.check_range(flags)
            source = arguments.source_of(flags, self.path, self._variables, compiled)
        self.scope = arguments.with_macros(flags, self._variables, compiled)
        self._own, self.flags, self.compiled = own, flags, compiled
        return source


@contextlib.contextmanager
def blamed(path: Path) -> Iterator[None]:
    """Name the file in any error about its flags."""
    try:
        yield
    except (LaunchError, BindingError) as error:
        amend(error, before=f"In the `{CONTINUATION}` lines of {path}: ")
        raise
