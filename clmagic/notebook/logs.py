"""Diagnostics on their source lines, and the build log beneath them."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from clmagic.compiler import diagnostics
from clmagic.compiler.diagnostics import Diagnostic
from clmagic.notebook.page import COLOURS, DIM, escape, fold, preformatted, rich

LOG_LIMIT = 100_000  # characters in a cell; the Program or the error has the rest
_OPENCL = re.compile(
    r"(__)?(kernel|global|local|constant|private|read_only|write_only)|u?(char|short|int|long|half|float|double)\d*"
)
_INKS = {
    "Keyword": "keyword-color,#19a979",
    "Number": "number-color,#19a979",
    "String": "string-color,#e5484d",
    "Comment": "comment-color,#808080",
    "Operator": "operator-color,#b368d4",
}


@functools.cache
def _lexer() -> Any:
    from pygments.lexers.c_cpp import CLexer

    return CLexer(stripnl=False, ensurenl=False)


def highlight(code: str) -> str:
    pieces = []
    for kind, word in _lexer().get_tokens(code):
        ink = (
            _INKS["Keyword"] if _OPENCL.fullmatch(word) else next((_INKS[part] for part in kind if part in _INKS), None)
        )
        pieces.append(
            f'<span style="color:var(--jp-mirror-editor-{ink})">{escape(word)}</span>' if ink else escape(word)
        )
    return "".join(pieces)


def _markup(found: Diagnostic, device: str) -> str:
    colour = COLOURS.get(found.severity, COLOURS["note"])
    place = (
        f' <span style="{DIM}">{escape(", ".join(filter(None, [found.place, device])))}</span>'
        if found.place or device
        else ""
    )
    parts = [
        f'<div><span style="color:{colour};font-weight:600">{found.severity}</span>{place} {rich(found.message)}</div>'
    ]
    if found.code:
        code, caret = found.excerpt()
        lines = f'<span style="{DIM}">{found.line:>3} | </span>{highlight(code)}'
        if caret is not None:
            gutter = " " * max(len(str(found.line)), 3)
            lines += f'\n<span style="{DIM}">{gutter} | </span>{" " * caret}<b style="color:{colour}">^</b>'
        parts.append(f'<div style="overflow-x:auto">{preformatted(lines).replace("pre-wrap", "pre", 1)}</div>')
    if found.hint:
        parts.append(f'<div><span style="color:{COLOURS["note"]};font-weight:600">hint</span> {rich(found.hint)}</div>')
    return f'<div style="border-left:3px solid {colour};padding-left:.7em;margin:4px 0">{"".join(parts)}</div>'


def as_blocks(found: Sequence[Diagnostic], logs: dict[str, str]) -> tuple[str, str]:
    """HTML and text for the diagnostics and for the logs, which are by device name."""
    unique: dict[object, list[Diagnostic]] = {}
    for each in found:
        unique.setdefault((each.severity, each.file, each.line, each.column, each.message), []).append(each)
    shown = list(unique.values())[: diagnostics.SHOWN]
    markup = [_markup(same[0], getattr(same[0].device, "label", "") if len(same) < len(logs) else "") for same in shown]
    if len(unique) > len(shown):
        markup.append(f'<div style="{DIM}">and {len(unique) - len(shown)} more, in the log</div>')
    words = [diagnostics.as_text([same[0] for same in unique.values()])] if unique else []
    for device, log in logs.items():
        if log:
            cut = (
                log
                if len(log) <= LOG_LIMIT
                else f"{log[:LOG_LIMIT]}\n[cut at {LOG_LIMIT:,} characters; `.log` has it all]"
            )
            if not found:  # a format that we do not know is shown whole
                markup.append(preformatted(escape(cut)))
                words.append(cut)
            else:
                markup.append(fold(f"Build log{f' for {device}' if len(logs) > 1 else ''}", preformatted(escape(cut))))
    return "".join(markup), "\n".join(words)
