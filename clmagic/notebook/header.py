"""Runs a `%%cl --header` cell."""

from __future__ import annotations

from clmagic.api.build import Build
from clmagic.compiler.source import define_header, load
from clmagic.display import blocks
from clmagic.display.blocks import Block
from clmagic.errors import BuildError
from clmagic.notebook import logs

_KERNEL = "__kernel void clmagic_header(int unused) {}"  # This gives the driver something to build.


def define(name: str, body: str, quiet: bool) -> list[Block]:
    """Define the header. A failure to build it alone is only a note, since it may use what its includers define."""
    define_header(name, body)
    if quiet:
        return []
    page = [blocks.line(f'`#include "{name}"` now reads this cell.')]
    try:
        Build(load(f'{_KERNEL}\n#include "{name}"'))
    except BuildError as error:
        found = [each for each in error.diagnostics if not str(each.file).startswith("<")]
        page.append(
            blocks.remark("note", "It does not build by itself. That is fine if its includers supply the rest.")
        )
        page.append(blocks.varying(logs.as_block(found, {"": error.log})))
    return page
