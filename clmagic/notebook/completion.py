"""Completes flags, kernels, devices and variables on the line of a magic, and OpenCL C in a cell's body."""

from __future__ import annotations

import builtins
import contextlib
import os
import re
import string
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from IPython import get_ipython
from IPython.core import completer

from clmagic.api.flags.table import CONTINUATION, FLAGS
from clmagic.errors import ClError
from clmagic.notebook.layout import is_in_body, layout_of
from clmagic.runtime.settings import GUARD_MODES

_NAME = re.compile(r"(?<![\w.])[A-Za-z]\w*$")
_ATTRIBUTE = re.compile(r"[\w)\]]\.\w*$|\[['\"]\w*$")  # IPython completes these in the Python of a flag.
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]*)\Z', re.MULTILINE)
_WORD = re.compile(r"^\w*")
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_"


def _devices() -> list[str]:
    from clmagic.runtime.devices import devices

    try:
        found = devices()
    except ClError:
        return []
    return [*dict.fromkeys(["all", *(device.kind for device in found), *(device.name for device in found)])]


def _kernels(magic: str, rest: str, cell: str) -> list[str]:
    """Find the kernels' names in the text, since the source may not build yet."""
    from clmagic.api.flags.grammar import parse
    from clmagic.compiler.source import read_text
    from clmagic.language.read.lexing import kernel_names

    try:
        # The last flag has no value yet, and `parse` wants one.
        source = read_text(Path(parse(f"{rest}_").lead).expanduser()) if magic == "%cl" else cell
    except ClError:
        return []
    return kernel_names(source)


def _paths(typed: str, suffixes: tuple[str, ...], home: Path = Path()) -> list[str]:
    """List the folders, and the files with these suffixes, that exist and start as the path that was typed does."""
    folder, slash, start = typed.rpartition("/")
    try:
        entries = list(os.scandir(home / Path(folder + slash).expanduser()))
    except (OSError, ValueError, RuntimeError):
        return []
    found = [each for each in entries if each.name.startswith(start) and (start or each.name[0] not in "._")]
    wanted = [each for each in found if each.is_dir() or each.name.endswith(suffixes)]
    return sorted(f"{folder}{slash}{each.name}{'/' * each.is_dir()}" for each in wanted)


def candidates(before: str, cell: str, variables: Iterable[object]) -> tuple[str, list[str]]:
    """Return the fragment that ends `before`, which is the line up to the cursor, and what it could become."""
    magic, space, rest = before.lstrip().partition(" ")
    continues = magic == CONTINUATION and layout_of(cell) is not None
    if not space or not (continues or magic in ("%%cl", "%cl", "%cl_device", "%cl_timings")):
        return "", []
    word = rest.rpartition(" ")[2]
    flags = [part for part in rest.split(" ")[:-1] if part in FLAGS]
    flag, value = (FLAGS[flags[-1]].name, rest.rpartition(f"{flags[-1]} ")[2]) if flags else ("", rest)
    fragment = value.rpartition(",")[2].lstrip()
    if word.startswith("-") and magic != "%cl_timings":
        fragment, options = word, ["--list", "--reset"] if magic == "%cl_device" else list(FLAGS)
    elif magic == "%cl_device" or flag == "device":
        options = _devices()
    elif magic == "%cl_timings":
        from clmagic.api.program import latest

        fragment, options = word, list(latest)
    elif flag == "kernel":
        options = _kernels(magic, rest, cell)
    elif flag == "guard":
        options = list(GUARD_MODES)
    elif flag == "include" or (magic == "%cl" and not flag):
        fragment = value.lstrip().lstrip("'\"")
        options = _paths(fragment, () if flag else (".cl",))
    elif flag and not FLAGS[flags[-1]].text and _ATTRIBUTE.search(value[-200:]):
        return "", []
    elif flag and not FLAGS[flags[-1]].text and (name := _NAME.search(value[-200:])):
        known = [each for each in (*variables, *vars(builtins)) if isinstance(each, str)]
        fragment, options = name[0], [each for each in known if each.startswith(name[0])]
    else:
        fragment, options = word, []
    # With no offer at all, IPython would offer its magics and every file.
    return fragment, [option for option in options if option.lower().startswith(fragment.lower())] or [fragment]


