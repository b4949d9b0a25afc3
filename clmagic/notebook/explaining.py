"""Answers Shift-Tab in a `%%cl` cell, and `?` after a kernel's name."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from clmagic.api.flags.table import FLAGS
from clmagic.notebook.layout import is_in_body, layout_of


def _names_at(cell: str, position: int) -> list[str]:
    """List the name under the cursor, and then the functions whose arguments it is among, the innermost first."""
    from clmagic.compiler.tokens import code_tokens

    words = [word for word in code_tokens(cell) if word.start <= position]
    calls: list[str] = []
    for before, word in zip([None, *words], words, strict=False):
        if word.text == "(" and word.start < position:
            calls.append(before.text if before else "")
        elif word.text == ")" and word.end < position and calls:
            calls.pop()
    return [*(word.text for word in words[-2:] if word.kind == "name" and position <= word.end), *reversed(calls)]


def explain(cell: str, position: int) -> str | None:
    """Describe what is at a position in a cell. The text may be empty, and is None if the cell is Python."""
    if (layout := layout_of(cell)) is None:
        return None
    if not is_in_body(cell, position):
        word = "".join(f"x{cell[:position]}".split(" ")[-1:] + cell[position:].replace("\n", " ").split(" ")[:1])
        flag = FLAGS.get(word)
        return flag and f"{flag.spelling} {flag.takes}\n\n{flag.help}"
    from clmagic.language import reference
    from clmagic.language.read.lexing import function_text

    for name in _names_at(cell, position):
        if own := function_text(layout.body, name):
            return own
        if found := reference.look_up(name):
            return "\n\n".join(filter(None, [found.signature, found.sentence, found.legend]))
    return ""


def do_inspect(original: Callable[..., Any], code: str, cursor_pos: int, *args: Any, **named: Any) -> Any:
    """Wrap the IPython kernel's `do_inspect`, which answers Shift-Tab."""
    if (words := explain(code, len(code) if cursor_pos is None else cursor_pos)) is None:
        return original(code, cursor_pos, *args, **named)
    return {"status": "ok", "found": bool(words), "data": {"text/plain": words} if words else {}, "metadata": {}}


def info(original: Callable[..., Any], subject: object, *args: Any, **named: Any) -> Any:
    """Wrap the IPython inspector's `info`, so that `?` shows a kernel's signature and source."""
    found = original(subject, *args, **named)
    programs = sys.modules.get("clmagic.api.program")  # Until it is imported, there are no kernels.
    if programs and isinstance(subject, programs.Kernel):
        found.update(_about(subject), call_def=None, call_docstring=None, class_docstring=None, file=None)
    return found


def _about(kernel: Any) -> dict[str, Any]:
    from clmagic.language.read.lexing import function_text

    name, program = kernel.name, kernel.program
    launch = f"{name}.over(global_size)({', '.join(param.name for param in kernel.params)})"
    is_function = program.function and program.function.name == name
    call = f"{name}({', '.join(program.function.parameters)})" if is_function else launch
    whole = program.source.strip("\n")
    ways = f"Call it as {call}, or over a range of your own as {launch}." if is_function else f"Run it as {launch}."
    return {
        "definition": f"__kernel void {name}({', '.join(map(str, kernel.params))})",
        "string_form": None,
        "docstring": f"{ways}\n\n{function_text(whole, name) or whole}",
        "source": whole,
    }
