"""Turns blocks into a whole output, in the forms that terminals, notebooks and Python ask for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clmagic.display import blocks, markers
from clmagic.display.blocks import Block


def as_html(block: Block) -> str:
    return markers.commented(block.html)


def bundle(content: Sequence[Block], *, stored: bool = True) -> dict[str, str]:
    """Make one notebook output. Text that is not `stored`, as in a terminal, has no brackets for nbval."""
    whole = blocks.framed(blocks.stack(content))
    return {"text/html": as_html(whole), "text/plain": (markers.bracketed if stored else markers.plain)(whole.text)}


class Result:
    """The base of results that print as a table. Each also has `records()`, which `pandas.DataFrame` takes."""

    def _report(self) -> tuple[str, list[Block]]:
        """Give a title that is the same on every run and machine, and the blocks beneath it."""
        raise NotImplementedError

    def _body_varies(self) -> bool:
        return True

    def __repr__(self) -> str:
        return markers.plain(block_of(self).text)

    def __str__(self) -> str:
        return markers.printable(block_of(self).text)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return as_html(block_of(self))


def block_of(result: Result) -> Block:
    title, body = result._report()
    return blocks.framed(blocks.titled(title, blocks.stack(body), varies=result._body_varies()))