def _own_names(cell: str, typed_at: int, *, members: bool) -> list[str]:
    """Return the names in the cell, its header cells, `-D` and `--tune`, less the one being typed.

    With `members`, return only the members of their structs and unions.
    """
    from clmagic.api.flags.grammar import parse, with_continuations
    from clmagic.compiler.headers import headers
    from clmagic.compiler.tokens import code_tokens
    from clmagic.notebook.measuring import tuned_expressions

    layout = layout_of(cell[:typed_at] + _WORD.sub("", cell[typed_at:], count=1))
    assert layout is not None
    words = code_tokens(layout.body)
    words += [word for each in words if each.kind == "string" for word in code_tokens(headers.get(each.text[1:-1], ""))]
    if members:
        return _members([word.text for word in words])
    names = [word.text for word in words if word.kind == "name"]
    with contextlib.suppress(ClError):
        flags = parse(with_continuations(layout.line, layout.body))
        names += [word.text for value in flags.all("define") for word in code_tokens(value)[:1]]
        names += tuned_expressions(flags)
    return names


def _members(words: list[str]) -> list[str]:
    """Find the names that are declared directly inside the braces of a struct or union."""
    found, in_record = [], [False]
    for at, word in enumerate(words):
        if word in ("{", "(", "["):
            in_record.append(word == "{" and not {"struct", "union"}.isdisjoint(words[max(at - 2, 0) : at]))
        elif word in ("}", ")", "]") and len(in_record) > 1:
            in_record.pop()
        elif in_record[-1] and word.isidentifier() and words[at + 1 : at + 2] in ([";"], [","], ["["]):
            found.append(word)
    return found


def _headers(typed: str, is_quoted: bool) -> list[str]:
    """List the headers that start as `typed` does: those that are shipped, and in quotes the user's own too."""
    from clmagic.compiler.headers import headers
    from clmagic.compiler.source import LIBRARIES

    homes = [Path(), *LIBRARIES] if is_quoted else LIBRARIES
    files = [path for home in homes for path in _paths(typed, (".h", ".clh", ".cl"), home)]
    return [name for name in headers if is_quoted and name.startswith(typed)] + files


def in_body(cell: str, position: int) -> tuple[str, dict[str, str]]:
    """Return the fragment of a name before the position, and the names that it starts, each with its kind."""
    from clmagic.language import reference

    before = cell[:position]
    if include := _INCLUDE.search(before[-1000:]):
        return include[2], dict.fromkeys(_headers(include[2], include[1] == '"'), "path")
    start = len(before.rstrip(_NAME_CHARACTERS))
    is_member = before[:start].endswith((".", "->"))
    names = _own_names(cell, start, members=is_member)
    fragment, kinds = before[start:], dict.fromkeys(names, "property" if is_member else "instance")
    if is_member:
        kinds |= dict.fromkeys(("x", "y", "z", "w", "lo", "hi", "even", "odd"), "property")
    else:
        kinds |= dict.fromkeys(reference.KEYWORDS, "keyword") | dict.fromkeys(reference.TYPES, "class")
        kinds |= dict.fromkeys(reference.functions(), "function") | dict.fromkeys(reference.constants(), "statement")
    return fragment, {name: kind for name, kind in kinds.items() if name.startswith(fragment)}


def _offered(cell: str, position: int) -> tuple[str, dict[str, str]]:
    """Return the fragment before the position, and its completions with their kinds. In Python there are none."""
    if is_in_body(cell, position):
        fragment, options = in_body(cell, position)
        return fragment, options or {fragment: "text"}  # With no offer, IPython would offer Python's names.
    before = cell[:position].rpartition("\n")[2]
    fragment, found = candidates(before, cell, getattr(get_ipython(), "user_ns", ()))
    return fragment, dict.fromkeys(found, "clmagic")


def _match(context: completer.CompletionContext) -> Any:
    position = completer.cursor_to_position(context.full_text, context.cursor_line, len(context.text_until_cursor))
    fragment, options = _offered(context.full_text, position)
    # IPython replaces its own idea of the word, which stops at a dash or a space.
    skip = len(fragment) - len(context.token)
    texts = {option[skip:] if skip >= 0 else context.token[:-skip] + option: kind for option, kind in options.items()}
    return {
        "completions": [completer.SimpleCompletion(each, type=kind) for each, kind in texts.items()],
        "suppress": bool(options),
    }


def completions(original: Callable[..., Any], text: str, offset: int) -> Iterator[completer.Completion]:
    """Stands in for the completer's method of this name where a matcher cannot do the work."""
    fragment, options = _offered(text, offset)
    if not options:
        yield from original(text, offset)
    for option, kind in options.items():
        yield completer.Completion(offset - len(fragment), offset, option, type=kind)


# Before 8.6, as in Colab, IPython tells a matcher only the last word.
matchers: list[Any] = (
    [completer.context_matcher(identifier="clmagic")(_match)] if hasattr(completer, "context_matcher") else []
)
