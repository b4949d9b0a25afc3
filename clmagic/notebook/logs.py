"""Shows diagnostics on their source lines, with the build log beneath them."""

from __future__ import annotations

from collections.abc import Sequence

from clmagic.compiler import diagnostics
from clmagic.compiler.diagnostics import Diagnostic
from clmagic.display import blocks, code
from clmagic.display.blocks import Block

LOG_LIMIT = 100_000  # A cell shows this many characters of a log. The Program or the error has all of it.


def _cards(shown: Sequence[Sequence[Diagnostic]], devices: int) -> list[Block]:
    """Make a card for each error or warning, with its notes. An item of `shown` has one message from each device."""
    cards: list[tuple[str, list[Block]]] = []
    for found, *others in shown:
        kind = found.severity if found.severity in blocks.COLOURS else "note"
        if kind != "note" or not cards:
            cards.append((kind, []))
        device = getattr(found.device, "label", "") if len(others) + 1 < devices and found.device else ""
        parts = cards[-1][1]
        parts.append(blocks.remark(kind, found.message, ", ".join(filter(None, [found.place, device]))))
        parts += [code.excerpt(found.line, *found.excerpt(), kind)] if found.code and found.line else []
        parts += [blocks.hint(found.hint)] if found.hint else []
    return [blocks.card(kind, blocks.stack(parts)) for kind, parts in cards]


def as_block(found: Sequence[Diagnostic], logs: dict[str, str]) -> Block:
    """Show the diagnostics and the logs. The keys of `logs` are the devices' names."""
    unique: dict[object, list[Diagnostic]] = {}
    for each in found:
        unique.setdefault((each.severity, each.file, each.line, each.column, each.message), []).append(each)
    shown = _cards(list(unique.values())[: diagnostics.SHOWN], len(logs))
    if len(unique) > diagnostics.SHOWN:
        shown.append(blocks.line(f"and {len(unique) - diagnostics.SHOWN} more, in the log"))
    parts = [blocks.stack(shown)._replace(text=diagnostics.as_text([same[0] for same in unique.values()]))]
    for device, log in logs.items():
        cut = f"\n[cut at {LOG_LIMIT:,} characters; `.log` has it all]" if len(log) > LOG_LIMIT else ""
        whole = blocks.verbatim(log[:LOG_LIMIT] + cut)
        if log and found:
            parts.append(blocks.fold(f"Build log{f' for {device}' if len(logs) > 1 else ''}", whole))
        elif log:  # No diagnostic could be read from this log, so it is not folded away.
            parts.append(whole)
    return blocks.stack(parts)
