"""A whole output, in the forms that terminals, notebooks and Python ask for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clmagic.display import blocks, markers
from clmagic.display.blocks import Block


def as_html(block: Block) -> str:
    return markers.commented(block.html)


def bundle(content: Sequence[Block], *, stored: bool = True) -> dict[str, str]:
    """One notebook output. Text that is not `stored`, as in a terminal, needs no brackets."""
    whole = blocks.framed(blocks.stack(content))
    return {"text/html": as_html(whole), "text/plain": (markers.bracketed if stored else markers.plain)(whole.text)}


class Result:
    """Prints as a table, in a terminal and in a notebook. `records()` is what `pandas.DataFrame` takes."""

    def _report(self) -> tuple[str, list[Block]]:
        """A title that is the same on every run and machine, and what stands beneath it."""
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
