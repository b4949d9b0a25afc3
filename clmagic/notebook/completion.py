"""Tab completion on the line of a magic: flags, kernels, devices and variables."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from IPython import get_ipython
from IPython.core import completer

from clmagic.api.flags.grammar import CONTINUATION, parse
from clmagic.api.flags.table import FLAGS
from clmagic.errors import ClError
from clmagic.runtime.settings import GUARD_MODES

_NAME = re.compile(r"(?<![\w.])[A-Za-z]\w*$")


def _devices() -> list[str]:
    from clmagic.runtime.devices import devices

    try:
        found = devices()
    except ClError:
        return []
    return [*dict.fromkeys(["all", *(device.kind for device in found), *(device.name for device in found)])]


def _kernels(magic: str, rest: str, cell: str) -> list[str]:
    """Read off the text, since the source may not build yet."""
    from clmagic.compiler.source import read_text
    from clmagic.language.lexing import kernel_names

    try:
        # The last flag has no value yet, and `parse` wants one.
        source = read_text(Path(parse(f"{rest}_").lead).expanduser()) if magic == "%cl" else cell
    except ClError:
        return []
    return kernel_names(source)


def candidates(before: str, cell: str, variables: Iterable[object]) -> tuple[str, list[str]]:
    """The fragment that ends `before`, the line up to the cursor, and what it could become."""
    magic, space, rest = before.lstrip().partition(" ")
    continues = magic == CONTINUATION and cell.lstrip().startswith("%%cl")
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


def _match(context: completer.CompletionContext) -> Any:
    before = context.text_until_cursor
    fragment, options = candidates(before, context.full_text, getattr(get_ipython(), "user_ns", ()))
    # IPython replaces its own idea of the word, which stops at a dash or a space.
    skip = len(fragment) - len(context.token)
    texts = [option[skip:] if skip >= 0 else context.token[:-skip] + option for option in options]
    return {
        "completions": [completer.SimpleCompletion(each, type="clmagic") for each in texts],
        "suppress": bool(options),
    }


# Before 8.6, IPython tells a matcher only the last word, which is not enough.
matcher: Any = (
    completer.context_matcher(identifier="clmagic")(_match) if hasattr(completer, "context_matcher") else lambda _: []
)
