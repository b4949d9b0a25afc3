"""`clmagic.load`: a `.cl` file and the flags in it, as a Program that can be called."""

from __future__ import annotations

import os
from itertools import chain
from pathlib import Path
from typing import Any

from clmagic import text
from clmagic.api.flags import arguments, files, grammar
from clmagic.api.flags.scope import Scope
from clmagic.api.following import FollowingBuild
from clmagic.api.program import Program, publish
from clmagic.errors import BuildError, LaunchError


def load(path: str | os.PathLike[str], /, **names: Any) -> Program:
    """Build a file whose leading `//cl:` lines hold flags. With `-g` among them, `load(path)(a, b)` runs it.

    The flags are Python, and see `np`, `math` and `names`. Those that only show or measure a cell do nothing here.
    """
    if not isinstance(path, str | os.PathLike) or "\n" in os.fspath(path):
        raise BuildError(f"`load` takes a file's path, not {text.brief(path)}. For source text, use `clmagic.build`.")
    file = Path(path).expanduser()
    flags, scope = files.flags_in(file), Scope({}, {}, files.MODULES | names)
    if "tune" in flags:
        raise LaunchError(
            f"{file} has `--tune`, but `load` does not search. "
            "Tune it with `%cl`, and `save` the kernel with its best values."
        )
    if unused := sorted(names.keys() - grammar.words_in(chain.from_iterable(flags.values.values()))):
        raise LaunchError(
            f"`load` was given {text.names(unused)}, which no flag of {file} uses. Drop it, or write the name into "
            "the file's flags in place of a fixed value."
        )
    compiled: dict[str, str] = {}
    with files.blamed(file):
        arguments.check_range(flags)
        source = arguments.source_of(flags, file, scope, compiled)
    flagged = files.FlaggedFile(file, grammar.ParsedFlags(), flags, scope, compiled)
    scope = arguments.with_macros(flags, scope, compiled)
    program = Program(FollowingBuild(source, arguments.selector_of(flags.one("device"), scope), file=flagged))
    with files.blamed(file):
        program.take_flags(flags, scope, compiled)
    return publish(program)
