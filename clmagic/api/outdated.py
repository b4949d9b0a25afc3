"""Remembers the cells and builds that failed to define a kernel or a header.

After such a failure the name still holds the earlier version. A call of that version then gets a note, and an
exercise refuses it.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from clmagic.api import cells
from clmagic.api.cells import CellRun
from clmagic.compiler.tokens import code_tokens

NO_KERNEL = "`__kernel` may be missing before `void`."
_HEADER_FLAG = re.compile(r"--header[= \t]+['\"]?([\w./-]+)")
_LONGEST_CAUSE = 300


class Failure(NamedTuple):
    """`digest` is that of the source which failed, if it could be read. A kernel with that digest is not outdated.

    `by_magic` tells `%%cl` and `%cl` from `clmagic.build`, and `in_cell` a notebook from a script.
    """

    cause: str
    digest: str | None
    by_magic: bool
    in_cell: bool


kernels: dict[str, Failure] = {}  # A name stays here until a kernel of that name is built.
_failed_headers: dict[str, str] = {}  # This has the cause for each header whose latest cell failed.
_header_cells: dict[str, CellRun | None] = {}  # This has the run that defined each header.


def cause_of(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "It was stopped."
    return str(error.args[0] if error.args else type(error).__name__).partition("\n")[0][:_LONGEST_CAUSE]


def kernels_failed(names: Iterable[str], cause: str, digest: str | None = None, *, by_magic: bool = True) -> None:
    kernels.update(dict.fromkeys(names, Failure(cause, digest, by_magic, by_magic or cells.current is not None)))


def kernels_built(names: Iterable[str]) -> None:
    for name in names:
        kernels.pop(name, None)


def header_failed(flags: str, cause: str) -> None:
    """Record the failure of a cell with these flags, if they name a header. They may be too broken to parse."""
    _failed_headers.update(dict.fromkeys(_HEADER_FLAG.findall(flags), cause))


def header_defined(name: str) -> None:
    _failed_headers.pop(name, None)
    _header_cells[name] = cells.current


def about_kernel(name: str, cause: str) -> str:
    return f"The latest cell for `{name}` failed to define it. {cause}"


def about_header(name: str) -> str:
    """Say why the header is an earlier version than its cell's, or return "" if it is not."""
    run = _header_cells.get(name)
    if name in _failed_headers:
        return f"The latest cell for the header `{name}` failed. {_failed_headers[name]}"
    if edited := run and run.edited():
        return f"The cell of the header `{name}` was edited, and no longer defines it. {edited.failure}".strip()
    return ""


@functools.lru_cache(maxsize=64)
def functions_in(source: str, *, only_void: bool = False) -> frozenset[str]:
    """Return the names that stand where a function's name would: after `void`, or before a top-level `(`.

    They are read from the tokens, because a broken source has no syntax tree.
    """
    names, depth = set(), 0
    words = ["", *[token.text for token in code_tokens(source)], ""]
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        depth = max(depth + (word == "{") - (word == "}"), 0)
        follows_void, is_declared = before == "void", after == "(" and not depth
        if (follows_void and is_declared) if only_void else (follows_void or is_declared):
            names.add(word)
    return frozenset(names)
