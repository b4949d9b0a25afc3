"""Diagnostics on their source lines, and the build log beneath them."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from clmagic.compiler import diagnostics
from clmagic.compiler.diagnostics import Diagnostic
from clmagic.markup import COLOURS, DIM, badge, escape, fold, preformatted, rich

LOG_LIMIT = 100_000  # characters in a cell; the Program or the error has the rest
_OPENCL = re.compile(
    r"(__)?(kernel|global|local|constant|private|read_only|write_only)|u?(char|short|int|long|half|float|double)\d*"
)
_INKS = {
    kind: f"color:{plain};color:var(--jp-mirror-editor-{kind.lower()}-color,{plain})"
    for kind, plain in {
        "Keyword": "#19a979",
        "Number": "#19a979",
        "String": "#e5484d",
        "Comment": "#808080",
        "Operator": "#b368d4",
    }.items()
}


@functools.cache
def _lexer(language: str) -> Any:
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name(language, stripnl=False, ensurenl=False)


def highlight(code: str, language: str = "c") -> str:
    pieces = []
    for kind, word in _lexer(language).get_tokens(code):
        kinds = ["Keyword"] if language == "c" and _OPENCL.fullmatch(word) else kind
        ink = next((_INKS[part] for part in kinds if part in _INKS), None)
        pieces.append(f'<span style="{ink}">{escape(word)}</span>' if ink else escape(word))
    return "".join(pieces)


def _markup(found: Diagnostic, device: str) -> str:
    kind = found.severity if found.severity in COLOURS else "note"
    place = ", ".join(filter(None, [found.place, device]))
    where = f' <span style="{DIM}">{escape(place)}:</span>' if place else ""
    parts = [f"<div>{badge(kind)}{where} {rich(found.message)}</div>"]
    if found.code:
        code, caret = found.excerpt()
        lines = f'<span style="{DIM}">{found.line:>3} | </span>{highlight(code)}'
        if caret is not None:
            gutter = " " * max(len(str(found.line)), 3)
            lines += f'\n<span style="{DIM}">{gutter} | </span>{" " * caret}{badge(kind, "^")}'
        parts.append(preformatted(lines, wrap=False))
    if found.hint:
        parts.append(f"<div>{badge('note', 'hint')} {rich(found.hint)}</div>")
    return "".join(parts)


def _cards(shown: Sequence[Sequence[Diagnostic]], devices: int) -> list[str]:
    """One for each error or warning, with its notes. An item of `shown` is a message as each device gave it."""
    cards: list[tuple[str, list[str]]] = []
    for first, *others in shown:
        if first.severity != "note" or not cards:
            cards.append((COLOURS.get(first.severity, COLOURS["note"]), []))
        cards[-1][1].append(_markup(first, getattr(first.device, "label", "") if len(others) + 1 < devices else ""))
    return [
        f'<div style="border-left:3px solid {colour};padding-left:9px;margin:7px 0">{"".join(parts)}</div>'
        for colour, parts in cards
    ]


def as_blocks(found: Sequence[Diagnostic], logs: dict[str, str]) -> tuple[str, str]:
    """HTML and text for the diagnostics and for the logs, which are by device name."""
    unique: dict[object, list[Diagnostic]] = {}
    for each in found:
        unique.setdefault((each.severity, each.file, each.line, each.column, each.message), []).append(each)
    shown = list(unique.values())[: diagnostics.SHOWN]
    markup = _cards(shown, len(logs))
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
