"""Completes flags, kernels, devices and variables on the line of a magic, and OpenCL C in a cell's body."""

from __future__ import annotations

import contextlib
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
    elif flag and (name := _NAME.search(value[-200:])) and not FLAGS[flags[-1]].text:
        fragment, options = name[0], [each for each in variables if isinstance(each, str) and each.startswith(name[0])]
    else:
        options = []
    return fragment, [option for option in options if option.lower().startswith(fragment.lower())]


def _own_names(cell: str, typed_at: int) -> list[str]:
    """Return the names in the cell, its header cells, `-D` and `--tune`, less the one being typed."""
    from clmagic.api.flags.grammar import parse, with_continuations
    from clmagic.compiler.headers import headers
    from clmagic.compiler.tokens import code_tokens
    from clmagic.notebook.measuring import tuned_expressions

    layout = layout_of(cell[:typed_at] + _WORD.sub("", cell[typed_at:], count=1))
    assert layout is not None
    words = code_tokens(layout.body)
    words += [word for each in words if each.kind == "string" for word in code_tokens(headers.get(each.text[1:-1], ""))]
    names = [word.text for word in words if word.kind == "name"]
    with contextlib.suppress(ClError):
        flags = parse(with_continuations(layout.line, layout.body))
        names += [word.text for value in flags.all("define") for word in code_tokens(value)[:1]]
        names += tuned_expressions(flags)
    return names


def in_body(cell: str, position: int) -> tuple[str, dict[str, str]]:
    """Return the fragment of a name before the position, and the names that it starts, each with its kind."""
    from clmagic.language import reference

    before = cell[:position]
    start = len(before.rstrip(_NAME_CHARACTERS))
    fragment, kinds = before[start:], dict.fromkeys(_own_names(cell, start), "instance")
    if before[:start].endswith((".", "->")):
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
