"""The version of the format that Programs, Kernels and Launches are pickled in: plain data, with no build."""

from __future__ import annotations

from typing import Any

from clmagic import text
from clmagic.compiler.source import File, Source
from clmagic.errors import BuildError

FORMAT = 1


def check_format(version: object) -> None:
    if version != FORMAT:
        raise BuildError(
            f"This pickle has format {text.brief(version)}, and this clmagic reads format {FORMAT}. "
            "Install the same version of clmagic on both sides."
        )


def source_state(source: Source) -> dict[str, Any]:
    """Headers travel as text, so a header cell where it lands means nothing to it."""
    files = [(file.name, file.text, file.includes) for file in source.files]
    return {"files": files} | {name: getattr(source, name) for name in ("options", "preamble", "search", "salt")}


def source_from(state: dict[str, Any]) -> Source:
    files = tuple([File(*file) for file in state["files"]])
    return Source(files, state["options"], state["preamble"], state["search"], salt=state["salt"])
